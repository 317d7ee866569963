"""How a value is written for a solver. This module is quick to import."""

import re
from collections.abc import Mapping
from typing import Any

Spellings = Mapping[str, Mapping[float, str]]
"""By input, the text of each level that was typed otherwise than `spell` would write it."""


class Typed:
    """A number that is printed as it was typed, and is a plain number in a formula."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec else self.text


class _TypedInt(Typed, int):
    pass


class _TypedFloat(Typed, float):
    pass


def as_typed(inputs: Mapping[str, Any], spellings: Spellings) -> dict[str, Any]:
    """Return a run's inputs, with each level that has a spelling of its own made `Typed`."""
    given = dict(inputs)
    for name, value in inputs.items():
        if name in spellings and (text := spellings[name].get(value)) is not None:
            given[name] = _TypedFloat(value) if isinstance(value, float) else _TypedInt(value)
            given[name].text = text
    return given


def spell(value: object) -> str:
    """Write a value in full. A float always has a point, which Fortran would otherwise supply."""
    if isinstance(value, list):
        return " ".join(map(spell, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and not isinstance(value, Typed):
        return re.sub(r"^(-?\d+)e", r"\1.0e", str(value))
    return str(value)
