"""Points and runs as Datasets over `run`."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.validation.rounding import only_rounding
from uqcore.errors import InputError
from uqcore.formulas import Formula
from uqcore.simulators.base import Inputs, Outcome
from uqcore.simulators.command.freshness import without_stale
from uqcore.simulators.outputs import UNNAMED, Output, judge, with_value
from uqcore.simulators.values.missing import is_code, likely_codes_among, remedy
from uqcore.stages.nearby import CARRIED, NEARBY
from uqcore.stages.problem import Problem
from uqcore.status import Status
from uqcore.store.runs.records import Point, Record
from uqcore.study.steps.failure_codes import SharedResult, shared_results

USER = "user"
"""The stage of the runs at a user's own points."""
_PENDING = Outcome(Status.FAILED)
CIRCUMSTANCES = ("run_seconds", "run_started", "run_host", "run_environment")
"""What differs when the same run is made again."""
_INCIDENTAL = (*CIRCUMSTANCES, "run_message", "run_number")


def point_key(inputs: Inputs, *more: object) -> str:
    """Return the digest of a point's inputs and its seed, whatever the inputs' order."""
    values = {k: _packed(v) if isinstance(v, list) else v for k, v in inputs.items()}
    text = repr((sorted(values.items()), more))
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def _packed(vector: list[float]) -> bytes:
    """Stand in for a vector, which would be slow to spell out."""
    return hashlib.blake2b(array("d", vector), digest_size=16).digest()


def make_points(
    columns: Mapping[str, Sequence[Any]], seeds: Sequence[int], stage: str, wave: int
) -> list[Point]:
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [
        Point(point_key(inputs, seed), inputs, seed, stage, wave)
        for inputs, seed in zip(rows, seeds, strict=True)
    ]


def _variable(values: Sequence[Any], kind: type) -> tuple[str, Any]:
    return "run", np.array(values, object if kind is str else kind)


def _times(seconds: Sequence[float]) -> Any:
    """Return times in UTC. Zero stands for one that is not known."""
    times = np.round(1000 * np.array(seconds, float)).astype("M8[ms]").astype("M8[ns]")
    return np.where(np.array(seconds, bool), times, np.datetime64("NaT", "ns"))


def _inputs(problem: Problem, rows: Sequence[Inputs]) -> dict[str, tuple[Any, Any]]:
    variables: dict[str, tuple[Any, Any]] = {}
    for name, value in problem.space.example.items():
        column = [row[name] for row in rows]
        kind = type(value[0] if isinstance(value, list) else value)
        if kind is int and np.any(np.mod(column, 1)):  # in a run from before it was a whole number
            kind = float
        if isinstance(value, list):
            values = np.array(column, kind).reshape(len(rows), len(value))
            variables[name] = ("run", f"{name}_index"), values
            variables[f"{name}_index"] = f"{name}_index", np.arange(len(value))
        else:
            variables[name] = _variable(column, kind)
    return variables


def points_dataset(problem: Problem, points: Sequence[Point]) -> xr.Dataset:
    labels = {
        "run_seed": _variable([point.seed for point in points], int),
        "run_stage": _variable([point.stage for point in points], str),
        "run_wave": _variable([point.wave for point in points], int),
    }
    variables = _inputs(problem, [point.inputs for point in points]) | labels
    return xr.Dataset(variables, attrs={"stage": "points"})


def outcomes_of(problem: Problem, records: Sequence[Record | None]) -> list[Outcome]:
    """Check records against the outputs. An array may lack only the cells that every run lacks."""
    return _outcomes(problem, records)[0]


def _outcomes(
    problem: Problem, records: Sequence[Record | None]
) -> tuple[list[Outcome], list[SharedResult]]:
    outcomes, found = _judged(problem, records)
    for shared in found:
        for row in shared.runs if shared.is_code else ():
            outcomes[row] = Outcome(Status.FAILED, shared.message)
    made = [(row, r) for row, r in enumerate(records) if r and outcomes[row].status == Status.OK]
    if made and any(output.formula for output in problem.outputs.values()):
        seen = [record.point.inputs | record.outcome.written for _, record in made]
        worked = _with_formulas(problem, seen, [outcomes[row] for row, _ in made])
        for (row, _), outcome in zip(made, worked, strict=True):
            outcomes[row] = outcome
    return outcomes, found


def possible_codes(problem: Problem, records: Sequence[Record]) -> list[str]:
    """Name the results that may be codes for failure, and may be real."""
    found = _judged(problem, records)[1]
    return [shared.message for shared in found if shared.is_in_doubt or not shared.is_code]


def _judged(
    problem: Problem, records: Sequence[Record | None]
) -> tuple[list[Outcome], list[SharedResult]]:
    """Return each run's outcome, and the results that good runs share, in the solver's units."""
    fresh = without_stale([record.outcome if record else _PENDING for record in records])
    given, codes = _without_codes(problem, fresh)
    outcomes = [judge(outcome, problem.outputs) for outcome in given]
    for name in (name for name, output in problem.simulated.items() if output.dims):
        good = {row: o.values[name] for row, o in enumerate(outcomes) if o.status == Status.OK}
        mask = reduce(np.logical_and, map(np.isnan, good.values()), np.array(True))
        for row, values in good.items():
            if gaps := np.count_nonzero(np.isnan(values)) - np.count_nonzero(mask):
                reason = f"'{name}' is NaN in {gaps:,} cells where other runs have values"
                outcomes[row] = Outcome(Status.FAILED, reason)
    for row, said in codes.items():
        if outcomes[row].status != Status.OK:
            outcomes[row] = replace(outcomes[row], message=said)
    kept = {row: r for row, r in enumerate(records) if r and outcomes[row].status == Status.OK}
    inputs = {row: record.point.inputs for row, record in kept.items()}
    return outcomes, shared_results(problem, inputs, {row: given[row].values for row in kept})


def _without_codes(
    problem: Problem, outcomes: list[Outcome]
) -> tuple[list[Outcome], dict[int, str]]:
    """Put NaN for the codes that mean no result. Also return a message for each run with one."""
    said = {}
    for name in (*problem.simulated, UNNAMED):
        given = {
            row: outcome.values[name]
            for row, outcome in enumerate(outcomes)
            if outcome.status == Status.OK and name in outcome.values
        }
        codes = problem.missing
        if codes is None and given:
            codes = likely_codes_among([np.asarray(values) for values in given.values()])
        for row, values in given.items() if codes else ():
            if (coded := is_code(values, codes or ())).any():
                blanked = outcomes[row].values | {name: np.where(coded, np.nan, values)}
                outcomes[row], code = replace(outcomes[row], values=blanked), values[coded][0]
                said[row] = f"'{name}' is {code:.7g}, which means no result"
                if problem.missing is None:
                    said[row] = f"'{name}': {remedy(code, 'simulator')}"
    return outcomes, said


def _with_formulas(
    problem: Problem, inputs: Sequence[Inputs], outcomes: list[Outcome]
) -> list[Outcome]:
    """Add the outputs that are formulas. No record holds them, so they can change at no cost."""
    space = problem.space
    given = {key: [row[key] for row in inputs] for key in space.keys}
    columns = space.operands(space.matrix(given, any_level=True))
    # A nearby run had these at other values than its point stands for.
    for name in (*space.fixed, *space.derived, *(space.levels.keys() & columns.keys())):
        if columns[name].dtype.kind == "f":
            columns[name] = np.array([[row[name]] for row in inputs], float)
        else:
            columns[name] = np.array([[row[name]] for row in inputs], object)
    for name, output in problem.outputs.items():
        if output.formula is None:
            columns[name] = np.array([outcome.values[name].ravel() for outcome in outcomes])
    for name, output in problem.outputs.items():
        if output.formula is not None:
            columns[name] = Formula(output.formula)(columns).astype(float)
            outcomes = [
                with_value(outcome, name, output, value) if outcome.status == Status.OK else outcome
                for outcome, value in zip(outcomes, columns[name], strict=True)
            ]
    return outcomes


def outcomes_at(
    problem: Problem, points: Sequence[Point], records: Mapping[str, Record]
) -> list[Outcome]:
    return _outcomes_at(problem, points, [records.get(point.key) for point in points])[0]


def _outcomes_at(
    problem: Problem, points: Sequence[Point], records: Sequence[Record | None]
) -> tuple[list[Outcome], list[SharedResult]]:
    """As `_outcomes`. A nearby run that is older than an output is judged on the others."""
    groups, completed = defaultdict[frozenset[str], list[int]](list), list(records)
    for row, (point, record) in enumerate(zip(points, records, strict=True)):
        lacked = frozenset[str]()
        if record and point.stage in CARRIED:
            completed[row] = replace(record, point=point)
            if point.stage == NEARBY and UNNAMED not in (given := record.outcome.values) and given:
                lacked = frozenset(problem.simulated.keys() - given.keys())
        groups[lacked].append(row)
    outcomes, shared = [_PENDING] * len(points), []
    for lacked, rows in groups.items():
        kept: dict[str, Output] = {}
        for name, output in problem.outputs.items():
            used = Formula(output.formula).names & problem.outputs.keys() if output.formula else ()
            if name not in lacked and not (set(used) - problem.simulated.keys() - kept.keys()):
                kept |= {} if lacked.intersection(used) else {name: output}
        found, more = _outcomes(replace(problem, outputs=kept), [completed[row] for row in rows])
        for row, outcome in zip(rows, found, strict=True):
            outcomes[row] = outcome
        shared += more
    return outcomes, shared


def runs_dataset(
    problem: Problem, points: Sequence[Point], records: Mapping[str, Record]
) -> xr.Dataset:
    """Join points with their records. A point that has none has the status `pending`."""
    found = [records.get(point.key) for point in points]
    outcomes, shared = _outcomes_at(problem, points, found)
    seen = [
        p.inputs | r.outcome.written if r else p.inputs for p, r in zip(points, found, strict=True)
    ]
    runs = points_dataset(problem, points).assign(_inputs(problem, seen))
    variables: dict[str, Any] = {}
    for name, output in problem.outputs.items():
        values = np.full((len(points), *output.shape), np.nan)
        for row, outcome in enumerate(outcomes):
            if outcome.status == Status.OK:
                values[row] = outcome.values.get(name, np.nan)
        variables[name] = (("run", *output.dims), values)
        runs = runs.assign_coords(output.labels)
    variables |= {
        "run_status": _variable(
            [str(Status.PENDING if o is _PENDING else o.status) for o in outcomes], str
        ),
        "run_message": _variable(
            [outcome.message.encode(errors="replace").decode() for outcome in outcomes], str
        ),
        "run_seconds": _variable([r.seconds if r else 0 for r in found], float),
        "run_number": _variable([r.number if r else 0 for r in found], int),
        "run_key": _variable([point.key for point in points], str),
        "run_started": ("run", _times([r.started if r else 0 for r in found])),
        "run_host": _variable([r.host if r else "" for r in found], str),
        "run_environment": _variable([r.environment if r else "" for r in found], str),
    }
    if unsettled := [result.message for result in shared if result.is_in_doubt]:
        runs.attrs["unsettled_codes"] = unsettled
    return runs.assign(variables).assign_attrs(stage="runs")


def without_rounding(problem: Problem, runs: xr.Dataset) -> xr.Dataset:
    """Return the runs with every cell that varies only by rounding made constant."""
    outputs = [name for name in problem.outputs if name in runs and runs[name].size]
    numbers = [
        runs[n].values for n in (*problem.space.keys, *problem.space.fixed, *outputs) if n in runs
    ]
    sizes = [np.fmax.reduce(abs(v), None, initial=0) for v in numbers if v.dtype.kind in "fi"]
    for name in outputs:
        y = runs[name].values.reshape(runs.sizes["run"], -1)
        if (cells := only_rounding(y, max(sizes))).any():
            y, noisy = y.copy(), y[:, cells]
            level = np.nanmedian(noisy, axis=0)
            level[abs(level) < 1e6 * np.nanstd(noisy, axis=0)] = 0  # a remainder stands for 0
            y[:, cells] = np.where(np.isnan(noisy), np.nan, level)
            runs = runs.assign({name: runs[name].copy(data=y.reshape(runs[name].shape))})
    return runs


def without_carried(problem: Problem, runs: xr.Dataset) -> xr.Dataset:
    """Return runs as they would be if the study had had no earlier question."""
    if not (is_carried := np.isin(runs["run_stage"].values, CARRIED)).any():
        return runs
    own = runs.isel(run=~is_carried)
    whole = (name for name, value in problem.space.example.items() if type(value) is int)
    return own.assign({name: own[name].astype(int) for name in whole if name in own})


def points_of(problem: Problem, datasets: Sequence[xr.Dataset]) -> list[Point]:
    """Return the different points in Datasets of points or runs, in order.

    A user's own Dataset needs only the varying inputs.
    """
    points: dict[tuple[str, str], Point] = {}
    for dataset in datasets:
        if missing := [name for name in problem.space.keys if name not in dataset]:
            raise InputError(f"These points have no values for the input '{missing[0]}'.")
        if "run_stage" in dataset:  # the study adds the carried runs itself, from their records
            dataset = without_carried(problem, dataset)
        columns = problem.space.columns(problem.space.with_levels(dataset))
        size = len(columns[problem.space.keys[0]])
        defaults = {
            "run_key": [""] * size,
            "run_seed": range(size) if problem.stochastic else [0] * size,
            "run_stage": [USER] * size,
            "run_wave": [0] * size,
        }
        labels = [dataset[k].values.tolist() if k in dataset else v for k, v in defaults.items()]
        for key, seed, stage, wave, *values in zip(*labels, *columns.values(), strict=True):
            inputs = dict(zip(columns, values, strict=True))
            key = key or point_key(inputs, seed)
            points.setdefault((key, point_key(inputs, seed)), Point(key, inputs, seed, stage, wave))
    return list(points.values())


def content_digest(runs: xr.Dataset) -> str:
    """Return a digest of all that the runs say about the simulator."""
    total = hashlib.sha256("".join(runs.attrs.get("unsettled_codes", ())).encode())
    for name in sorted(set(map(str, runs.variables)) - set(_INCIDENTAL)):
        values = runs[name].values
        total.update(repr((name, values.shape)).encode())
        is_text = values.dtype.kind in "OTU"
        if is_text:
            total.update("\0".join(map(str, values.ravel())).encode())
        else:
            values = values.astype("datetime64[ms]") if values.dtype.kind == "M" else values
            total.update(np.ascontiguousarray(values).tobytes())
    return total.hexdigest()[:20]
