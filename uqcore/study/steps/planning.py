"""Which runs a study wants: those that exist already, and the waves that its stages propose."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from math import floor, inf

import numpy as np
import xarray as xr

from uqcore.errors import UqflowError
from uqcore.settings import digest
from uqcore.simulators.tables.simulator import TableSimulator
from uqcore.spec.schema import stage_kinds
from uqcore.stages.base import Job, Mapper, Stage, Wave
from uqcore.store.records import Point, Record
from uqcore.store.waves import StoredWave, Waves, schemes_of
from uqcore.study.steps.costs import level_costs, pricing
from uqcore.study.steps.datasets import (
    USER,
    content_digest,
    make_points,
    point_key,
    runs_dataset,
    without_rounding,
)
from uqcore.study.study import Study

IMPORTED = "import"
_ROUNDING = 1e-9  # of a sum of costs
_TABLE = "table"
_ALLOWED = "allowed"  # a note on each wave: the most runs that its stage could then ask for


def proposers(study: Study) -> list[Stage]:
    """Return the stages that can ask for runs, in order."""
    problem = study.problem
    return [s for s in problem.stages.values() if problem.executable and s.most_runs(problem)]


def existing_points(study: Study) -> list[Point]:
    """Return the runs that no stage proposed: a table's rows, then those imported."""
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
    return points + [record.point for record in imported if _fits(study, record.point)]


def _fits(study: Study, point: Point) -> bool:
    """Say whether an imported run is one of the study's inputs as they now stand."""
    space, inputs = study.problem.space, point.inputs
    return (
        inputs.keys() == study.settings.inputs.keys()
        and all(np.size(inputs[name]) == len(columns) for name, columns in space.arrays.items())
        and all(inputs[name] == value for name, value in space.fixed.items())
        and all(inputs[item.name] in item.levels for item in space.inputs if item.levels)
        and space.agrees(inputs)
    )


def _origin(study: Study) -> str:
    return digest(study.identity, study.sampling)


def _scheme(study: Study, stage: Stage) -> str:
    return digest(study.identity, study.sampling, stage.scheme())


def _columns(study: Study) -> list[str]:
    space = study.problem.space
    return [*space.names, space.fidelity.name] if space.fidelity else space.names


def waves_of(study: Study, stage: Stage) -> Waves:
    return Waves(study.folder, stage.name, _scheme(study, stage), _columns(study))


def _points(study: Study, stage: str, index: int, wave: StoredWave) -> list[Point]:
    return make_points(study.problem.space.columns(wave.x), wave.seeds.tolist(), stage, index)


def stored_points(study: Study, stage: Stage) -> list[Point]:
    waves = enumerate(waves_of(study, stage).read())
    return [point for index, wave in waves for point in _points(study, stage.name, index, wave)]


def planned_points(study: Study) -> list[Point]:
    """Return every point that the study has or has asked for so far."""
    proposed = (point for stage in proposers(study) for point in stored_points(study, stage))
    return distinct([*existing_points(study), *proposed, *spare_points(study)])


def spare_points(study: Study) -> list[Point]:
    """Return the recorded runs that nothing asks for now. They were paid for, and so are used.

    They are those of stages that have since been switched off, and those at a user's own points.
    """
    records = study.ledger.records
    own = [r for r in records.values() if r.point.stage == USER and _fits(study, r.point)]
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
                points += [p for i, wave in enumerate(waves) for p in _points(study, name, i, wave)]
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
    return size > most + _ROUNDING and bool(
        waves_of(study, stage).read()[-1].notes.get(_ALLOWED, size) > most
    )


def _withdraw_excess(study: Study) -> None:
    """If a size or the budget was lowered, take back the points that have not been run."""
    sizes, budget, records = _sizes(study), study.problem.budget, study.ledger.records
    over_budget = budget is not None and sum(sizes.values()) > budget + _ROUNDING
    for stage in proposers(study):
        if over_budget or _was_lowered(study, stage, sizes[stage.name]):
            waves, needed = waves_of(study, stage), 0
            for index, wave in enumerate(waves.read()):
                made = [point.key in records for point in _points(study, stage.name, index, wave)]
                if not all(made):
                    waves.write(index, replace(wave, x=wave.x[made], seeds=wave.seeds[made]))
                needed = index + 1 if any(made) else needed
            waves.remove_from(needed)


def job_for(study: Study, stage: Stage, runs: xr.Dataset, mapper: Mapper = map) -> Job:
    budget = study.problem.budget
    left = (
        None if budget is None else max(0, floor(budget - sum(_sizes(study).values()) + _ROUNDING))
    )
    notes = [wave.notes for wave in waves_of(study, stage).read()]
    runs = without_rounding(study.problem, runs)
    job = Job(study.problem, stage.name, runs, notes=notes, runs_left=left, map=mapper)
    if not (fidelity := study.problem.space.fidelity):
        return job
    *cheaper, last = (
        runs.isel(run=runs[fidelity.name].values == level) for level in fidelity.levels
    )
    return replace(job, runs=last, cheaper_runs=cheaper, costs=level_costs(study))


def state_digest(study: Study, stage: Stage, runs: str) -> str:
    """Return the digest of a stage's settings and of the data that it reads."""
    observed = study.problem.observations.items() if stage.uses_observations else ()
    sections = [stage, *stage.context(study.problem)]
    scenarios = study.problem.scenarios if stage.uses_scenarios else {}
    return digest(
        [section.model_dump(mode="json", exclude_defaults=True) for section in sections],
        [(name, [part.tolist() for part in vars(data).values()]) for name, data in observed],
        study.layout,
        runs,
        *scenarios.items(),
    )


def propose(study: Study, name: str, earlier: Sequence[Point], mapper: Mapper = map) -> list[Point]:
    """Return a stage's points that are not among `earlier`, or none once it has enough.

    Stored points come first. Only when they have been run is an adaptive stage asked for more.
    """
    stage = study.problem.stages.get(name)
    if stage is None or stage not in proposers(study):
        return []
    with study.folder.writing():
        study.ledger.refresh()
        _withdraw_excess(study)
        known = distinct([*existing_points(study), *earlier])
        if stage.adaptive:
            known = distinct([*known, *spare_points(study)])
        keys = {point.key for point in known}
        points = [point for point in stored_points(study, stage) if point.key not in keys]
        while not (points and stage.adaptive):
            if not (wave := _next_wave(study, stage, [*known, *points], mapper)):
                break
            points += wave
        waves_of(study, stage).note_origin(_origin(study))
        return points


def _next_wave(study: Study, stage: Stage, known: Sequence[Point], mapper: Mapper) -> list[Point]:
    waves = waves_of(study, stage)
    runs = runs_dataset(study.problem, known, study.ledger.records if stage.adaptive else {})
    job = job_for(study, stage, runs, mapper)
    limits = study.problem.budget, stage.most_runs(study.problem)
    state = digest(state_digest(study, stage, content_digest(runs)), limits)
    if job.runs_left == 0 or waves.closed_at == state:
        return []
    with study.board.working(stage.name, "choosing runs") as activity:
        job = replace(job, progress=activity.tell)
        wave = stage.propose(replace(job, interim=_interim(study, job)))
    if wave is not None:
        notes = {**wave.notes, _ALLOWED: np.array(stage.most_runs(study.problem), float)}
        stored = _seeded(job, replace(wave, notes=notes))
        points = _points(study, stage.name, len(job.notes), stored)
        fresh = list(_fresh(points, known, job.runs_left, pricing(study)))
        if any(fresh):
            waves.write(
                len(job.notes), replace(stored, x=stored.x[fresh], seeds=stored.seeds[fresh])
            )
            return list(compress(points, fresh))
    waves.close(state)
    return []


def _interim(study: Study, asking: Job) -> Callable[[str], xr.DataTree]:
    """Return a function that computes results from a job's runs, each once, and stores none."""

    @cache
    def result(name: str) -> xr.DataTree:
        stage = study.problem.stages[name]
        needed = {need: result(need) for need in stage.needs(study.problem)}
        job = replace(
            job_for(study, stage, asking.runs, asking.map), cheaper_runs=asking.cheaper_runs
        )
        return stage.compute(replace(job, results=needed, progress=asking.progress))

    return result


def _seeded(job: Job, wave: Wave) -> StoredWave:
    x = np.asarray(wave.x, float)
    if not np.isfinite(x).all():
        raise UqflowError(f"{job.name} proposed a point that is not finite.")
    allowed = job.problem.space.allows(x)  # whatever a stage proposes, no other is ever run
    if fidelity := job.problem.space.fidelity:
        x = np.column_stack(
            [x, np.full(len(x), fidelity.last) if wave.levels is None else wave.levels]
        )
    x = x[allowed]
    seeds = np.zeros(len(x), np.int64)
    if job.problem.stochastic:
        used = job.runs["run_seed"].values
        drawn = 1 + job.rng("seeds", len(job.notes)).choice(2**31 - 2, len(x) + 999, replace=False)
        seeds = drawn[~np.isin(drawn, used)][: len(x)]
    return StoredWave(x, seeds, wave.notes)


def _fresh(
    points: Sequence[Point],
    known: Sequence[Point],
    most: int | None,
    price: Callable[[Point], float],
) -> Iterator[bool]:
    """Flag the points that are new, as far as the budget goes."""
    seen, left = {point.key for point in known}, inf if most is None else most + _ROUNDING
    for point in points:
        fresh = point.key not in seen and price(point) <= left
        if fresh:
            seen.add(point.key)
            left -= price(point)
        yield fresh
