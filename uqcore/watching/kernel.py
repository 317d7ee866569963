"""What Linux offers for following a tree of processes: ptrace(2), seccomp(2) and prctl(2)."""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import signal
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

# __WALL: waiting reports threads and traced processes too.
ALL_CHILDREN = 0x40000000 if sys.platform == "linux" else 0
_CONT, _GETEVENTMSG, _GETSIGINFO, _SEIZE, _LISTEN = 7, 0x4201, 0x4202, 0x4206, 0x4208
_TRACEME, _ATTACH = 0, 16
_EXITKILL = 1 << 20
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_PIDFD_SEND_SIGNAL = 424  # on every processor

_libc = ctypes.CDLL(None, use_errno=True)


class Event(IntEnum):
    """Why a traced thread has stopped."""

    SIGNAL = 0
    FORK = 1
    VFORK = 2
    CLONE = 3
    EXEC = 4
    EXIT = 6
    SECCOMP = 7
    STOP = 128


class Call(IntEnum):
    """The system calls that stop a traced thread, with `Event.SECCOMP`."""

    KILL = 1
    KILL_BY_DESCRIPTOR = 2
    TRACE = 3


class _Numbers(NamedTuple):
    """A processor's number in linux/audit.h, and its numbers for three system calls."""

    architecture: int
    kill: int
    ptrace: int
    seccomp: int


_PROCESSORS = {
    "x86_64": _Numbers(0xC000003E, 62, 101, 317),
    "aarch64": _Numbers(0xC00000B7, 129, 117, 277),
}


def _call(name: str, *arguments: int) -> None:
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, f"{sys.platform} has no {name}")
    if getattr(_libc, name)(*map(ctypes.c_long, arguments)) == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def adopt_orphans() -> None:
    """Become the parent of descendants that daemonise themselves, so that they can be found."""
    if sys.platform == "linux":
        _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap(hear: Callable[[int, int], None]) -> bool:
    """Pass on each child's id and status that is ready, and say whether any child is left."""
    try:
        while (answer := os.waitpid(-1, os.WNOHANG | ALL_CHILDREN))[0]:
            hear(*answer)
    except ChildProcessError:
        return False
    return True


def seize(pid: int) -> None:
    """Trace a child and all that it starts. If this process ends, they are killed."""
    followed = (Event.FORK, Event.VFORK, Event.CLONE, Event.EXEC, Event.EXIT, Event.SECCOMP)
    _call("ptrace", _SEIZE, pid, 0, sum(1 << event for event in followed) | _EXITKILL)


def resume(thread: int, number: int = 0) -> None:
    """Let a stopped thread go on, and pass it the signal that stopped it, if any."""
    _call("ptrace", _CONT, thread, 0, number)


def stay_suspended(thread: int) -> None:
    """Leave a thread that SIGSTOP has suspended to wait for SIGCONT, as it would untraced."""
    _call("ptrace", _LISTEN, thread, 0, 0)


def event_detail(thread: int) -> int:
    """Return the id of the new thread at a fork, the old id at an exec, or the `Call`."""
    detail = ctypes.c_ulong()
    _call("ptrace", _GETEVENTMSG, thread, 0, ctypes.addressof(detail))
    return detail.value


def sender(thread: int) -> int | None:
    """Return the process that sent the signal which stopped a thread, or None for the kernel."""
    siginfo = ctypes.create_string_buffer(128)
    _call("ptrace", _GETSIGINFO, thread, 0, ctypes.addressof(siginfo))
    _, _, code, pid = struct.unpack_from("iii0Pi", siginfo)
    return pid if code <= 0 else None


def report_calls() -> None:
    """Have this process and its descendants stop at each `Call`. It must be traced already.

    SIGKILL is the one signal that a tracer is not told of, so its sender is caught in the act. No
    other call is slowed. On an unknown processor, or an old kernel, nothing is reported.
    """
    if not (numbers := _PROCESSORS.get(platform.machine())):
        return
    # Classic BPF on struct seccomp_data: (operation, skip if equal, skip if not, operand).
    load, equals, give = 0x20, 0x15, 0x06
    number, architecture, first, second = 0, 4, 16, 24
    allow, trace = 0x7FFF0000, 0x7FF00000
    program = [(load, 0, 0, architecture), (equals, 1, 0, numbers.architecture)]
    program += [(give, 0, 0, allow)]
    for call, system_call, argument, value in [
        (Call.KILL, numbers.kill, second, signal.SIGKILL),
        (Call.KILL_BY_DESCRIPTOR, _PIDFD_SEND_SIGNAL, second, signal.SIGKILL),
        *((Call.TRACE, numbers.ptrace, first, request) for request in (_TRACEME, _ATTACH, _SEIZE)),
    ]:
        program += [(load, 0, 0, number), (equals, 0, 3, system_call)]
        program += [(load, 0, 0, argument), (equals, 0, 1, value), (give, 0, 0, trace | call)]
    program += [(give, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    described = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    # Without SPEC_ALLOW, older kernels guard a filtered process against Spectre, which slows it.
    set_mode_filter, spec_allow = 1, 4
    with suppress(OSError):
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call("syscall", numbers.seccomp, set_mode_filter, spec_allow, ctypes.addressof(described))
