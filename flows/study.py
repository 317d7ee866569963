"""The flow of a whole study."""

import re
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from prefect import flow, states
from prefect.client.schemas import FlowRun, State
from prefect.runtime import flow_run
from pydantic import WithJsonSchema

from uqcore.runner.dispatch import Cancelled
from uqcore.store.leases import StudyBusy
from uqcore.store.overview import result_digests
from uqcore.study.changes import Choice, settle_change
from uqcore.study.loop import update
from uqcore.study.results import results_of
from uqcore.study.study import Study, current, name_of
from uqflow import tasks
from uqflow.flows.backlog import is_scheduled, skip_late_runs
from uqflow.flows.steps import Tasks
from uqflow.terminal import doubts, say

_PREAMBLE = re.compile(r"^Flow run encountered an exception: ((Input|Uqflow)Error: )?")


def _run_name() -> str:
    given = flow_run.parameters["path"]
    name = given.name if isinstance(given, Study) else name_of(Path(given))
    return f"{name} {datetime.now():%Y-%m-%d %H:%M:%S}"


def _log_failure(_flow: object, run: FlowRun, state: State[Any]) -> None:
    """Leave a line in the output of whatever starts scheduled runs."""
    if run.deployment_id:
        reason = _PREAMBLE.sub("", state.message or "")
        say(f"{run.name} {state.name}: {reason}", "red", stderr=True)


def _log_update(study: Study, before: dict[str, str]) -> None:
    """Say there what an update changed, and any reason not to trust the new results."""
    folder = study.folder
    redone = [name for name, now in result_digests(folder).items() if before.get(name) != now]
    news = f"updated {', '.join(redone)}. Report: {folder.report}" if redone else "nothing changed."
    say(f"{flow_run.name} Completed: {news}", stderr=True)
    for doubt in doubts(folder) if redone else ():
        say(f"Do not rely on this yet: {doubt}", "red", stderr=True)


@flow(
    name="study",
    flow_run_name=_run_name,
    persist_result=False,
    on_failure=[_log_failure],
)
def run_study(
    path: Annotated[Any, WithJsonSchema({"type": "string", "format": "path"})],
    workers: int | None = None,
    cluster: str | None = None,
    retry_failed: bool = False,
    changed: Choice | None = None,
) -> Any:
    """Bring a study up to date: make the missing runs, then redo the stages that changed.

    Args:
        path: The study file, or from Python a `uqcore.Study`.
        workers: The most runs at once, in place of the study's own setting.
        cluster: A kind of cluster, a scheduler's address, or a file with a `cluster` section.
        retry_failed: Whether to make the failed runs again.
        changed: After an edit of the simulator or inputs, reuse the earlier runs or rerun them.

    Returns:
        The results, as `uqcore.run` gives them.
    """
    skip_late_runs()
    study = current(path)
    study.move(cluster, workers)
    try:
        with ExitStack() as stack:
            for each in study.family:
                stack.enter_context(tasks.workers_for(each))
                if notice := settle_change(each, changed):
                    say(notice, "yellow", stderr=True)
            before = result_digests(study.folder)
            update(study, Tasks(), retry_failed=retry_failed)
            if is_scheduled():
                _log_update(study, before)
            return results_of(study)
    except StudyBusy as busy:
        if not is_scheduled():
            raise
        return states.Completed(name="Skipped", message=str(busy))
    except Cancelled as cancelled:
        return states.Cancelled(message=str(cancelled))
