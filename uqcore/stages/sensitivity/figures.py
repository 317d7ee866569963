"""The figures of the sensitivity stage."""

import numpy as np
import xarray as xr

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.arrays import Array
from uqcore.space import Space
from uqcore.stages.shared.grids import axis_label, maps, quantity
from uqcore.stages.shared.input_figures import input_label
from uqcore.stages.shared.subjects import stored
from uqcore.stages.summary import Band, Bars, Figure, Heatmap, Line, Mark, Panel, Points, Rule

LABELS = {
    "first": "first-order index",
    "total": "total index",
    "shapley": "Shapley effect",
    "explained": "explained if known",
    "fixing_error": "error if fixed",
}
_BARS, _CURVES, _LAYERS = 20, 6, 6


def kinds(node: xr.Dataset) -> tuple[str, str, str]:
    """Name the indices by which inputs are ranked, chosen for measuring, and chosen for fixing."""
    if "shapley" in node:
        return "shapley", "explained", "fixing_error"
    return "total", "first", "total"


def overall(node: xr.Dataset, name: str) -> Estimate:
    """Return a scalar's index, or an array's aggregated one."""
    return stored(node, f"aggregated_{name}" if node["constant"].dims else name)


def ranking(node: xr.Dataset) -> list[int]:
    return np.argsort(-overall(node, kinds(node)[0]).value, kind="stable").tolist()


def figures(name: str, node: xr.Dataset, space: Space) -> list[Figure]:
    found = [_bars(name, node)]
    if rank := node["constant"].ndim:
        found.append(_along(name, node) if rank == 1 else _over(name, node))
    if node["effect"].notnull().any():
        found.append(_curves(name, node, space))
    if "interaction_surface" in node:
        found.append(_surfaces(name, node, space))
    return found


def _bars(name: str, node: xr.Dataset) -> Figure:
    order, marks = ranking(node)[:_BARS], []
    for colour, kind in enumerate(("shapley",) if "shapley" in node else ("total", "first")):
        value, low, high = overall(node, kind).at(order)
        marks.append(
            Bars(list(node["input"].values[order]), value, LABELS[kind], colour, low, high)
        )
    caption = "Whiskers are 95% intervals."
    if "total" in node:
        caption += (
            " The first-order index is what an input does alone, and the total adds its "
            "interactions with others."
        )
    panel = Panel(marks, "share of the variance")
    return Figure(f"Which inputs matter to {quantity(name, node)}", [panel], caption, 1)


def _leading(node: xr.Dataset, most: int) -> list[int]:
    """Return the most important inputs, without those that matter in no cell."""
    peak = node[kinds(node)[0]].max(node["constant"].dims).values
    return [i for i in ranking(node) if peak[i] >= 0.01][:most] or ranking(node)[:1]


def _along(name: str, node: xr.Dataset) -> Figure:
    (dim,) = map(str, node["constant"].dims)
    node = node.sortby(dim)
    x, panels, shown = node[dim].values, [], _leading(node, _LAYERS)
    for kind in kinds(node)[:2]:
        index = stored(node, kind).map(lambda v: np.where(node["constant"], np.nan, v))
        marks: list[Mark] = []
        for colour, i in enumerate(shown):
            label = node["input"].values[i]
            marks += [
                Band(x, index.low[i], index.high[i], colour=colour),
                Line(x, index.value[i], label, colour),
            ]
        panels.append(Panel(marks, dim, LABELS[kind]))
    caption = f"Shares of the variance at each {dim}, with 95% intervals."
    return Figure(f"Sensitivity of {name} along {dim}", panels, caption, 2)


def _over(name: str, node: xr.Dataset) -> Figure:
    kind = kinds(node)[0]
    index = node[kind].where(~node["constant"])
    layers = {node["input"].values[i]: index.isel(input=i) for i in _leading(node, _LAYERS)}
    panels, caption = maps(layers, node["output_variance"], (0, 1))
    caption = f"Each input's {LABELS[kind]} in each cell. {caption}"
    return Figure(f"Where each input matters to {name}", panels, caption, min(2, len(panels)))


def _curves(name: str, node: xr.Dataset, space: Space) -> Figure:
    effect, panels = stored(node, "effect"), []
    drawn = [i for i in ranking(node) if not np.isnan(effect.value[i, 0])]
    shown = [i for i in drawn if i in _leading(node, _CURVES)] or drawn[:1]
    ends = effect.low[shown].min(), effect.high[shown].max()
    for i in shown:
        item = space.inputs[i]
        x, distinct = np.unique(node["effect_at"].values[i], return_index=True)
        value, low, high = effect.at((i, distinct))
        change = f"change in {axis_label(name, node)}"
        if item.levels:
            bars = Bars(list(map(str, item.levels)), value, low=low, high=high)
            panels.append(Panel([bars], change, item.name))
            continue
        marks: list[Mark] = [Band(x, low, high), Line(x, value)]
        if item.integer:
            marks = [Points(x, value, low=low, high=high)]
        marks += [Rule("y", float(end)) for end in ends]
        panels.append(Panel(marks, input_label(item), change, log_x=item.logarithmic))
    subject = f"the average of {name} over its cells" if node["constant"].dims else "the output"
    caption = (
        f"How the expected value of {subject} differs from its overall mean when one input is "
        "known, with 95% bands. Grey lines mark the same two values in every panel."
    )
    return Figure(f"Main effects on {quantity(name, node)}", panels, caption, min(3, len(panels)))


def _surfaces(name: str, node: xr.Dataset, space: Space) -> Figure:
    def ticks(of: str, values: Array) -> Array | list[str]:
        item = space.inputs[space.names.index(of)]
        return [str(item.typed(value)) for value in values] if item.levels else values

    panels = []
    for names, at, surface in zip(
        *(node[key].values for key in ("surface_input", "surface_at", "interaction_surface")),
        strict=True,
    ):
        (x, rows), (y, columns) = (np.unique(axis, return_index=True) for axis in at)
        across, up = map(ticks, names, (x, y))
        image = Heatmap(across, up, surface[np.ix_(rows, columns)], axis_label(name, node), True)
        panels.append(Panel([image], *names))
    caption = "What two inputs do together, beyond the sum of their main effects."
    return Figure(f"Interactions in {quantity(name, node)}", panels, caption, len(panels))
