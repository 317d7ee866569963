"""The summary of the runs themselves."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from uqcore.arrays import Array, Mask
from uqcore.simulators.base import NO_RESULT
from uqcore.simulators.crashes import UNTRACED
from uqcore.simulators.failures import commonest, gist
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.nearby import EARLIER, NEARBY, origin_of
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Summary, Table
from uqcore.status import Status
from uqcore.wording import counted, duration, listing, with_unit

_LARGE_SHARE = 0.25  # with so many missing, the rest no longer stand for the inputs
_FEWEST_TO_DOUBT = 3  # one or two failures among a few runs give no rate
_MOST_FAILURES = 50
_MOST_INPUTS = 6  # as many as fit across a printed page


def summarise_runs(runs: xr.Dataset, problem: Problem) -> Summary:
    status, seconds = runs["run_status"].values, float(runs["run_seconds"].sum())
    stages = Counter(runs["run_stage"].values.tolist())
    origins = listing([f"{count:,} {origin_of(stage)}" for stage, count in stages.items()])
    cost = f", in {duration(seconds)} of simulator time" if seconds else ""
    findings = [f"{np.sum(status == 'ok'):,} of {len(status):,} runs succeeded{cost}."]
    findings[0] += f" Of the {len(status):,}, there are {origins}."
    if fidelity := problem.space.fidelity:
        levels = Counter(runs[fidelity.name].values.tolist())
        each = listing([f"{levels[level]:,} {level}" for level in fidelity.levels])
        findings[0] += f" By {fidelity.name}, there are {each}."
    if (
        problem.budget
        and not problem.space.fidelity
        and len(status) - stages["import"] - stages[EARLIER] - stages[NEARBY] >= problem.budget
    ):
        findings.append(f"The budget of {problem.budget:,} runs is spent.")
    if checks := runs.attrs.get("check_runs"):
        findings.append(
            f"{counted(checks, 'check run')} repeated a good run, to test the solver. "
            "None is data, or counts against the budget."
        )
    failed = runs.isel(run=np.flatnonzero(status != Status.OK))
    if not failed.sizes["run"]:
        return Summary(findings, _untraced(runs))
    reasons = list(map(gist, failed["run_message"].values))
    reason, count = commonest(failed["run_message"].values)
    which = f"The reason for {count:,} of them" if count > 1 else "The first"
    which = "The reason" if count == len(reasons) else which
    warning = f"{len(reasons):,} runs failed and are left out. {which}: {reason}"
    if len(reasons) == 1:
        warning = f"Run {failed['run_number'].item()} failed and is left out: {reason}"
    space, x = problem.space, problem.space.matrix(runs, any_level=True)
    telling = _telling(x, status != Status.OK)
    names = [with_unit(space.inputs[i].name, space.inputs[i].unit) for i in telling]
    columns = [list(map(space.inputs[i].typed, x[status != Status.OK, i])) for i in telling]
    columns += [failed[name].values.tolist() for name in ("run_number", "run_status")]
    rows = list(zip(reasons, *columns, strict=True))[:_MOST_FAILURES]
    title = "Failed runs" if len(rows) == len(reasons) else f"The first {len(rows)} failed runs"
    return Summary(
        findings,
        [warning, *_untraced(runs)],
        tables=[Table(title, ["reason", *names, "run", "status"], rows)],
        advice=[f"Look into the {counted(len(reasons), 'failed run')}, listed under Runs."],
    )


def soundness_of(runs: xr.Dataset) -> str:
    """Say what the checks of the runs have shown, unless they raise a doubt."""
    if any(doubts_about(runs)):
        return ""
    failed = np.sum(runs["run_status"].values != Status.OK)
    opening = (
        f"Only {failed:,} of {runs.sizes['run']:,} runs failed" if failed else "Every run finished"
    )
    return f"{opening}, and no result looks like an error code, such as -9999."


def doubts_about(runs: xr.Dataset, seeking: Sequence[str] = ()) -> Iterator[Doubt]:
    """State the doubts that every result has: many failed runs, or what may be failure codes.

    The stages that are `seeking` crashes aim their runs at them.
    """
    yield from _many_failed(runs.isel(run=~np.isin(runs["run_stage"].values, seeking)))
    for message in runs.attrs.get("unsettled_codes", ()):
        yield Doubt(Kind.FAILURE_CODE, message, "Tell `simulator` what is `missing`.", "runs")


def _many_failed(runs: xr.Dataset) -> Iterator[Doubt]:
    is_failed = np.isin(runs["run_status"].values, (Status.FAILED, Status.TIMEOUT))
    is_unmade = runs["run_message"].values == NO_RESULT
    failed, made = np.sum(is_failed & ~is_unmade), np.sum(~is_unmade)
    if failed < max(_FEWEST_TO_DOUBT, _LARGE_SHARE * made):
        return
    reason, count = commonest(runs["run_message"].values[is_failed & ~is_unmade])
    is_table = set(runs["run_stage"].values) == {"table"}
    retry = "" if is_table else " Once that is done, `--retry-failed` makes them again."
    yield Doubt(
        Kind.FAILED_RUNS,
        f"{failed:,} of the {made:,} runs failed, and the results rest on the others. The "
        f"commonest reason ({counted(count, 'run')}): {reason.rstrip('.')}.",
        f"Mend what makes the runs fail.{retry}",
        "runs",
    )


def _untraced(runs: xr.Dataset) -> list[str]:
    said = Counter(text for text in runs["run_message"].values if text.startswith(UNTRACED))
    return [
        f"In {counted(count, 'run')}, a crash that a script hides may have gone unseen. {text}."
        for text, count in said.items()
    ]


def _telling(x: Array, failed: Mask) -> list[int]:
    """Return the inputs whose values differ most between the runs that failed and the others."""
    if failed.all():
        return list(range(x.shape[1]))[:_MOST_INPUTS]
    # Kolmogorov and Smirnov's statistic: the widest gap between the two distribution functions.
    steps = np.where(failed, 1 / failed.sum(), -1 / (~failed).sum())
    order = np.argsort(x, axis=0)
    is_last_tie = np.diff(np.take_along_axis(x, order, 0), axis=0, append=np.inf) > 0
    gaps = (abs(np.cumsum(steps[order], axis=0)) * is_last_tie).max(0)
    return np.argsort(-gaps, kind="stable")[:_MOST_INPUTS].tolist()
