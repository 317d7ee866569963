"""A table that has been read: finding its columns by name, and reading their cells."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqcore.arrays import Array, Indices, Mask
from uqcore.errors import InputError, suggest
from uqcore.simulators.values.missing import is_code, likely_codes, remedy
from uqcore.simulators.values.numerals import readings
from uqcore.simulators.values.units import Conversion, conversion

UNTITLED = "untitled "
"""How the titles start that are made up for a table with no header."""
GAPS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing"} | set("-–—.?")
_UNIT = re.compile(r"(?:\s+|(?!.[-\d., ]+.$))(\([^()]*\)|\[[^\[\]]*\])$")  # but not T[1850]
_DEGREES = re.compile(r"^[^(\[]*[ ,_](°[CF]|deg[CF])(?= \(|$)")  # as in `Temp, °F (S/N 12)`
_WIDE_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
_SPACING = re.compile(r"[\s_-]+")
_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")


def spellings(name: str) -> tuple[str, str, str]:
    """Return a name as it is; whatever its case and spacing; and without a unit in brackets."""
    loose = unicodedata.normalize("NFKC", name).casefold().strip(" *:")
    return name, _SPACING.sub("_", loose), _SPACING.sub("_", _UNIT.sub("", loose))


def _plain(text: str, mark: str) -> float | None:
    """Read the usual cell quickly, leaving any doubtful one."""
    if "_" in text or ("," in mark and "." in text):
        return None
    try:
        return float(text.replace(",", ".") if mark == "," else text)
    except ValueError:
        return None if text else np.nan


@dataclass(frozen=True)
class FileTable:
    """Columns of text under a header. A netCDF file's columns are numbers, or arrays of them."""

    name: str
    header: list[str]
    columns: Sequence[NDArray[Any]]
    rows: Sequence[int]
    """The number of each row, as an editor or a spreadsheet shows it."""
    expected: Collection[str] = ()
    """The names that will be looked for, none of which may take another's column."""
    mark: str = "."
    """The decimal marks that the table's numbers show: one, both, or "" if that is unclear."""
    axes: dict[int, dict[str, NDArray[Any] | None]] = field(default_factory=dict)
    """For a column of arrays, its further dimensions and their coordinates."""
    copies: dict[int, Mask] = field(default_factory=dict)
    """For a netCDF variable that lacks one of the rows' dimensions, the rows that repeat it."""
    counts: dict[str, NDArray[Any]] = field(default_factory=dict)
    """For a netCDF dimension of times, the numbers that stand for its dates."""
    units: dict[int, str] = field(default_factory=dict)
    """The units that are given apart from the titles."""
    notes: list[str] = field(default_factory=list)
    """A sentence on each conversion or choice that was made, for the user."""
    skipped: Sequence[int] = ()
    """The rows below the header that are no data: units, comments, summaries and notes."""
    is_netcdf: bool = False
    used: set[int] = field(default_factory=set)
    """The columns that have been read so far."""
    titles: dict[int, str] = field(default_factory=dict)
    """The file's own titles, once columns have been renamed."""

    @classmethod
    def of(cls, name: str, title: str, texts: Sequence[str]) -> "FileTable":
        """Return a table of one column, for text that is to be read as cells are."""
        return cls(name, [title], [np.array(texts, np.dtypes.StringDType())], [1] * len(texts))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _index(self) -> dict[tuple[int, str], list[int]]:
        index = defaultdict(list)
        for column, title in enumerate(self.header):
            for looseness, spelling in enumerate(spellings(title)):
                if not looseness or title not in self.expected:
                    index[looseness, spelling].append(column)
        return index

    def find(self, name: str) -> int | None:
        """Return the position of the column that is meant by a name, if there is one."""
        exact, loose, _ = spellings(name)
        for key in enumerate((exact, loose, loose)):
            if not (found := self._index.get(key)):
                continue
            first, *others = found
            if any(not np.array_equal(self.columns[first], self.columns[c]) for c in others):
                places = " and ".join(f"{c + 1} ('{self.header[c]}')" for c in found[:4])
                raise InputError(f"{self.name}: '{name}' may be column {places}. Rename one.")
            rivals = [n for n in self.expected if key[0] and n != name and spellings(n)[1] == loose]
            if any(rival not in self.header for rival in rivals):
                raise InputError(
                    f"{self.name}: column '{self.header[first]}' may be '{name}' or "
                    f"'{rivals[0]}'. Spell it as the study file does."
                )
            return first
        return None

    def require(self, name: str, advice: str = "") -> int:
        if (column := self.find(name)) is None:
            spare = [title for title in self.header if title and title not in self.expected]
            hint = suggest(name, spare) if spare else ""
            if not hint.startswith("Did"):
                hint = f"Its columns are: {', '.join(self.header[:20]):.400}."
            if all(map(readings, self.header[1:] or self.header)):
                hint = f"If it has no header, give positions, as in `columns: {{{name}: 1}}`."
            if any("\ufffd" in title for title in spare):
                hint += " Its letters are not in UTF-8: save it as 'CSV UTF-8'."
            raise InputError(f"{self.name} has no column '{name}'. {hint} {advice}".rstrip())
        self.used.add(column)
        return column

    def part(self, column: int, rows: Indices) -> "FileTable":
        """Return a table of one column and some of the rows."""
        lines = np.asarray(self.rows)[rows].tolist()
        cells, only = [self.columns[column][rows]], [self.header[column]]
        part = FileTable(self.name, only, cells, lines, mark=self.mark, notes=self.notes)
        return replace(part, units={0: self.unit(column)})

    def renamed(self, titles: Mapping[str, str | int]) -> "FileTable":
        """Return the table with new names for some columns, given by title or position from 1."""
        header, units = list(self.header), dict(self.units)
        for name, title in titles.items():
            column = title - 1 if isinstance(title, int) else self.require(title)
            if column >= len(header):
                raise InputError(f"{self.name} has {len(header)} columns, so none at {title}")
            header = [f"{h} as given" if h == name else h for h in header]
            self.notes.append(f"'{name}' is column {column + 1}, '{self.header[column]}'.")
            header[column], units[column] = name, self.unit(column)
        return replace(self, header=header, units=units, titles=dict(enumerate(self.header)))

    def unit(self, column: int) -> str:
        if column not in self.units and (scale := _DEGREES.search(self.header[column])):
            return scale[1]
        given = _UNIT.search(self.header[column].translate(_WIDE_BRACKETS))
        return self.units.get(column) or (given[1][1:-1].strip() if given else "")

    def conversion(self, column: int, unit: str) -> Conversion:
        """Return the way from a column's unit to the study's, and note it."""
        title = self.header[column]
        try:
            found = conversion(self.unit(column), unit)
        except ValueError as reason:
            remedy = (
                "Correct whichever is wrong, or give the study no unit, to take them as they are"
            )
            raise InputError(f"{self.name}: column '{title}' {reason}. {remedy}.") from None
        if found.said:
            self.notes.append(f"'{title}' {found.said}")
        return found

    def measured(self, column: int, missing: Sequence[float | str] | None, section: str) -> Array:
        """Return a column with NaN for its gaps and the `missing` codes, which `section` lists."""
        words = [code for code in missing or () if isinstance(code, str)]
        values = self.numbers(column, gaps=True, words=words)
        for code in likely_codes(values) if missing is None else ():
            place = self.place(int((values == code).argmax()), column)
            raise InputError(f"{place}: {remedy(code, section)}")
        codes = (code for code in missing or () if not isinstance(code, str))
        return np.where(is_code(values, codes), np.nan, values)

    def text(self, row: int, column: int) -> str:
        return str(self.columns[column][row]).strip()

    def place(self, row: int, column: int) -> str:
        return f"{self.name}, row {self.rows[row]}, column '{self.header[column]}'"

    def fault(self, row: int, column: int) -> str:
        """Say what a cell holds in place of a number."""
        text = self.text(row, column)
        found = f"{text[:40]!r} is not a finite number" if text else "the cell is empty"
        return f"{self.place(row, column)}: {'a value is NaN' if column in self.axes else found}"

    def blank(self, column: int) -> Mask:
        """Return which cells hold nothing at all."""
        cells = self.columns[column]
        if cells.dtype.kind in "biuf":
            return np.asarray(np.isnan(cells).reshape(len(self), -1).all(axis=1))
        return np.strings.strip(cells) == ""

    def loose_numbers(self, column: int) -> Array:
        """Return a column with NaN wherever a cell is not a number."""
        cells = self.columns[column]
        if cells.dtype.kind in "biuf":
            return cells.astype(float)
        texts = cells.tolist()
        values = [_plain(text, self.mark) for text in texts]
        return np.array([self._number(i, column) if v is None else v for i, v in enumerate(values)])

    def numbers(self, column: int, *, gaps: bool = False, words: Collection[str] = ()) -> Array:
        """Return a column of finite numbers; with `gaps`, NaN where a value is left out."""
        if column in self.axes:
            dims = ", ".join(self.axes[column])
            raise InputError(f"{self.name}: '{self.header[column]}' should not vary along {dims}")
        self.used.add(column)
        values = self.loose_numbers(column)
        bad = np.flatnonzero(~np.isfinite(values)).tolist()
        blanks = GAPS | {word.lower() for word in words}
        bad = [row for row in bad if not gaps or self.text(row, column).lower() not in blanks]
        if bad:
            more = ", ".join(str(self.rows[row]) for row in bad[1:9]) + ", ..." * (len(bad) > 9)
            raise InputError(self.fault(bad[0], column) + (more and f" (see also row {more})"))
        return values

    def _number(self, row: int, column: int) -> float:
        text = self.text(row, column)
        found = readings(text)
        if len(found) < 2 or found["."] == found[","] or np.isnan(found["."]):
            return next(iter(found.values()), np.nan)
        # 1,234 follows the table's other numbers. 1.234 is in doubt only among decimal commas.
        if ("," not in self.mark) if _THOUSANDS.fullmatch(text) else len(self.mark) == 1:
            return found[self.mark or "."]
        raise InputError(
            f"{self.place(row, column)}: '{text}' may mean {found['.']:g} or {found[',']:g}. "
            "Save the table with one decimal mark, and without thousands separators."
        )
