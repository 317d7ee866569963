"""The files that a study rests on: the sources, which are copied, and the data, which are not."""

import hashlib
import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

from pydantic import BaseModel

from uqcore.settings import file_digest
from uqcore.simulators.command.simulator import CommandSimulator
from uqcore.simulators.python.dependencies import meaning_of
from uqcore.simulators.python.functions import UserFunction
from uqcore.simulators.python.objects import Reachable
from uqcore.simulators.python.simulator import PythonSimulator
from uqcore.spec.source import study_file
from uqcore.store.versions import data_files, trail
from uqcore.store.versions.trail import Material
from uqcore.study.audit.edits import FUNCTION, READ, STUDY
from uqcore.study.exchange.disclosure import kept_settings, redactor
from uqcore.study.study import Study

_LARGEST_COPY = 1_000_000  # bytes; a longer text was not written by hand
_MOST_OF_A_FOLDER = 200  # files that are copied; a folder with more is a library or a data set
_SHORT = 256  # bytes, of a file that may hold just a password
_CODE = {".py", ".sh", ".bash", ".r", ".jl", ".m", ".pl", ".rb", ".js", ".tcl", ".lua", ".mo"}
_CODE |= {".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".f", ".f90", ".rs", ".go", ".java", ".pyx"}


class Found(NamedTuple):
    """A file, with its content if that is to be copied, and the file whose permissions it takes."""

    material: Material
    content: bytes | None = None
    origin: Path | None = None


def named_by(study: Study) -> dict[str, Found]:
    """Return the study file and all that it names, by their paths from its directory."""
    file = study.path if study.path.is_file() else None
    name = file.name if file else "study.yaml"
    found = {name: _copied(name, STUDY, kept_settings(study).encode(), file, meaning="")}
    for path, each in _files(study):
        inside = path.is_relative_to(study.directory)
        found.setdefault(str(path.relative_to(study.directory) if inside else path), each)
    return found


def read_by(study: Study) -> dict[str, Material]:
    """Return the data that the runs of a function have been seen to read, as they then were."""
    if not isinstance(study.simulator, PythonSimulator):
        return {}
    return {
        name: Material(READ, state, state, guessable=_is_guessable(study.directory / name))
        for name, state in sorted(data_files.noted(study.folder, study.definition).items())
        if name not in study.simulator.untracked and not data_files.is_written(study.folder, name)
    }


def _files(study: Study) -> Iterator[tuple[Path, Found]]:
    """Yield each file in every role that it has, of which the first counts."""
    simulator, settings = study.simulator, list(_leaves(study.settings))
    for key, value in _leaves(study.source.data):
        if callable(value) and not isinstance(value, UserFunction):
            yield from _given(study, key, value)
    for key, value in settings:
        if isinstance(value, UserFunction):
            loaded = {path: source for _, path, source in value.sources}
            yield from ((path, _source(path, key, loaded.get(path))) for path in value.files)
        elif key == "simulator.templates" and isinstance(value, Path):
            yield value, _source(value, key, verbatim=True)
    deck = simulator.files if isinstance(simulator, CommandSimulator) else []
    for path in (tracked := simulator.tracked_files()):
        own = (
            each
            for each in (sorted(path.rglob("*")) if path.is_dir() else [path])
            if not any(part[0] == "." for part in each.relative_to(path.parent).parts)
            if each.is_file() and (path in deck or _is_code(each)) and _is_text(each)
        )
        yield from ((each, _source(each, "simulator")) for each in islice(own, _MOST_OF_A_FOLDER))
        yield path, _hashed(path, "simulator")
    if isinstance(matrix := study.source.data.get("correlations"), str):
        settings.append(("correlations", study.directory / Path(matrix).expanduser()))
    for key, value in settings:
        if isinstance(value, Path) and value not in tracked:
            file = study_file(value)  # a rival's folder also holds its runs, which are no edit
            yield file, _hashed(file, key)


def _leaves(value: object, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    """Yield each setting, however deep, with a key such as `inputs.load`."""
    if isinstance(value, BaseModel | dict):
        for key, item in dict(value).items():
            if keys or key not in ("cluster", "store"):
                yield from _leaves(item, (*keys, str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, keys)
    elif not isinstance(value, int | float):
        yield ".".join(keys[:2]), value


def _given(study: Study, key: str, function: Callable[..., Any]) -> Iterator[tuple[Path, Found]]:
    """Yield the text of a function from Python and of those that it calls, and their modules.

    The script is left out, and a module with a secret of the study's keywords is only hashed.
    """
    reach, hide, texts, origins = Reachable(function), redactor(study), [], set()
    for each in reach.functions:
        # It may have been typed at a prompt, or generated, or its file edited since the import.
        with suppress(OSError, SyntaxError, IndexError, TokenError):
            texts.append(textwrap.dedent(inspect.getsource(each.__code__)))
            path = Path(each.__code__.co_filename).absolute()
            is_new = path not in origins
            origins.add(path)
            if is_new and each.__module__ != "__main__":
                text = path.read_text(errors="replace")
                yield path, _source(path, key) if hide(text) == text else _hashed(path, key)
    content = hide("\n\n".join(dict.fromkeys(texts)) or "# Its source is not known.\n")
    origin = origins.pop() if len(origins) == 1 else None
    yield Path(key), _copied(key, FUNCTION, content.encode(errors="replace"), origin, reach.digest)


def _source(path: Path, role: str, loaded: bytes | None = None, *, verbatim: bool = False) -> Found:
    if not (loaded or _is_text(path)):
        return _hashed(path, role)
    content = loaded or path.read_bytes()
    meaning = meaning_of(content) if path.suffix == ".py" and not verbatim else None
    return _copied(path.name, role, content, path, meaning)


def _copied(
    name: str, role: str, content: bytes, origin: Path | None, meaning: str | None
) -> Found:
    sha256 = hashlib.sha256(content).hexdigest()[:20]
    place = trail.place_of(name, sha256) if len(content) <= _LARGEST_COPY else ""
    # A report shows all of the study file but its secrets, which its hash would then confirm.
    guessable = role == STUDY or (origin is not None and _is_guessable(origin))
    material = Material(role, sha256, sha256 if meaning is None else meaning, place, guessable)
    return Found(material, content if place else None, origin)


def _hashed(path: Path, role: str) -> Found:
    sha256 = file_digest(path)
    return Found(Material(role, sha256, sha256, guessable=_is_guessable(path)))


def _is_text(path: Path) -> bool:
    is_modest = path.is_file() and path.stat().st_size <= _LARGEST_COPY
    return is_modest and b"\0" not in path.read_bytes()


def _is_code(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in _CODE or file.read(2) == b"#!"


def _is_guessable(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _SHORT and not path.stat().st_mode & 0o004
