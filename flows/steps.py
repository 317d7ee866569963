"""The steps of the update loop, each as a Prefect task."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import xarray as xr
from prefect.client.schemas import State
from prefect.futures import PrefectFuture

from uqcore.stages.summary import listing
from uqcore.study.study import Study
from uqflow import tasks
from uqflow.tasks.analysis import BY_STAGE
from uqflow.tasks.stopping import cancellation, is_stop, unless_stopped

_tasks: Any = tasks  # Prefect's overloads take a Dataset for a coroutine


@dataclass
class Planned:
    """A stage's task. Submitted before those that it needs are done, it could stay Pending."""

    study: Study
    stage: str
    given: Sequence["xr.Dataset | Planned"]
    future: PrefectFuture[xr.Dataset] | None = None
    end: State[Any] | None = None

    def submit_if_ready(self, ends: SimpleQueue["Planned"]) -> None:
        needs = [each for each in self.given if isinstance(each, Planned)]
        if not self.future and all(need.end and need.end.is_completed() for need in needs):
            given = [each.future if isinstance(each, Planned) else each for each in self.given]
            self.future = BY_STAGE[self.stage].submit(self.study, *given)
            self.future.add_done_callback(lambda _: ends.put(self))


def _await(step: Planned, steps: Collection[Planned], ends: SimpleQueue[Planned]) -> None:
    """Wait for one stage, unless it cannot start, and submit the others as they become ready."""
    while True:
        cancellation().check()
        for each in steps:
            each.submit_if_ready(ends)
        if step.end or not step.future:
            return
        ended = ends.get()
        assert ended.future
        ended.future.wait()
        ended.end = ended.future.state


class Tasks:
    """Stages that do not need each other are computed side by side."""

    def propose(self, study: Study, stages: Sequence[str], *earlier: xr.Dataset) -> xr.Dataset:
        if list(stages) == ["design"]:
            return unless_stopped(_tasks.design(study, *earlier))
        named = _tasks.propose.with_options(task_run_name=f"propose for {listing(stages)}")
        return unless_stopped(named(study, stages, *earlier))

    def hurry(self, study: Study, stages: Sequence[str], *earlier: xr.Dataset) -> xr.Dataset:
        named = _tasks.hurry.with_options(task_run_name=f"search for {listing(stages)}")
        return unless_stopped(named(study, stages, *earlier))

    def simulate(self, study: Study, stage: str | None, *points: xr.Dataset) -> xr.Dataset:
        name = f"simulate for {stage}" if stage else "simulate"
        return unless_stopped(_tasks.simulate.with_options(task_run_name=name)(study, *points))

    def compute(self, study: Study, stage: str, *given: xr.Dataset | Planned) -> Planned:
        for each in study.family:
            with tasks.workers_for(each) as workers:
                workers.release()  # no more runs will be asked for
        return Planned(study, stage, given)

    def ended(self, started: Mapping[str, Planned]) -> Iterator[tuple[str, BaseException | None]]:
        ends = SimpleQueue[Planned]()
        try:
            for name, step in started.items():
                _await(step, started.values(), ends)
                if step.end and step.end.is_completed():
                    yield name, None
                elif step.future:
                    error = step.future.result(raise_on_failure=False)
                    assert isinstance(error, BaseException)
                    yield name, error
        except BaseException as error:
            cancellation().requested |= not is_stop(error)  # or the stages would go on to their end
            for step in started.values():
                if step.future:
                    step.future.wait()
            raise

    def report(self, study: Study, done: Sequence[Planned], errors: Mapping[str, str]) -> Path:
        futures = [step.future for step in done]
        return unless_stopped(_tasks.report(study, *futures, errors=errors))
