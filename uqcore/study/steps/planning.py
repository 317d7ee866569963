"""Which runs a study wants: those that exist already, and the waves that its stages propose."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import floor
from typing import Any

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.settings import digest
from uqcore.simulators.tables.simulator import TableSimulator
from uqcore.spec.schema import stage_kinds
from uqcore.stages.base import Stage
from uqcore.stages.job import Job, Mapper
from uqcore.stages.nearby import CARRIED, NEARBY
from uqcore.stages.problem import Trait
from uqcore.stages.wrapping import unwrapped
from uqcore.store.runs.records import Point, Record
from uqcore.store.waves import StoredWave, Waves, schemes_of
from uqcore.study.late_outputs import lacked_by
from uqcore.study.steps.carrying import carried_points, nearby_of
from uqcore.study.steps.costs import level_costs, pricing
from uqcore.study.steps.datasets import (
    USER,
    make_points,
    point_key,
    without_rounding,
)
from uqcore.study.study import Study

IMPORTED = "import"
ROUNDING = 1e-9  # of a sum of costs
_TABLE = "table"
ALLOWED = "allowed"  # a note on each wave: the most runs that its stage could then ask for
EDITION = "edition"  # a note on each wave, since studies have tested their tails unasked
ROUND = "round"  # a note on each wave of a search: the look at which it was chosen


def proposers(study: Study) -> list[Stage]:
    """Return the stages that can ask for runs, in order."""
    problem = study.problem
    asking = (s for s in problem.stages.values() if problem.executable and s.most_runs(problem))
    return [stage for stage in asking if not _is_new_to_the_study(study, stage)]


def _is_new_to_the_study(study: Study, stage: Stage) -> bool:
    """An upgrade spends no run, so a stage that it switched on waits to be asked by name."""
    problem = study.problem
    if not stage.has(Trait.TESTS_TAILS, problem) or getattr(study.settings, stage.name):
        return False
    first = (waves_of(study, problem.stages[name]).read() for name in problem.having(Trait.SAMPLES))
    return any(waves and EDITION not in waves[0].notes for waves in first)


def turns(study: Study) -> list[list[Stage]]:
    """Group the proposers: neighbours that have questions form one search."""
    grouped = groupby(proposers(study), lambda s: s.question(study.problem) is not None or s.name)
    return [list(stages) for _, stages in grouped]


def existing_points(study: Study) -> list[Point]:
    """Return the runs that no stage proposed: a table's rows, those imported, and those carried."""
    ledger, points = study.ledger, []
    if isinstance(study.simulator, TableSimulator):
        repeats = Counter[str]()
        for number, (inputs, seed, outcome) in enumerate(study.tabled[0], 1):
            key = point_key(inputs, seed)
            repeats[key] += 1
            point = Point(point_key(inputs, seed, _TABLE, repeats[key]), inputs, seed or 0, _TABLE)
            # The table is their record, so these are never stored.
            ledger.records[point.key] = Record(point, "", 1, outcome, outcome.status, 0, number)
            points.append(point)
    imported = [r for r in ledger.records.values() if r.point.stage == IMPORTED]
    imported.sort(key=lambda record: (record.number, record.point.key))
    points += [record.point for record in imported if _fits(study, record)]
    return points + carried_points(study, unasked_records(study))


def unasked_records(study: Study) -> list[Record]:
    """Return the runs that were made for other inputs, outputs or settings than these."""
    if not study.problem.executable:
        return []
    records = study.ledger.records.values()
    found = [r for r in records if r.point.stage not in (IMPORTED, USER) or not _fits(study, r)]
    stages = proposers(study)
    asked = {p.key for p in (*stored_points(study, *stages), *_of_idle_stages(study))}
    return [record for record in found if record.point.key not in asked]


def _fits(study: Study, record: Record) -> bool:
    """Say whether an imported run is one of the study's inputs as they now stand."""
    space, inputs = study.problem.space, record.point.inputs
    return (
        inputs.keys() == study.settings.inputs.keys()
        and all(np.size(inputs[name]) == len(columns) for name, columns in space.arrays.items())
        and all(inputs[name] == value for name, value in space.fixed.items())
        and all(inputs[item.name] in item.levels for item in space.inputs if item.levels)
        and space.agrees(inputs)
        and not lacked_by(study, record)
    )


def _origin(study: Study) -> str:
    return digest(study.identity, study.sampling, *study.late_outputs)


def note_origin(study: Study, stage: Stage) -> None:
    waves_of(study, stage).note_origin(_origin(study))


def _scheme(study: Study, stage: Stage) -> str:
    return digest(study.identity, study.sampling, stage.scheme(), *study.late_outputs)


def _columns(study: Study) -> list[str]:
    space = study.problem.space
    return [*space.names, space.fidelity.name] if space.fidelity else space.names


def waves_of(study: Study, stage: Stage) -> Waves:
    return Waves(study.folder, stage.name, _scheme(study, stage), _columns(study))


def points_in(study: Study, stage: str, index: int, wave: StoredWave) -> list[Point]:
    return make_points(study.problem.space.columns(wave.x), wave.seeds.tolist(), stage, index)


def round_of(notes: Mapping[str, Array]) -> int:
    """Return the round of a wave, or -1 if its stage chose it alone."""
    return int(notes.get(ROUND, -1))


def _placed(study: Study, stages: Sequence[Stage]) -> list[tuple[tuple[int, int], Point]]:
    placed = [
        ((round_of(wave.notes), position), point)
        for position, stage in enumerate(stages)
        for index, wave in enumerate(waves_of(study, stage).read())
        for point in points_in(study, stage.name, index, wave)
    ]
    return sorted(placed, key=lambda pair: pair[0])


def places(study: Study, stages: Sequence[Stage]) -> dict[str, tuple[int, int]]:
    """Return each stored point's round, and the position of its stage among these, by its key."""
    return {point.key: place for place, point in _placed(study, stages)}


def stored_points(study: Study, *stages: Stage) -> list[Point]:
    """Return the points of a stage, or of one search, in the order in which they were chosen."""
    return [point for _, point in _placed(study, stages)]


def planned_points(study: Study) -> list[Point]:
    """Return every point that the study has or has asked for so far."""
    proposed = (point for stages in turns(study) for point in stored_points(study, *stages))
    return distinct([*existing_points(study), *proposed, *spare_points(study)])


def spare_points(study: Study) -> list[Point]:
    """Return the recorded runs that nothing asks for now. They were paid for, and so are used.

    They are those of stages that have since been switched off, and those at a user's own points.
    """
    records = study.ledger.records
    own = [r for r in records.values() if r.point.stage == USER and _fits(study, r)]
    own.sort(key=lambda record: (record.number, record.point.key))
    return distinct([*_of_idle_stages(study), *(record.point for record in own)])


def _of_idle_stages(study: Study) -> list[Point]:
    records, active = study.ledger.records, {stage.name for stage in proposers(study)}
    points = []
    for name, kind in stage_kinds().items() if study.problem.executable else ():
        if name not in active:
            schemes = schemes_of(study.folder, name, _origin(study))
            usual = _scheme(study, study.problem.stage(kind))
            for scheme in sorted({*schemes, usual}):
                waves = Waves(study.folder, name, scheme, _columns(study)).read()
                points += [
                    p for i, wave in enumerate(waves) for p in points_in(study, name, i, wave)
                ]
    return distinct([point for point in points if point.key in records])


def distinct(points: Sequence[Point]) -> list[Point]:
    first: dict[str, Point] = {}
    for point in points:
        first.setdefault(point.key, point)
    return list(first.values())


def _sizes(study: Study) -> dict[str, float]:
    """Return how much of the budget each stage has taken, whether or not it is still on."""
    sizes, price, costs = (
        defaultdict[str, float](float),
        pricing(study),
        np.array(level_costs(study)),
    )
    for point in _of_idle_stages(study):
        sizes[point.stage] += price(point)
    for stage in proposers(study):
        for wave in waves_of(study, stage).read():
            is_levelled = study.problem.space.fidelity is not None
            sizes[stage.name] += (
                costs[wave.x[:, -1].astype(int)].sum() if is_levelled else len(wave.x)
            )
    return sizes


def _was_lowered(study: Study, stage: Stage, size: float) -> bool:
    """A stage can also be over its size because earlier waves no longer count, as in ABC."""
    most = stage.most_runs(study.problem)
    return size > most + ROUNDING and bool(
        waves_of(study, stage).read()[-1].notes.get(ALLOWED, size) > most
    )


def withdraw_excess(study: Study) -> None:
    """If a size or the budget was lowered, take back the points that have not been run."""
    sizes, budget, records = _sizes(study), study.problem.budget, study.ledger.records
    over_budget = budget is not None and sum(sizes.values()) > budget + ROUNDING
    for stage in proposers(study):
        if over_budget or _was_lowered(study, stage, sizes[stage.name]):
            withdraw(study, stage, lambda point: point.key not in records)


def withdraw(study: Study, stage: Stage, is_unwanted: Callable[[Point], bool]) -> None:
    """Take some of a stage's points out of its waves."""
    waves, needed = waves_of(study, stage), 0
    for index, wave in enumerate(waves.read()):
        kept = np.array(
            [not is_unwanted(p) for p in points_in(study, stage.name, index, wave)], bool
        )
        if not kept.all():
            waves.write(index, replace(wave, x=wave.x[kept], seeds=wave.seeds[kept]))
        needed = index + 1 if kept.any() else needed
    waves.remove_from(needed)


def runs_left(study: Study) -> int | None:
    if (budget := study.problem.budget) is None:
        return None
    return max(0, floor(budget - sum(_sizes(study).values()) + ROUNDING))


def starved(study: Study) -> list[Stage]:
    """Return the stages to which the runs already planned leave too little of the budget."""
    if (left := runs_left(study)) is None:
        return []
    sizes, problem = _sizes(study), study.problem
    return [s for s in proposers(study) if sizes[s.name] + left < s.demand(problem).fewest]


def _unrounded(study: Study, runs: xr.Dataset) -> dict[str, dict[str, Any]]:
    names, records = set(study.problem.space.names), study.ledger.records
    made = (records.get(key) for key in runs.get("run_key", xr.DataArray([])).values)
    return {
        record.point.key: {name: record.point.inputs[name] for name in rounded}
        for record in made
        if record and (rounded := names & record.outcome.written.keys())
    }


def job_for(study: Study, stage: Stage, runs: xr.Dataset, mapper: Mapper = map) -> Job:
    notes = [wave.notes for wave in waves_of(study, stage).read()]
    problem, runs = unwrapped(study.problem, runs)
    runs = without_rounding(problem, runs)
    is_carried = np.isin(runs["run_stage"].values, CARRIED)
    carried = runs["run_key"].values[is_carried] if is_carried.any() else ()
    own_before = sum(study.ledger.records[key].point.stage == stage.name for key in carried)
    nearby = []
    if (is_nearby := runs["run_stage"].values == NEARBY).any():
        nearby, runs = [nearby_of(study, runs.isel(run=is_nearby))], runs.isel(run=~is_nearby)
    job = Job(problem, stage.name, runs, notes=notes, runs_left=runs_left(study), map=mapper)
    job = replace(job, unrounded=_unrounded(study, runs), own_before=own_before)
    if not (fidelity := study.problem.space.fidelity):
        return replace(job, nearby=nearby)
    nearby = [n.where(n.runs[fidelity.name].values == k) for n in nearby for k in fidelity.levels]
    *cheaper, last = (
        runs.isel(run=runs[fidelity.name].values == level) for level in fidelity.levels
    )
    return replace(job, runs=last, cheaper_runs=cheaper, nearby=nearby, costs=level_costs(study))
