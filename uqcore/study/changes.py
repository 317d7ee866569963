"""Noticing that the simulator or its inputs have changed since the runs were made."""

from dataclasses import dataclass, replace
from typing import Literal

from uqcore.errors import InputError
from uqcore.simulators.python.simulator import PythonSimulator
from uqcore.status import Status
from uqcore.store.runs.ledger import Ledger
from uqcore.store.versions import data_files, definitions, environments
from uqcore.study.audit.updates import note_update
from uqcore.study.migration import take_on
from uqcore.study.recovery import recover
from uqcore.study.resampling import settle_inputs, vouch_for_inputs, vouch_for_seeds
from uqcore.study.study import Study
from uqcore.wording import listing

Choice = Literal["reuse", "rerun"]
Asked = Literal["reuse", "rerun", "check"]
"""A choice, or the request that check runs make it."""
COSTLY_SECONDS = 600
CHOICES = (
    "Run this file with `--changed reuse` if that cannot alter their results, or with "
    "`--changed rerun` to make them again. Either way they are kept."
)
_AS_ASKED = "They are reused, as you asked."


@dataclass(frozen=True)
class Change:
    """The difference from the latest other simulator that has successful runs."""

    parts: list[str]
    identity: str
    runs: int
    costly: bool

    def __str__(self) -> str:
        return (
            f"The simulator has changed ({listing(self.parts)}) since {self.runs} runs were made."
        )


def _worked(study: Study, identity: str) -> list[float]:
    """Return the seconds that each successful run of a simulator took."""
    ledger = Ledger(study.folder, identity)
    ledger.refresh()
    return [r.seconds for r in ledger.records.values() if r.outcome.status == Status.OK]


def _others(study: Study) -> list[tuple[definitions.Parts, str]]:
    ours = study.identity
    return [version for version in definitions.versions(study.folder) if version[1] != ours]


def _difference(study: Study) -> Change | None:
    now = study.definition
    for before, identity in _others(study):
        if worked := _worked(study, identity):
            parts = sorted(key for key in {*before, *now} if before.get(key) != now.get(key))
            return Change(parts, identity, len(worked), _is_costly(worked))
    return None


def unsettled_change(study: Study) -> Change | None:
    """Return the change, if the study has not yet been run with this simulator."""
    known = any(parts == study.definition for parts, _ in definitions.versions(study.folder))
    return None if known or study.identity != study.version else _difference(study)


def settle_change(
    study: Study, choice: Choice | None = None, *, by_check_runs: bool = False
) -> str | None:
    """Register the simulator and the inputs, and return what to say about the earlier runs.

    Costly runs are neither reused nor made again until the user chooses.
    """
    notices: list[str | None] = [*recover(study)]
    try:
        identity = study.identity
        mismatch = environments.mismatch(study.folder, study.version) if choice else None
        why = "Check runs agree with them, so they are reused." if by_check_runs else _AS_ASKED
        notices.append(_settle_simulator(study, choice, mismatch, why))
        if choice == "reuse":
            of_last_edit = study.identity != identity or mismatch is not None
            notices.append(vouch_for_inputs(study, of_last_edit=of_last_edit))
            if not by_check_runs:  # which cannot show that draws were independent
                notices.append(vouch_for_seeds(study, of_last_edit=of_last_edit))
        notices.append(settle_inputs(study))
    except InputError as question:
        raise InputError(" ".join(filter(None, [*notices, str(question)]))) from None
    note_update(study)
    return " ".join(filter(None, notices)) or None


def _is_costly(seconds: list[float]) -> bool:
    imported = not all(seconds)  # at a cost that is not known
    return imported or sum(seconds) > COSTLY_SECONDS


def has_costly_runs(study: Study) -> bool:
    return _is_costly(_worked(study, study.identity))


def _settle_simulator(
    study: Study, choice: Choice | None, mismatch: environments.Mismatch | None, why_reused: str
) -> str | None:
    if mismatch:
        if choice == "reuse":
            environments.note_mismatch(study.folder, replace(mismatch, is_vouched_for=True))
            return f"{mismatch.said} The earlier runs are reused, as you asked."
        study.turn_to(mismatch.environment)
        environments.accept(study.folder, study.version, [mismatch.environment])
        environments.clear_mismatch(study.folder)
    if choice == "reuse":
        identity, notice = _reused(study, why_reused)
    else:
        change = unsettled_change(study)
        if change and change.costly and choice is None:
            test = "`--changed check` decides by a few check runs."
            raise InputError(f"{study.path.name}: {change} {CHOICES} {test}")
        identity = study.version if choice == "rerun" else study.identity
        notice = f"{change} They are kept, but not used." if change else None
    study.folder.create()
    _register(study, identity)
    return notice


def _register(study: Study, identity: str) -> None:
    """File this version under an identity, whose earlier runs then answer for its data too."""
    folder, parts = study.folder, study.definition
    if isinstance(study.simulator, PythonSimulator):
        earlier = (each for each in definitions.alike(folder, identity) if each != parts)
        names = [name for each in earlier for name in data_files.noted(folder, each)]
        data_files.note_present(folder, parts, names, study.directory)
    take_on(study, identity)
    definitions.register(folder, parts, identity)
    study.ledger.versions.add(study.version)


def _reused(study: Study, why: str) -> tuple[str, str | None]:
    """Return the identity of the runs to reuse, and a notice.

    A simulator that has runs keeps them. Otherwise a repeated command, or an edit that was undone,
    would take those of a version that the user never declared to be the same.
    """
    if study.identity != study.version:  # this was declared before
        return study.identity, None
    if _worked(study, study.identity):
        said = "The simulator has runs as it now stands, and those are used."
        return study.identity, said if _others(study) else None
    if change := _difference(study):
        return change.identity, f"{change} {why}"
    # Points of the last version may have been exported, with their results yet to come.
    return next((identity for _, identity in _others(study)), study.identity), None
