"""The points that a stage has proposed, stored before any of them is run."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.store.files import atomic, read_json, write_json
from uqcore.store.folder import StudyFolder

# A search reads all its waves several times at each look, and unpacking takes most of that time.
_REMEMBERED, _SMALL = 1000, 50_000  # waves, and the bytes of each


@dataclass(frozen=True)
class StoredWave:
    x: Array
    seeds: Indices
    notes: Mapping[str, Array]


class Closure(NamedTuple):
    """When a stage last wanted no more runs."""

    digest: str
    """Of its settings, and of the runs that there were."""
    round: int | None = None
    """Of its search, if it was in one."""
    read: list[str] | None = None
    """What else of the study the digest covers."""


def _copies(scheme: Path, index: int) -> list[Path]:
    """A wave is kept twice, since recorded runs that no wave names would be made again."""
    return [scheme / f"{index:05d}.{ending}" for ending in ("npz", "spare")]


def _indices(scheme: Path) -> list[int]:
    named = (path for ending in ("npz", "spare") for path in scheme.glob(f"[0-9]*.{ending}"))
    return sorted({int(path.stem) for path in named if path.stem.isdecimal()})


def _content(path: Path) -> bytes | None:
    """Return a wave's file, unless it is missing or fails its checksums."""
    try:
        with zipfile.ZipFile(io.BytesIO(content := path.read_bytes())) as archive:
            return None if archive.testzip() else content
    except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
        return None


def _contents(scheme: Path) -> Iterator[bytes]:
    """Yield the waves in order, up to the first of which no copy is whole."""
    for index in count():
        if not (content := next(filter(None, map(_content, _copies(scheme, index))), None)):
            return
        yield content


def _arrays(content: bytes) -> Mapping[str, Any]:
    return (_remembered if len(content) < _SMALL else _remembered.__wrapped__)(content)


@lru_cache(_REMEMBERED)
def _remembered(content: bytes) -> Mapping[str, Any]:
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        arrays = dict(file)
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def _write(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def _remove_from(scheme: Path, first: int) -> None:
    for index in reversed(_indices(scheme)):
        for path in _copies(scheme, index) if index >= first else ():
            path.unlink(missing_ok=True)


def mend(folder: StudyFolder) -> list[Path]:
    """Restore each wave from its other copy. Return those that are lost, with all that followed."""
    lost = []
    for scheme in sorted(folder.waves.glob("[!.]*/")):
        whole = list(_contents(scheme))
        for index, content in enumerate(whole):
            for path in _copies(scheme, index):
                if _content(path) != content:
                    _write(path, content)
        if len(_indices(scheme)) > len(whole):
            lost.append(_copies(scheme, len(whole))[0])
            _remove_from(scheme, len(whole))
    return lost


class Waves:
    """The waves of one stage under one scheme. `names` orders the columns of `x`."""

    def __init__(self, folder: StudyFolder, stage: str, scheme: str, names: Sequence[str]) -> None:
        self._path = folder.waves / f"{stage}-{scheme}"
        self._names = list(names)

    def read(self) -> list[StoredWave]:
        waves = []
        for arrays in map(_arrays, _contents(self._path)):
            position = {name: i for i, name in enumerate(arrays["names"].tolist())}
            columns = [position[name] for name in self._names]
            notes = {k.removeprefix("note_"): v for k, v in arrays.items() if k.startswith("note_")}
            waves.append(StoredWave(arrays["x"][:, columns], arrays["seeds"], notes))
        return waves

    def write(self, index: int, wave: StoredWave) -> None:
        notes: dict[str, Any] = {f"note_{name}": value for name, value in wave.notes.items()}
        np.savez(file := io.BytesIO(), names=self._names, x=wave.x, seeds=wave.seeds, **notes)
        for path in _copies(self._path, index):
            _write(path, file.getvalue())

    def remove_from(self, index: int) -> None:
        """Remove wave `index` and all later ones."""
        _remove_from(self._path, index)

    @property
    def closure(self) -> Closure | None:
        stored = read_json(self._path / "closed.json")
        return Closure(*map(stored.get, Closure._fields)) if "digest" in stored else None  # type: ignore[arg-type]

    def close(self, closure: Closure) -> None:
        write_json(self._path / "closed.json", closure._asdict())

    def note_origin(self, origin: str) -> None:
        """Note the simulator and inputs of these waves, by which `schemes_of` finds them."""
        path = self._path / "origin.json"
        if self._path.exists() and read_json(path) != {"digest": origin}:
            write_json(path, {"digest": origin})


def schemes_of(folder: StudyFolder, stage: str, origin: str) -> list[str]:
    """Return the schemes under which a stage has proposed points for a simulator and inputs."""
    notes = folder.waves.glob(f"{stage}-*/origin.json")
    ours = (note for note in notes if read_json(note) == {"digest": origin})
    return [note.parent.name.removeprefix(f"{stage}-") for note in ours]


def exported(folder: StudyFolder) -> dict[str, str]:
    """Return the stage of each point that was ever given out to be run elsewhere, by its key."""
    return read_json(folder.waves / "exported.json").get("stages", {})


def note_exported(folder: StudyFolder, stages: Mapping[str, str]) -> None:
    if not stages.items() <= (before := exported(folder)).items():
        write_json(folder.waves / "exported.json", {"stages": {**before, **stages}})
