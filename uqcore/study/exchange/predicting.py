"""Predictions at the points of a table."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import xarray as xr

from uqcore.errors import InputError
from uqcore.simulators.tables.layouts import input_column
from uqcore.simulators.tables.reader import read_table
from uqcore.simulators.tables.vectors import array_values, check_points, input_titles
from uqcore.simulators.values.accounts import account_of
from uqcore.space import Space
from uqcore.stages.problem import Trait
from uqcore.study.steps.computing import full_job, is_current, result_of
from uqcore.study.steps.datasets import content_digest, points_of
from uqcore.study.steps.planning import distinct, planned_points
from uqcore.study.steps.simulating import finished_runs, stale_readings
from uqcore.study.study import Study


def predict_table(study: Study, file: Path | pd.DataFrame, *, real: bool = False) -> pd.DataFrame:
    """Predict the simulator or, with `real`, the calibrated system at control settings.

    The table's `attrs["read"]` says how the points were read.
    """
    problem, space = study.problem, study.problem.space
    choices = ["calibration"] if real else ["density", "emulator"]
    choices += problem.having(Trait.BY_RUNS_ALONE)
    stage = next((problem.stages[name] for name in choices if name in problem.stages), None)
    if stage is None:
        wanted = "`density: {}`" if problem.stochastic else "`emulator: {}`"
        wanted = "`observations` and a `calibration`" if real else wanted
        raise InputError(f"{study.path.name}: these predictions need {wanted} in the study.")
    names = space.subset(space.controls).names if real else space.names
    responses = list(problem.outputs) if stage.name == "density" else []
    with TemporaryDirectory() as scratch:
        if isinstance(file, pd.DataFrame):  # as a table, its columns are matched and checked alike
            frame, file = file, Path(scratch, "points")
            frame.to_csv(file, index=False)
        points = read_points(file, space, names, optional=responses)
    result = result_of(study, stage.name).load()
    for doubt in result.attrs["doubts"]:
        warnings.warn(doubt, stacklevel=2)
    job = full_job(study, stage)
    if is_behind(study, [stage.name], result_of(study, "runs").to_dataset().load()):
        warnings.warn(
            f"The study's settings, runs or observations have changed since `{stage.name}` was "
            "computed, and these predictions do not reflect that. Update it with: uqflow run",
            stacklevel=2,
        )
    table = stage.predict(job, result, points)
    table.attrs |= points.attrs
    return table


def read_points(
    path: Path, space: Space, names: Sequence[str], optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the columns `names`, typed as their inputs are, and those of `optional` that exist."""
    table = read_table(path, {*input_titles(space), *space.fixed, *names, *optional}, keys=names)
    if unused := [n for n in space.names if n not in names and table.find(n) is not None]:
        listed = ", ".join(unused)
        warnings.warn(f"{table.name}: calibrated inputs are not read: {listed}.", stacklevel=2)
    items = {item.name: item for item in space.inputs}
    columns: dict[str, object] = {}
    for array in {items[name].array for name in names if name in items} - {""}:
        elements = [space.names[i] for i in space.arrays[array]]
        columns |= zip(elements, array_values(table, space, array).T, strict=True)
    names = [name for name in names if name not in columns]
    for name in [*names, *(name for name in optional if table.find(name) is not None)]:
        if item := items.get(name):
            values = input_column(table, table.require(name), item)
            columns[name] = [item.typed(value) for value in values.tolist()]
        else:
            columns[name] = table.numbers(table.require(name), gaps=name not in names)
    check_points(table, space)
    order = [name for name in (*space.names, *optional) if name in columns]
    points = pd.DataFrame(columns, index=range(len(table)))[order]
    points.attrs["read"] = str(account_of(table))
    return points


def is_behind(study: Study, names: Sequence[str], published: xr.Dataset) -> bool:
    """Say whether running the study would change any of these results."""
    points = distinct([*planned_points(study), *points_of(study.problem, [published])])
    runs, records = finished_runs(study, points), study.ledger.records
    stale = stale_readings(study, (records[key] for key in runs["run_key"].values))
    seen = content_digest(runs)
    return bool(stale) or not all(is_current(study, name, seen) for name in names)
