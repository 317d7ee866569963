"""The `reliability` section: the probability of failure, from waves of runs near the limit."""

from collections.abc import Iterator
from typing import Literal

import xarray as xr
from pydantic import Field

from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.errors import SettingError
from uqcore.stages.averaging.grids import in_scenario
from uqcore.stages.averaging.scenarios import scenarios_of
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand
from uqcore.stages.checks import check_names
from uqcore.stages.doubts import Doubt
from uqcore.stages.fidelity.levels import mesh_check
from uqcore.stages.job import Job
from uqcore.stages.observing.posteriors import calibrator
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import require_deterministic
from uqcore.stages.reliability.doubts import reliability_doubts
from uqcore.stages.reliability.estimate import NEGLIGIBLE
from uqcore.stages.reliability.event import Event
from uqcore.stages.reliability.question import FailureProbability
from uqcore.stages.reliability.result import describe_reliability
from uqcore.stages.reliability.summary import summarise_reliability
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.discrepancy import Discrepancies
from uqcore.stages.search.limits import Bounds, limits_of
from uqcore.stages.summary import Summary
from uqcore.stages.wrapping import check_thresholds

_FINAL_SAMPLE = 30_000  # which gives the probability to about 1.5%
_MOST_INPUTS = 100


class Reliability(Stage):
    """The probability of failure, down to 1e-8, from waves of runs near the limit."""

    name = "reliability"
    title = "Reliability"
    soundness = "The search for failures had settled."
    version = 2
    traits = (Trait.CHOOSES_FIRST_RUNS,)

    failure: dict[str, Bounds] = {}
    """What counts as a failure, as `{stress: {above: 300}}`. See also `when`."""
    when: Literal["any", "all"] = "any"
    """Whether any one of the outputs in `failure` must break its limit, or all of them at once."""
    crash: Literal["unknown", "failure"] = "unknown"
    """What a run that crashes or times out says of the design. If `unknown`, the interval's low
    end counts such inputs as safe, and its high end as failures."""
    budget: int | None = Field(None, ge=0, le=MOST_RUNS)
    """The most runs to add. By default what the study's `budget` leaves, or else 100 plus 20 per
    input for each scenario."""
    batch: int | None = Field(None, ge=1, le=500)
    """How many runs to make at a time: by default 4, or a tenth of the runs so far."""
    tolerance: float = Field(0.25, gt=0, le=2)
    """The search ends once the emulator's part of the interval is narrower than this share of the
    probability, and fresh runs bear that out."""
    inputs: Literal["prior", "posterior"] | None = None
    """Which distribution of the inputs to use. By default, the posterior if the study has one."""

    @property
    def event(self) -> Event:
        limits = limits_of(self.failure, required=False)
        return Event(limits, self.when == "all", self.crash == "failure")

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return (*filter(None, [self._source(problem)]), *mesh_check(problem))

    def _source(self, problem: Problem) -> str | None:
        return None if self.inputs == "prior" else calibrator(problem)

    def check(self, problem: Problem) -> None:
        if not self.event.limits:
            example = f"{{{next(iter(problem.outputs))}: {{above: 300}}}}"
            raise SettingError("reliability.failure", f"say what fails, as in `{example}`")
        check_names("reliability.failure", self.failure, problem.outputs)
        check_thresholds("reliability.failure", self.failure, problem)
        for name, bounds in self.failure.items():
            if (
                bounds.above is not None
                and bounds.below is not None
                and bounds.above < bounds.below
                and not problem.outputs[name].period
            ):
                raise SettingError(
                    f"reliability.failure.{name}",
                    "either side is a failure, so with `above` less than `below` everything fails",
                )
        reason = "make the simulator's randomness an input, so that its tails can be searched"
        require_deterministic(problem, self.name, reason)
        if self.inputs == "posterior" and not calibrator(problem):
            raise SettingError("reliability.inputs", "a posterior needs `calibration` or `abc`")
        if len(problem.space) > _MOST_INPUTS:
            raise SettingError(self.name, f"it takes at most {_MOST_INPUTS} inputs that vary")
        if not problem.executable and (self.budget or self.batch):
            raise SettingError(self.name, "a table makes no new runs. Remove `budget` and `batch`.")

    def demand(self, problem: Problem) -> Demand:
        if self.budget is not None:
            return Demand(self.budget)
        usual = (100 + 20 * len(problem.space)) * max(1, len(problem.scenarios))
        return Demand(min(problem.budget or usual, MOST_RUNS))

    def question(self, problem: Problem) -> FailureProbability:
        return FailureProbability(self.event, self.tolerance, self.batch, self._source(problem))

    def compute(self, job: Job) -> xr.DataTree:
        question, belief = self.question(job.problem), Belief(job)
        risks = question.risks(job, belief, _FINAL_SAMPLE)
        converged = question.has_settled(job, belief)
        real, scenarios = Discrepancies(job, belief, list(self.failure)), scenarios_of(job.problem)
        changes = [
            f"{sentence[:-1]}{in_scenario(scenario)}."
            for scenario, risk in zip(scenarios, risks, strict=True)
            for limit in self.event.on_outputs
            for sentence in real.of_limit(limit, risk.sample.inputs, max(risk.low, NEGLIGIBLE))
        ]
        return describe_reliability(job, question, risks, converged=converged, discrepancy=changes)

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return reliability_doubts(result, problem)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_reliability(result, problem, self.event)
