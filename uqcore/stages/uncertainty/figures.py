"""The figures of the uncertainty stage. Each takes an output's groups by scenario."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from uqcore.angles import nearest
from uqcore.space import Space
from uqcore.stages.averaging.grids import About, axis_label, in_scenario, maps
from uqcore.stages.design.input_figures import panel_over, profile
from uqcore.stages.summary import Band, Figure, Heatmap, Line, Mark, Panel, Points, Rule, ribbon
from uqcore.stages.uncertainty.result import CONTROL, THRESHOLD, Distribution
from uqcore.wording import amount, exact

Scenarios = Mapping[str, xr.Dataset]
_BEFORE = "before calibration"
_ONE_COLOUR = 0.3  # a map with nine tenths of its correlations this near 1 looks all alike
_VISIBLE = 0.01  # of the variance, or of a probability


def densities(outputs: Mapping[str, Scenarios]) -> Figure:
    panels = [_density(name, scenarios) for name, scenarios in outputs.items()]
    caption = "The higher the curve, the likelier the value. "
    caption += "A pale band, if wide enough to see, shows how uncertain the curve is."
    first = next(iter(outputs.values()))
    if "" in first:
        caption += " Dashed grey lines enclose 95% of cases."
    title = f"Distribution of {next(iter(outputs)) if len(outputs) == 1 else 'the outputs'}"
    return Figure(title, panels, caption, min(3, len(panels)))


def _density(name: str, scenarios: Scenarios) -> Panel:
    marks: list[Mark] = []
    for colour, (scenario, node) in enumerate(scenarios.items()):
        x, (value, low, high) = (
            node[Distribution.density.dims[0]].values,
            Distribution.density.estimate(node),
        )
        if Distribution.prior_density.within(node):
            at, before = (
                Distribution.prior_density_at.of(node).values,
                Distribution.prior_density.of(node).values,
            )
            marks.insert(0, Band(at, 0 * before, before, "" if colour else _BEFORE, "grey"))
            scenario = scenario or "calibrated"
        marks += ribbon(x, value, low, high, scenario, colour)
    marks.append(Line(x[[0, -1]], [0, 0], colour="grey"))  # or a flat one's ripples would fill it
    if "" in scenarios:
        marks += [Rule("x", float(end)) for end in Distribution.range.ends(node)]
    turn = About.read(node).turn
    for limit in map(float, node.coords.get(THRESHOLD, ())):
        place = float(nearest(limit, x.mean(), turn[1])) if turn else limit
        if x[0] <= place <= x[-1]:
            marks.append(
                Rule(
                    "x", place, f"threshold, {amount(exact(limit), About.read(node).unit)}", "alarm"
                )
            )
    return Panel(marks, axis_label(name, node), "density")


def series(name: str, scenarios: Scenarios) -> Figure:
    (dim,) = map(str, Distribution.sd.of(next(iter(scenarios.values()))).dims)
    nodes = {scenario: node.sortby(dim) for scenario, node in scenarios.items()}
    (base, first), *others = nodes.items()
    x, label = first[dim].values, axis_label(name, first)
    ranges: list[Mark] = []
    spreads: list[Mark] = []
    chances: list[Mark] = []
    changes: list[Mark] = [Rule("y", 0)]
    for colour, (scenario, node) in enumerate(nodes.items()):
        if Distribution.prior_range.within(node):
            ranges.insert(
                0, Band(x, *Distribution.prior_range.ends(node), "" if colour else _BEFORE, "grey")
            )
        ranges += [
            Band(x, *Distribution.range.ends(node), "" if scenario else "95% range", colour),
            Line(x, Distribution.mean.of(node), scenario or "mean", colour),
        ]
        spreads += ribbon(
            x, *Distribution.sd.estimate(node), scenario or "sd", colour + 2 * (not scenario)
        )
        for i, limit in enumerate(node.coords.get(THRESHOLD, ())):
            text, shade = f"above {exact(float(limit))}{in_scenario(scenario)}", len(chances) // 2
            chances += ribbon(x, *Distribution.exceedance.estimate(node).at(i), text, shade)
        if colour:
            changes += ribbon(x, *Distribution.mean_difference.estimate(node), scenario, colour)
    if not others and _emulator_shows(first):
        ranges.append(
            Line(x, Distribution.inputs_range.ends(first), "simulator, inputs alone", 1, True)
        )
    panels = [Panel(ranges, dim, label), Panel(spreads, dim, f"sd of {label}")]
    if others:
        panels.insert(1, Panel(changes, dim, f"{label}: change from {base}"))
    if chances:
        panels.append(Panel(chances, dim, "probability"))
    if not others:
        panels += _correlations(first, dim)
    caption = f"At any one {dim}, the value lies in the coloured band with 95% probability."
    return Figure(f"Uncertainty of {name}", panels, caption, columns=2)


def _emulator_shows(node: xr.Dataset) -> bool:
    return Distribution.emulator_share.within(node) and bool(
        Distribution.emulator_share.of(node).max() > _VISIBLE
    )


def _correlations(node: xr.Dataset, dim: str) -> list[Panel]:
    """Map the correlation between the cells of a series, unless it is much the same everywhere."""
    if not Distribution.loadings.within(node):
        return []
    step = -(-node.sizes[dim] // 100)
    x, rows = node[dim].values[::step], Distribution.loadings.of(node).values[:, ::step]
    size = np.linalg.norm(rows, axis=0)
    rows = rows / np.where(size > 0, size, np.nan)
    matrix = rows.T @ rows
    if np.mean(matrix < 1 - _ONE_COLOUR) < 0.1:
        return []
    return [Panel([Heatmap(x, x, matrix, "correlation", True, (-1, 1))], dim, dim)]


def field(name: str, scenarios: Scenarios) -> Figure:
    (base, first), *others = scenarios.items()
    layers = {}
    for scenario, node in scenarios.items():
        where = in_scenario(scenario)
        layers[f"mean{where}"] = Distribution.mean.of(node)
        layers[f"standard deviation{where}"] = Distribution.sd.of(node)
        for layer in node.get(Distribution.exceedance.name, ()):
            if layer.max() - layer.min() > _VISIBLE:
                layers[f"probability above {exact(float(layer[THRESHOLD]))}{where}"] = layer
    layers |= {
        f"mean: {s} less {base}": Distribution.mean_difference.of(node) for s, node in others
    }
    if not others:
        layers["95% range: low end"], layers["95% range: high end"] = Distribution.range.ends(first)
        if Distribution.prior_mean.within(first):
            low, high = Distribution.prior_range.ends(first)
            layers[f"mean {_BEFORE}"] = Distribution.prior_mean.of(first)
            layers[f"width of the range {_BEFORE}"] = high - low
        if _emulator_shows(first):
            layers["the emulator's share of the variance"] = Distribution.emulator_share.of(first)
    panels, caption = maps(layers, Distribution.sd.of(first))
    unit = About.read(first).unit
    caption = (
        f"Values are in {unit}, on a scale for each map. {caption}".strip() if unit else caption
    )
    return Figure(f"Uncertainty of {name}", panels, caption, columns=2)


def against_controls(name: str, node: xr.Dataset, space: Space) -> Figure:
    panels, label = [], axis_label(name, node)
    for control in node[CONTROL].values:
        item, along = space.inputs[space.names.index(control)], node.sel({CONTROL: control})
        x, steps = np.unique(Distribution.control_at.of(along), return_index=True)
        mean = Distribution.control_mean.of(along).values[steps]
        low, high = (end.values[steps] for end in Distribution.control_range.ends(along))
        marks = profile(item, x, mean, low, high, "95% range", "mean")
        panels.append(panel_over(marks, item, label))
        if Distribution.control_exceedance.within(along):
            kind, chances = (
                Points if item.discrete else Line,
                Distribution.control_exceedance.of(along),
            )
            marks = [
                kind(x, chance.values[steps], f"above {exact(float(chance[THRESHOLD]))}", colour)
                for colour, chance in enumerate(chances.T)
            ]
            panels.append(panel_over(marks, item, "probability"))
    caption = "The control is held at each value, and the other inputs stay uncertain."
    if Distribution.sd.of(node).dims:
        caption += f" This is the average of the simulator's {name} over its cells."
    return Figure(f"{name} against what you control", panels, caption, min(2, len(panels)))
