"""The audit trail: an entry for each update that changed something, and copies of the sources."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from uqcore.store.files import atomic, read_json, write_json
from uqcore.store.folder import StudyFolder


@dataclass(frozen=True)
class Material:
    """A file that an update rested on."""

    role: str
    sha256: str
    meaning: str
    """What an edit must change to count. For Python, comments and layout are not part of it."""
    copy: str = ""
    """Where the study folder keeps it, if it does."""
    guessable: bool = False
    """Whether its hash may give a password away, so that a report must leave that out."""


@dataclass(frozen=True)
class Update:
    number: int
    began: str
    ended: str
    """When its answers were complete, or nothing if they never were."""
    runs_before: int
    runs_after: int
    """These count the folder's runs, of any version of the simulator."""
    changed: list[str]
    simulator: str
    identity: str
    uqflow: str
    study: str
    """The path of the study file, or of the directory of a study from Python, from the folder."""
    keys: dict[str, str]
    files: dict[str, Material]
    imported: dict[str, str]
    """The name of each table of runs that was imported so far, by its hash."""


def updates(folder: StudyFolder) -> Iterator[Update]:
    """Yield the entries that are whole, latest first. Each is read only when it is asked for."""
    numbered = (path for path in folder.trail.glob("*.json") if path.stem.isdecimal())
    for path in sorted(numbered, key=lambda path: -int(path.stem)):
        saved = read_json(path)
        with suppress(KeyError, TypeError, AttributeError):
            saved["files"] = {name: Material(**each) for name, each in saved["files"].items()}
            yield Update(**saved)


def save(folder: StudyFolder, update: Update) -> None:
    write_json(folder.trail / f"{update.number:05d}.json", asdict(update))


def place_of(name: str, sha256: str) -> str:
    """Return where a file's copy belongs in the study folder, beside its other versions."""
    return f"trail/files/{Path(name).name}/{sha256}"


def keep(folder: StudyFolder, place: str, content: bytes, origin: Path | None) -> None:
    """Store a copy, which nobody may read who cannot read its `origin`."""
    if not (folder.path / place).exists():
        with atomic(folder.path / place, mode=0o600) as file:
            with suppress(OSError):
                os.fchown(file.fileno(), -1, origin.stat().st_gid if origin else -1)
            with suppress(PermissionError):  # some file systems have no permissions
                os.fchmod(file.fileno(), _allowed(folder, origin, os.fstat(file.fileno()).st_gid))
            file.write(content)


def restrict(folder: StudyFolder, place: str, origin: Path | None) -> None:
    """Take from every version of a file the permissions that the file itself has lost."""
    for copy in (folder.path / place).parent.glob("[!.]*"):
        with suppress(PermissionError):  # it is another user's
            now = copy.stat()
            if extra := now.st_mode & 0o077 & ~_allowed(folder, origin, now.st_gid):
                copy.chmod(stat.S_IMODE(now.st_mode) & ~extra)


def _allowed(folder: StudyFolder, origin: Path | None, group: int) -> int:
    """Return the mode for a copy in this group. A file in a private directory is private too."""
    if origin is None or not origin.exists():
        return 0o600
    own = origin.stat()
    mode = own.st_mode & 0o777
    if own.st_gid != group and not mode & stat.S_IROTH:
        mode &= ~stat.S_IRWXG
    for directory in set(origin.resolve().parents) - set(folder.path.resolve().parents):
        around = directory.stat()
        if not around.st_mode & stat.S_IXOTH:
            admits_group = around.st_mode & stat.S_IXGRP and around.st_gid == group
            mode &= 0o770 if admits_group else 0o700
    return mode | stat.S_IRUSR
