"""Seeing which files of the study's folder a function reads, through Python's audit events.

A compiled library or another process opens files unseen. For those, the names in the code and in
the process's arguments are taken as read, if the run leaves them as they were.
"""

import ast
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

from uqcore.digests import Stamp, content_hash
from uqcore.settings import digest
from uqcore.simulators.python.dependencies import LIBRARIES

ABSENT = "absent"
# Formats that are opened by compiled libraries.
_COMPILED = {".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".hdf", ".mat", ".tif", ".tiff", ".parquet"}
_COMPILED |= {".feather", ".db", ".sqlite", ".shp", ".gpkg", ".grib", ".onnx", ".msh", ".vtk"}
_LOGS = {".log", ".out", ".err"}
_CODE = {".py", ".pyc"}  # which the function's own digest covers
_STARTS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork"}
_EVENTS = {"open", "os.listdir", "os.scandir", "os.rename", "os.remove", "os.mkdir", *_STARTS}
_EVENTS |= {"ctypes.dlopen", "sqlite3.connect"}
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_FILE_NAME = re.compile(r"(?!/|.*\.\.)[^\n]{0,200}[^/]\.[A-Za-z]\w*")
_TICK = 20_000_000  # nanoseconds by which a file's times can lag the clock


def state_of(directory: Path, name: str) -> str:
    """Return the hash of a file, or of the list of a folder, whose name ends in a slash."""
    path = directory / name
    if name.endswith("/") and path.is_dir():
        return digest(sorted(item.name for item in path.iterdir() if _may_be_data(Path(item.name))))
    return content_hash(path) if path.is_file() else ABSENT


def _may_be_data(name: Path) -> bool:
    stray = name.name.startswith("._") or name.name in (".DS_Store", "__pycache__")
    of_tools = (p.startswith(".") or p.endswith(".uq") or p in LIBRARIES for p in name.parts[:-1])
    return not (stray or any(of_tools) or name.suffix in {".uq", *_CODE})


class Reads:
    """What one run, or the import of the function, did with the files under `directory`."""

    def __init__(self, directory: Path, named: Iterable[str] = ()) -> None:
        self.directory, self.named, self._began = directory, named, time.time_ns()
        self.read: dict[str, str] = {}
        """The state of each file as it was first read."""
        self.written: set[str] = set()
        self.overwritten: set[str] = set()
        """Those of `written` that were there before, and so could be taken for data."""
        self._possible: set[str] = set()
        self._started_programs = False

    def notice(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _STARTS:
            self._started_programs = True
            self._possible |= set(filter(None, map(self._name, _words(args[:2]))))
        elif event == "os.rename":
            for end in filter(None, map(self._name, args[:2])):
                self._write(end)
        elif name := self._name(args[0]):
            if event in ("os.listdir", "os.scandir"):
                self._read(f"{name}/")
            elif event in ("os.remove", "os.mkdir") or (event == "open" and args[2] & _WRITES):
                self._write(name)
            elif event == "open" and not args[2] & os.O_RDWR:
                self._read(name)
            else:
                self._possible.add(name)

    def _name(self, file: Any) -> str | None:
        if not isinstance(file, str | bytes | os.PathLike):
            return None
        given, inside = os.fsdecode(file), f"{self.directory}{os.sep}"
        for path in (os.path.abspath(given), os.path.realpath(given)):  # noqa: PTH100
            if path.startswith(inside):
                name = path.removeprefix(inside)
                return name if _may_be_data(Path(name)) else None
        return None

    def _read(self, name: str) -> None:
        if name not in self.read and name not in self.written:
            self.read[name] = state_of(self.directory, name)

    def _write(self, name: str) -> None:
        names = {name, f"{Path(name).parent}/"}
        self.written |= names
        self.overwritten |= {n for n in names if n in self.read or (self.directory / n).exists()}

    def data(self) -> Iterator[tuple[str, str, bool]]:
        """Yield each file that was read, its state, and whether the run may have made it."""
        named = (n for n in self.named if self._started_programs or Path(n).suffix in _COMPILED)
        possible = {name for name in (*named, *self._possible) if _has_data(self.directory / name)}
        states = {name: state_of(self.directory, name) for name in possible - {*self.read}}
        for name, state in (states | self.read).items():
            if name not in self.written:
                unseen = self._started_programs or name in states or Path(name).suffix in _COMPILED
                yield name, state, unseen and self._is_new(name)

    def _is_new(self, name: str) -> bool:
        try:
            return Stamp.of(self.directory / name).ctime > self._began - _TICK
        except OSError:
            return True


def _words(arguments: Iterable[Any]) -> Iterator[str]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _words(argument)
        elif isinstance(argument, str | bytes | os.PathLike):
            yield (text := os.fsdecode(argument))
            yield from re.findall(r"""[^\s'"<>|;&=()]+""", re.sub(r">\s*\S+", "", text))


def _has_data(path: Path) -> bool:
    return os.path.isfile(path) and path.suffix not in _LOGS and path.stat().st_size > 0  # noqa: PTH113


class Listener(Protocol):
    def notice(self, event: str, args: tuple[Any, ...]) -> None: ...


L = TypeVar("L", bound=Listener)
_watchers: list[Listener] = []
_imports: list[Reads] = []
_thread = threading.local()


def _hook(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watchers or getattr(_thread, "in_hook", False):
        return
    if sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
        return
    _thread.in_hook = True
    try:
        with suppress(OSError, ValueError):  # the function meets the same error itself
            _watchers[-1].notice(event, args)
    finally:
        _thread.in_hook = False


@cache
def _install() -> None:
    sys.addaudithook(_hook)


@contextmanager
def watching(reads: L) -> Iterator[L]:
    _install()
    _watchers.append(reads)
    try:
        yield reads
    finally:
        _watchers.pop()


@contextmanager
def watching_import(reads: Reads) -> Iterator[None]:
    """Watch a runner import the function, and keep what is seen for the processes that it forks."""
    _imports[:] = [reads]
    with watching(reads):
        yield


def import_reads() -> Reads | None:
    return next(iter(_imports), None)


def named_files(sources: Iterable[bytes], texts: Iterable[str], directory: Path) -> list[str]:
    """Return the files that the code or other texts may name, other than to write to them."""
    texts = [*texts, *(text for source in sources for text in _texts(ast.parse(source)))]
    inside = (text.removeprefix(f"{directory}{os.sep}") for text in texts)
    patterns = {text for text in inside if _FILE_NAME.fullmatch(text)}
    found: set[Path] = set()
    for pattern in patterns:
        with suppress(OSError, ValueError):
            found |= {*directory.glob(pattern), *directory.glob(f"*/{pattern}")}
    names = (path.relative_to(directory) for path in found if _has_data(path))
    return sorted(str(name) for name in names if _may_be_data(name))


def _texts(node: ast.AST) -> Iterator[str]:
    """Yield the code's strings, with `*` for the fields of an f-string."""
    if isinstance(node, ast.Constant | ast.JoinedStr):
        pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
        yield "".join(str(p.value) if isinstance(p, ast.Constant) else "*" for p in pieces)
    elif not _opens_to_write(node):
        for child in ast.iter_child_nodes(node):
            yield from _texts(child)


def _opens_to_write(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    given = (*node.args, *(keyword.value for keyword in node.keywords))
    return any(getattr(argument, "value", "") in ("w", "wb", "a", "ab") for argument in given)
