"""The installed packages that this process has loaded, and their versions.

`importlib.metadata.packages_distributions` would add 0.4 s to each worker's start, so the few
facts that are needed come from the names and the file lists of the `.dist-info` folders.
"""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

_LABEL = "package "
_NUMERICAL = {"numpy", "scipy", "pandas", "xarray"}  # which count even if uqflow loaded them first
_FOLDER = re.compile(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info")
_TOP = re.compile(r"^\w+(?=[/.]|$)", re.MULTILINE)
_IMPORT = re.compile(rb"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_of_uqflow: set[str] = set()


def _folders() -> list[Path]:
    """Return each package's folder of metadata, in the order in which imports would find them."""
    found = []
    for entry in sys.path:
        with suppress(OSError):
            found += [Path(entry, n) for n in sorted(os.listdir(entry)) if _FOLDER.fullmatch(n)]  # noqa: PTH208
    return found


class Installed:
    """The packages as they were when this was made."""

    def __init__(self) -> None:
        self._folders = _folders()
        self._versions: dict[str, str] = {}
        self._providers: dict[str, set[str]] = {}
        for folder in self._folders:
            name, version = _FOLDER.findall(folder.name)[0]
            modules = {name.lower()}
            for listed in ("RECORD", "top_level.txt"):
                with suppress(OSError):
                    modules.update(_TOP.findall((folder / listed).read_text(errors="replace")))
            label = _LABEL + re.sub(r"[_.]+", "-", name.lower())
            self._versions.setdefault(label, version)
            for module in modules if name != "uqflow" else ():
                self._providers.setdefault(module, set()).add(label)

    def is_outdated(self) -> bool:
        return _folders() != self._folders

    def versions(self, modules: Iterable[str], labels: Iterable[str] = ()) -> dict[str, str]:
        """Return, by label, those of the packages with these top-level modules or these labels."""
        providers = (label for module in modules for label in self._providers.get(module, ()))
        return {each: self._versions[each] for each in self._versions.keys() & {*providers, *labels}}


installed = cache(Installed)


def leave_out_loaded() -> None:
    """Take the modules loaded so far to be uqflow's own, whose upgrade changes no result."""
    _of_uqflow.update(sys.modules.keys() - _NUMERICAL)


def loaded() -> set[str]:
    return sys.modules.keys() - _of_uqflow - sys.stdlib_module_names


def imported_by(source: bytes) -> set[str]:
    """Return the modules that code imports, be it only once a function is called."""
    return {name.decode() for name in _IMPORT.findall(source)} - sys.stdlib_module_names
