"""Diagnostics of an emulator on runs that it has not seen (Bastos and O'Hagan, 2009)."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from uqcore.arrays import Array, Indices, Mask


def varying_cells(y: Array) -> Mask:
    """Flag the cells of `(n,)` or `(n, k)` outputs that differ between runs. Gaps are ignored."""
    y = y.reshape(len(y), -1)
    return np.asarray(np.fmax.reduce(y) > np.fmin.reduce(y))


def mahalanobis_distribution(size: int, dof: float) -> Any:
    """Return the distribution of `D = e' V^-1 e` for `size` Student-t errors of covariance V.

    It is size (dof - 2) / dof * F(size, dof), whose mean is `size`. A value far above it means
    overconfidence; far below, needlessly wide intervals.
    """
    return stats.f(size, dof, scale=size * (dof - 2) / dof)


def error_distribution(dof: float) -> Any:
    """Return the distribution of one standardised error: a Student-t of unit variance."""
    return stats.t(dof, scale=np.sqrt((dof - 2) / dof))


class Uncorrelated(NamedTuple):
    """Errors `G^-1 e` for three square roots G of their covariance.

    Each set is uncorrelated with unit variance, and its squares sum to the Mahalanobis distance.
    """

    eigen: Array
    """Along the eigenvectors, by falling variance."""
    cholesky: Array
    """Each run given those before it."""
    pivoted: Array
    """As `cholesky`, taking next the run that is least certain given those already taken."""
    pivots: Indices
    """The run behind each pivoted error."""


def square_root(covariance: Array, *, floor: float = 0.0) -> Array:
    """Return G with `G G' = covariance`, its columns along the eigenvectors by falling variance.

    No direction is left with a variance below `floor`, or within the rounding of the largest.
    """
    values, vectors = linalg.eigh(covariance)
    least = max(floor, 1e-12 * values[-1], 1e-280)
    return (vectors * np.sqrt(np.maximum(values, least)))[:, ::-1]


def uncorrelate(error: Array, root: Array) -> Uncorrelated:
    """Decompose `(m,)` errors, given the `square_root` of their covariance."""
    lengths = linalg.norm(root, axis=0)
    # If G' = Q R then G G' = R'R, so R' is the Cholesky factor up to its columns' signs.
    plain = linalg.qr(root.T, mode="r")[0]
    pivoted, pivots = linalg.qr(root.T, mode="r", pivoting=True)

    def solve(factor: Array, values: Array) -> Array:
        return linalg.solve_triangular(factor, values, trans="T") * np.sign(np.diag(factor))

    eigen = error @ (root / lengths) / lengths
    return Uncorrelated(eigen, solve(plain, error), solve(pivoted, error[pivots]), pivots)


def simulate_errors(root: Array, dof: float, count: int, rng: np.random.Generator) -> Array:
    """Draw `(count, m)` Student-t errors of covariance `root root'`."""
    scale = np.sqrt((dof - 2) / rng.chisquare(dof, (count, 1)))
    return scale * (rng.standard_normal((count, root.shape[1])) @ root.T)
