"""All the run records of one simulator, gathered from the journals."""

import re
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from uqcore.settings import digest
from uqcore.status import Status
from uqcore.store.files import atomic
from uqcore.store.folder import StudyFolder
from uqcore.store.runs.journals import JournalReader, journals_in
from uqcore.store.runs.records import Record
from uqcore.store.versions.definitions import alike

_OURS = re.compile(r"[0-9a-f]{16}")


class Ledger:
    """`records` holds the latest record of each point, by key, from any version of `simulator`."""

    def __init__(self, folder: StudyFolder, simulator: str) -> None:
        self.folder, self.simulator = folder, simulator
        self.versions = {simulator, *map(digest, alike(folder, simulator))}
        self.records: dict[str, Record] = {}
        self.met: set[tuple[str, float]] = set()
        """The key and the seconds of every record of any simulator, which tell one from another."""
        self.simulators: set[str] = set()
        self.damaged: set[Path] = set()
        self._merged: set[Path] = set()
        self._withdrawn: dict[str, int] = {}

    def refresh(self) -> list[JournalReader]:
        """Read what others have recorded, and return the journals not yet merged."""
        # In this order, records that are being merged are seen twice and never missed.
        journals = [JournalReader(path) for path in journals_in(self.folder.journals)]
        for journal in journals:
            self.follow(journal)
        for path in sorted(set(journals_in(self.folder.records)) - self._merged):
            self.follow(merged := JournalReader(path))
            if merged.damaged and _OURS.fullmatch(path.stem):
                self.damaged.add(path)
            self._merged.add(path)
        return journals

    def follow(self, journal: JournalReader) -> None:
        """Take in a journal's new records."""
        for line in journal.read():
            ours = line["simulator"] in self.versions
            if ours and self.revision(line["key"]) < line["revision"]:
                try:
                    self._take(Record.decode(line))
                except (ValueError, TypeError, KeyError):
                    journal.damaged = True
                    continue
            self.met.add((line["key"], line["seconds"]))
            self.simulators.add(line["simulator"])

    def revision(self, key: str) -> int:
        """Return the revision of a point's latest record, or 0 if it never had one."""
        return self.records[key].revision if key in self.records else self._withdrawn.get(key, 0)

    def _take(self, record: Record) -> None:
        if record.status == Status.WITHDRAWN:
            self.records.pop(record.point.key, None)
            self._withdrawn[record.point.key] = record.revision
        else:
            self.records[record.point.key] = record

    def withdraw(self, failures: Sequence[Record]) -> None:
        """Have the points of these records count as not yet run."""
        self.add([replace(r, revision=r.revision + 1, status=Status.WITHDRAWN) for r in failures])

    def add(self, records: Sequence[Record]) -> None:
        """Store records that no runner wrote, all of them or none."""
        if records:
            self._store(record.encode() for record in records)
            for record in records:
                self._take(record)
            self.met |= {(record.point.key, record.seconds) for record in records}

    def restore(self, records: Sequence[Record]) -> None:
        """Store records that were lost, of any simulator and revision."""
        if records:
            self.follow(JournalReader(self._store(record.encode() for record in records)))

    def set_aside(self) -> None:
        """Replace each damaged file by its whole records, and keep it under `damaged`."""
        for path in sorted(self.damaged):
            whole = []
            for line in JournalReader(path).read():
                with suppress(ValueError, TypeError, KeyError):
                    whole.append(Record.decode(line))
            self.restore(whole)
            (path.parent / "damaged").mkdir(exist_ok=True)
            path.rename(path.parent / "damaged" / f"{path.stem}.txt")
        self.damaged.clear()

    def merge(self, journals: Sequence[JournalReader]) -> None:
        """Replace journals that were followed to their end with a single file."""
        if journals:
            self._store(line for journal in journals for line in _records(journal.path))
        for journal in journals:
            journal.path.unlink(missing_ok=True)

    def _store(self, lines: Iterable[bytes]) -> Path:
        path = self.folder.records / f"{secrets.token_hex(8)}.jsonl"
        with atomic(path) as file:
            file.writelines(lines)
        self._merged.add(path)
        return path


def _records(path: Path) -> Iterable[bytes]:
    with path.open("rb") as file:
        yield from (line for line in file if line.startswith(b'{"key"') and line.endswith(b"\n"))
