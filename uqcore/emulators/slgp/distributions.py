"""Distributions of one number, held as the probabilities of narrow bins and two tails."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy.special import log_ndtr, ndtr

from uqcore.arrays import Array, Indices, Mask

BINS = 128  # four for each of the field's cosines; the time of a fit is in proportion
IMPOSSIBLE = -600.0  # a log probability that stands for none, and is finite
_NORMAL_REACH = 9.0  # in sds: the variance of a lognormal with sigma 3 lies about 6 out
_NORMAL_EVEN = 2  # sds, within which those bins are about even, as most runs lie there
_LARGEST_LOG = 150  # of a value whose square, and sums of those, are still finite
# An end is an atom if it has this many runs, and one in 50. Fewer may be ties of a rounded output.
_FEWEST_TIED, _ONE_IN = 5, 50
_THIN = 1e-6  # the half width of an atom's bin, as a share of the range

# The shape of the bins and of their base is empirical. Wider margins and heavier tails lose
# a little score on every run, and guard against a run beyond all the others.
_EVEN = 1.2  # bins are about even within this many 10% to 90% ranges of the median
_MARGIN = 0.1  # of the range beyond each end, with 1 / sqrt(n) more for few runs
_TAIL_BINS = 8  # the mean excess in a tail, in widths of the last bin
_FLOOR_RUNS = 0.2  # the runs' worth of probability that is spread evenly over the bins
_COUNT_TAIL_RUNS = 0.02  # the same for each tail of a count
_COUNT_DOF = 7  # a count's base has about the tails of Student's t with these degrees of freedom
_SIDES = np.array([-1.0, 1.0])
StatisticName = Literal["mean", "median", "quantile", "variance", "sd", "above", "below"]


@dataclass(frozen=True)
class Statistic:
    """A functional: one number that describes a distribution."""

    name: StatisticName
    at: float = 0.0
    """The level of a `quantile`, or the threshold of the probability `above` or `below`."""


def atoms(y: Array) -> Array:
    """Return the shares of the runs at their least and greatest value, or 0 where they are few."""
    counts = np.array([np.sum(y == y.min()), np.sum(y == y.max())])
    return np.where(
        (counts >= max(_FEWEST_TIED, len(y) / _ONE_IN)) & (counts.sum() < len(y)),
        counts / len(y),
        0,
    )


def _log(value: Array | float) -> Array:
    return np.log(np.maximum(value, 1e-300))


@dataclass(frozen=True)
class Bins:
    """The quadrature of a standardised response z.

    The density is constant within a bin, and exponential in the first and last, which have no
    outer end. Its integrals are therefore exact sums, and it is positive everywhere.
    """

    edges: Array  # (K - 1,)
    base: Array  # (K,), the log probabilities where the latent field is zero
    tails: Array  # (2,), the mean excess beyond the first and last edge
    masses: Mask  # (K,), the thin bins that stand for the single value at their middle
    lattice: bool = False
    """Whether z takes whole values only, one in each bin."""
    light: bool = False
    """Whether the base is a normal distribution."""

    @classmethod
    def around(cls, z: Array) -> Self:
        """Span the runs with a margin: evenly near their median, geometrically far from it.

        If many runs sit exactly at an end, that value gets a thin bin, and the range stops there.
        """
        shares, ends, thin = atoms(z), np.array([z.min(), z.max()]), _THIN * np.ptp(z)
        rest = z[~np.isin(z, ends[shares > 0])]
        low, middle, high = np.quantile(rest, [0.1, 0.5, 0.9])
        unit = _EVEN * (high - low) if high > low else z.std()
        t, reach = np.arcsinh((rest - middle) / unit), np.arcsinh((ends - middle) / unit)
        margin = np.ptp(reach) * (_MARGIN + 1 / np.sqrt(len(z))) * (shares == 0)
        knots = np.linspace(reach[0] - margin[0], reach[1] + margin[1], BINS - 1)
        edges, sd = middle + unit * np.sinh(knots), max(t.std(), knots[1] - knots[0])
        score, step = (knots - t.mean()) / sd, (knots[1] - knots[0]) / sd
        inner = np.log(step / np.sqrt(2 * np.pi)) - (score[:-1] + step / 2) ** 2 / 2
        base = np.concatenate([log_ndtr(score[:1]), inner, log_ndtr(-score[-1:])])
        base += np.log1p(-shares.sum())
        if shares[0]:
            edges = np.concatenate([ends[0] + thin * _SIDES, edges[1:]])
            base = np.concatenate([[-np.inf, np.log(shares[0])], base[1:]])
        if shares[1]:
            edges = np.concatenate([edges[:-1], ends[1] + thin * _SIDES])
            base = np.concatenate([base[:-1], [np.log(shares[1]), -np.inf]])
        floor = np.log(_FLOOR_RUNS / (len(z) * BINS))
        masses = np.zeros(len(base), bool)
        masses[[1, -2]] = shares > 0
        return cls(edges, np.logaddexp(base, floor), _TAIL_BINS * np.diff(edges)[[0, -1]], masses)

    @classmethod
    def normal(cls, z: Array) -> Self:
        """Give the bins a normal distribution with the runs' mean and sd, far out into its tails.

        The mean and sd of a logarithm's exponential come from tails that no run reaches, so the
        cautious tails of `around` would inflate them many times.
        """
        reach = np.arcsinh(_NORMAL_REACH / _NORMAL_EVEN)
        scores = _NORMAL_EVEN * np.sinh(np.linspace(-reach, reach, BINS - 1))
        half = np.diff(ndtr(np.append(-np.inf, scores[: BINS // 2])))
        base, edges = np.log(np.append(half, half[::-1])), z.mean() + z.std() * scores
        return cls(
            edges, base, np.full(2, z.std() / _NORMAL_REACH), np.zeros(BINS, bool), light=True
        )

    @classmethod
    def counting(cls, z: Array) -> Self:
        """Give a bin to each whole number from 0 to the largest run."""
        values = np.arange(z.max() + 1)
        scores = (values - z.mean()) / (z.std() + 0.5)  # half a step keeps the scale above 0
        inner = -np.log1p(scores**2 / (_COUNT_DOF + 1)) * (_COUNT_DOF + 1) / 2
        tail = np.log(_COUNT_TAIL_RUNS / len(z) * np.exp(inner).sum()) if z.max() else IMPOSSIBLE
        base = np.concatenate([[tail], inner, [tail]])
        edges, masses = np.append(values, len(values)) - 0.5, np.zeros(len(base), bool)
        return cls(edges, base, np.full(2, 0.5), masses, lattice=True)

    @cached_property
    def starts(self) -> Array:
        """The edge from which each bin is measured."""
        return np.append(self.edges[0], self.edges)

    @cached_property
    def widths(self) -> Array:
        return np.concatenate([self.tails[:1], np.diff(self.edges), self.tails[1:]])

    @cached_property
    def means(self) -> Array:
        share = np.concatenate([[-1], np.full(len(self.edges) - 1, 0.5), [1]])
        return self.starts + share * self.widths

    @cached_property
    def variances(self) -> Array:
        share = np.concatenate([[1], np.full(len(self.edges) - 1, 1 / 12), [1]])
        return share * self.widths**2 * (not self.lattice)

    def locate(self, z: Array) -> tuple[Indices, Array, Array]:
        """Return the bin of each z, the log density within it, and the share of it below z.

        A single value has all of its bin's probability, so that log density is 0.
        """
        k = np.searchsorted(self.edges, z)
        reach = (z - self.starts[k]) / self.widths[k]
        first, last = k == 0, k == len(self.edges)
        decay = np.where(first | last, -np.abs(reach), 0)
        share = np.where(first, np.exp(decay), np.where(last, -np.expm1(decay), reach))
        within = np.where(self.masses[k], 0, decay - np.log(self.widths[k]))
        # An atom lies at the middle of its bin, and counts as below z there despite rounding.
        return k, within, np.where(self.masses[k], reach > 0.499, share)

    def place(self, k: Indices, share: Array) -> Array:
        """Invert `locate`."""
        share = np.where(self.masses[k], 0.5, np.clip(share, 1e-12, 1 - 1e-12))
        tail = np.where(k == 0, np.log(share), -np.log1p(-share))
        z = self.starts[k] + self.widths[k] * np.where(k % len(self.edges) == 0, tail, share)
        return np.round(z) if self.lattice else z


@dataclass(frozen=True)
class Distributions:
    """`(draws, n)` distributions of y, where y or its logarithm is `location + scale * z`.

    An argument y or p is `(n,)`, `(draws, n)` or a number, and may have further leading axes.
    """

    bins: Bins
    mass: Array  # (draws, n, K)
    location: Array  # (draws, n)
    scale: Array  # (draws, n)
    logarithm: bool
    floor: float = -np.inf
    ceiling: float = np.inf
    """y is clipped to these, so that all the probability beyond one lies exactly on it."""

    @cached_property
    def _cumulative(self) -> Array:
        return np.cumsum(self.mass, axis=-1)

    def _pick(self, table: Array, k: Indices) -> Array:
        draws, n = self.location.shape
        return table[np.arange(draws)[:, None], np.arange(n), k].astype(float)

    def _standard(self, y: Array | float) -> Array:
        value = _log(y) if self.logarithm else y
        return (value - self.location) / self.scale

    def _locate_step(self, y: Array | float) -> tuple[Indices, Array, Array]:
        z = self._standard(y)
        return self.bins.locate(np.floor(z + 1e-9) + 0.5 if self.bins.lattice else z)

    def logpdf(self, y: Array | float) -> Array:
        """Return the log density, or the log probability of a value that has one of its own."""
        k, within, _ = self.bins.locate(self._standard(y))
        stretch = np.log(self.scale) + (_log(np.abs(y)) if self.logarithm else 0)
        density = (
            _log(self._pick(self.mass, k)) + within - np.where(self.bins.masses[k], 0, stretch)
        )
        if np.any(y <= self.floor):
            density = np.where(y <= self.floor, _log(self.cdf(y)), density)
        if np.any(y >= self.ceiling):
            density = np.where(
                y >= self.ceiling, _log(self._beyond(y) * (y == self.ceiling)), density
            )
        return density

    def cdf(self, y: Array | float) -> Array:
        """Return the probability of at most y."""
        k, _, share = self._locate_step(y)
        before = np.where(k > 0, self._pick(self._cumulative, k - 1), 0)
        return np.clip(
            before + share * self._pick(self.mass, k), y >= self.ceiling, y >= self.floor
        )

    def sf(self, y: Array | float) -> Array:
        """Return the probability of more than y, summed from above so that a small one is exact."""
        return np.clip(self._beyond(y), y < self.floor, y < self.ceiling)

    def _beyond(self, y: Array | float) -> Array:
        k, _, share = self._locate_step(y)
        after = np.cumsum(self.mass[..., ::-1], axis=-1)[..., ::-1]
        return np.clip(self._pick(after, k) - share * self._pick(self.mass, k), 0, 1)

    def quantile(self, p: Array | float) -> Array:
        level = np.asarray(p, self.mass.dtype)[..., None]
        k = np.minimum((self._cumulative < level).sum(-1), len(self.bins.edges))
        share = 1 - (self._pick(self._cumulative, k) - p) / (self._pick(self.mass, k) + 1e-300)
        value = self.location + self.scale * self.bins.place(k, share)
        return np.clip(np.exp(value) if self.logarithm else value, self.floor, self.ceiling)

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and the variance."""
        means = self.bins.means
        if np.isfinite([self.floor, self.ceiling]).any():
            return self._clipped_moments()
        if self.logarithm:
            ratio = np.exp(np.minimum(self.scale[..., None] * means, _LARGEST_LOG))
            first, unit = (self.mass * ratio).sum(-1), np.exp(self.location)
            return unit * first, unit**2 * (self.mass * (ratio - first[..., None]) ** 2).sum(-1)
        powers = np.column_stack([means, means**2 + self.bins.variances]).astype(self.mass.dtype)
        first, second = np.moveaxis(self.mass @ powers, -1, 0).astype(float)
        return self.location + self.scale * first, self.scale**2 * np.maximum(second - first**2, 0)

    def _clipped_moments(self) -> tuple[Array, Array]:
        """Sum over the bins, with each taken at its mean."""
        values = self.location[..., None] + self.scale[..., None] * self.bins.means
        values = np.exp(np.minimum(values, _LARGEST_LOG)) if self.logarithm else values
        values = np.clip(values, self.floor, self.ceiling)
        centre = values[..., len(self.bins.base) // 2].copy()  # as the masses are single precision
        values -= centre[..., None]
        first = (self.mass * values).sum(-1)
        return centre + first, (self.mass * (values - first[..., None]) ** 2).sum(-1)

    def statistic(self, which: Statistic) -> Array:
        match which.name:
            case "mean":
                return self.moments()[0]
            case "variance":
                return self.moments()[1]
            case "sd":
                return np.sqrt(self.moments()[1])
            case "median":
                return self.quantile(0.5)
            case "quantile":
                return self.quantile(which.at)
            case "above":
                return self.sf(which.at)
            case "below":
                return self.cdf(which.at)
