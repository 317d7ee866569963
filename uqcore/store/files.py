"""Writes that a crash leaves either whole or absent."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of files, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def scratch_name(path: Path) -> Path:
    """Return an unused hidden name beside `path`."""
    return path.with_name(f".{secrets.token_hex(8)}.tmp")


@contextmanager
def atomic(path: Path, *, exclusive: bool = False, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` only once it is complete and on the disk.

    With `exclusive`, an existing file is left alone and `FileExistsError` is raised. That
    rests on `link`, which is atomic on shared file systems where `flock` is not.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(path)
    try:
        with open(scratch, "wb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.link if exclusive else os.replace)(scratch, path)
        sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, content: object, *, exclusive: bool = False) -> None:
    with atomic(path, exclusive=exclusive) as file:
        file.write(json.dumps(content).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return a file's object, which is empty if the file is absent or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
