"""The first runs of a search for failures, which reach far into the tails."""

import numpy as np
from scipy.special import ndtri

from uqcore.arrays import Array
from uqcore.designs import maximin_latin_hypercube
from uqcore.space_filling import farthest

_REACH = 5.0  # normal scores along one direction; a half-space beyond it has probability 3e-7
_END = 3.8  # the score of the one input: short of the least radius, and passed once in 14,000 cases
_DIRECTIONS = 50  # random ones for each that is chosen: more lie farther apart, and cost more
_SHELL = 0.8  # of the radius; at one distance only, a square term could pass for the constant


def spread_scores(count: int, d: int, rng: np.random.Generator, *, centred: bool) -> Array:
    """Return `(count, d)` normal scores that fill a ball, or without `centred` its outer half.

    A typical failure lies `_REACH` out in one direction, and is ordinary in the other d - 1. The
    outer points take each end of each input in turn, and go in directions that are far apart.
    """
    radius = np.sqrt(_REACH**2 + d - 1)
    # One for each side of each input, and two to spare.
    outer = min(count - centred, 2 * d + 2) if centred else count
    shell, ends = np.zeros((0, d)), rng.permutation(2 * d)
    for position in range(outer):
        tried = _unit(rng.standard_normal((_DIRECTIONS, d))) * radius * rng.uniform(_SHELL, 1)
        if d > 1 and position < 2 * d:
            column, sign = divmod(ends[position], 2)
            rest = np.sqrt((tried**2).sum(1, keepdims=True) - _END**2)
            tried[:, column] = 0
            tried = _unit(tried) * rest
            tried[:, column] = _END * (1 - 2 * sign)
        shell = np.vstack([shell, tried[farthest(tried, 1, shell) if position else [0]]])
    if not centred:
        return shell
    inner = ndtri(maximin_latin_hypercube(max(1, count - outer - 1), d, rng=rng))
    inner = _unit(inner + 1e-9) * radius / 2
    return np.vstack([np.zeros((1, d)), shell, inner])[:count]


def _unit(u: Array) -> Array:
    return u / np.linalg.norm(u, axis=1, keepdims=True)
