"""A result as every display shows it: its summary, with the figures drawn once."""

import base64
from dataclasses import dataclass
from functools import cached_property
from math import isnan

from uqcore.stages.summary import Summary, number


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    summary: Summary

    @cached_property
    def images(self) -> list[str]:
        """Each figure as a `data:` address."""
        from uqcore.report.figures import render  # matplotlib is slow to import

        pictures = (base64.b64encode(render(figure)) for figure in self.summary.figures)
        return [f"data:image/png;base64,{picture.decode()}" for picture in pictures]


def cell(value: object) -> str:
    """Return a table's entry as text."""
    if isinstance(value, float):
        return "" if isnan(value) else number(value, abs(value) / 100)
    return str(value)
