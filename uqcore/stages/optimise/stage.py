"""The `optimise` section: find the inputs that minimise or maximise an output."""

from collections.abc import Iterator
from typing import Any, Literal

import xarray as xr
from pydantic import Field

from uqcore.emulators.slgp import fit as density_fit
from uqcore.errors import SettingError
from uqcore.stages import budget
from uqcore.stages.averaging.statistics import Functional, label
from uqcore.stages.base import Job, Problem, Stage, Trait, Wave
from uqcore.stages.budget import Demand, Purpose, allowed
from uqcore.stages.checks import check_capacity, check_names
from uqcore.stages.density.stage import FEWEST
from uqcore.stages.doubts import Doubt
from uqcore.stages.observing.posteriors import calibrator
from uqcore.stages.optimise.constrained import ConstrainedOptimiser
from uqcore.stages.optimise.improvement import ImprovementOptimiser
from uqcore.stages.optimise.result import BestInputs
from uqcore.stages.optimise.robust import RobustOptimiser
from uqcore.stages.optimise.searches import Optimiser, StatisticOptimiser
from uqcore.stages.optimise.summary import summarise_optimum
from uqcore.stages.optimise.trust import optimum_doubts
from uqcore.stages.randomness import require_deterministic, require_stochastic
from uqcore.stages.search.limits import Bounds, Limit, limits_of
from uqcore.stages.search.question import Question
from uqcore.stages.summary import Summary
from uqcore.stages.wrapping import check_thresholds

_HURRIED = 2  # the usual budget is too tight for a hurry, which chooses each run on fewer results
_OVER_RANDOM = 1e-3  # the default tolerance: the sampling of a quantile errs by about as much


class Requirement(Bounds):
    """What an output must keep to. For an array, every value must."""

    probability: float | None = Field(None, ge=0.5, le=1 - 1e-8)
    """With random inputs, the probability with which each bound must hold."""


class Optimise(Stage):
    """Batches of runs that seek the best controls, or the best inputs if none is a control."""

    name = "optimise"
    title = "Optimum"
    version = 3
    traits = (Trait.CHOOSES_FIRST_RUNS,)

    minimise: str | None = None
    """The output to make small. With neither this nor `maximise`, the study's only output."""
    maximise: str | None = None
    """The output to make large."""
    statistic: Functional | None = None
    """With random inputs or a stochastic simulator, what to optimise: `mean` (the default),
    `median`, `variance`, `sd`, `{quantile: p}`, or the probability `{above: y}` or `{below: y}`."""
    subject_to: dict[str, Requirement] = {}
    """Limits on outputs, as `{stress: {below: 300}}`."""
    batch: int | None = Field(None, ge=1, le=5000)
    """How many runs to make at a time: by default 4, or if stochastic a tenth of the budget."""
    budget: int | None = Field(None, ge=0, le=100_000)
    """The most runs to add. By default what the study's `budget` leaves, or else 20 plus 10 per
    input, twice that with random inputs, and ten times if stochastic.
    With 0, the optimum is estimated from other runs."""
    tolerance: float = Field(1e-4, ge=0, lt=1)
    """A deterministic search tests its answer and ends once no run is expected to gain this
    share of the output's standard deviation. With random inputs the default is 0.001."""
    inputs: Literal["prior", "posterior"] | None = None
    """Which distribution the random inputs follow. By default, the posterior if there is one."""

    def output(self, problem: Problem) -> str:
        return self.minimise or self.maximise or next(iter(problem.outputs))

    @property
    def limits(self) -> list[Limit]:
        return limits_of(self.subject_to, required=True)

    def optimiser(self, problem: Problem) -> Optimiser:
        output, sign = self.output(problem), -1.0 if self.maximise else 1.0
        shared: dict[str, Any] = {"functional": self.statistic or "mean", "size": self.batch}
        if problem.stochastic:
            return StatisticOptimiser(output, sign, **shared)
        if _has_random_inputs(problem):
            chances = [self.subject_to[limit.output].probability or 0.5 for limit in self.limits]
            limits = list(zip(self.limits, chances, strict=True))
            calibrated = self.inputs != "prior"
            tolerance = self.tolerance if "tolerance" in self.model_fields_set else _OVER_RANDOM
            return RobustOptimiser(output, sign, limits, tolerance, calibrated, **shared)
        if self.subject_to:
            return ConstrainedOptimiser(output, sign, self.limits, self.tolerance, **shared)
        return ImprovementOptimiser(output, sign, self.tolerance, **shared)

    def question(self, problem: Problem) -> Question | None:
        return optimiser if isinstance(optimiser := self.optimiser(problem), Question) else None

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return self.optimiser(problem).needs(problem)

    def _calibration(self, problem: Problem) -> tuple[str, ...]:
        """Name the stage whose posterior the random inputs follow, if any."""
        return tuple(name for name in self.needs(problem) if name == calibrator(problem))

    def check(self, problem: Problem) -> None:
        key = "optimise.maximise" if self.maximise else "optimise.minimise"
        name = self.output(problem)
        if self.minimise and self.maximise:
            raise SettingError("optimise.maximise", "give either this or `minimise`, not both.")
        if not (self.minimise or self.maximise) and len(problem.outputs) > 1:
            raise SettingError(
                "optimise", f"say which output to optimise, as in `minimise: {name}`."
            )
        check_names(key, [name], problem.outputs)
        if problem.outputs[name].dims:
            raise SettingError(key, f"'{name}' is an array. Add an output that is one number.")
        if problem.outputs[name].period:
            raise SettingError(
                key,
                f"'{name}' has a `period`, and so no least or greatest value. Add an output whose "
                "`formula` is the cosine of its angle from your target, and maximise that.",
            )
        if self.statistic and not _has_random_inputs(problem):
            require_stochastic(problem, "optimise.statistic")
        if self.inputs == "posterior" and not self._calibration(problem):
            raise SettingError(
                "optimise.inputs", "a posterior needs `calibration`, and controls to choose"
            )
        self._check_limits(problem)
        if not problem.executable and (self.budget or self.batch):
            raise SettingError(
                "optimise", "a table makes no new runs. Remove `budget` and `batch`."
            )
        if isinstance(self.optimiser(problem), StatisticOptimiser):
            self._check_random(problem)

    def _check_limits(self, problem: Problem) -> None:
        check_names("optimise.subject_to", self.subject_to, problem.outputs)
        check_thresholds("optimise.subject_to", self.subject_to, problem)
        for name, bounds in self.subject_to.items():
            key = f"optimise.subject_to.{name}"
            require_deterministic(problem, key, "make the simulator's randomness an input")
            if (
                bounds.above is not None
                and bounds.below is not None
                and bounds.above > bounds.below
                and not problem.outputs[name].period
            ):
                raise SettingError(key, "nothing is both above the one and below the other")
            if _has_random_inputs(problem) and bounds.probability is None:
                raise SettingError(
                    key,
                    "some inputs are random, so say how surely it must hold: `probability: 0.99`",
                )
            if bounds.probability is not None and not _has_random_inputs(problem):
                raise SettingError(
                    f"{key}.probability",
                    "no input stays random. Mark those to be chosen with `control: true`.",
                )

    def _check_random(self, problem: Problem) -> None:
        if "tolerance" in self.model_fields_set:
            raise SettingError(
                "optimise.tolerance", "a stochastic search spends its whole budget. Remove it."
            )
        check_capacity(problem, density_fit.MOST_RUNS, "a density")
        runs = allowed(problem, Purpose.SPREAD) + self.most_runs(problem)
        if 0 < min(runs, problem.budget or runs) < FEWEST:
            raise SettingError("optimise.budget", f"a random output needs at least {FEWEST} runs.")

    def demand(self, problem: Problem) -> Demand:
        if self.budget is not None:
            return Demand(self.budget)
        optimiser = self.optimiser(problem)
        usual = (20 + 10 * len(problem.space)) * optimiser.effort
        if problem.hurry and isinstance(optimiser, Question):
            usual *= _HURRIED
        return Demand(min(problem.budget or usual, optimiser.most_runs))

    def scheme(self) -> object:
        return [self.maximise, self.minimise, label(self.statistic or "mean")]

    def propose(self, job: Job) -> Wave | None:
        made, room = job.own.size, budget.room(self, job)
        if room <= 0:
            return None
        job.progress("runs chosen", made, made + room)
        optimiser = self.optimiser(job.problem)
        assert isinstance(optimiser, StatisticOptimiser)
        return optimiser.propose(job, room)

    def compute(self, job: Job) -> xr.DataTree:
        job.progress("locating the optimum", 0, None)
        return self.optimiser(job.problem).result(job)

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return optimum_doubts(BestInputs.read(result), problem, self.name)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_optimum(
            result, problem, self.limits, calibrated=bool(self._calibration(problem))
        )


def _has_random_inputs(problem: Problem) -> bool:
    return bool(problem.space.controls and problem.space.parameters)
