"""Keeping the runs of two solvers apart, when only a worker knows which one it has.

Each batch says which environments may make it. A worker with another one sends the batch back, and
repeats a recorded run before its own may join the others.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from math import inf
from typing import Any

from uqcore.errors import UqflowError
from uqcore.runner.batch import Admission, Order, Setup
from uqcore.runner.driver.comparison import Comparison
from uqcore.simulators.base import SERVER
from uqcore.simulators.failures import gist
from uqcore.simulators.outputs import judge
from uqcore.stages.summary import listing
from uqcore.status import Status
from uqcore.store import definitions, environments
from uqcore.store.environments import PART, Environment, Mismatch
from uqcore.store.ledger import Ledger
from uqcore.store.records import Record

CHOICES = (
    "Run this file with `--changed reuse` if that cannot alter their results, or with "
    "`--changed rerun` to make them again. Either way they are kept."
)


class SolverChanged(UqflowError):
    """The workers have another solver than the one that made the runs. The folder notes which."""


class Gate:
    """Admits environments to the runs of `ledger`. New runs are given the `inputs` so named."""

    def __init__(self, setup: Setup, ledger: Ledger, inputs: Collection[str]) -> None:
        self._setup, self._ledger, self._inputs = setup, ledger, set(inputs)
        self._folder = setup.folder
        self._names = _environments_of(ledger)
        self._known = self._values_in(self._names)
        self.notices: list[str] = []
        self.mismatch: Mismatch | None = None
        self.stranger = ""
        """The name of the environment that waits to be admitted."""
        self.beside: Any = None
        """The future of the batch that met it."""
        self._comparison: Comparison | None = None
        self._news = ""

    @property
    def is_closed(self) -> bool:
        """Whether no run may start."""
        return bool(self.stranger)

    @property
    def admission(self) -> Admission:
        return Admission(self._known, self.stranger)

    def _values_in(self, names: Iterable[str]) -> dict[str, set[str]]:
        known: dict[str, set[str]] = {}
        for name in names:
            for label, value in environments.load(self._folder, name).items():
                known.setdefault(label, set()).add(value)
        # A program that was rebuilt is an edit of the simulator, which has been settled.
        for parts in definitions.alike(self._folder, self._ledger.simulator):
            for label in parts.keys() & known.keys() & self._setup.definition.keys():
                if parts[label] in known[label]:
                    known[label].add(self._setup.definition[label])
        return known

    def hear(self, record: Record) -> None:
        """Take note of the packages that only a run has shown to be used."""
        if record.status == Status.OK and record.environment not in self._names:
            self._names.add(record.environment)
            self._known = self._values_in(self._names)

    def meet(self, name: str, host: str, future: Any) -> None:
        """Take note of a worker that has sent a batch back."""
        found = environments.load(self._folder, name)
        if self.is_closed or self.mismatch or self.admission.admits(found):
            return
        self._news = f"The environment on {host} {self._told_apart(found)}"
        noted = environments.mismatch(self._folder, self._setup.version)
        before = environments.load(self._folder, noted.environment) if noted else {}
        if noted and noted.is_vouched_for and before | {SERVER: ""} == found | {SERVER: ""}:
            self._admit(name)
        elif earlier := self._earlier_version(found):
            said = f"{self._news}. It is that of an earlier version of the simulator."
            self._refuse(Mismatch(self._setup.version, name, said, True, earlier))
        elif noted and noted.is_certain and before == found:
            self._refuse(noted)
        elif self._known or self._made_here():
            self.stranger, self.beside = name, future
        else:
            self._admit(name)

    def forget_stranger(self) -> None:
        self.stranger, self._comparison = "", None

    def _told_apart(self, found: Environment) -> str:
        if not self._known:
            return "may not be that of the earlier runs, which did not record theirs"
        strange = self.admission.strange(found)
        if strange == [SERVER]:
            return "may have changed, as the server may have been restarted"
        return f"has changed ({listing([_change(k, self._known[k], found[k]) for k in strange])})"

    def _earlier_version(self, found: Environment) -> Mapping[str, str] | None:
        """Return the definition that differs from this one only in that it admits `found`."""
        for parts, identity in definitions.versions(self._folder):
            is_twin = {**parts, PART: ""} == {**self._setup.definition, PART: ""}
            if is_twin and identity != self._ledger.simulator:
                (ledger := Ledger(self._folder, identity)).refresh()
                if Admission(self._values_in(_environments_of(ledger))).admits(found):
                    return parts
        return None

    def _made_here(self) -> list[Record]:
        """Imported runs are the user's word, and call for no check."""
        records = self._ledger.records.values()
        return [record for record in records if record.status == Status.OK and record.seconds]

    def _repeatable(self, good: Sequence[Record]) -> list[Record]:
        """Return the runs that best suit a check run, newest first."""
        latest = max(good, key=lambda record: record.started).environment
        timeout = self._setup.simulator.timeout or inf

        def faults(record: Record) -> tuple[bool, ...]:
            is_stale = record.reading not in (None, self._setup.reading)
            has_other_inputs = record.point.inputs.keys() != self._inputs
            is_dated = record.environment != latest
            return has_other_inputs, is_stale, record.seconds > timeout, is_dated

        least = min(map(faults, good))
        return sorted((r for r in good if faults(r) == least), key=lambda r: -r.started)

    def check_run(self, *, is_idle: bool) -> Order | None:
        """Return the check run that is due. While no run has worked, the first is awaited."""
        if self.stranger and not self._comparison:
            if good := self._made_here():
                self._comparison = Comparison(self._setup, self._repeatable(good), 1)
                self.notices.append(
                    f"{self._news}. Run {self._comparison.order.number} is repeated as a check run."
                )
            elif is_idle:
                self._names = set()
                self._admit(self.stranger)
        return self._comparison.order if self._comparison else None

    def land(self, check: Record) -> None:
        """Take the record of the check run."""
        assert (comparison := self._comparison)
        version, outcome = self._setup.version, judge(check.outcome, self._setup.outputs)
        if outcome.status != Status.OK:
            said = f"{self._news}, and run {check.number} now fails: {gist(outcome.message)}"
            return self._refuse(Mismatch(version, self.stranger, said, False))
        comparison.hear(check.outcome)
        if comparison.difference:
            said = f"{self._news}, and {comparison.difference}."
            self._refuse(Mismatch(version, self.stranger, said, True))
        elif comparison.is_over:
            self.notices.append(f"The check run agrees{comparison.proviso}, and the study goes on.")
            self._admit(self.stranger, check.environment)

    def _admit(self, *names: str) -> None:
        self._names |= {*names}
        self._known = self._values_in(self._names)
        environments.accept(self._folder, self._ledger.simulator, sorted(filter(None, self._names)))
        environments.clear_mismatch(self._folder)
        self.forget_stranger()

    def _refuse(self, mismatch: Mismatch) -> None:
        environments.note_mismatch(self._folder, mismatch)
        self.mismatch = mismatch
        self.forget_stranger()


def _environments_of(ledger: Ledger) -> set[str]:
    used = {record.environment for record in ledger.records.values() if record.status == Status.OK}
    return used | {*environments.accepted(ledger.folder, ledger.simulator)}


def _change(label: str, before: Collection[str], now: str) -> str:
    if label == environments.SETUP or label.startswith("program "):  # whose hashes say nothing
        return label
    was = " or ".join(sorted(value or "none" for value in before))
    return f"{label.removeprefix('package ')} {now or 'none'} for {was}"
