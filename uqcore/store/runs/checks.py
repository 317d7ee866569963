"""The log of check runs, which repeat a recorded run to test the solver. None is ever data."""

import secrets
from collections.abc import Iterable
from pathlib import Path

from uqcore.store.files import read_json, write_json
from uqcore.store.folder import StudyFolder
from uqcore.store.runs.journals import JournalReader, journals_in

_EXAMINED = "examined.json"


def new_journal(folder: StudyFolder) -> Path:
    folder.checks.mkdir(exist_ok=True)
    return folder.checks / f"{secrets.token_hex(8)}.jsonl"


def count(folder: StudyFolder) -> int:
    journals = map(JournalReader, journals_in(folder.checks))
    return sum(len(list(journal.read())) for journal in journals)


def examined(folder: StudyFolder) -> set[str]:
    """Return the keys of the runs after whose failure a check run worked."""
    return set(read_json(folder.checks / _EXAMINED).get("keys", ()))


def note_examined(folder: StudyFolder, keys: Iterable[str]) -> None:
    write_json(folder.checks / _EXAMINED, {"keys": sorted({*examined(folder), *keys})})
