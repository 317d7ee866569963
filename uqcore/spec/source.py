"""Reading a study file's YAML. This module is quick to import."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from uqcore.errors import InputError, suggest
from uqcore.simulators.spelling import Spellings
from uqcore.spec.spelling import keep_spelling
from uqcore.store.folder import StudyFolder

MAX_BYTES = 500_000
MAX_VALUES = 200_000
MAX_DEPTH = 30
_TOO_DEEP = (RecursionError, getattr(composer, "MaxDepthExceededError", RecursionError))

Keys = Sequence[str | int]

_REMEDIES = {
    "'\\t'": "Indent with spaces, not tabs.",
    "unknown escape": "Put text with backslashes in 'single quotes'.",
    "<block end>": "Check this line's indentation, and its quotes.",
    "mapping values are not allowed": "Check the indentation, and quote text that holds ': '.",
}


def study_file(path: Path) -> Path:
    """Return the path of a study file. A folder stands for the `study.yaml` in it."""
    return path / "study.yaml" if (path / "study.yaml").is_file() else path


class Source:
    """A study file's content, with the line on which each key stands."""

    spellings: Spellings = {}

    def __init__(self, path: Path) -> None:
        self.path, self.directory = path, path.parent.resolve()
        if not path.is_file():
            beside = [p.name for p in (path if path.is_dir() else path.parent).glob("*.y*ml")]
            hint = f" {suggest(path.name, beside)}" if beside else " `uqflow init` writes one."
            raise InputError(f"{path}: there is no such study file.{hint}")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a study file may hold at most {MAX_BYTES:,} bytes.")
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = MAX_DEPTH
        try:
            self._root = yaml.compose(path.read_bytes())
            self._vet()
            self.data: dict[str, Any] = yaml.constructor.construct_document(self._root)
            self.spellings = keep_spelling(self._root, self.data)
        except InputError:
            raise
        except _TOO_DEEP:
            raise InputError(f"{path}: this is too deeply nested for a study file.") from None
        except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
            mark = getattr(error, "problem_mark", None)
            line = f", line {mark.line + 1}" if mark else ""
            reason = str(getattr(error, "problem", None) or error).strip().partition("\n")[0]
            remedy = next((f". {fix}" for sign, fix in _REMEDIES.items() if sign in reason), "")
            raise InputError(f"{path}{line}: this is not valid YAML: {reason}{remedy}") from None

    def _vet(self) -> None:
        """Refuse repeated keys, and aliases that expand without bound."""
        if not isinstance(self._root, MappingNode):
            raise InputError(f"{self.path}: expected the keys inputs, simulator and outputs.")
        waiting: list[tuple[Node, int]] = [(self._root, 0)]
        for _ in range(MAX_VALUES):
            if not waiting:
                return
            node, depth = waiting.pop()
            if depth > MAX_DEPTH:
                break
            if isinstance(node, SequenceNode):
                waiting += [(item, depth + 1) for item in node.value]
            elif isinstance(node, MappingNode):
                waiting += [(value, depth + 1) for _, value in node.value]
                self._vet_keys([key for key, _ in node.value])
        raise InputError(f"{self.path}: too many values, or too deeply nested, for a study file.")

    def _vet_keys(self, keys: list[Node]) -> None:
        lines: dict[str, int] = {}
        for key in keys:
            line = key.start_mark.line + 1
            if not isinstance(key.value, str):
                raise InputError(
                    f"{self.path}, line {line}: a key must be text; quote any {{{{ }}}}."
                )
            if key.value in lines:
                raise InputError(
                    f"{self.path}, line {line}: the key '{key.value}' is repeated; "
                    f"it is also on line {lines[key.value]}."
                )
            lines[key.value] = line

    def error(self, keys: Keys, reason: str) -> InputError:
        """Return the message for a mistake at `keys`, which need not all exist."""
        node, line = self._root, ""
        for key in keys:
            if isinstance(node, MappingNode):
                found = [pair for pair in node.value if pair[0].value == str(key)]
            else:
                items = node.value if isinstance(node, SequenceNode) else []
                found = [(item, item) for i, item in enumerate(items) if i == key]
            if not found:
                break
            node, line = found[0][1], f", line {found[0][0].start_mark.line + 1}"
        where = f"{'.'.join(map(str, keys))}: " if keys else ""
        return InputError(f"{self.path}{line}: {where}{reason}")

    def again(self) -> "Source":
        """Return the study as it now stands."""
        return Source(self.directory / self.path.name)

    @property
    def folder(self) -> StudyFolder:
        """The study folder, which may not exist yet."""
        store = self.data.get("store") or f"{self.path.stem}.uq"
        if not isinstance(store, str) or "\0" in store:
            raise self.error(["store"], "expected the path of a folder")
        return StudyFolder((self.directory / os.path.expanduser(store)).resolve())  # noqa: PTH111
