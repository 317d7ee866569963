"""What a study does when its workers have another solver than the one that made its runs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import xarray as xr

from uqcore.errors import InputError, UqflowError
from uqcore.notices import announce
from uqcore.runner.driver.gate import Refused
from uqcore.simulators.python.packages import PACKAGE
from uqcore.store.versions import environments
from uqcore.store.versions.environments import SERVER, Mismatch
from uqcore.study.changes import has_costly_runs, settle_change
from uqcore.study.exchange.disclosure import redactor
from uqcore.study.study import Study
from uqcore.wording import counted, listing

_MOST_HOSTS = 5  # that are named for an environment


class SolverChanged(UqflowError):
    """The study is now that of another solver, so the points that were asked for are void."""

    def __init__(self, notice: str) -> None:
        super().__init__(f"{notice} Run the study again to go on.")
        self.notice = notice


@contextmanager
def solvers_apart(study: Study) -> Iterator[None]:
    """Treat a check run that disagrees, within the block, as a change of the simulator."""
    try:
        yield
    except Refused as refusal:
        announce(said := settle_mismatch(study, refusal.mismatch))
        raise SolverChanged(said) from None


def settle_mismatch(study: Study, mismatch: Mismatch) -> str:
    """Turn to the other solver and say so, or raise `InputError` if the user must choose."""
    said = redactor(study)(mismatch.said)
    if mismatch.earlier is not None:
        study.turn_to(mismatch.earlier)
        settle_change(study)
        return f"{said} Those are used again."
    environments.note_mismatch(study.folder, replace(mismatch, said=said))
    if mismatch.is_certain and not has_costly_runs(study):
        return f"{said} {settle_change(study, 'rerun')}"
    raise InputError(
        f"{study.path.name}: {said} No new run has joined the earlier ones. Restore the solver, or "
        "run this file with `--changed rerun` to make them again, or with `--changed reuse` if the "
        "difference does not matter. Either way they are kept."
    )


def environments_of(study: Study, runs: xr.Dataset) -> dict[str, str]:
    """Describe each environment of these runs, by a heading. A server's starts count as one."""
    names = runs["run_environment"].values if "run_environment" in runs else ()
    groups: dict[str, list[str]] = {}
    for name in filter(None, Counter(names)):
        parts = environments.load(study.folder, name).items()
        shown = (f"{k.removeprefix(PACKAGE)} {v}" for k, v in parts if v and k != SERVER)
        groups.setdefault(", ".join(shown), []).append(name)
    described = {}
    for software, alike in groups.items():
        own = runs.isel(run=runs["run_environment"].isin(alike).values)
        hosts, days = sorted(set(own["run_host"].values)), own["run_started"].values.astype("M8[D]")
        where = counted(len(hosts), "host") if hosts[_MOST_HOSTS:] else listing(hosts)
        when = " to ".join(dict.fromkeys(map(str, [days.min(), days.max()])))
        made = f"{counted(own.sizes['run'], 'run')} on {where}, {when}"
        heading = f"Environment {alike[0]}" + f" and {len(alike) - 1} more" * bool(alike[1:])
        described[heading] = f"{made}: {software}" if software else made
    return described
