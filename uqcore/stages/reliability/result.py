"""What the `reliability` stage stores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from uqcore.analysis.reliability.probability import FailureSample
from uqcore.analysis.reliability.regions import Boundary, FailureRegion, exceedance_curves
from uqcore.arrays import Array, Indices, Mask
from uqcore.inputs import Input
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.reliability.estimate import Risk
from uqcore.stages.reliability.question import FailureProbability
from uqcore.stages.reliability.support import unsupported
from uqcore.stages.result import Group, Labels, labels, over

_CURVE_SAMPLE = 12_000
_BINS = 8


class Failure(Group):
    """The root. With scenarios, each variable has the dimension `scenario` first."""

    input: Labels = over("input")
    probability: float = over()
    probability_low: float = over()
    probability_high: float = over()
    index: float = over()
    design_point: Array = over("input")
    importance: Array = over("input")
    sampling_error: float = over()
    crash_probability: float = over()
    converged: bool
    posterior: bool
    added: int
    waves: int
    beyond_draws: bool = False
    tests: dict[str, Any] | None = None
    unsupported: dict[str, str] | None = None
    """What the answer rests on that no run or sample shows, each with its remedy."""
    discrepancy: list[str] | None = None
    """How a calibration's discrepancy would change the answer, if it would."""


class FailureRegions(Group):
    """`regions`: each one's design point, its distance in normal scores, and its share."""

    scenario_position: Indices = over("region")
    design_point: Array = over("region", "input")
    distance: Array = over("region")
    share: Array = over("region")
    limit_position: Indices = over("region")


class Curves(Group):
    """`curves`: the probability of passing other thresholds, for each limit alone."""

    threshold: Array = over("limit", "level")
    low: Array = over("limit", "level")
    middle: Array = over("limit", "level")
    high: Array = over("limit", "level")


class ByControl(Group):
    """`controls`: the probability in each part of the range of a control that is averaged over."""

    column: Indices = over("column")
    at: Array = over("column", "bin")
    chance: Array = over("column", "bin")


class RiskDifferences(Group):
    """`differences`: each later scenario's probability less the first one's."""

    difference: Array = over("contrast")
    difference_low: Array = over("contrast")
    difference_high: Array = over("contrast")


class LimitRuns(Group):
    """`runs`: each run's inputs and its value for each limit, and whether the search chose it."""

    point: Array = over("run", "input")
    value: Array = over("limit", "run")
    own: Mask = over("run")


def describe_reliability(
    job: Job,
    question: FailureProbability,
    risks: Sequence[Risk],
    *,
    converged: bool,
    discrepancy: list[str],
) -> xr.DataTree:
    space, scenarios = job.problem.space, list(job.problem.scenarios)
    tests = question.tests(job).record()
    rests_on: dict[str, str] = {}
    roots, curves, regions = [], [], list[tuple[int, FailureRegion]]()
    posterior = risks[0].sample.inputs.posterior
    beyond_draws = bool(posterior and any(posterior.is_guessing(r.probability) for r in risks))
    for position, risk in enumerate(risks):
        boundary = Boundary(risk.sample, rng := job.rng("regions", position))
        found = boundary.regions()
        regions += [(position, region) for region in found]
        beyond = unsupported(job, question.event, risk, tested=tests["passed"])
        rests_on |= {each.cause: each.remedy for each in beyond if each.cause}
        unknown = np.full(len(space), np.nan)
        root = Failure(
            input=labels(space.names),
            probability=risk.probability,
            probability_low=risk.low,
            probability_high=min(1.0, risk.high + sum(each.probability for each in beyond)),
            index=float(-ndtri(risk.probability)),
            design_point=found[0].point if found else unknown,
            importance=boundary.importance(rng),
            sampling_error=risk.sample.sampling_error,
            crash_probability=risk.crashing,
            converged=converged,
            posterior=posterior is not None,
            added=job.made,
            waves=len(job.notes),
            beyond_draws=beyond_draws,
            tests=tests,
            discrepancy=discrepancy or None,
        )
        roots.append(root.dataset())
        lines = exceedance_curves(risk.sample, _CURVE_SAMPLE, job.rng("curves", position))
        threshold, low, middle, high = lines.swapaxes(0, 1)
        curves.append(Curves(threshold=threshold, low=low, middle=middle, high=high).dataset())
    own = job.runs["run_stage"].values == job.name
    runs = LimitRuns(point=job.x, value=question.event.values(job), own=own)
    groups = {
        "/": _side_by_side(roots, scenarios).assign_attrs(unsupported=rests_on),
        "curves": _side_by_side(curves, scenarios),
        "regions": _regions(regions, len(space)).dataset(),
        "runs": runs.dataset(),
    }
    if len(scenarios) > 1:
        groups["differences"] = _contrasts(risks).dataset()
    if space.controls and not scenarios:
        groups["controls"] = _by_control(risks[0].sample, space.inputs, space.controls).dataset()
    return xr.DataTree.from_dict(groups)


def _side_by_side(parts: list[xr.Dataset], scenarios: list[str]) -> xr.Dataset:
    if not scenarios:
        return parts[0]
    return xr.concat(parts, "scenario", data_vars="all").assign_coords(scenario=labels(scenarios))


def in_scenario(node: xr.DataTree, position: int) -> xr.Dataset:
    """Return a group as it would be stored if the study had no scenarios but this one."""
    return node.to_dataset().isel(scenario=position, missing_dims="ignore")


def _regions(regions: list[tuple[int, FailureRegion]], d: int) -> FailureRegions:
    return FailureRegions(
        scenario_position=np.array([position for position, _ in regions], int),
        design_point=np.reshape([region.point for _, region in regions], (-1, d)),
        distance=np.array([region.distance for _, region in regions]),
        share=np.array([region.share for _, region in regions]),
        limit_position=np.array([region.limit for _, region in regions], int),
    )


def _contrasts(risks: Sequence[Risk]) -> RiskDifferences:
    first, *others = risks
    low, high = np.quantile([risk.draws - first.draws for risk in others], [0.025, 0.975], axis=1)
    middle = np.array([risk.probability - first.probability for risk in others])
    return RiskDifferences(
        difference=middle,
        difference_low=np.minimum(low, middle),
        difference_high=np.maximum(high, middle),
    )


def _by_control(sample: FailureSample, inputs: Sequence[Input], columns: list[int]) -> ByControl:
    """P(failure | part) = P(failure and part) / P(part), for parts of about equal probability."""
    at, chance = np.full((2, len(columns), _BINS), np.nan)
    for row, column in enumerate(columns):
        item = inputs[column]
        ends = np.unique(item.quantile(np.arange(1, _BINS + 1) / _BINS))
        below = np.append(0, item.distribution.cdf(ends))
        part = np.minimum(np.searchsorted(ends, sample.x[:, column]), len(ends) - 1)
        failing = np.bincount(part, sample.weights * sample.chance, len(ends))
        at[row, : len(ends)] = item.quantile((below[1:] + below[:-1]) / 2)
        chance[row, : len(ends)] = np.minimum(failing / np.diff(below), 1)
    return ByControl(column=np.array(columns), at=at, chance=chance)


def failures_by_scenario(result: xr.DataTree, problem: Problem) -> dict[str, Failure]:
    """Read the answer in each scenario. A study without scenarios has one, named ''."""
    names = list(problem.scenarios) or [""]
    return {name: Failure.read(in_scenario(result, i)) for i, name in enumerate(names)}
