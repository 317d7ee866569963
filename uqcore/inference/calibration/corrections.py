"""How far the real system lies from the simulator, at points whose θ are posterior draws.

Given θ, the misses e at the observations have a covariance L L'. If C is their covariance with
the correction at a place, that has the mean (L⁻¹e)' L⁻¹C, and loses the squares of L⁻¹C from its
variance. Each θ keeps its own misses, so the correction undoes what θ does to the fit.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array, Indices, blocks

_SETTINGS_AT_ONCE = 128  # an emulator's joint covariance among them takes memory as their square
_AT_ONCE = 2**22  # covariances, of 8 bytes each


@dataclass(frozen=True)
class Team:
    """Points that share one value of the errors' unknowns, and so one factorisation."""

    rows: Indices
    misses: Array  # (rows, m)
    inverse: Array  # (m, m), L⁻¹
    covariances: Callable[[Array], tuple[Array, Array]]
    """For t places, C as `(m, t)`, and the correction's variances before any observation."""


def corrections(teams: Iterable[Team], controls: Array, coords: Array) -> tuple[Array, Array]:
    """Return `(n, k)` means and variances: each point at its own controls, and at k coordinates."""
    means, variances = np.empty((2, len(controls), len(coords)))
    for team in teams:
        white, m = team.misses @ team.inverse.T, len(team.inverse)
        settings, setting = np.unique(controls[team.rows], axis=0, return_inverse=True)
        for cells in blocks(len(coords), m, elements=_AT_ONCE):
            at = coords[cells]
            width = max(m * len(at), _AT_ONCE // _SETTINGS_AT_ONCE)
            for part in blocks(len(settings), width, elements=_AT_ONCE):
                some = settings[part]
                places = np.hstack([np.repeat(some, len(at), 0), np.tile(at, (len(some), 1))])
                cross, prior = team.covariances(places)
                gains = (team.inverse @ cross).reshape(m, len(some), len(at))
                left = prior.reshape(len(some), len(at)) - (gains**2).sum(0)
                for j in range(len(some)):
                    own = setting == part.start + j
                    means[team.rows[own], cells] = white[own] @ gains[:, j]
                    variances[team.rows[own], cells] = left[j].clip(0)
    return means, variances
