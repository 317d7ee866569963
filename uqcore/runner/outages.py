"""Telling an outage from the failure of some inputs, and waiting for it to end.

When runs fail in a streak, one that worked is repeated as a check run. If that fails too, the
failures say nothing about their inputs, and are withdrawn.
"""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, log

from uqcore.durations import duration
from uqcore.runner.batch import Order, Setup
from uqcore.simulators.failures import gist, kind_of, lacks_licence
from uqcore.simulators.outputs import judge
from uqcore.status import Status
from uqcore.store import checks
from uqcore.store.records import Record

_STREAK = 3  # failures in a row, of a kind that the study has not met before
_CHANCE = 1e-3  # or of any kind, once so many in a row are this unlikely at the study's rate
_MOST_TRIES = 10  # for a seat, after which a run's failure is checked like any other
FIRST_PAUSE = 2.0  # seconds
_GROWTH = 1.5  # so the wait overshoots an outage by at most half its length
_LONGEST_PAUSE = 600.0
_START = 10.0  # seconds that a check run may need to start


@dataclass(frozen=True)
class _Failure:
    record: Record
    place: int
    """In the order of starting. Those of earlier dispatches are negative."""
    gist: str
    kind: str
    lacks_licence: bool


class Streak:
    """The failures that may be an outage's. `made` are the records that a dispatch starts from."""

    def __init__(self, setup: Setup, made: Sequence[Record]) -> None:
        self._setup, self._examined = setup, checks.examined(setup.folder)
        self.good: list[Record] = []
        self.suspects: dict[str, _Failure] = {}
        self._others: dict[str, _Failure] = {}
        self._usual: set[str] = set()
        """The kinds of the other failures."""
        self._of_outages: set[str] = set()
        self._crowded = Counter[str]()
        self._newest_good = -len(made)
        self.is_at_end = False
        for place, record in enumerate(sorted(made, key=lambda record: record.number), -len(made)):
            if record.seconds:  # or it was not made here
                self.hear(record, place)

    def hear(self, record: Record, place: int) -> None:
        """Take note of a run's end. A success speaks only for failures that started before it."""
        if record.status == Status.OK:
            self.good.append(record)
            self._newest_good = max(self._newest_good, place)
            heard = list(self.suspects)
        else:
            key, message = record.point.key, judge(record.outcome, self._setup.outputs).message
            said = gist(message), kind_of(message), lacks_licence(message)
            self.suspects[key], heard = _Failure(record, place, *said), [key]
            if key in self._examined and place < 0:
                self._clear(heard)
                return
        overtaken = (key for key in heard if self.suspects[key].place < self._newest_good)
        self._clear([key for key in overtaken if not self._is_suspect_alone(key)])

    def _clear(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._others[key] = failure = self.suspects.pop(key)
            self._usual.add(failure.kind)

    def _is_suspect_alone(self, key: str) -> bool:
        """A want of a licence is, until the same run has failed again after a good check run."""
        failure = self.suspects[key]
        is_new = key not in self._examined and failure.kind not in self._usual
        return failure.lacks_licence and is_new

    @property
    def _unlikely_length(self) -> int:
        # Laplace's rule of succession, from the runs before the streak.
        rate = (len(self._others) + 1) / (len(self._others) + len(self.good) + 2)
        return max(_STREAK, ceil(log(_CHANCE) / log(rate)))

    @property
    def patience(self) -> int:
        """After how many failures in a row a batch of quick runs should report back."""
        return self._unlikely_length if self._usual else _STREAK

    def _unusual(self) -> list[str]:
        return [key for key, failure in self.suspects.items() if failure.kind not in self._usual]

    def calls_for_a_check(self) -> bool:
        if not (self.good and self.suspects):
            return False
        # At the end of a wave, no further run will lengthen the streak or end it.
        is_new = len(self._unusual()) >= _STREAK - self.is_at_end
        is_unlikely = len(self.suspects) >= self._unlikely_length
        return is_new or is_unlikely or any(map(self._is_suspect_alone, self.suspects))

    def crowded_out(self) -> list[Record]:
        """While other runs go on: return the failures that may only have found every seat taken."""
        keys = [key for key in self.suspects if self._is_suspect_alone(key)]
        self._crowded.update(keys)
        return [self.suspects.pop(key).record for key in keys if self._crowded[key] <= _MOST_TRIES]

    def after_good_check(self) -> list[Record]:
        """Let the failures stand, but return those that an outage which has ended would explain.

        Each gets only one such further try.
        """
        too_many = self._unusual() if len(self.suspects) >= self._unlikely_length else []
        again = [
            key
            for key, failure in self.suspects.items()
            if failure.kind in self._of_outages
            or self._is_suspect_alone(key)
            or (key in too_many and key not in self._examined)
        ]
        self._examined |= self.suspects.keys()
        checks.note_examined(self._setup.folder, self._examined)
        withdrawn = [self.suspects.pop(key).record for key in again]
        self._clear(list(self.suspects))
        self._of_outages.clear()
        return withdrawn

    def after_failed_check(self, message: str) -> list[Record]:
        """Return the streak, and this dispatch's other failures of the check's kind."""
        self._of_outages.add(kind := kind_of(message))
        alike = [key for key, each in self._others.items() if each.kind == kind and each.place >= 0]
        withdrawn = [*self.suspects.values(), *map(self._others.pop, alike)]
        self.suspects, self._usual = {}, {failure.kind for failure in self._others.values()}
        return [failure.record for failure in withdrawn]


class Outages:
    """Says when to make a check run, when to start no others, and when to give up."""

    def __init__(self, setup: Setup, made: Sequence[Record]) -> None:
        self.streak, self._longest = Streak(setup, made), setup.simulator.outage
        self.notices: list[str] = []
        self.state = ""
        """Why no run is starting, for the progress line."""
        self.given_up = ""
        self._check: Order | None = None
        self._is_checking, self._failing_seconds = False, 0.0
        self._began: float | None = None
        self._pause, self._next_try = FIRST_PAUSE, 0.0

    @property
    def is_open(self) -> bool:
        """Whether a check run is under way, or will be."""
        return self._check is not None or self.streak.calls_for_a_check()

    def holds(self, checked_for: float) -> bool:
        """Say whether to start no run. A check that outlives the failures will probably work."""
        is_promising = checked_for > _START + 2 * self._failing_seconds
        return time.monotonic() < self._next_try or (self.is_open and not is_promising)

    def check_run(self) -> Order | None:
        """Return the check run that is due, if one is."""
        if self._is_checking or not self.is_open or time.monotonic() < self._next_try:
            return None
        self._check, self._is_checking = self._check or self._choose(), True
        self.state = self.state or "making a check run"
        return self._check

    def _choose(self) -> Order:
        """Take the quickest good run of those most like the last failure, as in its level."""
        failures = list(self.streak.suspects.values())
        self._failing_seconds = max(failure.record.seconds for failure in failures)
        inputs = failures[-1].record.point.inputs

        def unlikeness(record: Record) -> tuple[int, float]:
            return sum(record.point.inputs.get(k) != v for k, v in inputs.items()), record.seconds

        good = min(self.streak.good, key=unlikeness)
        self.notices.append(
            f"Run {good.number}, which worked, is repeated as a check run, since others now fail "
            f"with: {failures[-1].gist}"
        )
        return Order(good.point, good.number, 1, is_check=True)

    def checked(self, failure: str | None) -> list[Record]:
        """Take the check run's message if it failed, and return the failures to withdraw."""
        self._is_checking = False
        if failure is not None:
            self.wait(gist(failure))
            return self.streak.after_failed_check(failure)
        self._check, self.state = None, ""
        self.notices.append("The check run worked, and the study goes on.")
        self.end()
        return self.streak.after_good_check()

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

    def end(self) -> None:
        """Take note that the simulator works, unless a check run has yet to show that."""
        if self._check is None:
            self._began, self._pause, self.state = None, FIRST_PAUSE, ""
