"""Whether some of the runs lie in a region of the inputs, or are scattered among the others."""

from collections.abc import Callable
from enum import Enum, auto
from itertools import combinations_with_replacement

import numpy as np
from scipy import optimize, stats
from scipy.spatial import KDTree

from uqcore.arrays import Array, Mask

_MOST_RUNS = 500  # more would only sharpen a boundary that these already show
_SHUFFLES, _MOST_BY_CHANCE = 20, 2  # a shape that fits more of the shuffles than this shows nothing
_FEW_INPUTS = 3  # in which a region is sought: with more, chance fits a shape too easily
_AGREEMENT = 0.6  # Cohen's kappa of neighbours: 0 for scattered runs, near 1 for wide patches


class Shape(Enum):
    BOX = auto()
    OTHER = auto()
    NONE = auto()


def shape_of(x: Array, marked: Mask) -> Shape:
    """Return the kind of region that holds the marked runs of `(n, d)` inputs, and no others.

    Boxes, planes, quadrics and patches of neighbours are tried, in the one, two and three inputs
    that tell most and in all. A few runs fit some region by chance, so a shape counts only if it
    seldom fits when the marks are shuffled: a permutation test at about the 10% level.
    """
    rng = np.random.default_rng(0)
    kept = np.concatenate([np.flatnonzero(m)[: _MOST_RUNS // 2] for m in (marked, ~marked)])
    x, marked = x[kept], marked[kept]
    x = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)
    ranks = stats.rankdata(x, axis=0) / len(x) - 0.5
    shuffles = [rng.permutation(marked) for _ in range(_SHUFFLES)]
    sizes = sorted({*range(1, min(_FEW_INPUTS, x.shape[1]) + 1), x.shape[1]})

    def holds(fits: Callable[[Array, Mask], bool], points: Array, size: int) -> bool:
        def fitted(marks: Mask) -> bool:
            order = _stepwise(points, marks) if fits is _plane else _telling(ranks, marks)
            return fits(points[:, order[:size]], marks)

        return fitted(marked) and sum(map(fitted, shuffles)) <= _MOST_BY_CHANCE

    if any(holds(_box, x, size) for size in sizes):
        return Shape.BOX
    others = ((_patches, ranks), (_plane, x), (_plane, ranks), (_quadric, x))
    found = any(holds(fits, points, size) for fits, points in others for size in sizes)
    return Shape.OTHER if found else Shape.NONE


def _telling(ranks: Array, marked: Mask) -> list[int]:
    """Order the inputs by Kuiper's statistic, which sees a band as well as it does a side."""
    steps = np.where(marked, 1 / marked.sum(), -1 / (~marked).sum())
    order = np.argsort(ranks, axis=0)
    is_last_tie = np.diff(np.take_along_axis(ranks, order, 0), axis=0, append=np.inf) > 0
    gaps = np.cumsum(steps[order], axis=0) * is_last_tie
    return list(np.argsort(-np.ptp(gaps, axis=0), kind="stable"))


def _stepwise(x: Array, marked: Mask) -> list[int]:
    """Put first, one by one, the inputs that add most to a linear fit of the marks."""
    chosen: list[int] = []
    left = marks = marked - marked.mean()
    for _ in range(min(_FEW_INPUTS, x.shape[1])):
        gains = abs(left @ x)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        left = marks - x[:, chosen] @ np.linalg.lstsq(x[:, chosen], marks)[0]
    return [*chosen, *(k for k in range(x.shape[1]) if k not in chosen)]


def _box(x: Array, marked: Mask) -> bool:
    """Say whether the box around the marked runs, or around the others, holds only those."""
    return any(
        not ((x[~own] >= x[own].min(0)) & (x[~own] <= x[own].max(0))).all(1).any()
        for own in (marked, ~marked)
    )


def _patches(x: Array, marked: Mask) -> bool:
    pairs = KDTree(x).query(x, 2)[1]
    nearest = np.where(pairs[:, 0] == np.arange(len(x)), pairs[:, 1], pairs[:, 0])
    by_chance = 2 * marked.mean() * (1 - marked.mean())
    return bool(1 - np.mean(marked != marked[nearest]) / by_chance >= _AGREEMENT)


def _plane(x: Array, marked: Mask) -> bool:
    """Say whether some w and b have w·x + b ≥ 1 at the marked runs, and ≤ -1 at the others."""
    signed = np.where(marked, -1, 1)[:, None] * np.column_stack([x, np.ones(len(x))])
    found = optimize.linprog(
        np.zeros(signed.shape[1]), signed, -np.ones(len(x)), bounds=(None, None)
    )
    return bool(found.success)


def _quadric(x: Array, marked: Mask) -> bool:
    if x.shape[1] > _FEW_INPUTS:
        return _plane(np.hstack([x, x**2]), marked)
    products = [a * b for a, b in combinations_with_replacement(x.T, 2)]
    return _plane(np.column_stack([x, *products]), marked)
