"""The figures of the probability of failure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.stages.design.input_figures import level_drawn, panel_over
from uqcore.stages.problem import Problem
from uqcore.stages.reliability.estimate import NEGLIGIBLE
from uqcore.stages.reliability.event import Event
from uqcore.stages.reliability.result import (
    ByControl,
    Curves,
    Failure,
    FailureRegions,
    LimitRuns,
    in_scenario,
)
from uqcore.stages.search.limits import Limit
from uqcore.stages.summary import Bars, Colour, Figure, Line, Mark, Panel, Points, Rule, ribbon
from uqcore.wording import with_unit

_MOST_BARS = 12
_HELD = 1e-9  # a share that is only rounding, as that of a control which the scenarios hold
_SHARES = "An input has a large share if it takes unusual values in the cases that fail."


def reliability_figures(
    result: xr.DataTree, problem: Problem, event: Event, found: Mapping[str, Failure]
) -> list[Figure]:
    runs = LimitRuns.read(result["runs"])
    pairs = zip(event.on_outputs, runs.value, strict=False)
    on_outputs = [limit.beside(y, problem) for limit, y in pairs]
    event = replace(event, on_outputs=on_outputs)
    figures = [_curves(result.children["curves"], problem, on_outputs, found)] if on_outputs else []
    if "controls" in result.children:
        figures.append(_controls(ByControl.read(result["controls"]), problem))
    importance = np.nan_to_num([each.importance for each in found.values()])
    order = np.argsort(-importance.max(0), kind="stable")[:_MOST_BARS]
    if importance.any() and len(order) > 1:
        varied = order[importance.max(0)[order] > _HELD]
        names = [problem.space.names[i] for i in varied]
        bars = [Bars(names, 100 * importance[k, varied], name, k) for k, name in enumerate(found)]
        figures.append(Figure("Which inputs cause failure", [Panel(bars, "share (%)")], _SHARES, 1))
    panels = [_history(runs, k, limit, problem) for k, limit in enumerate(on_outputs)]
    if len(order) > 1:
        panels.append(_map(runs, event, FailureRegions.read(result["regions"]), order, problem))
    caption = (
        "Some runs are placed near the limit, and others far from it, as a check. The dots also "
        f"differ in the inputs that are not drawn.{level_drawn(problem)}"
    )
    return figures + [Figure("The runs against the limit", panels, caption, columns=2)] * bool(
        panels
    )


def _axis(limit: Limit, problem: Problem) -> str:
    return with_unit(limit.subject(problem), problem.outputs[limit.output].unit)


def _curves(
    node: xr.DataTree, problem: Problem, limits: Sequence[Limit], found: Mapping[str, Failure]
) -> Figure:
    floor = max(NEGLIGIBLE, min(each.probability for each in found.values()) / 100)
    panels = []
    for k, limit in enumerate(limits):
        marks: list[Mark] = [Rule("x", limit.threshold, "the limit", "alarm")]
        for position, name in enumerate(found):
            curves = Curves.read(in_scenario(node, position))
            at, middle = curves.threshold[k], curves.middle[k]
            low, high = np.maximum([curves.low[k], curves.high[k]], floor)
            shown = np.where(middle >= floor, middle, np.nan)
            marks += ribbon(at, shown, low, high, name, position)
        side = "above" if limit.sign > 0 else "below"
        axis = f"threshold of {_axis(limit, problem)}"
        panels.append(Panel(marks, axis, f"probability {side} it", log_y=True))
    caption = "Read the answer where a curve crosses the limit. Bands are 95% intervals."
    return Figure("The probability against the threshold", panels, caption, columns=2)


def _controls(found: ByControl, problem: Problem) -> Figure:
    panels = []
    for column, at, chance in zip(found.column, found.at, found.chance, strict=True):
        shown = np.where(chance > 0, chance, np.nan)
        marks: list[Mark] = [Line(at, shown), Points(at, shown)]
        control = problem.space.inputs[column]
        panels.append(panel_over(marks, control, "probability of failure", log_y=True))
    caption = "These estimates are rough. A scenario gives one with an interval."
    return Figure("The probability against each control", panels, caption, columns=2)


def _history(runs: LimitRuns, k: int, limit: Limit, problem: Problem) -> Panel:
    numbers, marks = np.arange(1, len(runs.own) + 1), list[Mark]()
    for label, colour, rows in _kinds(limit.sign * (runs.value[k] - limit.threshold))[:2]:
        marks += [Points(numbers[rows], runs.value[k, rows], label, colour)] if rows.any() else []
    marks.append(Rule("y", limit.threshold, "the limit", "alarm"))
    return Panel(marks, "run", _axis(limit, problem))


def _kinds(excess: Array) -> list[tuple[str, Colour, np.ndarray]]:
    return [
        ("safe", 0, excess <= 0),
        ("failure", 1, excess > 0),
        ("crash", "grey", np.isnan(excess)),
    ]


def _map(
    runs: LimitRuns,
    event: Event,
    regions: FailureRegions,
    order: np.ndarray,
    problem: Problem,
) -> Panel:
    """Draw the runs over the two inputs that matter most."""
    excess = np.where(np.isnan(runs.value[0]), np.nan, event.happened(runs.value, problem))
    i, j = order[:2]
    marks: list[Mark] = [
        Points(runs.point[rows, i], runs.point[rows, j], label, colour)
        for label, colour, rows in _kinds(excess)
        if rows.any()
    ]
    if regions.share.size:
        points = regions.design_point
        marks.append(Points(points[:, i], points[:, j], "likeliest failure", "black"))
    return panel_over(marks, problem.space.inputs[i], problem.space.inputs[j])
