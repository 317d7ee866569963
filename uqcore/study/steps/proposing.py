"""Asking the stages for their next runs: one by itself, or the questions of a search together."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress
from math import inf

import numpy as np
import xarray as xr

from uqcore.errors import UqflowError
from uqcore.stages.base import Stage
from uqcore.stages.budget import room
from uqcore.stages.job import Job, Mapper, Wave
from uqcore.stages.nearby import CARRIED, EARLIER
from uqcore.stages.reading import noting
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.choice import Asker, choose
from uqcore.store.runs.records import Point
from uqcore.store.waves import Closure, StoredWave
from uqcore.study.steps import planning
from uqcore.study.steps.closures import closure_at, holds
from uqcore.study.steps.computing import previous_result
from uqcore.study.steps.costs import pricing
from uqcore.study.steps.datasets import runs_dataset
from uqcore.study.steps.planning import (
    ALLOWED,
    EDITION,
    ROUND,
    ROUNDING,
    distinct,
    job_for,
    waves_of,
)
from uqcore.study.study import Study

_SHARED = ""  # stands for all the questions, where their belief reads the study


@dataclass
class Proposal:
    """What stages want now. Nothing is stored until it is given to `store`."""

    waves: dict[str, StoredWave] = field(default_factory=dict)
    settled: set[str] = field(default_factory=set)
    """The stages that want no more runs."""
    closures: dict[str, Closure] = field(default_factory=dict)
    """For each stage that was asked with every run ended, in case it has no new point."""


def propose(
    study: Study, names: str | Sequence[str], earlier: Sequence[Point], mapper: Mapper = map
) -> list[Point]:
    """Return the points of a stage, or of one search, that are not among `earlier`.

    Stored points come first. Only when they have been run is an adaptive stage asked for more.
    """
    wanted = [names] if isinstance(names, str) else names
    if not (stages := [stage for stage in planning.proposers(study) if stage.name in wanted]):
        return []
    with study.folder.writing():
        study.ledger.refresh()
        planning.withdraw_excess(study)
        known = known_points(study, stages, earlier)
        keys = {point.key for point in known}
        points = [
            point for point in planning.stored_points(study, *stages) if point.key not in keys
        ]
        while not (points and stages[0].adaptive):
            ask = look if stages[0].question(study.problem) else _ask_alone
            known = known_points(study, stages, earlier)  # a stage may take a carried run over
            proposal = ask(study, stages, [*known, *points], mapper)
            if not (new := store(study, proposal, [*known, *points])):
                break
            points += new
        for stage in stages:
            planning.note_origin(study, stage)
        return points


def known_points(study: Study, stages: Sequence[Stage], earlier: Sequence[Point]) -> list[Point]:
    spare = planning.spare_points(study) if stages[0].adaptive else []
    return distinct([*planning.existing_points(study), *earlier, *spare])


def _seen_by(study: Study, stage: Stage, known: Sequence[Point]) -> xr.Dataset:
    """A stage that does not wait for runs sees no results but those of earlier questions."""
    records = study.ledger.records
    if not stage.adaptive:
        records = {point.key: records[point.key] for point in known if point.stage in CARRIED}
    return runs_dataset(study.problem, known, records)


def foreseen(study: Study) -> dict[str, int]:
    """Count the runs that each stage which waits for no result has yet to have made. Store none."""
    known, counts = planning.existing_points(study), {}
    for stage in (stage for stage in planning.proposers(study) if not stage.adaptive):
        points = planning.stored_points(study, stage)
        runs = _seen_by(study, stage, [*known, *points])
        job, closure = job_for(study, stage, runs), waves_of(study, stage).closure
        if not (closure and holds(study, stage, closure, runs)) and (wave := stage.propose(job)):
            points += planning.points_in(study, stage.name, len(job.notes), _seeded(job, wave))
        counts[stage.name] = sum(point.key not in study.ledger.records for point in points)
        known += points
    return counts


def settled(study: Study) -> set[str]:
    """Name the stages of a search whose answers stand, for the study and the runs as they are."""
    searches = (stages for stages in planning.turns(study) if stages[0].question(study.problem))
    known = planning.planned_points(study)
    return {name for each in searches for name in _Search(study, each, known, map, None).closures()}


def _ask_alone(
    study: Study, stages: Sequence[Stage], known: Sequence[Point], mapper: Mapper
) -> Proposal:
    [stage] = stages
    runs = _seen_by(study, stage, known)
    job, read = job_for(study, stage, runs, mapper), set[str]()
    closure = waves_of(study, stage).closure
    if job.runs_left == 0 or (closure and holds(study, stage, closure, runs)):
        return Proposal()
    if lost := _lost_wave(study, stage, job, known):
        return Proposal({stage.name: lost})
    with study.board.working(stage.name, "choosing runs") as activity:
        job = replace(job, problem=noting(job.problem, read), progress=activity.tell)
        wave = stage.propose(replace(job, interim=_interim(study, job)))
    waves = {} if wave is None else {stage.name: _seeded(job, wave)}
    return Proposal(waves, closures={stage.name: closure_at(study, stage, runs, read)})


def _lost_wave(study: Study, stage: Stage, job: Job, known: Sequence[Point]) -> StoredWave | None:
    """Return a stage's first wave if it has been run, and its runs are carried for want of it."""
    records = study.ledger.records
    own = {p.key for p in known if p.stage == EARLIER and records[p.key].point.stage == stage.name}
    if stage.adaptive or job.notes or not own:
        return None
    runs = _seen_by(study, stage, [point for point in known if point.stage not in CARRIED])
    if not (wave := stage.propose(fresh := job_for(study, stage, runs))):
        return None
    found = _seeded(fresh, wave)
    keys = {point.key for point in planning.points_in(study, stage.name, 0, found)}
    return found if keys <= own else None


def look(
    study: Study,
    stages: Sequence[Stage],
    known: Sequence[Point],
    mapper: Mapper = map,
    *,
    workers: int | None = None,
    resting: Collection[str] = (),
) -> Proposal:
    """Look at the questions of a search, for a round or for some free `workers`.

    A question that is closed, or `resting` since an earlier look, is left alone until no other
    wants a run. It is then looked at once more, as their runs may have shown it something.
    """
    search = _Search(study, stages, known, mapper, workers)
    if search.is_spent:
        return Proposal()
    proposal, closed = search.proposal, search.closures()
    proposal.settled = {*closed, *resting}
    asked = set(proposal.settled)
    while ready := [s for s in stages if s.name not in asked and not search.waits(s)]:
        asked |= {stage.name for stage in ready}
        search.ask(ready)
    if not (proposal.waves or search.pending):
        since = {n for n, closure in closed.items() if closure.round not in (None, search.round)}
        search.ask([s for s in stages if s.name in {*since, *resting}], have_rested=True)
    return proposal


class _Search:
    """The state of a search at one look."""

    def __init__(
        self,
        study: Study,
        stages: Sequence[Stage],
        known: Sequence[Point],
        mapper: Mapper,
        workers: int | None,
    ) -> None:
        self.study, self.stages, self.workers = study, stages, workers
        problem, records = study.problem, study.ledger.records
        self.ended = [point for point in known if point.key in records]
        self.pending = [point for point in known if point.key not in records]
        self.runs = runs_dataset(problem, self.ended, records)
        self.jobs = {stage.name: job_for(study, stage, self.runs, mapper) for stage in stages}
        self.every = runs_dataset(problem, known, records) if self.pending else self.runs
        self.places = planning.places(study, stages)
        rounds = [planning.round_of(notes) for job in self.jobs.values() for notes in job.notes]
        self.round = max(rounds, default=-1) + 1
        self.proposal = Proposal()
        self._belief: Belief | None = None
        self._read = {name: set[str]() for name in (_SHARED, *self.jobs)}

    @property
    def is_spent(self) -> bool:
        return self.jobs[self.stages[0].name].runs_left == 0

    def closures(self) -> dict[str, Closure]:
        """Return the closures that still hold for the runs that there were at their time."""
        holding = {}
        for position, stage in enumerate(self.stages):
            if not (closure := waves_of(self.study, stage).closure):
                continue
            # A closure with no round is from stages that took turns, and followed its own waves.
            end = (-1, position + 1) if closure.round is None else (closure.round, 0)
            then = [point for point in self.ended if self.places.get(point.key, (-1, 0)) < end]
            runs = runs_dataset(self.study.problem, then, self.study.ledger.records)
            rounds = map(planning.round_of, self.jobs[stage.name].notes)
            has_reopened = (max(rounds, default=-1), position) >= end
            if not has_reopened and holds(self.study, stage, closure, runs):
                holding[stage.name] = closure
        return holding

    def waits(self, stage: Stage) -> bool:
        question = stage.question(self.study.problem)
        assert question
        awaited = self.jobs.keys() & set(question.waits_for(self.study.problem))
        return not awaited <= self.proposal.settled

    def ask(self, stages: Sequence[Stage], *, have_rested: bool = False) -> None:
        if not stages:
            return
        study, proposal = self.study, self.proposal
        with study.board.working("search", "choosing runs") as activity:

            def noted(job: Job, reader: str) -> Job:
                problem = noting(job.problem, self._read[reader])
                return replace(job, problem=problem, progress=activity.tell)

            jobs = [noted(self.jobs[stage.name], stage.name) for stage in stages]
            shared = noted(self.jobs[stages[0].name], _SHARED)
            notes = [each for job in self.jobs.values() for each in job.notes]
            shared = replace(shared, interim=_interim(study, shared))
            self._belief = self._belief or Belief(shared, notes, certain=True)
            askers = [self._asker(*pair, have_rested) for pair in zip(stages, jobs, strict=True)]
            choice = choose(askers, self._belief, self._under_way(), self.workers)
        study.board.standings |= choice.standings
        proposal.settled = (proposal.settled - {stage.name for stage in stages}) | choice.settled
        for name, wave in choice.waves.items():
            rounded = replace(wave, notes={**wave.notes, ROUND: np.array(self.round, float)})
            proposal.waves[name] = _seeded(self.jobs[name], rounded)
        for stage in stages:
            if stage.name in {*choice.settled, *choice.waves} and not self.pending:
                read = self._read[stage.name] | self._read[_SHARED]
                proposal.closures[stage.name] = closure_at(
                    study, stage, self.runs, read, self.round
                )

    def _under_way(self) -> Wave:
        """Return the runs that have not ended, and those that this look has chosen so far."""
        space, inputs = self.study.problem.space, [point.inputs for point in self.pending]
        parts = [wave.x for wave in self.proposal.waves.values()]
        if inputs:
            columns = {key: [each[key] for each in inputs] for key in inputs[0]}
            parts.insert(0, space.with_levels(columns))
        x = np.vstack([np.zeros((0, len(space) + bool(space.fidelity))), *parts])
        return Wave(x[:, : len(space)], levels=x[:, -1].astype(int) if space.fidelity else None)

    def _asker(self, stage: Stage, job: Job, has_rested: bool) -> Asker:
        question = stage.question(job.problem)
        assert question
        with_pending = (
            job_for(self.study, stage, self.every) if self.pending else self.jobs[stage.name]
        )
        pending = sum(point.stage == stage.name for point in self.pending)
        most = stage.most_runs(self.study.problem)
        job = replace(job, previous=previous_result(self.study, stage.name))
        return Asker(question, job, room(stage, with_pending), most, pending, has_rested)


def store(study: Study, proposal: Proposal, known: Sequence[Point]) -> list[Point]:
    """Store the points that are new, as far as the budget goes, and return them.

    A stage that has none is closed, so that it is not asked the same again.
    """
    stored: list[Point] = []
    for stage in planning.proposers(study):
        waves, new = waves_of(study, stage), list[Point]()
        if wave := proposal.waves.get(stage.name):
            index, allowed = len(waves.read()), np.array(stage.most_runs(study.problem), float)
            points = planning.points_in(study, stage.name, index, wave)
            fresh = list(
                _fresh(points, [*known, *stored], planning.runs_left(study), pricing(study))
            )
            if new := list(compress(points, fresh)):
                notes = {**wave.notes, ALLOWED: allowed, EDITION: np.array(1.0)}
                waves.write(index, StoredWave(wave.x[fresh], wave.seeds[fresh], notes))
        if not new and stage.name in proposal.closures:
            waves.close(proposal.closures[stage.name])
        stored += new
    return stored


def _interim(study: Study, asking: Job) -> Callable[[str], xr.DataTree]:
    """Return a function that computes results from a job's runs, each once, and stores none."""

    @cache
    def result(name: str) -> xr.DataTree:
        stage = study.problem.stages[name]
        needed = {need: result(need) for need in stage.needs(study.problem)}
        job = job_for(study, stage, asking.runs, asking.map)
        job = replace(job, cheaper_runs=asking.cheaper_runs, nearby=asking.nearby)
        return stage.compute(
            replace(job, problem=asking.problem, results=needed, progress=asking.progress)
        )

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
        every = (job.runs, *(near.runs for near in job.nearby))
        used = np.concatenate([runs["run_seed"].values for runs in every])
        spare = 999 + job.inherited
        rng = job.rng("seeds", len(job.notes))
        drawn = 1 + rng.choice(2**31 - 2, len(x) + spare, replace=False)
        seeds = drawn[~np.isin(drawn, used)][: len(x)]
    return StoredWave(x, seeds, wave.notes)


def _fresh(
    points: Sequence[Point],
    known: Sequence[Point],
    most: int | None,
    price: Callable[[Point], float],
) -> Iterator[bool]:
    """Flag the points that are new, as far as the budget goes. A carried run is taken over."""
    seen = {point.key for point in known if point.stage not in CARRIED}
    left = inf if most is None else most + ROUNDING
    for point in points:
        fresh = point.key not in seen and price(point) <= left
        if fresh:
            seen.add(point.key)
            left -= price(point)
        yield fresh
