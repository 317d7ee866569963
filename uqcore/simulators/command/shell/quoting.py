"""Putting values into shell code so that each stays one word, and is never run.

A value with a special character is assigned to a variable first, and the code only names that.
"""

import re
import shlex
from collections.abc import Sequence

from tree_sitter import Node

from uqcore.simulators.command.shell.syntax import (
    Edit,
    ancestors,
    edited,
    inner_scripts,
    literal,
    parse,
    text_of,
)

_PLACEHOLDER = re.compile(r"uqflow_value_(\d+)_")
# How to name a variable inside each construct. A substitution starts afresh, with no quote open.
_REFERENCES = {
    "string": "${%s}",
    "raw_string": "'\"${%s}\"'",
    "command_substitution": '"${%s}"',
    "program": '"${%s}"',
}


def stand_in(index: int, value: str) -> str:
    """Return the value itself if it is a plain word, or else a placeholder for `fill`."""
    return value if shlex.quote(value) == value else f"uqflow_value_{index}_"


def fill(code: str, values: Sequence[str]) -> tuple[str, str]:
    """Return the assignments that must come first, and the code with its placeholders filled."""
    root, held = parse(code), {}
    edits: list[Edit] = []
    for script in inner_scripts(root):
        if found := _PLACEHOLDER.search(text_of(script)):
            if (inner := literal(script)) is None:
                raise ValueError(
                    f"`sh -c` cannot be given '{values[int(found[1])]}' safely: "
                    "put its code in single quotes"
                )
            filled = shlex.quote("".join(fill(inner, values)))
            edits.append((script.start_byte, script.end_byte, filled))
    for found in _PLACEHOLDER.finditer(code):
        start = len(code[: found.start()].encode(errors="surrogateescape"))
        end, name = start + len(found[0]), found[0]
        if not any(low <= start < high for low, high, _ in edits):
            held[name] = values[int(found[1])]
            place = root.descendant_for_byte_range(start, end)
            edits.append((start, end, _reference(place, held[name]) % name))
    assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in held.items())
    return assignments, edited(code, edits)


def _reference(place: Node | None, value: str) -> str:
    for node in ancestors(place):
        if node.type == "heredoc_body":
            raise ValueError(f"a here-document cannot hold '{value}' safely: use `templates`")
        if node.type in _REFERENCES:
            return _REFERENCES[node.type]
    return _REFERENCES["program"]


def is_nested(code: str) -> bool:
    """Say whether a placeholder lies in a quoted substitution, or in code for another shell."""
    root = parse(code)
    if any(_PLACEHOLDER.search(text_of(script)) for script in inner_scripts(root)):
        return True
    for found in re.finditer(_PLACEHOLDER.pattern.encode(), root.text or b""):
        start = root.start_byte + found.start()
        around = [n.type for n in ancestors(root.descendant_for_byte_range(start, start + 1))]
        if (
            "command_substitution" in around
            and "string" in around[around.index("command_substitution") :]
        ):
            return True
    return False
