"""What the report says of the runs at extreme inputs, and when they leave a doubt."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from uqcore.stages.budget import raise_budget
from uqcore.stages.design.input_figures import input_value
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.problem import Problem
from uqcore.stages.search.testing import tested_sentence
from uqcore.stages.summary import Figure, Line, Panel, Points, Summary
from uqcore.stages.tails.result import TailRuns, TailSpreads
from uqcore.wording import counted, listing, number, percent

_NAMED = 3  # outputs that get a sentence
_PLOTTED = 9


def tails_doubts(result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
    found = TailSpreads.read(result)
    if found.untried:
        yield Doubt(
            Kind.SUSPECT_EMULATOR,
            f"No run has tried {counted(found.untried, 'end')} of the inputs, whose extremes "
            "could widen an output's spread.",
            f"{raise_budget(problem, 'tails')}."
            if found.added
            else "Add `tails: {}` to the study, with room in any `budget`, and run it again.",
        )
    elif found.is_moving.any() and not found.tests["passed"]:
        moving = listing(found.subject[found.is_moving].tolist())
        yield Doubt(
            Kind.NOT_CONVERGED,
            f"The last runs at extreme inputs still changed the spread of {moving}.",
            f"{raise_budget(problem, 'tails')}.",
        )


def summarise_tails(result: xr.DataTree, problem: Problem) -> Summary:
    found, runs = TailSpreads.read(result), TailRuns.read(result["predictions"])
    if not found.added:
        return Summary()
    findings = [
        f"{counted(found.added, 'run')} tried extreme inputs. Each input in turn was "
        "set so low, and then so high, that only 1 case in 2,000 goes further."
    ]
    surprised = np.unique(runs.subject_position[runs.surprise]).tolist()
    findings += [_surprise(found, runs, position, problem) for position in surprised[:_NAMED]]
    shown = [*surprised, *(k for k in np.unique(runs.subject_position) if k not in surprised)]
    figure = Figure(
        "Runs at extreme inputs, against what was predicted",
        [_panel(found.subject[k], runs, k) for k in shown[:_PLOTTED]],
        "Each run was predicted before it was made, with a 95% interval. A run that is far outside "
        "its interval, by over half of the output's sd, is followed up by more runs.",
    )
    summary = Summary(findings, figures=[figure] if shown else [])
    if found.untried:
        return summary
    if found.tests["passed"]:
        passed = tested_sentence(found.tests, "The emulator", "at extreme inputs")
        return summary + Summary(assurances=[passed])
    worst = int(found.error.argmax())
    return summary + Summary(
        untested=[
            f"No last test at extreme inputs was passed. The sd of "
            f"{found.subject[worst]} is known to {percent(found.error[worst])}."
        ],
        advice=[f"{raise_budget(problem, 'tails')}, for narrower intervals."],
    )


def _surprise(found: TailSpreads, runs: TailRuns, position: int, problem: Problem) -> str:
    """Word the first surprise in one output, by the input that was rarest in that run."""
    row = np.flatnonzero(runs.surprise & (runs.subject_position == position))[0]
    space, point = problem.space, runs.point[row]
    column = int(abs(space.marginal_scores(point[None])[0]).argmax())
    item, error = space.inputs[column], abs(runs.value[row] - runs.predicted[row])
    before, now = found.sd_before[position], found.sd[position]
    return (
        f"With {item.name} at {input_value(item, point[column], 0.0)}, {found.subject[position]} "
        f"was {number(runs.value[row], error)}, where {number(runs.predicted[row], error)} had "
        f"been predicted. These runs took its sd from {number(before)} to {number(now)}."
    )


def _panel(subject: str, runs: TailRuns, position: int) -> Panel:
    own = runs.subject_position == position
    ends = [runs.value[own].min(), runs.value[own].max()]
    groups = ((own & ~runs.surprise, "run", 0), (own & runs.surprise, "far outside", 1))
    points = [
        Points(runs.value[rows], runs.predicted[rows], label, colour, *_interval(runs, rows))
        for rows, label, colour in groups
        if rows.any()
    ]
    return Panel([Line(ends, ends, colour="grey"), *points], "simulated", "predicted", subject)


def _interval(runs: TailRuns, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return runs.predicted_low[rows], runs.predicted_high[rows]
