"""Hashes of files. That of a large file is remembered, in the user's cache, until it changes."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LARGE = 2**20  # bytes; a smaller file is hashed in a few milliseconds
_SECOND = 10**9


class Stamp(NamedTuple):
    """What changes with a file. `ctime` does so even if an edit puts `mtime` back."""

    size: int
    mtime: int
    inode: int
    ctime: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        stat = path.stat()
        return cls(stat.st_size, stat.st_mtime_ns, stat.st_ino, stat.st_ctime_ns)

    @property
    def settled(self) -> bool:
        """Whether the disk's clock has ticked since, so that another edit would show."""
        tick = _SECOND // 50 if self.ctime % _SECOND else 2 * _SECOND
        return time.time_ns() - self.ctime > tick


def content_hash(path: Path, *, remember: bool = True) -> str:
    """Return a short hash of a file's bytes."""
    stamp = Stamp.of(path)
    if stamp.size < _LARGE or not (remember and stamp.settled):
        return _hashed(path)
    note = _note_on(path)
    with suppress(OSError, ValueError):
        *numbers, known, _ = note.read_text().split(" ")
        if numbers == list(map(str, stamp)):
            return known
    found = _hashed(path)
    if Stamp.of(path) == stamp:
        with suppress(OSError):  # a home may be read-only
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(" ".join([*map(str, stamp), found, "\n"]))
    return found


def _hashed(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def _note_on(path: Path) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(cache, "uqflow", "hashes", hashlib.sha256(bytes(path.resolve())).hexdigest()[:32])
