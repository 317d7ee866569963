"""Drawing one panel on matplotlib's axes. Every label is set as plain text."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.dates import AutoDateLocator, DateFormatter
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from uqcore.report.keys import colour_of
from uqcore.stages.summary import (
    LOG_SPAN,
    Band,
    Bars,
    Heatmap,
    Histogram,
    Line,
    Mark,
    Panel,
    Points,
    Rule,
    Zones,
)
from uqcore.wording import coordinate, exact

_MOST_POINTS = 20_000
# A mark with more dots or line segments is embedded as pixels, which keeps the report small.
_MOST_DOTS, _MOST_SHAPES = 500, 5000
_MOST_NAMES = 20  # on one axis; with more, only every so many are written
_LETTERS_PER_INCH = 11
_LONG_TICK, _LONGER_TICK = 5, 7  # letters: five or three longer numbers touch, in a narrow panel
_FEW_DECADES = 300  # a shorter logarithmic axis would have only a tick or two at powers of ten
_FEW_NAMES = 5  # more are turned upright, as they do not fit side by side
# By the least number of days that an axis spans.
_DATE_SPELLINGS = (
    (1100, "%Y"),
    (93, "%b\n%Y"),
    (3, "%d %b\n%Y"),
    (0.01, "%H:%M\n%d %b"),
    (0, "%X"),
)


def wrapped(label: str, inches: float = 9.0) -> str:
    return textwrap.fill(label, int(_LETTERS_PER_INCH * inches)).replace("$", r"\$")


def draw_panel(axes: Axes, panel: Panel, width: float, height: float) -> dict[str, Any]:
    """Draw a panel of this size in inches, and return its entries for the figure's legend."""
    groups = [mark for mark in panel.marks if isinstance(mark, Bars)]
    legend, names = {}, _names_across(panel)
    for mark in panel.marks:
        mark = _by_position(mark, names) if names else mark
        if isinstance(mark, Heatmap):
            _heatmap(axes, mark)
            continue
        handle = _bars(axes, mark, groups) if isinstance(mark, Bars) else _draw(axes, mark)
        if mark.label:
            legend[wrapped(mark.label)] = handle
    axes.set(xlabel=wrapped(panel.x, 0.85 * width), ylabel=wrapped(panel.y, 0.9 * height))
    axes.set_title(wrapped(panel.title, 0.85 * width), y=1)
    if panel.log_x and _is_wide(*axes.dataLim.intervalx):
        axes.set_xscale("log")
    if panel.log_y and _is_wide(*axes.dataLim.intervaly):
        axes.set_yscale("log")
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        if isinstance(locator := axis.get_major_locator(), AutoDateLocator):
            _date_ticks(axis)
        elif axis.get_scale() == "log":
            low, high = axis.get_view_interval()
            within = (1, 3) if high < _FEW_DECADES * low else (1,)
            axis.set_major_locator(LogLocator(subs=within, numticks=5 if name == "x" else 6))
            axis.set_minor_locator(NullLocator())
            _spell_ticks(axis)
        elif isinstance(locator, MaxNLocator):
            locator.set_params(integer=_is_whole(panel, name), nbins=4 if name == "x" else 5)
            locator.set_params(min_n_ticks=3)
            if (letters := _spell_ticks(axis)) > _LONG_TICK and name == "x":
                locator.set_params(nbins=3, min_n_ticks=2)
                low, high = sorted(axis.get_view_interval())
                shown = [at for at in axis.get_majorticklocs() if low <= at <= high]
                if letters > _LONGER_TICK and len(shown) > 2:
                    axis.set_ticks([shown[0], shown[-1]])
    for axis, named in ((axes.xaxis, names or panel.ticks), (axes.yaxis, panel.y_ticks)):
        if named:
            _name_ticks(axis, named, width)
    return legend


def _spell_ticks(axis: Axis) -> int:
    """Write an axis's numbers as the text does, and return the letters of the longest."""
    ends, is_linear = np.abs(axis.get_view_interval()), axis.get_scale() == "linear"
    may_be_years = ends.max() < 1e4 and not axis.get_label_text().endswith(")")  # with no unit
    spell = coordinate if may_be_years else exact
    noise = 1e-9 * np.ptp(axis.get_view_interval()) * is_linear  # a tick at 0 may be at 1e-17

    def label(value: float, _: object = None) -> str:
        return spell(value if abs(value) > noise else 0.0)

    axis.set_major_formatter(FuncFormatter(label))
    return max(map(len, map(label, axis.get_majorticklocs())), default=0)


def _names_across(panel: Panel) -> list[str]:
    """Return the names along the horizontal axis, if that is what it holds."""
    places = (np.ravel(m.x) for m in panel.marks if isinstance(m, Line | Band | Points))
    return list(dict.fromkeys(name for at in places if at.dtype.kind in "OTU" for name in at))


def _by_position(mark: Mark, names: list[str]) -> Mark:
    """Turn a curve over names into dots and a band into bars, as nothing lies between names."""
    if not isinstance(mark, Line | Band | Points):
        return mark
    position = {name: i for i, name in enumerate(names)}
    x = np.array([position[name] for name in np.ravel(mark.x)], float)
    if isinstance(mark, Band):
        sides = np.ravel(x[:, None] + [-0.2, 0.2, np.nan])
        return replace(mark, x=sides, low=np.repeat(mark.low, 3), high=np.repeat(mark.high, 3))
    if isinstance(mark, Line):
        y = np.ravel(mark.y)
        return Points(np.resize(x, len(y)), y, mark.label, mark.colour)
    return replace(mark, x=x)


def _name_ticks(axis: Axis, names: Sequence[object], width: float = 3.0) -> None:
    shown = range(0, len(names), -(-len(names) // _MOST_NAMES))
    is_across = isinstance(axis, XAxis)
    is_turned = is_across and len(names) > _FEW_NAMES
    room = width / len(names) if is_across and not is_turned else 1.5
    axis.set_ticks(shown, [wrapped(str(names[i]), room) for i in shown], rotation=90 * is_turned)


def _date_ticks(axis: Axis) -> None:
    """Write whole dates, since a year that is set apart in a corner would be cut off."""
    days = np.ptp(axis.get_view_interval())
    spelling = next(text for least, text in _DATE_SPELLINGS if days >= least)
    axis.set_major_locator(AutoDateLocator(minticks=2, maxticks=5))
    axis.set_major_formatter(DateFormatter(spelling))


def _is_wide(low: float, high: float) -> bool:
    return high > LOG_SPAN * low


def _is_whole(panel: Panel, axis: str) -> bool:
    """Say whether a panel's dots all lie at whole numbers, as runs and categories do."""
    places = [getattr(mark, axis) for mark in panel.marks if isinstance(mark, Points)]
    numbers = all(np.asarray(at).dtype.kind in "biuf" for at in places)
    return bool(places) and numbers and all(np.array_equal(at, np.round(at)) for at in places)


def _draw(axes: Axes, mark: Line | Band | Points | Histogram | Rule | Zones) -> Any:
    colour = colour_of(mark.colour)
    match mark:
        case Line():
            y = np.asarray(mark.y, float)
            weight: Any = {"lw": 0.7, "alpha": 0.45} if y.ndim == 2 else {"lw": 1.6}
            weight["rasterized"] = y.size > _MOST_SHAPES
            lines = axes.plot(mark.x, y.T, "--" if mark.dashed else "-", color=colour, **weight)
            return lines[0] if lines else axes.plot([], [], color=colour)[0]
        case Band():
            return axes.fill_between(mark.x, mark.low, mark.high, color=colour, alpha=0.22, lw=0)
        case Points():
            x, y = np.atleast_1d(mark.x), np.atleast_1d(mark.y)
            if mark.low is not None and mark.high is not None:
                axes.vlines(x, mark.low, mark.high, color=colour, lw=1, alpha=0.5)
            step = 1 + len(x) // _MOST_POINTS
            size, alpha = (6 if len(x) < 3 else 4, 0.9) if len(x) < _MOST_DOTS else (1.8, 0.4)
            look: Any = {"ms": size, "alpha": alpha, "mew": 0, "rasterized": len(x) > _MOST_DOTS}
            return axes.plot(x[::step], y[::step], "o", color=colour, **look)[0]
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
        case Zones():
            ends = zip(np.ravel(mark.starts), np.ravel(mark.ends), strict=True)
            zones = [axes.axvspan(*each, color=colour, alpha=0.12, lw=0) for each in ends]
            return zones[0]


def _bars(axes: Axes, mark: Bars, groups: list[Bars]) -> Any:
    names = list(dict.fromkeys(name for group in groups for name in group.names))
    thickness, rank = 0.76 / len(groups), [group is mark for group in groups].index(True)
    at = np.array([names.index(name) for name in mark.names]) - 0.38 + (rank + 0.5) * thickness
    bars = axes.barh(at, mark.values, thickness, color=colour_of(mark.colour))
    if mark.low is not None and mark.high is not None:
        axes.hlines(at, mark.low, mark.high, color=colour_of("black"), lw=1.1)
    axes.set_yticks(range(len(names)), [wrapped(name, 1.5) for name in names])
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
            _name_ticks(axis, values.tolist())
    colours = "RdBu_r" if mark.diverging else "viridis"
    mesh = axes.pcolormesh(*ticks, np.asarray(mark.values, float).T, cmap=colours, norm=norm)
    mesh.set_rasterized(True)
    for x, y, text in mark.notes:
        plate = {"fc": "white", "alpha": 0.7, "lw": 0, "pad": 1}
        axes.text(x, y, wrapped(text), ha="center", va="center", size=7, bbox=plate)
    scale = axes.inset_axes((1.04, 0, 0.05, 1))
    axes.figure.colorbar(mesh, cax=scale, label=wrapped(mark.label, 2.2)).outline.set_visible(False)
    _spell_ticks(scale.yaxis)
