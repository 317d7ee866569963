"""Outputs that were declared after runs had been made that cannot give them."""

from typing import TYPE_CHECKING

from uqcore.simulators.base import Executable, Run
from uqcore.simulators.outputs import UNNAMED
from uqcore.simulators.python.simulator import PythonSimulator
from uqcore.status import Status
from uqcore.store.runs.records import Record

if TYPE_CHECKING:
    from uqcore.study.study import Study


def _absent(study: "Study", record: Record) -> set[str]:
    outputs, values = study.problem.simulated, record.outcome.values
    is_whole = record.status != Status.OK or (UNNAMED in values and len(outputs) == 1)
    return set() if is_whole else outputs.keys() - values.keys()


def find_late(study: "Study") -> list[str]:
    """Name the outputs that only new runs can give.

    One that this very simulator does not give, or that kept files hold, is not among them.
    """
    simulator, late = study.simulator, set[str]()
    if not isinstance(simulator, Executable):
        return []
    tried = set[tuple[object, ...]]()
    for record in study.ledger.records.values():
        if not (record.seconds and (absent := _absent(study, record))):  # or it was imported
            continue
        point = record.point
        folder = study.folder.run_folder(record.number, point.key, record.simulator)
        if (kind := (record.simulator, record.reading, folder.is_dir(), *absent)) in tried:
            continue
        tried.add(kind)
        run = Run(point.inputs, point.seed, record.number, folder)
        read = simulator.reread(run, study.problem.simulated, record.outcome)
        is_reread = read is not None and read is not record.outcome
        is_misnamed = is_reread or isinstance(simulator, PythonSimulator)
        if not (is_misnamed and record.simulator == study.version):
            late |= absent - (read.values.keys() if read and read.status == Status.OK else set())
    return sorted(late)


def lacked_by(study: "Study", record: Record) -> set[str]:
    """Return the outputs that a good run does not have, and never will."""
    absent = _absent(study, record)
    return absent.intersection(study.late_outputs) if absent and record.seconds else absent
