"""The forked process in which a simulator runs, so that a crash or a leak stays there.

One that has made no run can be given builds. It then never makes a run itself, but forks a copy for
each, so that they all have the model and none has what another did to it.
"""

import faulthandler
import gc
import os
import pickle
import random
import resource
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from uqcore.runner.batch import Setup
from uqcore.runner.worker.guard import Guard
from uqcore.runner.worker.processes import ENDING_SIGNALS, die_with, end_descendants
from uqcore.simulators.base import Interrupted, Killed, Outcome, Run
from uqcore.simulators.crashes import KILLS, UNTRACED, described, is_kill
from uqcore.simulators.python.caches import Build, take_builds
from uqcore.status import Status
from uqcore.watching import kernel
from uqcore.watching.endings import Judge
from uqcore.watching.tracer import Child, Untraceable

_LEAK = 2**28 // (1 if sys.platform == "darwin" else 1024)  # 256 MB, in units of ru_maxrss
_MOST_SIGNALS = 4096  # that are taken from their pipe at once


class _Answer(NamedTuple):
    result: Outcome | Interrupted | Untraceable
    usable: bool
    started_programs: bool
    builds: Sequence[Build]
    software: dict[str, str]
    """Empty, unless the run has imported something."""


class Sandbox:
    """A child that makes one run each time it is given one."""

    def __init__(self, setup: Setup, untraced: str, log: Path) -> None:
        self.usable = True
        self.held: list[Build] = []
        """The builds that it has been given."""
        self.is_pristine = True
        """Whether it has made no run itself, and so may be given a build."""
        self.built: Sequence[Build] = ()
        """The builds that the latest run had to make."""
        self.software: dict[str, str] = {}
        """What its runs have loaded."""
        self.started: set[str] = set()
        """The words by which its runs have started programs, until the supervisor takes them."""
        self.started_programs = True
        """Whether the latest run may have."""
        self._log, self._idle, self._rule = log, False, setup.simulator.success
        self._pipe, theirs = Pipe()
        watched, self._lifeline = os.pipe()
        self._news = select.poll()
        self._news.register(self._pipe, select.POLLIN)
        self._news.register(_signals(), select.POLLIN)
        if not (pid := os.fork()):
            try:
                self._pipe.close()
                os.close(self._lifeline)
                _isolate(watched, log)
                if theirs.recv_bytes():
                    kernel.report_calls()
                _serve(setup, theirs)
            finally:
                os._exit(1)
        theirs.close()
        os.close(watched)
        if setup.simulator.watches_itself:
            self._child = Child(pid, None, "")
        else:
            self._child = Child(pid, Judge(), untraced)
        self._pipe.send_bytes(b"traced" if self._child.tracer else b"")

    def start(self, task: Run | Build) -> None:
        if isinstance(task, Build):
            self.held.append(task)
        self.is_pristine &= bool(self.held)
        self._idle, self.started_programs, self.built = False, True, ()
        with suppress(BrokenPipeError):  # it was killed while idle, which `wait` will find
            self._pipe.send(task)

    def wait(self, seconds: float) -> Outcome | None:
        """Return the run's outcome, or None if it has not ended in time; or raise `Interrupted`."""
        deadline = time.monotonic() + seconds
        while self._child.code is None and (rest := deadline - time.monotonic()) > 0:
            ready = dict(self._news.poll(1000 * rest))
            if _signals() in ready:
                os.read(_signals(), _MOST_SIGNALS)
                kernel.reap(self._child.hear)
            self._child.check()
            if self._pipe.fileno() in ready and (outcome := self._answer()):
                return outcome
        return None if self._child.code is None else self._crash(self._child.code)

    def _answer(self) -> Outcome | None:
        try:
            result, self.usable, self.started_programs, self.built, loaded = self._pipe.recv()
        except (EOFError, OSError):  # the child is dying, and its status will follow
            self._news.unregister(self._pipe)
            return None
        self._idle = True
        self.software |= loaded
        if isinstance(result, Exception):
            raise result
        self.started |= {*result.started, *self._child.take_started()}
        for crash in self._rule.crashes(self._child.take_notes()):
            self.usable = False
            if is_kill(crash.status):
                raise Killed(described(crash).partition("\n")[0])
            if result.status == Status.OK:
                return Outcome(Status.FAILED, described(crash))
        if self._child.untraced and result.status == Status.OK and self.started_programs:
            return replace(result, message=f"{UNTRACED}: {self._child.untraced}")
        return result

    def _crash(self, code: int) -> Outcome:
        self.usable = False
        if -code in KILLS:
            raise Killed(f"the simulator was killed by {signal.Signals(-code).name}")
        how = f"exited with status {code}" if code >= 0 else f"crashed: {signal.strsignal(-code)}"
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - 2000))
            last_words = file.read().decode(errors="replace")
        return Outcome(Status.FAILED, f"the simulator {how}\n{last_words}".strip())

    def close(self) -> None:
        """End the child and everything that it started."""
        if self._pipe.closed:
            return
        self.usable = False
        # It is usually the only one, which spares a search. On Linux, its orphans come to us.
        if self._idle and self._child.code is None and sys.platform == "linux":
            os.kill(self._child.pid, signal.SIGKILL)
            while self._child.code is None:
                self._child.hear(*os.waitpid(-1, kernel.ALL_CHILDREN))
        end_descendants(self._child.hear)
        self._pipe.close()
        os.close(self._lifeline)
        if self._log.exists() and not self._log.stat().st_size:
            self._log.unlink()


@cache
def _signals() -> int:
    """Return a descriptor that is readable after a signal, such as that of a child's news."""
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(told, warn_on_full_buffer=False)
    return heard


@cache
def unseeded_generators() -> list[np.random.BitGenerator]:
    """Return the generators that the user's imports and builds seeded from the operating system."""
    return _unseeded()


def _unseeded() -> list[np.random.BitGenerator]:
    """Search the objects that were made since the last `gc.freeze`."""
    found = (item for item in gc.get_objects() if issubclass(type(item), np.random.BitGenerator))
    seeds = ((item, getattr(item.seed_seq, "entropy", None)) for item in found)
    return [item for item, seed in seeds if isinstance(seed, int) and seed > 2**64]


def _isolate(lifeline: int, log: Path) -> None:
    os.setpgrp()
    die_with(lifeline)
    signal.set_wakeup_fd(-1)
    for number in (*ENDING_SIGNALS, signal.SIGALRM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable()
    _reseed()


def _reseed() -> None:
    for generator in unseeded_generators():  # or every fork would draw the same numbers
        generator.state = type(generator)().state


def _serve(setup: Setup, pipe: Connection) -> None:
    """Make runs until ended, as an exit right after an answer can look like a crash."""
    limit = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + _LEAK
    guard, task = Guard(setup), pipe.recv()
    if isinstance(task, Build):
        _serve_from_copies(setup, guard, pipe, task)
    while True:
        answer = _make(setup, guard, task)
        usable = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < limit
        usable &= not (setup.simulator.fresh_process or answer.builds)
        pipe.send(answer._replace(usable=usable))
        task = pipe.recv()


def _serve_from_copies(setup: Setup, guard: Guard, pipe: Connection, task: Run | Build) -> NoReturn:
    kernel.adopt_orphans()
    while True:
        if isinstance(task, Build):
            answer = _make(setup, guard, task)
            unseeded_generators().extend(_unseeded())
            gc.freeze()  # or each copy's collector would write to every page, and so copy it
            pipe.send(answer)
        else:
            pipe.send_bytes(_make_in_copy(setup, task))
        task = pipe.recv()


def _make_in_copy(setup: Setup, run: Run) -> bytes:
    with tempfile.TemporaryFile() as file:
        if not (pid := os.fork()):
            _reseed()
            pickle.dump(_make(setup, Guard(setup), run), file)  # whose thread no fork has
            file.flush()
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if code or not file.tell():
            _end_alike(code)
        end_descendants(lambda *_: None)
        file.seek(0)
        return file.read()


def _end_alike(code: int) -> NoReturn:
    """End as a copy has, which is how the supervisor learns of its crash."""
    if code < 0:
        faulthandler.disable()
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _make(setup: Setup, guard: Guard, task: Run | Build) -> _Answer:
    if isinstance(task, Run) and setup.simulator.stochastic:
        random.seed(task.seed)
        np.random.seed(task.seed)  # noqa: NPY002
    children, modules = resource.getrusage(resource.RUSAGE_CHILDREN), len(sys.modules)
    result: Outcome | Interrupted | Untraceable
    try:
        result = guard.execute(task) if isinstance(task, Run) else guard.build(task)
    except (Interrupted, Untraceable) as interruption:
        result = interruption
    except BaseException as error:
        result = Outcome(
            Status.FAILED, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
        )
    started_programs = resource.getrusage(resource.RUSAGE_CHILDREN) != children
    software = setup.simulator.software(()) if len(sys.modules) != modules else {}
    return _Answer(result, True, started_programs, take_builds(), software)
