"""Telling the files that a run wrote from those that were there before it."""

import filecmp
import glob
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uqcore.arrays import Array
from uqcore.simulators.base import Outcome
from uqcore.simulators.command.parsers import read_text
from uqcore.simulators.outputs import Unreadable
from uqcore.simulators.python.dependencies import LIBRARIES
from uqcore.simulators.python.reads import watching
from uqcore.status import Status
from uqcore.watching.notes import EXIT_STATUS, SCRIPT

_CLOCK_SKEW = 60.0  # seconds by which another file server may be ahead of the study folder's
_WROTE = "wrote:"
"""Among a run's values, before an older file that its parser read: 1 if the run wrote it anew."""


@dataclass(frozen=True)
class RunFiles:
    """The files of a run that has ended. Its script was the last to be put in `folder`."""

    folder: Path
    copied: Sequence[Path]
    rendered: Collection[str]

    def check(self, path: Path, pattern: str | None = None) -> None:
        """Raise `Unreadable` unless the run wrote this file, and in it a match of the `pattern`."""
        reason, original = self._staleness(path.resolve()), self._original(path.resolve())
        if pattern and original and not reason:
            text, old = read_text(path), read_text(original)
            if text.startswith(old) and not re.search(pattern, text[len(old) :], re.MULTILINE):
                reason = "all that matches is from the study's own copy, to which it only added"
        if reason:
            raise Unreadable(f"the solver did not write {self._name(path)}: {reason}")

    def check_parsed(self, opened: Collection[Path]) -> dict[str, Array]:
        """Raise `Unreadable` if a parser read only old files, and else return values to keep.

        An old file beside a new one may be a mesh, or a result that this run failed to replace.
        Only other runs can tell, so `without_stale` settles that.
        """
        stale = {path: self._staleness(path) for path in sorted(opened)}
        if stale and all(stale.values()):
            self.check(next(iter(stale)))
        older = (p for p in stale if self._original(p) or not p.is_relative_to(self.folder))
        return {_WROTE + self._name(path): np.array(float(not stale[path])) for path in older}

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)

    def _original(self, path: Path) -> Path | None:
        """Return the study's file of which the run was given a copy at this place."""
        top, _, rest = self._name(path).partition("/")
        originals = (source / rest for source in self.copied if source.name == top)
        return next(filter(Path.is_file, originals), None)

    def _staleness(self, path: Path) -> str:
        written, start = path.stat().st_mtime, (self.folder / SCRIPT).stat().st_mtime
        if not path.is_relative_to(self.folder):
            end = (self.folder / EXIT_STATUS).stat().st_mtime + _CLOCK_SKEW
            in_time = start <= written <= end
            return "" if in_time else "it lies outside the run's folder, and is of another time"
        if self._name(path) in self.rendered:
            return "it is as its template made it" if written < start else ""
        original = self._original(path)
        if original and written == original.stat().st_mtime:
            return "it is the study's own copy"
        if written >= start:
            return ""
        # A script may have moved a copy. A transfer dates the files of a folder in any order.
        namesakes = (
            each
            for source in self.copied
            for each in (source, *source.rglob(glob.escape(path.name)))
        )
        if any(each.is_file() and filecmp.cmp(path, each, shallow=False) for each in namesakes):
            return "it is the study's own copy"
        return "it is older than the run" if written < start - _CLOCK_SKEW else ""


def without_stale(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Fail the runs whose parser read an old file that other runs replace, and so is a result."""
    said = ((key, value) for outcome in outcomes for key, value in outcome.values.items())
    results = {key for key, value in said if key.startswith(_WROTE) and value}

    def judged(outcome: Outcome) -> Outcome:
        for key in sorted(results & outcome.values.keys()):
            if not outcome.values[key]:
                name = key.removeprefix(_WROTE)
                return Outcome(Status.FAILED, f"the solver did not write {name}, as other runs did")
        return outcome

    return list(map(judged, outcomes)) if results else list(outcomes)


class _Opens:
    """Hears of the files that Python opens, wherever they are."""

    def __init__(self) -> None:
        self.read: set[Path] = set()
        self.written: set[Path] = set()

    def notice(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(args[0], str | bytes | os.PathLike):
            path = Path(os.fsdecode(args[0])).resolve()
            (self.written if args[2] & (os.O_WRONLY | os.O_CREAT) else self.read).add(path)


@contextmanager
def files_opened(folder: Path) -> Iterator[set[Path]]:
    """Yield a set that, after the block, holds the data files which were opened to be read."""
    opened: set[Path] = set()
    with _opened_in(folder) as inside, watching(_Opens()) as opens:
        yield opened
    opened.update(filter(_is_data, (inside | opens.read) - opens.written))


def _is_data(path: Path) -> bool:
    of_system = path.parts[1:2] in (("proc",), ("sys",), ("etc",)) or LIBRARIES & {*path.parts}
    return path.is_file() and not of_system and path.suffix not in (".py", ".pyc")


@contextmanager
def _opened_in(folder: Path) -> Iterator[set[Path]]:
    """Linux also tells of what a compiled library or another process opens in a folder."""
    opened: set[Path] = set()
    if sys.platform != "linux":
        yield opened
        return
    from inotify_simple import INotify, flags

    with INotify() as changes:
        places = {}
        for place, _, _ in os.walk(folder):
            with suppress(PermissionError):
                places[changes.add_watch(place, flags.OPEN)] = Path(place)
        yield opened
        opened.update(places[e.wd] / e.name for e in changes.read(timeout=0) if e.wd in places)
