"""The steps of the update loop, each as a Prefect task."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import xarray as xr
from prefect.client.schemas import State
from prefect.futures import PrefectFuture

from uqcore.stages.summary import listing
from uqcore.study.study import Study
from uqflow import tasks
from uqflow.tasks.analysis import BY_STAGE
from uqflow.tasks.stopping import cancellation

_tasks: Any = tasks  # Prefect's overloads take a Dataset for a coroutine
Pending = PrefectFuture[xr.Dataset]
T = TypeVar("T")


def _unless_stopped(result: T) -> T:
    """Return a task's result, or raise what made it end as cancelled."""
    if isinstance(result, State) and (interruption := cancellation().interruption):
        raise interruption
    return result


class Tasks:
    """Stages that do not need each other are computed side by side."""

    def __init__(self) -> None:
        cancellation().relayed = True

    def propose(self, study: Study, stages: Sequence[str], *earlier: xr.Dataset) -> xr.Dataset:
        if list(stages) == ["design"]:
            return _unless_stopped(_tasks.design(study))
        named = _tasks.propose.with_options(task_run_name=f"propose for {listing(stages)}")
        return _unless_stopped(named(study, stages, *earlier))

    def hurry(self, study: Study, stages: Sequence[str], *earlier: xr.Dataset) -> xr.Dataset:
        named = _tasks.hurry.with_options(task_run_name=f"search for {listing(stages)}")
        return _unless_stopped(named(study, stages, *earlier))

    def simulate(self, study: Study, stage: str | None, *points: xr.Dataset) -> xr.Dataset:
        name = f"simulate for {stage}" if stage else "simulate"
        return _unless_stopped(_tasks.simulate.with_options(task_run_name=name)(study, *points))

    def compute(self, study: Study, stage: str, *given: xr.Dataset | Pending) -> Pending:
        for each in study.family:
            with tasks.workers_for(each) as workers:
                workers.release()  # no more runs will be asked for
        return BY_STAGE[stage].submit(study, *given)

    def ended(self, started: Mapping[str, Pending]) -> Iterator[tuple[str, BaseException | None]]:
        try:
            for name, future in started.items():
                future.wait()
                cancellation().check()
                if future.state.is_completed():
                    yield name, None
                elif future.state.is_final():
                    error = future.result(raise_on_failure=False)
                    assert isinstance(error, BaseException)
                    yield name, error
        except BaseException:
            cancellation().requested = True  # or Prefect would wait for every stage to end
            raise

    def report(self, study: Study, done: Sequence[Pending], errors: Mapping[str, str]) -> Path:
        return _unless_stopped(_tasks.report(study, *done, errors=errors))
