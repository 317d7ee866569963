"""Drawing a stage's figures. Every label is set as plain text."""

import io
import textwrap
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator

from uqcore.stages.summary import (
    LOG_SPAN,
    Band,
    Bars,
    Colour,
    Figure,
    Heatmap,
    Histogram,
    Line,
    Panel,
    Points,
    Rule,
)

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#6a51a3", "#999933")
_NAMED = {"grey": "#8a8f98", "black": "#1c2430", "alarm": "#d5300f"}
_STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a8f98",
    "axes.formatter.limits": (-4, 6),
    "legend.fontsize": 8.5,
    "legend.frameon": False,
}
_MOST_POINTS = 20_000
_drawing = threading.Lock()  # matplotlib's settings and fonts are global


def render(figure: Figure) -> bytes:
    """Return a figure as a PNG image."""
    with _style():
        image = io.BytesIO()
        _canvas(figure).savefig(image, format="png", dpi=120, metadata={"Software": None})
    return image.getvalue()


def draw(figure: Figure) -> Canvas:
    """Return a figure as matplotlib's own, for a user to change or save."""
    with _style():
        canvas = _canvas(figure)
        canvas.suptitle(_text(figure.title))
    return canvas


@contextmanager
def _style() -> Iterator[None]:
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Data has no positive|constrained_layout")
        yield


def _canvas(figure: Figure) -> Canvas:
    columns = max(1, min(figure.columns, len(figure.panels)))
    rows = max(1, -(-len(figure.panels) // columns))
    width = {1: 7.2, 2: 4.7}.get(columns, 9.6 / columns)
    marks = [mark for panel in figure.panels if panel for mark in panel.marks]
    bars = max((len(mark.names) for mark in marks if isinstance(mark, Bars)), default=0)
    height = 0.32 * bars + 1.1 if bars else min(3.8, 0.8 * width + 0.1)
    canvas = Canvas((columns * width, rows * max(height, 1.6) + 0.3), layout="constrained")
    legend: dict[str, Any] = {}
    for place, panel in enumerate(figure.panels, 1):
        if panel:
            legend |= _draw_panel(canvas.add_subplot(rows, columns, place), panel, width)
    if legend:
        across = int(13 * columns * width / (8 + max(map(len, legend))))
        key = canvas.legend(
            legend.values(), legend, loc="outside lower center", ncols=max(1, across)
        )
        for sample in key.get_lines():  # the dots of a dense cloud are too faint for a key
            sample.set(markersize=5, alpha=1)
    return canvas


def _text(label: str, width: float = 9.0) -> str:
    return textwrap.fill(label, int(12 * width) + 4).replace("$", r"\$")


def _colour(colour: Colour) -> str:
    return _NAMED[colour] if isinstance(colour, str) else _PALETTE[colour % len(_PALETTE)]


def _draw_panel(axes: Axes, panel: Panel, width: float) -> dict[str, Any]:
    """Draw a panel, and return its entries for the figure's legend."""
    groups = [mark for mark in panel.marks if isinstance(mark, Bars)]
    legend = {}
    for mark in panel.marks:
        if isinstance(mark, Heatmap):
            _heatmap(axes, mark)
            continue
        handle = _bars(axes, mark, groups) if isinstance(mark, Bars) else _draw(axes, mark)
        if mark.label:
            legend[_text(mark.label)] = handle
    axes.set(xlabel=_text(panel.x, width), ylabel=_text(panel.y, 0.7 * width))
    axes.set_title(_text(panel.title, width))
    if panel.log_x and _is_wide(*axes.dataLim.intervalx):
        axes.set_xscale("log")
    if panel.log_y and _is_wide(*axes.dataLim.intervaly):
        axes.set_yscale("log")
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        if isinstance(locator := axis.get_major_locator(), MaxNLocator):
            locator.set_params(integer=_is_whole(panel, name))
            if name == "x":
                locator.set_params(nbins=max(4, int(1.4 * width)))
    return legend


def _is_wide(low: float, high: float) -> bool:
    return high > LOG_SPAN * low


def _is_whole(panel: Panel, axis: str) -> bool:
    """Say whether a panel's dots all lie at whole numbers, as runs and categories do."""
    places = [getattr(mark, axis) for mark in panel.marks if isinstance(mark, Points)]
    return bool(places) and all(np.array_equal(at, np.round(at)) for at in places)


def _draw(axes: Axes, mark: Line | Band | Points | Histogram | Rule) -> Any:
    colour = _colour(mark.colour)
    match mark:
        case Line():
            y = np.asarray(mark.y, float)
            weight: Any = {"lw": 0.7, "alpha": 0.45} if y.ndim == 2 else {"lw": 1.6}
            lines = axes.plot(mark.x, y.T, "--" if mark.dashed else "-", color=colour, **weight)
            return lines[0] if lines else axes.plot([], [], color=colour)[0]
        case Band():
            return axes.fill_between(mark.x, mark.low, mark.high, color=colour, alpha=0.22, lw=0)
        case Points():
            x, y = np.atleast_1d(mark.x), np.atleast_1d(mark.y)
            if mark.low is not None and mark.high is not None:
                axes.vlines(x, mark.low, mark.high, color=colour, lw=1, alpha=0.5)
            step = 1 + len(x) // _MOST_POINTS
            size, alpha = (4, 0.9) if len(x) < 300 else (1.8, 0.4)
            return axes.plot(x[::step], y[::step], "o", color=colour, ms=size, alpha=alpha, mew=0)[
                0
            ]
        case Histogram():
            values = np.asarray(mark.values, float).ravel()
            values = values[np.isfinite(values)]
            bins = int(np.clip(np.sqrt(len(values)), 5, 45)) if len(set(values[:99])) > 1 else 1
            drawn: Any = axes.hist(
                values,
                bins,
                density=len(values) > 0,
                histtype="stepfilled",
                color=colour,
                alpha=0.55,
            )
            return drawn[2][0]
        case Rule():
            rule = axes.axvline if mark.axis == "x" else axes.axhline
            return rule(mark.at, color=colour, lw=1, ls="--", zorder=1)


def _bars(axes: Axes, mark: Bars, groups: list[Bars]) -> Any:
    names = list(dict.fromkeys(name for group in groups for name in group.names))
    thickness, rank = 0.76 / len(groups), [group is mark for group in groups].index(True)
    at = np.array([names.index(name) for name in mark.names]) - 0.38 + (rank + 0.5) * thickness
    bars = axes.barh(at, mark.values, thickness, color=_colour(mark.colour))
    if mark.low is not None and mark.high is not None:
        axes.hlines(at, mark.low, mark.high, color=_NAMED["black"], lw=1.1)
    axes.set_yticks(range(len(names)), [_text(name, 2) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    return bars


def _heatmap(axes: Axes, mark: Heatmap) -> None:
    norm = CenteredNorm() if mark.diverging else Normalize()
    if mark.limits:
        norm = Normalize(*mark.limits)
    ticks = []
    for axis, values in ((axes.xaxis, np.asarray(mark.x)), (axes.yaxis, np.asarray(mark.y))):
        named = values.dtype.kind in "OTU"
        ticks.append(np.arange(len(values)) if named else values)
        if named:
            turn = 90 if axis is axes.xaxis else 0
            axis.set_ticks(ticks[-1], [_text(str(name), 2) for name in values], rotation=turn)
    colours = "RdBu_r" if mark.diverging else "viridis"
    mesh = axes.pcolormesh(*ticks, np.asarray(mark.values, float).T, cmap=colours, norm=norm)
    axes.figure.colorbar(mesh, ax=axes, label=_text(mark.label, 2.4)).outline.set_visible(False)
