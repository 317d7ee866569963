"""The copy of its record that a run's folder holds, from which a lost record is restored."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from uqcore.store.files import read_json
from uqcore.store.folder import StudyFolder
from uqcore.store.runs.journals import is_record
from uqcore.store.runs.records import Record

_RECEIPT = "uqflow-record.json"


def _path(folder: StudyFolder, record: Record) -> Path:
    return folder.run_folder(record.number, record.point.key, record.simulator) / _RECEIPT


def leave(folder: StudyFolder, record: Record) -> None:
    """Put a saved record in its run's folder, if there is one and the disk has room."""
    if (path := _path(folder, record)).parent.is_dir():
        with suppress(OSError):
            path.write_bytes(record.encode())


def gather(folder: StudyFolder) -> Iterator[Record]:
    for line in map(read_json, sorted(folder.runs.glob(f"[!.]*/{_RECEIPT}"))):
        if is_record(line):
            yield Record.decode(line)
