"""Points of the inputs' space that have not been run, for the stages that choose among them."""

from math import prod

import numpy as np

from uqcore.arrays import Array, Mask, Seed
from uqcore.designs import SEARCHED, sobol
from uqcore.inputs import Input
from uqcore.space import Space
from uqcore.space_filling import farthest

_SPARE = 4  # points listed for each that is wanted, so that most of them are new
_FEWEST_SPARE = 1000  # so that even one replacement is chosen far from the others
_RUNS_PER_LEVEL = 3  # enough for a level's mean and scatter
_RESERVED = 4  # rare levels take one run in this many at most, or the design is no sample


def is_new(x: Array, old: Array) -> Mask:
    """Flag the rows that are neither in `old` nor repeats of an earlier row."""
    every = np.ascontiguousarray(np.vstack([old, x])) + 0.0
    first = np.unique(every.view(f"V{8 * every.shape[1]}").ravel(), return_index=True)[1]
    return np.isin(np.arange(len(old), len(every)), first)


def every_point(space: Space, most: int) -> Array | None:
    """Return all the points of a discrete space, or None if it has more than `most`."""
    ends = [item.distribution.support() if item.discrete else (0, np.inf) for item in space.inputs]
    if prod(float(high - low + 1) for low, high in ends) > most:
        return None
    axes = np.meshgrid(*(np.arange(low, high + 1.0) for low, high in ends), indexing="ij")
    x = np.column_stack([axis.ravel() for axis in axes])
    possible = [item.mass(column) > 0 for item, column in zip(space.inputs, x.T, strict=True)]
    return x[np.all(possible, axis=0) & space.allows(x)]


def candidates(space: Space, size: int, old: Array, *, rng: Seed) -> Array:
    """Return about `size` different points that are not in `old`, or all that there are."""
    rng = np.random.default_rng(rng)
    every = every_point(space, _SPARE * (size + len(old)))
    x = (
        space.from_unit(sobol(size, len(space), rng=rng))
        if every is None
        else rng.permutation(every)
    )
    return x[is_new(x, old)][:size]


def without_repeats(space: Space, x: Array, old: Array, *, rng: Seed) -> Array:
    """Replace the rows that rounding has made repeats, by the unused points farthest from all."""
    kept = x[is_new(x, old)]
    if len(kept) == len(x):
        return x
    used = np.vstack([old, kept])
    spare = candidates(space, _SPARE * len(x) + _FEWEST_SPARE, used, rng=rng)
    missing = min(len(x) - len(kept), len(spare))
    if len(used) + missing <= SEARCHED:
        spare = spare[farthest(space.to_unit(spare), missing, space.to_unit(used))]
    return np.vstack([kept, spare[:missing]])


def with_every_level(space: Space, x: Array, old: Array, *, rng: Seed) -> Array:
    """Move a few rows to the levels that are too rare to come up by their probability.

    Nothing can be learnt of a level that is never run. Each of the `needed_values` gets up to three
    runs, counting `old`, which are taken from the commonest value.
    """
    x, order = x.copy(), np.random.default_rng(rng).permutation(len(x))
    reserved = (len(x) + len(old)) // _RESERVED
    for j, item in enumerate(space.inputs):
        needed = needed_values(item)
        least = min(_RUNS_PER_LEVEL, max(1, reserved // max(1, len(needed))))
        for value in needed:
            for _ in range(least - np.sum(np.append(old[:, j], x[:, j]) == value)):
                column = np.append(x[order, j], old[:, j])
                _, kind, sizes = np.unique(column, return_inverse=True, return_counts=True)
                counts = sizes[kind[: len(x)]]
                if space.constraints:
                    moved = x[order]
                    moved[:, j] = value
                    counts = counts * space.allows(moved)
                if counts.max() > least:
                    x[order[counts.argmax()], j] = value
        order = np.roll(order, len(x) // 3)
    return x


def needed_values(item: Input) -> list[float]:
    """Return the values that runs must have: every level, or two of a nearly constant integer."""
    if not item.discrete:
        return []
    mode = float(item.quantile(np.array(0.5)))
    values = np.arange(len(item.levels), dtype=float) if item.levels else mode + np.array([-1, 1])
    chances = item.mass(values)
    if item.levels:
        return values[chances > 0].tolist()
    nearly_constant = item.mass(mode) > 0.5
    return [values[chances.argmax()]] if nearly_constant and chances.any() else []


def is_exhausted(space: Space, x: Array) -> bool:
    """Say whether `x` holds every point of a discrete space."""
    every = every_point(space, _SPARE * len(x))
    return every is not None and not is_new(every, x).any()
