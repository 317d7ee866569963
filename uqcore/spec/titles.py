"""An array's coordinates, where the study leaves them to the titles of a table's columns."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from uqcore.errors import SettingError
from uqcore.simulators.base import Simulator
from uqcore.simulators.outputs import Output
from uqcore.simulators.tables.layouts import FIELD, NUMERAL, matching_titles
from uqcore.simulators.tables.simulator import TableSimulator


def with_titled_coords(
    name: str, output: Output, simulator: Simulator, known: Collection[str]
) -> Output:
    """Return an output with the values of each coordinate that only its `columns` name."""
    parts = FIELD.split(output.columns or "")
    words, dims = parts[::2], parts[1::2]
    if not (lacking := [dim for dim in dims if dim not in output.coords]):
        return output
    key = f"outputs.{name}.columns"
    if not isinstance(simulator, TableSimulator):
        raise SettingError(key, f"'{lacking[0]}' is not among `coords`")
    table = simulator.source.read(known, known)
    for field in (NUMERAL, r"([^()\[\]]+?)"):
        if found := matching_titles(table, field.join(map(re.escape, words))):
            break
    else:
        raise SettingError(key, f"no column of {table.name} has a title of this form")
    titled = {dim: _values(texts) for dim, *texts in zip(dims, *found.values(), strict=True)}
    try:
        given = output.model_dump(by_alias=True, exclude_defaults=True)
        given |= {"description": output.description, "coord_units": output.coord_units}
        return Output.model_validate(given | {"coords": titled | output.coords})
    except ValueError:
        raise SettingError(key, "the titles do not give distinct values. List `coords`.") from None


def _values(texts: list[str]) -> list[Any]:
    for kind in (int, float):
        with suppress(ValueError):
            return sorted({kind(text.replace(",", ".")) for text in texts})
    return list(dict.fromkeys(texts))
