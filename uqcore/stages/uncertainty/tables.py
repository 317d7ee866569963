"""The tables of the uncertainty stage, with the digits that each output's spread calls for."""

from collections.abc import Mapping
from math import floor, isfinite, log10

import numpy as np
import xarray as xr

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.stages.averaging.grids import axis_label, in_scenario, usual, worded
from uqcore.stages.problem import Problem
from uqcore.stages.result import Variable
from uqcore.stages.summary import Summary, Table
from uqcore.stages.uncertainty.figures import Scenarios
from uqcore.stages.uncertainty.result import LEVEL, OTHER, Distribution
from uqcore.wording import bracketed, decimals, exact, percent, together

_LINKED = 0.5  # a correlation worth a sentence


def spread_of(cell: xr.Dataset) -> float:
    return float(Distribution.sd.of(cell))


def mean_and_range(cell: xr.Dataset, stored: Variable = Distribution.range) -> list[str]:
    """Word the mean, and the two ends of a range. Next to the spread, 0 is 0."""
    mean, spread = usual(cell, float(Distribution.mean.of(cell))), spread_of(cell)
    if spread > 0 and isfinite(mean) and abs(mean) < spread:
        mean = round(mean, 2 - floor(log10(spread)))
    low, high = map(float, stored.ends(cell))
    return together([mean, usual(cell, low), usual(cell, high)], high - low)


def _placed(node: xr.Dataset, found: Estimate) -> str:
    turns = usual(node, float(found.value)) - float(found.value)
    return worded(found.map(lambda value: value + turns), spread_of(node))


def summarise_tables(
    outputs: Mapping[str, Scenarios], problem: Problem, posterior: bool
) -> Summary:
    scalars = {
        n: each
        for n, each in outputs.items()
        if not Distribution.sd.of(next(iter(each.values()))).dims
    }
    if not scalars:
        return Summary()
    nodes = {
        axis_label(name, node) + in_scenario(scenario): node
        for name, scenarios in scalars.items()
        for scenario, node in scenarios.items()
    }
    example, rows, quantiles = next(iter(nodes.values())), [], []
    for label, node in nodes.items():
        row, scale = {"output": label}, spread_of(node)
        row["mean"] = _placed(node, Distribution.mean.estimate(node))
        row["sd"] = worded(Distribution.sd.estimate(node), scale)
        row["95% range"] = " to ".join(mean_and_range(node)[1:])
        if Distribution.mean_difference.within(node) and len(nodes) > len(scalars):
            row["change of the mean from the first scenario"] = worded(
                Distribution.mean_difference.estimate(node), scale
            )
        if Distribution.prior_range.within(node):
            row["95% range before calibration"] = " to ".join(
                mean_and_range(node, Distribution.prior_range)[1:]
            )
        if Distribution.emulator_share.within(node):
            row["emulator's share of the variance"] = percent(
                float(Distribution.emulator_share.of(node))
            )
        rows.append(list(row.values()))
        found = Distribution.quantile.estimate(node)
        quantiles.append([label, *(_placed(node, found.at(i)) for i in range(len(found.value)))])
    levels = [f"{exact(100 * level)}%" for level in example[LEVEL].values]
    brackets = "Brackets show how precisely each number was worked out."
    if problem.space.per and posterior:
        brackets += (
            f" The numbers are for one new {problem.space.per}. With few observed, the "
            "population's true mean, sd and quantiles could lie well outside the brackets."
        )
    caption = f"The 95% range is where the output itself lies. {brackets}"
    if Distribution.emulator_share.within(example):
        mesh = ", with the error left from the mesh" * problem.space.is_extrapolated
        caption += f" The last column is the part that the emulator's approximation adds{mesh}."
    below = (
        "The output stays below each value with the probability at the head of its column. The "
        f"95% range above is estimated in another way, so its ends can differ a little. {brackets}"
    )
    if any(each.startswith("at ") for row in quantiles for each in row[1:]):
        below += " With few runs, an extreme quantile can be bounded on one side only."
    tables = [
        Table("Distribution of each output", list(row), rows, caption=caption),
        Table("Quantiles", ["output", *levels], quantiles, caption=below),
    ]
    scenario = next(iter(next(iter(scalars.values()))))
    return Summary(tables=tables) + _links({n: s[scenario] for n, s in scalars.items()}, scenario)


def _correlation(value: float) -> str:
    return decimals(value, 2)


def _links(nodes: Mapping[str, xr.Dataset], scenario: str) -> Summary:
    names = list(nodes)
    if len(names) < 2:
        return Summary()
    columns = nodes[names[0]].indexes[OTHER].get_indexer(names)
    value, low, high = np.stack([Distribution.correlation.estimate(n) for n in nodes.values()], 1)[
        ..., columns
    ]
    pairs = sorted(zip(*np.triu_indices(len(names), 1), strict=True), key=lambda p: -abs(value[p]))
    rows = [
        [names[i], names[j], bracketed((value[i, j], low[i, j], high[i, j]), _correlation)]
        for i, j in pairs[:15]
    ]
    (one, other, strength), where = rows[0], in_scenario(scenario)
    finding = (
        f"The most closely linked outputs{where} are {one} and {other}: correlation {strength}."
    )
    table = Table(f"Strongest correlations{where}", ["output", "output", "correlation"], rows)
    return Summary([finding] if abs(value[pairs[0]]) > _LINKED else [], tables=[table])
