"""When a solver's run counts as a success, and what it last said when it does not."""

import os
import re
import signal
from pathlib import Path

from uqcore.settings import Settings
from uqcore.simulators.base import KILLS, Killed
from uqcore.simulators.command.parsers import locate_file
from uqcore.simulators.command.shell.parts import CrashedPart, crashed_parts
from uqcore.simulators.outputs import Pattern, RunFile, Unreadable
from uqcore.simulators.tables.reader import open_text

_BLOCK = 1_000_000
_CANNOT_START = (126, 127)


class Success(Settings):
    """The rule that a run must meet, besides giving every output."""

    exit_codes: list[int] = [0]
    """The exit statuses of a good run, and of a program of it that writes into a pipe."""
    require: Pattern | None = None
    """A regular expression that one of the logs must match."""
    forbid: Pattern | None = r"\bDIVERGED\b"
    """A regular expression that none of the logs may match."""
    logs: list[RunFile] = ["stdout", "stderr"]
    """The files that are searched."""

    def check(self, folder: Path, exit_code: int) -> None:
        """Raise `Unreadable` with the reason if the run in this folder breaks the rule."""
        if exit_code not in self.exit_codes:
            said = _tail(folder / "stderr").rpartition("\n")[2]
            if exit_code in _CANNOT_START and said:
                raise Unreadable(f"a program could not be started: {said.rpartition('.sh: ')[2]}")
            raise Unreadable(f"the solver {_ending(exit_code)}")
        for part in self._crashes(folder):
            raise Unreadable(f"'{part.program}' {_ending(part.status)}")
        if self.forbid and (line := self._search(folder, self.forbid)):
            raise Unreadable(f"the solver reported in {line}")
        if self.require and not self._search(folder, self.require):
            raise Unreadable(f"nothing in {' or '.join(self.logs)} matches '{self.require}'")

    def check_machine(self, folder: Path, exit_code: int) -> None:
        """Raise `Killed` if the way that a run ended says nothing about its inputs."""
        endings = {exit_code: "the solver"} if exit_code not in self.exit_codes else {}
        endings = {part.status: f"'{part.program}'" for part in self._crashes(folder)} | endings
        for status, who in endings.items():
            if -status in KILLS or status - 128 in KILLS:  # the second is a shell's report
                raise Killed(f"{who} {_ending(status)}")

    def _crashes(self, folder: Path) -> list[CrashedPart]:
        return [part for part in crashed_parts(folder) if part.status not in self.exit_codes]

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


def _ending(exit_code: int) -> str:
    names = {int(known): known.name for known in signal.Signals}
    if -exit_code in names:
        return f"was ended by {names[-exit_code]}"
    cause = f" ({names[exit_code - 128]})" if exit_code - 128 in names else ""
    return f"exited with status {exit_code}{cause}"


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
