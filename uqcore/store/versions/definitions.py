"""The versions of the simulator that a study has met, and which of them count as the same."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from uqcore.settings import digest
from uqcore.store.files import read_json, write_json
from uqcore.store.folder import StudyFolder

Parts = Mapping[str, str]


def _spare(folder: StudyFolder) -> Path:
    """The list has a second copy, as the records cannot tell which versions count as the same."""
    return folder.records / folder.simulators.name


def _saved(folder: StudyFolder) -> list[dict[str, Any]]:
    found = read_json(folder.simulators).get("versions")
    return found or read_json(_spare(folder)).get("versions", [])


def _save(folder: StudyFolder, listed: list[dict[str, Any]]) -> None:
    for path in (folder.simulators, _spare(folder)):
        if read_json(path) != {"versions": listed}:
            write_json(path, {"versions": listed})


def versions(folder: StudyFolder) -> list[tuple[Parts, str]]:
    """Return each definition with the identity that its runs are filed under, latest first."""
    return [(version["parts"], version["identity"]) for version in _saved(folder)]


def narrow_versions(folder: StudyFolder) -> list[Parts]:
    """Return the definitions that version 0.1 wrote, and that no wider one has yet taken on."""
    return [version["parts"] for version in _saved(folder) if not version.get("wide")]


def identity(folder: StudyFolder, parts: Parts, narrow: Callable[[], Parts | None]) -> str:
    """Return what runs are filed under. `narrow` gives the definition that 0.1 would have made."""
    listed = versions(folder)
    if all(known != parts for known, _ in listed):
        waiting = narrow_versions(folder)
        if waiting and (earlier := narrow()) is not None and earlier in waiting:
            parts = earlier
    return next((name for known, name in listed if known == parts), digest(parts))


def alike(folder: StudyFolder, name: str) -> list[Parts]:
    """Return the definitions whose runs are filed under one identity."""
    return [parts for parts, filed in versions(folder) if filed == name]


def register(folder: StudyFolder, parts: Parts, name: str) -> None:
    """Make `parts` the latest definition, filed under `name`."""
    others = [version for version in _saved(folder) if version["parts"] != parts]
    _save(folder, [{"parts": parts, "identity": name, "wide": True}, *others])


def widen(folder: StudyFolder, narrow: Parts) -> None:
    """Note that a wider definition has taken on one of version 0.1."""
    listed = _saved(folder)
    _save(folder, [each | {"wide": True} if each["parts"] == narrow else each for each in listed])


def mend(folder: StudyFolder) -> bool:
    """Restore a damaged copy of the list from the other, and say whether there is a list."""
    if (listed := _saved(folder)) and not read_json(folder.simulators):
        _save(folder, listed)
    return bool(listed)


def restore(folder: StudyFolder, recorded: Mapping[str, Parts]) -> None:
    """Write the list afresh, from the definition of each version that has records."""
    _save(folder, [{"parts": parts, "identity": name} for name, parts in recorded.items()])


def mark(parts: Parts) -> str:
    """Return a version's name in a table. Its letter keeps a spreadsheet from taking a number."""
    return f"v{digest(parts)[:8]}"


def samplings(folder: StudyFolder) -> list[str]:
    """Return the digests of the inputs' distributions and seeds that the study has had."""
    return read_json(folder.waves / "samplings.json").get("digests", [])


def register_sampling(folder: StudyFolder, sampling: str) -> None:
    if sampling not in (before := samplings(folder)):
        write_json(folder.waves / "samplings.json", {"digests": [*before, sampling]})


def seeds_vouched_for(folder: StudyFolder) -> list[list[Any]]:
    """Return each `[identity, stochastic]` for which runs of the other setting are said to hold."""
    return read_json(folder.waves / "seeds.json").get("vouched", [])


def vouch_for_seeds(folder: StudyFolder, identity: str, stochastic: bool) -> None:
    if [identity, stochastic] not in (before := seeds_vouched_for(folder)):
        write_json(folder.waves / "seeds.json", {"vouched": [*before, [identity, stochastic]]})
