"""Importing the user's modules as they were when the study was loaded.

Python has one table of modules, and every study has a `model.py`. A `Snapshot` puts its own
modules in that table while it is in use, and takes them out when another one is needed.
"""

import sys
import threading
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import ClassVar

Sources = tuple[tuple[str, Path, bytes], ...]
"""The name, file and text of each module."""


class _Loader(SourceFileLoader):
    """Compiles the given text, so that neither a later edit nor stale bytecode gets in."""

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.source, self.path, "exec", dont_inherit=True)


class Snapshot:
    """One version of the modules in a study's folder. It is also their import finder."""

    active: ClassVar["Snapshot | None"] = None
    _lock: ClassVar = threading.RLock()

    def __init__(self, roots: tuple[Path, ...], sources: Sources) -> None:
        self.roots = [str(root) for root in roots]
        self._sources = {name: (path, source) for name, path, source in sources}
        self._packages = {name.partition(".")[0] for name in self._sources}
        self._aside: dict[str, ModuleType] = {}

    def load(self, name: str) -> ModuleType:
        with self._lock:
            self.activate()
            return import_module(name)

    def activate(self) -> None:
        if Snapshot.active is self:
            return
        with self._lock:
            if (other := Snapshot.active) is not None:
                other._swap()
                sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not other]
                for root in other.roots:
                    if root in sys.path:
                        sys.path.remove(root)
            self._swap()
            sys.meta_path.insert(0, self)
            sys.path += self.roots
            Snapshot.active = self

    def _swap(self) -> None:
        """Exchange the modules of our names that are in the table for those set aside."""
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._packages]
        taken = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(self._aside)
        self._aside = taken

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        file, source = self._sources[name]
        loader = _Loader(name, str(file))
        loader.source = source
        return spec_from_file_location(name, file, loader=loader)


@cache
def snapshot(roots: tuple[Path, ...], sources: Sources) -> Snapshot:
    """Return this process's one snapshot of these sources, so that they are imported once."""
    return Snapshot(roots, sources)
