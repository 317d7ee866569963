"""Student-t mixtures fitted to particles, and the Metropolis moves that they drive.

Every sampler here works on scores z whose prior is standard normal. A move is reversible with
respect to the mixture q, so it is accepted by the ratio of the weights prior x likelihood / q.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.cluster.vq import kmeans2
from scipy.special import gammaln, logsumexp

from uqcore.arrays import Array, Indices, blocks

_DEFENCE = (0.04, 0.01)  # the weights of one wide component, and of one like the prior
_VISIBLE = 14  # a column that follows its prior exceeds this, as χ²(2) does, once in a thousand
_COARSER = 0.6  # a coarser fit's share over the last's: more gives safer tails, and fewer moves
_LEVELLED = 0.2  # of a fit's weight, which is shared equally among its components
_ITERATIONS = 12  # of EM; a rough fit only lowers the rate of acceptance
_FEW_COLUMNS = 10  # up to which all are fitted, since their noise then costs little
_COMPONENTS = (2, 3, 5, 8)  # that BIC chooses among: it changes slowly, so the steps can grow
_MOST_WIDENING = 10  # caps d + 2: in many columns, a much wider proposal is never accepted
_DENOISED = 12  # columns, beyond which noise spreads a covariance's eigenvalues enough to matter


@dataclass(frozen=True)
class Proposal:
    """A mixture over some `columns` of z. The others keep their prior."""

    weights: Array  # (k,)
    means: Array  # (k, d)
    factors: Array  # (k, d, d), the lower Cholesky factors of the scale matrices
    columns: Indices  # (d,)

    @property
    def size(self) -> int:
        return self.means.shape[1]

    @property
    def dof(self) -> int:
        return 6 + self.size  # heavy tails, but less so with many columns, where they waste draws

    @cached_property
    def _inverses(self) -> Array:
        return np.asarray(np.linalg.inv(self.factors), float)

    def distances(self, z: Array) -> Array:
        """Return the squared Mahalanobis distances from each component, as `(n, k)`."""
        squares = np.empty((len(z), len(self.weights)))
        for rows in blocks(len(z), self.means.size):
            white = self._inverses @ (z[rows][:, self.columns].T - self.means[:, :, None])
            squares[rows] = np.einsum("kdn,kdn->nk", white, white)
        return squares

    @cached_property
    def log_heights(self) -> Array:
        """The logarithm of each component's weight over its volume."""
        return np.log(self.weights) - np.log(np.diagonal(self.factors, 0, 1, 2)).sum(1)

    def _log_parts(self, distances: Array) -> Array:
        nu, d = self.dof, self.size
        # The log of each weight times its multivariate Student-t density, (n, k).
        constant = gammaln((nu + d) / 2) - gammaln(nu / 2) - d / 2 * np.log(nu * np.pi)
        return constant + self.log_heights - (nu + d) / 2 * np.log1p(distances / nu)

    def log_prior_ratio(self, z: Array) -> Array:
        """Return log(prior / q)."""
        parts = self._log_parts(self.distances(z))
        top = parts.max(1)
        log_q = top + np.log(np.exp(parts - top[:, None]).sum(1))
        return -(z[:, self.columns] ** 2 + np.log(2 * np.pi)).sum(1) / 2 - log_q

    def sample(self, count: int, width: int, rng: np.random.Generator) -> Array:
        """Draw independent points."""
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        scale = np.sqrt(self.dof / rng.chisquare(self.dof, count))
        return self._draw(chosen, scale, width, rng)[0]

    def step(self, z: Array, length: Array, rng: np.random.Generator) -> Array:
        """Propose Crank-Nicolson steps, of `length` up to 1, within each point's own component.

        The component and the Student-t's latent scale are drawn given z (Cotter et al., 2013).
        """
        distances = self.distances(z)
        # The largest of log p + Gumbel noise is a draw from p.
        chosen = (self._log_parts(distances) + rng.gumbel(size=distances.shape)).argmax(1)
        # Given z at squared distance δ, the squared scale is (ν + δ) / χ²(ν + d).
        spread = self.dof + distances[np.arange(len(z)), chosen]
        scale = np.sqrt(spread / rng.chisquare(self.dof + self.size, len(z)))
        fresh, centre = self._draw(chosen, scale, z.shape[1], rng)
        length = length[:, None]
        return centre + np.sqrt(1 - length**2) * (z - centre) + length * (fresh - centre)

    def _draw(
        self, chosen: Indices, scale: Array, width: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        z, d = rng.standard_normal((len(chosen), width)), self.size
        centre = np.zeros_like(z)
        centre[:, self.columns] = self.means[chosen]
        for rows in blocks(len(z), d * d):
            shaped = np.einsum("nij,nj->ni", self.factors[chosen[rows]], z[rows, self.columns])
            z[rows, self.columns] = scale[rows, None] * shaped
        return centre + z, centre


def fit_proposal(z: Array, *, effective: float, most: int, rng: np.random.Generator) -> Proposal:
    """Fit up to `most` components, as many as `effective` independent points can support.

    A fine mixture follows ridges but has thin tails, which chains would visit too seldom. So
    coarser fits, each with a third as many components, are mixed in.
    """
    columns = _informed(z, effective)
    d = len(columns)
    points, repeats = np.unique(z[:, columns], axis=0, return_counts=True)
    whole = _moments(points, repeats[:, None].astype(float), effective)
    count, fits = int(np.clip(effective / _points_needed(d), 1, most)) if d else 1, []
    while count > 1:
        fits.append(_expectation_maximisation(points, repeats, count, effective, rng))
        count = round(count / 3)
    fits = fits or [whole]
    shares = _COARSER ** np.arange(len(fits))
    shares *= (1 - sum(_DEFENCE)) / shares.sum()
    # Light components get more than their share, so that a minor mode is visited and weighed.
    weights = [
        s * ((1 - _LEVELLED) * f.weights + _LEVELLED / len(f.weights))
        for s, f in zip(shares, fits, strict=True)
    ]
    # A normal's radius varies by 1 / sqrt(2 d) of itself, so this is wider by 2 to 3 of those.
    wide = (1 + 2 / np.sqrt(d + 1)) * whole.factors
    return Proposal(
        np.concatenate([*weights, _DEFENCE]),
        np.vstack([*(fit.means for fit in fits), whole.means, np.zeros((1, d))]),
        np.concatenate([*(fit.factors for fit in fits), wide, np.eye(d)[None]]),
        columns,
    )


def fit_normal_mixture(z: Array, *, effective: float, rng: np.random.Generator) -> Proposal:
    """Fit the mixture of normals with the least BIC, for `effective` independent points."""
    points, repeats = np.unique(z, axis=0, return_counts=True)
    d = z.shape[1]
    fits = [_moments(points, repeats[:, None].astype(float), effective)]
    supported = (count for count in _COMPONENTS if effective > count * _points_needed(d))
    fits += [_expectation_maximisation(points, repeats, k, effective, rng) for k in supported]

    def bic(fit: Proposal) -> float:
        log_density = logsumexp(fit.log_heights - fit.distances(z) / 2, axis=1).mean()
        parameters = len(fit.weights) * (d + 1) * (d + 2) / 2
        return float(parameters * np.log(effective) - 2 * effective * log_density)

    return min(fits, key=bic)


def _points_needed(d: int) -> int:
    """A component has about d² parameters, and needs that many points and some to spare."""
    return 15 + 4 * d + d * d


def _informed(z: Array, effective: float) -> Indices:
    """Find the columns that visibly differ from their prior, where there are many.

    Fitting the others would only add sampling noise to the proposal. The evidence is a column's
    mean, its variance given the other columns, and its kurtosis.
    """
    d = z.shape[1]
    if d <= _FEW_COLUMNS:
        return np.arange(d)
    precisions = np.diag(np.linalg.inv(np.cov(z.T) + 1e-12 * np.eye(d)))
    # A precision estimated from n points is too large by about n / (n - d), if n is over 2 d.
    precisions = precisions * max(1 - d / effective, 0.5)
    # Under the prior, these three have the variances 1 / n, 2 / n and 24 / n. The last counts for a
    # quarter, since it is far from normal.
    squares = z.mean(0) ** 2 + np.log(precisions) ** 2 / 2 + stats.kurtosis(z) ** 2 / 100
    return np.flatnonzero(effective * squares > _VISIBLE)


def _expectation_maximisation(
    z: Array, repeats: Indices, count: int, effective: float, rng: np.random.Generator
) -> Proposal:
    # Each point starts in the component of the nearest k-means++ seed.
    scaled = z / (z.std(0) + 1e-300)
    with warnings.catch_warnings(action="ignore"):  # `_moments` drops an empty cluster
        owners = kmeans2(scaled, min(count, len(z)), iter=1, minit="++", rng=rng)[1]
    shares = np.eye(count)[owners]
    for _ in range(_ITERATIONS):
        fitted = _moments(z, shares * repeats[:, None], effective)
        parts = fitted.log_heights - fitted.distances(z) / 2
        shares = np.exp(np.maximum(parts - parts.max(1, keepdims=True), -50))  # no underflow
        shares /= shares.sum(1, keepdims=True)
    return fitted


def _moments(z: Array, shares: Array, effective: float) -> Proposal:
    """Return the components' weights, means and covariances, given the points' weights in each.

    A component that rests on few distinct points is widened or, with too few, dropped.
    """
    d, totals = z.shape[1], shares.sum(0)
    support = totals**2 / ((shares**2).sum(0) + 1e-300) * (totals > 1)
    kept = support >= min(d + 2, support.max())
    shares, totals, support, n = shares[:, kept].T, totals[kept], support[kept], totals.sum()
    means = shares @ z / totals[:, None]
    offsets = z.T - means[:, :, None]
    # Σ w (z - mean)(z - mean)' / Σ w, as (k, d, d), from offsets (k, d, n).
    covariances = (offsets * shares[:, None]) @ offsets.mT / totals[:, None, None]
    # The fewer the points, the wider a new one's spread about them: by about (d + 2) / n.
    covariances *= 1 + min(d + 2, _MOST_WIDENING) / support[:, None, None]
    covariances += np.eye(d) * (1e-9 * z.var(0) + 1e-24)
    if d > _DENOISED:
        covariances = np.stack(
            [_denoised(c, t * effective / n) for c, t in zip(covariances, totals, strict=True)]
        )
    return Proposal(totals / totals.sum(), means, np.linalg.cholesky(covariances), np.arange(d))


def _denoised(covariance: Array, count: float) -> Array:
    """Level the eigenvalues of a correlation matrix that sampling noise alone would explain.

    Those lie in the Marchenko-Pastur band. Left as they are, they make a proposal in many
    dimensions too thin in some directions.
    """
    sd = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    # For d columns and n points, the band is (1 ± sqrt(d / n))².
    edge, middle = np.sqrt(len(sd) / max(count, 2 * len(sd))), np.sort(values)[len(sd) // 2]
    bulk = (values >= middle * (1 - edge) ** 2) & (values <= middle * (1 + edge) ** 2)
    values[bulk] = values[bulk].mean()
    return (vectors * values) @ vectors.T * np.outer(sd, sd)
