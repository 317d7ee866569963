"""Telling from the disks themselves whether a run may have lacked room."""

import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from uqcore.simulators.base import FULL_DISK

_FASTEST_WRITE = 2e9  # bytes per second, so that the disk cannot fill far between two looks
_PAUSES = 0.05, 10.0  # the shortest and the longest between two looks, in seconds
_TIGHT = 2**28  # bytes; this much can be written and deleted again between two looks
_NOTHING = 2**16  # bytes; a disk with less refuses most writes


class DiskWatch:
    """Follows the room in the study folder and for temporary files, while this process lives."""

    def __init__(self, store: Path) -> None:
        self._places = [store, Path(os.environ.get("TMPDIR") or "/tmp")]
        self.lowest, self.place = float("inf"), store
        self._at_first = self.look()
        threading.Thread(target=self._follow, daemon=True).start()

    def look(self) -> float:
        least = float("inf")
        for place in self._places:
            try:
                usage = shutil.disk_usage(place)
            except OSError:
                continue
            if usage.total:  # which some network file systems do not report
                least = min(least, usage.free)
                if usage.free < self.lowest:
                    self.lowest, self.place = usage.free, place
        return least

    def _follow(self) -> None:
        free = self._at_first
        while True:
            time.sleep(min(max(free / _FASTEST_WRITE, _PAUSES[0]), _PAUSES[1]))
            free = self.look()

    def may_have_filled(self, *, alone: bool) -> bool:
        """Say whether a write may have been refused. Beside other runs, a tight disk is enough."""
        self.look()
        if self.lowest < _NOTHING or self._refuses_writes():
            return True
        if self.lowest > _TIGHT:
            return False
        # A solver that deletes its scratch files as it fails leaves only this trace.
        return not alone or _bytes_written() > self._at_first - _NOTHING

    def _refuses_writes(self) -> bool:
        """A quota does not show in the free space."""
        try:
            with tempfile.TemporaryFile(dir=self._places[0], prefix=".", buffering=0) as file:
                file.write(os.urandom(_NOTHING))
        except OSError as error:
            return error.errno in FULL_DISK
        return False


def _bytes_written() -> int:
    """Return what this process, and its children that have ended, have written."""
    if sys.platform != "linux" or not Path("/proc/self/io").exists():
        return 0
    return psutil.Process().io_counters().write_chars
