"""Work that is under way, and the displays of it: a terminal, a log file and a notebook."""

import html
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rich import progress as bars
from rich.console import Console

from uqcore.notices import announce
from uqcore.runner.driver.dispatch import Progress
from uqcore.wording import duration, whole_percent

_FIRST_LINE = 10.0  # seconds before a log file gets a line; the gap then doubles
_LONGEST_SILENCE = 600.0


@dataclass(eq=False)
class Activity:
    """One step that is being worked on."""

    stage: str
    detail: str = ""
    share: float | None = None
    """How much of what `detail` names is done, if that is known."""
    began: float = field(default_factory=time.monotonic)

    told: int = 0
    """How many of the dispatcher's notices have been printed."""

    def tell(self, what: str, done: float, total: float | None) -> None:
        """Take a computation's word on how far it is."""
        self.share = done / total if total else None
        self.detail = what if self.share is None else f"{what}, {whole_percent(self.share)}"

    def follow(self, progress: Progress) -> None:
        """Take the dispatcher's word on the runs."""
        tally = progress.tally
        self.detail, self.share = (
            describe(progress),
            (tally.done + tally.failed) / (tally.total or 1),
        )
        for notice in progress.notices[self.told :]:
            announce(notice)
        self.told = len(progress.notices)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    @property
    def state(self) -> str:
        return f"{self.detail or 'computing'} ({duration(round(self.seconds))} so far)"

    def __str__(self) -> str:
        return f"{self.stage}: {self.state}"


def describe(progress: Progress) -> str:
    tally = progress.tally
    parts = [f"{tally.done + tally.failed:,} of {tally.total:,} runs"] if tally.total else []
    if tally.failed:
        parts.append(f"{tally.failed:,} failed")
    if tally.running:
        parts.append(f"{tally.running:,} running")
    if progress.seconds_left:
        parts.append(f"about {duration(max(1, round(progress.seconds_left)))} left")
    elif tally.pending and not (tally.running or progress.checking):
        parts.append(f"{tally.pending:,} yet to start")
    if progress.waiting:
        parts.append(progress.waiting)
    return ", ".join(parts)


class Display:
    """Something that shows activities. It is called a few times a second, from one thread."""

    def show(self, activities: Sequence[Activity]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Clear what was shown."""


class TerminalBars(Display):
    def __init__(self, console: Console) -> None:
        columns = bars.BarColumn(24), bars.TextColumn("{task.description}", markup=False)
        self._bars = bars.Progress(*columns, console=console, transient=True, auto_refresh=False)
        self._rows: dict[Activity, bars.TaskID] = {}
        self._bars.start()

    def show(self, activities: Sequence[Activity]) -> None:
        for ended in self._rows.keys() - activities:
            self._bars.remove_task(self._rows.pop(ended))
        for activity in activities:
            if activity not in self._rows:
                self._rows[activity] = self._bars.add_task("", total=None)
            total = None if activity.share is None else 1
            row = self._rows[activity]
            self._bars.update(row, total=total, completed=activity.share, description=str(activity))
        self._bars.refresh()

    def close(self) -> None:
        self._bars.stop()


class LogLines(Display):
    """A line now and then, ever less often while the same step goes on."""

    def __init__(self) -> None:
        self._due: dict[Activity, float] = {}

    def show(self, activities: Sequence[Activity]) -> None:
        self._due = {activity: self._due.get(activity, _FIRST_LINE) for activity in activities}
        for activity, due in self._due.items():
            if activity.seconds > due:
                announce(str(activity))
                self._due[activity] = due + min(due, _LONGEST_SILENCE)


class NotebookBar(Display):
    """One output of the cell, which is rewritten in place."""

    def __init__(self) -> None:
        from IPython.display import display

        self._handle: Any = display({"text/plain": ""}, raw=True, display_id=True)
        self._shown = ""

    def show(self, activities: Sequence[Activity]) -> None:
        words = "; ".join(map(str, activities))
        if words and words != self._shown:
            share = activities[0].share
            value = "" if share is None else f' value="{share:.3f}"'
            bar = f"<progress{value}></progress> {html.escape(words)}"
            self._handle.update({"text/html": bar, "text/plain": words}, raw=True)
            self._shown = words

    def close(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)


def display_here() -> Display:
    """Return the display that suits where this process writes."""
    console = Console(stderr=True)
    if console.is_jupyter:
        return NotebookBar()
    return TerminalBars(console) if console.is_interactive else LogLines()
