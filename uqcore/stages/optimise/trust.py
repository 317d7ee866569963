"""How far fresh runs bore an optimum out, and the doubts that are left."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from uqcore.arrays import Array, Mask
from uqcore.emulators.base import ScalarEmulator
from uqcore.stages.budget import raise_budget
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.job import Job
from uqcore.stages.optimise.result import Searched
from uqcore.stages.problem import Problem
from uqcore.stages.search import testing
from uqcore.stages.search.discrepancy import discrepancy_doubts
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.predictions import Predicted, predicted_runs
from uqcore.stages.search.testing import Matters, Tests, is_material
from uqcore.wording import percent

NO_DESIGN = "No design was found that keeps every limit."
LUCK = 4.0
"""The sd of noise by which a run can be lucky: one in 30,000 is luckier."""
RESOLVED = 0.5
"""A noisy search ends once its regret is this share of the noise's sd, which no run could show."""
UNSURE = 1.5
"""Times the allowed failures: an interval that reaches more cannot vouch for a limit."""
_NEAR = 0.5  # of a prediction's distance from a limit: a smaller error leaves it well on its side


def errors_that_matter(
    problem: Problem, objectives: Sequence[str], limits: Sequence[Limit]
) -> Matters:
    """An error in a limit's output counts only beside the room that there was for it."""

    def matters(runs: Predicted) -> Mask:
        flags = is_material(runs) & (runs.subject in objectives)
        for limit in limits:
            if limit.subject(problem) == runs.subject:
                flags |= is_material(runs) & _is_near(runs, limit, problem)
        return flags

    return matters


def _is_near(runs: Predicted, limit: Limit, problem: Problem) -> Mask:
    room = np.min([abs(runs.mean - side.level(problem)) for side in limit.sides], axis=0)
    return abs(runs.y - runs.mean) > _NEAR * room


def widening(job: Job, subject: str, limit: Limit | None = None) -> float:
    """Return the factor on an emulator's sd that the last tests, or else the last runs, ask for.

    For a limit, a run that missed its interval far from the threshold is left out.
    """
    tests = Tests.of(job)
    for runs in tests.runs if tests.are_last else predicted_runs(job, job.notes[-1:]):
        if runs.subject == subject:
            counted = runs.held | (limit is None or _is_near(runs, limit, job.problem))
            return testing.widening(runs.misses[counted])
    return 1.0


def spanning(estimate: Array, *others: Array) -> Array:
    """Widen the interval of `(middle, low, high)` until it holds all that the others do."""
    every = np.hstack([estimate, *others])
    return np.array([estimate[0], every.min(), every.max()])


def noise_in(emulators: Mapping[str, ScalarEmulator], x: Array) -> dict[str, float] | None:
    """Return the sd of the noise at a point, for the emulators that have found any."""
    sizes = {name: float(np.sqrt(each.noise_at(x[None])[0])) for name, each in emulators.items()}
    return {name: sd for name, sd in sizes.items() if sd} or None


def optimum_doubts(found: Searched, problem: Problem, stage: str) -> Iterator[Doubt]:
    more = raise_budget(problem, stage) if problem.executable else "Add runs to the table"
    if not found.feasible:
        yield Doubt(Kind.INFEASIBLE, NO_DESIGN, f"{more}. Or widen the ranges, or relax a limit.")
    elif found.surprised:
        yield Doubt(
            Kind.NOT_CONVERGED,
            "A run that tested the optimum was far from its prediction, and too few runs were "
            "left to follow that up.",
            f"{more}.",
        )
    elif found.unsure:
        yield Doubt(
            Kind.NOT_CONVERGED,
            "The runs do not show that the design keeps its limits as often as was asked.",
            f"{more}.",
        )
    elif found.unsettled:
        yield Doubt(
            Kind.NOT_CONVERGED,
            found.unsettled,
            f"{more}, or lower `{stage}.tolerance` if runs are left."
            if found.tests
            else f"{more}.",
        )
    if found.feasible and found.crashing:
        yield Doubt(
            Kind.FAILED_RUNS,
            f"The solver may crash for up to {percent(min(found.crashing, 1))} of a design's "
            "random inputs. The answer takes the emulators' word for what happens there.",
            "Mend the runs that fail and pass `--retry-failed`, or have the simulator return a "
            "value for them that breaks the limit.",
        )
    yield from discrepancy_doubts(found.discrepancy)
