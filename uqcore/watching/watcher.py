"""Making the run in a folder, and watching it until every process that it started has ended."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from . import kernel, procfs
from .endings import Judge
from .notes import EXIT_STATUS, NOTES, SCRIPT, WAITING, WATCHED, Note, Role, write_notes
from .programs import program_of
from .tracer import Child, Untraceable

LONGEST_IDLE = 600.0
"""The seconds for which what a command has left may do nothing."""
NAMES = "uqflow-watch.json"
"""In an exported folder: the fields of its `Judge`."""
_IDLE_SHARE = 0.01  # of a core: a heartbeat, or a loop that sleeps, takes less
_LONGEST_LOOK = 2.0  # seconds between looks at what is left; a longer gap was a suspension
_GRACE = 2.0  # for a helper to give back its licence


class Watcher:
    """Takes over a process that has no other children, and no threads."""

    def __init__(self, folder: Path, judge: Judge, longest_idle: float = LONGEST_IDLE) -> None:
        self._folder, self._judge, self._longest_idle = folder, judge, longest_idle
        self._has_children = False
        self.started: set[str] = set()
        """The words by which the run started programs."""

    def run(self, untraced: str = "") -> int:
        """Make the run, write its notes and return its exit code. `untraced` is a reason."""
        for name in (EXIT_STATUS, NOTES):
            (self._folder / name).unlink(missing_ok=True)
        # Whoever ends the run signals the solver too, which needs its tracer to hear of that.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        kernel.adopt_orphans()
        self._shell = shell = self._start(untraced)
        self._has_children = True
        try:
            while shell.code is None:
                self._attend(_LONGEST_LOOK)
            notes = self._wait_for_the_rest() + shell.take_notes()
        finally:
            self._end_the_rest()
        self.started = shell.take_started()
        if shell.untraced:
            notes.append(Note(0, Role.UNTRACED, shell.untraced))
        write_notes(self._folder, notes)
        (self._folder / EXIT_STATUS).write_text(f"{shell.code}\n")
        return shell.code

    def _start(self, untraced: str) -> Child:
        waiting, ready = os.pipe()
        if not (pid := os.fork()):
            try:
                os.close(ready)
                if os.read(waiting, 1):
                    kernel.report_calls()
                signal.pthread_sigmask(signal.SIG_SETMASK, [])
                for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
                    signal.signal(number, signal.SIG_DFL)
                os.execv("/bin/sh", ["/bin/sh", str(self._folder.absolute() / SCRIPT), WATCHED])
            finally:
                os._exit(126)
        shell = Child(pid, self._judge, untraced)
        os.write(ready, b"." if shell.tracer else b"")
        os.close(ready)
        os.close(waiting)
        return shell

    def _attend(self, seconds: float) -> None:
        """Deal with what the run's processes do, for some time or until there is news."""
        if self._has_children:
            signal.sigtimedwait([signal.SIGCHLD], seconds)
        if not kernel.reap(self._shell.hear):
            self._has_children = False
        self._shell.check()

    def _wait_for_the_rest(self) -> list[Note]:
        """Wait until only helpers are left, or return a note on each process that stays idle."""
        idle, cpu_before, written_before, said = 0.0, 0.0, -1, ""
        pause, began = 0.02, time.monotonic()
        while self._has_children and (left := self._awaited() or self._awaited()):
            cpu = sum(process.cpu_seconds for process in left)
            written = sum(int(procfs.fields(each.pid, "io").get("wchar", 0)) for each in left)
            has_worked = abs(cpu - cpu_before) > _IDLE_SHARE * self._longest_idle
            if has_worked or written != written_before:
                idle, cpu_before, written_before = 0.0, cpu, written
            pids = {process.pid for process in left}
            names = sorted({self._name(each.pid) for each in left if each.parent not in pids})
            if idle > self._longest_idle:
                return [Note(0, Role.IDLE, name) for name in names]
            if (text := "\n".join(names)) != said:
                (self._folder / WAITING).write_text(said := text, encoding="utf-8")
            while self._has_children and (rest := began + pause - time.monotonic()) > 0:
                self._attend(rest)
            idle += min(time.monotonic() - began, _LONGEST_LOOK)
            pause, began = min(2 * pause, _LONGEST_LOOK), time.monotonic()
        return []

    def _name(self, pid: int) -> str:
        if self._shell.tracer and pid in self._shell.tracer.living:
            return self._shell.tracer.living[pid].label
        return program_of(procfs.arguments(pid))

    def _awaited(self) -> list[procfs.Living]:
        """Return the living, less the helpers and what they have started.

        One look can miss a process that forks and ends during it, so an empty one is repeated.
        """
        traced = self._shell.tracer.living if self._shell.tracer else {}
        spared, awaited = set(), []
        for process in procfs.descendants():
            ancestors = list(traced[process.pid].lineage())[1:] if process.pid in traced else []
            abandoned = any(each.dismissed and each.status is not None for each in ancestors)
            is_helper = self._name(process.pid) in self._judge.helpers
            if abandoned or is_helper or process.parent in spared:
                spared.add(process.pid)
            else:
                awaited.append(process)
        return awaited

    def _signal_the_rest(self, number: int) -> None:
        for process in procfs.descendants():
            with suppress(OSError):
                os.kill(process.pid, number)

    def _end_the_rest(self) -> None:
        tracer = self._shell.tracer
        is_held = tracer and tracer.obstacle  # and so cannot answer a request
        for number in (signal.SIGKILL if is_held else signal.SIGTERM, signal.SIGKILL):
            if self._has_children:
                self._signal_the_rest(number)
            deadline = time.monotonic() + _GRACE
            while self._has_children and (rest := deadline - time.monotonic()) > 0:
                with suppress(Untraceable):
                    self._attend(rest)
        (self._folder / WAITING).unlink(missing_ok=True)


def exported() -> None:
    """Make the run of an exported folder, which is the working directory."""
    watcher = Watcher(Path(), Judge(**json.loads(Path(NAMES).read_bytes())))
    try:
        code = watcher.run()
    except Untraceable as obstacle:
        code = watcher.run(str(obstacle))
    sys.exit(code if code >= 0 else 128 - code)
