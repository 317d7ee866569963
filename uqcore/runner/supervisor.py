"""The detached process that claims a batch, watches its runs and records each one itself.

It outlives the worker that started it and the driver that asked for it, so a running solver
finishes and is recorded even if both are killed.
"""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from uqcore.runner.attempts import attempt_folder, promote
from uqcore.runner.batch import Batch, Order
from uqcore.runner.isolation import Sandbox
from uqcore.runner.processes import adopt_orphans
from uqcore.simulators.base import DiskFull, Interrupted, Killed, Outcome, Run
from uqcore.simulators.command.success import last_lines
from uqcore.simulators.outputs import judge
from uqcore.store import receipts
from uqcore.store.data_files import without_data
from uqcore.store.folder import STOP
from uqcore.store.journals import Ending, JournalWriter
from uqcore.store.records import Record

_POLL = 0.2
_LONGEST_BATCH = 2.0  # seconds; runs that turn out slow go back to be shared among the workers
_LONGEST_WAIT_FOR_DISK = 3600.0


class _Stopped(Exception):
    pass


def supervise(batch: Batch, abandoned: Callable[[], bool]) -> None:
    """Make a batch's runs, unless it was started before. `abandoned` says if the worker is gone."""
    try:
        journal = JournalWriter(batch.journal, [order.point.key for order in batch.orders])
    except FileExistsError:
        return
    adopt_orphans()
    try:
        _Supervisor(batch, journal, abandoned).work()
    except _Stopped:
        journal.close("stopped")
    except DiskFull as full:
        journal.close("full", str(full))
    except Interrupted as interruption:
        ending: Ending = "killed" if isinstance(interruption, Killed) else "interrupted"
        journal.close(ending, str(interruption))
    except Exception as error:
        journal.close("error", str(error) or repr(error))
    else:
        journal.close("done")


class _Supervisor:
    def __init__(self, batch: Batch, journal: JournalWriter, abandoned: Callable[[], bool]) -> None:
        self.batch, self.setup, self.journal = batch, batch.setup, journal
        self.abandoned = abandoned
        self.terminated = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))

    def work(self) -> None:
        setup, folder = self.setup, self.setup.folder
        # The claim is on the disk before the turn is read, and a new dispatcher takes its turn
        # before it reads the claims: whichever comes second sees the other.
        if folder.turn != self.batch.turn:
            raise _Stopped
        if setup.simulator.definition() != without_data(setup.definition):
            raise RuntimeError("the simulator's files changed while the study was running")
        runs = [
            Run(
                o.point.inputs, o.point.seed, o.number, attempt_folder(setup, o, self.batch.journal)
            )
            for o in self.batch.orders
        ]
        began, made = time.monotonic(), 0
        while made < len(runs):
            sandbox = Sandbox(setup, runs, made, folder.log(runs[made].folder.stem))
            try:
                while sandbox.usable and made < len(runs):
                    self.make(sandbox, self.batch.orders[made], runs[made])
                    made += 1
                    if time.monotonic() - began > _LONGEST_BATCH or self.abandoned():
                        return
            finally:
                sandbox.close()

    def make(self, sandbox: Sandbox, order: Order, run: Run) -> None:
        setup, timeout, start = self.setup, self.setup.simulator.timeout, time.monotonic()
        sandbox.start()
        while (outcome := sandbox.wait(_POLL)) is None:
            self.keep_watch()
            if timeout and time.monotonic() - start > timeout:
                message = f"not done after {timeout:g} s\n{last_lines(run.folder)}".strip()
                outcome, sandbox.usable = Outcome("timeout", message), False
                break
        seconds = time.monotonic() - start
        status = judge(outcome, setup.outputs).status
        if status == "failed" and seconds > _POLL:
            # A scheduler that ends a job signals its processes in no set order.
            time.sleep(_POLL)
            self.keep_watch()
        if status == "timeout" and timeout:
            seconds = timeout
        reading = None if status == "timeout" else setup.reading
        if status == "timeout":
            sandbox.close()  # or the solver would go on writing to a folder that is moving
        promote(run.folder)
        outcome = replace(
            outcome, message=outcome.message.replace(run.folder.name, run.folder.stem)
        )
        self.save(
            Record(
                order.point, setup.version, order.revision, outcome, status, seconds,
                order.number, reading,
            )
        )  # fmt: skip
        with suppress(OSError):
            setup.simulator.tidy(replace(run, folder=run.folder.with_suffix("")), status)

    def save(self, record: Record) -> None:
        """Write a record. If the disk is full, wait for room as long as a new run would take."""
        deadline = time.monotonic() + min(record.seconds, _LONGEST_WAIT_FOR_DISK)
        while True:
            try:
                self.journal.append(record.encode())
                return receipts.leave(self.setup.folder, record)
            except OSError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_POLL)
                self.keep_watch()

    def keep_watch(self) -> None:
        with suppress(OSError):  # a file server that stutters is no reason to end a run
            self.journal.beat()
            self.terminated |= self.setup.folder.turn == STOP
        if self.terminated:
            raise _Stopped
