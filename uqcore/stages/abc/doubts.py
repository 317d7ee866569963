"""When an ABC posterior cannot be trusted."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from uqcore.stages.abc.result import Accepted, Predictive
from uqcore.stages.budget import raise_budget
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.problem import Problem
from uqcore.wording import decimals, exact, listing, number

FEWEST_DRAWS = 20
"""With fewer independent draws, not even one is expected outside a 95% interval."""


def abc_doubts(result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
    found, predictive = Accepted.read(result), Predictive.read(result["predictive"])
    if found.tolerance_asked is not None and found.tolerance_asked < found.tolerance:
        yield Doubt(
            Kind.NOT_CONVERGED,
            "ABC spent its budget without reaching the tolerance of "
            f"{exact(found.tolerance_asked)}: too few runs came that close, and the nearest is at "
            f"{number(found.nearest)}. This posterior is for a tolerance of "
            f"{number(found.tolerance)}.",
            f"{_more_runs(problem)}, or raise `abc.tolerance`.",
        )
    if found.effective_size < FEWEST_DRAWS:
        yield few_draws(found, problem)
    if not found.from_prior:
        yield Doubt(
            Kind.UNSUITED_METHOD,
            "The table's inputs are not spread as the priors say, so this posterior is for the "
            "table's own spread.",
            "Mend `inputs`, or use `method: slgp`, which takes any design.",
        )
    if is_aimed_elsewhere(found) and not still_serves(found):
        yield old_aim(found, problem, "far")
    if far := predictive.name[predictive.unreachable.astype(bool)].tolist():
        yield Doubt(
            Kind.MISFIT,
            f"The simulator does not reproduce the observed {listing(far, 4)}, even at its best "
            "inputs.",
            "Check the units, the priors, the measurement error (`observations.sd`) and the model.",
        )


def _more_runs(problem: Problem) -> str:
    return raise_budget(problem, "abc") if problem.executable else "Add runs"


def few_draws(found: Accepted, problem: Problem) -> Doubt:
    return Doubt(
        Kind.NOT_CONVERGED,
        f"The ABC posterior is worth only {decimals(found.effective_size, 0)} independent draws, "
        "so its tails are rough.",
        f"{_more_runs(problem)}.",
    )


def is_aimed_elsewhere(found: Accepted) -> bool:
    """Say whether most data sets were chosen for observations that have since changed."""
    return bool(np.count_nonzero(found.aimed_elsewhere) > found.trials / 2)


def still_serves(found: Accepted) -> bool:
    """Say whether the later of those, which were aimed most narrowly, are accepted most often."""
    stale, accepted = np.flatnonzero(found.aimed_elsewhere), found.distance <= found.tolerance
    return bool(accepted[stale[len(stale) // 2 :]].mean() > accepted.mean())


def old_aim(found: Accepted, problem: Problem, how_much: str) -> Doubt:
    stale = np.count_nonzero(found.aimed_elsewhere) * found.runs_per_trial
    return Doubt(
        Kind.NOT_CONVERGED,
        f"The observations have changed since {stale:,} of ABC's "
        f"{found.trials * found.runs_per_trial:,} runs were aimed at them, so the posterior may "
        f"be {how_much} wider than they warrant.",
        f"{raise_budget(problem, 'abc')} by {stale:,}, to make up for the runs that were aimed "
        "elsewhere.",
    )
