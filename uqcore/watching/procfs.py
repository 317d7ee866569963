"""What /proc says of a process. One that has gone, or hides itself, gives an empty answer."""

# These are read at every start of a program, while it waits, and pathlib is slow.
# ruff: noqa: PTH115, PTH116, PTH123, PTH208

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import NamedTuple


def _read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _link(pid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def fields(pid: int, name: str = "status") -> dict[str, str]:
    """Return the lines of a file such as `status` or `io`, by their labels."""
    lines = (line.partition(":") for line in _read(pid, name).splitlines())
    return {label: value.strip() for label, _, value in lines}


def arguments(pid: int) -> list[str]:
    return _read(pid, "cmdline").rstrip("\0").split("\0")


def pipe(pid: int, descriptor: int) -> str:
    """Return the name of the pipe that a process has open under this number, if it is one."""
    target = _link(pid, f"fd/{descriptor}")
    return target if target.startswith("pipe:") else ""


def first_argument(thread: int) -> int | None:
    """Return that of the system call in which a thread is stopped, as a C `int`."""
    words = _read(thread, "syscall").split()
    return (int(words[1], 16) + 2**31) % 2**32 - 2**31 if len(words) > 3 else None


def is_privileged(pid: int) -> bool:
    """Say whether a process has just started a program that should get another user's rights."""
    if not os.geteuid():
        return False
    try:
        file = os.stat(program := f"/proc/{pid}/exe")
    except PermissionError:  # it may be run but not read, as `sudo` is on some systems
        return True
    except OSError:
        return False
    if file.st_mode & stat.S_ISUID and file.st_uid != os.geteuid():
        return True
    if file.st_mode & stat.S_ISGID and file.st_gid not in (os.getegid(), *os.getgroups()):
        return True
    with suppress(OSError):
        return bool(os.getxattr(program, "security.capability"))
    return False


class Living(NamedTuple):
    pid: int
    parent: int
    cpu_seconds: float
    """With those of the children that it has waited for."""


def descendants() -> list[Living]:
    """Return this process's living descendants, each after its parent."""
    children: dict[int, list[Living]] = {}
    names = os.listdir("/proc") if os.access("/proc/self", os.F_OK) else []
    for pid in map(int, filter(str.isdigit, names)):
        # proc_pid_stat(5), from the third field on: 3 is the state, 4 the parent, 14 to 17 the
        # times and 20 the threads. A zombie with two threads has only lost its first.
        words = _read(pid, "stat").rpartition(")")[2].split()
        if words and (words[0] not in "ZX" or int(words[17]) > 1):
            seconds = sum(map(int, words[11:15])) / os.sysconf("SC_CLK_TCK")
            children.setdefault(int(words[1]), []).append(Living(pid, int(words[1]), seconds))
    found = children.pop(os.getpid(), [])
    for process in found:
        found += children.pop(process.pid, [])
    return found
