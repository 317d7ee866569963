"""The environments in which runs were made: what a worker had, beyond the simulator's own files."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from uqcore.settings import digest
from uqcore.store.files import read_json, write_json
from uqcore.store.folder import StudyFolder

Environment = Mapping[str, str]
"""The version or hash of each part, by a label such as `package numpy`."""
SETUP, MODULES = "cluster.setup", "modules"
PART = "its environment"
"""The part that a definition gains when another environment gives other results."""


def name_of(environment: Environment) -> str:
    """Its letter keeps a spreadsheet from taking it for a number."""
    return f"e{digest(environment)[:12]}"


def _path(folder: StudyFolder, name: str) -> Path:
    return folder.environments / f"{name}.json"


def save(folder: StudyFolder, environment: Environment) -> str:
    """Store an environment, and return its name."""
    if load(folder, name := name_of(environment)) != environment:
        write_json(_path(folder, name), environment)
    return name


def load(folder: StudyFolder, name: str) -> dict[str, str]:
    """Return an environment, which is empty if it was not recorded."""
    return read_json(_path(folder, name)) if name else {}


def accepted(folder: StudyFolder, identity: str) -> list[str]:
    """Return the environments that may make a simulator's runs, whether or not they have yet."""
    return read_json(_path(folder, "accepted")).get(identity, [])


def accept(folder: StudyFolder, identity: str, names: list[str]) -> None:
    path = _path(folder, "accepted")
    write_json(path, read_json(path) | {identity: list(dict.fromkeys(names))})


@dataclass(frozen=True)
class Mismatch:
    """An environment whose runs may not join those of a version, until that is settled."""

    version: str
    environment: str
    said: str
    is_certain: bool
    """Whether its check run gave other results. If not, that run failed, perhaps only for now."""
    earlier: Mapping[str, str] | None = None
    """The definition under which it has made runs before."""
    is_vouched_for: bool = False


def mismatch(folder: StudyFolder, version: str) -> Mismatch | None:
    noted = read_json(_path(folder, "mismatch"))
    return Mismatch(**noted) if noted.get("version") == version else None


def note_mismatch(folder: StudyFolder, found: Mismatch) -> None:
    write_json(_path(folder, "mismatch"), asdict(found))


def clear_mismatch(folder: StudyFolder) -> None:
    _path(folder, "mismatch").unlink(missing_ok=True)
