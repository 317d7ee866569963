"""The one loop that brings a study up to date. It says which step comes next, and does none."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

import xarray as xr

from uqcore.errors import InputError, UqflowError
from uqcore.store import overview, results
from uqcore.store.overview import StageState
from uqcore.study.steps.datasets import points_dataset
from uqcore.study.steps.planning import proposers, spare_points
from uqcore.study.study import Study

Started = TypeVar("Started")


class Steps(Protocol[Started]):
    """A way to carry out the steps: as plain calls, or as Prefect tasks."""

    def propose(self, study: Study, stage: str, *earlier: xr.Dataset) -> xr.Dataset:
        """Return the points that a stage wants beyond the earlier points or runs, or none."""

    def simulate(self, study: Study, stage: str | None, *points: xr.Dataset) -> xr.Dataset:
        """Return the runs at these points. `stage` is the adaptive one that waits for them."""

    def compute(self, study: Study, stage: str, *given: xr.Dataset | Started) -> Started:
        """Start on a stage's result, from the runs or from the results that it needs."""

    def ended(self, started: Mapping[str, Started]) -> Iterator[tuple[str, BaseException | None]]:
        """Wait for the stages, and yield each with its error, if it had one.

        A stage that could not start, as it needs one that failed, is left out.
        """

    def report(
        self, study: Study, done: Sequence[Started], errors: Mapping[str, str]
    ) -> Path | None:
        """Write the report, and return its path."""


def update(study: Study, steps: Steps[Started], *, retry_failed: bool = False) -> None:
    """Make the missing runs, redo what changed, and report. The caller holds the lock."""
    folder, stages = study.folder, study.problem.stages
    folder.sweep()
    results.remove_unverified(folder)
    _mark(study, dict.fromkeys(stages, StageState.WAITING))
    runs, *_ = [make_runs(each, steps, retry_failed=retry_failed) for each in study.family]
    _analyse(study, steps, runs)
    for name in set(overview.result_names(folder)) - {"runs", *stages}:
        results.remove(folder, name)


def make_runs(study: Study, steps: Steps[Started], *, retry_failed: bool = False) -> xr.Dataset:
    """Run every wave. Points that do not depend on any result are run together."""
    if retry_failed:
        study.retry = set(study.ledger.records)
    runs: list[xr.Dataset] = []  # empty, or one Dataset with all the runs so far
    waiting: list[xr.Dataset] = []
    for stage in proposers(study):
        if not stage.adaptive:
            waiting.append(steps.propose(study, stage.name, *runs, *waiting))
            continue
        if waiting:
            runs, waiting = [_simulate(study, steps, None, *runs, *waiting)], []
        while (points := steps.propose(study, stage.name, *runs)).sizes["run"]:
            runs = [_simulate(study, steps, stage.name, *runs, points)]
    if spare := spare_points(study):
        waiting.append(points_dataset(study.problem, spare))
    if waiting or not runs:
        runs = [_simulate(study, steps, None, *runs, *waiting)]
    return runs[0]


def _simulate(
    study: Study, steps: Steps[Started], stage: str | None, *points: xr.Dataset
) -> xr.Dataset:
    """A level of fidelity with needs of its own is run first, apart from the rest."""
    fidelity = study.problem.space.fidelity
    for level in fidelity.levels if fidelity else ():
        if fidelity and (view := study.at_level(level)) is not study:
            own = (each.isel(run=each[fidelity.name].values == level) for each in points)
            steps.simulate(view, stage, *own)
    return steps.simulate(study, stage, *points)


def _analyse(study: Study, steps: Steps[Started], runs: xr.Dataset) -> None:
    """Compute the stages, and report. One that fails costs only those that need it."""
    started: dict[str, Started] = {}
    for name, stage in study.problem.stages.items():
        needed: list[xr.Dataset | Started] = [started[need] for need in stage.needs(study.problem)]
        started[name] = steps.compute(study, name, *needed or [runs])
    done, failures = [], {}
    for name, error in steps.ended(started):
        if error is None:
            done.append(started[name])
        else:
            failures[name] = error
        state = StageState.DONE if error is None else StageState.FAILED
        _mark(study, overview.read_plan(study.folder)[0] | {name: state})
    report = steps.report(study, done, {name: str(error) for name, error in failures.items()})
    for name, error in failures.items():
        kind = InputError if isinstance(error, InputError) else UqflowError
        rest = f"\nThe rest is in {report}" if report else ""
        raise kind(f"{name} could not finish: {error}{rest}") from error


def _mark(study: Study, states: Mapping[str, str]) -> None:
    overview.save_plan(study.folder, states, overview.read_plan(study.folder)[1])
