"""What the report says of the probability of failure."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from uqcore.stages.averaging.scenarios import named_scenario
from uqcore.stages.design.input_figures import input_value
from uqcore.stages.problem import Problem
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
from uqcore.stages.search.testing import searched_sentence, tested_sentence
from uqcore.stages.summary import HEADLINES, Summary, Table
from uqcore.wording import (
    bracketed,
    chance,
    counted,
    decimals,
    listing,
    percent,
    probability,
    rough,
    with_unit,
)

_RARE = 0.1  # a smaller probability is easier to grasp as odds
_MATTERS = 0.05  # the least importance that is worth a mention


def summarise_reliability(result: xr.DataTree, problem: Problem, event: Event) -> Summary:
    found = failures_by_scenario(result, problem)
    names = list(found)
    first = found[names[0]]
    limits = event.limits
    given = " after calibration" if first.posterior else ""
    findings = [
        (f"In {named_scenario(problem, name)}, the" if name else "The")
        + f" probability of failure ({event.words(problem)}){given} is {_probability(each)}."
        for name, each in found.items()
    ]
    controls = [problem.space.names[i] for i in problem.space.controls]
    settings = list(problem.scenarios.values()) or [{}]
    if free := [name for name in controls if any(name not in each for each in settings)]:
        findings[0] += f" This averages over the control {listing(free)}: set it in `scenarios`."
    headlines = findings[:HEADLINES]
    if "differences" in result.children:
        findings += _differences(RiskDifferences.read(result["differences"]), names)
    findings += filter(None, (_explanation(each, name) for name, each in found.items()))
    if first.added:
        findings.append(searched_sentence(first.added, first.waves, problem))
    regions = FailureRegions.read(result["regions"])
    tables = [_regions(regions, problem, limits, names)] if regions.share.size else []
    figures = reliability_figures(result, problem, event, found)
    runs, assurances = LimitRuns.read(result["runs"]), []
    warnings = [] if event.counts_crashes else _crashed(most_crashing(found.values()), runs)
    if first.tests and first.tests["passed"] and not any(reliability_doubts(result, problem)):
        where = "near the limit and away from it"
        assurances = [tested_sentence(first.tests, "This probability", where)]
    summary = Summary(findings, warnings, tables=tables, figures=figures, assurances=assurances)
    marked = [(limit.output, limit.threshold) for limit in event.on_outputs]
    return summary + Summary(headlines=headlines, limits=marked)


def _probability(found: Failure) -> str:
    if (p := found.probability) < NEGLIGIBLE:
        return f"under {probability(found.probability_high)}"
    words = chance(p, found.probability_low, found.probability_high)
    return f"{words}, or about 1 in {rough(1 / p)}" if p < _RARE else words


def _differences(contrasts: RiskDifferences, names: list[str]) -> list[str]:
    rows = zip(
        contrasts.difference, contrasts.difference_low, contrasts.difference_high, strict=True
    )
    return [
        f"From scenario {names[0]} to {name}, that probability changes by {bracketed(ends, rough)}."
        for name, ends in zip(names[1:], rows, strict=True)
    ]


def _explanation(found: Failure, scenario: str) -> str | None:
    if not np.isfinite(found.index) or np.isnan(found.importance).all():
        return None
    order = np.argsort(-found.importance)
    shares = [
        f"{found.input[i]} ({percent(found.importance[i])})"
        for i in order[: max(1, int(np.sum(found.importance >= _MATTERS)))]
    ]
    start = f"In scenario {scenario}, failure" if scenario else "Failure"
    return (
        f"{start} comes most from unusual values of {listing(shares)}. The reliability index is "
        f"{decimals(found.index, 2)}."
    )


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
    positions = regions.scenario_position
    rows = [["failure", *(limits[i].words(problem) for i in regions.limit_position)]]
    header = ["", *(scenarios[i] or "the likeliest case" for i in positions)]
    if len(set(positions)) < len(positions):
        rows.append(["share of the failures", *map(percent, regions.share)])
        for k, i in enumerate(positions):
            way = f"way {1 + np.sum(positions[:k] == i)}"
            header[1 + k] = f"{scenarios[i]}, {way}" if scenarios[i] else way
    rows.append(
        [
            "how unusual, in sd of a normal distribution",
            *(decimals(sds, 2) for sds in regions.distance),
        ]
    )
    for item, values in zip(problem.space.inputs, regions.design_point.T, strict=True):
        label = with_unit(item.name, item.unit)
        error = 0.0 if item.discrete else float(item.distribution.std()) / 10
        rows.append([label, *(input_value(item, value, error) for value in values)])
    caption = "Each column has the least unusual inputs that fail, known as the design point. "
    caption += "How unusual they are is their distance from typical inputs. That is usually "
    caption += "close to the reliability index of the whole probability, given above."
    return Table("How failure is likeliest to happen", header, rows, caption=caption)
