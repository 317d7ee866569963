"""Telling whether a group of the results is as it was saved. zarr reads a lost chunk as NaN."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uqcore.digests import content_hash
from uqcore.settings import digest
from uqcore.store.files import read_json
from uqcore.store.overview import CHECKSUM

_METADATA = "zarr.json"
_OF_ZARR = re.compile(r"(^|/)(zarr\.json|c(/\d+)*)$")


def _checksum(group: Path, metadata: dict[str, Any], *, remember: bool) -> str:
    names = {path.relative_to(group).as_posix(): path for path in group.rglob("*")}
    files = {
        name: content_hash(path, remember=remember)
        for name, path in names.items()
        if _OF_ZARR.search(name) and name != _METADATA and path.is_file()
    }
    return digest(metadata, files)


def seal(group: Path) -> None:
    """Add to a group that is being written the checksum of all its files."""
    metadata = read_json(group / _METADATA)
    metadata["attributes"].pop(CHECKSUM, None)
    metadata["attributes"][CHECKSUM] = _checksum(group, metadata, remember=False)
    (group / _METADATA).write_text(json.dumps(metadata, indent=2))


def is_intact(group: Path) -> bool | None:
    """Say whether a group matches its checksum, or return None if it was saved without one."""
    metadata = read_json(group / _METADATA)
    if not isinstance(metadata.get("attributes"), dict):
        return False
    saved = metadata["attributes"].pop(CHECKSUM, None)
    return None if saved is None else saved == _checksum(group, metadata, remember=True)


def _arrays(group: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in group.rglob(_METADATA):
        if (metadata := read_json(path)).get("node_type") == "array":
            yield path.parent, metadata


def has_lost_chunks(group: Path) -> bool:
    """Say whether an array has a folder for chunks with none in it, which zarr never makes."""
    folders = (f for array, _ in _arrays(group) for f in (array / "c", *array.glob("c/**/")))
    return any(folder.is_dir() and not any(folder.glob("[0-9]*")) for folder in folders)
