"""Recording runs that were made elsewhere."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace as revised
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from uqcore.errors import InputError
from uqcore.simulators.base import NO_RESULT, Inputs, Outcome
from uqcore.simulators.command.simulator import CommandSimulator
from uqcore.simulators.outputs import judge
from uqcore.simulators.tables.simulator import RunFiles, read_runs
from uqcore.simulators.values.accounts import Account
from uqcore.simulators.values.units import unit_key
from uqcore.status import Status
from uqcore.store.runs import receipts
from uqcore.store.runs.records import Point, Record
from uqcore.store.versions.definitions import alike, mark
from uqcore.store.waves import exported
from uqcore.study.audit.updates import note_update
from uqcore.study.steps.datasets import outcomes_of, point_key
from uqcore.study.steps.planning import IMPORTED, planned_points, proposers, stored_points
from uqcore.study.steps.simulating import read_again, save_tally, setup_of
from uqcore.study.study import Study

Row = tuple[Inputs, int | None, Outcome]
_ROUNDING = 1e-3  # of each input's range: what a spreadsheet or an input deck may round off
_DIGITS = range(4, 18)  # with fewer, a row can equal a finished run's rounded inputs by chance


def import_runs(study: Study, file: Path, *, replace: bool = False) -> str:
    """Record a table's runs, all of them or none, and return a sentence about it.

    A row at a proposed point completes it. Any other row is a further run.
    """
    with study.folder.writing():
        study.ledger.refresh()
        read_again(study, planned_points(study))
        note_update(study)
        said = _import(study, file, replace)
        note_update(study, imported=file)
        return said


def _read(study: Study, file: Path) -> tuple[list[tuple[Row, Path | None]], list[Account]]:
    """Return each row, with its run's folder if it has one, and how a table was read."""
    problem, same = study.problem, alike(study.folder, study.identity)
    if file.is_dir() and isinstance(study.simulator, CommandSimulator):
        found = study.simulator.collect(file, problem.simulated, same)
        return [(row, folder) for folder, row in found.items()], []
    versions = [mark(parts) for parts in (study.definition, *same)]
    files = RunFiles([file])
    rows = read_runs(files, problem.space, problem.simulated, versions=versions)
    return [(row, None) for row in rows], files.accounts


def _import(study: Study, file: Path, replace: bool) -> str:
    problem, ledger, simulator = study.problem, study.ledger, study.simulator
    rows, accounts = _read(study, file)
    ended = [k for k, ((*_, o), _) in enumerate(rows) if o.values or o.message != NO_RESULT]
    given = [rows[k] for k in ended]
    points = list(_points(study, [row for row, _ in given]))
    number = max([len(planned_points(study)), *(r.number for r in ledger.records.values())])
    reading = setup_of(study).reading if any(folder for _, folder in given) else None
    records, folders = [], []
    for point, ((inputs, _, outcome), folder) in zip(points, given, strict=True):
        before = ledger.records.get(point.key)
        if before and _agree(study, before.outcome, outcome):
            continue
        if before and _succeeded(study, before) and not replace:
            raise InputError(
                f"{file}: the run at {inputs!s:.300} is recorded with another result, so nothing "
                "was imported. Use --replace if this file is right."
            )
        written = {name: value for name, value in inputs.items() if value != point.inputs[name]}
        written |= outcome.written
        number += 1
        outcome, revision = revised(outcome, written=written), ledger.revision(point.key) + 1
        status = judge(outcome, problem.outputs).status
        records.append(Record(point, study.version, revision, outcome, status, 0, number, reading))
        folders.append(folder)
    for record, folder in zip(records, folders, strict=True):
        if folder and isinstance(simulator, CommandSimulator):
            kept = study.folder.run_folder(record.number, record.point.key, record.simulator)
            simulator.adopt(folder, kept, record.status)
    ledger.add(records)
    for record in records:
        receipts.leave(study.folder, record)
    save_tally(study, planned_points(study))
    failed = _failures(study, points)
    failures = [failed[record.point.key] for record in records if record.point.key in failed]
    bad = {k for k, point in zip(ended, points, strict=True) if point.key in failed}
    read = [str(each.with_failures([k in bad for k in range(len(rows))])) for each in accounts]
    counts = {
        "completed pending points": sum(record.point.stage != IMPORTED for record in records),
        "had other fixed values, and serve the emulators alone": sum(
            not _is_as_held(study, record.point.inputs) for record in records
        ),
        "failed": len(failures),
        "were known already": len(given) - len(records),
        "rows have no result yet": len(rows) - len(given),
    }
    details = "".join(f"; {count} {what}" for what, count in counts.items() if count)
    return "\n".join([f"Imported {len(records)} runs{details}.", *failures[:10], *read])


def _failures(study: Study, points: Sequence[Point]) -> dict[str, str]:
    """Return, by key, why runs failed. A code for failure shows only beside the other runs."""
    records = study.ledger.records
    keys = list(dict.fromkeys(p.key for p in (*planned_points(study), *points) if p.key in records))
    outcomes = outcomes_of(study.problem, [records[key] for key in keys])
    return {key: o.message for key, o in zip(keys, outcomes, strict=True) if o.status != Status.OK}


def _succeeded(study: Study, record: Record) -> bool:
    return judge(record.outcome, study.problem.outputs).status == Status.OK


def _agree(study: Study, first: Outcome, second: Outcome) -> bool:
    first, second = (judge(outcome, study.problem.outputs) for outcome in (first, second))
    if Status.OK in (first.status, second.status) and first.status != second.status:
        return first.status == Status.OK  # a failure elsewhere never displaces a success
    return first.status != Status.OK or all(
        np.allclose(values, second.values[name], rtol=1e-12, atol=0, equal_nan=True)
        for name, values in first.values.items()
    )


def _points(study: Study, rows: Sequence[Row]) -> Iterator[Point]:
    """Yield the point under which each row is recorded: the same whenever it is imported."""
    records, repeats, taken = study.ledger.records, Counter[str](), set()
    units, away = set(map(unit_key, study.problem.outputs)), exported(study.folder)
    for row, nearby in zip(rows, _nearby(study, rows), strict=True):
        inputs, seed, outcome = row
        # With no seed, only its result tells one random run from another at the same point.
        anonymous = study.problem.stochastic and seed is None
        numbers = (value for name, value in outcome.values.items() if name not in units)
        result = [value.tolist() for value in numbers] if anonymous else None
        key = point_key(inputs, seed, result)
        further = Point(
            point_key(inputs, IMPORTED, key, repeats[key] + 1), inputs, seed or 0, IMPORTED
        )
        if not _is_as_held(study, inputs):
            nearby = []
        if stage := away.get(asked := point_key(inputs, seed or 0)):  # maybe before a change
            nearby = [*nearby, Point(asked, inputs, seed or 0, stage)]
        if fidelity := study.problem.space.fidelity:
            nearby = [p for p in nearby if p.inputs[fidelity.name] == inputs[fidelity.name]]
        free = [p for p in nearby if p.key not in taken and seed in (None, p.seed)]
        same = (p for p in free if p.key in records and _is_of(study, row, records[p.key]))
        wanting = (p for p in free if p.key not in records or not _succeeded(study, records[p.key]))
        point = next(chain(same, [further] * (further.key in records), wanting), further)
        repeats[key] += point is further
        taken.add(point.key)
        yield point


def _is_as_held(study: Study, inputs: Inputs) -> bool:
    """Say whether a run had the fixed values and formulas that the study now has."""
    space = study.problem.space
    is_fixed_so = all(inputs.get(name) == value for name, value in space.fixed.items())
    return is_fixed_so and space.agrees(inputs)


def _is_of(study: Study, row: Row, record: Record) -> bool:
    """Say whether a row tells of a recorded run, and not of another one that lies close to it."""
    (inputs, seed, outcome), asked, before = row, record.point.inputs, record.outcome
    anonymous = study.problem.stochastic and seed is None
    if anonymous and not (_agree(study, before, outcome) and _agree(study, outcome, before)):
        return False
    return all(
        _rounds_to(asked[name], value) or _rounds_to(before.written.get(name), value)
        for name, value in inputs.items()
        if name not in study.problem.space.derived
    )


def _rounds_to(exact: object, value: object) -> bool:
    if isinstance(exact, list) and isinstance(value, list):
        return all(map(_rounds_to, exact, value))
    if not isinstance(exact, float):
        return exact == value
    return any(float(f"{exact:.{digits}g}") == value for digits in _DIGITS)


def _nearby(study: Study, rows: Sequence[Row]) -> list[list[Point]]:
    """Return, for each row, the proposed points that it could be, nearest first."""
    space = study.problem.space
    points = [point for stage in proposers(study) for point in stored_points(study, stage)]
    if not points or not rows:
        return [[] for _ in rows]
    ours, theirs = (
        space.matrix({name: [inputs[name] for inputs in group] for name in space.keys})
        for group in ([point.inputs for point in points], [row[0] for row in rows])
    )
    low, high = space.quantiles(np.outer([0.01, 0.99], np.ones(len(space))))
    scale = np.where([item.discrete for item in space.inputs], 1, high - low)
    logarithmic = [item.logarithmic for item in space.inputs]
    scale[logarithmic] = np.log(high[logarithmic] / low[logarithmic])
    for x in (ours, theirs):
        x[:, logarithmic] = np.log(np.maximum(x[:, logarithmic], 1e-300))
        x /= scale
    found = KDTree(ours).query_ball_point(theirs, _ROUNDING, p=np.inf, return_sorted=True)
    return [
        [points[near[i]] for i in np.abs(ours[near] - x).max(axis=1).argsort(kind="stable")]
        for x, near in zip(theirs, found, strict=True)
    ]
