"""What the study's flow does about a pause, a cancel or a signal."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from subprocess import DEVNULL, Popen
from typing import Any

from prefect import get_client, states
from prefect.client.schemas import State
from prefect.context import FlowRunContext
from prefect.exceptions import Pause, TerminationSignal
from prefect.runtime import flow_run

from uqcore.runner.driver.dispatch import Cancelled
from uqcore.spec.cluster import QUEUES
from uqcore.store.folder import STOP
from uqcore.store.overview import read_tally
from uqcore.store.runs.leases import HEARTBEAT, StudyBusy, holder
from uqcore.study.study import Study
from uqflow.flows.backlog import is_resumed, is_scheduled
from uqflow.tasks import log
from uqflow.tasks.counts import Pace, log_new_failures, show_counts
from uqflow.tasks.server import attempt
from uqflow.tasks.stopping import CANCELLED, POLL_SECONDS, Paused, cancellation
from uqflow.tasks.threads import signalled

_HANDOVER = 60.0  # seconds in which the process of a pause must have seen the Resume, and left
_LONGEST_SILENCE = 300.0  # of the server, after which a paused study gives up its lock


@contextmanager
def stoppable(study: Study) -> Iterator[None]:
    """Hold the study's lock, also through a pause, and end its solvers after a cancel."""
    context, stop = FlowRunContext.get(), cancellation()
    assert context
    stop.relayed = True
    if is_resumed():
        _await_lock(study)
    with ExitStack() as stack:
        for each in study.family:
            stack.enter_context(each.folder.writing())
        # Prefect would break off a task that is just starting, and leave it Pending for good.
        unseen = {"flow_run_suspension_request": type(context.flow_run_suspension_request)()}
        stack.enter_context(context.model_copy(update=unseen))
        stack.enter_context(_clearing_up(study))
        try:
            yield
        except Paused:
            _sit_out(study)
            raise


def stopped(reason: BaseException) -> State[Any]:
    """Return the flow's last state, or raise `Pause`, at which Prefect leaves it as it is."""
    stop = cancellation()
    cancelled: State[Any] = states.Cancelled(message=CANCELLED)
    if stop.requested and is_scheduled():  # whose process would log a returned one as an error
        if not (stop.state and stop.state.is_cancelled()):
            client = get_client(sync_client=True)
            attempt(lambda: client.set_flow_run_state(flow_run.id, cancelled, force=True))
        raise Pause(state=cancelled) from None
    if isinstance(reason, TerminationSignal):
        raise reason
    if stop.suspension:
        raise Pause(state=stop.suspension) from None
    return cancelled


def _await_lock(study: Study) -> None:
    deadline = time.monotonic() + _HANDOVER
    while holder(study.folder.locks) and time.monotonic() < deadline and not signalled():
        time.sleep(0.5)


def _sit_out(study: Study) -> None:
    """Stay until the pause is over, as nothing else could pass on a cancel, or resume in time."""
    stop, counts = cancellation(), {each: read_tally(each.folder) for each in study.family}
    pace = Pace()
    until = f" until {stop.resume_at:%Y-%m-%d %H:%M:%S} UTC" if stop.resume_at else ""
    log.info(f"Paused{until}. Resume goes on from here, and Cancel ends the runs under way.")
    while stop.state and stop.state.is_paused():
        if time.monotonic() - stop.heard > _LONGEST_SILENCE:
            return
        time.sleep(POLL_SECONDS)
        if stop.resume_at and stop.resume_at <= datetime.now(UTC):
            attempt(lambda: get_client(sync_client=True).resume_flow_run(flow_run.id))
        with suppress(Paused):
            stop.check()
        for each, before in counts.items() if pace.is_due() else ():
            if before.running and (now := read_tally(each.folder)) != before:
                counts[each] = now
                show_counts(each, now, log_new_failures(each))
    if is_scheduled() and any(tally.running for tally in counts.values()):
        command = [sys.executable, "-P", "-m", "uqflow.flows.handover"]
        command += [str(study.path), str(os.getpid())]
        Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)


def end_solvers(study: Study) -> None:
    """End also those that no task is watching. Each finds the word at its next heartbeat."""
    study.folder.turn = STOP
    deadline = time.monotonic() + 2 * HEARTBEAT
    while read_tally(study.folder).running and time.monotonic() < deadline:
        time.sleep(0.5)


@contextmanager
def _clearing_up(study: Study) -> Iterator[None]:
    """After a cancel or a signal, end the solvers. Only SIGTERM leaves a queue's runs going."""
    try:
        yield
    except BaseException as error:
        # Another error, or a pause, can come between a signal and the next look for one.
        reason = error if isinstance(error, Cancelled) else signalled()
        if reason and not isinstance(error, StudyBusy):
            for each in study.family:
                is_queued = each.settings.cluster.kind in QUEUES
                if isinstance(reason, Cancelled | KeyboardInterrupt) or not is_queued:
                    end_solvers(each)
                show_counts(each, read_tally(each.folder))
            log.info(CANCELLED)
        raise
