"""Which points of a fresh design the runs that exist already cannot stand in for.

Both are judged by the mean variance that they leave in a typical simulator: a Gaussian process in
which main effects count for most, and each higher order of interaction for less. No result of a
run is needed, so the answer is known before any is made.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from uqcore.arrays import Array, Indices, Mask

_RATE = 2.5  # of the Matern correlation, which is then 0.46 between the ends of an input's range
_INTERACTING = 1.0  # inputs, on average, in one term of the typical simulator
_NUGGET = 1e-3  # of the variance: what no smooth process explains, so that dense runs still count
_CLOSE_ENOUGH = 1.1  # times a fresh design's variance, as two such designs differ by that much


def _correlation(a: Array, b: Array, categorical: Mask) -> Array:
    """Return Π_j (1 - w + w g_j), where g is Matern 5/2, or for levels whether they are equal."""
    share, product = _INTERACTING / (len(categorical) + 1), np.ones((len(a), len(b)))
    for j, is_categorical in enumerate(categorical):
        h = _RATE * abs(a[:, j, None] - b[:, j])
        product *= (
            1 - share + share * (h == 0 if is_categorical else (1 + h + h * h / 3) / np.exp(h))
        )
    return product


def _whitened(runs: Array, points: Array, categorical: Mask) -> Array:
    """Return V such that the runs lower the covariance at the points by V'V."""
    own = _correlation(runs, runs, categorical) + _NUGGET * np.eye(len(runs))
    factor = cholesky(own, lower=True)
    return solve_triangular(factor, _correlation(runs, points, categorical), lower=True)


def still_needed(
    fresh: Array, kept: Array, earlier: Array, probes: Array, categorical: Mask
) -> Indices:
    """Choose rows of `fresh` until, beside the `earlier` runs, they do what all would do alone.

    The runs `kept` count for both, and `probes` sample the inputs. Each column's range is about 1.
    """
    alone = _whitened(np.vstack([kept, fresh]), probes, categorical)
    target = _CLOSE_ENOUGH * (1 - np.sum(alone**2) / len(probes))
    v = _whitened(np.vstack([kept, earlier]), np.vstack([fresh, probes]), categorical)
    at_fresh, at_probes = v[:, : len(fresh)], v[:, len(fresh) :]
    left = 1 - np.sum(at_probes**2) / len(probes)
    across = _correlation(fresh, probes, categorical) - at_fresh.T @ at_probes
    among = _correlation(fresh, fresh, categorical) - at_fresh.T @ at_fresh
    chosen: list[int] = []
    while left > target and len(chosen) < len(fresh):
        # A run at c lowers the variance at p by cov(c, p)² / var(c) (Cohn, 1996).
        variances = among.diagonal() + _NUGGET
        gains = np.mean(across**2, axis=1) / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        weights = among[:, best, None] / variances[best]
        across, among = across - weights * across[best], among - weights * among[best]
        left -= gains[best]
    return np.sort(np.array(chosen, int))
