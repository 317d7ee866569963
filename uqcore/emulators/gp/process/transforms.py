"""Increasing maps of the output, and of each input, that make a simulator easier to emulate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from uqcore.arrays import Array

_EDGE = 10.0  # an edge's stretch fades by a factor e over 1/_EDGE of the range
_REACH = 0.6  # warps are straight beyond this distance from the middle of the range
# A transform goes on straight this far beyond the runs, or sooner where its slope has changed by
# exp(_MOST_GROWTH). Farther would follow a skewed tail better, and extrapolate more wildly.
_MARGIN, _MOST_GROWTH = 0.25, 1.5
_BOUNDED_GROWTH = 4  # the same for a transform that the user chose, which is believed farther


@dataclass(frozen=True)
class Warp:
    """Maps each coordinate s in [-1/2, 1/2] to its rate times s, or with a `shape`, times w(s).

    w(s) = (exp(bend s) - 1) / bend - exp(low - 10 (s + 1/2)) + exp(high + 10 (s - 1/2)), so
    a function may change faster towards one end of an input's range, or close to either end.
    Some way beyond the runs the first term goes on straight, and the other two stop: their slopes
    are so steep that they would carry a prediction far off.
    """

    rates: Array
    shape: Sequence[Array]
    """Nothing, or each coordinate's bend, low and high."""
    edges_stop: bool = True

    def __call__(self, unit: Array) -> Array:
        return self.rates * (sum(self._terms(unit)) if self.shape else unit)

    def velocities(self, unit: Array) -> Array:
        """Return the derivatives in the log rate and in each of the shape's parameters."""
        if not self.shape:
            return self(unit)[None]
        curve, lower, upper = self._terms(unit)
        turn = self.shape[0] * unit
        small = np.abs(turn) < 1e-5  # where the difference below cancels
        # d/db of (exp(b s) - 1) / b is (s exp(b s) - curve) / b, which tends to s² / 2.
        bending = (unit * np.exp(turn) - curve) * unit / np.where(small, 1, turn)
        bending = np.where(small, unit**2 / 2, bending)
        return self.rates * np.array([curve + lower + upper, bending, lower, upper])

    def _terms(self, unit: Array) -> tuple[Array, Array, Array]:
        bend, low, high = self.shape
        bend = np.where(bend == 0, 1e-30, bend)
        s = unit.clip(-_REACH, _REACH)
        beyond, growth, edge = unit - s, np.expm1(bend * s), np.exp(_EDGE * s)
        lower, upper = -np.exp(low - _EDGE / 2) / edge, np.exp(high - _EDGE / 2) * edge
        if not self.edges_stop:
            lower, upper = lower * (1 - _EDGE * beyond), upper * (1 + _EDGE * beyond)
        return growth / bend + (growth + 1) * beyond, lower, upper


@dataclass(frozen=True)
class Transform:
    """A Box-Cox transform of an output scaled to [0, 1], onto [0, 1].

    It takes the `power` of 1 + (exp(skew) - 1) y, where power 0 is the logarithm: so a skew of
    log(max / min) is the transform of the output itself, a skew of 0 changes nothing, and a
    negative skew stretches the high values. Some way beyond the runs it goes on straight, which
    gives a Student-t variable finite moments. If `bounded`, the output stays above its origin.
    """

    skew: float = 0.0
    power: float = 0.0
    bounded: bool = False

    @property
    def linear(self) -> bool:
        return abs(self.skew) < 1e-12

    def forward(self, y: Array) -> Array:
        """Transform scaled outputs."""
        if self.linear:
            return y
        gain, top = self._constants()
        low, high = self.inverse(np.array(self._ends()))
        inner = np.clip(y, (1e-15 - 1) / gain if self.bounded else low, high)
        z = special.boxcox1p(gain * inner, self.power) / top
        return z + (y - inner) * self.slope(inner)

    def normalised(self, y: Array) -> Array:
        """Transform the runs' own outputs, and divide by the geometric mean of the slope."""
        if self.linear:
            return y
        gain = np.expm1(self.skew)
        logs = np.log1p(gain * y)
        z = np.expm1(self.power * logs) / self.power if self.power else logs
        return z * (np.exp((1 - self.power) * logs.sum() / len(y)) / gain)

    def slope(self, y: Array) -> Array:
        """Return the derivative of `forward` within the runs' range."""
        if self.linear:
            return np.ones_like(y)
        gain, top = self._constants()
        return gain / top * (1 + gain * y) ** (self.power - 1)

    def inverse(self, z: Array) -> Array:
        """Return the scaled outputs whose transforms are `z`."""
        if self.linear:
            return z
        gain, top = self._constants()
        inner = np.clip(z, *self._ends())
        if self.power:
            base = np.maximum(1 + self.power * top * inner, 0) ** (1 / self.power) - 1
        else:
            base = np.expm1(top * inner)
        return (base + (z - inner) * top * (1 + base) ** (1 - self.power)) / gain

    def _ends(self) -> tuple[float, float]:
        if self.bounded:
            return -1e30, 1 + _BOUNDED_GROWTH / max(self.skew, _BOUNDED_GROWTH)
        margin = min(_MARGIN, _MOST_GROWTH / abs(self.skew))
        return -margin, 1 + margin

    def _constants(self) -> tuple[float, float]:
        """Return exp(skew) - 1, and the Box-Cox transform of y = 1, by which it is divided."""
        top = np.expm1(self.power * self.skew) / self.power if self.power else self.skew
        return np.expm1(self.skew), top
