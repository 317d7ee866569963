"""Inputs and outputs with a `period`, as plain numbers for the stages.

An output's circle is cut in the widest gap between its runs. The runs and the observations are
moved by whole turns to one side of that cut, so no stage meets a jump.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from uqcore.angles import Circle, arc, nearest
from uqcore.arrays import Array
from uqcore.errors import SettingError
from uqcore.inference.observations.rows import Observed
from uqcore.simulators.outputs import Output
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.problem import Problem
from uqcore.status import Status
from uqcore.wording import number

_FIRST_RUNS = 10  # which alone choose the turn, so that a search's later runs cannot change it
_BY_CHANCE = 0.01  # that runs which are even round the circle leave a gap that passes for a cut
_GAPS = (1 / 8, 1 / 2)  # of a turn: tails cross a narrower gap, and a wider one is always clear
# Shares of a turn: two clumps nearly meet across its ends, and are far apart within it.
_MEETING, _APART = 0.1, 0.25
_TURNS = {r"°|º|deg(rees?)?([ _].*(east|north|true))?": 360.0, r"rad(ians?)?": 2 * np.pi}


def unwrapped(problem: Problem, runs: xr.Dataset) -> tuple[Problem, xr.Dataset]:
    """Return a problem with its `circles`, and the runs, with all that wraps made continuous."""
    outputs, observations, circles = dict(problem.outputs), dict(problem.observations), {}
    for name, output in problem.outputs.items():
        if output.period and len(y := _good(runs, name)):
            circles[name] = circle = _circle(y, output, output.period)
            values = circle.unwrapped(runs[name].values.reshape(-1, output.size))
            runs = runs.assign({name: runs[name].copy(data=values.reshape(runs[name].shape))})
            outputs[name] = output.model_copy(update={"valid": None})  # which the runs have met
            if name in observations:
                observations[name] = _near_runs(observations[name], output, circle)
    for item in problem.space.inputs:
        if item.period:  # a table may give 355 for an input that is declared about 0
            x = runs[name := item.array or item.name]
            near = nearest(x.values, item.distribution.median(), item.period)
            is_own = runs["run_stage"].isin(list(problem.stages))
            runs = runs.assign({name: x.where(is_own, x.copy(data=near))})
    if not circles:
        return problem, runs
    return replace(problem, outputs=outputs, observations=observations, circles=circles), runs


def _good(runs: xr.Dataset, name: str) -> Array:
    """Return the `(n, cells)` values of an output in the runs that succeeded."""
    y = runs[name].values[runs["run_status"].values == Status.OK]
    y = y.reshape(len(y), int(np.prod(y.shape[1:])))
    return y[~np.isnan(y).all(1)]  # a run may be older than the output


def _circle(y: Array, output: Output, period: float) -> Circle:
    turn = np.nan_to_num(arc(y[:_FIRST_RUNS], period)[0]).reshape(output.shape)
    for axis in range(turn.ndim):  # so that a phase can be interpolated between its cells
        turn = np.unwrap(turn, period=period, axis=axis)
    middle = nearest(arc(y, period)[0], turn.ravel(), period)
    return Circle(period, middle, 0.0 if (y < 0).any() else period / 2)


def _near_runs(observed: Observed, output: Output, circle: Circle) -> Observed:
    places = zip(output.grids.values(), observed.coords.T, strict=True)
    cells = tuple(abs(grid - at[:, None]).argmin(1) for grid, at in places)
    middles = np.nan_to_num(circle.middle).reshape(output.shape)[cells]
    return replace(observed, values=nearest(observed.values, middles, circle.period))


def check_thresholds(key: str, names: Iterable[str], problem: Problem) -> None:
    """Refuse a threshold on an array that wraps, whose cells may each lie in a turn of its own."""
    for name in names:
        if problem.outputs[name].period and problem.outputs[name].dims:
            raise SettingError(
                f"{key}.{name}",
                "an array with a `period` takes no threshold. Add an output whose `formula` is the "
                "cosine of its angle from a direction, and put the threshold on that.",
            )


def wrapping_doubts(problem: Problem, runs: xr.Dataset) -> Iterator[Doubt]:
    """Doubt an output that leaves nowhere to cut its circle, and an angle that lacks a `period`."""
    for name, output in problem.outputs.items():
        turns = (turn for unit, turn in _TURNS.items() if re.fullmatch(unit, output.unit, re.I))
        if not (period := output.period or next(turns, None)) or not len(y := _good(runs, name)):
            continue
        gap, ends = 1 - arc(y, period)[1] / period, 1 - np.ptp(y, axis=0) / period
        # Of n even runs, the widest gap exceeds g with a probability of about n exp(-n g).
        least = np.clip(np.log(len(y) / _BY_CHANCE) / len(y), *_GAPS)
        if output.period and (gap < least).any():
            yield Doubt(
                Kind.UNSUITED_METHOD,
                f"The runs of {name} go all round its circle. It was cut at their widest gap, so "
                "its mean, its spread and all that rests on its emulator may be wrong.",
                f"Have the simulator give the sine and cosine of {name} in its place.",
                "runs",
            )
        elif not output.period and ((abs(ends) < _MEETING) & (gap > _APART)).any():
            yield Doubt(
                Kind.UNSUITED_METHOD,
                f"{name} lies at both ends of a turn and not between, so it seems to wrap. The "
                "results take those ends to be far apart.",
                f"Give the output {name} a `period: {number(period, 1e-6)}`. Its runs are kept.",
                "runs",
            )
