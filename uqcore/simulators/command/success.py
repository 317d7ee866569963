"""When a solver's run counts as a success, and what it last said when it does not."""

import os
import re
import signal
from collections.abc import Collection
from pathlib import Path

from uqcore.simulators.base import Killed
from uqcore.simulators.command.parsers import locate_file
from uqcore.simulators.crashes import CrashRule, described, ending, is_kill, untraced_message
from uqcore.simulators.outputs import Pattern, RunFile, Unreadable
from uqcore.simulators.tables.reader import open_text
from uqcore.watching.notes import Note, Role, read_notes

LEFT_IDLE = "the command ended, and what it left going has long done nothing"
_BLOCK = 1_000_000
_CANNOT_START = (126, 127)
_FATAL = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGKILL)


class Success(CrashRule):
    """The rule that a run must meet, besides giving every output."""

    exit_codes: list[int] = [0]
    """The exit statuses of a good run, and of a program of it that writes into a pipe."""
    require: Pattern | None = None
    """A regular expression that one of the logs must match."""
    forbid: Pattern | None = r"\bDIVERGED\b"
    """A regular expression that none of the logs may match."""
    logs: list[RunFile] = ["stdout", "stderr"]
    """The files that are searched."""

    def check(self, folder: Path, exit_code: int, helpers: Collection[str]) -> None:
        """Raise `Unreadable` with the reason if the run in this folder breaks the rule."""
        if exit_code not in self.exit_codes:
            said = _tail(folder / "stderr").rpartition("\n")[2]
            if exit_code in _CANNOT_START and said:
                raise Unreadable(f"a program could not be started: {said.rpartition('.sh: ')[2]}")
            raise Unreadable(f"the solver {ending(exit_code)}")
        for crash in self._crashes(folder):
            raise Unreadable(described(crash))
        idle = {note.program for note in read_notes(folder) if note.role is Role.IDLE}
        if unnamed := sorted(idle - {*helpers}):
            raise Unreadable(f"{LEFT_IDLE}: {awaited(unnamed)}")
        if self.forbid and (line := self._search(folder, self.forbid)):
            raise Unreadable(f"the solver reported in {line}")
        if self.require and not self._search(folder, self.require):
            raise Unreadable(f"nothing in {' or '.join(self.logs)} matches '{self.require}'")

    def check_machine(self, folder: Path, exit_code: int) -> None:
        """Raise `Killed` if the way that a run ended says nothing about its inputs."""
        if exit_code not in self.exit_codes and is_kill(exit_code):
            raise Killed(f"the solver {ending(exit_code)}")
        for crash in self._crashes(folder):
            if is_kill(crash.status):
                raise Killed(described(crash).partition("\n")[0])

    def _crashes(self, folder: Path) -> list[Note]:
        notes = read_notes(folder)
        if untraced_message(notes):
            notes += _told_by_shells(folder)
        return [note for note in self.crashes(notes) if note.status not in self.exit_codes]

    def _search(self, folder: Path, pattern: str) -> str | None:
        """Return the log and the line of the first match. A log of any size is read in blocks."""
        for name in self.logs:
            try:
                path = locate_file(folder, name)
            except Unreadable:
                continue
            with open_text(path) as file:
                while block := file.read(_BLOCK) + file.readline(_BLOCK):
                    if match := re.search(pattern, block, re.MULTILINE):
                        start = max(block.rfind("\n", 0, match.start()) + 1, match.start() - 100)
                        line = block[start : start + 200].partition("\n")[0]
                        return f"{name}: {line.strip()}"
        return None


def awaited(programs: Collection[str]) -> str:
    """Name what a command has left going, and say how not to wait for it."""
    names = ", ".join(f"'{name}'" for name in programs)
    return f"{names}. If that is meant to outlive the run, list it under `simulator.helpers`."


def _told_by_shells(folder: Path) -> list[Note]:
    """With no tracer, go by what most shells print when a program is ended by a signal."""
    said = _tail(folder / "stderr")
    return [
        Note(128 + number, Role.CRASHED, "a program")
        for number in _FATAL
        if re.search(rf"^(.*: line \d+: +\d+ )?{signal.strsignal(number)}\b", said, re.MULTILINE)
    ]


def _tail(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 2000))
        return "\n".join(file.read().decode(errors="replace").rstrip().splitlines()[-12:])


def last_lines(folder: Path) -> str:
    """Return the end of what the solver printed."""
    tails = {name: _tail(folder / name) for name in ("stdout", "stderr")}
    return "\n".join(f"[{name}]\n{tail}" for name, tail in tails.items() if tail)
