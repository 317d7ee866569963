"""Telling whether the process that holds a file is alive, from this machine or another."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

import psutil

from uqcore.errors import UqflowError
from uqcore.store.files import read_json, write_json

HEARTBEAT = 5.0
SILENCE = 90.0  # longer than NFS caches a file's times


class Owner(TypedDict):
    host: str
    pid: int
    started: float


class StudyBusy(UqflowError):
    """Another process is working on the study."""


def _host() -> str:
    # Containers can share a host name without sharing process ids.
    namespace = Path("/proc/self/ns/pid")
    return socket.gethostname() + (f" {namespace.readlink()}" if namespace.exists() else "")


def this_process() -> Owner:
    return {"host": _host(), "pid": os.getpid(), "started": psutil.Process().create_time()}


def is_alive(owner: Owner, path: Path) -> bool:
    """Ask the kernel about an owner on this machine, and the file's heartbeat about any other."""
    try:
        beating = time.time() - path.stat().st_mtime < SILENCE
        if owner["host"] != _host():
            return beating
        process = psutil.Process(owner["pid"])
        same = abs(process.create_time() - owner["started"]) < 2  # unless the clock was set
        return process.status() != psutil.STATUS_ZOMBIE and (same or beating)
    except (FileNotFoundError, psutil.NoSuchProcess):
        return False


def _generations(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def _holder(path: Path) -> Owner | None:
    owner: Owner | None = read_json(path).get("owner")
    return owner if owner and is_alive(owner, path) else None


def holder(folder: Path) -> Owner | None:
    """Return the live process that holds the lock in `folder`, if any."""
    return _holder(folder / str(max(_generations(folder), default=0)))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the lock in `folder`, or raise `StudyBusy`.

    The lock is the file with the highest number. It is taken from a dead holder by creating
    the next number, which only one contender can do.
    """
    while True:
        last = max(_generations(folder), default=0)
        if owner := _holder(folder / str(last)):
            raise StudyBusy(
                f"This study is already running, as process {owner['pid']} on "
                f"{owner['host'].split()[0]}. Follow it with `uqflow status`."
            )
        path = folder / str(last + 1)
        with suppress(FileExistsError):
            write_json(path, {"owner": this_process()}, exclusive=True)
            if _generations(folder)[-1] == last + 1:
                break
    for earlier in _generations(folder)[:-1]:
        (folder / str(earlier)).unlink(missing_ok=True)

    released = threading.Event()

    def beat() -> None:
        while not released.wait(HEARTBEAT):
            with suppress(OSError):
                os.utime(path)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        with suppress(OSError):  # on a full disk, the lock ends with this process
            write_json(path, {})
