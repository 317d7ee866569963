"""The log of check runs, which repeat a recorded run to test the solver. None is ever data."""

import secrets
from collections.abc import Iterable
from pathlib import Path

from uqcore.store.files import atomic, read_json, write_json
from uqcore.store.folder import StudyFolder
from uqcore.store.journals import JournalReader, journals_in
from uqcore.store.records import Record

_EXAMINED = "examined.json"
_BUILDS = "builds.json"
_MOST_BUILDS = 4  # one for each level of fidelity; more, and the model depends on the inputs


def new_journal(folder: StudyFolder) -> Path:
    folder.checks.mkdir(exist_ok=True)
    return folder.checks / f"{secrets.token_hex(8)}.jsonl"


def log(folder: StudyFolder, record: Record) -> None:
    """Store a check run that was no batch of its own."""
    with atomic(new_journal(folder)) as file:
        file.write(record.encode())


def count(folder: StudyFolder) -> int:
    journals = map(JournalReader, journals_in(folder.checks))
    return sum(len(list(journal.read())) for journal in journals)


def examined(folder: StudyFolder) -> set[str]:
    """Return the keys of the runs after whose failure a check run worked."""
    return set(read_json(folder.checks / _EXAMINED).get("keys", ()))


def most_builds(folder: StudyFolder, start: str) -> int:
    """Return how many models a worker may keep, in this start of the study."""
    return read_json(folder.checks / _BUILDS).get(start, _MOST_BUILDS)


def limit_builds(folder: StudyFolder, start: str, most: int) -> None:
    write_json(folder.checks / _BUILDS, {start: most})


def note_examined(folder: StudyFolder, keys: Iterable[str]) -> None:
    write_json(folder.checks / _EXAMINED, {"keys": sorted({*examined(folder), *keys})})
