"""The tasks that choose points, and the one task that runs the simulator."""

from contextlib import nullcontext

import xarray as xr

from uqcore.store import results
from uqcore.study.changes import settle_change
from uqcore.study.steps import planning, simulating
from uqcore.study.steps.datasets import points_dataset, points_of
from uqcore.study.study import Study
from uqflow.tasks.artifacts import publish
from uqflow.tasks.base import study_task
from uqflow.tasks.progress import watching, workers_for
from uqflow.tasks.stopping import cancellation


@study_task("propose", "propose for {stage}")
def propose(study: Study, stage: str, *earlier: xr.Dataset) -> xr.Dataset:
    """Return the points that a stage wants beyond `earlier` points or runs, or none."""
    return _propose(study, stage, *earlier)


def _propose(study: Study, stage: str, *earlier: xr.Dataset) -> xr.Dataset:
    cancellation().check()
    with workers_for(study) as workers:
        settle_change(study)
        points = planning.propose(study, stage, points_of(study.problem, earlier), workers.map)
    return points_dataset(study.problem, points)


@study_task("design")
def design(study: Study) -> xr.Dataset:
    """Return the points of the study's design."""
    return _propose(study, "design")


@study_task("simulate")
def simulate(study: Study, *points: xr.Dataset) -> xr.Dataset:
    """Return the runs at Datasets of points or of earlier runs, making only those that are missing.

    The rows of a table, and imported runs, are always included.
    """
    with workers_for(study) as workers:
        with watching(study, workers) as watch:
            wanted = points_of(study.problem, points)
            runs = simulating.simulate(study, wanted, lambda: nullcontext(workers), watch=watch)
        publish(study, "runs")
        stored = results.hold(study.folder, "runs")
    rows = {key: row for row, key in enumerate(stored["run_key"].values)}
    chosen = stored.isel(run=[rows[key] for key in runs["run_key"].values])
    return chosen.drop_attrs(deep=False).assign_attrs(runs.attrs)
