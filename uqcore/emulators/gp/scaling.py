"""From inputs in physical units to coordinates without units."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from uqcore.angles import arc, nearest
from uqcore.arrays import Array, Mask
from uqcore.emulators.gp.options import MOST_COORDINATES
from uqcore.errors import InputError

_LEVEL = 0.7  # about 1 / sqrt(2), so that two levels are as far apart as the ends of a range
ROUNDING = 1e-14
"""Values that differ by this share of their size, about 50 roundings, are one value."""
# n runs stop about 1/n of the range short of each end. A point is outside only beyond this many
# such gaps, or within these shares of the range: conventions that trade false flags for missed.
_GAPS, _MARGINS = 1.5, (0.01, 0.1)
# A point is off the design at this many times the farthest run's squared distance. It is generous,
# so that the corners of a design that fills its box are not flagged.
_FAR = 8
_THINNEST = 0.01  # added to the design's sd along each axis, so that a flat one has some width
_RUNS_PER_AXIS = 3  # with fewer, any design looks correlated


def finite(values: ArrayLike, name: str) -> Array:
    """Return an array of floats, or raise an InputError that says where it is not one."""
    try:
        array = np.asarray(values).astype(float, casting="unsafe" if np.isrealobj(values) else "no")
    except (TypeError, ValueError):
        raise InputError(f"Expected {name} to be a rectangular array of real numbers.") from None
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"Expected {name} to be finite, but {name}{where} is not.")
    return array


def logged(x: Array, columns: Collection[int]) -> Array:
    """Return `(..., d)` points with the logarithms of some columns."""
    if not len(columns):
        return x
    each = [np.log(x[..., [j]]) if j in columns else x[..., [j]] for j in range(x.shape[-1])]
    return np.concatenate(each, axis=-1)


class Scaling:
    """Maps the design's range onto [-1/2, 1/2], with a coordinate for each categorical level.

    An input with a period has two, which put it on a circle.
    """

    def __init__(
        self,
        x: Array,
        logarithmic: Sequence[int],
        categorical: Sequence[int],
        periods: Mapping[int, float],
    ) -> None:
        self.x, self.periods, d = x, dict(periods), x.shape[1]
        for column in (*logarithmic, *categorical, *periods):
            if not isinstance(column, int | np.integer) or not 0 <= column < d:
                raise InputError(f"Expected a column's position from 0 to {d - 1}, not {column!r}.")
        self.categorical = sorted({int(j) for j in categorical})
        self.logarithmic = sorted({int(j) for j in logarithmic} - {*self.categorical, *periods})
        plain = [[np.nan] * (2 if j in periods else 1) for j in range(d)]
        levels = [np.unique(x[:, j]) if j in self.categorical else plain[j] for j in range(d)]
        self.owners = np.repeat(np.arange(d), [len(codes) for codes in levels])
        if len(self.owners) > MOST_COORDINATES:
            raise InputError(
                f"The inputs and their levels number {len(self.owners)}, and an emulator takes "
                f"at most {MOST_COORDINATES}."
            )
        self._codes = np.concatenate(levels)
        self._coded = ~np.isnan(self._codes)
        numbers = logged(self.checked(x), self.logarithmic)
        self._low, self._span = numbers.min(axis=0), np.ptp(numbers, axis=0)
        for j, period in periods.items():
            middle, self._span[j] = arc(x[:, j], period)
            self._low[j] = middle - self._span[j] / 2
        self._fixed = self._span <= ROUNDING * np.abs(self._low)

    def __call__(self, x: Array) -> Array:
        offset = logged(x, self.logarithmic) - self._low
        unit = (offset / np.where(self._fixed, 1, self._span) - 0.5) * ~self._fixed
        if self.periods:
            unit = np.hstack([self._ring(j, unit[:, [j]]) for j in range(self.x.shape[1])])
        elif self.categorical:
            unit = unit[:, self.owners]
        if not self.categorical:
            return unit
        return np.where(self._coded, _LEVEL * (x[:, self.owners] == self._codes), unit)

    def _ring(self, j: int, unit: Array) -> Array:
        """Bend an input's scaled range into its arc of a circle, whose width is then 1."""
        if j not in self.periods or self._fixed[j]:
            return unit[:, np.zeros(np.sum(self.owners == j), int)]
        half = np.pi * self._span[j] / self.periods[j]  # of the arc, in radians
        across, along = np.sin(2 * half * unit), np.cos(2 * half * unit) - (1 + np.cos(half)) / 2
        return np.hstack([across, along]) / (2 * np.sin(min(half, np.pi / 2)))

    def checked(self, x: Array) -> Array:
        if (x[..., self.logarithmic] <= 0).any():
            raise InputError("An input on a logarithmic scale must be positive.")
        return x

    def outside(self, x: Array) -> Mask:
        """Flag points beyond an input's range, at a new level, or off a correlated design."""
        margin = np.clip(_GAPS / len(self.x), *_MARGINS) * self._span + 1e-12 * np.abs(self._low)
        offset = logged(x, self.logarithmic) - self._low
        for j, period in self.periods.items():
            offset[:, j] = nearest(offset[:, j], self._span[j] / 2, period)
        beyond = (offset < -margin) | (offset > self._span + margin)
        for j in self.categorical:
            beyond[:, j] = ~np.isin(x[:, j], self._codes[self.owners == j])
        return beyond.any(axis=1) | self.off_design(x)

    def off_design(self, x: Array) -> Mask:
        """Flag points that are far from the runs in Mahalanobis distance."""
        centre, axes, limit = self._ellipsoid
        white = (self(x) - centre) @ axes
        return np.vecdot(white, white) > limit

    @cached_property
    def _ellipsoid(self) -> tuple[Array, Array, float]:
        """The runs' centre, whitening axes, and the largest squared distance allowed."""
        unit = self(self.x)
        centre = unit.mean(axis=0)
        _, sizes, axes = np.linalg.svd((unit - centre) * ~self._coded, full_matrices=False)
        axes = (axes * ~self._coded).T / (sizes + _THINNEST * len(unit) ** 0.5)
        farthest = (((unit - centre) @ axes) ** 2).sum(axis=1).max()
        return centre, axes, _FAR * farthest if len(unit) > _RUNS_PER_AXIS * len(centre) else np.inf
