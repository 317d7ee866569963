"""How the stages share a study's runs. Each states a `Demand`, and this module weighs them."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

import numpy as np

from uqcore.arrays import Mask
from uqcore.stages.reading import query

if TYPE_CHECKING:
    from uqcore.stages.base import Stage
    from uqcore.stages.job import Job
    from uqcore.stages.problem import Problem


class Purpose(Enum):
    """What runs are for, which decides how they give way to others."""

    OWN = auto()
    """The stage's own question. It gets what it asks for, while the budget lasts."""
    SPREAD = auto()
    """The first look at the inputs. It leaves room for a test and for adaptive stages."""
    LEARN = auto()
    """Waves that can use any number of runs. They take all that the other stages leave."""
    TOP_UP = auto()
    """More of the same, up to a total, unless the user has set the size of the first look."""
    TEST = auto()
    """Runs to hold out. They take at most a third of a budget that adaptive stages share."""
    REFINE = auto()
    """A better emulator everywhere. It leaves half of what remains to later stages."""
    FOCUS = auto()
    """A better emulator where the stage needs it, from the runs that `REFINE` did not use.
    With no `REFINE` it has its own few runs, if the study makes any to `TEST` an emulator."""


@dataclass(frozen=True)
class Demand:
    """The runs that a stage would make if it had the study to itself."""

    runs: int = 0
    purpose: Purpose = Purpose.OWN
    chosen: bool = False
    """Whether the user set the number, which then gives way to no other."""
    batch: int = 1
    """How many of the runs belong together: the replicates of a point, or a wave."""
    fewest: int = 0
    """With fewer runs of its own, the stage has no answer."""


@query(Purpose)
def demands(problem: "Problem", purpose: Purpose) -> dict[str, Demand]:
    """Return the demands with this purpose, by stage."""
    every = {name: stage.demand(problem) for name, stage in problem.stages.items()}
    return {name: demand for name, demand in every.items() if demand.purpose is purpose}


def allowed(problem: "Problem", purpose: Purpose) -> int:
    """Return the most runs that may be made for a purpose."""
    return sum(allowance(problem, demand) for demand in demands(problem, purpose).values())


def allowance(problem: "Problem", demand: Demand) -> int:
    """Return the most runs that a demand may lead to in this study."""
    if not problem.executable:
        return 0
    if demand.purpose is Purpose.FOCUS:
        tests = any(each.runs for each in demands(problem, Purpose.TEST).values())
        return allowed(problem, Purpose.REFINE) or demand.runs * tests
    if demand.purpose is Purpose.TOP_UP:
        if any(first.chosen for first in demands(problem, Purpose.SPREAD).values()):
            return 0
        return max(0, demand.runs - allowed(problem, Purpose.SPREAD))
    if demand.chosen or problem.budget is None:
        return demand.runs
    if demand.purpose is Purpose.LEARN:
        others = (stage.demand(problem) for stage in problem.stages.values())
        asked = sum(
            allowance(problem, each) for each in others if each.purpose is not Purpose.LEARN
        )
        return max(problem.budget - asked, problem.budget // 2)
    third = problem.budget // 3
    if demand.purpose is Purpose.TEST and _any_adaptive(problem):
        return min(demand.runs, third)
    if demand.purpose is Purpose.SPREAD:
        left = problem.budget - min(allowed(problem, Purpose.TEST), third)
        if _any_adaptive(problem):
            left -= left // 3
        elif allowed(problem, Purpose.FOCUS):
            left -= min(left // 3, *(d.batch for d in demands(problem, Purpose.FOCUS).values()))
        return min(demand.runs, max(1, left // demand.batch) * demand.batch)
    return demand.runs


def most_runs(problem: "Problem") -> int:
    """Return the most runs that all the stages together may make."""
    runs = sum(stage.most_runs(problem) for stage in problem.stages.values())
    return runs if problem.budget is None else min(runs, problem.budget)


def _any_adaptive(problem: "Problem") -> bool:
    waiting = [stage for stage in problem.stages.values() if stage.adaptive]
    modest = Purpose.SPREAD, Purpose.FOCUS  # the second has only what is left to it, or a batch
    waiting = [stage for stage in waiting if stage.demand(problem).purpose not in modest]
    learns = any(stage.demand(problem).purpose is Purpose.LEARN for stage in waiting)
    return learns or any(stage.most_runs(problem) for stage in waiting)


def room(stage: "Stage", job: "Job") -> int:
    """Return how many more runs a stage may propose now."""
    problem, purpose = job.problem, stage.demand(job.problem).purpose
    most, made = stage.most_runs(problem) - stage.already_spent(job), job.spent
    if purpose is Purpose.FOCUS:
        most -= int(made_for(job, Purpose.REFINE).sum())
    if purpose is Purpose.TOP_UP:
        most, made = most + allowed(problem, Purpose.SPREAD), job.size
    if job.runs_left is not None and most >= made + job.runs_left:
        most = made + job.runs_left
        later = list(problem.stages.values())[len(problem.before(stage)) + 1 :]
        if purpose is Purpose.REFINE and any(other.most_runs(problem) for other in later):
            most -= most // 2
    return most - made


def raise_budget(problem: "Problem", stage: str) -> str:
    """Word the advice to allow a stage more runs. The study's budget may be the one that binds."""
    if problem.budget is None:
        return f"Raise `{stage}.budget`"
    return f"Raise the study's `budget`, and `{stage}.budget` if it is set"


def share_redone(job: "Job") -> float:
    """Return the share of a fresh design that a changed study has had to make."""
    return float(made_for(job, Purpose.SPREAD).sum() / max(1, allowed(job.problem, Purpose.SPREAD)))


def made_for(job: "Job", purpose: Purpose) -> Mask:
    """Flag the job's runs that were made for a purpose."""
    return np.isin(job.runs["run_stage"].values, list(demands(job.problem, purpose)))
