"""Following every process of a run with ptrace(2), as `strace -f` does.

A shell tells only of the last part of a pipeline, and a script may ignore even that. A tracer hears
of each ending first. Processes stop for it only as they start, end or get a signal, so a solver
computes at full speed, and no script is read or changed.
"""

from __future__ import annotations

import os
import signal
from collections import deque
from contextlib import suppress

from . import kernel, procfs
from .endings import Judge, Process
from .kernel import Call, Event
from .notes import Note
from .programs import base_name, program_of

_SUSPENDS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_REMEMBERED = 1000  # ended processes: `kill` may be gone before its signal arrives
_MOST_NOTES = 100  # the first is the reason for the failure, and a loop can crash without end


class Untraceable(Exception):
    """The run was ended, as it needs something that a traced process cannot have."""


class Child:
    """A fork that has yet to start anything. Given a judge, it is traced if it can be."""

    def __init__(self, pid: int, judge: Judge | None, untraced: str) -> None:
        self.pid, self.untraced = pid, untraced
        """The reason not to trace it, if there is one."""
        self.code: int | None = None
        self.tracer: Tracer | None = None
        if judge and not untraced:
            try:
                kernel.seize(pid)
                self.tracer = Tracer(pid, judge)
            except OSError as error:
                self.untraced = f"this machine forbids it ({error.strerror})"

    def hear(self, thread: int, status: int) -> None:
        """Take one answer of `os.waitpid`."""
        if self.tracer:
            self.tracer.handle(thread, status)
        if thread == self.pid and self.code is None and not os.WIFSTOPPED(status):
            self.code = os.waitstatus_to_exitcode(status)

    def check(self) -> None:
        if self.tracer and self.tracer.obstacle:
            raise Untraceable(self.tracer.obstacle)

    def take_notes(self) -> list[Note]:
        """Return what has spoilt the run since the last call."""
        if not self.tracer:
            return []
        notes, self.tracer.notes = self.tracer.notes, []
        return notes

    def take_started(self) -> set[str]:
        """Return the words by which programs were started since the last call."""
        if not self.tracer:
            return set()
        started, self.tracer.started = self.tracer.started, set()
        return started


class Tracer:
    """Its owner waits for children, and hands it every answer."""

    def __init__(self, pid: int, judge: Judge) -> None:
        self.root = Process(pid, None, output="")
        self.living = {pid: self.root}
        self.obstacle = ""
        """Why the run cannot work while it is traced. It is then held where it is."""
        self.started: set[str] = set()
        """The words by which programs, and the scripts of interpreters, were started."""
        self._judge, self.notes = judge, list[Note]()
        self._threads = {pid: self.root}
        self._early: set[int] = set()
        """The threads that were heard from before the fork that made them."""
        self._ended: deque[Process] = deque(maxlen=_REMEMBERED)
        self._failed: dict[Process, list[Process]] = {}
        """By their parent, those that ended before their reader was known."""

    def handle(self, thread: int, status: int) -> None:
        """Deal with one answer of `os.waitpid`, and let the thread go on."""
        if not os.WIFSTOPPED(status):
            self._bury(thread, os.waitstatus_to_exitcode(status))
            return
        event, number = status >> 16, os.WSTOPSIG(status)
        if thread not in self._threads:
            self._early.add(thread)
            self._meet(thread)
        with suppress(ProcessLookupError):  # it was killed meanwhile
            self._note(thread, event, number)
            if event == Event.STOP and number in _SUSPENDS:
                kernel.stay_suspended(thread)
            elif not (self.obstacle and event in (Event.EXEC, Event.SECCOMP)):
                kernel.resume(thread, number if event == Event.SIGNAL else 0)

    def _note(self, thread: int, event: int, number: int) -> None:
        process = self._threads[thread]
        if event in (Event.FORK, Event.VFORK, Event.CLONE):
            if (child := kernel.event_detail(thread)) in self._early:
                self._early.remove(child)
            else:
                self._meet(child)
        elif event == Event.EXEC:
            if (former := kernel.event_detail(thread)) != thread:
                self._threads.pop(former, None)
            self._identify(process)
        elif event == Event.EXIT and thread == process.pid:
            self._look_at_pipes(process)
        elif event == Event.SIGNAL and number != signal.SIGCHLD:
            process.receive(number, self._find(kernel.sender(thread)))
        elif event == Event.SECCOMP:
            self._note_call(process, thread, kernel.event_detail(thread))

    def _meet(self, thread: int) -> None:
        status = procfs.fields(thread)
        if (pid := int(status.get("Tgid", thread))) not in self.living:
            parent = self.living.get(int(status.get("PPid", 0)), self.root)
            inner_pid = int(status.get("NSpid", str(pid)).split()[-1])
            self.living[pid] = Process(pid, parent, parent.program, inner_pid=inner_pid)
        self._threads[thread] = self.living[pid]

    def _identify(self, process: Process) -> None:
        process.arguments = procfs.arguments(process.pid)
        process.program = program_of(process.arguments, (process.parent or process).program)
        first, *rest = process.arguments
        self.started |= {first, *(word for word in rest if base_name(word) == process.program)}
        for each in process.lineage():
            each.ran.add(process.program)
        self._look_at_pipes(process)
        if procfs.is_privileged(process.pid):
            self.obstacle = f"'{process.program}' needs privileges that a traced program is denied"

    def _look_at_pipes(self, process: Process) -> None:
        """Once: as a program starts, since it may close them, or else as a subshell ends."""
        if process.output is not None or not (parent := process.parent):
            return
        output = procfs.pipe(process.pid, 1)  # after `exec > >(tee log)`, all share the script's
        process.output = output if output and output != procfs.pipe(parent.pid, 1) else ""
        if pipe := procfs.pipe(process.pid, 0):
            parent.readers.add(pipe)
            for feeder in self._failed.pop(parent, []):
                self._judge_ending(feeder)

    def _find(self, pid: int | None) -> Process | None:
        """Return the run's process of this id, which may be its id inside a container."""
        if pid is None:
            return None
        known = (*self.living.values(), *reversed(self._ended))
        return next((each for each in known if pid in (each.pid, each.inner_pid)), None)

    def _note_call(self, process: Process, thread: int, call: int) -> None:
        if call == Call.TRACE:
            self.obstacle = f"'{process.program}' traces processes itself, as a debugger does"
            return
        if (target := procfs.first_argument(thread)) is None:
            return
        if call == Call.KILL_BY_DESCRIPTOR:
            target = int(procfs.fields(thread, f"fdinfo/{target}").get("Pid", process.pid))
        victims = [self._find(target)]
        if target <= 0:  # a process group, and 0 is the sender's own
            group = str(-target) if target else _group_of(process)
            victims = [each for each in self.living.values() if _group_of(each) == group]
        for victim in filter(None, victims):
            victim.receive(signal.SIGKILL, process)

    def _bury(self, thread: int, code: int) -> None:
        if self._threads.pop(thread, None) and (process := self.living.pop(thread, None)):
            process.end(code)
            self._failed.pop(process, None)
            self._ended.append(process)
            self._judge_ending(process)

    def _judge_ending(self, process: Process) -> None:
        if not process.parent:  # whose own status is known without a tracer
            return
        if note := self._judge.note_on(process):
            self.notes = [*self.notes, note][:_MOST_NOTES]
        elif process.status and process.output and process.output not in process.parent.readers:
            waiting = self._failed.get(process.parent, [])
            self._failed[process.parent] = [*waiting, process][-_MOST_NOTES:]


def _group_of(process: Process) -> str:
    return procfs.fields(process.pid).get("NSpgid", "0").split()[-1]
