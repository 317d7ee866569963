"""Live progress, in the terminal and in the Prefect UI."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from prefect.artifacts import (
    create_link_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from rich import progress as bars
from rich.console import Console

from uqcore.report.runs import duration
from uqcore.runner.dispatch import Progress
from uqcore.simulators.outputs import judge
from uqcore.store.overview import Tally
from uqcore.study.study import Study
from uqflow.clusters.workers import Workers
from uqflow.tasks.artifacts import key, text
from uqflow.tasks.server import Periodic, attempt, cancellation

_FIRST_LINE = 10.0
_LONGEST_SILENCE = 600.0
_LATEST_FAILURES = 5
_mutex = threading.Lock()


def describe(progress: Progress) -> str:
    tally = progress.tally
    parts = [f"{tally.done + tally.failed:,} of {tally.total:,} runs"]
    parts += [f"{tally.failed:,} failed"] * bool(tally.failed)
    parts += [f"{tally.running:,} running"] * bool(tally.running)
    if progress.seconds_left:
        parts.append(f"about {duration(max(1, round(progress.seconds_left)))} left")
    elif tally.pending and not tally.running:
        parts.append("waiting for workers")
    return ", ".join(parts)


@cache
def _display() -> bars.Progress:
    console = Console(stderr=True)
    columns = bars.BarColumn(24), bars.TextColumn("{task.description}", markup=False)
    shown = console.is_interactive or console.is_jupyter
    return bars.Progress(
        *columns, console=console, transient=True, refresh_per_second=4, disable=not shown
    )


@contextmanager
def row(label: str) -> Iterator[bars.TaskID]:
    """Show a bar in the terminal, beside those of other threads."""
    with _mutex:
        display = _display()
        added = display.add_task(label, total=None)
        display.start()
    try:
        yield added
    finally:
        with _mutex:
            display.remove_task(added)
            if not (display.tasks or display.disable):
                display.stop()


class _Lines:
    """For a log file: a line now and then, ever less often."""

    def __init__(self) -> None:
        self._gap = _FIRST_LINE
        self._due = time.monotonic() + self._gap

    def show(self, progress: Progress) -> None:
        if time.monotonic() > self._due:
            print(f"{time.strftime('%H:%M:%S')} {describe(progress)}", file=sys.stderr, flush=True)
            self._gap = min(2 * self._gap, _LONGEST_SILENCE)
            self._due = time.monotonic() + self._gap


class _Artifact:
    """For the UI: the share that is done, the counts, the latest failures and the dashboard."""

    def __init__(self, study: Study, workers: Workers) -> None:
        self._study, self._workers = study, workers
        self._id: Any = None
        self.shown: Tally | None = None
        self.linked = False

    def show(self, progress: Progress) -> None:
        tally, lines = progress.tally, [describe(progress)]
        for record in progress.failures[-_LATEST_FAILURES:]:
            reason = judge(record.outcome, self._study.problem.outputs).message.partition("\n")[0]
            lines.append(f"- Run {record.number}: {text(reason)}")
        percent, description = 100 * (tally.done + tally.failed) / tally.total, "\n".join(lines)
        if self._id:
            update_progress_artifact(self._id, percent, description)
        else:
            self._id = create_progress_artifact(percent, key(self._study, "progress"), description)
        self.shown = tally
        if not self.linked and (link := self._workers.dashboard):
            name = key(self._study, "dashboard")
            create_link_artifact(link, "Dask dashboard", name, "The workers, while they run")
            self.linked = True


@contextmanager
def watching(study: Study, workers: Workers) -> Iterator[Callable[[Progress], None]]:
    """Yield the dispatcher's watcher. It also scales the workers, and passes on a cancel."""
    lines, artifact, update = _Lines(), _Artifact(study, workers), Periodic(2.0)
    stop, latest = cancellation(), None

    def watch(progress: Progress) -> None:
        nonlocal latest
        latest, tally = progress, progress.tally
        stop.check()
        workers.follow(progress)
        if tally != artifact.shown or not artifact.linked:
            update(partial(artifact.show, progress))
        if _display().disable:
            lines.show(progress)
        else:
            ended, label = tally.done + tally.failed, describe(progress)
            _display().update(bar, total=tally.total, completed=ended, description=label)

    with row("runs") as bar:
        yield watch
    if latest:
        update.wait()
        attempt(partial(artifact.show, latest))
