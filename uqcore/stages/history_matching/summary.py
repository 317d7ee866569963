"""A history match in words, tables and figures."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from uqcore.inputs import Input
from uqcore.stages.design.input_figures import (
    input_value,
    marginal,
    panel_over,
    scatter_matrix,
)
from uqcore.stages.history_matching.result import Implausibilities, Matched, RuledOut, Volumes
from uqcore.stages.observing.observed import shown_prior, summarise_failures
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Figure, Line, Mark, Panel, Points, Rule, Summary, Table
from uqcore.wording import counted, decimals, listing, number, whole_percent

RESOLVED = 0.1
"""The emulator no longer limits the region when its variance is this share of the tolerance."""
_MOST_INPUTS, _MOST_PAIRS = 6, 5


def summarise(result: xr.DataTree, problem: Problem, allowed: Mapping[str, float]) -> Summary:
    inputs, outputs = shown_prior(problem).inputs, RuledOut.read(result["outputs"])
    rows = [
        [name, whole_percent(float(share)), number(float(least))]
        for name, share, least in zip(outputs.output, outputs.ruled_out, outputs.least, strict=True)
    ]
    header = ["output", "prior ruled out by it alone", "implausibility at the best inputs"]
    table = Summary(tables=[Table("What each output rules out", header, rows)])
    if Matched.read(result).empty:
        return _empty(result, list(inputs), allowed) + table
    failures = summarise_failures(
        Matched.read(result).failure_probability, "the region not ruled out"
    )
    return _region(result, problem) + failures + table


def _share(volume: float) -> str:
    return f"{number(100 * volume)}%"


def _empty(result: xr.DataTree, inputs: list[Input], allowed: Mapping[str, float]) -> Summary:
    outputs, cutoff = RuledOut.read(result["outputs"]), Matched.read(result).cutoff
    failing = outputs.least > cutoff
    names = list(outputs.output[failing])
    needed = [
        f"{number(float(np.hypot(s, allowed.get(n, 0))))} for {n}"
        for n, s in zip(names, outputs.slack[failing], strict=True)
    ]
    best = Implausibilities.read(result["points"]).best
    where = [f"{item.name} = {input_value(item, x)}" for item, x in zip(inputs, best, strict=True)]
    finding = (
        f"The nearest miss is at {listing(where)}. Check the units and the inputs' ranges. If the "
        f"simulator may be wrong by that much, a `discrepancy_sd` of {listing(needed)} would keep "
        "it. If a few observations may be outliers, set `misses`."
    )
    warnings = []
    if beyond := Matched.read(result).best_beyond_runs:
        warnings.append(
            f"That point lies far beyond the runs in {listing(beyond)}, and may come near only "
            "because the emulator is unsure there. The discrepancy needed may be much larger."
        )
    figure = _implausibility(result, inputs[:_MOST_INPUTS])
    return Summary([finding], warnings, figures=[figure])


def _region(result: xr.DataTree, problem: Problem) -> Summary:
    found, region, inputs = Matched.read(result), result["region"], shown_prior(problem).inputs
    widths = [np.ptp(item.probability(region[item.name].to_numpy())) for item in inputs]
    ranked = [inputs[k] for k in np.argsort(widths, kind="stable")]
    left = {item.name: _range(item, region[item.name].to_numpy()) for item in inputs}
    waves = result["waves"].sizes["wave"] - 1
    findings = [
        f"The inputs not ruled out hold {_share(found.volume)} ({_share(found.volume_low)} to "
        f"{_share(found.volume_high)}) of the prior's probability"
        + (f", after {found.runs_added} more runs in {counted(waves, 'round')}." if waves else "."),
        "What is left lies within "
        f"{listing([f'{item.name} {left[item.name]}' for item in ranked], 5)}.",
    ]
    warnings = []
    if found.emulator_share < RESOLVED:
        findings.append(
            "The emulator no longer limits the region, so more runs would change little."
        )
        if found.share_with_mesh >= RESOLVED:
            warnings.append(
                "The mesh's own error widens the region. A finer level would narrow it."
            )
    else:
        remedy = "Raise `history_matching.waves`" if problem.executable else "Add runs within it"
        warnings.append(f"The emulator's error still widens the region. {remedy} to rule out more.")
    shown = [item for item in inputs if item in ranked[:_MOST_INPUTS]]
    paired = [item for item in inputs if item in ranked[:_MOST_PAIRS]]
    draws = np.column_stack([region[item.name].to_numpy() for item in paired])
    panels = [marginal(item, region[item.name].to_numpy(), "not ruled out") for item in shown]
    figures = [
        scatter_matrix(
            "The region not ruled out, in pairs",
            paired,
            draws,
            "Points are drawn from the prior within the region.",
        ),
        Figure("The region not ruled out, by input", panels),
        _implausibility(result, shown),
        _waves(Volumes.read(result["waves"])) if waves else None,
    ]
    table = Table("Ranges not ruled out", ["input", "range"], [list(row) for row in left.items()])
    return Summary(findings, warnings, tables=[table], figures=list(filter(None, figures)))


def _range(item: Input, values: np.ndarray) -> str:
    if item.levels:
        return " or ".join(str(item.typed(value)) for value in np.unique(values))
    low, high = values.min(), values.max()
    return (
        f"{decimals(low, 0)} to {decimals(high, 0)}"
        if item.integer
        else f"{number(low, high - low)} to {number(high, high - low)}"
    )


def _implausibility(result: xr.DataTree, inputs: list[Input]) -> Figure:
    points, cutoff = Implausibilities.read(result["points"]), Matched.read(result).cutoff
    y = np.maximum(points.implausibility, cutoff / 10)
    panels = []
    for item in inputs:
        x, out = points.theta[:, list(points.input).index(item.name)], y > cutoff
        marks: list[Mark] = [
            Points(x[out], y[out], "ruled out", "grey"),
            Points(x[~out], y[~out], "not ruled out"),
            Rule("y", cutoff, "cutoff", "alarm"),
        ]
        panels.append(panel_over(marks, item, "implausibility", log_y=True))
    return Figure(
        "Implausibility",
        panels,
        "The largest miss, in sd, at points drawn from the prior and from the best region.",
    )


def _waves(waves: Volumes) -> Figure:
    left = waves.volume > 0
    runs, volume, factor = waves.runs[left], waves.volume[left], np.exp(1.96 * waves.error[left])
    marks: list[Mark] = [
        Line(runs, volume),
        Points(runs, volume, low=volume / factor, high=np.minimum(volume * factor, 1)),
    ]
    panel = Panel(marks, "runs", "prior probability left", log_y=True)
    return Figure(
        "The region's volume, wave by wave", [panel], "Bars are 95% sampling intervals.", columns=1
    )
