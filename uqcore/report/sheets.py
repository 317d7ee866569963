"""Tables for a spreadsheet: numbers as numbers, and text that it cannot mistake for formulas."""

import re
from decimal import Decimal
from typing import Any, TextIO

import pandas as pd
from pandas.api.types import is_numeric_dtype

from uqcore.stages.summary import Table

_NUMBER = r"[-+]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,14})(?:\.\d+)?(?:e[-+]?\d{1,3})?%?"
_RANGE = rf"(?P<low>{_NUMBER}) to (?P<high>{_NUMBER})"
# As `number`, `percent` and `estimate` spell them.
_SPELLINGS = (
    rf"(?P<value>{_NUMBER})",
    _RANGE,
    rf"(?P<value>{_NUMBER}) \({_RANGE}\)(?: (?P<unit>\S+))?",
    rf"(?P<value>{_NUMBER}) \(± under (?P<error>{_NUMBER})\)(?: (?P<unit>\S+))?",
)


def in_numbers(table: Table) -> Table:
    """Return a table with an estimate's value, low and high as numbers, each in its own column.

    A percentage becomes a fraction. The first column names the rows, and stays as it is.
    """
    header: list[str] = []
    columns: list[list[Any]] = []
    for k, heading in enumerate(table.header):
        entries = [row[k] if k < len(row) else "" for row in table.rows]
        cells = [_parts(entry) if k else {"value": entry} for entry in entries]
        filled = [p for p in ("value", "low", "high", "unit") if any(p in cell for cell in cells)]
        for part in filled or ["value"]:
            header.append(heading if part == "value" else f"{heading}: {part}")
            columns.append([cell.get(part, "") for cell in cells])
    if any(table.units):
        header.insert(1, "unit")
        columns.insert(1, list(table.units))
    return Table(table.title, header, list(zip(*columns, strict=True)))


def _parts(entry: object) -> dict[str, object]:
    matches = (re.fullmatch(spelling, entry) for spelling in _SPELLINGS if isinstance(entry, str))
    if not (match := next(filter(None, matches), None)):
        return {"value": entry}
    texts = match.groupdict()
    unit = texts.pop("unit", None)
    found = {
        part: Decimal(text.replace(",", "").replace("%", "")) / (100 if "%" in text else 1)
        for part, text in texts.items()
    }
    if (error := found.pop("error", None)) is not None:
        found |= {"low": found["value"] - error, "high": found["value"] + error}
    parts: dict[str, object] = {part: float(value) for part, value in found.items()}
    return parts | {"unit": unit} if unit else parts


def _as_text(value: object) -> object:
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value


def to_csv(table: pd.DataFrame, file: TextIO) -> None:
    """Write numbers in full, and an apostrophe before any text that starts like a formula."""
    table = table.apply(lambda column: column if is_numeric_dtype(column) else column.map(_as_text))
    table.rename(columns=_as_text).to_csv(file, index=False, lineterminator="\n")
