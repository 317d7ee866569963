"""What the crash of a program means for the run that started it."""

import signal
from collections.abc import Sequence

from uqcore.settings import Settings
from uqcore.watching.notes import TIMED_OUT, Note, Role

KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
"""The signals that say nothing about a run's inputs."""
UNTRACED = "It could not be traced"
"""How the message of a good run starts, if a crash in it might have gone unseen."""


class CrashRule(Settings):
    """Which programs of a run may crash."""

    may_crash: list[str] | bool = False
    """The programs whose crash a script recovers from on purpose, or `true` for any."""

    def crashes(self, notes: Sequence[Note]) -> list[Note]:
        """Return the endings that spoil a run."""
        if self.may_crash is True:
            return []
        allowed = {name.rpartition("/")[2] for name in self.may_crash or ()}
        spoiling = (note for note in notes if note.role in (Role.CRASHED, Role.UNHEARD))
        return [note for note in spoiling if note.program not in allowed]


def is_kill(exit_code: int) -> bool:
    return -exit_code in KILLS or exit_code - 128 in KILLS  # the second is a shell's report


def ending(exit_code: int) -> str:
    names = {int(known): known.name for known in signal.Signals}
    if -exit_code in names:
        return f"was ended by {names[-exit_code]}"
    cause = f" ({names[exit_code - 128]})" if exit_code - 128 in names else ""
    return f"exited with status {exit_code}{cause}"


def described(crash: Note) -> str:
    """Say what happened, and on a second line how to allow it."""
    how = ending(128 - crash.status if crash.role is Role.CRASHED else crash.status)
    if crash.role is Role.CRASHED and crash.status == TIMED_OUT:
        how = "was cut short by `timeout` or a watchdog"
    remedy = "If a script recovers from that on purpose, name it under `success.may_crash`."
    if crash.role is Role.UNHEARD:
        remedy = f"If that status is harmless, add it to `success.exit_codes`. {remedy}"
    return f"'{crash.program}' {how}\n{remedy}"


def untraced_message(notes: Sequence[Note]) -> str:
    return next((f"{UNTRACED}: {note.program}" for note in notes if note.role is Role.UNTRACED), "")
