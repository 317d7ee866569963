"""Weighted samples of parameters: their coordinates, modes and effective size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr, ndtri, softmax

from uqcore.arrays import Array, Indices, Mask
from uqcore.space import Space

_SMALLEST_MODE = 12  # points; fewer beyond a valley may be a tail's stragglers
_FEW = 4  # parameters, over all of which kernels still give even weights
_VALLEY = 0.12  # of the lower peak: higher would split one mode at a chance dip
_PRINCIPAL = 3  # axes tried: modes that lie apart make the greatest variances
_ROUGHLY = 0.5  # a neighbour may be this much farther than the true one, which speeds the search
_BINS = 24  # smoothed in threes, they find a valley that is an eighth of the range wide
_FEWEST_NEAR, _MOST_NEAR = 8, 48  # neighbours: enough to span a shape, and few enough to be local
_BANDWIDTH = 0.8  # of the neighbours' sd: more hides repeated points, and blurs the shape


@dataclass(frozen=True)
class Coordinates:
    """Coordinates v in which the prior is independent: uniform on [0, 1], or standard normal.

    The first serves the inputs that are bounded on both sides, which include the discrete ones.
    Whatever is done to v, the inputs then stay within their priors.
    """

    space: Space

    @cached_property
    def bounded(self) -> Mask:
        ends = [item.distribution.ppf([0.0, 1.0]) for item in self.space.inputs]
        return np.asarray(np.isfinite(ends).all(1))

    @cached_property
    def continuous(self) -> Mask:
        return np.array([not item.discrete for item in self.space.inputs])

    def subset(self, columns: Indices) -> "Coordinates":
        """Return the coordinates of some parameters, for their prior density and support."""
        whole = len(columns) == len(self.space)
        return self if whole else Coordinates(self.space.subset(columns.tolist()))

    def from_unit(self, u: Array) -> Array:
        u = self.space.redrawn(u)
        return np.where(self.bounded, u, ndtri(np.clip(u, 1e-12, 1 - 1e-12)))

    def physical(self, v: Array) -> Array:
        return self.space.unconstrained.from_unit(np.where(self.bounded, v, ndtr(v)))

    def log_prior(self, v: Array) -> Array:
        inside = (np.abs(v[:, self.bounded] - 0.5) <= 0.5).all(1)
        density = -(v[:, ~self.bounded] ** 2 + np.log(2 * np.pi)).sum(1) / 2
        return np.where(inside & self.allows(v), density - np.log(self.space.share), -np.inf)

    def allows(self, v: Array) -> Mask:
        return self.space.allows(self.physical(v) if self.space.constraints else v)

    def reflect(self, v: Array, before: Array) -> Array:
        """Fold moved points back into the prior's support. A move past a constraint is undone."""
        v = np.where(self.bounded, 1 - np.abs(v % 2 - 1), v)
        return np.where(self.allows(v)[:, None], v, before)


def effective_size(weights: Array) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def truncated(log_weights: Array) -> Array:
    """Return weights that sum to 1 down each column, cut at √n times their mean (Ionides, 2008)."""
    weights = np.minimum(softmax(log_weights, axis=0), len(log_weights) ** -0.5)
    return weights / weights.sum(0)


def systematic(weights: Array, count: int, rng: np.random.Generator) -> Indices:
    """Return `count` rows in their own order, by systematic resampling."""
    ladder = np.cumsum(weights)
    return np.searchsorted(ladder[:-1], (np.arange(count) + rng.random()) / count * ladder[-1])


def resample(weights: Array, count: int, rng: np.random.Generator) -> Indices:
    """Return the rows of `systematic` in random order."""
    return rng.permutation(systematic(weights, count, rng))


def moments(v: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted mean and covariance."""
    share = weights / weights.sum()
    mean = share @ v
    return mean, (v - mean).T * share @ (v - mean)


def informed(coordinates: Coordinates, v: Array, weights: Array) -> Indices:
    """Return the parameters whose mean, variance or correlations clearly differ from the prior's.

    Kernels over the others would only add noise to the weights, and that noise grows
    exponentially with their number. Of a few parameters, all are returned.
    """
    d, size = v.shape[1], effective_size(weights)
    if d <= _FEW or coordinates.space.constraints:
        return np.arange(d)
    scores = np.where(coordinates.bounded, ndtri(np.clip(v, 1e-9, 1 - 1e-9)), v)
    mean, covariance = moments(scores, weights)
    sd = np.sqrt(np.diag(covariance)) + 1e-150
    correlation = np.abs(covariance / np.outer(sd, sd) - np.eye(d)).max(1)
    # Under the prior, a mean, sqrt(2) log sd and a correlation each have the variance 1 / n. The
    # largest of m such is about sqrt(2 log m) sd, and each is divided by that.
    single = np.maximum(np.abs(mean), np.sqrt(2) * np.abs(np.log(sd))) / np.sqrt(2 * np.log(2 * d))
    surprise = np.sqrt(size) * np.maximum(single, correlation / np.sqrt(4 * np.log(d) + 4))
    return np.flatnonzero(surprise >= min(1, surprise.max()))


def modes(v: Array) -> list[Indices]:
    """Split the rows of a sample wherever it has a nearly empty valley along some axis.

    The axes tried are the coordinates and the leading principal components.
    """
    whole = np.arange(len(v))
    if len(v) < 4 * _SMALLEST_MODE:  # two counts a bin, below which any histogram has gaps
        return [whole]
    z = (v - v.mean(0)) / np.maximum(v.std(0), 1e-300)
    axes = np.hstack([z, z @ np.linalg.eigh(z.T @ z)[1][:, -_PRINCIPAL:]])
    depth, left = min((_valley(axis) for axis in axes.T), key=lambda found: found[0])
    if depth > _VALLEY:
        return [whole]
    return [side[part] for side in (whole[left], whole[~left]) for part in modes(v[side])]


def _valley(t: Array) -> tuple[float, Mask]:
    """Return the lowest ratio of a histogram to its peaks on both sides, and the rows before."""
    low, high = np.quantile(t, [0.01, 0.99])
    counts, edges = np.histogram(t, _BINS, (low - 1e-9, high + 1e-9))
    height = np.convolve(counts, np.ones(3), "same")
    peaks = np.minimum(np.maximum.accumulate(height), np.maximum.accumulate(height[::-1])[::-1])
    before = np.cumsum(counts)
    sides = np.minimum(before - counts, before[-1] - before)
    # Two counts are added to each side of the ratio, so that a sparse tail is no valley.
    depth = np.where(sides >= _SMALLEST_MODE, (height + 2) / (peaks + 2), np.inf)
    deepest = np.flatnonzero(depth == depth.min())
    at = deepest[len(deepest) // 2]
    return float(depth[at]), t < edges[at : at + 2].mean()


def smooth_draws(
    coordinates: Coordinates, v: Array, weights: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return `count` distinct, equally weighted draws with the sample's mean and variance.

    Each resampled point moves by a random mixture of the steps to its nearest neighbours, which
    follows thin and curved shapes. Each mode is then shrunk back to the spread that it had.
    """
    chosen, free = resample(weights, count, rng), coordinates.continuous
    draws = v[chosen]
    for rows in modes(v):
        mine = np.flatnonzero(np.isin(chosen, rows))
        if len(mine) < 3 or len(rows) < 3 or not free.any():
            continue
        start, z = v[chosen[mine]], v / np.maximum(v[rows].std(0), 1e-300)
        k = min(len(rows), int(np.clip(2 * np.sqrt(len(rows)), _FEWEST_NEAR, _MOST_NEAR)))
        used, back = np.unique(chosen[mine], return_inverse=True)
        near = v[rows[KDTree(z[rows]).query(z[used], k, eps=_ROUGHLY)[1]]][back]
        near -= near.mean(1, keepdims=True)
        steps = np.einsum("nk,nkd->nd", rng.normal(size=(len(mine), k)), near)
        moved = start + _BANDWIDTH * steps / k**0.5
        shrink = start.std(0) / np.maximum(moved.std(0), 1e-300)
        draws[mine] = np.where(free, start.mean(0) + (moved - moved.mean(0)) * shrink, start)
    return coordinates.reflect(draws, v[chosen])
