"""The identity of a function that is given as an object: a closure, or one from a notebook.

It covers the function's code and every value that the code can reach: defaults, the variables
that it closes over, and the globals that it names. A library's functions and classes count by name.
"""

import copyreg
import dis
import functools
import hashlib
import io
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from uqcore.simulators.python.dependencies import LIBRARIES, Code, find_installed

_PLAIN = (type(None), bool, int, float, complex, str, type(...))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# What Python and its class builders note about a class, none of which changes what it computes.
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "_abc_impl"}
_BOOKKEEPING |= {"__slotnames__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"}


class Reachable:
    """All that a function reaches. `texts` are the strings among that, which may name files."""

    def __init__(self, function: object) -> None:
        self.texts: set[str] = set()
        self.functions: list[FunctionType] = []
        """The user's own among them."""
        self._function = function
        self._hash = hashlib.sha256()
        self._open: list[int] = []  # the ids of the values that are being walked
        self._done: set[int] = set()  # those of the functions and classes that were
        self._modules: set[ModuleType] = set()
        self._walk(function)
        self.digest = self._hash.hexdigest()[:20]

    def pickled(self) -> bytes:
        """Return the function for another process, with the user's code as it is in this one."""
        with ExitStack() as stack:
            for module in self._modules:
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            _Pickler(file := io.BytesIO(), self.functions).dump(self._function)
            return file.getvalue()

    def _note(self, *words: object) -> None:
        self._hash.update(ascii(words).encode())

    def _walk(self, value: Any) -> None:
        if type(value) in _PLAIN:
            self._note(value)
            if isinstance(value, str):
                self.texts.add(value)
        elif id(value) in self._open:
            self._note("cycle", self._open.index(id(value)))
        else:
            self._open.append(id(value))
            self._note(type(value).__name__)
            for part in self._parts(value):
                self._walk(part)
            self._note("end")
            self._open.pop()

    def _parts(self, value: Any) -> Iterator[Any]:
        """Yield what a value is made of."""
        if isinstance(value, bytes | bytearray):
            self._hash.update(value)
        elif type(value) in (list, tuple):
            yield from value
        elif type(value) in (dict, MappingProxyType):
            yield from (part for item in value.items() for part in item)
        elif isinstance(value, set | frozenset):  # whose order differs between processes
            yield from sorted(value, key=lambda item: Reachable(item).digest)
        elif type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            yield from (str(value.dtype), value.shape, value.tobytes())
        elif isinstance(value, Path):
            yield str(value)
        elif isinstance(value, CodeType):
            yield from _code_parts(value)
        elif isinstance(value, ModuleType):
            yield value.__name__
            if self._is_users(value.__name__):
                yield {k: v for k, v in vars(value).items() if not k.startswith("__")}
        elif isinstance(value, FunctionType | type):
            yield from self._definition_parts(value)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, cached_property):
            yield value.func
        elif (inner := _wrapped(value)) is not None:
            yield inner
        elif value is not np.random.mtrand._rand:  # a run's own seed sets the global stream
            yield from _state(value)

    def _definition_parts(self, value: FunctionType | type) -> Iterator[Any]:
        is_made_on_the_fly = "<" in value.__qualname__  # a closure or a lambda
        if not (self._is_users(value.__module__) or is_made_on_the_fly):
            yield from (value.__module__, value.__qualname__, _wrapped(value))
        elif id(value) in self._done:
            yield value.__qualname__
        elif isinstance(value, type):
            self._done.add(id(value))
            yield value.__bases__
            yield {k: v for k, v in sorted(vars(value).items()) if k not in _BOOKKEEPING}
        else:
            self._done.add(id(value))
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__, vars(value))
            yield [cell.cell_contents for cell in value.__closure__ or ()]
            if self._is_users(value.__globals__.get("__name__")):
                self.functions.append(value)
                yield from _named_by(value)

    def _is_users(self, name: str | None) -> bool:
        """Say whether a module is the user's own, and if so note that it must be sent whole."""
        module = sys.modules.get(name or "")
        if module is None or name == "__main__":
            return True
        file = getattr(module, "__file__", None)
        if file and is_local(module.__name__, Path(file)):
            self._modules.add(module)
            return True
        return False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the user's cached functions whole. By name, those of a notebook would not be found."""

    def __init__(self, file: io.BytesIO, own: list[FunctionType]) -> None:
        super().__init__(file)
        self._own = own

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, functools._lru_cache_wrapper) and value.__wrapped__ in self._own:
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def is_local(module: str, file: Path) -> bool:
    is_ours = module.partition(".")[0] in ("uqcore", "uqflow")
    is_installed = not LIBRARIES.isdisjoint(file.parts) or file.is_relative_to(_STANDARD_LIBRARY)
    return file.suffix == ".py" and not (is_ours or is_installed)


def _wrapped(value: object) -> object:
    """Return the function inside a decorator such as `functools.cache` or `numba.njit`."""
    is_wrapper = callable(value) or isinstance(value, classmethod)
    return getattr(value, "__wrapped__", None) if is_wrapper else None


def _code_parts(code: CodeType) -> Iterator[Any]:
    """Yield what the code does, without its file or its line numbers."""
    yield from (code.co_code, code.co_exceptiontable, code.co_consts, code.co_names)
    yield from (code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount)


def _named_by(function: FunctionType) -> Iterator[Any]:
    """Yield the globals that a function reads, and a digest of each local module it imports."""
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        for step in dis.get_instructions(code):
            name = step.argval
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                yield function.__globals__[name]
            elif step.opname == "IMPORT_NAME":
                file = find_installed(name)
                if file and is_local(name, file):
                    yield Code(name, file, [file.parent], None).digest()


def _state(value: Any) -> Iterator[Any]:
    """Yield what pickling would store of an object."""
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        yield reduced
    else:
        yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)
