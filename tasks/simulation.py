"""The tasks that choose points, and the one task that runs the simulator."""

from collections.abc import Sequence
from contextlib import nullcontext

import xarray as xr

from uqcore.errors import InputError, suggest
from uqcore.runner.batch import Order
from uqcore.spec.schema import stage_kinds
from uqcore.store import results
from uqcore.store.runs.records import Point
from uqcore.study.changes import settle_change
from uqcore.study.solvers import SolverChanged
from uqcore.study.steps import checking, proposing, simulating
from uqcore.study.steps.datasets import points_dataset, points_of
from uqcore.study.steps.hurrying import Chooser, Hurry
from uqcore.study.study import Study
from uqflow.tasks import log
from uqflow.tasks.artifacts import publish
from uqflow.tasks.base import study_task
from uqflow.tasks.overview import publish_notice
from uqflow.tasks.progress import watching, workers_for
from uqflow.tasks.standings import show_standings
from uqflow.tasks.stopping import until_stopped


@study_task("propose", "propose for {stage}")
def propose(study: Study, stage: str | Sequence[str], *earlier: xr.Dataset) -> xr.Dataset:
    """Return the points that a stage, or the stages of one search, want beyond `earlier` ones."""
    return _propose(study, _names(stage), *earlier)


def _names(stages: str | Sequence[str]) -> list[str]:
    """A stage that is off wants no runs, but a name that is no stage's is a mistake."""
    names = [stages] if isinstance(stages, str) else list(stages)
    for name in names:
        if name not in stage_kinds():
            raise InputError(f"There is no stage '{name}'. {suggest(name, list(stage_kinds()))}")
    return names


def _propose(study: Study, names: Sequence[str], *earlier: xr.Dataset) -> xr.Dataset:
    with workers_for(study) as workers:
        settle_change(study)
        known = points_of(study.problem, earlier)
        points = until_stopped(study, lambda: proposing.propose(study, names, known, workers.map))
    show_standings(study)
    return points_dataset(study.problem, points)


@study_task("design")
def design(study: Study, *earlier: xr.Dataset) -> xr.Dataset:
    """Return the design's points beyond `earlier` ones. With levels, they come in several waves."""
    return _propose(study, ["design"], *earlier)


@study_task("simulate")
def simulate(study: Study, *points: xr.Dataset) -> xr.Dataset:
    """Return the runs at Datasets of points or of earlier runs, making only those that are missing.

    The rows of a table, and imported runs, are always included.
    """
    return _simulate(study, points_of(study.problem, points))


class _Chooser(Chooser):
    def first(self) -> list[Order]:
        return until_stopped(self._search.study, super().first)


@study_task("search")
def hurry(study: Study, stages: str | Sequence[str], *earlier: xr.Dataset) -> xr.Dataset:
    """Return the runs at `earlier` points, and all that these stages' search adds meanwhile."""
    with workers_for(study):
        settle_change(study)
        search = Hurry(study, _names(stages), points_of(study.problem, earlier))
        for stage in search.stages:
            if not stage.question(study.problem):
                raise InputError(f"`{stage.name}` is no search. Get its points with `propose`.")
        runs = _simulate(study, search.points, _Chooser(search) if search.stages else None)
    show_standings(study)
    return runs


@study_task("check the change")
def check_change(study: Study) -> str | None:
    """Let a few check runs decide whether the earlier runs are reused, and return a notice."""
    with workers_for(study) as workers, watching(study, workers) as watch:
        return checking.check_change(study, lambda: nullcontext(workers), watch)


def _simulate(study: Study, points: Sequence[Point], supply: Chooser | None = None) -> xr.Dataset:
    with workers_for(study) as workers:
        with watching(study, workers) as watch:
            try:
                runs = simulating.simulate(
                    study, points, lambda: nullcontext(workers), watch=watch, supply=supply
                )
            except SolverChanged as change:
                log.warning(change.notice)
                publish_notice(study, change.notice)
                raise
        publish(study, "runs")
        stored = results.hold(study.folder, "runs")
    rows = {key: row for row, key in enumerate(stored["run_key"].values)}
    chosen = stored.isel(run=[rows[key] for key in runs["run_key"].values])
    return chosen.drop_attrs(deep=False).assign_attrs(runs.attrs)
