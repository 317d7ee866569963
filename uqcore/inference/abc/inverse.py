"""The inverse question: which inputs lie behind a response, given an uncertain likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from uqcore.arrays import Array
from uqcore.emulators.base import Draws
from uqcore.inference.abc.proposals import Kernels, importance, propose_near
from uqcore.sampling.populations import Coordinates, effective_size, moments, smooth_draws

STEPS = 30  # the most bins of a histogram; more would show only noise
_FEWEST_STEPS, _STEPS_PER_ROOT = 8, 1.2  # the square-root rule, with enough bins to show a shape
_MOST_ROUNDS = 6  # each evaluates every draw of the likelihood at all of its points
_FEWEST_CENTRES, _FLATTENED = 50, 20  # points to propose around, and how many of them weigh alike
_CENTRES_PER_EFFECTIVE = 3  # so many of the heaviest points hold nearly all of the weight
ROUND = 2048  # points, of which a third must be effective: a mean to 4% of its sd


@dataclass(frozen=True)
class WeightedPosterior:
    """Points in `coordinates`, and equally plausible weightings of them.

    A row of `weights` is one version of the posterior, times the probability of what was seen.
    """

    coordinates: Coordinates
    v: Array  # (n, d)
    weights: Array  # (versions, n)
    shift: Array | float = 0.0
    """The sd of a further error, common to all the points."""

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Return equally weighted draws in physical units."""
        v = smooth_draws(self.coordinates, self.v, self.weights.mean(0), count, rng)
        return self.coordinates.physical(v)

    def moments(self) -> tuple[Array, Array, Array]:
        """Return each input's mean and sd, and the standard error of that mean."""
        x, totals = self.coordinates.physical(self.v), self.weights.sum(1)
        x, share = self.coordinates.space.gathered(x), totals / totals.sum()
        means = self.weights @ (x - x[0]) / totals[:, None]
        mean = share @ means
        variance = self.weights.sum(0) @ (x - x[0] - mean) ** 2 / totals.sum()
        stretch = variance / (np.diag(moments(self.v, self.weights.sum(0))[1]) + 1e-300)
        error = share @ (means - mean) ** 2 + stretch * self.shift**2
        return x[0] + mean, np.sqrt(variance), np.sqrt(error)

    def marginals(self) -> dict[str, Array]:
        """Return `(d, STEPS)` histograms: `at`, `prior`, `density`, `density_low`, `density_high`.

        A discrete input with few values has its probabilities, padded with NaN.
        """
        x, inputs = self.coordinates.physical(self.v), self.coordinates.space.inputs
        shares, pooled = self.weights / self.weights.sum(1, keepdims=True), self.weights.sum(0)
        table, size = np.full((5, len(inputs), STEPS), np.nan), effective_size(pooled)
        for i, item in enumerate(inputs):
            low, high = np.quantile(x[:, i], [0.001, 0.999], weights=pooled, method="inverted_cdf")
            if item.discrete:
                step = np.ceil((high - low + 1) / STEPS)
                edges = low - 0.5 + step * np.arange(np.ceil((high - low + 1) / step) + 1)
            else:
                steps = int(np.clip(_STEPS_PER_ROOT * np.sqrt(size), _FEWEST_STEPS, STEPS))
                space = np.geomspace if item.logarithmic else np.linspace
                edges = space(low, max(high, low + 1e-9 * abs(low) + 1e-300), steps + 1)
            inside = (x[:, [i]] >= edges[:-1]) & (x[:, [i]] < edges[1:])
            widths = np.diff(edges)
            table[:, i, : len(widths)] = [
                edges[:-1] + widths / 2,
                np.diff(item.distribution.cdf(edges)) / widths,
                pooled @ inside / pooled.sum() / widths,
                *np.quantile(shares @ inside / widths, [0.025, 0.975], axis=0),
            ]
        names = "at", "prior", "density", "density_low", "density_high"
        return dict(zip(names, table, strict=True))


def invert(
    coordinates: Coordinates, likelihood: Draws, rng: np.random.Generator, *, size: int = ROUND
) -> WeightedPosterior:
    """Weigh the prior by each draw of a likelihood, by adaptive importance sampling.

    Rounds of `size` points are added until their effective number is a third of that.
    """
    v = coordinates.from_unit(qmc.Sobol(len(coordinates.space), rng=rng).random(size))
    values = likelihood(coordinates.physical(v)) + 1e-150
    waves: list[tuple[int, Kernels | None]] = [(size, None)]
    while True:
        weights = values * importance(coordinates, v, waves)
        pooled = weights.mean(0) / weights.max()
        if effective_size(pooled) > size / 3 or len(waves) == _MOST_ROUNDS:
            kept = pooled > 1e-6 * pooled.mean()
            return WeightedPosterior(coordinates, v[kept], weights[:, kept])
        centres = max(_FEWEST_CENTRES, int(_CENTRES_PER_EFFECTIVE * effective_size(pooled)))
        best = np.argsort(-pooled)[:centres]
        flattened = np.minimum(pooled[best], pooled[best[_FLATTENED]])  # so that no few points rule
        new, kernels = propose_near(coordinates, v[best], flattened, size, rng, tails=False)
        v = np.vstack([v, new])
        values = np.hstack([values, likelihood(coordinates.physical(new)) + 1e-150])
        waves.append((size, kernels))
