"""The runs that a scalar emulator learns from: checked, freed of units and of repeats."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from uqcore.arrays import Array, Indices
from uqcore.emulators.gp.latent.field import Field
from uqcore.emulators.gp.options import MOST_INPUTS, MOST_RUNS
from uqcore.emulators.gp.process.transforms import Transform
from uqcore.emulators.gp.scaling import Scaling, finite
from uqcore.emulators.gp.trend import Mean, Trend
from uqcore.emulators.limits import UNLIMITED, Limits
from uqcore.emulators.naming import Naming, shaped
from uqcore.errors import InputError

_RESOLUTION = 2.0**-24  # runs that agree to this share of each range are the same run
# Scaled runs are rounded to this, so that the last digits, which change with the units, cannot
# steer a search.
_GRAIN = 2.0**-32
NOISE_REACH = 0.75  # a trend in the noise stops this far from the middle of an input's range
_MOST_VARIANCE = 1.0  # of a log variance: far from the runs, the far tail would set the noise


class Training:
    """`x` and `y` are as given. `unit` and `scaled`, in [0, 1], hold the distinct runs, `rows`.

    A piece of an output learns from only some of them: those at `index` in the `whole`.
    """

    limits: Limits = UNLIMITED
    noise_field: Field | None = None
    """The log of the factor by which the noise's variance varies, if it does."""

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        logarithmic: Sequence[int],
        categorical: Sequence[int],
        naming: Naming,
        mean: Mean,
        transform: str,
        periods: Mapping[int, float] | None = None,
    ) -> None:
        self.x, self.y = _checked(finite(x, "x"), finite(y, "y"))
        d = self.x.shape[1]
        self.naming, names = naming, naming.names
        self.names = [f"x{j + 1}" for j in range(d)] if names is None else list(names)
        if len(self.names) != d:
            raise InputError(f"Expected {d} names, one for each column, not {len(self.names)}.")
        self.mean, self.transform = mean, transform
        self.scaling = Scaling(self.x, logarithmic, categorical, dict(periods or {}))
        self.low, self.span = float(self.y.min()), float(np.ptp(self.y))
        if self.span <= 1e-15 * abs(self.low):
            self.span = 0.0
        unit, scaled = self.scaling(self.x), (self.y - self.low) / (self.span or np.inf)
        cells = np.round(np.column_stack([unit, scaled]) / _RESOLUTION).astype(np.int64)
        if not self.span:
            cells[:] = 0  # one run says all that there is to say of a constant
        _, self.rows, self.position = np.unique(
            cells, return_index=True, return_inverse=True, axis=0
        )
        self.conflicting = len(np.unique(cells[:, :-1], axis=0)) < len(self.rows)
        self.unit, self.scaled = (np.round(a[self.rows] / _GRAIN) * _GRAIN for a in (unit, scaled))
        if transform in ("log", "sqrt"):
            self.scaled = scaled[self.rows]  # whose smallest values matter
        self._trends: dict[str, Trend] = {}
        self.index, self.relative_noise = np.arange(len(self.rows)), np.ones(len(self.rows))
        self._whole: Training | None = None

    @property
    def whole(self) -> "Training":
        return self._whole or self

    def points(self, x: ArrayLike, *, sets: bool = False) -> Array:
        """Check points to predict at: a table, `(n, d)`, or `(..., n, d)` if in `sets`."""
        points = shaped(finite(self.naming.matrix(x), "x"), self.x.shape[1], sets=sets)
        return self.scaling.checked(points)

    def subset(self, size: int, rng: np.random.Generator) -> Self:
        """Return at most `size` of the distinct runs, at random, on the same scales."""
        if size >= len(self.rows):
            return self
        return self.take(rng.permutation(len(self.rows))[:size])

    def take(self, chosen: Indices) -> Self:
        """Return some of the distinct runs, on the same scales."""
        part = copy(self)
        part.rows, part.unit = self.rows[chosen], self.unit[chosen]
        part.scaled, part.index = self.scaled[chosen], self.index[chosen]
        part.relative_noise = self.relative_noise[chosen]
        part._trends, part._whole = {}, self.whole
        return part

    def within(self, limits: Limits) -> Self:
        """Return the same runs, of an output that cannot pass `limits`."""
        same = copy(self)
        same.limits = float(limits[0]), float(limits[1])
        return same

    def with_values(self, scaled: Array) -> Self:
        """Return the same points with other values, which need no transform."""
        other = copy(self)
        other.scaled, other.fixed_transform = scaled, Transform()
        return other

    def with_noise_field(self, noise_field: Field | None) -> Self:
        same = copy(self)
        same.noise_field = noise_field
        same.relative_noise = same.relative_noise_at(self.unit)
        return same

    def relative_noise_at(self, unit: Array) -> Array:
        """Return the factor on the noise's variance at scaled points."""
        if self.noise_field is None:
            return np.ones(len(unit))
        moments = self.noise_field.marginal(unit.clip(-NOISE_REACH, NOISE_REACH))
        return cautious_noise(*moments, self.noise_field.ceiling)

    def trend(self, name: str) -> Trend:
        """Return the trend of that name, where "own" is the user's."""
        if name not in self._trends:
            mean = self.mean if name == "own" else name
            self._trends[name] = Trend(mean, self.names, self.x[self.rows], self.unit)
        return self._trends[name]

    def basis(self, name: str) -> Array:
        return self.trend(name)(self.x[self.rows], self.unit)

    @cached_property
    def fixed_transform(self) -> Transform:
        """The transform that the user asked for, if any."""
        if self.transform not in ("log", "sqrt") or not self.span:
            return Transform()
        if self.low < 0 or (self.low == 0 and self.transform == "log"):
            raise InputError(
                f"The transform '{self.transform}' needs a positive output, but a run gave "
                f"{self.low:g}."
            )
        least = max(self.low, 1e-12 * self.span) if self.transform == "sqrt" else self.low
        skew = np.log1p(self.span / least)
        return Transform(skew, 0.5 if self.transform == "sqrt" else 0.0, bounded=True)


def cautious_noise(mean: Array, variance: Array, ceiling: float) -> Array:
    """Return a relative noise variance, from the moments of its logarithm and a ceiling on that.

    Its mean is exp(mean + variance / 2). This errs higher, as that decides whether intervals hold.
    """
    return np.exp(mean.clip(-np.inf, ceiling) + np.minimum(variance, _MOST_VARIANCE))


def _checked(x: Array, y: Array) -> tuple[Array, Array]:
    if x.ndim != 2 or not x.shape[1]:
        raise InputError(f"Expected x of shape (runs, inputs), not {x.shape}.")
    if y.shape != (len(x),):
        raise InputError(f"Expected y of shape ({len(x)},), as x has {len(x)} rows, not {y.shape}.")
    if not 2 <= len(x) <= MOST_RUNS:
        raise InputError(f"An emulator takes from 2 to {MOST_RUNS:,} runs, not {len(x):,}.")
    if x.shape[1] > MOST_INPUTS:
        raise InputError(f"An emulator takes at most {MOST_INPUTS} inputs, not {x.shape[1]:,}.")
    if max(np.abs(x).max(), np.abs(y).max()) > 1e150:
        raise InputError("Expected numbers below 1e150, whose squares are finite: change units.")
    return x, y
