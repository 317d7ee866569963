"""What every task of a study has in common: no cache, and a true final state."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Task, states, task
from prefect.cache_policies import NO_CACHE

from uqcore.study.solvers import SolverChanged
from uqflow.tasks.server import note_task_run
from uqflow.tasks.stopping import CANCELLED, Paused, cancellation, is_stop
from uqflow.tasks.threads import sheltered

P = ParamSpec("P")
R = TypeVar("R")


def study_task(name: str, run_name: str | None = None) -> Callable[[Callable[P, R]], Task[P, R]]:
    """Make a task that Prefect neither caches nor stores, as the study folder does both."""

    def decorate(function: Callable[P, R]) -> Task[P, R]:
        @wraps(function)
        def noted(*arguments: P.args, **keywords: P.kwargs) -> Any:
            note_task_run()
            try:
                return sheltered(lambda: function(*arguments, **keywords))
            except BaseException as error:
                if cancellation().relayed and isinstance(error, SolverChanged):
                    return states.Cancelled(message=error.notice)  # and the loop begins again
                if not (cancellation().relayed and is_stop(error)):
                    raise
                # Raised here, it would count as a failure or a crash.
                message = str(error) if isinstance(error, Paused) else CANCELLED
                return states.Cancelled(message=message)

        return task(
            name=name, task_run_name=run_name or name, cache_policy=NO_CACHE, persist_result=False
        )(noted)

    return decorate
