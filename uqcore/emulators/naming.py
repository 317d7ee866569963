"""Points given as a table, whose columns are matched with an emulator's inputs by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import InputError, suggest

Levels = Mapping[str, Sequence[Any] | None]
"""By categorical input, the values that its codes 0, 1, ... stand for; None if they are unknown."""


def column_names(table: Any) -> list[str] | None:
    """Return the names in a DataFrame, a Dataset or a dict, or None for anything unlabelled."""
    labels = list(table) if isinstance(table, Mapping) else getattr(table, "columns", ())
    return [str(label) for label in labels] if any(isinstance(k, str) for k in labels) else None


def shaped(points: Array, d: int, *, sets: bool = False) -> Array:
    """Check that points to predict at are `(n, d)`, or `(..., n, d)` if in `sets`."""
    if points.ndim < 2 or points.shape[-1] != d or (points.ndim > 2 and not sets):
        raise InputError(f"Expected points of shape (n, {d}), not {points.shape}.")
    return points


@dataclass(frozen=True)
class Naming:
    """The names of an emulator's inputs. Without any, a table's columns are taken in order."""

    names: Sequence[str] | None = None
    levels: Levels = field(default_factory=dict)

    @classmethod
    def of(cls, table: Any) -> "Naming":
        """Return the names of a table's columns, with the levels of those that hold text."""
        found = column_names(table)
        if found is None:
            return cls()
        columns = {name: _column(table, name) for name in found}
        text = [name for name in found if all(isinstance(value, str) for value in columns[name])]
        return cls(found, {name: sorted(set(map(str, columns[name]))) for name in text})

    @property
    def categorical(self) -> list[int]:
        return [i for i, name in enumerate(self.names or ()) if name in self.levels]

    def matrix(self, points: Any) -> Any:
        """Return a table as `(n, d)` points in the inputs' order, and an array as it is."""
        if self.names is None or column_names(points) is None:
            return points
        return np.column_stack([self._numbers(name, _column(points, name)) for name in self.names])

    def _numbers(self, name: str, values: Any) -> Any:
        if name not in self.levels:
            try:
                return values.astype(float, casting="unsafe" if np.isrealobj(values) else "no")
            except (TypeError, ValueError):
                raise InputError(f"Expected numbers in the column '{name}'.") from None
        if (levels := self.levels[name]) is None:
            raise InputError(
                f"This emulator was stored without the levels of '{name}'. Give it an array, with "
                "each level's position, or use `uqflow predict`."
            )
        codes = {level: float(code) for code, level in enumerate(levels)}
        for value in values.tolist():
            if value not in codes:
                raise InputError(
                    f"{name} has no level {value!r}. {suggest(value, map(str, levels))}"
                )
        return [codes[value] for value in values.tolist()]


def _column(table: Any, name: str) -> Any:
    if name not in table:
        found = ", ".join(column_names(table) or ())
        raise InputError(f"The points have no column '{name}'. Their columns are: {found}.")
    values = np.atleast_1d(table[name])
    if values.ndim != 1:
        raise InputError(f"Expected one column named '{name}', not {values.shape[-1]}.")
    return values
