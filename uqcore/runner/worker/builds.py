"""Which builds, the slow calls of cached functions, a worker makes once for all its later runs."""

import gc
import os
import threading
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import psutil
from threadpoolctl import threadpool_info

from uqcore.simulators.python.caches import Build
from uqcore.simulators.python.reads import Listener

_MOST_BUILDS = 4  # of a function: one for each level of fidelity; more, and it takes an input


class Builds:
    """Those that runs have made, less those that could not be kept."""

    def __init__(self) -> None:
        self.wanted: list[Build] = []
        self.tried = Counter[tuple[str, str]]()

    def hear(self, builds: Iterable[Build]) -> None:
        for build in builds:
            if build not in self.wanted and self.tried[build.module, build.name] < _MOST_BUILDS:
                self.tried[build.module, build.name] += 1
                self.wanted.append(build)

    def refuse(self, build: Build) -> None:
        """Leave this call to the runs, and any further ones of its function."""
        self.wanted.remove(build)
        self.tried[build.module, build.name] = _MOST_BUILDS


class Leftovers:
    """Watches a build for what forks would share, or lack. `reads` hears the same events."""

    def __init__(self, reads: Listener) -> None:
        self._reads, self._made = reads, set[Path]()
        self._process = psutil.Process()
        gc.collect()
        self._descriptors, self._threads = self._process.num_fds(), self._process.num_threads()
        self._of_python = threading.active_count()

    def notice(self, event: str, args: tuple[Any, ...]) -> None:
        self._reads.notice(event, args)
        path = args[1] if event == "os.rename" else args[0] if args else None
        if not isinstance(path, str | bytes | os.PathLike):
            return
        # A file that is only added to is a log.
        writes = event == "open" and args[2] & os.O_ACCMODE and not args[2] & os.O_APPEND
        is_new = event in ("os.mkdir", "sqlite3.connect") and not os.path.lexists(path)
        if writes or is_new or event == "os.rename":
            self._made.add(Path(os.fsdecode(path)).absolute())

    def found(self) -> str | None:
        gc.collect()
        if any(path.is_file() or path.is_dir() for path in self._made):
            return "a file or folder of its own"
        if self._process.children():
            return "a process running"
        if self._process.num_fds() > self._descriptors:  # even a reader's position is shared
            return "a file or connection open"
        has_threads = self._process.num_threads() > self._threads
        if threading.active_count() > self._of_python or (has_threads and _has_gnu_threads()):
            return "a thread running"
        return None


def _has_gnu_threads() -> bool:
    """A fork hangs on the threads of GNU OpenMP, where other libraries start theirs again."""
    return any(
        pool["prefix"] == "libgomp" and pool["num_threads"] > 1 for pool in threadpool_info()
    )
