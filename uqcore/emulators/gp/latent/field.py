"""A Gaussian process of the scaled inputs that is fitted to indirect evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist

from uqcore.arrays import Array, blocks
from uqcore.emulators.base import State
from uqcore.emulators.gp.latent.propagation import Sites, Tilt, invert, propagate
from uqcore.emulators.gp.process.kernels import MATERN, squared_distances

MOST_SITES = 400
"""Each step of a fit inverts a matrix of this size several times."""
WHITE = 1e-7  # a variance that keeps points apart which all but coincide
_PRIOR_SD = 1.5  # of each log parameter: a factor of 20 either way is plausible
_BOUNDS = (-5, 3)  # of each log parameter: below, a term is as good as absent
# The search is coarse, as indirect evidence says little of the parameters and each step is costly.
_SEARCH = {"maxfun": 25, "ftol": 1e-3, "maxls": 4}
# Where theta is 0, a plane moves the field by about 1 from the middle of a range to its end, and
# the departures' length scale is 3/4 of the range. These only centre the prior.
_SLOPE, _RATE = 2, 3


@dataclass(frozen=True)
class FieldKernel:
    """k(u, u') = 1 + (s u)·(s u') + (b u²)·(b u'²) + c² Matérn(|r u - r u'|).

    That is a plane, a bowl, and departures from them. `theta` holds the logs of a relevance for
    each coordinate; of three factors, which turn the relevances into the bends b, the slopes s and
    the rates r; and of the departures' size c.
    """

    theta: Array

    def terms(self, a: Array) -> Array:
        """Return s u and b u², side by side. The square is taken less its mean over the range."""
        bends, slopes = _SLOPE * np.exp(self.theta[:-4] + self.theta[-4:-2, None])
        return np.concatenate([slopes * a, bends * (a * a - 1 / 12)], axis=-1)

    @cached_property
    def rates(self) -> Array:
        return _RATE * np.exp(self.theta[:-4] + self.theta[-2])

    @property
    def size(self) -> float:
        return float(np.exp(self.theta[-1]))

    def __call__(self, a: Array, b: Array) -> Array:
        curved = MATERN.value(cdist(a * self.rates, b * self.rates))
        return 1 + self.terms(a) @ self.terms(b).T + self.size**2 * curved

    def among(self, a: Array) -> Array:
        return self(a, a) + WHITE * np.eye(len(a))

    def within(self, a: Array) -> Array:
        """Return the `(s, m, m)` covariances within each of the sets of points `(s, m, d)`."""
        points = a * self.rates
        curved = MATERN.value(np.sqrt(squared_distances(points, points)))
        terms = self.terms(a)
        return 1 + terms @ terms.mT + self.size**2 * curved

    def gradient(self, a: Array, weights: Array) -> Array:
        """Return the derivatives in `theta` of sum(weights * K) / 2."""
        points = a * self.rates
        distances = cdist(points, points)
        curved = weights * self.size**2 * MATERN.value(distances)
        pull = curved * MATERN.decay(distances)
        # dK / d log r_j = K decay(h) times -(p_j - p'_j)², for the points p = r u.
        by_rate = (points * (pull @ points)).sum(0) - pull.sum(1) @ points**2
        terms = self.terms(a)
        by_slope, by_bend = (terms * (weights @ terms)).sum(0).reshape(2, -1)
        factors = [by_bend.sum(), by_slope.sum(), by_rate.sum(), curved.sum()]
        return np.append(by_rate + by_slope + by_bend, factors)


@dataclass(frozen=True)
class Field:
    """The posterior given `sites` at the points `unit`: mean k'Bv and covariance k - k'Bk."""

    unit: Array
    kernel: FieldKernel
    sites: Sites
    ceiling: float = np.inf
    """Where those who use the field cut it off. Its plane and bowl have no bound."""

    @cached_property
    def inverse(self) -> Array:
        return invert(self.kernel.among(self.unit), self.sites.variances)[0]

    @cached_property
    def alpha(self) -> Array:
        return self.inverse @ self.sites.values

    def marginal(self, unit: Array, inverse: Array | None = None) -> tuple[Array, Array]:
        """Return the mean and variance at each point, the second with `inverse` in place of B."""
        inverse = self.inverse if inverse is None else inverse
        mean, variance = np.empty(len(unit)), self.kernel.within(unit[:, None])[:, 0, 0]
        for rows in blocks(len(unit), len(self.unit), elements=2**16):
            cross = self.kernel(unit[rows], self.unit)
            mean[rows] = cross @ self.alpha
            variance[rows] -= np.vecdot(cross @ inverse, cross)
        return mean, variance.clip(0) + WHITE

    def state(self) -> State:
        ceiling = {"ceiling": self.ceiling} if np.isfinite(self.ceiling) else {}
        return {"unit": self.unit, "theta": self.kernel.theta} | self.sites._asdict() | ceiling

    @classmethod
    def restore(cls, state: State) -> "Field":
        sites = Sites(state["values"], state["variances"])
        return cls(state["unit"], FieldKernel(state["theta"]), sites, state.get("ceiling", np.inf))


def fit_field(unit: Array, tilt: Tilt, start: Field | None = None) -> tuple[Field, float]:
    """Return the field at its parameters' posterior mode, and the log density of that mode."""
    sites = start.sites if start else None
    tried: list[tuple[Field, float]] = []

    def cost(theta: Array) -> tuple[float, Array]:
        nonlocal sites
        kernel = FieldKernel(theta)
        sites, evidence, inverse = propagate(kernel.among(unit), tilt, sites)
        # At a fixed point the sites do not move the evidence, whose slope is tr((αα' - B) dK) / 2.
        alpha = inverse @ sites.values
        slope = kernel.gradient(unit, np.outer(alpha, alpha) - inverse) - theta / _PRIOR_SD**2
        posterior = evidence - float(theta @ theta) / _PRIOR_SD**2 / 2
        tried.append((Field(unit, kernel, sites), posterior))
        return -tried[-1][1], -slope

    theta = start.kernel.theta if start else np.zeros(unit.shape[1] + 4)
    optimize.minimize(cost, theta, jac=True, bounds=[_BOUNDS] * len(theta), options=_SEARCH)
    return max(tried, key=lambda pair: pair[1])
