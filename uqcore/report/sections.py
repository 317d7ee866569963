"""A result as every display shows it: its summary, with the figures drawn once."""

import base64
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan

import pandas as pd

from uqcore.report.keys import key_of
from uqcore.report.sheets import in_numbers, to_csv
from uqcore.stages.summary import Bars, Figure, Summary, Table
from uqcore.wording import number

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_LETTERS_ACROSS = 80  # of an A4 page, in the bold type of a table's header


@dataclass(frozen=True)
class Picture:
    """A figure, with its panels and its key as `data:` addresses."""

    figure: Figure
    panels: list[str]
    key: str | None

    @property
    def images(self) -> list[str]:
        return [*self.panels, self.key] if self.key else self.panels

    @property
    def choices(self) -> dict[str, object] | None:
        """What `web/choices.js` reads."""
        from uqcore.report.figures import places_of

        if not ((choices := self.figure.choices) and (panel := self.figure.panels[0])):
            return None
        return {
            "header": choices.table.header,
            "rows": [list(map(cell, row)) for row in choices.table.rows],
            "places": places_of(panel, choices).round(4).tolist(),
            "inputs": choices.inputs,
            "first": choices.first,
        }

    @property
    def labels(self) -> str:
        """The words on its axes, above them and in its key."""
        words = [self.figure.title]
        for panel in filter(None, self.figure.panels):
            words += [panel.x, panel.y, panel.title, *(mark.label for mark in panel.marks)]
            words += [*panel.ticks, *panel.y_ticks]
            words += [name for mark in panel.marks if isinstance(mark, Bars) for name in mark.names]
        return " ".join(map(str, words))

    def glimpse(self, room: int) -> "Picture":
        """Return its first panels, with only as much of the key and the caption as they need."""
        panels, figure = [panel for panel in self.figure.panels if panel], self.figure
        if len(panels) <= room:
            return self
        caption = "".join(figure.caption.partition(". ")[:2]).strip()
        part = replace(figure, panels=panels[:room], caption=f"{caption} More panels are below.")
        return Picture(part, self.panels[:room], (key := key_of(part)) and _svg_address(key))

    @property
    def columns(self) -> int:
        return max(1, min(self.figure.columns, len(self.panels), 3))


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    summary: Summary
    diagnostic: bool = False
    """Whether it shows how the answers were reached, and is therefore folded away."""
    is_answer: bool = False
    """Whether it answers a question of the study, and so has a place in the report's opening."""
    soundness: str = ""
    """What its checks have shown, if they raise no doubt."""

    @property
    def passed(self) -> Sequence[str]:
        """The tests that it passed, or else its lesser checks."""
        is_sound = self.soundness and not self.summary.doubts
        return self.summary.assurances or ([self.soundness] if is_sound else [])

    @property
    def words(self) -> str:
        """All that it says."""
        said = self.summary
        parts = [self.title, *said.findings, *said.warnings, *said.untested, *self.passed]
        parts += [f"{each.labels} {each.figure.caption}" for each in self.pictures]
        parts += [" ".join([each.title, *each.header, each.caption]) for each in said.tables]
        parts += [c for each in said.tables for row in each.rows for c in row if isinstance(c, str)]
        return " ".join(parts)

    @cached_property
    def pictures(self) -> list[Picture]:
        from uqcore.report.figures import render  # matplotlib is slow to import

        pictures = []
        for figure in self.summary.figures:
            panels, key = [_svg_address(image) for image in render(figure)], key_of(figure)
            pictures.append(Picture(figure, panels, key and _svg_address(key)))
        return pictures


def _address(kind: str, text: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(text.encode(errors='replace')).decode()}"


def _svg_address(image: str) -> str:
    return _address("image/svg+xml", _NOT_XML.sub("", image))


def csv_address(table: Table) -> str:
    """Return a table as CSV. Without the byte-order mark, Excel would not read it as UTF-8."""
    text, table = io.StringIO(), in_numbers(table)
    to_csv(pd.DataFrame(list(table.rows), columns=list(table.header), dtype=object), text)
    return _address("text/csv", f"\N{BYTE ORDER MARK}{text.getvalue()}")


def is_crowded(table: Table) -> bool:
    """Say whether a table fits across a printed page only if words are broken."""
    columns = zip(table.header, *table.rows, strict=False)
    longest = (max(map(len, " ".join(map(cell, each)).split()), default=0) for each in columns)
    return sum(letters + 1 for letters in longest) > _LETTERS_ACROSS


def cell(value: object) -> str:
    """Return a table's entry as text."""
    if isinstance(value, float):
        return "" if isnan(value) else number(value, abs(value) / 100)
    return f"{value:,}" if type(value) is int else str(value)
