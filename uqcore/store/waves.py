"""The points that a stage has proposed, stored before any of them is run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.store.files import atomic, read_json, write_json
from uqcore.store.folder import StudyFolder


@dataclass(frozen=True)
class StoredWave:
    x: Array
    seeds: Indices
    notes: Mapping[str, Array]


class Waves:
    """The waves of one stage under one scheme. `names` orders the columns of `x`."""

    def __init__(self, folder: StudyFolder, stage: str, scheme: str, names: Sequence[str]) -> None:
        self._path = folder.waves / f"{stage}-{scheme}"
        self._names = list(names)

    def read(self) -> list[StoredWave]:
        waves = []
        for path in sorted(self._path.glob("*.npz")):
            with np.load(path, allow_pickle=False) as file:
                columns = [file["names"].tolist().index(name) for name in self._names]
                notes = {k.removeprefix("note_"): file[k] for k in file if k.startswith("note_")}
                waves.append(StoredWave(file["x"][:, columns], file["seeds"], notes))
        return waves

    def write(self, index: int, wave: StoredWave) -> None:
        notes: dict[str, Any] = {f"note_{name}": value for name, value in wave.notes.items()}
        with atomic(self._path / f"{index:05d}.npz") as file:
            np.savez(file, names=self._names, x=wave.x, seeds=wave.seeds, **notes)

    def remove_from(self, index: int) -> None:
        """Remove wave `index` and all later ones."""
        for path in reversed(sorted(self._path.glob("*.npz"))[index:]):
            path.unlink()

    @property
    def closed_at(self) -> str | None:
        """The digest of the state in which the stage last wanted no more runs."""
        return read_json(self._path / "closed.json").get("digest")

    def close(self, state: str) -> None:
        write_json(self._path / "closed.json", {"digest": state})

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
