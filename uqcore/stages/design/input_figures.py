"""Figures of a sample of the inputs, for every stage that has one."""

from collections.abc import Sequence

import numpy as np

from uqcore.arrays import Array
from uqcore.inputs import Input
from uqcore.stages.problem import Problem
from uqcore.stages.summary import LOG_SPAN, Band, Bars, Figure, Histogram, Line, Mark, Panel, Points
from uqcore.wording import number, with_unit


def input_label(item: Input) -> str:
    return with_unit(item.name, item.unit)


def panel_over(
    marks: Sequence[Mark], across: Input | str, up: Input | str, *, log_y: bool = False
) -> Panel:
    """Return a panel in which an input's axis has its unit, its scale, or its levels' names."""
    (x, log_x, ticks), (y, is_log, y_ticks) = (
        (each, False, [])
        if isinstance(each, str)
        else (input_label(each), each.logarithmic, list(map(str, each.levels)))
        for each in (across, up)
    )
    return Panel(marks, x, y, "", log_x, log_y or is_log, ticks, y_ticks)


def with_last_level(problem: Problem) -> str:
    """Say which runs are meant, as ` with mesh = fine`, if there are levels."""
    fidelity = problem.space.fidelity
    return f" with {fidelity.name} = {fidelity.levels[-1]}" if fidelity else ""


def level_drawn(problem: Problem) -> str:
    """Return the end of a caption, for a figure that has the runs of the last level alone."""
    level = with_last_level(problem)
    return f" Only runs{level} are drawn." if level else ""


def input_value(item: Input, x: float, error: float = 0.0) -> str:
    """Write a value of an input: a level by its name, and a number to resolve `error`."""
    return str(item.typed(x)) if item.discrete else number(float(x), error)


def profile(
    item: Input, at: Array, y: Array, low: Array, high: Array, band: str = "", line: str = ""
) -> list[Mark]:
    """Draw `y` and its interval along one input: as a curve, or at each value of a discrete one."""
    if not item.discrete:
        return [Band(at, low, high, band), Line(at, y, line)]
    once = np.unique(at, return_index=True)[1]
    return [Points(at[once], y[once], low=low[once], high=high[once])]


def marginal(item: Input, draws: Array, label: str = "posterior") -> Panel:
    """Draw a sample of one input against its prior."""
    if item.discrete and np.ptp(item.distribution.ppf([1e-6, 1 - 1e-6])) < 12:
        values = np.arange(item.distribution.ppf(1e-6), item.distribution.ppf(1 - 1e-6) + 1)
        prior, after = (
            item.distribution.cdf(values) - item.distribution.cdf(values - 1),
            (draws[:, None] == values).mean(0),
        )
        names = [str(item.typed(value)) for value in values]
        return Panel(
            [Bars(names, prior, "prior", "grey"), Bars(names, after, label)],
            "probability",
            item.name,
        )
    ends = item.distribution.ppf([0.001, 0.999])
    logarithmic = item.logarithmic and ends[1] > LOG_SPAN * ends[0]
    values, ends = (np.log10(draws), np.log10(ends)) if logarithmic else (draws, ends)
    reach = 4 * np.ptp(values)  # a very narrow posterior would vanish in the prior's whole range
    low = min(max(ends[0], values.min() - reach), values.min())
    high = max(min(ends[1], values.max() + reach), values.max())
    edges = np.linspace(low, high if high > low else low + 1, 101)
    mass = np.diff(item.distribution.cdf(10**edges if logarithmic else edges)) / np.diff(edges)
    if item.discrete:
        mass = item.distribution.cdf(edges[1:]) - item.distribution.cdf(edges[1:] - 1)
    marks: list[Mark] = [
        Histogram(values, label),
        Line((edges[1:] + edges[:-1]) / 2, mass, "prior", "grey"),
    ]
    return Panel(
        marks, f"log10 {input_label(item)}" if logarithmic else input_label(item), "density"
    )


def scatter_matrix(title: str, inputs: list[Input], draws: Array, caption: str) -> Figure | None:
    """Draw each pair of inputs, in a lower triangle."""
    if len(inputs) < 2:
        return None
    draws = draws[:: max(len(draws) // 1500, 1)].astype(float)
    for k, item in enumerate(inputs):
        draws[:, k] += item.discrete * 0.5 * (np.arange(len(draws)) * 0.618 * (k + 1) % 1 - 0.5)
    panels = [
        panel_over([Points(draws[:, j], draws[:, i])], a, b) if j < i else None
        for i, b in enumerate(inputs[1:], 1)
        for j, a in enumerate(inputs[:-1])
    ]
    if len(inputs) == 3:
        return Figure(title, [panel for panel in panels if panel], caption)
    return Figure(title, panels, caption, columns=len(inputs) - 1)
