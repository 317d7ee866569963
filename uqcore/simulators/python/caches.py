"""Noting the slow calls of the user's cached functions, so that another process can make them.

`functools.cache` is the user's word that a result depends on the arguments alone.
"""

import functools
import inspect
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

from uqcore.simulators.python.objects import is_local

_SLOW = 0.05  # seconds; a quicker build would save little more than a fork for each run costs
_lru_cache = functools.lru_cache
_cached: dict[tuple[str, str], Callable[..., Any]] = {}
_noted: list["Build"] = []


@dataclass(frozen=True)
class Build:
    """A call of a cached function."""

    module: str
    name: str
    arguments: bytes
    seconds: float = field(compare=False)

    def make(self) -> None:
        if (self.module, self.name) not in _cached:  # only a run has imported it
            import_module(self.module)
        args, kwargs = pickle.loads(self.arguments)
        _cached[self.module, self.name](*args, **kwargs)


def take_builds() -> list[Build]:
    """Return the slow calls since this was last asked, each after those that it made."""
    builds, _noted[:] = list(_noted), []
    return builds


def watch_caches(package: str) -> None:
    """Time the user's functions that are cached from now on. `package` is theirs if installed."""

    def is_users(function: FunctionType) -> bool:
        space = getattr(inspect.unwrap(function), "__globals__", {})
        module, file = function.__module__ or "?", Path(space.get("__file__") or "")
        return module.partition(".")[0] in (package, "__main__") or is_local(module, file)

    @functools.wraps(_lru_cache)
    def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
        if callable(maxsize):  # it is used without brackets
            return lru_cache(typed=typed)(maxsize)
        cache = _lru_cache(maxsize, typed)
        return lambda f: _timed(f, cache) if type(f) is FunctionType and is_users(f) else cache(f)

    functools.lru_cache = lru_cache  # which `functools.cache` calls


def _timed(function: FunctionType, cache: Callable[[Any], Any]) -> Any:
    @functools.wraps(function)
    def timed(*args: Any, **kwargs: Any) -> Any:
        began = time.monotonic()
        result = function(*args, **kwargs)
        if (seconds := time.monotonic() - began) > _SLOW:
            with suppress(Exception):  # the arguments cannot be sent
                arguments = pickle.dumps((args, kwargs))
                if pickle.loads(arguments) == (args, kwargs):  # or no run would find the result
                    _noted.append(Build(module, name, arguments, seconds))
        return result

    module, name = function.__module__, function.__qualname__
    _cached[module, name] = cached = cache(timed)
    cached.__wrapped__ = function
    return cached
