"""What the report says of the optimum."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.optimisation import TAIL
from uqcore.angles import nearest
from uqcore.arrays import Mask
from uqcore.inputs import Input
from uqcore.stages.base import Problem
from uqcore.stages.design.input_figures import input_label, profile
from uqcore.stages.optimise.result import BestInputs, Goal, Kept, SearchPath, Slices
from uqcore.stages.optimise.trust import NO_DESIGN, optimum_doubts
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.testing import tested_sentence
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
    counted,
    listing,
    number,
)

_ROOM = 0.25  # by judgement: a possible gain of this share of the spread is worth more runs
_FINEST = 1e-4  # of the spread: no digit of the optimum is shown beyond this


def summarise_optimum(
    result: xr.DataTree, problem: Problem, limits: Sequence[Limit], *, calibrated: bool
) -> Summary:
    found = BestInputs.read(result)
    progress = _progress(found, SearchPath.read(result["progress"]))
    kept = [_kept(Kept.read(result["limits"]), limits, problem, found)] if limits else []
    if not found.feasible:
        return Summary([NO_DESIGN], tables=kept, figures=[progress])
    searched = problem.space.subset([problem.space.names.index(name) for name in found.input])
    required = [limit.words(problem, kept=True) for limit in limits]
    random = [name for name in problem.space.names if name not in searched.names]
    problem, inputs = replace(problem, space=searched), searched.inputs
    subject = f"the {found.subject}" if found.of_statistic else found.subject
    unit = "" if found.unitless else f" {problem.outputs[found.output].unit}".rstrip()
    at, low, high = found.value, found.value_low, found.value_high
    if not (fine := _FINEST * found.spread):
        return Summary([f"No inputs are best: {subject} is {number(at)}{unit} everywhere."])
    value = _with_interval(at, low, high, fine)
    places = [_place(found, k, item) for k, item in enumerate(inputs)]
    where = listing(
        [f"{i.name} = {x} {i.unit}".rstrip() for i, (x, _) in zip(inputs, places, strict=True)]
    )
    regret = found.regret
    findings = [
        f"The {found.goal} of {subject} is {value}{unit}, at {where}.",
        "With 95% probability, no other inputs are better"
        + (f" by more than {regret:.2g}{unit}." if regret else "."),
    ]
    if limits:
        how = "It is a run that was made."
        if random:
            how = "That holds with the probability asked for."
        elif found.noise:
            how = "That holds beneath the noise, with 95% probability."
        findings.insert(1, f"It keeps {listing(required)}. {how}")
    if found.noise:
        sizes = listing([f"{sd:.2g} in {name}" for name, sd in found.noise.items()])
        how = "The answer allows for it." if random else "The answer is what lies beneath it."
        findings.append(f"The runs show noise, as from a mesh, with an sd of {sizes}. {how}")
    if random:
        how = "as uncertain as calibration leaves them" if calibrated else "left random"
        findings.append(f"Only the controls were chosen, with {listing(random)} {how}.")
    header = ["Input", "Optimum", "Where the true optimum may be (95%)"]
    rows = [[item.name, *place] for item, place in zip(inputs, places, strict=True)]
    if found.best_run_value is not None and found.best_run_location is not None and not limits:
        gave = number(found.best_run_value, fine)
        findings.append(f"The best run gave {gave}{unit}.")
        header.append("Best run")
        for row, item, x in zip(rows, inputs, found.best_run_location, strict=True):
            row.append(_written(item, x, 0.0))
    if added := found.added:
        batches = counted(found.batches, "batch", "batches")
        findings.append(f"The search added {counted(added, 'run')} in {batches}.")
    assurances = []
    if found.tests and not any(optimum_doubts(found, problem, "optimise")):
        where = "where it may fail, and elsewhere" if random else "around it and in rival places"
        assurances.append(tested_sentence(found.tests, "The optimum", where))
    slices = _slices(found, Slices.read(result["slices"]), problem, limited=bool(limits))
    figures = [progress, slices] if limits and not random else [slices, progress]
    tables = [Table("The optimum", header, rows), *kept]
    findings, warnings = findings + assurances, _warnings(found, problem)
    advice = []
    if _ROOM * found.spread < regret <= found.spread:  # any more is a doubt
        advice.append(f"Make more runs if a gain of up to {regret:.2g}{unit} is worth them.")
    return Summary(
        findings, warnings, tables=tables, figures=figures, assurances=assurances, advice=advice
    )


def _with_interval(at: float, low: float, high: float, finest: float) -> str:
    value, low_, high_ = (number(end, max(high - low, finest)) for end in (at, low, high))
    return value if low_ == high_ else f"{value} ({low_} to {high_})"


def _kept(kept: Kept, limits: Sequence[Limit], problem: Problem, found: BestInputs) -> Table:
    title = "The limits at the optimum" if found.feasible else "The limits at the nearest miss"
    names = [limit.words(problem, kept=True) for limit in limits]
    if kept.value_low is None or kept.value_high is None:
        values = []
        for y, limit in zip(kept.value, limits, strict=True):
            period = problem.outputs[limit.output].period
            y = float(nearest(y, limit.threshold, period)) if period else y
            values.append(number(y, abs(y) * 1e-4))
        return Table(title, ["Limit", "Value"], list(zip(names, values, strict=True)))
    if not found.of_statistic:
        ranges = zip(kept.value, kept.value_low, kept.value_high, strict=True)
        values = [_with_interval(*each, abs(each[0]) * 1e-4) for each in ranges]
        return Table(title, ["Limit", "Value (95%)"], list(zip(names, values, strict=True)))
    ends = zip(1 - kept.value, 1 - kept.value_high, 1 - kept.value_low, strict=True)
    chances = [f"{middle:.2g} ({low:.2g} to {high:.2g})" for middle, low, high in ends]
    return Table(
        title, ["Limit", "Probability of breaking it"], list(zip(names, chances, strict=True))
    )


def _place(found: BestInputs, k: int, item: Input) -> tuple[str, str]:
    """Return an input's best value, and its uncertainty, in words."""
    at, low, high = found.location[k], found.location_low[k], found.location_high[k]
    if item.levels:
        codes, counts = np.unique(found.location_draws[:, k], return_counts=True)
        shares = sorted(zip(counts / counts.sum(), codes, strict=True), reverse=True)
        likely = [f"{item.typed(code)} ({share:.0%})" for share, code in shares if share >= 0.025]
        return str(item.typed(at)), ", ".join(likely)
    at_, low_, high_ = (_written(item, x, high - low) for x in (at, low, high))
    return at_, low_ if low_ == high_ else f"{low_} to {high_}"


def _written(item: Input, x: float, error: float) -> str:
    """Write an input's value with the digits that its error, or else its range, calls for."""
    if item.discrete:
        return str(item.typed(x))
    scale = (
        abs(x)
        if item.logarithmic
        else float(item.distribution.ppf(0.9) - item.distribution.ppf(0.1))
    )
    return number(x, max(error, 1e-3 * scale))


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
    if found.failures:
        warnings.append("The search left out the regions where runs fail.")
    return warnings


def _slices(found: BestInputs, slices: Slices, problem: Problem, *, limited: bool) -> Figure:
    panels = []
    for row, k in enumerate(slices.column):
        item, at = problem.space.inputs[k], slices.at[row]
        mean, low, high = slices.mean[row], slices.low[row], slices.high[row]
        marks = profile(item, at, mean, low, high, "95% interval")
        marks.append(Rule("x", float(found.location[k]), "optimum", 1))
        panels.append(Panel(marks, input_label(item), found.subject, "", item.logarithmic))
    caption = "Each panel moves one input, with the others held at the optimum."
    if limited:
        caption += " Values that look better than the optimum break a limit."
    return Figure("Around the optimum", panels, caption)


def _progress(found: BestInputs, path: SearchPath) -> Figure:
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
    return Figure("Progress of the search", [Panel(marks, "run", found.output)])
