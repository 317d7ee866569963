"""What a study is busy with, and the thread that keeps displays of that up to date."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context

from uqcore.report.progress import Activity, Display, display_here
from uqcore.store.folder import StudyFolder
from uqcore.store.overview import save_activities

_REFRESH = 0.25
_STATUS_REFRESH = 2.0  # each one is a write to what may be a shared file system


class _StatusFile(Display):
    """What `uqflow status` reads."""

    def __init__(self, folder: StudyFolder, standings: Mapping[str, str]) -> None:
        self._standings = standings
        self._folder, self._due = folder, time.monotonic() + _STATUS_REFRESH

    def show(self, activities: Sequence[Activity]) -> None:
        if time.monotonic() > self._due:
            self._due = time.monotonic() + _STATUS_REFRESH
            states = {each.stage: each.state for each in activities}
            searching = self._standings if states.keys() & {"search", "runs"} else {}
            save_activities(self._folder, {**searching, **states})

    def close(self) -> None:
        with suppress(OSError):
            save_activities(self._folder, {})


class Board:
    """Every step announces here the work that it cannot skip."""

    def __init__(self, folder: StudyFolder) -> None:
        self._folder = folder
        self._activities: list[Activity] = []
        self.standings: dict[str, str] = {}
        """The latest answer and error of each question of a search, by its stage."""
        self._mutex, self._viewers, self._showing = threading.Lock(), 0, ExitStack()

    @contextmanager
    def working(self, stage: str, detail: str = "") -> Iterator[Activity]:
        self._activities.append(activity := Activity(stage, detail))
        try:
            yield activity
        finally:
            self._activities.remove(activity)

    @contextmanager
    def shown(self, *more: Callable[[], Display]) -> Iterator[None]:
        """Show the work in this process's output, in `status` and on `more`. Uses may overlap."""
        with self._mutex:
            if not self._viewers:
                status = _StatusFile(self._folder, self.standings)
                self._start([display_here(), status, *(make() for make in more)])
            self._viewers += 1
        try:
            yield
        finally:
            with self._mutex:
                self._viewers -= 1
                if not self._viewers:
                    self._showing.close()

    def _start(self, displays: Sequence[Display]) -> None:
        over = threading.Event()

        def refresh() -> None:
            while not over.wait(_REFRESH):
                for display in displays:
                    with suppress(OSError):  # a full disk or a closed pipe costs only the display
                        display.show(list(self._activities))

        thread = threading.Thread(target=copy_context().run, args=(refresh,), daemon=True)
        thread.start()
        for display in displays:
            self._showing.callback(display.close)
        self._showing.callback(thread.join)
        self._showing.callback(over.set)
