"""One run of a study, made before the rest are, and what it shows."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import InputError
from uqcore.runner.driver.dispatch import Pool, Progress
from uqcore.runner.driver.threads import ThreadPool
from uqcore.simulators.outputs import judge
from uqcore.stages.budget import most_runs
from uqcore.status import Status
from uqcore.store.runs.records import Record
from uqcore.study.exchange.exporting import pending_points
from uqcore.study.steps.planning import planned_points
from uqcore.study.steps.simulating import simulate
from uqcore.study.study import Study
from uqcore.wording import duration


def make_trial(
    study: Study,
    pool: Callable[[], AbstractContextManager[Pool]] | None = None,
    watch: Callable[[Progress], None] = lambda _: None,
) -> Record:
    """Make the study's first run, unless it was made already, and return its record.

    A `pool` is to be tested, so once a run has worked it gets the first that is yet to be made.
    """
    if not study.problem.executable:
        raise InputError("--trial: a table of runs has no simulator to try.")
    pending_points(study)
    points = list(planned_points(study))
    if not points:
        raise InputError("--trial: this study asks for no run.")
    points.sort(key=lambda point: point.stage == "import")
    records = study.ledger.records
    if pool and any(record.status == Status.OK for record in records.values()):
        points.sort(key=lambda point: point.key in records)
    simulate(study, points[:1], pool or ThreadPool, watch=watch)
    return study.ledger.records[points[0].key]


def describe_trial(study: Study, record: Record) -> str:
    """List the run's inputs and parsed outputs, and estimate what the study will cost."""
    problem, point = study.problem, record.point
    outcome = judge(record.outcome, problem.outputs)
    lines = [
        f"Trial run: {outcome.status}, in {duration(record.seconds)}. {outcome.message}".strip()
    ]
    for name, given in (point.inputs | record.outcome.written).items():
        is_numbers = isinstance(given, float | list)
        lines.append(f"  {name} = {_shown(np.array(given)) if is_numbers else given}")
    if outcome.status == Status.OK:
        lines += [f"  -> {name} = {_shown(value)}" for name, value in outcome.values.items()]
    folder = study.folder.run_folder(record.number, point.key, record.simulator)
    if folder.exists():
        lines.append(f"Its files are in {folder}")
    planned, records = planned_points(study), study.ledger.records
    left = max(0, most_runs(problem) - sum(p.key in records for p in planned))
    if not left:
        return "\n".join([*lines, "The study needs no more runs."])
    workers = study.settings.cluster.slots or 1
    lines.append(
        f"Estimated cost: up to {left:,} more runs, {duration(left * record.seconds)} of simulator "
        f"time, or {duration(-(-left // workers) * record.seconds)} with {workers} at once."
    )
    return "\n".join(lines)


def _shown(value: Array) -> str:
    """Format a number, or an array's ends and its range."""
    flat = value.ravel()
    if flat.size <= 6:
        return ", ".join(f"{number:.7g}" for number in flat)
    low, high = np.fmin.reduce(flat), np.fmax.reduce(flat)
    ends = f"{_shown(flat[:3])}, ..., {_shown(flat[-2:])}"
    return f"{ends} ({flat.size:,} values, from {low:.4g} to {high:.4g})"
