"""The discrepancy between simulator and reality: its kernels, and the priors of the errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr

from uqcore.arrays import Array, Indices, Mask
from uqcore.emulators.kernel_names import DiscrepancyKernel

Prior = Any
"""A number that is known, or a prior with the `ppf` of a frozen `scipy.stats` distribution."""
_APART = 1e4  # a total of gaps at which every kernel is 0 to rounding
_SHORTEST, _LONGEST = 1 / 20, 2  # of the span: beyond them, it looks like noise, or like a constant
_MOST_IN_LOGS = 2.0  # an sd of a factor of 7: a longer tail would leave a forecast with no mean
_FIRST_NODE, _LAST_NODE = -3.5, 2.5  # normal scores; data tell short lengths apart, not long ones


def _matern52(squares: Array) -> Array:
    r = np.sqrt(5 * squares)
    return (1 + r + 5 / 3 * squares) * np.exp(-np.minimum(r, 60))


def _decay(total: Array) -> Array:
    return np.exp(-np.minimum(total, 60))  # the cap keeps slow subnormal numbers out of LAPACK


_SHAPES: dict[str, tuple[Callable[[Array], Array], int]] = {
    "matern52": (_matern52, 2),
    "gaussian": (_decay, 2),
    "exponential": (_decay, 1),
}


@dataclass(frozen=True)
class Axes:
    """How to measure gaps along the columns of places: the controls, then the coordinates."""

    unordered: Mask
    """Along these, all unequal values are 1 apart."""
    logarithmic: Mask
    named: tuple[int, ...] = ()
    """The columns that hold names. Places with different names are independent."""

    def __len__(self) -> int:
        return len(self.unordered)

    def warp(self, places: Array) -> Array:
        return np.log(places, out=np.array(places, float), where=self.logarithmic)

    def spans(self, places: Array) -> Array:
        spans = np.ptp(self.warp(places), axis=0)
        spans[list(self.named)] = 0  # so there is no length to learn
        return np.where(self.unordered, np.sign(spans), spans)

    def scaled(self, places: Array) -> Array:
        """Return points among which to find neighbours. There is a column even with no axis."""
        spans = self.spans(places)
        points = self.warp(places) / np.where(spans > 0, spans, 1)
        return np.column_stack([points, np.zeros(len(places))])

    def correlation(self, kernel: DiscrepancyKernel, a: Array, b: Array, lengths: Array) -> Array:
        """Return the correlations `(n, len(a), len(b))` between places, for `(n, axes)` lengths.

        With d the gaps over their lengths, "gaussian" is exp(-Σ d²), "exponential" is
        exp(-Σ |d|), and "matern52" depends on Σ d².
        """
        (shape, power), a, b = _SHAPES[kernel], self.warp(a), self.warp(b)
        total = np.zeros((len(lengths), len(a), len(b)))
        for k, unordered in enumerate(self.unordered):
            gaps = np.abs(a[:, k, None] - b[:, k])
            terms = np.sign(gaps) if unordered else gaps**power
            total += terms * lengths[:, k, None, None] ** -power
        for k in self.named:
            total[:, a[:, k, None] != b[:, k]] = _APART
        return shape(total)


def between(low: float, high: float) -> Prior:
    """Return the lognormal distribution whose central 95% interval is [low, high]."""
    return stats.lognorm(np.log(high / low) / (2 * 1.959964), scale=np.sqrt(low * high))


@dataclass(frozen=True)
class _CutHalfCauchy:
    """A half-Cauchy distribution that ends at `top`."""

    scale: float
    top: float

    def ppf(self, p: Array) -> Array:
        return self.scale * np.tan(p * np.arctan(self.top / self.scale))

    def logpdf(self, x: Array) -> Array:
        """Up to a constant, and without the cut."""
        return -np.log1p((x / self.scale) ** 2)


def default_size(spread: float, *, in_logs: bool = False) -> Prior:
    """Return the prior of an error's sd: half-Cauchy, with median a tenth of the output's spread.

    It is flat near zero and heavy-tailed, so that the data can overrule it (Gelman, 2006).
    """
    return (
        _CutHalfCauchy(spread / 10, _MOST_IN_LOGS)
        if in_logs
        else stats.halfcauchy(scale=spread / 10)
    )


def default_length(kernel: DiscrepancyKernel, values: Array, span: float) -> Prior:
    """Return the prior of a correlation length, along an axis that is observed at `values`."""
    steps = np.diff(np.unique(values))
    if kernel == "exponential" and len(steps):
        return between(min(np.median(steps) / 2, _SHORTEST * span), _LONGEST * span)
    return between(_SHORTEST * span, _LONGEST * span)


@dataclass(frozen=True)
class Errors:
    """n values of the unknowns of one output, other than θ."""

    noise: Array  # (n,), the sd of an observation with none stated
    sd: Array  # (n,), of the discrepancy
    lengths: Array  # (n, axes)
    inflation: Array  # (n, r), the factors on the variances of the emulator's scores

    def __getitem__(self, rows: slice | Indices) -> "Errors":
        return Errors(**{name: value[rows] for name, value in vars(self).items()})


@dataclass(frozen=True)
class ErrorPriors:
    """The priors of the observation error and the discrepancy. `kernel` None means it is zero."""

    noise: Prior
    axes: Axes
    kernel: DiscrepancyKernel | None = None
    sd: Prior = 0.0
    lengths: Sequence[Prior] = ()
    """One for each axis."""
    relative: bool = False
    """Whether `sd` is in units of the noise's sd."""
    tied: bool = False
    """Whether the lengths move together, each at the same quantile of its prior."""
    nodes: int = 0
    """If not 0, each length takes only this many values."""

    @property
    def free_lengths(self) -> int:
        count = sum(map(is_uncertain, self.lengths))
        return min(count, 1) if self.tied else count

    @property
    def size(self) -> int:
        return is_uncertain(self.noise) + is_uncertain(self.sd) + self.free_lengths

    def errors(self, z: Array, inflation: Array) -> Errors:
        """Map `(n, size)` standard normal scores to the unknowns."""
        values, column = np.ones((len(z), 2 + len(self.axes))), 0
        for k, prior in enumerate([self.noise, self.sd, *self.lengths]):
            if not is_uncertain(prior):
                values[:, k] = prior
                continue
            score, column = np.clip(z[:, min(column, self.size - 1)], -8, 8), column + 1
            if self.nodes and k >= 2:
                step = (_LAST_NODE - _FIRST_NODE) / (self.nodes - 1)
                node = np.round((np.clip(score, _FIRST_NODE, _LAST_NODE) - _FIRST_NODE) / step)
                score = node * step + _FIRST_NODE
            values[:, k] = prior.ppf(ndtr(score))
        sd = values[:, 1] * (values[:, 0] if self.relative else 1)
        return Errors(values[:, 0], sd, values[:, 2:], inflation)

    def covariance(self, a: Array, b: Array, errors: Errors) -> Array:
        """Return the discrepancy's covariances `(n, len(a), len(b))` between places."""
        if self.kernel is None:
            return np.zeros((len(errors.sd), len(a), len(b)))
        matrices = self.axes.correlation(self.kernel, a, b, errors.lengths)
        matrices *= errors.sd[:, None, None] ** 2
        return matrices


def is_uncertain(prior: Prior) -> bool:
    return not isinstance(prior, int | float)
