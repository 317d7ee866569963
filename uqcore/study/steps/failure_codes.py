"""Results that several runs share exactly, far from the rest: a failure code, or a plateau."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from uqcore.analysis.validation.clustering import Shape, shape_of
from uqcore.arrays import Array, Mask
from uqcore.simulators.base import Inputs
from uqcore.simulators.outputs import UNNAMED
from uqcore.simulators.values.missing import remedy
from uqcore.stages.problem import Problem

_FEWEST_OTHERS = 5  # different results, to show what is usual
_FAR = 0.5  # of their interquartile range: beyond it, the others do not just run up to a floor
_ABSURD = 10  # times their whole range
_ASTRONOMICAL = 1e4  # times the largest of them, as a penalty of 1e10 is
_OTHER_SIZE = 10  # the ratio from which two outputs are plainly different quantities
_FEWEST_SCATTERED = 7  # points: fewer seldom show a real region that has two parts
_FEWEST_TO_TELL = 8  # points: fewer often fit a region by chance
_MIRRORED = 1e-5  # of an input's range, as a table may give the points to six digits


@dataclass(frozen=True)
class SharedResult:
    runs: list[int]
    values: Mapping[str, float]
    is_code: bool
    is_in_doubt: bool
    """Whether the evidence is so weak, either way, that the study has to say which it is."""

    @property
    def message(self) -> str:
        given = ", ".join(f"'{name}' is {v:.7g}" for name, v in list(self.values.items())[:3])
        seen = f"{given} in {len(self.runs):,} runs, far from the others"
        code = next(iter(self.values.values()))
        if self.is_code and not self.is_in_doubt:
            return f"{seen}. {remedy(code, 'simulator')}"
        taken = "a code for failure" if self.is_code else "real"
        return (
            f"{seen}, and was taken as {taken}. If it means that they failed, give `simulator` "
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
        if _are_mirrored(x, rest):  # which explains the tie, so only an odd value is suspect
            seen = np.array([low, high, *(shared for shared in sharing if shared != levels)])
            if not _stands_out(level, seen.min(0), seen.max(0)):
                continue
        is_code, is_sure = _verdict(level, low, high, x, rest)
        is_remote = ((gaps > high - low) | _has_wrong_sign(level, low, high)).any()
        if is_code or is_remote or (not is_sure and len(x) > 2):  # two may agree by chance
            values = dict(zip(names, levels, strict=True))
            found.append(SharedResult(runs, values, is_code, is_in_doubt=not is_sure))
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
    columns = {key: [row[key] for row in inputs] for key in space.keys}
    return np.unique(space.matrix(columns, any_level=True), axis=0)


def _has_wrong_sign(levels: Array, low: Array, high: Array) -> Mask:
    return (levels * low < 0) & (levels * high < 0)


def _are_mirrored(x: Array, rest: Array) -> bool:
    """Say whether reflections about the middle of the runs, and swaps of inputs, make `x` alike.

    A symmetric model ties at such points, which centred designs and grids have. An input with two
    values does not count, since any two of its runs are mirror images.
    """
    points = np.vstack([x, rest])
    varies = np.ptp(x, axis=0) > 0
    if any(len(np.unique(column)) <= 2 for column in points.T[varies]):
        return False
    low, high = points[:, varies].min(0), points[:, varies].max(0)
    offsets = np.sort(abs((x[:, varies] - low) / (high - low) - 0.5), axis=1)
    return bool(np.allclose(offsets, offsets[0], atol=_MIRRORED))


def _stands_out(levels: Array, low: Array, high: Array) -> bool:
    """Say whether a result beyond all others is 0, has the wrong sign, or is absurdly far off."""
    gaps = np.maximum(low - levels, levels - high)
    is_odd = (levels == 0) | _has_wrong_sign(levels, low, high) | (gaps > _ABSURD * (high - low))
    return bool((is_odd & (gaps > 0)).any())


def _verdict(levels: Array, low: Array, high: Array, x: Array, rest: Array) -> tuple[bool, bool]:
    """Say whether a result at the inputs `x` is a code, and whether that is sure.

    The runs at `rest` give from `low` to `high`. It is a code if its runs are scattered. But a
    real plateau of an intricate shape also looks scattered, so that is sure only of an odd number.
    And solvers also fail in regions, so there it is a code if no physics would give it: one that
    dwarfs all others, one number for unlike outputs, or an absurd one of the wrong sign.
    """
    gaps, ranges = np.maximum(low - levels, levels - high), high - low
    wrong_sign = _has_wrong_sign(levels, low, high)
    absurd = (gaps > _ABSURD * ranges) & (ranges > 0) & (levels != 0)
    sizes = np.maximum(abs(low), abs(high))
    dwarfs = (absurd & (abs(levels) > _ASTRONOMICAL * sizes)).any()
    is_one_number = len(levels) > 1 and np.ptp(levels) == 0 and (gaps > 0).all()
    are_unlike = absurd.any() and sizes.max() > _OTHER_SIZE * sizes.min()
    if dwarfs or (is_one_number and (wrong_sign.all() or are_unlike)):
        return True, True
    shape = _shape(np.vstack([x, rest]).tobytes(), x.shape[1], len(x))
    if shape is not Shape.BOX and (absurd & wrong_sign).any():
        return True, True
    are_many = len(x) >= _FEWEST_TO_TELL
    if shape is not Shape.NONE:
        return False, are_many
    is_odd = bool(absurd.any() or (wrong_sign.any() and len(x) > 2))
    return len(x) >= _FEWEST_SCATTERED or is_odd, are_many and is_odd


@lru_cache(maxsize=8)  # runs are judged again whenever they are counted
def _shape(points: bytes, width: int, count: int) -> Shape:
    x = np.frombuffer(points).reshape(-1, width)
    return shape_of(x, np.arange(len(x)) < count)
