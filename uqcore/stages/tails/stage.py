"""The `tails` section: test the emulator at rare inputs, and follow up what surprises it."""

from collections.abc import Iterator

import xarray as xr
from pydantic import Field

from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.errors import SettingError
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand, Purpose, demands, share_redone
from uqcore.stages.doubts import Doubt
from uqcore.stages.emulator.stage import emulators
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import require_deterministic
from uqcore.stages.search.belief import Belief
from uqcore.stages.summary import Summary
from uqcore.stages.tails.question import RareInputs, samples_of, tried_ends
from uqcore.stages.tails.result import describe_tails
from uqcore.stages.tails.summary import summarise_tails, tails_doubts

# To follow up a surprise: enough to find where one change of regime begins, and its shape.
_FOLLOW_UP, _FOLLOW_UP_PER_INPUT = 16, 4


class Tails(Stage):
    """Runs at rare values of each input, and more where those change an output's spread."""

    name = "tails"
    title = "Extreme inputs"
    traits = (Trait.DIAGNOSTIC, Trait.TESTS_TAILS)

    budget: int | None = Field(None, ge=1, le=MOST_RUNS)
    """The most runs to add. By default what the study's `budget` leaves, or else one for each end
    of an input, which is all that a smooth simulator takes, and 16 more plus 4 per input.
    After a change of the study, its earlier runs count against that as far as the design's do."""
    tolerance: float = Field(0.05, gt=0, lt=1)
    """Runs are added until each output's sd is known to this share, and a test bears that out."""

    @classmethod
    def supports(cls, problem: Problem) -> bool:
        """It joins an emulated average over the prior, if the study sizes its own design."""
        space, spread = problem.space, demands(problem, Purpose.SPREAD).values()
        if not (problem.executable and problem.having(Trait.AVERAGES_PRIOR)) or space.fidelity:
            return False
        if not spread or any(demand.chosen for demand in spread):
            return False
        first = (*spread, *demands(problem, Purpose.TEST).values())
        has_room = problem.budget is None or problem.budget >= sum(each.runs for each in first)
        return has_room and not all(item.discrete for item in space.inputs)

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator",)

    def check(self, problem: Problem) -> None:
        require_deterministic(problem, self.name, "make the simulator's randomness an input")
        if not problem.executable:
            raise SettingError(self.name, "a table makes no new runs. Remove it.")

    def demand(self, problem: Problem) -> Demand:
        usual = len(tried_ends(problem)) + _FOLLOW_UP + _FOLLOW_UP_PER_INPUT * len(problem.space)
        return Demand(self.budget or min(problem.budget or usual, MOST_RUNS))

    def already_spent(self, job: Job) -> int:
        """Its earlier runs count as far as the design's did, but leave it a test and new ends."""
        if self.budget or not job.own_before:
            return 0
        problem, inherited = job.problem, job.with_alike
        taken = inherited.x[inherited.carried]
        untried = sum(not end.is_reached(space, taken) for space, end in tried_ends(problem))
        least = untried + self.question(problem).batch(problem, 0)
        counted = round(job.own_before * max(0, 1 - share_redone(job)))
        return max(0, min(counted, self.most_runs(problem) - least))

    def question(self, problem: Problem) -> RareInputs:
        return RareInputs(self.tolerance)

    def compute(self, job: Job) -> xr.DataTree:
        belief, stored = Belief(job), emulators(job)
        belief.fitted |= {
            n: stored[n] for n, output in job.problem.outputs.items() if not output.dims
        }
        return describe_tails(job, samples_of(job, belief), self.tolerance)

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return tails_doubts(result, problem)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_tails(result, problem)
