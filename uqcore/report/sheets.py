"""Writing CSV that a spreadsheet cannot mistake for formulas."""

from typing import TextIO

import pandas as pd
from pandas.api.types import is_numeric_dtype


def _as_text(value: object) -> object:
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value


def to_csv(table: pd.DataFrame, file: TextIO) -> None:
    """Write numbers in full, and an apostrophe before any text that starts like a formula."""
    table = table.apply(lambda column: column if is_numeric_dtype(column) else column.map(_as_text))
    table.rename(columns=_as_text).to_csv(file, index=False, lineterminator="\n")
