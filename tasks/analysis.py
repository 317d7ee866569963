"""The tasks that compute a stage's result, and the report."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import TypeVar

import xarray as xr
from prefect import Task

from uqcore.report.page import write_report
from uqcore.study.computing import compute, flatten, stage_of
from uqcore.study.study import Study
from uqflow.clusters.workers import Workers, workers_for
from uqflow.tasks.artifacts import announce, publish, publish_overview
from uqflow.tasks.progress import row
from uqflow.tasks.server import cancellation, study_task

T = TypeVar("T")
StageTask = Task[..., xr.Dataset]
BY_STAGE: dict[str, StageTask] = {}
_computing: dict[tuple[Path, str], threading.Lock] = {}


def stage_task(stage: str, name: str) -> StageTask:
    """Make the task of a stage. It takes the study, then runs and results in any order."""

    def run(study: Study, *datasets: xr.Dataset) -> xr.Dataset:
        given = {dataset.attrs.get("stage", "runs"): dataset for dataset in datasets}
        with workers_for(study) as workers, row(name):
            return flatten(_until_cancelled(partial(_update, study, stage, given, workers)))

    run.__doc__ = f"Bring the result `{stage}` up to date."
    BY_STAGE[stage] = study_task(name)(run)
    return BY_STAGE[stage]


def _update(
    study: Study, stage: str, given: Mapping[str, xr.Dataset], workers: Workers
) -> xr.DataTree:
    """Bring a result up to date, after any that it needs and was not given."""
    for need in stage_of(study, stage).needs(study.problem):
        if need not in given:
            _update(study, need, given, workers)
    with _computing.setdefault((study.folder.path, stage), threading.Lock()):
        result, fresh = compute(study, stage, given, workers.map)
        if fresh:
            announce(study, stage)
        publish(study, stage)
    return result


def _until_cancelled(call: Callable[[], T]) -> T:
    """Make a call that cannot be interrupted, in a thread that a cancel or Ctrl-C leaves behind."""
    stop, outcome = cancellation(), Future[T]()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    stop.check()
    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    while not wait([outcome], 0.2).done:
        stop.check()
    return outcome.result()


@study_task("report")
def report(study: Study, *datasets: xr.Dataset, errors: Mapping[str, str] | None = None) -> Path:
    """Write the report of the runs and of these results, and return its path."""
    given = {dataset.attrs.get("stage") for dataset in datasets}
    names = [name for name in study.problem.stages if name in given]
    with study.folder.writing(), row("report"):
        write_report(study, names, errors or {})
        publish_overview(study, names, errors or {})
    return study.folder.report
