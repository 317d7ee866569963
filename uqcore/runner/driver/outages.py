"""Telling an outage from the failure of some inputs, and waiting for it to end.

When runs fail in a streak, one that worked is repeated as a check run. If that fails too, the
failures say nothing about their inputs, and are withdrawn.
"""

import sys
import time

from uqcore.runner.batch import Order, Setup
from uqcore.runner.driver.flights import Flight
from uqcore.runner.driver.streaks import Streak
from uqcore.runner.lanes import Lane
from uqcore.simulators.failures import gist
from uqcore.simulators.outputs import judge
from uqcore.status import Status
from uqcore.store.runs.journals import Ending
from uqcore.store.runs.ledger import Ledger
from uqcore.store.runs.records import Record
from uqcore.wording import duration

FIRST_PAUSE = 2.0  # seconds
_GROWTH = 1.5  # so the wait overshoots an outage by at most half its length
_LONGEST_PAUSE = 600.0
_START = 10.0  # seconds that a check run may need to start


class Outages:
    """Makes the check runs, and says how many others may start, and when to give up."""

    def __init__(self, setup: Setup, streak: Streak, simulator: str, notices: list[str]) -> None:
        self._setup, self.streak = setup, streak
        self._longest = setup.simulator.outage
        self.flight: Flight | None = None
        """The check run that is under way."""
        self.ledger = Ledger(setup.folder, simulator)
        """Takes the records of check runs, which are no data."""
        self.seats, self._has_shared_seats = sys.maxsize, False
        """How many runs at once the licence is taken to allow. Each success tries one more."""
        self.notices = notices
        self.state = ""
        """Why no run is starting, for the progress line."""
        self.given_up = ""
        self._check: Order | None = None
        self._failing_seconds = 0.0
        self._began: float | None = None
        self._pause, self._next_try = FIRST_PAUSE, 0.0

    @property
    def is_open(self) -> bool:
        """Whether a check run is under way, or will be."""
        return self._check is not None or self.streak.calls_for_a_check()

    @property
    def lane(self) -> Lane | None:
        """Whose workers the check run needs. Until it is chosen, those of the last failure."""
        if not self.is_open:
            return None
        run = self._check or next(reversed(self.streak.suspects.values())).record
        return self._setup.lanes.of(run.point)

    @property
    def is_pausing(self) -> bool:
        return time.monotonic() < self._next_try

    def holds(self) -> bool:
        """Say whether to start no run. A check that outlives the failures will probably work."""
        now = time.monotonic()
        checked_for = now - ((self.flight and self.flight.started) or now)
        is_promising = checked_for > _START + 2 * self._failing_seconds
        return self.is_pausing or (self.is_open and not is_promising)

    def prepare_check(self) -> Order | None:
        """Return the check run to start, if one is due."""
        if self.flight or not self.is_open or self.is_pausing:
            return None
        self._check = self._check or self._choose()
        self.state = self.state or "making a check run"
        return self._check

    def _choose(self) -> Order:
        """Take the quickest good run of those most like the last failure, as in its level."""
        failures = list(self.streak.suspects.values())
        self._failing_seconds = max(failure.record.seconds for failure in failures)
        last, lane_of = failures[-1].record.point, self._setup.lanes.of

        def unlikeness(record: Record) -> tuple[bool, int, float]:
            differing = sum(record.point.inputs.get(k) != v for k, v in last.inputs.items())
            return lane_of(record.point) != lane_of(last), differing, record.seconds

        good = min(self.streak.good, key=unlikeness)
        self.notices.append(
            f"Run {good.number}, which worked, is repeated as a check run, since others now fail "
            f"with: {failures[-1].gist}"
        )
        return Order(good.point, good.number, 1, is_check=True)

    def land_check(self) -> list[Record]:
        """If the check run is over, return the failures that were an outage's."""
        if not (self.flight and self.flight.has_landed(self.ledger)):
            return []
        journal, self.flight = self.flight.journal, None
        failure: str | None = journal.reason or "the check run was lost"
        for record in self.ledger.records.values():
            outcome = judge(record.outcome, self._setup.outputs)
            failure = None if outcome.status == Status.OK else outcome.message
        self.ledger.records.clear()
        if journal.ending == Ending.ERROR:
            self.given_up = no_more(journal.reason)
            return []
        if failure is not None:
            self.seats = sys.maxsize
            self.wait(gist(failure))
            return self.streak.after_failed_check(failure)
        self._check, self.state = None, ""
        self.notices.append("The check run worked, and the study goes on.")
        self._end()
        return self.streak.after_good_check()

    def share_seats(self, running: int) -> list[Record]:
        """Return the runs that lacked a licence beside others that go on, and allow no more."""
        if not (running and (crowded_out := self.streak.crowded_out())):
            return []
        if not self._has_shared_seats:
            said = gist(judge(crowded_out[0].outcome, self._setup.outputs).message)
            self.notices.append(
                f"Fewer runs are made at once, since one has failed beside the others: {said}"
            )
        self.seats, self._has_shared_seats = running, True
        return crowded_out

    def hear(self, record: Record, place: int) -> None:
        self.streak.hear(record, place)
        if record.status == Status.OK:
            self._end()
            self.seats += 1

    def wait(self, reason: str) -> None:
        """Pause before the next try, or give up."""
        now = time.monotonic()
        if now < self._next_try:
            return
        if self._began is None:
            self._began = now
            self.notices.append(
                f"The simulator is out of service: {reason}\nThat is not held against the inputs. "
                f"The study tries again for up to {duration(self._longest)}."
            )
        if (left := self._began + self._longest - now) <= 0:
            self.given_up = (
                f"The simulator has been out of service for {duration(self._longest)} "
                f"(`simulator.outage`): {reason}\nFinished runs are kept, and none of these "
                "failures is held against its inputs. Run the study again to go on."
            )
        self._next_try = now + min(self._pause, left)
        self._pause = min(_GROWTH * self._pause, _LONGEST_PAUSE)
        self.state = f"waiting out an outage: {reason}"

    def _end(self) -> None:
        """Take note that the simulator works, unless a check run has yet to show that."""
        if self._check is None:
            self._began, self._pause, self.state = None, FIRST_PAUSE, ""


def no_more(reason: str) -> str:
    return f"No more runs can be made: {reason.rstrip('.')}. Finished runs are kept."
