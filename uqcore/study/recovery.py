"""Mending a damaged study folder before anything is run, and saying what was found."""

from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakSet

import numpy as np
import xarray as xr

from uqcore.settings import digest
from uqcore.simulators.base import Executable, Outcome
from uqcore.simulators.command.simulator import CommandSimulator
from uqcore.status import Status
from uqcore.store import results, waves
from uqcore.store.files import read_json
from uqcore.store.runs import receipts
from uqcore.store.runs.ledger import Ledger
from uqcore.store.runs.records import Point, Record
from uqcore.store.versions import definitions
from uqcore.study.migration import narrow_definition
from uqcore.study.steps.planning import planned_points
from uqcore.study.study import Study
from uqcore.wording import listing

_examined = WeakSet[Study]()


def recover(study: Study) -> list[str]:
    """Mend what can be mended, once for each loaded study, and return a sentence on each fault."""
    if study in _examined or not study.folder.exists():
        return []
    with study.folder.writing():
        notices = [*_mend_waves(study), *_mend_results(study)]
        if isinstance(study.simulator, Executable):
            notices += [*_mend_versions(study), *_mend_records(study, study.simulator)]
    _examined.add(study)
    return notices


def _mend_waves(study: Study) -> Iterator[str]:
    if lost := [str(path.relative_to(study.folder.path)) for path in waves.mend(study.folder)]:
        yield (
            f"Damaged: {listing(lost)}. Those points are proposed again, and any that differ from "
            "the recorded runs will be run."
        )


def _mend_results(study: Study) -> Iterator[str]:
    if damaged := results.remove_damaged(study.folder):
        yield f"Damaged results are rebuilt from the records: {listing(damaged)}."


def _mend_versions(study: Study) -> Iterator[str]:
    """List again the versions that have records, if the list of them is lost."""
    if definitions.mend(study.folder) or not (recorded := study.ledger.simulators):
        return
    narrow = narrow_definition(study)
    known = {digest(parts): parts for parts in (narrow, study.definition) if parts}
    listed = [known.get(version, {"its description is lost": version}) for version in recorded]
    definitions.restore(study.folder, dict(zip(recorded, listed, strict=True)))
    yield (
        f"Damaged: {study.folder.simulators.name}. It was rebuilt from the records, without any "
        "earlier choice of `--changed reuse`."
    )


def _mend_records(study: Study, simulator: Executable) -> Iterator[str]:
    folder, ledger = study.folder, study.ledger
    ledger.refresh()
    tally, published = read_json(folder.tally), _published(study)
    ours = tally.get("simulator", study.version) in ledger.versions | {study.version}
    counted = tally.get("done", 0) + tally.get("failed", 0) if ours else 0
    if not (ledger.damaged or _unrecorded(ledger, published) or _points_met(ledger) < counted):
        return
    damaged = [f"records/{path.name}" for path in sorted(ledger.damaged)]
    found = [r for r in receipts.gather(folder) if (r.point.key, r.seconds) not in ledger.met]
    ledger.restore(found)
    rows = _unrecorded(ledger, published)
    points = {point.key: point for point in planned_points(study)}
    if published is not None and ours:
        runs = (published.isel(run=row) for row in rows)
        shown = [
            _from_results(study, simulator, run, points) for run in runs if _has_values(study, run)
        ]
        ledger.restore(shown)
        found += shown
    ledger.restore(read := list(_from_folders(study, simulator, points)))
    found += read
    ledger.set_aside()
    lost = max(counted - _points_met(ledger), len(_unrecorded(ledger, published)) - len(read))
    if damaged or found or lost > 0:
        fault = f"Damaged: {listing(damaged)}." if damaged else "Some records are missing."
        again = f" {lost} could not be, and will be made again." if lost > 0 else ""
        yield f"{fault} {len(found)} runs were recovered from run folders or results.{again}"


def _points_met(ledger: Ledger) -> int:
    return len({key for key, _ in ledger.met})


def _has_values(study: Study, run: xr.Dataset) -> bool:
    """A result with no checksum can have lost a chunk, which reads as NaN."""
    outputs = (run[name] for name in study.problem.outputs if name in run)
    return run["run_status"].item() != Status.OK or not any(v.isnull().all() for v in outputs)


def _published(study: Study) -> xr.Dataset | None:
    if not (study.folder.results / "runs").exists():
        return None
    return results.open_result(study.folder, "runs").to_dataset()


def _unrecorded(ledger: Ledger, runs: xr.Dataset | None) -> list[int]:
    """Return the rows of the published runs that no record of any simulator accounts for."""
    if runs is None:
        return []
    rows = zip(runs["run_key"].values.tolist(), runs["run_seconds"].values.tolist(), strict=True)
    return [index for index, row in enumerate(rows) if row not in ledger.met]


def _from_results(
    study: Study, simulator: Executable, run: xr.Dataset, points: dict[str, Point]
) -> Record:
    said = {str(name): run[name].values.tolist() for name in run.data_vars if not run[name].ndim}
    seen = {name: said[name] for name in study.settings.inputs if name in said}
    key, number, status = said["run_key"], said["run_number"], Status(said["run_status"])
    point = points.get(key, Point(key, seen, said["run_seed"], said["run_stage"], said["run_wave"]))
    written = {name: value for name, value in seen.items() if value != point.inputs[name]}
    names = [name for name in study.problem.outputs if name in run and status == Status.OK]
    values = {name: np.asarray(run[name].values, float) for name in names}
    outcome = Outcome(status, said["run_message"], values, written)
    revision = study.ledger.revision(key) + 1
    record = Record(point, study.identity, revision, outcome, status, said["run_seconds"], number)
    if environment := said.get("run_environment"):
        started = float(run["run_started"].values.astype("M8[ms]").astype(float)) / 1000
        record = replace(record, started=started, host=said["run_host"], environment=environment)
    return _read_from_folder(study, simulator, record) or record


def _read_from_folder(study: Study, simulator: Executable, record: Record) -> Record | None:
    """Return a record with what its kept folder gives, so that it can be read again later."""
    if not isinstance(simulator, CommandSimulator):
        return None
    outputs = study.problem.simulated
    for version in study.ledger.versions:
        kept = study.folder.run_folder(record.number, record.point.key, version)
        if (outcome := simulator.read_finished(kept, outputs)) is not None:
            reading = simulator.reading(outputs)
            read = replace(record, outcome=outcome, status=outcome.status)
            return replace(read, simulator=version, reading=reading)
    return None


def _from_folders(
    study: Study, simulator: Executable, points: dict[str, Point]
) -> Iterator[Record]:
    """Yield the runs whose folders are finished, but hold no copy of a record."""
    for number, point in enumerate(points.values(), 1):
        if point.key not in study.ledger.records:
            blank = Record(
                point, study.identity, 1, Outcome(Status.FAILED), Status.FAILED, 0, number
            )
            if record := _read_from_folder(study, simulator, blank):
                yield record
