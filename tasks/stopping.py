"""How a signal, a cancel or a pause reaches the tasks of a flow run."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import State
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.states import Suspended

from uqcore.errors import UqflowError
from uqcore.runner.driver.dispatch import Cancelled
from uqcore.study.solvers import SolverChanged
from uqcore.study.study import Study
from uqflow.tasks.server import Periodic, attempt
from uqflow.tasks.threads import abandonable, allow_for_abandoned, signalled

T = TypeVar("T")
POLL_SECONDS = 2.0
CANCELLED = "The study was cancelled. Finished runs are kept."


class Paused(UqflowError):
    """Raised by a watcher, this starts no more runs, and lets the running solvers finish."""


class Cancellation:
    """Whether a flow run is to stop. Prefect itself signals only the flows of deployments."""

    def __init__(self, context: FlowRunContext | None) -> None:
        self.requested = False
        self.relayed = False
        """Whether the flow deals with a stop itself, so that a task may end as cancelled."""
        self.state: State[Any] | None = None
        """The flow run's, as the server last gave it."""
        self.heard = time.monotonic()
        """When that was."""
        self.resume_at: datetime | None = None
        run = context.flow_run if context else None
        self._flow_run, self._is_deployed = run.id if run else None, bool(run and run.deployment_id)
        self._suspension = context.flow_run_suspension_request if context else None
        self._poll, self._reading = Periodic(POLL_SECONDS), threading.Lock()

    @property
    def suspension(self) -> State[Any] | None:
        """The state in which Prefect has found the flow run paused, if it ever has."""
        return self._suspension.get_state() if self._suspension else None

    def check(self) -> None:
        """Raise `Cancelled`, a signal's error or `Paused`, if it is."""
        signal, pause = signalled(), self.suspension
        if pause or (isinstance(signal, TerminationSignal) and self._is_deployed):  # maybe a cancel
            attempt(self._read)
        if not (self.requested or signal or pause):
            self._poll(self._read)
            return
        allow_for_abandoned()
        if self.requested:
            raise Cancelled(CANCELLED)
        raise signal or Paused("The study is paused. Runs under way finish, and are kept.")

    def _read(self) -> None:
        if not self._flow_run:
            return
        client = get_client(sync_client=True)
        with self._reading:
            self.state = state = client.read_flow_run(self._flow_run).state
            assert state
            self.heard, timeout = time.monotonic(), state.state_details.pause_timeout
            self.requested |= state.is_cancelling() or state.is_cancelled()
            if self.relayed and state.is_paused() and timeout:
                # The UI promises to resume at the timeout, when the server would fail the flow run.
                self.resume_at = timeout.astimezone(UTC)
                message = f"It resumes at {self.resume_at:%Y-%m-%d %H:%M:%S} UTC."
                client.set_flow_run_state(self._flow_run, Suspended(message=message), force=True)


_shared: dict[UUID, Cancellation] = {}


def cancellation() -> Cancellation:
    """Return what all the tasks of the current flow run share."""
    context = FlowRunContext.get()
    if not (context and context.flow_run):
        return Cancellation(None)
    return _shared.setdefault(context.flow_run.id, Cancellation(context))


def is_stop(error: BaseException) -> bool:
    """Say whether an error is a stop that somebody asked for."""
    return isinstance(error, Cancelled | Paused) or error is signalled()


def unless_stopped(result: T) -> T:
    """Return a task's result, or raise what made it end as cancelled."""
    if isinstance(result, State):
        cancellation().check()
        raise SolverChanged(str(result.message))  # the one reason that is no stop
    return result


def until_stopped(study: Study, call: Callable[[], T]) -> T:
    """Make a long call that a stop does not wait for. It keeps the study's lock until it ends."""

    def locked() -> T:
        with study.folder.writing():
            return call()

    return abandonable(locked, cancellation().check)
