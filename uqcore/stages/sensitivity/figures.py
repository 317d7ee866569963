"""The figures of the sensitivity stage."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.arrays import Array
from uqcore.space import Space
from uqcore.stages.averaging.grids import CONSTANT, axis_label, in_scenario, maps, quantity
from uqcore.stages.design.input_figures import input_label, panel_over, profile
from uqcore.stages.result import Variable
from uqcore.stages.sensitivity.result import INPUT, Sensitivities, aggregated
from uqcore.stages.summary import (
    Bars,
    Figure,
    Heatmap,
    Mark,
    Panel,
    Rule,
    ribbon,
)
from uqcore.wording import listing

LABELS = {
    Sensitivities.first.name: "share alone",
    Sensitivities.total.name: "total share",
    Sensitivities.shapley.name: "share",
    Sensitivities.explained.name: "share removed if known",
    Sensitivities.fixing_error.name: "error if held constant, in sd",
}
VISIBLE_SHARE = 0.01
"""Shares of a variance are worded in whole percents, so a smaller one is not shown."""
_BARS, _CURVES, _LAYERS, _SCENARIOS = 20, 6, 6, 3


def kinds(node: xr.Dataset) -> tuple[Variable, Variable, Variable]:
    """Return the indices by which inputs are ranked, chosen for measuring, and for fixing."""
    if Sensitivities.shapley.within(node):
        return Sensitivities.shapley, Sensitivities.explained, Sensitivities.fixing_error
    return Sensitivities.total, Sensitivities.first, Sensitivities.total


def overall(node: xr.Dataset, index: Variable) -> Estimate:
    """Return a scalar's index, or an array's aggregated one."""
    return (aggregated(index) if CONSTANT.of(node).dims else index).estimate(node)


def ranking(node: xr.Dataset) -> list[int]:
    return np.argsort(-overall(node, kinds(node)[0]).value, kind="stable").tolist()


def figures(name: str, scenarios: Mapping[str, xr.Dataset], space: Space) -> list[Figure]:
    found = [_bars(name, scenarios)]
    for scenario, node in list(scenarios.items())[:_SCENARIOS]:
        own = []
        if rank := CONSTANT.of(node).ndim:
            own.append(_along(name, node) if rank == 1 else _over(name, node))
        if Sensitivities.effect.of(node).notnull().any():
            own.append(_curves(name, node, space))
        if Sensitivities.interaction_surface.within(node):
            own.append(_surfaces(name, node, space))
        found += [replace(figure, title=figure.title + in_scenario(scenario)) for figure in own]
    return found


def _bars(name: str, scenarios: Mapping[str, xr.Dataset]) -> Figure:
    node = next(iter(scenarios.values()))
    main, caption = kinds(node)[0], "Black lines, where long enough to see, are 95% intervals."
    shown = {scenario or LABELS[main.name]: overall(n, main) for scenario, n in scenarios.items()}
    order = np.argsort(-sum(index.value for index in shown.values()), kind="stable")[:_BARS]
    if "" in scenarios and main is Sensitivities.total:
        shown[LABELS[Sensitivities.first.name]] = overall(node, Sensitivities.first)
        caption += " The total share includes what an input does together with others."
    if "" in scenarios and Sensitivities.prior_share.within(node):
        shown = {"after calibration": overall(node, main)}
    names, marks = list(node[INPUT].values[order]), []
    for colour, (label, index) in enumerate(shown.items()):
        value, low, high = 100 * np.array(index.at(order))
        marks.append(Bars(names, value, label, colour, low, high))
    if Sensitivities.prior_share.within(node):
        label = "before calibration" + in_scenario(next(iter(scenarios)))
        before = 100 * Sensitivities.prior_share.of(node).values[order]
        marks.append(Bars(names, before, label, "grey"))
    panel = Panel(marks, "share of the variance (%)")
    return Figure(f"Which inputs matter to {quantity(name, node)}", [panel], caption, 1)


def _leading(node: xr.Dataset, most: int) -> list[int]:
    """Return the most important inputs, without those that matter in no cell."""
    peak = kinds(node)[0].of(node).max(CONSTANT.of(node).dims).values
    return [i for i in ranking(node) if peak[i] >= VISIBLE_SHARE][:most] or ranking(node)[:1]


def _along(name: str, node: xr.Dataset) -> Figure:
    (dim,) = map(str, CONSTANT.of(node).dims)
    node = node.sortby(dim)
    x, panels, shown = node[dim].values, [], _leading(node, _LAYERS)
    for kind in kinds(node)[:2]:
        index = kind.estimate(node).map(lambda v: np.where(CONSTANT.of(node), np.nan, 100 * v))
        marks: list[Mark] = []
        for colour, i in enumerate(shown):
            marks += ribbon(x, *index.at(i), node[INPUT].values[i], colour)
        panels.append(Panel(marks, dim, f"{LABELS[kind.name]} (%)"))
    caption = f"Shares of the variance at each {dim}, with 95% intervals."
    return Figure(f"Sensitivity of {name} along {dim}", panels, caption, 2)


def _over(name: str, node: xr.Dataset) -> Figure:
    kind = kinds(node)[0]
    index = 100 * kind.of(node).where(~CONSTANT.of(node))
    layers = {node[INPUT].values[i]: index.isel(input=i) for i in _leading(node, _LAYERS)}
    panels, caption = maps(layers, Sensitivities.output_variance.of(node), (0, 100))
    caption = f"Each input's {LABELS[kind.name]} of the variance in each cell, in %. {caption}"
    return Figure(f"Where each input matters to {name}", panels, caption, min(2, len(panels)))


def _curves(name: str, node: xr.Dataset, space: Space) -> Figure:
    effect, panels = Sensitivities.effect.estimate(node), []
    drawn = [i for i in ranking(node) if not np.isnan(effect.value[i, 0])]
    shown = [i for i in drawn if i in _leading(node, _CURVES)] or drawn[:1]
    ends = effect.low[shown].min(), effect.high[shown].max()
    for i in shown:
        item = space.inputs[i]
        x, distinct = np.unique(Sensitivities.effect_at.of(node).values[i], return_index=True)
        value, low, high = effect.at((i, distinct))
        change = f"change in {axis_label(name, node)}"
        if item.levels:
            bars = Bars(list(map(str, item.levels)), value, low=low, high=high)
            panels.append(Panel([bars], change, item.name))
            continue
        marks = profile(item, x, value, low, high)
        marks += [Rule("y", float(end)) for end in ends]
        panels.append(panel_over(marks, item, change))
    subject, dims = quantity(name, node), list(map(str, CONSTANT.of(node).dims))
    subject = f"{subject}, averaged over {listing(dims)}," if dims else subject
    caption = (
        f"How far {subject} is expected to be from its mean, as the simulator gives it, if one "
        "input is known. Bands are 95% "
        "intervals, and the grey lines mark the largest effects of any input. A curve's ends can "
        "be rare values, so rank the inputs by their shares."
    )
    if Sensitivities.shapley.within(node):
        caption += (
            " The inputs are linked, so the others move with the one that is known. A curve can "
            "thus fall where its slider, which moves one input alone, gives a rise."
        )
    return Figure(
        f"Each input's effect on {quantity(name, node)}", panels, caption, min(3, len(panels))
    )


def _surfaces(name: str, node: xr.Dataset, space: Space) -> Figure:
    def ticks(of: str, values: Array) -> Array | list[str]:
        item = space.inputs[space.names.index(of)]
        return [str(item.typed(value)) for value in values] if item.levels else values

    panels = []
    parts = Sensitivities.surface_input, Sensitivities.surface_at, Sensitivities.interaction_surface
    for names, at, surface in zip(*(part.of(node).values for part in parts), strict=True):
        (x, rows), (y, columns) = (np.unique(axis, return_index=True) for axis in at)
        across, up = map(ticks, names, (x, y))
        image = Heatmap(
            across, up, surface[np.ix_(rows, columns)], f"extra {axis_label(name, node)}", True
        )
        one, other = (input_label(space.inputs[space.names.index(each)]) for each in names)
        panels.append(Panel([image], one, other))
    caption = "What two inputs do together, beyond the sum of their separate effects."
    return Figure(f"Interactions in {quantity(name, node)}", panels, caption, len(panels))
