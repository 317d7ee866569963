"""Which ending of a process spoils its run: a crash does, and a helper's dismissal does not."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from signal import Signals

from .notes import SCRIPT, TIMED_OUT, Note, Role
from .programs import UTILITIES, base_name

FAULTS = {Signals.SIGSEGV, Signals.SIGBUS, Signals.SIGFPE, Signals.SIGILL}
_CRASHES = {*FAULTS, Signals.SIGABRT, Signals.SIGSYS, Signals.SIGTRAP}
_REQUESTS_TO_END = {Signals.SIGTERM, Signals.SIGKILL, Signals.SIGINT, Signals.SIGHUP}
# How `srun`, `ssh` or `docker` tells of a crash that no tracer here can see.
_RELAYED = {128 + number for number in (*_CRASHES, Signals.SIGKILL)}


@dataclass(eq=False)
class Process:
    """What is known of one process of a run."""

    pid: int
    parent: Process | None
    """The process that started it, even once that has ended."""
    program: str = ""
    arguments: list[str] = field(default_factory=list)
    """Empty in a subshell, which has started no program."""
    is_shell: bool = False
    inner_pid: int | None = None
    """Its id as its own container counts."""
    in_foreground: bool = True
    """Whether a shell waits for it, and so on up to the command."""
    output: str | None = None
    """The pipe that it writes to, "" if it has none, or None before that was looked at."""
    readers: dict[str, str] = field(default_factory=dict)
    """Its children that read from a pipe, by the pipe."""
    sent: set[int] = field(default_factory=set)
    """The signals with which its script has tried to end it."""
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
    def dismissed(self) -> bool:
        return not self.sent.isdisjoint(_REQUESTS_TO_END)

    def receive(self, number: int, sender: Process | None) -> None:
        """Take note of a signal. It has no `sender` if it is the kernel's, or from outside."""
        if number == Signals.SIGPIPE:
            self.lost_reader = True
        elif sender and number not in _CRASHES and self._is_helper_of(sender):
            self.sent.add(number)
        elif number in FAULTS or (number == Signals.SIGTERM and not sender):
            self.hit_by = number

    def _is_helper_of(self, sender: Process) -> bool:
        """A script cannot end what it is waiting for, so there the sender is a watchdog."""
        if self in sender.lineage():
            return False
        # Where it stands is known only once it has started its program.
        return not (self.in_foreground and self.arguments) or sender in self.lineage()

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

    def note_on(self, process: Process) -> Note | None:
        """Return a note on a process that has ended, if that spoils the run."""
        status, cause = process.status or 0, process.cause
        if any(each.dismissed or each.program in self.helpers for each in process.lineage()):
            return None
        if process.signalled:
            harmless = status - 128 in (Signals.SIGPIPE, *process.sent)
            return None if harmless else Note(status, Role.CRASHED, process.program)
        # Intel's Fortran and PETSc catch a fault and exit with an error; Java catches it and goes
        # on. A solver that is told from outside to end may save what it has, and exit with 0.
        if process.hit_by and (status or process.hit_by == Signals.SIGTERM):
            return Note(128 + process.hit_by, Role.CRASHED, process.program)
        origin = cause or process
        if not status or origin.signalled or origin.lost_reader or origin.hit_by:
            return None
        relayed = status in _RELAYED or (process.program, status) == ("timeout", TIMED_OUT)
        if relayed and self._is_own(process):
            return Note(status, Role.CRASHED, process.program)
        return self._hidden_error(process)

    def _hidden_error(self, process: Process) -> Note | None:
        """Return a note if a solver failed in a pipeline, or with no script left to hear of it."""
        parent, failed = process.parent, process if process.arguments else process.cause
        if parent is None or failed is None or failed.program in UTILITIES:
            return None
        reader = parent.readers.get(process.output or "")
        is_hidden = reader is not None or parent.status is not None
        if reader == "tee" or (is_hidden and self._is_own(failed)):
            return Note(process.status or 0, Role.UNHEARD, failed.program)
        return None

    def _is_own(self, process: Process) -> bool:
        """Say whether the command itself starts it, or it runs something that the author names."""
        if process.parent and process.parent.program == SCRIPT:
            return True
        return any(base_name(word) in self.own for word in process.arguments)
