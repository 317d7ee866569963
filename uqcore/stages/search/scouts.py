"""Runs at each end of each input, where a simulator can change its ways without warning."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtr

from uqcore.arrays import Array, Mask
from uqcore.space import Space

End = tuple[int, float]
"""An input's column, and 1 for its high end or -1 for its low one."""
_NEARLY = 0.3  # of a normal score: a run that falls so little short of an end has reached it
_RETREAT = 0.8  # of a normal score: from 3.3 to 2.6, about halfway to the farthest usual run


def unreached_ends(space: Space, x: Array, reach: float) -> list[End]:
    """Return the ends of the ordered inputs at which none of `x` has the normal score `reach`."""
    return [
        (j, sign)
        for sign in (1.0, -1.0)
        for j, item in enumerate(space.inputs)
        if not item.levels
        and not (sign * x[:, j] >= sign * item.quantile(ndtr(sign * (reach - _NEARLY)))).any()
    ]


def pushed(space: Space, u: Array, end: End, reach: float) -> Array:
    """Move rows of independent normal scores until one input's own score is `reach` at an end."""
    (column, sign), d = end, len(space)
    # That score is u·f for a unit vector f, so correlated inputs follow it as they would.
    direction = np.eye(d)[column] if space.correlation is None else space.factor[:, column]
    return u + np.outer(sign * reach - u @ direction, direction)


def edge_scouts(
    space: Space, ends: Sequence[End], u: Array, reach: float, is_usable: Callable[[Array], Mask]
) -> Array:
    """Return a point at each end that has a usable one. The rest of it is from a row of `u`."""
    found = [np.zeros((0, len(space)))]
    for position, end in enumerate(ends):
        x = space.from_scores(pushed(space, np.roll(u, -position, axis=0), end, reach))
        found.append(x[is_usable(x)][:1])
    return np.vstack(found)


def retreats(space: Space, x: Array) -> Array:
    """Move each point back along its rarest input, to find where a surprise or a crash begins."""
    scores = space.marginal_scores(x)
    rarity = abs(scores) * [not item.levels for item in space.inputs]
    rows, moved = np.arange(len(x)), x.copy()
    columns = rarity.argmax(1)
    moved[rows, columns] = space.quantiles(ndtr(_RETREAT * scores))[rows, columns]
    return moved
