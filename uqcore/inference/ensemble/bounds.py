"""Unknowns with two bounds. Near one, a model that is linear in an input is curved in its score."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from uqcore.arrays import Array, Mask
from uqcore.space import Space

MOST_BOXED = 300
"""Each sweep of the sampler costs their square."""
EDGE = np.sqrt(3)
"""Of a uniform distribution whose variance is 1."""
_CHAINS = 200  # which also show the spread along each unknown, to a twentieth
_BURN_IN, _THINNING = 30, 2  # sweeps


@dataclass(frozen=True)
class Features:
    """What the observations are regressed on: the normal score of each unknown, or for one that is
    `boxed` its probability, stretched to the variance 1. That is linear in a uniform input."""

    prior: Space
    boxed: Mask

    @classmethod
    def choices(cls, prior: Space) -> list["Features"]:
        """Only a continuous unknown that is correlated with no other can be boxed."""
        boxed = np.array([not item.discrete for item in prior.inputs])
        boxed &= np.isfinite(prior.ranges).all(0)
        if prior.correlation is not None:
            boxed &= np.count_nonzero(prior.correlation, axis=0) == 1
        plain = cls(prior, np.zeros(len(prior), bool))
        return [plain, cls(prior, boxed)] if 0 < boxed.sum() <= MOST_BOXED else [plain]

    def of(self, theta: Array) -> Array:
        z = self.prior.marginal_scores(theta)
        return np.where(self.boxed, EDGE * (2 * ndtr(z) - 1), z)

    def theta(self, features: Array) -> Array:
        return self.prior.quantiles(np.where(self.boxed, (features / EDGE + 1) / 2, ndtr(features)))


def within_box(
    precision: Array, pull: Array, start: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw `count` points whose log density is pull'x - x' precision x / 2, within ±`EDGE`.

    It is Gibbs sampling along directions that would be independent were the box a normal prior.
    The chains begin at the points `start`, folded into the box.
    """
    x = abs((np.resize(start, (_CHAINS, len(pull))) - EDGE) % (4 * EDGE) - 2 * EDGE) - EDGE
    kept: list[Array] = []
    for sweep in range(_BURN_IN + _THINNING * -(-count // _CHAINS)):
        if sweep < _BURN_IN:
            covariance = np.linalg.inv(precision + np.diag(1 / (x.var(0) + 1e-24)))
        order = rng.permutation(len(pull))
        shuffled = covariance[np.ix_(order, order)] * (1 + 1e-9 * np.eye(len(pull)))
        directions = np.linalg.cholesky(shuffled)[np.argsort(order)].T
        for step, bend in zip(directions, directions @ precision, strict=True):
            # At x + t step, t is normal with the precision step' P step, and is cut by the box.
            curvature, moving = max(step @ bend, 1e-6), np.flatnonzero(step)
            middle, reach = -x[:, moving] / step[moving], EDGE / abs(step[moving])
            ends = (middle - reach).max(1), (middle + reach).min(1)
            mean, sd = (pull @ step - x @ bend) / curvature, curvature**-0.5
            t = mean + sd * _cut_normal(*((end - mean) / sd for end in ends), rng=rng)
            x = (x + t.clip(*ends)[:, None] * step).clip(-EDGE, EDGE)
        if sweep >= _BURN_IN and (sweep - _BURN_IN) % _THINNING == _THINNING - 1:
            kept.append(x)
    return np.vstack(kept)[:count]


def _cut_normal(low: Array, high: Array, *, rng: np.random.Generator) -> Array:
    """Draw standard normal values within limits, by inverting the logarithm of the nearer tail."""
    sign = np.where(low + high > 0, -1.0, 1.0)
    far, near = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    gap = np.expm1(log_ndtr(far) - log_ndtr(near))
    return sign * ndtri_exp(log_ndtr(near) + np.log1p(rng.random(len(low)) * gap))
