"""When a probability of failure cannot be trusted."""

from collections.abc import Collection, Iterator

import xarray as xr

from uqcore.stages.budget import raise_budget
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.problem import Problem
from uqcore.stages.reliability.result import Failure, failures_by_scenario
from uqcore.stages.search.discrepancy import discrepancy_doubts
from uqcore.wording import probability


def reliability_doubts(result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
    found = list(failures_by_scenario(result, problem).values())
    if not found[0].converged:
        yield Doubt(
            Kind.NOT_CONVERGED,
            "The search for failures has not settled and passed its test, so their probability is "
            "not known.",
            f"{raise_budget(problem, 'reliability')}."
            if problem.executable
            else "Add runs near the limit.",
        )
    if found[0].beyond_draws:
        yield Doubt(
            Kind.UNSUITED_METHOD,
            "The failures lie beyond the posterior's draws, which are not normal, so their "
            "probability rests on assumed tails and may be wrong many times over.",
            "Set `reliability.inputs: prior` for a probability that needs no such assumption.",
        )
    for cause, remedy in (found[0].unsupported or {}).items():
        yield Doubt(Kind.EXTRAPOLATION, cause, remedy)
    yield from discrepancy_doubts(found[0].discrepancy)
    if crashes_decide(worst := most_crashing(found)):
        yield crashes(worst)


def most_crashing(scenarios: Collection[Failure]) -> Failure:
    return max(scenarios, key=lambda each: each.crash_probability / each.probability_high)


def crashes_decide(found: Failure) -> bool:
    """Say whether the interval's high end comes more from crashes than from known failures."""
    return found.crash_probability > found.probability_high / 2


def crashes(found: Failure) -> Doubt:
    return Doubt(
        Kind.FAILED_RUNS,
        "The solver crashes at inputs whose probability is up to "
        f"{probability(found.crash_probability)}. The high end counts those as failures, "
        "and the low end as safe.",
        "Mend the solver where it crashes.",
    )
