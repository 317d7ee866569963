"""Limits on emulated outputs, and how likely a point is to break them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from uqcore.arrays import Array, Indices
from uqcore.emulators.base import ScalarEmulator

POSSIBLE = 0.005
"""A point that is less likely than this to break a limit is taken to be safe, and one that is
less likely than this to keep it is taken to fail. It is about 3 sd of a Student-t error."""
_CERTAIN = 1e-15  # the nearest to 1 that a probability can be told from it
_POSSIBLE_SD = 3  # the same bound in sd, which still has a slope where the probability is 0


@dataclass(frozen=True)
class EmulatedLimit:
    """A failure is an output above the threshold if `sign` is 1, and below it if `sign` is -1."""

    emulator: ScalarEmulator
    sign: float
    threshold: float
    scale: float
    """The spread of the output, by which different limits are compared."""
    widening: float = 1.0
    """The factor by which tests have shown the emulator's errors to exceed its own sd."""

    def margin(self, x: Array) -> Array:
        """Return how far the best estimate is from failing. It is negative at a failure."""
        return self.sign * (self.threshold - self.emulator.mean(x)) / self.scale

    def excess(self, x: Array, caution: float) -> Array:
        """Return by how much the limit is broken, with `caution` sd counted against the design."""
        if not caution:
            return -self.margin(x)
        p = self.emulator.predict(x)
        sd = self.widening * np.sqrt(np.maximum(p.variance - self.emulator.noise_at(x), 0))
        return (self.sign * (p.mean - self.threshold) + caution * sd) / self.scale

    def chance(self, x: Array) -> tuple[Array, Array]:
        """Return the probability of breaking the limit, and the margin less three sd."""
        p = self.emulator.predict(x)
        # An output that sits exactly at its threshold, as at a floor, does not break the limit.
        edge = self.threshold + self.sign * 1e-9 * self.scale
        below = p.cdf(np.full(len(x), edge))
        if self.widening > 1:  # by its normal score, which leaves a certainty as it is
            below = ndtr(ndtri(below) / self.widening)
        sd = self.widening * np.sqrt(p.variance)
        least = self.sign * (self.threshold - p.mean) - _POSSIBLE_SD * sd
        return 1 - below if self.sign > 0 else below, least / self.scale


Cuts = Sequence[Sequence[int]]
"""The ways to fail. Each lists the positions of limits that must all be broken."""


class System:
    """Limits, and how they combine into a failure. By default, any one is enough."""

    def __init__(self, limits: Sequence[EmulatedLimit], cuts: Cuts | None = None) -> None:
        self.limits = limits
        self.cuts = [list(cut) for cut in cuts or [[k] for k in range(len(limits))]]

    def _margins(self, x: Array) -> Array:
        """Where a threshold is a floor, the mean is always above it. The chance then serves."""
        return np.array(
            [
                -ndtri(limit.chance(x)[0].clip(_CERTAIN, 1 - _CERTAIN))
                if limit.threshold in limit.emulator.limits
                else limit.margin(x)
                for limit in self.limits
            ]
        )

    def _least(self, margins: Array) -> Array:
        return np.min([margins[cut].max(axis=0) for cut in self.cuts], axis=0)

    def margin(self, x: Array) -> Array:
        """Return how far the best estimates are from failing. It is negative at a failure."""
        return self._least(self._margins(x))

    def mean_margin(self, x: Array) -> Array:
        """Return that of the means alone, which keeps their slopes beyond a floor."""
        return self._least(np.array([limit.margin(x) for limit in self.limits]))

    def governing(self, x: Array) -> Indices:
        """Return, at each point, the position of the limit whose margin is the system's."""
        margins = self._margins(x)
        return np.argmax(margins == self._least(margins), axis=0)

    def chances(self, x: Array) -> Array:
        """Return the probability of breaking each limit, as `(limits, n)`."""
        return np.array([limit.chance(x)[0] for limit in self.limits])

    def combined(self, each: Array) -> Array:
        """Return the probability of failure from `(limits, ...)` that are independent."""
        return 1 - np.prod([1 - each[cut].prod(axis=0) for cut in self.cuts], axis=0)

    def deciding(self, each: Array) -> Array:
        """Return the probability that the other limits leave the matter to each one."""
        one = np.eye(len(each), dtype=bool)[..., None]
        return np.array(
            [self.combined(np.where(k, 1, each)) - self.combined(np.where(k, 0, each)) for k in one]
        )

    def remoteness(self, x: Array) -> Array:
        """Return 0 where a failure is possible, and elsewhere a number that falls towards there."""
        each, least = np.swapaxes([limit.chance(x) for limit in self.limits], 0, 1)
        away = np.logaddexp(0, self._least(least)) + 1e-300  # positive, and in the margins' order
        return np.where(self.combined(each) > POSSIBLE, 0, away)
