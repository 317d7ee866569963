"""A study's workers and its live progress, in the terminal and in the Prefect UI."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from prefect.artifacts import (
    create_link_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.exceptions import TerminationSignal
from prefect.runtime import deployment

from uqcore.report.progress import Activity, Display, describe
from uqcore.runner.driver.dispatch import Progress
from uqcore.simulators.outputs import judge
from uqcore.store.folder import STOP
from uqcore.store.overview import Tally, read_tally
from uqcore.study.exchange.disclosure import redactor
from uqcore.study.study import Study
from uqflow.clusters import workers as clusters
from uqflow.clusters.workers import Workers
from uqflow.tasks.artifacts import key, text
from uqflow.tasks.server import Periodic, attempt
from uqflow.tasks.standings import show_standings
from uqflow.tasks.stopping import cancellation
from uqflow.terminal import say

_LATEST_FAILURES = 5
_LONG = 5.0  # the seconds after which a computation gets a bar of its own in the UI


@contextmanager
def workers_for(study: Study) -> Iterator[Workers]:
    """Hold a study's lock, keep its workers and show its progress, for all the tasks inside."""
    with clusters.workers_for(study) as workers, shown(study):
        yield workers


def shown(study: Study) -> AbstractContextManager[None]:
    return study.board.shown(partial(_Computations, study))


class _Computations(Display):
    """For the UI: a bar for each computation that takes long."""

    def __init__(self, study: Study) -> None:
        self._study, self._update = study, Periodic(2.0)
        self._bars: dict[Activity, Any] = {}

    def show(self, activities: Sequence[Activity]) -> None:
        long = [each for each in activities if each.seconds > _LONG and each.stage != "runs"]
        if long or self._bars:
            self._update(partial(self._send, long))

    def close(self) -> None:
        self._update.wait()
        if self._bars:
            attempt(partial(self._send, []))

    def _send(self, activities: Sequence[Activity]) -> None:
        for ended in self._bars.keys() - activities:
            update_progress_artifact(self._bars.pop(ended), 100, f"{text(ended.stage)}: ended")
        for activity in activities:
            percent, words = 100 * (activity.share or 0), text(activity)
            if activity in self._bars:
                update_progress_artifact(self._bars[activity], percent, words)
            else:
                name = key(self._study, f"{activity.stage}-activity")
                self._bars[activity] = create_progress_artifact(percent, name, words)


class _Artifact:
    """For the UI: the share that is done, the counts, the latest failures and the dashboard."""

    def __init__(self, study: Study, workers: Workers) -> None:
        self._study, self._workers = study, workers
        self._id: Any = None
        self.shown: tuple[Tally, str] | None = None
        self.linked = False

    def show_stop(self, progress: Progress) -> None:
        """Show the counts that the study is left with, which only its folder knows."""
        tally = read_tally(self._study.folder)
        counts = f"Stopped: {tally.done:,} done, {tally.failed:,} failed"
        counts += f", {tally.running:,} left to finish alone" * bool(tally.running)
        self.show(replace(progress, tally=tally), f"{counts}, {tally.pending:,} not made")

    def show(self, progress: Progress, counts: str | None = None) -> None:
        redacted = redactor(self._study)
        tally, lines = progress.tally, [text(redacted(counts or describe(progress)))]
        for record in progress.failures[-_LATEST_FAILURES:]:
            reason = judge(record.outcome, self._study.problem.outputs).message.partition("\n")[0]
            lines.append(f"- Run {record.number}: {text(redacted(reason))}")
        percent = 100 * (tally.done + tally.failed) / (tally.total or 1)
        description = "\n".join(lines)
        if self._id:
            update_progress_artifact(self._id, percent, description)
        else:
            self._id = create_progress_artifact(percent, key(self._study, "progress"), description)
        self.shown = tally, progress.waiting
        if not self.linked and (link := self._workers.dashboard):
            name = key(self._study, "dashboard")
            create_link_artifact(link, "Dask dashboard", name, "The workers, while they run")
            self.linked = True


@contextmanager
def _detaching(study: Study, workers: Workers) -> Iterator[None]:
    """SIGTERM leaves a queue's runs going, unless it is how Prefect cancels a deployment's run."""
    try:
        yield
    except TerminationSignal:
        if workers.outlives_driver and deployment.id and cancellation().confirm():
            study.folder.turn = STOP
        elif workers.outlives_driver:
            say("The runs in the queue go on, and the next start adopts them.", stderr=True)
        raise


@contextmanager
def watching(study: Study, workers: Workers) -> Iterator[Callable[[Progress], None]]:
    """Yield the dispatcher's watcher. It also scales the workers, and passes on a cancel."""
    artifact, update, standings = _Artifact(study, workers), Periodic(2.0), Periodic(2.0)
    stop, latest = cancellation(), None

    def watch(progress: Progress) -> None:
        nonlocal latest
        latest, tally = progress, progress.tally
        stop.check()
        workers.follow(progress)
        standings(partial(show_standings, study))
        if (tally, progress.waiting) != artifact.shown or not artifact.linked:
            update(partial(artifact.show, progress))

    show_end = artifact.show_stop
    try:
        with _detaching(study, workers):
            yield watch
        show_end = artifact.show
    finally:
        if latest:
            update.wait()
            attempt(partial(show_end, latest))
