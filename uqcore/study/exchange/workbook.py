"""A study's tables as a workbook, in which text is never a formula."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from itertools import count
from math import isinf
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter

from uqcore.report.page import Page
from uqcore.report.sheets import in_numbers
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Table
from uqcore.store.files import atomic

_MOST_ROWS, _LONGEST_NAME = 2**20 - 1, 31  # Excel's limits, less the header's row
_WIDTHS = (12, 100)  # of a column, in letters
_MEASURED_ROWS = 200


def save_workbook(
    page: Page, runs: xr.Dataset, problem: Problem, cautions: Sequence[str], path: Path
) -> None:
    """Write the findings, a list of the sheets, the runs, and each table of the report."""
    tables, left_out = _run_tables(runs, problem)
    placed = [("Runs", table) for table in tables]
    placed += [(part.title, in_numbers(t)) for part in page.sections for t in part.summary.tables]
    names = sheet_names(["Findings", "Contents", *(table.title for _, table in placed)])
    listed = [(name, part, t.title) for name, (part, t) in zip(names[2:], placed, strict=True)]
    listed += [
        ("", "Runs", f"{name} is too long for a sheet: save a .nc file.") for name in left_out
    ]
    opening = [
        Table("Findings", ["section", "kind", "statement"], list(_statements(page, cautions))),
        Table("Contents", ["sheet", "section", "table"], listed),
    ]
    book = Workbook(write_only=True)
    book.properties.creator, book.properties.title = "uqflow", _legal(page.name)
    for name, table in zip(names, [*opening, *(table for _, table in placed)], strict=True):
        _fill(book.create_sheet(name), table)
    with atomic(path) as file:
        book.save(file)


def _statements(page: Page, cautions: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    yield "Study", "verdict", "These results need updating." if cautions else page.verdict
    yield from (("Study", "caution", caution) for caution in cautions)
    yield from (("Study", "doubt", doubt) for doubt in page.doubts)
    yield from (("Study", "check passed", sentence) for sentence in page.assurances)
    yield from (("Study", "not tested", sentence) for sentence in page.untested)
    yield from (("Study", "next step", step) for step in page.next_steps)
    for section in page.sections:
        yield from ((section.title, "finding", finding) for finding in section.summary.findings)
        yield from ((section.title, "caution", warning) for warning in section.summary.warnings)
    yield from (("Provenance", label, value) for label, value in page.provenance.items())


def _run_tables(runs: xr.Dataset, problem: Problem) -> tuple[list[Table], list[str]]:
    """Return a row for each run, a table of each array, and the arrays that are too long."""
    runs = runs.assign_coords(run=runs["run_number"].values).drop_vars("run_number")
    numbers = [str(name) for name, values in runs.data_vars.items() if values.dims == ("run",)]
    arrays = [str(name) for name in runs.data_vars if name not in numbers]
    left_out = [name for name in arrays if runs[name].size > _MOST_ROWS]
    parts = {"Runs": numbers} | {f"{n} in each run": [n] for n in arrays if n not in left_out}
    units = {item.array or item.name: item.unit for item in problem.space.inputs}
    units |= {name: output.unit for name, output in problem.outputs.items()}
    tables = []
    for title, names in parts.items():
        frame = runs[names].to_dataframe(dim_order=runs[names[0]].dims).reset_index()
        header = [f"{name} ({units[name]})" if units.get(name) else name for name in frame]
        tables.append(Table(title, header, list(frame.itertuples(index=False, name=None))))
    return tables, left_out


def sheet_names(titles: Iterable[str]) -> list[str]:
    """Return names that Excel allows, and that differ even without their case."""
    taken, names = {"history"}, []  # Excel keeps that one for itself
    for title in titles:
        plain = " ".join(re.sub(r"[\[\]:*?/\\]", " ", _legal(title)).split())
        for number in count(1):
            end = f" {number}" if number > 1 else ""
            name = (plain[: _LONGEST_NAME - len(end)].strip("' ") or "Table") + end
            if name.casefold() not in taken:
                break
        taken.add(name.casefold())
        names.append(name)
    return names


def _legal(text: str) -> str:
    return ILLEGAL_CHARACTERS_RE.sub(" ", text.encode(errors="replace").decode())


def _fill(sheet: Any, table: Table) -> None:
    sheet.freeze_panes = "A2"
    measured: Sequence[Sequence[object]] = [table.header, *table.rows[:_MEASURED_ROWS]]
    for k, column in enumerate(zip(*measured, strict=False), 1):
        longest = max((len(value) for value in column if isinstance(value, str)), default=0)
        sheet.column_dimensions[get_column_letter(k)].width = int(np.clip(longest + 2, *_WIDTHS))
    header = [_text(sheet, str(heading)) for heading in table.header]
    for cell in header:
        cell.font = Font(bold=True)
    sheet.append(header)
    for row in table.rows:
        sheet.append([_entry(sheet, value) for value in row])


def _entry(sheet: Any, value: Any) -> Any:
    if isinstance(value, np.number | np.bool):
        value = value.item()
    if pd.isna(value) or value == "":
        return None
    if isinstance(value, date | time | timedelta | int):
        return value
    return value if isinstance(value, float) and not isinf(value) else _text(sheet, str(value))


def _text(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, _legal(text))
    cell.data_type = "s"
    if text.startswith(("=", "+", "-", "@")):
        cell.quotePrefix = True  # so that it is still text after someone has edited it
    if len(text) > _WIDTHS[1]:
        cell.alignment = Alignment(wrap_text=True, vertical="top")
    return cell
