"""What the report says of the probability of failure."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from uqcore.stages.base import Problem
from uqcore.stages.design.input_figures import input_value
from uqcore.stages.reliability.doubts import (
    crashes,
    crashes_decide,
    most_crashing,
    reliability_doubts,
)
from uqcore.stages.reliability.estimate import NEGLIGIBLE
from uqcore.stages.reliability.event import Event
from uqcore.stages.reliability.figures import reliability_figures
from uqcore.stages.reliability.result import (
    Failure,
    FailureRegions,
    LimitRuns,
    RiskDifferences,
    failures_by_scenario,
)
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.testing import tested_sentence
from uqcore.stages.summary import Summary, Table
from uqcore.wording import counted, decimals, listing, percent, probability, rough, with_unit

_MATTERS = 0.05  # the least importance that is worth a mention


def summarise_reliability(result: xr.DataTree, problem: Problem, event: Event) -> Summary:
    found = failures_by_scenario(result, problem)
    names = list(found)
    first = found[names[0]]
    limits = event.limits
    given = " after calibration" if first.posterior else ""
    answers = [
        f"{_probability(each)} in {name}".removesuffix(" in ") for name, each in found.items()
    ]
    findings = [
        f"The probability of failure ({event.words(problem)}){given} is {listing(answers)}."
    ]
    controls = [problem.space.names[i] for i in problem.space.controls]
    settings = list(problem.scenarios.values()) or [{}]
    if free := [name for name in controls if any(name not in each for each in settings)]:
        findings[0] += f" This averages over the control {listing(free)}: set it in `scenarios`."
    if "differences" in result.children:
        findings += _differences(RiskDifferences.read(result["differences"]), names)
    findings += filter(None, (_explanation(each, name) for name, each in found.items()))
    if first.added:
        findings.append(
            f"The search made {counted(first.added, 'run')} in {counted(first.waves, 'wave')}."
        )
    regions = FailureRegions.read(result["regions"])
    tables = [_regions(regions, problem, limits, names)] if regions.share.size else []
    figures = reliability_figures(result, problem, event, found)
    runs, assurances = LimitRuns.read(result["runs"]), []
    warnings = [] if event.counts_crashes else _crashed(most_crashing(found.values()), runs)
    if first.tests and first.tests["passed"] and not any(reliability_doubts(result, problem)):
        where = "among the failures, and where none was expected"
        assurances = [tested_sentence(first.tests, "The probability of failure", where)]
    return Summary(findings, warnings, tables=tables, figures=figures, assurances=assurances)


def _probability(found: Failure) -> str:
    ends = found.probability, found.probability_low, found.probability_high
    value, low, high = map(probability, ends)
    return f"under {high}" if found.probability < NEGLIGIBLE else f"{value} ({low} to {high})"


def _differences(contrasts: RiskDifferences, names: list[str]) -> list[str]:
    rows = zip(
        contrasts.difference, contrasts.difference_low, contrasts.difference_high, strict=True
    )
    return [
        f"From {names[0]} to {name} it changes by {rough(middle)} ({rough(low)} to {rough(high)})."
        for name, (middle, low, high) in zip(names[1:], rows, strict=True)
    ]


def _explanation(found: Failure, scenario: str) -> str | None:
    if not np.isfinite(found.index) or np.isnan(found.importance).all():
        return None
    order = np.argsort(-found.importance)
    shares = [
        f"{found.input[i]} ({percent(found.importance[i])})"
        for i in order[: max(1, int(np.sum(found.importance >= _MATTERS)))]
    ]
    start = f"In {scenario}, the" if scenario else "The"
    causes = f"Failure comes most from {listing(shares)}."
    return f"{start} reliability index is {decimals(found.index, 2)}. {causes}"


def _crashed(worst: Failure, runs: LimitRuns) -> list[str]:
    """Word the crashes that are too rare to raise a doubt."""
    if worst.crash_probability > 0:
        return [] if crashes_decide(worst) else [crashes(worst).cause]
    if crashed := int(np.isnan(runs.value[0]).sum()):
        return [f"{counted(crashed, 'run')} crashed, in no pattern, and are left out."]
    return []


def _regions(
    regions: FailureRegions, problem: Problem, limits: Sequence[Limit], scenarios: list[str]
) -> Table:
    """Put a region in each column, since there are few regions and may be many inputs."""
    rows = (
        [["scenario", *(scenarios[i] for i in regions.scenario_position)]] if scenarios[0] else []
    )
    rows.append(["limit", *(limits[i].words(problem) for i in regions.limit_position)])
    rows.append(["share of the failures", *map(percent, regions.share)])
    rows.append(["distance in sd", *(f"{decimals(distance, 2)}" for distance in regions.distance)])
    for item, values in zip(problem.space.inputs, regions.design_point.T, strict=True):
        label = with_unit(item.name, item.unit)
        error = 0.0 if item.discrete else float(item.distribution.std()) / 10
        rows.append([label, *(input_value(item, value, error) for value in values)])
    header = ["", *(f"region {k}" for k in range(1, len(regions.share) + 1))]
    return Table("Design points: the likeliest way to fail in each region", header, rows)
