"""The inputs' distribution in a scenario, prior or posterior, as a map of normal scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from uqcore.analysis.reliability.sampling import Centres, cover
from uqcore.arrays import Array
from uqcore.inputs import EDGE
from uqcore.sampling.moves import fit_normal_mixture
from uqcore.space import Space

_EFFECTIVE = 1000  # the independent draws that a calibration aims for by default
_SEEN = 10  # of those draws: a probability that fewer would show rests on the mixture's tails
_OPEN = EDGE, 1 - EDGE
_PLAIN = 20_000  # draws that measure the share that meets the constraints: one of a half to 0.7%


@dataclass(frozen=True)
class SmoothPosterior:
    """A mixture of normals of the calibrated inputs' scores. Unlike draws, it has tails."""

    weights: Array  # (k,)
    means: Array  # (k, p)
    factors: Array  # (k, p, p), the lower Cholesky factors of the covariances

    @classmethod
    def of(cls, draws: Array, calibrated: Space, rng: np.random.Generator) -> "SmoothPosterior":
        """Fit it to `(n, p)` draws of the calibrated inputs."""
        scores = calibrated.marginal_scores(draws)
        for i, item in enumerate(calibrated.inputs):
            if item.discrete:  # spread each value over its step, or a normal would have no width
                cdf = item.distribution.cdf
                scores[:, i] = ndtri(rng.uniform(cdf(draws[:, i] - 1), cdf(draws[:, i])))
        fit = fit_normal_mixture(scores, effective=min(len(draws), _EFFECTIVE), rng=rng)
        return cls(fit.weights, fit.means, fit.factors)

    def blur(self, probabilities: Array, errors: Array) -> Array:
        """Add the error of a fit to so few draws to probabilities, from standard normal `errors`.

        A normal that is fitted to n draws gives an index β with the variance (1 + β² / 2) / n.
        """
        index = ndtri(np.clip(probabilities, np.finfo(float).tiny, 1 - np.finfo(float).eps))
        blurred = ndtr(index + errors * np.sqrt((1 + index**2 / 2) / _EFFECTIVE))
        return np.where((probabilities > 0) & (probabilities < 1), blurred, probabilities)

    def is_guessing(self, probability: float) -> bool:
        """Say whether a probability lies beyond draws that are known not to be normal."""
        return len(self.weights) > 1 and probability < _SEEN / _EFFECTIVE

    def scores(self, u: Array, selector: Array) -> Array:
        """Map `(n, p)` standard normal scores, of which a further `(n,)` choose the component."""
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], ndtr(selector))
        scores = np.empty_like(u)
        for k, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            scores[chosen == k] = mean + u[chosen == k] @ factor.T
        return scores


@dataclass(frozen=True)
class InputDistribution:
    """That of `space`, within its constraints, with its parameters from any `posterior`."""

    space: Space
    posterior: SmoothPosterior | None = None
    design: Array | None = None
    """Values at which all the controls are held."""

    @property
    def dimension(self) -> int:
        return len(self.space) + (self.posterior is not None)

    def points(self, u: Array) -> Array:
        """Map `(n, dimension)` independent standard normal scores to points, allowed or not."""
        x = self.space.from_scores(u[:, : len(self.space)])
        if self.posterior:
            columns = self.space.parameters
            scores = self.posterior.scores(u[:, columns], u[:, -1])
            x[:, columns] = self.space.subset(columns).quantiles(ndtr(scores))
        if self.design is not None:
            x[:, self.space.controls] = self.design
        return x

    @cached_property
    def share(self) -> float:
        """The probability of the points that are allowed."""
        u = np.random.default_rng(0).standard_normal((_PLAIN, self.dimension))
        return max(float(self.space.allows(self.points(u)).mean()), 1 / _PLAIN)

    def cover(
        self, away: Callable[[Array], Array], rng: np.random.Generator, known: Array | None = None
    ) -> Centres:
        """Cover the allowed points at which `away` is 0, of which some may be `known`."""

        def of_scores(u: Array) -> Array:
            x = self.points(u)
            return away(x) + ~self.space.allows(x)

        if known is None or self.posterior:  # whose mixture has no inverse
            return cover(of_scores, self.dimension, rng)
        return cover(of_scores, self.dimension, rng, ndtri(self.space.to_unit(known).clip(*_OPEN)))

    def sample(
        self, centres: Centres, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return scores, their points, and weights that sum to a region's probability."""
        u, weights = centres.sample(count, rng)
        x = self.points(u)
        weights = weights * self.space.allows(x) / self.share
        return u, x, weights if centres.means.any() else weights / weights.sum()
