"""Noticing that a run has built something, such as a cached model, that later runs would use."""

import gc
import sys
from types import ModuleType
from typing import Self

import psutil

from uqcore.simulators.base import Executable
from uqcore.simulators.python.simulator import PythonSimulator

_SLOW = 0.25  # seconds; quicker runs share a process anyway, two or more to a batch
_MANY_OBJECTS = 20_000  # as a large library's import leaves; uqflow's own part of a run leaves tens


class Leftovers:
    """Compares what a process holds with what it held when this was made."""

    def __init__(self, simulator: Executable, slow: float = _SLOW) -> None:
        self._simulator, self._slow, self._seconds = simulator, slow, 0.0
        self._objects, self._globals = sys.getallocatedblocks(), _globals(simulator)

    def hold_a_model(self, seconds: float) -> bool:
        """Say whether a run that took so long has left something that a fork would inherit."""
        self._seconds = seconds
        if seconds < self._slow or not isinstance(self._simulator, PythonSimulator):
            return False
        gc.collect()
        has_grown = sys.getallocatedblocks() - self._objects > _MANY_OBJECTS
        has_kept = has_grown or _globals(self._simulator) != self._globals
        return has_kept and not psutil.Process().children()

    def since_build(self) -> Self:
        """Start afresh. A run that builds another model takes about as long as the first did."""
        return type(self)(self._simulator, max(self._slow, self._seconds / 4))


def _globals(simulator: Executable) -> list[tuple[int, int]]:
    """Return the identity and the size of each global value in the user's own modules."""
    if not isinstance(simulator, PythonSimulator):
        return []
    return [(id(value), _size(value)) for value in simulator.python.global_values()]


def _size(value: object) -> int:
    if isinstance(value, dict | list | set):
        return len(value)
    if hasattr(type(value), "cache_info"):  # of `functools.cache`
        return value.cache_info().currsize  # type: ignore[attr-defined]
    if isinstance(value, ModuleType) or not type(value).__dictoffset__:
        return 0
    return sum(each is not None for each in vars(value).values())
