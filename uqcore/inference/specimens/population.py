"""The population from which specimens draw their own inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from uqcore.arrays import Array, Indices
from uqcore.space import Space

CENTRE_SD = np.sqrt(0.5)
"""The prior's variance is shared evenly between the population's centre and its spread."""
_MOST_CORRELATED = 4  # inputs, with six correlations: more would need hundreds of specimens
_LKJ = 2.0  # the shape of the correlations' prior, which leans a little towards none
_NODES = 24  # of a Gauss-Hermite rule, for an input's sd in a population


@dataclass(frozen=True)
class Population:
    """A specimen's own normal scores are centre + T η, for standard normal η.

    The centre is N(0, ½). T holds the spreads, which are half-normal with a mean square of ½, and
    the correlations. So before any data each score has the variance 1, as in `prior`.
    """

    prior: Space

    @cached_property
    def own(self) -> Indices:
        return np.flatnonzero([bool(item.per) for item in self.prior.inputs])

    @cached_property
    def common(self) -> Indices:
        return np.flatnonzero([not item.per for item in self.prior.inputs])

    @property
    def size(self) -> int:
        """How many unknowns make T."""
        p = len(self.own)
        return p * (p + 1) // 2 if p <= _MOST_CORRELATED else p

    def root(self, z: Array) -> Array:
        """Map `(n, size)` standard normal scores to T, as `(n, p, p)`.

        The correlations are built from partial ones (Lewandowski, Kurowicka and Joe, 2009).
        """
        p, z = len(self.own), z.clip(-7, 7)
        factor = np.tile(np.eye(p), (len(z), 1, 1))
        for score, i, j in zip(z[:, p:].T, *np.tril_indices(p, -1), strict=False):
            shape = _LKJ + (p - 2 - j) / 2
            partial = 2 * betaincinv(shape, shape, ndtr(score)) - 1
            factor[:, i, j] = partial * factor[:, i, i]
            factor[:, i, i] *= np.sqrt(1 - partial**2)
        spreads = -CENTRE_SD * ndtri(ndtr(-z[:, :p]) / 2)
        return spreads[:, :, None] * factor

    def scores(self, latent: Array, root: Array, own: Array) -> Array:
        """Return `(n, specimens, d)` scores, for `latent` that starts with the common inputs'
        and then the centre's, and for `(n, specimens, p)` values of η."""
        u = np.empty((*own.shape[:2], len(self.prior)))
        u[:, :, self.common] = latent[:, None, : len(self.common)]
        u[:, :, self.own] = self.centre(latent)[:, None] + own @ root.mT
        return u

    def centre(self, latent: Array) -> Array:
        return CENTRE_SD * latent[:, len(self.common) : len(self.prior)]

    def theta(self, u: Array) -> Array:
        return self.prior.from_scores(u.reshape(-1, u.shape[-1])).reshape(u.shape)

    def described(self, latent: Array, root: Array) -> tuple[Array, Array, Array]:
        """Return each own input's median and sd in n populations, and the correlations."""
        own = self.prior.subset(self.own.tolist())
        factor = np.eye(len(own)) if own.correlation is None else own.factor
        centre, covariance = self.centre(latent) @ factor, factor.T @ root @ root.mT @ factor
        sd = np.sqrt(np.einsum("nii->ni", covariance))
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        values = own.quantiles(ndtr(centre + nodes[:, None, None] * sd))
        mean = np.average(values, axis=0, weights=weights)
        spread = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
        return own.quantiles(ndtr(centre)), spread, covariance / (sd[:, :, None] * sd[:, None])
