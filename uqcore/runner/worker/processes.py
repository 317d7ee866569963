"""Keeping hold of every process that a simulator starts, and ending them all."""

import fcntl
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from uqcore.watching.kernel import reap

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)  # LSF begins with SIGINT
_GRACE = 2.0


def die_with(lifeline: int) -> None:
    """Have the kernel kill this process group when the other end of a pipe closes."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def end_descendants(hear: Callable[[int, int], None]) -> None:
    """Ask every descendant to end, and kill those that have not after a short grace."""
    start, asked = time.monotonic(), set()
    while reap(hear) and (waited := time.monotonic() - start) < 5 * _GRACE:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if waited > _GRACE:
                    process.kill()
                elif process.pid not in asked:
                    asked.add(process.pid)
                    process.terminate()
        time.sleep(0.005 + waited / 10)
