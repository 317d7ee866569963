"""Which part of the inputs' distribution a set of runs can say nothing about.

Held-out runs lie where the other runs do, so validation cannot see that all of them keep to a
plane, a cross or a corner. Here a point is compared with the runs in several views of the inputs:
how far is it from them, over how far any one run is from the others? For runs drawn from the
points' own distribution that ratio is rarely above 1, however many more are added in a cluster.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import combinations, combinations_with_replacement
from math import comb, prod

import numpy as np

from uqcore.arrays import Array, Mask
from uqcore.space import Space
from uqcore.space_filling import nearest, squared_distances

_RUNS_PER_AXIS = 8  # with fewer, chance alone leaves holes
_MOST_APART = 500  # runs that show a hole in one or two inputs: far finer than `_NEAR`
_MOST_QUADRATIC = 12  # inputs, whose full quadratic has 91 terms
_POINTS_PER_RUN, _MOST_POINTS = 16, 8192  # a quarter of a run's fair share is then 4 points


class Shortfall(Enum):
    """How the runs fall short."""

    LEVEL = auto()
    """They lack a level of a categorical input. That counts however rare it is."""
    RANGE = auto()
    """They stop short of an end of one input."""
    HOLE = auto()
    """They leave a region empty."""
    SURFACE = auto()
    """They keep to a curve or surface, so that the inputs' effects cannot be told apart."""
    FOLLOWER = auto()
    """In them, one input is nearly a function of one or two others."""


# A gap counts if a tenth of the points have a ratio above these. benchmarks/analysis/support.py
# measures how often that happens to even designs, and to designs that do leave a gap.
_MATERIAL = 0.1
_FAR = {Shortfall.RANGE: 4.0, Shortfall.HOLE: 2.0, Shortfall.SURFACE: 10.0, Shortfall.FOLLOWER: 2.0}
_UNDETERMINED = 1e4  # a leverage that only a polynomial which is 0 at every run can give
_NEAR = 0.12  # in probability: no run counts as closer to the others, or a grid would have holes
_RUNS_PER_TERM = 2  # with fewer, a polynomial nearly vanishes at the runs of even a good design
_SPARE_RUNS = 14  # beyond its terms, or one of many regressions fits by chance
_CLUSTER = 0.1  # of the usual distance between runs: those closer together count as one
_MOST_VIEWS = 200  # of pairs, and of triples
_MOST_RUNS = 2000  # a random sample of more leaves the same gaps, at less than their squared cost

Term = tuple[int, ...]
"""The columns whose product is one term of a polynomial."""
_View = tuple[Shortfall, tuple[int, ...], Array]


@dataclass(frozen=True)
class Gap:
    shortfall: Shortfall
    columns: tuple[int, ...]
    beyond: Mask
    """The points that are farther from the runs than any run is from the others."""


def find_gaps(space: Space, runs: Array, points: Array) -> list[Gap]:
    """Return the views, plainest first, in which `runs` miss much of a random sample `points`."""
    runs = np.unique(runs, axis=0)
    runs = np.random.default_rng(0).permutation(runs)
    gaps = [
        Gap(shortfall, columns, ratio > 1)
        for shortfall, columns, ratio in _views(space, runs[:_MOST_RUNS], points)
        if np.mean(ratio > _FAR[shortfall]) > _MATERIAL
    ]
    for j, item in enumerate(space.inputs):
        if item.levels and (new := ~np.isin(points[:, j], runs[:, j])).any():
            gaps.append(Gap(Shortfall.LEVEL, (j,), new))
    return sorted(gaps, key=lambda gap: (gap.shortfall is not Shortfall.RANGE, -gap.beyond.sum()))


def effective_runs(space: Space, runs: Array) -> float:
    """Return the runs' effective size as a sample of the inputs, in which a cluster counts as few.

    A run counts in full if it is the nearest to at least a quarter of its fair share of it.
    """
    runs = runs[:_MOST_RUNS]
    points = space.sample(min(_POINTS_PER_RUN * len(runs), _MOST_POINTS), rng=0)
    owner = nearest(space.probabilities(points), space.probabilities(runs))[0]
    return float(np.minimum(1, 4 * len(runs) * np.bincount(owner) / len(points)).sum())


def _views(space: Space, runs: Array, points: Array) -> Iterator[_View]:
    """Yield each view's ratio at the points."""
    inputs, d = space.inputs, len(space)
    u, v = space.probabilities(runs), space.probabilities(points)
    ordered = [j for j in range(d) if not inputs[j].levels]
    for j in ordered:
        yield Shortfall.RANGE, (j,), _past_the_ends(u[:, j], v[:, j])
    pairs = _likeliest(u, 2)
    for view in [*((j,) for j in ordered), *pairs]:
        if not all(inputs[j].discrete for j in view) and len(runs) >= _RUNS_PER_AXIS * len(view):
            yield Shortfall.HOLE, view, _distance(u[:, view], v[:, view])
    # A relation is simple in physical units, where a long tail must not pass for a gap: so the
    # points are first brought within the runs' ranges.
    x = np.vstack([runs, points.clip(runs.min(0), runs.max(0))])
    x = _standardised(x, len(runs), [j for j in range(d) if inputs[j].logarithmic])
    smooth = [j for j in ordered if not inputs[j].discrete]
    most, views = max(3, _apart(u) // _RUNS_PER_TERM), [*pairs, *_likeliest(u, 3)]
    for terms in _polynomials(ordered, smooth, views):
        if len(terms) <= most:
            columns = tuple(sorted({j for term in terms for j in term}))
            yield Shortfall.SURFACE, columns, _leverage(x, len(runs), terms)
    centred = np.vstack([u, v]) - 0.5
    for view in (view for view in views if set(view) <= set(smooth)):
        for j in view:
            others = [k for k in view if k != j]
            terms = _up_to(3, others)
            terms = terms if len(terms) <= most else _up_to(2, others)
            if len(terms) <= min(most, len(runs) - _SPARE_RUNS):
                yield Shortfall.FOLLOWER, view, _misfit(centred, len(runs), j, terms)


def _apart(u: Array) -> int:
    """Count the runs that are not within a small part of the usual distance of an earlier one."""
    # Two uniform points in d inputs have a mean squared distance of d / 6.
    close = squared_distances(u, u) < u.shape[1] / 6 * _CLUSTER**2
    return int((~np.tril(close, -1).any(1)).sum())


def _likeliest(u: Array, size: int) -> list[tuple[int, ...]]:
    """Return every set of `size` columns, or else of the columns that the others best predict."""
    d = kept = u.shape[1]
    while comb(kept, size) > _MOST_VIEWS:
        kept -= 1
    both = np.hstack([u - u.mean(0), (u - 0.5) ** 2 - ((u - 0.5) ** 2).mean(0)])
    both /= np.linalg.norm(both, axis=0) + 1e-12
    links = abs(both.T @ both).reshape(2, d, 2, d).max((0, 2)) * (1 - np.eye(d))
    chosen = np.sort(np.argsort(-links.max(1), kind="stable")[:kept])
    return list(combinations(chosen.tolist(), size))


def _past_the_ends(runs: Array, points: Array) -> Array:
    """Return the probability beyond the runs on a point's side, over their widest spacing."""
    low, high = runs.min(), runs.max()
    widest = np.diff(np.sort(runs)).max(initial=1e-9)
    return (np.where(points < low, low, 0) + np.where(points > high, 1 - high, 0)) / widest


def _distance(runs: Array, points: Array) -> Array:
    """Return each point's distance from the runs, over the largest of a run from the others."""
    runs = np.unique(runs, axis=0)[:: 1 + len(runs) // _MOST_APART]
    apart = nearest(runs, runs, skip=np.arange(len(runs)))[1].max()
    return nearest(points, runs)[1] / max(apart, _NEAR)


def _standardised(x: Array, runs: int, logarithmic: Sequence[int]) -> Array:
    x = x.copy()
    x[:, logarithmic] = np.log(x[:, logarithmic].clip(1e-300))
    low, high = np.quantile(x[:runs], [0.1, 0.9], axis=0)
    spread = np.maximum(high - low, x.std(0))
    return 2 * (x - np.median(x[:runs], axis=0)) / np.where(spread > 0, spread, 1)


def _up_to(degree: int, columns: Sequence[int]) -> list[Term]:
    return [t for k in range(degree + 1) for t in combinations_with_replacement(columns, k)]


def _polynomials(
    ordered: Sequence[int], smooth: Sequence[int], views: Sequence[tuple[int, ...]]
) -> Iterator[list[Term]]:
    """Yield sets of terms. None has a power above 2, which three levels of an input settle."""

    def up_to(degree: int, columns: Sequence[int], power: int = 2) -> list[Term]:
        every = _up_to(degree, columns)
        return [t for t in every if all(t.count(j) <= (power if j in smooth else 1) for j in t)]

    for j in smooth:
        yield up_to(2, [j])
    for view in views:
        if set(view) <= set(ordered):
            yield up_to(2, view, power=1) if len(view) == 2 else up_to(1, view)
            yield up_to(2, view)
    yield up_to(1, ordered)
    yield [*up_to(1, ordered), *((j, j) for j in smooth)]
    if len(ordered) <= _MOST_QUADRATIC:
        yield up_to(2, ordered)


def _features(x: Array, terms: Sequence[Term]) -> Array:
    ones = np.ones(len(x))
    return np.array([prod((x[:, j] for j in term), start=ones) for term in terms]).T


def _misfit(x: Array, runs: int, column: int, terms: Sequence[Term]) -> Array:
    """Return each point's error in a regression of one column, over the largest of a run left out.

    The first rows of x are the runs. A run's error without it is e / (1 - h), for its leverage h.
    """
    features = _features(x, terms)
    seen = features[:runs]
    solved = np.linalg.solve(seen.T @ seen + 1e-9 * np.eye(len(terms)), seen.T)
    error = abs(x[:, column] - (features @ (solved @ x[:runs, column])).clip(-0.5, 0.5))
    left_out = error[:runs] / (1 - (seen * solved.T).sum(1)).clip(1e-9)
    return error[runs:] / max(left_out.max(), 1e-9)


def _leverage(x: Array, runs: int, terms: Sequence[Term]) -> Array:
    """Return each point's leverage in a regression on the runs, over the largest of a run left out.

    The first rows of x are the runs, with terms F. A point with terms f has h = f'(F'F)⁻¹f, which
    is large if some polynomial is small at every run and not at the point.
    """
    features = _features(x, terms)
    sizes, axes = np.linalg.eigh(features[:runs].T @ features[:runs])
    leverage = (features @ axes) ** 2 @ (1 / sizes.clip(1e-13 * sizes[-1]))
    left_out = leverage[:runs] / (1 - leverage[:runs]).clip(1e-12)
    return leverage[runs:] / min(left_out.max(), _UNDETERMINED)
