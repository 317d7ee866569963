"""The driver's side: keep every slot busy until each run has exactly one record.

Futures only say when to look. What happened is read from the journals, so it does not matter
if a scheduler loses a task or executes it twice.
"""

import secrets
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

from uqcore.errors import UqflowError
from uqcore.runner.attempts import attempt_folder, discard
from uqcore.runner.batch import Batch, Order, Setup
from uqcore.simulators.base import Outcome
from uqcore.simulators.outputs import judge
from uqcore.store.folder import STOP
from uqcore.store.journals import JournalReader, JournalWriter
from uqcore.store.ledger import Ledger
from uqcore.store.overview import Tally
from uqcore.store.records import Record

_BATCH_SECONDS = 0.5
_LARGEST_BATCH = 2000
_FIRST_FAILURES = 8
_MOST_LOSSES = 25
_STOP_SECONDS = 15.0


class Pool(Protocol):
    """Somewhere to call `run_batch`."""

    def slots(self) -> int:
        """Return how many batches may be under way at once."""

    def start(self, batch: Batch) -> Any:
        """Return a future, with `add_done_callback`, `done` and `result`."""


@dataclass(frozen=True)
class Progress:
    tally: Tally
    seconds_left: float | None
    longest: float
    """The seconds that the longest successful run took, or 0 before there is one."""
    failures: Sequence[Record]
    """The runs that have failed in this dispatch."""


class Cancelled(UqflowError):
    """Raised by a watcher, this ends the running solvers as Ctrl-C does."""


@dataclass
class _Flight:
    """A batch under way. One that an earlier driver left running has no future."""

    journal: JournalReader
    orders: Sequence[Order]
    future: Any = None
    started: bool = False


class Dispatcher:
    """Makes `orders`. The caller holds the study's lock."""

    def __init__(self, setup: Setup, ledger: Ledger, orders: Sequence[Order], pool: Pool) -> None:
        self.setup, self.ledger, self.orders, self.pool = setup, ledger, orders, pool
        self.turn = secrets.token_hex(8)
        self.queue: deque[Order] = deque()
        self.flights: list[_Flight] = []
        self.landed: list[JournalReader] = []
        self.wake = threading.Event()
        self.tries, self.losses = Counter[str](), Counter[str]()
        self.done = 0
        self.room = sys.maxsize
        """How many batches the disk is taken to have room for."""
        self.failures: list[Record] = []
        self.error: str | None = None
        worked = [r.seconds for r in ledger.records.values() if r.status == "ok" and r.seconds]
        self.timed, self.seconds = len(worked), sum(worked)
        self.longest = max(worked, default=0.0)
        outcomes = (judge(record.outcome, setup.outputs) for record in ledger.records.values())
        self.proven = any(outcome.status == "ok" for outcome in outcomes)

    def run(self, watch: Callable[[Progress], None]) -> None:
        """Return when every run is recorded. Ctrl-C or a cancel ends the running solvers."""
        self.setup.folder.turn = self.turn
        try:
            self._adopt()
            watch(self._progress())
            while self.flights or (self.queue and not self._halt()):
                self._launch()
                self.wake.wait(0.25)
                self.wake.clear()
                self.flights = [flight for flight in self.flights if not self._land(flight)]
                watch(self._progress())  # before a launch: the pool must know how long runs take
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, Cancelled):
                self.setup.folder.turn = ""  # running solvers finish, and are found next time
            else:
                self._stop()
            raise
        self.setup.folder.turn = ""
        self.ledger.merge(self.landed)
        watch(self._progress())
        if reason := self._halt():
            raise UqflowError(reason)

    def _adopt(self) -> None:
        """Take over the journals of earlier drivers, and queue the runs that none has claimed."""
        unclaimed = {order.point.key: order for order in self.orders}
        for journal in self.ledger.refresh():
            active = journal.active
            self.ledger.follow(journal)
            if not active:
                self.landed.append(journal)
                for key in unclaimed.keys() & journal.claims:
                    discard(attempt_folder(self.setup, unclaimed[key], journal.path))
            elif claimed := [unclaimed.pop(key) for key in journal.claims if key in unclaimed]:
                self.flights.append(_Flight(journal, claimed))
        self.queue.extend(self._settle(list(unclaimed.values())))

    def _launch(self) -> None:
        if not self.queue or self._halt():
            return
        slots = min(self.pool.slots(), self.room)
        while self.queue and len(self.flights) < slots:
            size = 1
            if self.timed:
                affordable = int(_BATCH_SECONDS * self.timed / self.seconds)
                share = -(-len(self.queue) // slots)
                size = max(1, min(affordable, share, _LARGEST_BATCH))
            orders = [self.queue.popleft() for _ in range(size)]
            path = self.setup.folder.journals / f"{secrets.token_hex(8)}.jsonl"
            future = self.pool.start(Batch(self.setup, orders, self.turn, path))
            self.flights.append(_Flight(JournalReader(path), orders, future))
            future.add_done_callback(lambda _: self.wake.set())

    def _land(self, flight: _Flight) -> bool:
        """If a batch is over, count its records and queue what is left of it."""
        journal, reason = flight.journal, ""
        if flight.future is not None:
            if not flight.future.done():
                return False
            try:
                flight.future.result()
            except UqflowError as error:
                self.error = str(error)
            except Exception as error:
                reason = repr(error)
        if not self._is_over(journal):
            return False
        self.landed.append(journal)
        if left := self._settle(flight.orders):
            self._requeue(left, journal, journal.reason or reason)
        return True

    def _is_over(self, journal: JournalReader) -> bool:
        if not journal.path.exists():
            with suppress(FileExistsError):  # claim it here, so that it can never start late
                JournalWriter(journal.path, []).close("stopped")
        self.ledger.follow(journal)
        if journal.active:
            return False
        self.ledger.follow(journal)  # its owner may have written just before it died
        return True

    def _settle(self, orders: Sequence[Order]) -> list[Order]:
        """Count the orders that have their record, and return the others."""
        left = []
        for order in orders:
            if self.ledger.revision(order.point.key) < order.revision:
                left.append(order)
            elif (record := self.ledger.records[order.point.key]).status == "ok":
                self.done, self.proven = self.done + 1, True
                self.timed, self.seconds = self.timed + 1, self.seconds + record.seconds + 1e-6
                self.longest = max(self.longest, record.seconds)
            else:
                self.failures.append(record)
        return left

    def _requeue(self, left: list[Order], journal: JournalReader, reason: str) -> None:
        first, key, ending = left[0], left[0].point.key, journal.ending
        self.tries[key] += ending in ("interrupted", "killed")
        if ending == "full":
            self._make_room(key)
        exhausted = self.tries[key] > self.setup.simulator.retries
        if not exhausted:  # the last attempt's files may show what went wrong
            discard(attempt_folder(self.setup, first, journal.path))
        if ending == "killed" and exhausted:
            outcome = Outcome(
                "failed", f"{reason} (try {self.tries[key]}); it may need more memory"
            )
            record = Record(first.point, self.setup.version, first.revision, outcome, "failed")
            self.ledger.add([replace(record, number=first.number)])
            left = self._settle(left)
        elif ending == "error" or exhausted:
            self.error = f"No more runs can be made: {reason}. Finished runs are kept."
        elif ending in ("stopped", None):
            self.losses[key] += 1
            if self.losses[key] >= _MOST_LOSSES:
                self.error = (
                    f"Run {first.number} lost its worker {_MOST_LOSSES} times ({reason}). "
                    f"Finished runs are kept. See {self.setup.folder.log('runner')}."
                )
        self.queue.extendleft(reversed(left))

    def _make_room(self, key: str) -> None:
        """Halve the runs at once. Only a run that had the disk to itself has used up a try."""
        self.tries[key] += self.setup.alone and len(self.flights) == 1
        self.room = max(1, min(self.room, len(self.flights)) // 2)
        self.setup = replace(self.setup, alone=self.room == 1)

    def _halt(self) -> str | None:
        """Return the reason, if there is one, to start no more runs."""
        first = self.orders[:_FIRST_FAILURES]
        if self.error or self.proven or not first:
            return self.error
        if any(self.ledger.revision(order.point.key) < order.revision for order in first):
            return None
        message = judge(self.ledger.records[first[0].point.key].outcome, self.setup.outputs).message
        which = f"{len(first)} runs all" if len(first) > 1 else "run"
        return (
            f"The first {which} failed, so the study has stopped. Run {first[0].number}: {message}"
        )

    def _progress(self) -> Progress:
        for flight in self.flights:
            flight.started = flight.started or flight.journal.path.exists()
        left = len(self.orders) - self.done - len(self.failures)
        running = min(left, sum(flight.started for flight in self.flights))
        tally = Tally(self.done, len(self.failures), running, left - running)
        seconds_left = None
        if self.timed and self.flights:
            rounds = (left - running / 2) / len(self.flights)
            seconds_left = max(rounds, 0.5) * self.seconds / self.timed
        return Progress(tally, seconds_left, self.longest, self.failures)

    def _stop(self) -> None:
        self.setup.folder.turn = STOP
        deadline = time.monotonic() + _STOP_SECONDS
        while self.flights and time.monotonic() < deadline:
            time.sleep(0.05)
            self.flights = [flight for flight in self.flights if not self._is_over(flight.journal)]
