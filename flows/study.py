"""The flow of a whole study."""

from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from prefect import flow, get_run_logger, states
from prefect.client.schemas import State
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run
from pydantic import WithJsonSchema

from uqcore.errors import InputError, UqflowError
from uqcore.runner.driver.dispatch import Cancelled
from uqcore.store.overview import report_is_outdated, result_digests
from uqcore.store.runs.leases import StudyBusy
from uqcore.study.changes import Asked, settle_change
from uqcore.study.loop import update
from uqcore.study.results import Results, results_of
from uqcore.study.study import Study, current, name_of
from uqflow import tasks
from uqflow.flows.backlog import is_resumed, is_scheduled, skip_late_runs
from uqflow.flows.steps import Tasks
from uqflow.flows.stops import stoppable, stopped
from uqflow.tasks import log
from uqflow.tasks.artifacts import emit
from uqflow.tasks.overview import publish_notice
from uqflow.tasks.simulation import check_change
from uqflow.tasks.stopping import Paused, cancellation, unless_stopped
from uqflow.tasks.threads import sheltered
from uqflow.terminal import doubts, say

_DOUBTFUL = "Doubtful"
_HOW_TO_STOP = (
    "To stop this study, press Ctrl-C where it was started, or run: prefect flow-run cancel %s"
)
_HOW_TO_CHOOSE = (
    "To choose in the Prefect UI after an edit, start a custom run of the deployment, and set "
    "`changed` to reuse, rerun or check."
)


def _run_name() -> str:
    if is_resumed():
        return str(flow_run.name)
    given = flow_run.parameters["path"]
    name = given.name if isinstance(given, Study) else name_of(Path(given))
    return f"{name} {datetime.now():%Y-%m-%d %H:%M:%S}"


def _tell_starter(state: str, news: object, style: str = "") -> None:
    """Leave a line in the output of whatever starts scheduled runs."""
    if is_scheduled():
        say(f"{flow_run.name} {state}: {news}", style, stderr=True)


@flow(name="study", flow_run_name=_run_name, persist_result=False)
def run_study(
    path: Annotated[Any, WithJsonSchema({"type": "string", "format": "path"})],
    workers: int | None = None,
    cluster: str | None = None,
    retry_failed: bool = False,
    changed: Asked | None = None,
    hurry: bool = False,
) -> Any:
    """Bring a study up to date: make the missing runs, then redo the stages that changed.

    Args:
        path: The study file, or from Python a `uqcore.Study`.
        workers: The most runs at once, in place of the study's own setting.
        cluster: A kind of cluster, a scheduler's address, or a file with a `cluster` section.
        retry_failed: Whether to make the failed runs again.
        changed: After an edit of the simulator or inputs, reuse the earlier runs, rerun them, or
            check a few and reuse the rest if those agree.
        hurry: Whether to keep every worker busy during a search, as `hurry: true` does.

    Returns:
        The results, as `uqcore.run` gives them. With a doubt, the state's name is `Doubtful`.
    """
    skip_late_runs()
    if not is_scheduled():
        get_run_logger().info(_HOW_TO_STOP, flow_run.id)
    try:
        study = current(path)
        study.move(cluster, workers, hurry)
        return sheltered(lambda: _update(study, retry_failed, changed))
    except (Cancelled, Paused, TerminationSignal) as reason:
        return stopped(reason)
    except (UqflowError, OSError) as error:
        if is_scheduled() and isinstance(error, StudyBusy):
            return states.Completed(name="Skipped", message=str(error))
        get_run_logger().error("%s", error)
        _tell_starter("Failed", error, "red")
        if not is_scheduled():
            raise
        return states.Failed(message=str(error), data=UqflowError(str(error)))
    except Exception as error:
        _tell_starter("Failed", repr(error), "red")
        raise


def _update(study: Study, retry_failed: bool, changed: Asked | None) -> Results | State[Results]:
    with stoppable(study):
        with ExitStack() as stack:
            for each in study.family:
                stack.enter_context(tasks.workers_for(each))
                _settle(each, changed)
            before = result_digests(folder := study.folder)
            was_cut_short = is_resumed() or report_is_outdated(folder) or not folder.report.exists()
            update(study, Tasks(), retry_failed=retry_failed)
            results = results_of(study)
        cancellation().check()
        redone = [name for name, now in result_digests(folder).items() if before.get(name) != now]
        return _conclude(study, results, redone, is_new=bool(redone) or was_cut_short)


def _conclude(
    study: Study, results: Results, redone: list[str], *, is_new: bool
) -> Results | State[Results]:
    """Say what the update changed, and tell a study with a doubt apart."""
    folder, reasons = study.folder, doubts(study.folder)
    news = f"updated {', '.join(redone)}. Report: {folder.report}" if redone else "nothing changed."
    _tell_starter(_DOUBTFUL if reasons else "Completed", news)
    if not reasons:
        return results
    for reason in reasons if is_new and is_scheduled() else ():
        say(f"Do not rely on this yet: {reason}", "red", stderr=True)
    message, labels = " ".join(reasons), {"uqflow.results": "new" if is_new else "unchanged"}
    emit(study, "study.doubtful", {"message": message, "doubts": reasons}, labels)
    return states.Completed(name=_DOUBTFUL, message=message, data=results)


def _settle(study: Study, changed: Asked | None) -> None:
    """Decide what an edit does to the earlier runs, and say so wherever the user may look."""
    is_open = is_scheduled() and changed is None
    try:
        if changed == "check":
            notice = unless_stopped(check_change(study))
        else:
            notice = settle_change(study, changed)
    except InputError as question:
        if not is_open:
            raise
        raise InputError(f"{question} {_HOW_TO_CHOOSE}") from None
    if notice:
        say(notice, "yellow", stderr=True)
        if is_scheduled():
            log.warning(notice)
        publish_notice(study, f"{notice} {_HOW_TO_CHOOSE}" if is_open else notice)
