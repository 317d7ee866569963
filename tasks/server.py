"""Talking to the Prefect server without depending on it: a study goes on if it is gone."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.context import TaskRunContext
from prefect.settings import get_current_settings

PATIENCE = 15.0

# A program that imported Prefect first has its settings already, with 20 s for a cold start.
_ephemeral = get_current_settings().server.ephemeral
if "startup_timeout_seconds" not in _ephemeral.model_fields_set:
    _ephemeral.startup_timeout_seconds = 180

_overdue: list[threading.Thread] = []


def in_background(call: Callable[[], object]) -> threading.Thread:
    """Start a call to the server, in this run's context. Its failure costs only what it shows."""

    def tolerantly() -> None:
        with suppress(Exception):
            call()

    thread = threading.Thread(target=copy_context().run, args=(tolerantly,), daemon=True)
    thread.start()
    return thread


def is_silent() -> bool:
    """Say whether the server still owes an answer that it should have given."""
    return any(thread.is_alive() for thread in _overdue)


def attempt(call: Callable[[], object]) -> None:
    """Make a call to the server, but wait only so long, and not at all while it is silent."""
    if not is_silent():
        thread = in_background(call)
        thread.join(PATIENCE)
        _overdue[:] = [earlier for earlier in (*_overdue, thread) if earlier.is_alive()]


class Periodic:
    """Calls to the server that are made at most every so often, and are never waited for."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._due = seconds, 0.0
        self._thread: threading.Thread | None = None

    def __call__(self, call: Callable[[], object]) -> None:
        if time.monotonic() > self._due and not (self._thread and self._thread.is_alive()):
            self._due, self._thread = time.monotonic() + self._seconds, in_background(call)

    def wait(self) -> None:
        if self._thread:
            attempt(self._thread.join)


_latest: deque[UUID] = deque(maxlen=100)


def note_task_run() -> None:
    """Remember the current task run, for `await_records`."""
    if not _latest and not get_current_settings().api.url:
        atexit.register(await_records)  # which then comes before the temporary server's end
    if (context := TaskRunContext.get()) and context.task_run.id not in _latest:
        _latest.append(context.task_run.id)


def await_records() -> None:
    """Wait until the server has stored the end of each task. A temporary one would drop them."""
    deadline = time.monotonic() + PATIENCE
    wanted = TaskRunFilter(id=TaskRunFilterId(any_=list(_latest)))
    with suppress(Exception), get_client(sync_client=True) as client:
        while _latest and not is_silent() and time.monotonic() < deadline:
            runs = client.read_task_runs(task_run_filter=wanted)
            if sum(bool(run.state and run.state.is_final()) for run in runs) == len(_latest):
                return
            time.sleep(0.2)
