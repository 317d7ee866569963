"""Where each of many posterior draws has its minimum, near that of their mean.

A draw's slope errs along every input, and all those errors add to what it gains. A sample of
points catches little of that in many inputs, so each draw gets a point of its own.
"""

from collections.abc import Callable

import numpy as np

from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.arrays import Array
from uqcore.emulators.base import Draws

# Of the ranges. Each is 0.4 of the last, so that the best of them gets most of a parabola's gain.
_STEPS = np.outer([1, -1], 0.25 * 0.4 ** np.arange(7)).ravel()
_CURVATURE_STEP = 0.02  # of the ranges: clear of the mean's rounding, and within one basin


def lines_through(best: Array, mean: Callable[[Array], Array], domain: Domain) -> Array:
    """Return `(d, steps, d)` moves in the unit cube, along the principal axes of the curvature.

    A quadratic is a sum of one function of each of those axes, so they can be searched apart.
    An input that is discrete, or at an end of its range, keeps an axis of its own.
    """
    u, h = domain.space.to_unit(best[None])[0], _CURVATURE_STEP
    is_discrete = np.array([item.discrete for item in domain.space.inputs])
    free, axes = np.flatnonzero(~is_discrete & (abs(u - 0.5) < 0.5 - 2 * h)), np.eye(len(u))
    if len(free) > 1:
        e = h * axes[free]
        # H_ij is in proportion to f(++) - f(+-) - f(-+) + f(--), for steps along i and j.
        corners = u + np.array([a * e[:, None] + b * e for a in (1, -1) for b in (1, -1)])
        values = mean(domain.points(corners.reshape(-1, len(u)))).reshape(corners.shape[:-1])
        axes[np.ix_(free, free)] = np.linalg.eigh(np.tensordot([1, -1, -1, 1], values, 1))[1].T
    return _STEPS[:, None] * axes[:, None]


def with_own_minima(best: Array, moves: Array, draws: Draws, domain: Domain) -> Array:
    """Return `best`, the points on its lines, and for each draw the sum of its best moves."""
    u, d = domain.space.to_unit(best[None]), len(best)
    x = np.vstack([best, domain.points(u + moves.reshape(-1, d))])
    values = draws(x)
    gains = (values[:, :1] - values[:, 1:]).reshape(len(values), *moves.shape[:2])
    chosen = moves[np.arange(d), gains.argmax(2)]  # (draws, axes, d)
    return np.vstack([x, domain.points(u + (chosen * (gains.max(2) > 0)[..., None]).sum(1))])
