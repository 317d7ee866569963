"""Keeping levels and a command's words as they were typed. YAML reads 010 as 10 and 1.10 as 1.1."""

import re
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from uqcore.simulators.spelling import Spellings, spell

_PADDED = re.compile(r"[-+]?0\d+")


def keep_spelling(root: Node, data: dict[str, Any]) -> Spellings:
    """Put back the text in `data` where it is wanted, and return that of numeric levels."""
    simulator = _child(root, "simulator")
    for keys in (["environment"], ["command"], ["dakota", "analysis_components"]):
        node, values = simulator, data.get("simulator")
        for key in keys:
            node, values = _child(node, key), values.get(key) if isinstance(values, dict) else None
        for place, text in _scalars(node, values).items():
            if not isinstance(values[place], int | float) or spell(values[place]) != text:  # type: ignore[index]
                values[place] = text  # type: ignore[index]
    inputs, spellings = data.get("inputs"), {}
    for name, settings in inputs.items() if isinstance(inputs, dict) else ():
        if isinstance(settings, dict):
            spellings[name] = _of_input(_child(_child(root, "inputs"), name), settings)
    return {name: typed for name, typed in spellings.items() if typed}


def _of_input(node: Node | None, settings: dict[str, Any]) -> dict[float, str]:
    fixed, levels = _child(node, "fixed"), settings.get("categorical")
    if isinstance(fixed, ScalarNode) and isinstance(settings["fixed"], int):
        return {settings["fixed"]: fixed.value} if _PADDED.fullmatch(fixed.value) else {}
    listed = _child(node, "categorical")
    if isinstance(listed, MappingNode) and isinstance(levels, dict):
        if len(levels) == len(listed.value):
            names = (key.value for key, _ in listed.value)
            settings["categorical"] = dict(zip(names, levels.values(), strict=True))
        return {}
    typed = list(_scalars(listed, levels).values())
    if not isinstance(levels, list) or len(typed) != len(levels):
        return {}
    kinds = {type(level) for level in levels}
    if not (kinds <= {int, float} or kinds == {bool}) or len(set(levels)) < len(set(typed)):
        settings["categorical"] = typed  # names, such as [coarse, 2] or the versions [1.1, 1.10]
        return {}
    held = map(float, levels) if float in kinds else levels
    return {level: text for level, text in zip(held, typed, strict=True) if spell(level) != text}


def _child(node: Node | None, key: str) -> Node | None:
    pairs = node.value if isinstance(node, MappingNode) else ()
    # Merged keys come first, and the last of a name counts.
    return next((value for name, value in reversed(pairs) if name.value == key), None)


def _scalars(node: Node | None, values: object) -> dict[Any, str]:
    """Return the text of each plain entry of a list or mapping, by its position or key."""
    entries: dict[Any, Node] = {}
    if isinstance(node, SequenceNode) and isinstance(values, list):
        entries = dict(enumerate(node.value))
    elif isinstance(node, MappingNode) and isinstance(values, dict):
        entries = {key.value: value for key, value in node.value if key.value in values}
    return {place: entry.value for place, entry in entries.items() if isinstance(entry, ScalarNode)}
