"""The probability of failure under an emulator, its error, and the runs that reduce that."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri

from uqcore.analysis.adaptive.lookahead import Acquisition, Lookahead, stakes_removed
from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.limits import POSSIBLE, Cuts, EmulatedLimit, System
from uqcore.arrays import Array, Mask
from uqcore.sampling.populations import systematic

_INTEGRATION_POINTS = 500  # at which the emulator's errors are drawn jointly, at a cubic cost
_DRAWS = 1000  # of the probability: 25 lie beyond each end of its interval
_POOR, _MORE = 6, 5  # a point's relative sd, twice a half-space's, beyond which more are drawn
_NEARNESS = 0.25  # the power of p (1 - p) in a run's appeal: low, so that it mostly breaks ties


class FailureSample:
    """Weighted points that cover all that may fail, and what the emulators say of them.

    Points for which `counted` is false are left out, as if they were safe. The points in
    `failed` are runs that are known to fail, whose regions are sampled however hard to find.
    """

    def __init__(
        self,
        limits: Sequence[EmulatedLimit],
        inputs: InputDistribution,
        count: int,
        rng: np.random.Generator,
        counted: Callable[[Array], Mask] = lambda x: np.ones(len(x), bool),
        *,
        cuts: Cuts | None = None,
        failed: Array | None = None,
    ) -> None:
        self.limits, self.inputs, self.system = limits, inputs, System(limits, cuts)
        self.counted = counted
        self.centres = inputs.cover(lambda x: self.system.remoteness(x) + ~counted(x), rng, failed)
        self._sample(count, rng)
        if self.sampling_error * np.sqrt(count) > _POOR:
            self._sample(_MORE * count, rng)
        # Integration points are drawn by their weight w times the sd of failing, sqrt(p (1 - p)).
        sd = np.sqrt(self.chance * (1 - self.chance))
        total = float(self.weights @ sd)
        rows = np.zeros(0, int)
        if total:
            rows = systematic(self.weights * sd / total, _INTEGRATION_POINTS, rng)
        self._rows, repeats = np.unique(rows, return_counts=True)
        self._mass = repeats * total / _INTEGRATION_POINTS / sd[self._rows]
        self._correlations = [_correlation(limit, self.x[self._rows]) for limit in limits]
        self.emulator_draws = self._draw(rng)
        """The probability of failure under each draw of the emulators."""
        self.draws = self.emulator_draws * np.exp(self.sampling_error * rng.normal(size=_DRAWS))
        """The same, with the error of sampling too."""
        self.draws = np.minimum(self.draws, 1)

    def _sample(self, count: int, rng: np.random.Generator) -> None:
        self.u, self.x, weights = self.inputs.sample(self.centres, count, rng)
        self.weights = weights * self.counted(self.x)
        self.each = self.system.chances(self.x)
        chance = self.system.combined(self.each)
        self.chance = np.where(chance < POSSIBLE, 0, np.where(chance > 1 - POSSIBLE, 1, chance))

    def _draw(self, rng: np.random.Generator) -> Array:
        """A point breaks a limit if Z < Φ⁻¹(p), for normal Z with the emulator's correlations."""
        each = []
        for chance, correlation in zip(self.each, self._correlations, strict=True):
            values, vectors = np.linalg.eigh(correlation)
            root = vectors * np.sqrt(np.maximum(values, 0))
            z = rng.standard_normal((_DRAWS, len(self._rows))) @ root.T
            each.append(z < ndtri(chance[self._rows]))
        broken = self.system.combined(np.array(each))
        sure = self.weights @ (self.chance == 1)
        # The integration points give the spread, and the whole sample the uncertain part's mean.
        uncertain = self.weights @ self.chance - sure
        at_points = self._mass @ self.chance[self._rows]
        return np.minimum(
            sure + broken @ self._mass * (uncertain / at_points if at_points else 0), 1
        )

    @property
    def sampling_error(self) -> float:
        """The relative standard error of the weighted sum."""
        terms = self.weights * self.chance
        return float(np.sqrt(len(terms)) * terms.std() / terms.sum()) if terms.any() else 0.0

    def failures(self, count: int, rng: np.random.Generator) -> Array:
        """Draw up to `count` points at random, as often as they add to the probability."""
        shares = self.weights * self.chance
        count = min(count, int(np.count_nonzero(shares)))
        if not count:
            return self.x[:0]
        return self.x[rng.choice(len(shares), count, replace=False, p=shares / shares.sum())]

    def acquisition(self) -> Acquisition:
        """Offer the integration points, ranked by how much of the error a run at each removes."""
        each = self.each[:, self._rows]
        # A limit's error counts only where the other limits do not settle the matter.
        stakes = self._mass * np.sqrt(each * (1 - each)) * self.system.deciding(each)
        # Of two runs that teach alike, the one nearer the limit is the better test of the emulator.
        appeal = (self.chance * (1 - self.chance))[self._rows] ** _NEARNESS

        def gain(fields: Sequence[Lookahead]) -> Array:
            return stakes_removed(stakes)(fields) * appeal

        return Acquisition(self.x[self._rows], [limit.emulator for limit in self.limits], gain)


def _correlation(limit: EmulatedLimit, x: Array) -> Array:
    """Return the correlations of the errors, of which noise is a part that no two points share."""
    if not len(x):
        return np.zeros((0, 0))
    covariance = limit.emulator.joint(x)[1]
    variance = np.maximum(covariance.diagonal() + limit.emulator.noise_variance, 1e-300)
    correlation = np.clip(covariance / np.outer(np.sqrt(variance), np.sqrt(variance)), -1, 1)
    np.fill_diagonal(correlation, 1)
    return correlation


def probability_of(
    region: Callable[[Array], Mask], inputs: InputDistribution, count: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the probability of a region that is known exactly, and its standard error."""
    centres = inputs.cover(lambda x: np.where(region(x), 0.0, 1.0), rng)
    _, x, weights = inputs.sample(centres, count, rng)
    terms = weights * region(x)
    return float(terms.sum()), float(np.sqrt(count) * terms.std())
