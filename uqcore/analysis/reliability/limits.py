"""Limits on emulated outputs, and how likely a point is to break them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.base import ScalarEmulator

POSSIBLE = 0.005
"""A point that is less likely than this to break a limit is taken to be safe, and one that is
less likely than this to keep it is taken to fail. It is about 3 sd of a Student-t error."""
_POSSIBLE_SD = 3  # the same bound in sd, which still has a slope where the probability is 0


@dataclass(frozen=True)
class EmulatedLimit:
    """A failure is an output above the threshold if `sign` is 1, and below it if `sign` is -1."""

    emulator: ScalarEmulator
    sign: float
    threshold: float
    scale: float
    """The spread of the output, by which different limits are compared."""

    def margin(self, x: Array) -> Array:
        """Return how far the best estimate is from failing. It is negative at a failure."""
        return self.sign * (self.threshold - self.emulator.mean(x)) / self.scale

    def excess(self, x: Array, caution: float) -> Array:
        """Return by how much the limit is broken, with `caution` sd counted against the design."""
        if not caution:
            return -self.margin(x)
        p = self.emulator.predict(x)
        sd = np.sqrt(np.maximum(p.variance - self.emulator.noise_at(x), 0))
        return (self.sign * (p.mean - self.threshold) + caution * sd) / self.scale

    def chance(self, x: Array) -> tuple[Array, Array]:
        """Return the probability of breaking the limit, and the margin less three sd."""
        p = self.emulator.predict(x)
        # An output that sits exactly at its threshold, as at a floor, does not break the limit.
        edge = self.threshold + self.sign * 1e-9 * self.scale
        below = p.cdf(np.full(len(x), edge))
        least = self.sign * (self.threshold - p.mean) - _POSSIBLE_SD * np.sqrt(p.variance)
        return 1 - below if self.sign > 0 else below, least / self.scale


def least_margin(limits: Sequence[EmulatedLimit], x: Array) -> Array:
    return np.min([limit.margin(x) for limit in limits], axis=0)


def chances(limits: Sequence[EmulatedLimit], x: Array) -> Array:
    """Return the probability of breaking each limit, as `(limits, n)`."""
    return np.array([limit.chance(x)[0] for limit in limits])


def chance_of_any(each: Array) -> Array:
    """Combine `(limits, n)` probabilities, whose emulators' errors are independent."""
    return 1 - np.prod(1 - each, axis=0)


def remoteness(limits: Sequence[EmulatedLimit], x: Array) -> Array:
    """Return 0 where a failure is possible, and elsewhere a number that falls towards there."""
    each, least = np.swapaxes([limit.chance(x) for limit in limits], 0, 1)
    away = np.logaddexp(0, least.min(axis=0)) + 1e-300  # positive, and in the margins' order
    return np.where(chance_of_any(each) > POSSIBLE, 0, away)
