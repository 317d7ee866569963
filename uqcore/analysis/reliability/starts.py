"""The first runs of a search for failures, which reach far into the tails."""

import numpy as np
from scipy.special import ndtri

from uqcore.arrays import Array
from uqcore.designs import maximin_latin_hypercube
from uqcore.space_filling import farthest

_REACH = 5.0  # normal scores along one direction; a half-space beyond it has probability 3e-7
_DIRECTIONS = 50  # random ones for each that is chosen: more lie farther apart, and cost more
_SHELL = 0.8  # of the radius; at one distance only, a square term could pass for the constant


def spread_scores(count: int, d: int, rng: np.random.Generator, *, centred: bool) -> Array:
    """Return `(count, d)` normal scores that fill a ball, or without `centred` its outer half.

    A typical failure lies `_REACH` out in one direction, and is ordinary in the other d - 1. With
    few inputs, the outer points go in directions that are far apart, so that no side is unseen.
    """
    radius = np.sqrt(_REACH**2 + d - 1)
    # One for each side of each input, and two to spare.
    outer = min(count - centred, 2 * d + 2) if centred else count
    directions = _unit(rng.standard_normal((_DIRECTIONS * outer, d)))
    shell = directions[farthest(directions, outer, directions[:1])]
    shell = shell * radius * rng.uniform(_SHELL, 1, (outer, 1))
    if not centred:
        return shell
    inner = ndtri(maximin_latin_hypercube(max(1, count - outer - 1), d, rng=rng))
    inner = _unit(inner + 1e-9) * radius / 2
    return np.vstack([np.zeros((1, d)), shell, inner])[:count]


def _unit(u: Array) -> Array:
    return u / np.linalg.norm(u, axis=1, keepdims=True)
