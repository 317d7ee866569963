"""Approximate Bayesian computation: distances, tolerances and weights.

The ABC posterior is the prior times the probability that simulated summaries come within a
tolerance of the observed ones. Every sampler draws from known densities, so the same weighted
runs estimate it for any tolerance, summaries and distance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.inference.abc.proposals import Kernels, importance
from uqcore.sampling.populations import Coordinates, effective_size

Norm = Literal["euclidean", "manhattan", "maximum"]
FEWEST_ACCEPTED = 10.0
"""The effective size below which a posterior is not worth reporting."""
_MAD_TO_SD = 1.4826  # the sd of a normal distribution over its median absolute deviation
# The most that one summary's tail, or its miss, adds to a distance.
_TAIL_UNITS, _MISS_UNITS = 5, 10
_MOST_SHRINKAGE = 7  # in logarithms: a summary gains at most a thousandfold in weight
# The size to aim at is a n^b. For one summary b = 4/5 balances blur and noise, and more need less.
_SIZE_FACTOR, _SIZE_POWER = 0.7, 0.75
_UNSEEN = 3  # an event that was never seen is expected at most so often, with 95% confidence
_NEARLY = 0.9  # of the best size: its peak is flat, so this is at a much lower tolerance


def _spread(summaries: Array, observed: Array) -> Array:
    deviation = np.abs(summaries - np.median(summaries, axis=0))
    middle, far = np.quantile(deviation, [0.5, 0.95], axis=0)
    miss = np.median(np.abs(summaries - observed), axis=0)
    spread = np.max([_MAD_TO_SD * middle, far / _TAIL_UNITS, miss / _MISS_UNITS], axis=0)
    return np.where(spread > 0, spread, deviation.max(0))


def robust_scales(from_prior: Array, latest: Array, observed: Array) -> Array:
    """Return the unit of each summary, from `(n, k)` summaries of the first and the latest runs.

    It is the median absolute deviation under the prior, with floors for a summary that is
    mostly constant or far from its observation. Summaries whose spread has since shrunk most say
    most about the parameters, and gain weight (Prangle, 2017). The geometric mean of the units
    is kept, so that a tolerance keeps its meaning.
    """
    first, now = _spread(from_prior, observed), _spread(latest, observed)
    both = (first > 0) & (now > 0)
    shrinkage = np.log(now[both] / first[both]).clip(-_MOST_SHRINKAGE, 0)
    scales = np.where(first > 0, first, np.where(now > 0, now, 1.0))
    if both.any():
        scales[both] *= np.exp(shrinkage - shrinkage.mean())
    return scales


def distances(differences: Array, norm: Norm) -> Array:
    return np.linalg.norm(differences, {"euclidean": 2, "manhattan": 1, "maximum": np.inf}[norm], 1)


def aimed_size(data_sets: int) -> float:
    """Return the effective size to aim at: 74 of 500 data sets, and 700 of 10,000.

    It grows more slowly than the data sets, so both the Monte Carlo error and the tolerance fall.
    """
    return max(FEWEST_ACCEPTED, _SIZE_FACTOR * data_sets**_SIZE_POWER)


def _nearer_half(data_sets: int) -> int:
    return max(data_sets // 2, 2 * int(FEWEST_ACCEPTED))


@dataclass(frozen=True)
class Ranking:
    """The data sets nearest to the observations, nearest first, with their importance weights."""

    rows: Indices
    distance: Array
    weights: Array
    data_sets: int

    def count(self, tolerance: float) -> int:
        """Return how many data sets are within the tolerance."""
        return int(np.searchsorted(self.distance, tolerance * (1 + 1e-12), "right"))

    def size(self, tolerance: float) -> float:
        """Return their effective number."""
        return effective_size(self.weights[: self.count(tolerance)])

    def tolerance(self, size: float) -> float:
        """Return the least tolerance with this effective size, or nearly the best there is."""
        # The effective size (Σ w)² / Σ w² of each leading part of the ranking.
        sizes = np.cumsum(self.weights) ** 2 / np.maximum(np.cumsum(self.weights**2), 1e-300)
        sizes = sizes[: _nearer_half(self.data_sets)]
        reachable = size if sizes.max() >= size else _NEARLY * sizes.max()
        return float(self.distance[np.argmax(sizes >= reachable)])

    def evidence(self, tolerance: float) -> tuple[float, float]:
        """Return the prior probability of coming within the tolerance, and its standard error.

        For draws from the prior these are the acceptance rate and its binomial error.
        """
        weights = self.weights[: self.count(tolerance)]
        total = weights.sum()
        return float(total), float(np.sqrt(max(weights @ weights - total**2 / self.data_sets, 0)))


def rank(
    coordinates: Coordinates,
    v: Array,
    distance: Array,
    waves: Sequence[tuple[int, Kernels | None]],
    reach: float = 0.0,
) -> Ranking:
    """Weigh the nearer half of the data sets, and any others within `reach`.

    A failed data set has an infinite distance: it counts as made, and is never accepted.
    """
    order = np.argsort(distance, kind="stable")[: np.isfinite(distance).sum()]
    half = distance[order[: _nearer_half(len(v))]].max(initial=0)
    rows = order[distance[order] <= max(half, reach) * (1 + 1e-12)]
    return Ranking(rows, distance[rows], importance(coordinates, v[rows], waves), len(v))


def log10_bayes_factor(
    ours: Ranking, theirs: Ranking, tolerance: float
) -> tuple[float, float, int]:
    """Return the log ratio of two simulators' evidences, its standard error, and a bound's side.

    A simulator with no accepted data set is given the weight of three of its nearest, a 95% upper
    limit. The result is then a lower bound (1) or an upper one (-1), and otherwise neither (0).
    """
    logs, variance, side = [], 0.0, 0
    for sign, ranking in ((-1, ours), (1, theirs)):
        total, error = ranking.evidence(tolerance)
        if total == 0:
            nearest = ranking.weights[: int(FEWEST_ACCEPTED)]
            total = _UNSEEN * (nearest.mean() if len(nearest) else 1 / ranking.data_sets)
            side += sign
        logs.append(np.log10(total))
        variance += (error / total) ** 2
    return float(logs[0] - logs[1]), float(np.sqrt(variance) / np.log(10)), side
