"""The one loop that brings a study up to date. It says which step comes next, and does none."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

import xarray as xr

from uqcore.errors import InputError, UqflowError
from uqcore.store import overview, results
from uqcore.store.overview import StageState
from uqcore.study.audit.updates import note_update
from uqcore.study.solvers import SolverChanged
from uqcore.study.steps.datasets import points_dataset
from uqcore.study.steps.planning import spare_points, turns
from uqcore.study.study import Study
from uqcore.wording import listing

Started = TypeVar("Started")


class Steps(Protocol[Started]):
    """A way to carry out the steps: as plain calls, or as Prefect tasks."""

    def propose(self, study: Study, stages: Sequence[str], *earlier: xr.Dataset) -> xr.Dataset:
        """Return the points that a stage or a search wants beyond the earlier ones, or none."""

    def hurry(self, study: Study, stages: Sequence[str], *earlier: xr.Dataset) -> xr.Dataset:
        """Return the runs at the earlier points, and all that a search adds while they are made."""

    def simulate(self, study: Study, stage: str | None, *points: xr.Dataset) -> xr.Dataset:
        """Return the runs at these points. `stage` names the adaptive ones that wait for them."""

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
    _mark(study, dict.fromkeys(stages, StageState.WAITING))
    runs, *_ = [make_runs(each, steps, retry_failed=retry_failed) for each in study.family]
    _analyse(study, steps, runs)
    for name in set(overview.result_names(folder)) - {"runs", *stages}:
        results.remove(folder, name)


def make_runs(study: Study, steps: Steps[Started], *, retry_failed: bool = False) -> xr.Dataset:
    """Run every wave, and begin again if the workers turn out to have another solver."""
    if retry_failed:
        study.retry = set(study.ledger.records)
    for _ in range(2):
        with suppress(SolverChanged):
            return _run_waves(study, steps)
        study.turn_to()
    raise UqflowError(
        "The workers have different solvers, whose runs are kept apart. Give them all the same "
        "one, and run the study again."
    )


def _run_waves(study: Study, steps: Steps[Started]) -> xr.Dataset:
    """Points that do not depend on any result are run together."""
    runs: list[xr.Dataset] = []  # empty, or one Dataset with all the runs so far
    waiting: list[xr.Dataset] = []
    for stages in turns(study):
        names = [stage.name for stage in stages]
        if not stages[0].adaptive:
            waiting.append(steps.propose(study, names, *runs, *waiting))
        elif study.problem.hurry and stages[0].question(study.problem):
            runs, waiting = [steps.hurry(study, names, *runs, *waiting)], []
        else:
            if waiting:
                runs, waiting = [steps.simulate(study, None, *runs, *waiting)], []
            while (points := steps.propose(study, names, *runs)).sizes["run"]:
                asking = listing(list(dict.fromkeys(points["run_stage"].values)))
                runs = [steps.simulate(study, asking, *runs, points)]
    if spare := spare_points(study):
        waiting.append(points_dataset(study.problem, spare))
    if waiting or not runs:
        runs = [steps.simulate(study, None, *runs, *waiting)]
    return runs[0]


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
    note_update(study, ended=True)
    report = steps.report(study, done, {name: str(error) for name, error in failures.items()})
    for name, error in failures.items():
        kind = InputError if isinstance(error, InputError) else UqflowError
        rest = f"\nThe rest is in {report}" if report else ""
        raise kind(f"{name} could not finish: {error}{rest}") from error


def _mark(study: Study, states: Mapping[str, str]) -> None:
    overview.save_plan(study.folder, states, overview.read_plan(study.folder)[1])
