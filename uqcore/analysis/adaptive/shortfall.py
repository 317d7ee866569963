"""Which points of a fresh design the runs that exist already cannot stand in for.

Both are judged by the mean variance that they leave in a typical simulator: a Gaussian process in
which main effects count for most, and each higher order of interaction for less. No result of a
run is needed, so the answer is known before any is made.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from uqcore.arrays import Array, Indices, Mask

_RATE = 2.5  # of the Matern correlation, which is then 0.46 between the ends of an input's range
_NUGGET = 1e-3  # of the variance: what no smooth process explains, so that dense runs still count
_CLOSE_ENOUGH = 1.1  # times a fresh design's variance, as two such designs differ by that much


@dataclass(frozen=True)
class _Typical:
    shares: Array
    """Of the variance, in the terms that each input takes part in."""
    categorical: Mask

    def correlation(self, a: Array, b: Array) -> Array:
        """Return Π_j (1 - w_j + w_j g_j). g is Matern 5/2, or for levels whether they are equal."""
        product = np.ones((len(a), len(b)))
        for j, share in enumerate(self.shares):
            h = _RATE * abs(a[:, j, None] - b[:, j])
            g = h == 0 if self.categorical[j] else (1 + h + h * h / 3) * np.exp(-h)
            product *= 1 - share + share * g
        return product

    def whitened(self, runs: Array, points: Array) -> Array:
        """Return V such that the runs lower the covariance at the points by V'V."""
        factor = cholesky(self.correlation(runs, runs) + _NUGGET * np.eye(len(runs)), lower=True)
        return solve_triangular(factor, self.correlation(runs, points), lower=True)


def _shares(earlier: Array, probes: Array) -> Array:
    """A term has one input on average, but one that has moved beyond the runs is taken to matter.

    Nothing shows that it does not, and it is those that matter that users change.
    """
    is_beyond = (probes < earlier.min(0)) | (probes > earlier.max(0))
    return np.maximum(1 / (probes.shape[1] + 1), np.minimum(1, 2 * is_beyond.mean(0)))


def still_needed(
    fresh: Array, kept: Array, earlier: Array, probes: Array, categorical: Mask, later: int
) -> Indices:
    """Choose rows of `fresh` until, beside the `earlier` runs, they do what all would do alone.

    The runs `kept` count for both, and `probes` sample the inputs. Each column's range is about 1.
    A fresh study would go on to make `later` random runs, which the earlier ones stand in for too.
    """
    typical = _Typical(_shares(earlier, probes), categorical)
    random, probes = probes[:later], probes[later:]
    alone = typical.whitened(np.vstack([kept, fresh, random]), probes)
    target = _CLOSE_ENOUGH * (1 - np.sum(alone**2) / len(probes))
    v = typical.whitened(np.vstack([kept, earlier]), np.vstack([fresh, probes]))
    at_fresh, at_probes = v[:, : len(fresh)], v[:, len(fresh) :]
    left = 1 - np.sum(at_probes**2) / len(probes)
    across = typical.correlation(fresh, probes) - at_fresh.T @ at_probes
    among = typical.correlation(fresh, fresh) - at_fresh.T @ at_fresh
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
