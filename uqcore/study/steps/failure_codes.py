"""Results that several runs share exactly, far from the rest: a failure code, or a plateau."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from uqcore.analysis.validation.clustering import Shape, shape_of
from uqcore.arrays import Array, Mask
from uqcore.simulators.base import Inputs
from uqcore.simulators.missing import remedy
from uqcore.simulators.outputs import UNNAMED
from uqcore.stages.base import Problem

_FEWEST_OTHERS = 5  # different results, to show what is usual
_FAR = 0.5  # of their interquartile range: beyond it, the others do not just run up to a floor
_ABSURD = 10  # times their whole range
_ASTRONOMICAL = 1e4  # times the largest of them, as a penalty of 1e10 is
_OTHER_SIZE = 10  # the ratio from which two outputs are plainly different quantities


@dataclass(frozen=True)
class SharedResult:
    runs: list[int]
    values: Mapping[str, float]
    is_code: bool

    @property
    def message(self) -> str:
        given = ", ".join(f"'{name}' is {v:.7g}" for name, v in list(self.values.items())[:3])
        seen = f"{given} in {len(self.runs):,} runs, far from the others"
        code = next(iter(self.values.values()))
        if self.is_code:
            return f"{seen}. {remedy(code, 'simulator')}"
        return (
            f"{seen}, and was taken as real. If it means that they failed, give `simulator` "
            f"`missing: [{code:.7g}]`, and otherwise `missing: []`."
        )


def shared_results(
    problem: Problem, inputs: Mapping[int, Inputs], results: Mapping[int, Mapping[str, Array]]
) -> list[SharedResult]:
    """Find them among good runs, which are given by number.

    None is sought where the study lists its codes, or where chance may scatter a real result, as
    it does an epidemic that dies out.
    """
    if problem.missing is not None or problem.stochastic:
        return []
    names, own = list(problem.simulated), list[int]()
    by_result = defaultdict[tuple[float, ...], list[int]](list)
    given = {run: [v[n if n in v else UNNAMED] for n in names] for run, v in results.items()}
    for run, outputs in given.items():
        levels = _levels(outputs)
        (own if levels is None else by_result[levels]).append(run)
    own += [runs[0] for runs in by_result.values() if len(runs) == 1]
    sharing = {levels: runs for levels, runs in by_result.items() if len(runs) > 1}
    if not sharing or len(pooled := _usual_runs(own, sharing)) < _FEWEST_OTHERS:
        return []
    low, lower, upper, high = np.transpose(
        [_quartiles([given[run][k] for run in pooled]) for k in range(len(names))]
    )
    found = []
    for levels, runs in sharing.items():
        level = np.array(levels)
        gaps = np.maximum(low - level, level - high)
        is_far = ((gaps > _FAR * (upper - lower)) & (high > low)).any()
        if not is_far or len(x := _points(problem, [inputs[run] for run in runs])) < 2:
            continue
        others = [run for shared in sharing.values() if shared is not runs for run in shared]
        rest = _points(problem, [inputs[run] for run in (*own, *others)])
        is_code = _is_code(level, low, high, x, rest)
        if is_code or ((gaps > high - low) | _has_wrong_sign(level, low, high)).any():
            found.append(SharedResult(runs, dict(zip(names, levels, strict=True)), is_code))
    return found


def _usual_runs(own: list[int], sharing: Mapping[tuple[float, ...], list[int]]) -> list[int]:
    """Return the runs that show what is usual: those with results of their own.

    Outputs that are rounded or counted repeat by themselves. Then a run of each shared result is
    added, except of the least and the greatest, which are the suspects.
    """
    if len(own) >= len(sharing):
        return own
    levels = np.array(list(sharing))
    is_end = (levels == levels.min(0)) | (levels == levels.max(0))
    is_suspect = is_end[:, np.ptp(levels, axis=0) > 0].any(1)
    firsts = np.array([runs[0] for runs in sharing.values()])
    return [*own, *firsts[~is_suspect].tolist()]


def _levels(outputs: Sequence[Array]) -> tuple[float, ...] | None:
    """Return the one value of each output, or None if an array has several."""
    if any(np.ndim(values) and np.nanmin(values) != np.nanmax(values) for values in outputs):
        return None
    return tuple(float(np.nanmin(values) if np.ndim(values) else values) for values in outputs)


def _quartiles(runs: Sequence[Array]) -> Array:
    """Return the least, the quartiles and the greatest of an output's means over its cells."""
    means = [np.nanmean(values) if np.ndim(values) else values for values in runs]
    return np.asarray(np.quantile(means, [0, 0.25, 0.75, 1]))


def _points(problem: Problem, inputs: Sequence[Inputs]) -> Array:
    space = problem.space
    return np.unique(
        space.matrix({key: [row[key] for row in inputs] for key in space.keys}), axis=0
    )


def _has_wrong_sign(levels: Array, low: Array, high: Array) -> Mask:
    return (levels * low < 0) & (levels * high < 0)


def _is_code(levels: Array, low: Array, high: Array, x: Array, rest: Array) -> bool:
    """Judge a result at the inputs `x`, where the runs at `rest` give from `low` to `high`.

    It is a code if its runs are scattered. But solvers also fail in regions, so there it is a code
    if no physics would give it: one that dwarfs all others, one number for unlike outputs, or an
    absurd one of the wrong sign.
    """
    gaps, ranges = np.maximum(low - levels, levels - high), high - low
    wrong_sign = _has_wrong_sign(levels, low, high)
    absurd = (gaps > _ABSURD * ranges) & (ranges > 0) & (levels != 0)
    sizes = np.maximum(abs(low), abs(high))
    dwarfs = (absurd & (abs(levels) > _ASTRONOMICAL * sizes)).any()
    is_one_number = len(levels) > 1 and np.ptp(levels) == 0 and (gaps > 0).all()
    are_unlike = absurd.any() and sizes.max() > _OTHER_SIZE * sizes.min()
    if dwarfs or (is_one_number and (wrong_sign.all() or are_unlike)):
        return True
    shape = _shape(np.vstack([x, rest]).tobytes(), x.shape[1], len(x))
    if shape is Shape.NONE:
        return len(x) > 2 or bool(absurd.any())  # two may agree by chance
    return shape is Shape.OTHER and bool((absurd & wrong_sign).any())


@lru_cache(maxsize=8)  # runs are judged again whenever they are counted
def _shape(points: bytes, width: int, count: int) -> Shape:
    x = np.frombuffer(points).reshape(-1, width)
    return shape_of(x, np.arange(len(x)) < count)
