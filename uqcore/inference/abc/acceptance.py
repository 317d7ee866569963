"""From data sets and their distances to a posterior: the tolerance, and what lies within it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array
from uqcore.inference.abc.adjustment import adjust
from uqcore.inference.abc.data_sets import DataSets
from uqcore.inference.abc.inverse import WeightedPosterior
from uqcore.inference.abc.weights import FEWEST_ACCEPTED, Ranking, aimed_size

STEPS = 10
"""How many tolerances are tried beside the one that is used, to show what it costs."""
_WIDEST = 4  # times the size that is used: where the path ends, and its blur is plain
_EVIDENCE, _EVIDENCE_PATH = 0.5, (0.1, 3)  # of the usual size: an evidence is only one number
_PER_SUMMARY = 3  # further accepted data sets, for a regression's slope on each
_UNADJUSTED = 3  # times fewer without one: less blur, for more Monte Carlo error


@dataclass(frozen=True)
class Acceptance:
    """Data sets in order of distance, with the `(n, k)` differences of their summaries."""

    data_sets: DataSets
    ranking: Ranking
    differences: Array

    def posterior(
        self, tolerance: float, rng: np.random.Generator, *, adjusted: bool, versions: int = 1
    ) -> WeightedPosterior:
        """Return the data sets within a tolerance, with `versions` of a Bayesian bootstrap."""
        ranking, coordinates = self.ranking, self.data_sets.coordinates
        count = ranking.count(tolerance)
        rows, weights = ranking.rows[:count], ranking.weights[:count] / ranking.weights.max()
        points = self.data_sets.v[rows]
        shift = np.zeros(points.shape[1])
        if adjusted:
            points, shift = adjust(coordinates, points, self.differences[rows], weights)
        noise = rng.exponential(size=(versions, count))
        return WeightedPosterior(coordinates, points, weights * noise / noise.mean(0), shift)

    def tolerances(self, asked: float | None, *, adjusted: bool) -> tuple[float, Array]:
        """Return the tolerance to use, and a rising path of others that includes it."""
        # A regression needs data sets for each summary. Without one the tolerance is all blur,
        # and a smaller sample is the better bargain.
        ranking, size = self.ranking, aimed_size(len(self.data_sets))
        if adjusted:
            size += min(_PER_SUMMARY * self.differences.shape[1], size)
        else:
            size = max(2 * FEWEST_ACCEPTED, size / _UNADJUSTED)
        tolerance = _reachable(asked, [ranking], ranking.tolerance(size))
        sizes = np.geomspace(FEWEST_ACCEPTED * 2, _WIDEST * max(size, FEWEST_ACCEPTED), STEPS)
        return tolerance, np.unique([tolerance, *map(ranking.tolerance, sizes)])


def common_tolerances(
    every: Sequence[DataSets], distances: Sequence[Array], asked: float | None
) -> tuple[list[Ranking], float, Array]:
    """Rank the data sets of several simulators. Return one tolerance for all, and a path around it.

    Unless one is asked for, it is the least at which some simulator has a fair sample.
    """
    middle = min(np.median(distance) for distance in distances)
    reach = max(asked or 0, middle if np.isfinite(middle) else 1e300)
    rankings = [data_sets.rank(d, reach) for data_sets, d in zip(every, distances, strict=True)]

    def least(share: float) -> float:
        usable = [ranking for ranking in rankings if len(ranking.rows)]
        return min(reach, *(r.tolerance(share * aimed_size(r.data_sets)) for r in usable))

    tolerance = _reachable(asked, rankings, least(_EVIDENCE))
    path = map(least, np.geomspace(*_EVIDENCE_PATH, STEPS))
    return rankings, tolerance, np.unique([tolerance, *path])


def _reachable(asked: float | None, rankings: Sequence[Ranking], usual: float) -> float:
    """Return the tolerance that was asked for, if enough data sets are within it."""
    if asked is not None and any(r.size(asked) >= FEWEST_ACCEPTED for r in rankings):
        return asked
    return max(asked or 0, usual)
