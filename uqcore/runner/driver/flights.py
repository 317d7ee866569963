"""A batch under way, as the driver sees it, and the fencing off of one that has fallen silent."""

import json
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from uqcore.runner.batch import Order
from uqcore.store.files import atomic
from uqcore.store.runs import leases
from uqcore.store.runs.journals import Ending, JournalReader, JournalWriter
from uqcore.store.runs.ledger import Ledger

_LOOK_SECONDS = 1.0  # between two looks at a journal whose end no future will announce
_LONGEST_START = 900.0  # a runner first imports the simulator, maybe from a slow file system


class Flight:
    """One that an earlier driver left running has no future."""

    def __init__(self, journal: JournalReader, orders: Sequence[Order], future: Any = None) -> None:
        self.journal, self.orders, self.future = journal, orders, future
        self.started: float | None = None
        """When its journal was first seen."""
        self._pulse = leases.Pulse(journal.path)
        self._next_look = 0.0
        self._next_check = time.monotonic() + leases.HEARTBEAT

    @property
    def attended(self) -> bool:
        """Whether a worker of this driver is waiting for it."""
        return self.future is not None and not self.future.done()

    def has_landed(self, ledger: Ledger) -> bool:
        """Say whether it is over. This spares the file system, and may be called often."""
        now = time.monotonic()
        if self.attended:
            if now < self._next_check:
                return False
            self._next_check = now + leases.HEARTBEAT
            ledger.follow(self.journal)  # which may say what it is waiting for
            if self._pulse.silence() < (leases.SILENCE if self.started else _LONGEST_START):
                return False
            self.future.cancel()  # which tells the pool that the worker hangs
        elif now < self._next_look:
            return False
        else:
            self._next_look = now + _LOOK_SECONDS
        return self.is_over(ledger)

    def is_over(self, ledger: Ledger) -> bool:
        """Take in its records, and say whether there can be no more."""
        journal = self.journal
        if not journal.path.exists():
            with suppress(FileExistsError):  # claim it here, so that it can never start late
                JournalWriter(journal.path, []).close(Ending.STOPPED)
        ledger.follow(journal)
        if may_go_on(journal):
            if self._pulse.silence() < leases.SILENCE:
                return False
            self._fence()
        ledger.follow(journal)  # its owner may have written just before it died
        return True

    def _fence(self) -> None:
        """Replace the journal with a closed copy. If its owner wakes, it writes to no file."""
        whole, newline, _ = self.journal.path.read_bytes().rpartition(b"\n")
        ending = {"ending": Ending.LOST, "reason": f"it was silent for {leases.SILENCE:g} s"}
        with atomic(self.journal.path) as file:
            file.write(whole + newline + json.dumps(ending).encode() + b"\n")
        self.send(signal.SIGKILL)

    def send(self, number: signal.Signals) -> None:
        """Signal the journal's owner, if it is on this machine."""
        if self.journal.owner:
            leases.send(self.journal.owner, number)


def may_go_on(journal: JournalReader) -> bool:
    """Say whether only silence could show that a journal will not grow. No clock is trusted."""
    return not journal.ending and journal.owner is not None and not leases.is_gone(journal.owner)
