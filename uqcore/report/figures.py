"""A figure as one SVG image per panel, which a narrow page can stack, or as matplotlib's own."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure as Canvas

from uqcore.arrays import Array
from uqcore.report.panels import draw_panel, wrapped
from uqcore.stages.summary import Bars, Choices, Figure, Panel

_STYLE: Any = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a8f98",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "uqflow",
}
# In inches. Across a phone of 390 pixels, the type of the wider panel is still 11 pixels high.
_NARROW, _WIDE = (3.3, 2.5), (4.0, 2.8)
_LINE, _LETTER, _GAP = 0.16, 0.08, 0.1  # a line's height, a digit's width, and a tick's length
_drawing = threading.Lock()  # matplotlib's settings and fonts are global


@contextmanager
def _style() -> Iterator[None]:
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Data has no positive")
        yield


def render(figure: Figure) -> list[str]:
    """Return each panel as an SVG image."""
    panels = [panel for panel in figure.panels if panel]
    size = _WIDE if min(figure.columns, len(panels)) < 3 else _NARROW
    with _style():
        return [_image(panel, size[0], _height(panel, size[1])) for panel in panels]


def _height(panel: Panel, usual: float) -> float:
    names = {name for mark in panel.marks if isinstance(mark, Bars) for name in mark.names}
    lines = max((_lines(wrapped(name, 1.5)) for name in names), default=0)
    return max(1.5, 0.8 + len(names) * (0.12 + _LINE * lines)) if names else usual


def places_of(panel: Panel, choices: Choices) -> Array:
    """Return `(n, k, 2)`: how far across and down its figure's image each point is, as shares."""
    with _style():
        axes = _axes(panel, *_WIDE)
        points = np.stack([choices.x, choices.y], axis=-1)
        to_shares = axes.transData + axes.figure.transFigure.inverted()
        across, up = to_shares.transform(points.reshape(-1, 2)).T
    return np.column_stack([across, 1 - up]).reshape(points.shape)


def _axes(panel: Panel, width: float, height: float) -> Axes:
    axes = Canvas((width, height)).add_axes((0.2, 0.2, 0.7, 0.7))
    draw_panel(axes, panel, width, height)
    _place(axes, width, height)
    return axes


def _image(panel: Panel, width: float, height: float) -> str:
    canvas: Any = _axes(panel, width, height).figure
    image = io.StringIO()
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    canvas.savefig(image, format="svg", dpi=150, metadata=unsigned)
    return "<svg" + image.getvalue().partition("<svg")[2]


def _place(axes: Axes, width: float, height: float) -> None:
    """Leave room for the labels by counting their letters, as measuring them triples the cost."""
    across, up = _ticks(axes.xaxis), _ticks(axes.yaxis)
    is_turned = axes.xaxis.get_major_ticks(1)[0].label1.get_rotation() == 90
    below = _longest(across) if is_turned else _LINE * max(map(_lines, across), default=1)
    beside = _GAP + _longest(up)
    left = beside + _GAP + _LINE * _lines(axes.get_ylabel())
    bottom = _GAP + below + _GAP + _LINE * max(1, _lines(axes.get_xlabel()))
    top = _GAP + _LINE * _lines(axes.get_title())
    right = _GAP / 2 if is_turned else max(_GAP, _longest(across[-2:]) / 2)
    for scale in axes.child_axes:
        right = 0.45 + _longest(_ticks(scale.yaxis)) + _LINE * _lines(scale.get_ylabel())
    inner, tall = max(0.8, width - left - right), max(0.8, height - bottom - top)
    width, height = left + inner + right, bottom + tall + top
    canvas: Any = axes.figure
    canvas.set_size_inches(width, height)
    axes.set_position((left / width, bottom / height, inner / width, tall / height))
    axes.xaxis.set_label_coords(0.5, -(_GAP + below + 0.03) / tall)
    axes.yaxis.set_label_coords(-(beside + 0.05) / inner, 0.5)


def _ticks(axis: Axis) -> list[str]:
    places: Any = axis.get_majorticklocs()
    return axis.get_major_formatter().format_ticks(places)


def _lines(label: str) -> int:
    return len(label.splitlines())


def _longest(labels: list[str]) -> float:
    return _LETTER * max((len(line) for label in labels for line in label.split("\n")), default=0)


def draw(figure: Figure) -> Canvas:
    """Return a whole figure as matplotlib's own, for a user to change or save."""
    columns = max(1, min(figure.columns, len(figure.panels)))
    rows = max(1, -(-len(figure.panels) // columns))
    width, usual = _WIDE if columns < 3 else _NARROW
    height = max((_height(panel, usual) for panel in figure.panels if panel), default=usual)
    with _style():
        canvas = Canvas((columns * width + 1, rows * height + 0.6), layout="constrained")
        canvas.suptitle(wrapped(figure.title, columns * width))
        legend: dict[str, Any] = {}
        for place, panel in enumerate(figure.panels, 1):
            if panel:
                legend |= draw_panel(canvas.add_subplot(rows, columns, place), panel, width, height)
        if legend:
            canvas.legend(legend.values(), legend, loc="outside lower center", ncols=columns)
    return canvas
