"""What the report says of the optimum."""

from dataclasses import replace

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.optimisation import TAIL
from uqcore.arrays import Array, Mask
from uqcore.inputs import Input
from uqcore.stages.averaging.statistics import Quantile
from uqcore.stages.design.input_figures import level_drawn, panel_over, profile
from uqcore.stages.optimise.result import BestInputs, Goal, Kept, SearchPath, Slices
from uqcore.stages.optimise.wording import Asked, with_interval, written
from uqcore.stages.problem import Problem
from uqcore.stages.summary import (
    Colour,
    Figure,
    Line,
    Mark,
    Panel,
    Points,
    Rule,
    Summary,
    Table,
    Zones,
)
from uqcore.wording import amount, listing, number, percent, rough, whole_percent, with_unit

_ROOM = 0.25  # by judgement: a possible gain of this share of the spread is worth more runs
_FINEST = 1e-4  # of the spread: no digit of the optimum is shown beyond this


def summarise_optimum(result: xr.DataTree, asked: Asked) -> Summary:
    found, limits = BestInputs.read(result), asked.limits
    progress = _progress(found, SearchPath.read(result["progress"]), asked)
    if not found.feasible:
        return asked.infeasible(found, Kept.read(result["limits"])) + Summary(figures=[progress])
    problem, inputs = replace(asked.problem, space=asked.searched), asked.searched.inputs
    subject = asked.aims[0].phrase
    unit = f" {asked.aims[0].unit(problem)}".rstrip()
    if not (fine := _FINEST * found.spread):
        return Summary(
            [f"No inputs are best: {subject} is {number(found.value)}{unit} everywhere."]
        )
    regret = found.regret
    value = with_interval([found.value, found.value_low, found.value_high], max(fine, regret / 10))
    places = [_place(found, k, item) for k, item in enumerate(inputs)]
    where = listing(
        [f"{i.name} = {amount(x, i.unit)}" for i, (x, _) in zip(inputs, places, strict=True)]
    )
    among = " that keeps the limits" if limits else " that the simulator can run" * found.failures
    way, better = ("down", "lower") if found.goal is Goal.MINIMUM else ("up", "raise")
    findings = [
        f"The best choice found is {where}. It brings {subject} {way} to {value}{unit}.",
        f"With 95% probability, no other choice{among} "
        f"would {better} {subject}" + (f" by more than {rough(regret)}{unit}." if regret else "."),
    ]
    if isinstance(functional := asked.aims[0].functional, Quantile):
        share = percent(functional.quantile)
        findings[0] += f" {found.output} varies at random, and is below this in {share} of runs."
    headlines = [findings[0], *asked.conditions, findings[1]]
    findings[1:1] = asked.conditions
    if limits and not asked.is_random:
        if problem.space.is_extrapolated:
            findings[1] += " That holds for an infinitely fine mesh, with 95% probability."
        elif found.noise:
            findings[1] += " That holds without the runs' noise, with 95% probability."
        else:
            findings[1] += " A run was made there, and bears that out."
    header = ["Input", "Best found", "Where the true optimum may be (95%)"]
    rows = [[item.name, *place] for item, place in zip(inputs, places, strict=True)]
    if found.best_run_value is not None and found.best_run_location is not None and not limits:
        gave = number(found.best_run_value, fine)
        mesh = ", with its mesh's error" * problem.space.is_extrapolated
        findings.append(f"The best run gave {gave}{unit}{mesh}.")
        header.append("Best run")
        for row, item, x in zip(rows, inputs, found.best_run_location, strict=True):
            row.append(written(item, x, 0.0))
    slices = _slices(found, Slices.read(result["slices"]), asked)
    figures = [slices, progress]
    caption = "Other values in an interval may break a limit. Round only to the safe side." * bool(
        limits
    )
    tables = [Table("The optimum", header, rows, [item.unit for item in inputs], caption)]
    if limits:
        tables.append(asked.kept_table(Kept.read(result["limits"]), "optimum"))
    advice = []
    if _ROOM * found.spread < regret <= found.spread:  # any more is a doubt
        advice.append(f"Make more runs if a gain of up to {rough(regret)}{unit} is worth them.")
    summary = Summary(findings, _warnings(found, problem), tables=tables, figures=figures)
    point = list(zip(asked.searched.names, found.location.tolist(), strict=True))
    summary += Summary(advice=advice, headlines=headlines, point=point)
    return summary + asked.of_search(found, "The optimum")


def _place(found: BestInputs, k: int, item: Input) -> tuple[str, str]:
    """Return an input's best value, and its uncertainty, in words."""
    at, low, high = found.location[k], found.location_low[k], found.location_high[k]
    if item.levels:
        codes, counts = np.unique(found.location_draws[:, k], return_counts=True)
        shares = sorted(zip(counts / counts.sum(), codes, strict=True), reverse=True)
        likely = [
            f"{item.typed(code)} ({whole_percent(share)})"
            for share, code in shares
            if share >= 0.025
        ]
        return str(item.typed(at)), ", ".join(likely)
    at_, low_, high_ = (written(item, x, high - low) for x in (at, low, high))
    return at_, low_ if low_ == high_ else f"{low_} to {high_}"


def _warnings(found: BestInputs, problem: Problem) -> list[str]:
    warnings, inputs = [], problem.space.inputs
    at_end = [
        item.name
        for item, at in zip(inputs, found.location, strict=True)
        if not item.discrete and abs(item.distribution.cdf(at) - 0.5) > 0.5 - 1.1 * TAIL
    ]
    if at_end:
        warnings.append(
            f"The optimum is at the end of the range searched for {listing(at_end)}, so a wider "
            "range may hold a better one."
        )
    return warnings


def _slices(found: BestInputs, slices: Slices, asked: Asked) -> Figure:
    panels, label = [], with_unit(found.subject, asked.aims[0].unit(asked.problem))
    for row, k in enumerate(slices.column):
        item, at = asked.searched.inputs[k], slices.at[row]
        mean, low, high = slices.mean[row], slices.low[row], slices.high[row]
        marks = profile(item, at, mean, low, high, "95% interval")
        marks.append(Rule("x", float(found.location[k]), "optimum", 1))
        if slices.excess is not None and (slices.excess[row] > 0).any():
            marks.insert(0, _zones(item, at, slices.excess[row], _breaking(asked), "alarm"))
        if slices.failing is not None and slices.failing[row].any():
            marks.insert(0, _zones(item, at, slices.failing[row] - 0.5, "runs fail", "grey"))
        panels.append(panel_over(marks, item, label))
    caption = "One input is moved at a time, and any others stay at the optimum."
    if asked.problem.stochastic:
        caption += " The band is that of a smooth fit, so the intervals in the text can be wider."
    if asked.limits and slices.excess is None:
        caption += " Values that look better than the optimum break a limit."
    return Figure("Around the optimum", panels, caption)


def _breaking(asked: Asked) -> str:
    if len(asked.limits) > 1:
        return "a limit is broken" + " too often" * asked.is_random
    risk = f", risk over {rough(asked.allowed[0])}" if asked.is_random else ""
    return asked.limits[0].words(asked.problem) + risk


def _zones(item: Input, at: Array, excess: Array, label: str, colour: Colour) -> Zones:
    """Shade the stretches of an input in which an excess is positive."""
    if item.discrete:
        broken = np.unique(at[excess > 0])
        return Zones(broken - 0.5, broken + 0.5, label, colour)
    # Between two steps of opposite sign, the edge is where their straight line crosses 0.
    k = np.flatnonzero(np.diff(excess > 0))
    edges = at[k] + (at[k + 1] - at[k]) * excess[k] / (excess[k] - excess[k + 1])
    edges = np.concatenate([at[:1][excess[:1] > 0], edges, at[-1:][excess[-1:] > 0]])
    return Zones(edges[::2], edges[1::2], label, colour)


def _progress(found: BestInputs, path: SearchPath, asked: Asked) -> Figure:
    y, own = path.result, path.own
    order = np.arange(1, len(y) + 1)
    fit = np.ones(len(y), bool) if path.feasible is None else path.feasible
    groups: list[tuple[str, Colour, Mask]] = [
        ("other runs", 0, ~own & fit),
        ("chosen by the search", 1, own & fit),
        ("breaks a limit", "grey", ~fit),
    ]
    marks: list[Mark] = [
        Points(order[rows], y[rows], label, colour) for label, colour, rows in groups if rows.any()
    ]
    if not found.of_statistic:
        better = np.fmin if found.goal is Goal.MINIMUM else np.fmax
        marks.append(
            Line(order, better.accumulate(np.where(fit, y, np.nan)), "best so far", "black")
        )
    label = with_unit(found.output, replace(asked.aims[0], functional=None).unit(asked.problem))
    caption = "Each dot is the result of one run, in the order in which they were planned."
    if found.of_statistic:
        caption += f" What counts is {asked.aims[0].phrase}, so single runs can look better"
        caption += ", as can those whose design breaks a limit." if asked.limits else "."
    caption += level_drawn(asked.problem)
    return Figure("Progress of the search", [Panel(marks, "run", label)], caption)
