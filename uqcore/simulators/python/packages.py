"""The installed packages that a simulator uses, and their versions.

`importlib.metadata.packages_distributions` reads the list of files of every package, which would
slow each worker's start. The names of the `.dist-info` folders nearly always say enough.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

PACKAGE = "package "
_ABSENT = "absent"
_NUMERICAL = {"numpy", "scipy"}  # which count even though uqflow has loaded them first
_FOLDER = re.compile(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info")
_TOP = re.compile(r"^\w+(?=[/.]|$)", re.MULTILINE)
_IMPORT = re.compile(rb"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_REQUIRED = re.compile(r"^Requires-Dist: *([\w.-]+)(?!.*\bextra\b)", re.MULTILINE)
_of_uqflow: set[str] = set()


def _label(name: str) -> str:
    return PACKAGE + re.sub(r"[-_.]+", "-", name.lower())


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""


def _listing(places: Sequence[str]) -> list[tuple[str, str]]:
    """Return the entries of the folders that hold packages, in the order in which imports look."""
    found = []
    for place in places:
        with suppress(OSError):
            names = sorted(os.listdir(place))  # noqa: PTH208
            if any(name.endswith("-info") for name in names):
                found += [(place, name) for name in names]
    return found


def _metadata(listing: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(place, name) for place, name in listing if name.endswith("-info")]


class Installed:
    """The packages in some folders, as they were when this was made."""

    def __init__(self, places: Sequence[str]) -> None:
        self.places, listing = list(places), _listing(places)
        self._metadata = _metadata(listing)
        self._modules = {name.partition(".")[0] for _, name in listing}
        self._found: dict[str, tuple[str, Path]] = {}
        for place, name in self._metadata:
            if match := _FOLDER.fullmatch(name):
                self._found.setdefault(_label(match[1]), (match[2], Path(place, name)))

    def is_outdated(self) -> bool:
        return _metadata(_listing(self.places)) != self._metadata

    @cached_property
    def _providers(self) -> dict[str, set[str]]:
        providers: dict[str, set[str]] = {}
        for label, (_, folder) in self._found.items():
            for module in set(
                _TOP.findall(_text(folder / "RECORD") + _text(folder / "top_level.txt"))
            ):
                providers.setdefault(module, set()).add(label)
        return providers

    def providing(self, modules: Iterable[str]) -> set[str]:
        """Return the labels of the packages that have these top-level modules."""
        labels = set()
        for module in modules:
            if _label(module) in self._found:
                labels.add(_label(module))
            elif module in self._modules:  # as `sklearn` is scikit-learn's
                labels |= self._providers.get(module, set())
        return labels - {_label("uqflow")}

    def with_required(self, labels: Iterable[str]) -> set[str]:
        """Add the packages that these depend on."""
        found, pending = set[str](), set(labels)
        while pending := pending & self._found.keys() - found:
            found |= pending
            texts = [_text(self._found[label][1] / "METADATA") for label in pending]
            pending = {_label(name) for text in texts for name in _REQUIRED.findall(text)}
        return found

    def versions(self, labels: Iterable[str]) -> dict[str, str]:
        """Return the version of each package among these labels."""
        wanted = (label for label in labels if label.startswith(PACKAGE))
        return {label: self._found.get(label, [_ABSENT])[0] for label in wanted}


@cache
def installed() -> Installed:
    """Return this process's packages. A runner asks once it has imported the simulator."""
    return Installed(sys.path)


def leave_out_loaded() -> None:
    """Take the modules loaded so far to be uqflow's own, whose upgrade changes no result."""
    _of_uqflow.update(sys.modules.keys() - _NUMERICAL)


def in_use(also: Iterable[str], modules: Iterable[str] = ()) -> dict[str, str]:
    """Return the versions of Python, of the packages loaded since, and of some others."""
    loaded = {name for name in sys.modules.keys() - _of_uqflow if "." not in name}
    labels = installed().providing({*loaded, *modules} - sys.stdlib_module_names)
    return {"Python": sys.version.split()[0]} | installed().versions({*labels, *also})


def imported_by(source: bytes) -> set[str]:
    """Return the modules that code imports, be it only once a function is called."""
    return {name.decode() for name in _IMPORT.findall(source)} - sys.stdlib_module_names
