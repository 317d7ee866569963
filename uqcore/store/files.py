"""Writes that a crash leaves whole or absent, and reads that get past a network's caches.

Nothing here needs hard links or `flock`, which some shared file systems lack.
"""

import errno
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

LONGEST_LAG = 65.0  # NFS trusts what it knows of a folder for up to 60 s
STALE_TRIES = 3  # a handle goes stale when another node replaces its file
_FILLING_SECONDS = 10.0  # from the creation of a small file until its text is seen


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of files, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some cannot flush a folder
            raise
    finally:
        os.close(descriptor)


def scratch_name(path: Path) -> Path:
    """Return an unused hidden name beside `path`."""
    return path.with_name(f".{secrets.token_hex(8)}.tmp")


@contextmanager
def atomic(path: Path, *, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` only once it is complete and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(path)
    try:
        with open(scratch, "wb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
        sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    with atomic(path) as file:
        file.write(json.dumps(content).encode() + b"\n")


def create(path: Path, content: object) -> int:
    """Start a file with a line of JSON, or raise `FileExistsError`. Return it, open to append.

    Only one process can succeed, on any node. The others may see the file before its line.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o666)
    except PermissionError as error:
        # SFTP has no other way to say that it exists, and this node may remember it as absent.
        if wait_for(path.exists, LONGEST_LAG if error.errno == errno.EPERM else 0):
            raise FileExistsError(path) from None
        raise
    try:
        append(descriptor, json.dumps(content).encode() + b"\n")
        os.fsync(descriptor)
        sync(path.parent)
    except OSError:
        os.close(descriptor)
        path.unlink(missing_ok=True)
        raise
    return descriptor


def append(descriptor: int, text: bytes) -> None:
    rest = memoryview(text)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def write_first(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Write an object unless another process has, and return the one that counts."""
    with suppress(FileExistsError):
        os.close(create(path, content))
        return content
    if not (first := read_created(path)):  # it is damaged
        write_json(path, content)
    return first or content


def read_created(path: Path) -> dict[str, Any]:
    """Return the object in a file of `create`, after a wait if it is still to be written."""

    def is_whole() -> bool:
        try:
            return _read(path).endswith((b"}", b"\n"))
        except FileNotFoundError:
            return False

    wait_for(is_whole, _FILLING_SECONDS)
    return read_json(path)


def read_json(path: Path) -> dict[str, Any]:
    """Return a file's object, which is empty if the file is absent or damaged."""
    try:
        content = json.loads(_read(path))
    except (FileNotFoundError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _read(path: Path) -> bytes:
    for _ in range(STALE_TRIES - 1):
        with despite_staleness(), open_anew(path) as file:
            return file.read()
    return path.read_bytes()


@contextmanager
def despite_staleness() -> Iterator[None]:
    """Leave the block if its handle has gone stale, so that the caller can open the file again."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise


def open_anew(path: Path) -> IO[bytes]:
    """Open a file that another node may just have made.

    NFS asks its server about whatever is opened. But it remembers that a name was absent, until
    it has asked about the folder.
    """
    try:
        return path.open("rb")
    except FileNotFoundError:
        with suppress(PermissionError):
            os.close(os.open(path.parent, os.O_RDONLY))
        return path.open("rb")


def forget_listing(folder: Path) -> None:
    """Make this node list a folder anew, which every file system does after a change of its own."""
    with suppress(OSError):
        (scratch := scratch_name(folder / "any")).touch(exist_ok=False)
        scratch.unlink()


def wait_for(condition: Callable[[], object], seconds: float = LONGEST_LAG) -> bool:
    """Say whether what another node has done comes to be seen here."""
    began = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - began) > seconds:
            return False
        time.sleep(min(0.01 + waited / 4, 2))
    return True
