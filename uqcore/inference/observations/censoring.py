"""Readings of which only a limit is known, among errors that may be correlated."""

from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.gp.latent.propagation import beyond, propagate

_FAINTEST = 1e-6  # the least share of a variance that a limit removes, to keep its stand-in finite


@dataclass(frozen=True)
class StandIns:
    """For each limit, a normal reading that says as much: its value, and its further variance."""

    values: Array
    variances: Array


def filtered(
    mean: Array, variance: Array, columns: Array, values: Array, side: Array
) -> tuple[Array, StandIns]:
    """Return the log probability `(n,)` of the limits given the exact readings, and stand-ins.

    Each of n draws has the `mean` and `variance` of k readings, and the first `columns` of their
    covariance. Those leading readings are learnt from in turn, and the result is taken as normal
    again after each (Mendell and Elston, 1974). The rest, all limits, then count as independent.
    """
    mean, variance, lead = mean.copy(), variance.copy(), columns.shape[2]
    floor, updates = 1e-12 * variance, np.zeros((len(mean), lead, len(values)))
    logs, stand_ins = np.zeros_like(mean), StandIns(*np.zeros((2, *mean.shape)))

    def learn(at: slice) -> tuple[Array, Array]:
        """Return the slope of the log probability in the mean, and minus its curvature."""
        own = np.maximum(variance[:, at], floor[:, at])
        if not side[at].any():
            return (values[at] - mean[:, at]) / own, 1 / own
        logs[:, at], slope, curvature = beyond(side[at], values[at])(mean[:, at], own)
        total = own / np.clip(own * curvature, _FAINTEST, 1)
        stand_ins.values[:, at], stand_ins.variances[:, at] = (
            mean[:, at] + slope * total,
            total - own,
        )
        return slope, 1 / total

    for j in range(lead):
        slope, curvature = learn(slice(j, j + 1))
        # For covariances c with reading j, means gain c slope and covariances lose c c' curvature.
        later = slice(j + 1, None)
        c = columns[:, later, j] - (updates[:, None, :j, j] @ updates[:, :j, later])[:, 0]
        updates[:, j, later] = c * np.sqrt(curvature)
        mean[:, later] += c * slope
        variance[:, later] -= updates[:, j, later] ** 2
    learn(slice(lead, None))
    return logs.sum(1), stand_ins


def propagated(covariance: Array, misses: Array, side: Array) -> StandIns:
    """Return stand-ins for the limits among `misses` whose distribution is N(0, covariance)."""
    exact, limited = np.flatnonzero(side == 0), np.flatnonzero(side)
    cross = covariance[np.ix_(exact, limited)]
    gain = np.linalg.solve(covariance[np.ix_(exact, exact)], cross)
    mean, left = misses[exact] @ gain, covariance[np.ix_(limited, limited)] - cross.T @ gain
    sites = propagate(left, beyond(side[limited], misses[limited] - mean)).sites
    return StandIns(mean + sites.values, sites.variances)
