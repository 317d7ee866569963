"""The inputs in a scenario, before or after calibration, as a map of normal scores."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from uqcore.arrays import Array
from uqcore.sampling.moves import fit_normal_mixture
from uqcore.space import Space
from uqcore.stages.base import Problem, Trait
from uqcore.stages.shared.posteriors import stored_draws

_EFFECTIVE = 1000  # the independent draws that a calibration aims for by default


@dataclass(frozen=True)
class SmoothPosterior:
    """A mixture of normals of the calibrated inputs' scores. Unlike draws, it has tails."""

    weights: Array  # (k,)
    means: Array  # (k, p)
    factors: Array  # (k, p, p), the lower Cholesky factors of the covariances

    @classmethod
    def of(cls, result: xr.DataTree, space: Space, rng: np.random.Generator) -> "SmoothPosterior":
        """Fit it to the `posterior` of a calibration's result."""
        calibrated = space.subset(space.parameters)
        x = stored_draws(result, calibrated)
        scores = calibrated.marginal_scores(x)
        for i, item in enumerate(calibrated.inputs):
            if (
                item.discrete
            ):  # spread each value over its step, or its distribution would have no width
                scores[:, i] = ndtri(
                    rng.uniform(item.distribution.cdf(x[:, i] - 1), item.distribution.cdf(x[:, i]))
                )
        fit = fit_normal_mixture(scores, effective=min(len(x), _EFFECTIVE), rng=rng)
        return cls(fit.weights, fit.means, fit.factors)

    def scores(self, u: Array, selector: Array) -> Array:
        """Map `(n, p)` standard normal scores, of which a further `(n,)` choose the component."""
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], ndtr(selector))
        scores = np.empty_like(u)
        for k, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            scores[chosen == k] = mean + u[chosen == k] @ factor.T
        return scores


@dataclass(frozen=True)
class Population:
    """Maps `(n, dimension)` independent standard normal scores to `(n, d)` points."""

    space: Space
    posterior: SmoothPosterior | None = None

    @property
    def dimension(self) -> int:
        return len(self.space) + (self.posterior is not None)

    def __call__(self, u: Array) -> Array:
        x = self.space.from_scores(u[:, : len(self.space)])
        if self.posterior:
            columns = self.space.parameters
            scores = self.posterior.scores(u[:, columns], u[:, -1])
            x[:, columns] = self.space.subset(columns).quantiles(ndtr(scores))
        return x


def calibrator(problem: Problem) -> str | None:
    """Name the stage that gives the study's posterior, if it has one."""
    return next(iter(problem.having(Trait.GIVES_POSTERIOR)), None)
