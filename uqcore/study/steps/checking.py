"""`--changed check`: a few check runs decide whether the earlier runs are still the solver's."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from uqcore.errors import InputError
from uqcore.runner.driver.dispatch import Pool, Progress
from uqcore.runner.driver.gate import Gate, Refused
from uqcore.store.runs.ledger import Ledger
from uqcore.store.versions import environments
from uqcore.study.changes import CHOICES, settle_change, unsettled_change
from uqcore.study.exchange.disclosure import redactor
from uqcore.study.recovery import recover
from uqcore.study.resampling import just_fixed
from uqcore.study.solvers import settle_mismatch
from uqcore.study.steps.simulating import dispatch, setup_of
from uqcore.study.study import Study


def check_change(
    study: Study,
    pool: Callable[[], AbstractContextManager[Pool]],
    watch: Callable[[Progress], None] = lambda _: None,
) -> str | None:
    """As `settle_change`, with the choice left to check runs. The caller holds the lock."""
    notices: list[str | None] = [*recover(study)]
    if not (change := unsettled_change(study)):
        notices.append(settle_change(study))
    if study.problem.executable:
        (ledger := Ledger(study.folder, change.identity if change else study.identity)).refresh()
        gate = Gate(setup_of(study), ledger)
        if change:
            gate.insist(str(change).rstrip("."), just_fixed(study, ledger.records.values()))
        else:
            gate.insist("The solver was checked", {})
        if change and not gate.is_closed:  # no run has the present outputs
            return " ".join(filter(None, [*notices, settle_change(study)]))
        try:
            with study.folder.dispatching:
                dispatch(study, [], [], pool, watch, gate=gate)
        except Refused as refusal:
            mismatch = refusal.mismatch
            if not change:
                notices.append(settle_mismatch(study, mismatch))
            elif change.costly or not mismatch.is_certain:
                said = redactor(study)(mismatch.said)
                raise InputError(f"{study.path.name}: {said} {CHOICES}") from None
            else:
                settle_change(study, "rerun")
                notices.append(f"{mismatch.said} They are kept, but not used.")
        else:
            environments.clear_mismatch(study.folder)
            if change:
                notices.append(settle_change(study, "reuse", by_check_runs=True))
    return " ".join(filter(None, notices)) or None
