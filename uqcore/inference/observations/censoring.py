"""Readings of which only a limit is known, among errors that may be correlated.

A limit's stand-in is the normal reading that says as much: a value, and a further variance.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from uqcore.arrays import Array, Indices
from uqcore.emulators.gp.latent.propagation import Sites as StandIns
from uqcore.emulators.gp.latent.propagation import beyond, matching, propagate

# Exact readings, limits that inform each other, and limits of earlier stretches. Each costs a step
# for every draw, and those farther off say little more.
_NEAR, _LEADING, _EARLIER = 24, 16, 3


@dataclass(frozen=True)
class Stretch:
    """Some limits, after the readings and limits given which they are judged."""

    sites: Indices
    lead: int
    """How many of those are learnt from."""
    own: slice
    """Where its own limits are among them."""


def stretches(points: Array, side: Array, series: Indices, position: Array) -> list[Stretch]:
    """Split the limits, so that their joint probability is about the product over the stretches.

    Where errors are correlated along a series, each limit must be judged given its neighbours
    (Vecchia, 1988). Otherwise only slow things tie them, which a few spread among them show.
    """
    exact, limited = np.flatnonzero(side == 0), np.flatnonzero(side)
    if not len(limited):
        return []

    def near(own: Indices, count: int) -> Indices:
        gaps = KDTree(points[own]).query(points[exact])[0]
        return exact[np.argsort(gaps, kind="stable")[:count]]

    def spread(sites: Indices, count: int) -> Indices:
        return sites[:: -(-len(sites) // count)] if len(sites) else sites

    if (series < 0).all():
        given, leading = near(limited, _NEAR), spread(limited, _LEADING)
        sites = np.concatenate([given, leading, np.setdiff1d(limited, leading)])
        return [Stretch(sites, len(given) + len(leading), slice(len(given), None))]
    found, limited = [], limited[np.lexsort([position[limited], series[limited]])]
    for start in range(0, len(limited), _LEADING):
        earlier, own = limited[:start], limited[start : start + _LEADING]
        context = [near(own, _LEADING), spread(earlier[:-_EARLIER], _EARLIER), earlier[-_EARLIER:]]
        sites = np.concatenate([*context, own])
        found.append(Stretch(sites, len(sites), slice(len(sites) - len(own), None)))
    return found


def filtered(
    mean: Array, variance: Array, columns: Array, values: Array, side: Array
) -> tuple[Array, StandIns]:
    """Return each limit's log probability given the readings before it, `(n, k)`, and stand-ins.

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
        found = matching(mean[:, at], own, slope, curvature)
        stand_ins.values[:, at], stand_ins.variances[:, at] = found
        return slope, 1 / (own + found.variances)

    for j in range(lead):
        slope, curvature = learn(slice(j, j + 1))
        # For covariances c with reading j, means gain c slope and covariances lose c c' curvature.
        later = slice(j + 1, None)
        c = columns[:, later, j] - (updates[:, None, :j, j] @ updates[:, :j, later])[:, 0]
        updates[:, j, later] = c * np.sqrt(curvature)
        mean[:, later] += c * slope
        variance[:, later] -= updates[:, j, later] ** 2
    learn(slice(lead, None))
    return logs, stand_ins


def propagated(covariance: Array, misses: Array, side: Array) -> StandIns:
    """Return stand-ins for the limits among `misses` whose distribution is N(0, covariance)."""
    exact, limited = np.flatnonzero(side == 0), np.flatnonzero(side)
    cross = covariance[np.ix_(exact, limited)]
    gain = np.linalg.solve(covariance[np.ix_(exact, exact)], cross)
    mean, left = misses[exact] @ gain, covariance[np.ix_(limited, limited)] - cross.T @ gain
    sites = propagate(left, beyond(side[limited], misses[limited] - mean)).sites
    return StandIns(mean + sites.values, sites.variances)
