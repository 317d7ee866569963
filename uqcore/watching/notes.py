"""What watching a run has found, and the files of the run's folder that keep it."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

SCRIPT = "uqflow-run.sh"
EXIT_STATUS = "uqflow-exit-status"
NOTES = "uqflow-parts"
WAITING = "uqflow-waiting"
"""Names what is left of a run, from the end of its command until that has ended too."""
WATCHED = "--watched"
"""Tells the script that its watcher is there already."""
TIMED_OUT = 124  # the status of `timeout`
BROKEN_PIPE = 128 + signal.SIGPIPE


class Role(Enum):
    CRASHED = "alone"
    """A signal ended it, or a time limit of a script."""
    UNHEARD = "feeds"
    """It gave an error that no script could see: it wrote into a pipe, or was left going."""
    IDLE = "idle"
    """It stayed on, and did nothing."""
    UNTRACED = "untraced"
    """The run could not be traced, for the reason that stands in place of a program."""


class Note(NamedTuple):
    status: int
    """As a shell gives it, so 128 + n for signal n."""
    role: Role
    program: str


def left_going(folder: Path) -> list[str]:
    """Return the programs for which the run in this folder is waiting."""
    try:
        return (folder / WAITING).read_text(encoding="utf-8").splitlines()
    except OSError:
        return []


def write_notes(folder: Path, notes: Sequence[Note]) -> None:
    lines = [f"{note.status} {note.role.value} {' '.join(note.program.split())}" for note in notes]
    text = "\n".join(["status role program", *lines, ""])
    (folder / NOTES).write_text(text, encoding="utf-8")


def read_notes(folder: Path) -> list[Note]:
    """Return the notes on the run in this folder, earliest first."""
    if not (folder / NOTES).exists():
        return [Note(0, Role.UNTRACED, "it was run elsewhere, with no `python3` to watch it")]
    text = (folder / NOTES).read_text(encoding="utf-8", errors="replace")
    found = re.findall(r"^(\d+) (\w+) (.*)$", text, re.MULTILINE)
    # Format 1 also has the role `cut`, and statuses that tell of no crash.
    roles = {role.value: role for role in Role}
    notes = [Note(int(code), roles.get(role, Role.CRASHED), name) for code, role, name in found]
    return [note for note in notes if _matters(note)]


def _matters(note: Note) -> bool:
    if note.status == BROKEN_PIPE:
        return False
    timed_out = note.status == TIMED_OUT
    return note.role is not Role.CRASHED or 128 < note.status <= 128 + signal.NSIG or timed_out
