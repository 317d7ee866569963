"""The posterior of the weights of a finite-rank logistic Gaussian process.

At a site with input features a, bin k has a probability proportional to
exp(base_k + sum of a_i W_ij cos(pi j t_k)), where t_k is the bin's place in [0, 1]. The
posterior is log-concave, and its Hessian is a sum of covariances of the features (Gautier and
Ginsbourger, 2021). The product of two cosines is a sum of two others, which makes that sum cheap.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from uqcore.arrays import Array, Indices, blocks

_LEAST_LOG = -60  # keeps probabilities above single precision's subnormal numbers, which are slow
_RIDGE = 1e-6  # of the Hessian's mean diagonal, for the rounding of its single-precision terms
_HALVINGS = 12  # a Newton step that gains nothing at 1/2000 of its length is at the mode


def cosines(bins: int, orders: Indices) -> Array:
    """Return the response features, as `(bins, orders)`."""
    return np.cos(np.pi * np.outer((np.arange(bins) + 0.5) / bins, orders))


def tilted(base: Array, tilt: Array) -> Array:
    """Return the `(..., K)` base with `tilt` more in each bin than in the one before."""
    bases = base + tilt[..., None] * np.arange(len(base))
    return bases - bases.max(-1, keepdims=True)


def normalise(coefficients: Array, base: Array) -> tuple[Array, Array]:
    """Return the bins' probabilities and the log normaliser, from `(..., q)` coefficients.

    `base` is `(K,)`, or has leading axes too. Nearly all of the time goes here, so it works in
    place and in single precision.
    """
    q, bins = coefficients.shape[-1], base.shape[-1]
    waves = cosines(bins, np.arange(1, q + 1)).astype(np.float32)
    mass: NDArray[Any] = coefficients.reshape(-1, q).astype(np.float32) @ waves.T
    by_site = mass.reshape(*coefficients.shape[:-1], bins)
    by_site += base.astype(np.float32)
    top = mass.max(1, keepdims=True)
    mass -= top
    np.exp(np.maximum(mass, _LEAST_LOG, out=mass), out=mass)
    total = mass @ np.ones(bins, np.float32)
    mass /= total[:, None]
    shape = coefficients.shape[:-1]
    return mass.reshape(*shape, bins), (top[:, 0] + np.log(total, dtype=float)).reshape(shape)


@dataclass(frozen=True)
class Counts:
    """All that the likelihood needs of the runs."""

    base: Array  # (K,)
    runs: Array  # (sites,)
    sums: Array  # (sites, q): each response feature, summed over the site's runs
    tilt: Array | None = None  # (sites,): what each further bin adds to the base there

    def at(self, sites: slice) -> "Counts":
        tilt = None if self.tilt is None else self.tilt[sites]
        return Counts(self.base, self.runs[sites], self.sums[sites], tilt)

    def bases(self, sites: slice = slice(None)) -> Array:
        return self.base if self.tilt is None else tilted(self.base, self.tilt[sites])


@dataclass(frozen=True)
class Mode:
    """A maximum of the posterior, with the Laplace approximation around it."""

    weights: Array
    root: Array
    """A square root of the covariance."""
    evidence: float
    coefficients: Array  # (sites, q)


@dataclass(frozen=True)
class LogisticField:
    """The model at the sites. Its weights are standard normal, and W[rows, columns] = sd * them."""

    counts: Counts
    features: Array  # (sites, p)
    rows: Indices
    columns: Indices
    sd: Array

    @cached_property
    def _waves(self) -> Array:
        return cosines(len(self.counts.base), np.arange(2 * self._order + 1)).astype(np.float32)

    @property
    def _order(self) -> int:
        return int(self.columns.max()) + 1

    @cached_property
    def _pairs(self) -> tuple[Indices, Indices]:
        """Where each pair of weights is in an `(orders, p, p)` array, by sum and by difference."""
        p, j = self.features.shape[1], self.columns + 1
        within = self.rows[:, None] * p + self.rows
        return (j[:, None] + j) * p * p + within, np.abs(j[:, None] - j) * p * p + within

    def matrix(self, weights: Array) -> Array:
        """Return W as `(..., p, q)`."""
        matrix = np.zeros((*weights.shape[:-1], self.features.shape[1], self.counts.sums.shape[1]))
        matrix[..., self.rows, self.columns] = weights * self.sd
        return matrix

    def _project(self, by_coefficient: Array, part: slice = slice(None)) -> Array:
        return (self.features[part].T @ by_coefficient)[..., self.rows, self.columns] * self.sd

    def log_density(self, weights: Array) -> tuple[Array, Array]:
        """Return the log posterior of `(..., P)` weights, less a constant, and its gradient."""
        counts, matrix = self.counts, self.matrix(weights)
        waves = cosines(len(counts.base), np.arange(1, matrix.shape[-1] + 1)).astype(np.float32)
        value, gradient = -(weights**2).sum(-1) / 2, -weights
        for part in blocks(len(counts.runs), value.size * len(counts.base), elements=2**17):
            coefficients, runs = self.features[part] @ matrix, counts.runs[part]
            mass, normaliser = normalise(coefficients, counts.bases(part))
            # Σ over sites of c·sums - runs log Z(c), for coefficients c, (..., sites, q). Its
            # gradient in c is sums - runs E[cosines].
            value = value + (coefficients * counts.sums[part]).sum((-2, -1)) - normaliser @ runs
            gradient += self._project(counts.sums[part] - runs[:, None] * (mass @ waves), part)
        return value, gradient

    def _moments(self, coefficients: Array, part: slice = slice(None)) -> Array:
        """Return the mean of each cosine at each site, from order 0 to twice the highest."""
        return (normalise(coefficients[part], self.counts.bases(part))[0] @ self._waves).astype(
            float
        )

    def _factor(self, coefficients: Array) -> Array:
        """Return the upper Cholesky factor of minus the Hessian."""
        p, size, orders = self.features.shape[1], len(self.sd), self._waves.shape[1]
        second, first = np.zeros((orders * p, p)), np.zeros((size, size))
        for part in blocks(len(coefficients), orders * p, elements=2**20):
            a = self.features[part] * np.sqrt(self.counts.runs[part, None])
            moments = self._moments(coefficients, part)
            second += (moments[:, :, None] * a[:, None, :]).reshape(len(a), -1).T @ a
            means = a[:, self.rows] * moments[:, self.columns + 1]
            first += means.T @ means
        # Σ runs a_i a_k Cov(cos_j, cos_l), where 2 cos_j cos_l = cos_(j+l) + cos_(j-l).
        hessian = (second.take(self._pairs[0]) + second.take(self._pairs[1])) / 2 - first
        hessian *= np.outer(self.sd, self.sd)
        hessian[np.diag_indices(size)] += 1 + _RIDGE * np.trace(hessian) / size
        return linalg.cholesky(hessian, check_finite=False)

    def mode(self, near: Array | None = None, *, steps: int = 50, tolerance: float = 0.01) -> Mode:
        """Find the mode by damped Newton steps, starting near the given site coefficients."""
        weights = np.zeros(len(self.sd))
        value, gradient = self.log_density(weights)
        if near is not None:
            guess = self._matching(near)
            if (tried := self.log_density(guess))[0] > value:
                weights, (value, gradient) = guess, tried
        for _ in range(steps):
            factor = self._factor(self.features @ self.matrix(weights))
            step = linalg.cho_solve((factor, False), gradient)
            # Newton's decrement, g'H⁻¹g / 2, is the gain to expect. Steps halve until one gains.
            gain = step @ gradient / 2
            for length in 0.5 ** np.arange(_HALVINGS):
                if (tried := self.log_density(weights + length * step))[0] > value:
                    weights, (value, gradient) = weights + length * step, tried
                    break
            else:
                break
            if gain < tolerance:
                break
        # Laplace's approximation: the log posterior at the mode, less log|H| / 2.
        evidence = float(value - np.log(np.diag(factor)).sum())
        root = linalg.lapack.dtrtri(factor)[0]
        return Mode(weights, root, evidence, self.features @ self.matrix(weights))

    def _matching(self, coefficients: Array) -> Array:
        """Return small weights that nearly give these coefficients at the sites."""
        weighted = self.features * self.counts.runs[:, None]
        gram = (weighted.T @ self.features)[np.ix_(self.rows, self.rows)]
        gram *= (self.columns[:, None] == self.columns) * np.outer(self.sd, self.sd)
        moment = self._project(coefficients * self.counts.runs[:, None])
        return linalg.cho_solve(linalg.cho_factor(gram + np.eye(len(gram))), moment)

    def evidence_slopes(self, mode: Mode) -> tuple[Array, Array]:
        """Return the gradients of the log evidence in each log sd, and in the features.

        Like expectation-maximisation, they hold the curvature of the likelihood fixed.
        """
        p, q, runs = self.features.shape[1], self._order, self.counts.runs[:, None]
        covariance = mode.root @ mode.root.T
        # In a log sd it is E[w²] - 1, under the normal approximation.
        by_sd = mode.weights**2 + np.diag(covariance) - 1
        covariance *= np.outer(self.sd, self.sd)
        size = self._waves.shape[1] * p * p
        folded = sum(np.bincount(pair.ravel(), covariance.ravel(), size) for pair in self._pairs)
        moments, a = self._moments(mode.coefficients), self.features
        second = (a @ np.reshape(folded, (-1, p)).T).reshape(len(a), -1, p)
        means = moments[:, self.columns + 1]
        first = ((a[:, self.rows] * means) @ covariance * means) @ np.eye(p)[self.rows]
        # In the features, (sites, p): the fit at the mode, less the slope of tr(C H) / 2.
        errors = self.counts.sums[:, :q] - runs * moments[:, 1 : q + 1]
        curvature = np.einsum("nm,nmp->np", moments, second) / 2 - first
        return by_sd, errors @ self.matrix(mode.weights)[:, :q].T - runs * curvature
