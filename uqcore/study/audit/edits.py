"""What has been edited since a study's answers were computed. This module is quick to import."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from uqcore.errors import InputError
from uqcore.settings import digest, file_digest
from uqcore.simulators.python.dependencies import meaning_of
from uqcore.simulators.python.reads import ABSENT, state_of
from uqcore.spec.source import Source
from uqcore.store.folder import StudyFolder
from uqcore.store.versions import trail
from uqcore.store.versions.trail import Material

STUDY, FUNCTION, READ = "study file", "function", "read by the function"
"""Roles of files. The first two are texts that uqflow writes, and exist only as copies."""
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^?#]*@|[?#].*")


def key_digests(data: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest of each key, such as `inputs.load`, but for those that only say where."""
    found: dict[str, object] = {}
    for section, settings in data.items():
        if isinstance(settings, dict) and settings:
            found |= {f"{section}.{key}": value for key, value in settings.items()}
        else:
            found[str(section)] = settings
    return {
        key: digest(_comparable(value, key))
        for key, value in found.items()
        if key == "cluster.setup" or key.partition(".")[0] not in ("cluster", "store")
    }


def _comparable(value: object, key: object) -> object:
    if isinstance(value, dict):
        return {str(name): _comparable(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_comparable(item, key) for item in value]
    if key == "url":  # the digest of a password would let it be guessed
        return _LOGIN_OR_QUERY.sub("", str(value))
    return "a function" if callable(value) else repr(value)


def differing(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in {**now, **before} if before.get(name) != now.get(name)]


def edits_since_answers(folder: StudyFolder, source: Source | None = None) -> list[str]:
    """Return the keys and files that differ from those of the last update that ended."""
    last = next((update for update in trail.updates(folder) if update.ended), None)
    if last is None:
        return []
    place = Path(os.path.normpath(folder.path.resolve() / last.study))
    if source is None and not place.is_dir():
        with suppress(InputError, OSError):
            source = Source(place)
        if source is None or source.folder.path != folder.path.resolve():
            return []  # the folder was copied or moved away from its study
    keys = differing(last.keys, key_digests(source.data)) if source else []
    directory = source.directory if source else place
    return keys + [
        name
        for name, material in last.files.items()
        if material.role not in (STUDY, FUNCTION)
        # A file that is missing may be on another machine, or have been left behind by a move.
        if (source and not Path(name).is_absolute()) or os.path.exists(directory / name)  # noqa: PTH110
        if _is_edited(directory, name, material)
    ]


def _is_edited(directory: Path, name: str, material: Material) -> bool:
    path = directory / name
    try:
        now = state_of(directory, name) if material.role == READ else file_digest(path)
        if now != material.sha256 and material.meaning != material.sha256:
            return meaning_of(path.read_bytes()) != material.meaning
    except PermissionError:  # whoever asks cannot tell
        return False
    except OSError:
        now = ABSENT
    return now != material.sha256
