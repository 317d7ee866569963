"""The points that wait to be run, for making elsewhere."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from uqcore.errors import InputError
from uqcore.simulators.base import Run
from uqcore.simulators.command.simulator import CommandSimulator
from uqcore.simulators.outputs import Unreadable
from uqcore.simulators.tables.layouts import column_title
from uqcore.status import Status
from uqcore.store.runs.records import Point
from uqcore.store.versions.definitions import alike, mark
from uqcore.store.waves import note_exported
from uqcore.study.changes import settle_change
from uqcore.study.steps.planning import planned_points, turns
from uqcore.study.steps.proposing import propose
from uqcore.study.steps.simulating import read_again, save_tally
from uqcore.study.study import Study

_MOST_COLUMNS = 1000


def pending_points(study: Study) -> list[Point]:
    """Have stages propose, as far as they can with the runs that exist, and return the rest.

    While no run has succeeded, failed ones count as pending, as they do for `uqflow run`.
    """
    points: list[Point] = []

    def pending() -> list[Point]:
        records = study.ledger.records
        return [point for point in points if point.key not in records]

    with study.folder.writing():
        settle_change(study)
        read_again(study, planned_points(study))
        for stages in turns(study):
            names, waits = [stage.name for stage in stages], stages[0].adaptive
            while not (waits and pending()) and (wave := propose(study, names, points)):
                points += wave
        save_tally(study, planned_points(study))
    hopeless = all(record.status != Status.OK for record in study.ledger.records.values())
    return points if hopeless else pending()


def pending_table(study: Study, folders: Path | None = None) -> pd.DataFrame:
    """Return a row per pending point, with empty columns for the outputs."""
    simulator, outputs = study.simulator, study.problem.simulated
    if folders and not isinstance(simulator, CommandSimulator):
        raise InputError("--folders: only a `command` simulator has run folders.")
    with study.folder.writing():
        points = pending_points(study)
        note_exported(study.folder, {point.key: point.stage for point in points})
    numbers = {point.key: number for number, point in enumerate(planned_points(study), 1)}
    table = pd.DataFrame([point.inputs for point in points], columns=list(study.settings.inputs))
    space = study.problem.space
    for name, columns in space.arrays.items():  # a column for each element
        values = pd.DataFrame(
            table.pop(name).tolist(), columns=[space.inputs[i].name for i in columns]
        )
        table = pd.concat([table, values], axis=1)
    table.insert(0, "run", [numbers[point.key] for point in points])
    if study.problem.stochastic:
        table["run_seed"] = [point.seed for point in points]
    table["run_simulator"] = mark(study.definition)
    if folders and isinstance(simulator, CommandSimulator):
        table["run_folder"] = names = [f"{numbers[p.key]:05d}-{p.key[:8]}" for p in points]
        same = alike(study.folder, study.identity)
        for point, name in zip(points, names, strict=True):
            run = Run(point.inputs, point.seed, numbers[point.key], folders.resolve() / name)
            if not simulator.is_prepared(run.folder, same):  # or it may hold a solver's work
                try:
                    simulator.prepare(run, outputs)
                    simulator.make_portable(run.folder)
                except Unreadable as reason:
                    raise InputError(f"{study.path.name}: run {run.number}: {reason}") from None
    titles = [
        column_title(name, output, np.array(place))
        for name, output in outputs.items()
        if output.size <= _MOST_COLUMNS
        for place in product(*output.grids.values())
    ]
    return table.join(pd.DataFrame(index=table.index, columns=titles))
