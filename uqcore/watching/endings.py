"""Which ending of a process spoils its run: a crash does, and a helper's dismissal does not."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from signal import Signals

from .notes import SCRIPT, TIMED_OUT, Note, Role
from .programs import PROBES, base_name, is_probe

FAULTS = {Signals.SIGSEGV, Signals.SIGBUS, Signals.SIGFPE, Signals.SIGILL}
_CRASHES = {*FAULTS, Signals.SIGABRT, Signals.SIGSYS, Signals.SIGTRAP}
_REQUESTS_TO_END = {Signals.SIGTERM, Signals.SIGKILL, Signals.SIGINT, Signals.SIGHUP}
# How `srun`, `ssh` or `docker` tells of a crash that no tracer here can see.
_RELAYED = {128 + number for number in (*_CRASHES, Signals.SIGKILL)}
_FAULT_BY_DESIGN = ("java", "julia", "node", "mono", "dotnet")  # as for a null pointer


@dataclass(eq=False)
class Process:
    """What is known of one process of a run."""

    pid: int
    parent: Process | None
    """The process that started it, even once that has ended."""
    program: str = ""
    arguments: list[str] = field(default_factory=list)
    """Empty in a subshell, which has started no program."""
    inner_pid: int | None = None
    """Its id as its own container counts."""
    ran: set[str] = field(default_factory=set)
    """The programs that it and its descendants have started."""
    output: str | None = None
    """The pipe of its own that it writes to, "" if it has none, or None before a look."""
    readers: set[str] = field(default_factory=set)
    """The pipes from which its children read."""
    sent: set[int] = field(default_factory=set)
    """The signals with which its script has tried to end it."""
    timer: Process | None = None
    """The `timeout` or the watchdog that has told it to end."""
    hit_by: int = 0
    """The latest fault, or signal from elsewhere, that it has had."""
    lost_reader: bool = False
    status: int | None = None
    """Once it has ended: as a shell gives it."""
    signalled: bool = False
    cause: Process | None = None
    """The descendant whose status it passes on, or may yet."""

    def lineage(self) -> Iterator[Process]:
        process: Process | None = self
        while process:
            yield process
            process = process.parent

    @property
    def label(self) -> str:
        """What to call it under `helpers`. A subshell must not pass for its whole script."""
        return self.program if self.arguments else f"{self.program} &"

    @property
    def dismissed(self) -> bool:
        return not self.sent.isdisjoint(_REQUESTS_TO_END)

    def receive(self, number: int, sender: Process | None) -> None:
        """Take note of a signal. It has no `sender` if it is the kernel's, or from outside."""
        is_from_itself = sender and self in sender.lineage()
        if sender is self and self.program == "timeout":  # it signals its whole process group
            self.sent |= {number} & {Signals.SIGKILL}
        elif number == Signals.SIGPIPE:
            self.lost_reader = True
        elif sender and number not in _CRASHES and not is_from_itself:
            if number in _REQUESTS_TO_END and not self.dismissed:
                self.timer = self._timer_behind(sender)
            self.sent.add(number)
        elif number in FAULTS or (number == Signals.SIGTERM and not sender):
            self.hit_by = number

    def _timer_behind(self, sender: Process) -> Process | None:
        """A watchdog is a part of a script, beside this one, that has done nothing but wait."""
        if sender.program == "timeout":
            return None if sender.dismissed else sender
        ancestors = set(self.lineage())
        beside = [each for each in sender.lineage() if each not in ancestors]
        has_only_waited = beside and "sleep" in beside[-1].ran and beside[-1].ran <= PROBES
        return beside[-1] if has_only_waited else None

    def end(self, code: int) -> None:
        """Take note of its exit code, which is negative for a signal."""
        self.status, self.signalled = (128 - code, True) if code < 0 else (code, False)
        if self.cause and (self.signalled or self.cause.status != code):
            self.cause = None
        if self.parent and self.status:
            self.parent.cause = self.cause or self


@dataclass(frozen=True)
class Judge:
    """Knows the names that the simulator's author has used."""

    own: Collection[str] = ()
    """The simulator's programs, files and scripts. A vendor's script may try others, and fail."""
    helpers: Collection[str] = ()
    exit_codes: Collection[int] = (0,)

    def note_on(self, process: Process) -> Note | None:
        """Return a note on a process that has ended, if that spoils the run."""
        status, origin = process.status or 0, process.cause or process
        if process.program in self.helpers:
            return None
        if process.timer and self._was_cut_short(process, process.timer):
            return Note(TIMED_OUT, Role.CRASHED, process.program)
        if any(each.dismissed for each in process.lineage()):
            return None
        if process.signalled:
            harmless = status - 128 in (Signals.SIGPIPE, *process.sent)
            return None if harmless else Note(status, Role.CRASHED, process.program)
        if self._has_caught_its_end(process):
            return Note(128 + process.hit_by, Role.CRASHED, process.program)
        if not status or origin.signalled or origin.lost_reader or origin.hit_by:
            return None
        if status in _RELAYED and self._is_solver(process):
            return Note(status, Role.CRASHED, process.program)
        failed = process if process.arguments else process.cause
        if failed and _is_unheard(process) and self._is_solver(failed):
            return Note(status, Role.UNHEARD, failed.program)
        return None

    def _was_cut_short(self, process: Process, timer: Process) -> bool:
        if timer.program == "timeout" and timer.parent and timer.parent.program == SCRIPT:
            return True
        is_work = bool(process.arguments) and not is_probe(process.program, process.arguments)
        return is_work and (self._is_own(timer) or self._is_own(process))

    def _has_caught_its_end(self, process: Process) -> bool:
        """Intel's Fortran and PETSc catch a fault, and exit with an error.

        A solver that is told from outside to end may save what it has, and exit with 0.
        """
        if process.hit_by not in FAULTS:
            return bool(process.hit_by)
        is_usual = any(base_name(word) in _FAULT_BY_DESIGN for word in process.arguments[:1])
        return not is_usual and process.status not in self.exit_codes

    def _is_solver(self, process: Process) -> bool:
        return self._is_own(process) and not is_probe(process.program, process.arguments)

    def _is_own(self, process: Process) -> bool:
        """Say whether the author's own code starts it, or it runs what the author names."""
        caller = process.parent.program if process.parent else ""
        if caller in (SCRIPT, "", "make", *self.own):  # a Python simulator has no name
            return True
        return any(base_name(word) in self.own for word in process.arguments)


def _is_unheard(process: Process) -> bool:
    """Say whether it was a part of a pipeline, or outlived its script."""
    parent = process.parent
    return bool(parent and (process.output in parent.readers or parent.status is not None))
