"""The `optimise` section: find the best design, or the trade-off between several aims."""

from collections.abc import Iterator
from typing import Literal

import xarray as xr
from pydantic import Field

from uqcore.emulators.slgp import fit as density_fit
from uqcore.errors import SettingError
from uqcore.stages import budget
from uqcore.stages.averaging.statistics import Functional, label
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand, Purpose, allowed
from uqcore.stages.checks import check_capacity, check_names
from uqcore.stages.density.stage import FEWEST
from uqcore.stages.doubts import Doubt
from uqcore.stages.fidelity.levels import mesh_check
from uqcore.stages.job import Job, Wave
from uqcore.stages.observing.posteriors import calibrator
from uqcore.stages.optimise.aims import Aim, Requirement, Statistics, required
from uqcore.stages.optimise.constrained import ConstrainedOptimiser
from uqcore.stages.optimise.front.of_runs import FrontOfRuns
from uqcore.stages.optimise.front.result import DESIGN, TradeOff
from uqcore.stages.optimise.front.robust import RobustFront
from uqcore.stages.optimise.front.summary import summarise_front
from uqcore.stages.optimise.improvement import ImprovementOptimiser
from uqcore.stages.optimise.result import BestInputs
from uqcore.stages.optimise.robust import RobustOptimiser
from uqcore.stages.optimise.searches import Optimiser
from uqcore.stages.optimise.stochastic import (
    LimitedStatistic,
    OneStatistic,
    StatisticOptimiser,
    StochasticFront,
)
from uqcore.stages.optimise.summary import summarise_optimum
from uqcore.stages.optimise.trust import optimum_doubts
from uqcore.stages.optimise.wording import Asked
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import require_stochastic
from uqcore.stages.result import ENDS
from uqcore.stages.search.question import Question
from uqcore.stages.summary import Summary
from uqcore.stages.wrapping import check_thresholds

_HURRIED = 2  # the usual budget is too tight for a hurry, which chooses each run on fewer results
_COARSE = 1e-3  # the default tolerance with random inputs, whose sampling errs by about as much
_MOST_AIMS = 5  # with more, nearly every design is on the front, and its volume is slow to find


class Optimise(Stage):
    """Batches of runs that seek the best controls, or the best inputs if none is a control."""

    name = "optimise"
    title = "Optimum"
    soundness = "The answer and its interval are estimated from the runs of the search alone."
    version = 6
    traits = (Trait.CHOOSES_FIRST_RUNS,)

    minimise: str | list[str] | None = None
    """The output or control to make small, or a list of them. With neither this nor `maximise`,
    the study's only output. With several aims in all, the result is their Pareto front."""
    maximise: str | list[str] | None = None
    """Those to make large."""
    statistic: Statistics | None = None
    """With random inputs or a stochastic simulator, what to optimise: `mean` (the default),
    `median`, `variance`, `sd`, `{quantile: p}`, or the probability `{above: y}` or `{below: y}`.
    It can be given by output, as `{cost: mean, stress: {above: 300}}`."""
    subject_to: dict[str, Requirement] = {}
    """Limits on outputs, as `{stress: {below: 300}}`."""
    batch: int | None = Field(None, ge=1, le=5000)
    """How many runs to make at a time: by default 4, which with random inputs grows to a tenth of
    the runs so far, or if stochastic a tenth of the budget."""
    budget: int | None = Field(None, ge=0, le=100_000)
    """The most runs to add. By default what the study's `budget` leaves, or else 20 plus 10 per
    input, twice that with random inputs or several aims, and ten times if stochastic.
    With 0, the optimum is estimated from other runs."""
    tolerance: float = Field(1e-4, ge=0, lt=1)
    """A deterministic search tests its answer and ends once no run is expected to gain this
    share of the output's standard deviation. For a front it is a share of the box that it spans.
    With several aims or with random inputs, the default is 0.001."""
    inputs: Literal["prior", "posterior"] | None = None
    """Which distribution the random inputs follow. By default, the posterior if there is one."""

    def aims(self, problem: Problem) -> list[Aim]:
        signed = [(name, 1.0) for name in _listed(self.minimise)]
        signed += [(name, -1.0) for name in _listed(self.maximise)]

        def functional(name: str) -> Functional | None:
            if name not in problem.outputs or not _is_random(problem):
                return None
            given = self.statistic
            return (given.get(name) if isinstance(given, dict) else given) or "mean"

        only = [(next(iter(problem.outputs)), 1.0)]
        return [Aim(name, sign, functional(name)) for name, sign in signed or only]

    def optimiser(self, problem: Problem) -> Optimiser:
        aims, limits = self.aims(problem), required(self.subject_to)
        is_front = len(aims) > 1
        kind: type[Optimiser]
        if problem.stochastic:
            kind = StochasticFront if is_front else LimitedStatistic if limits else OneStatistic
        elif _has_random_inputs(problem):
            kind = RobustFront if is_front else RobustOptimiser
        elif is_front:
            kind = FrontOfRuns
        else:
            kind = ConstrainedOptimiser if limits else ImprovementOptimiser
        is_coarse = (is_front or _is_random(problem)) and "tolerance" not in self.model_fields_set
        chances = [self.subject_to[limit.output].probability or 0.5 for limit in limits]
        tolerance = _COARSE if is_coarse else self.tolerance
        return kind(aims, limits, chances, tolerance, self.batch, self.inputs != "prior")

    def question(self, problem: Problem) -> Question | None:
        return optimiser if isinstance(optimiser := self.optimiser(problem), Question) else None

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return (*self.optimiser(problem).needs(problem), *mesh_check(problem))

    def _calibration(self, problem: Problem) -> tuple[str, ...]:
        """Name the stage whose posterior the random inputs follow, if any."""
        return tuple(name for name in self.needs(problem) if name == calibrator(problem))

    def check(self, problem: Problem) -> None:
        self._check_aims(problem)
        if self.statistic and not _has_random_inputs(problem):
            require_stochastic(problem, "optimise.statistic")
        if isinstance(self.statistic, dict):
            outputs = [aim.name for aim in self.aims(problem) if aim.functional]
            check_names("optimise.statistic", self.statistic, outputs, "no aim is the output '{}'")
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

    def _check_aims(self, problem: Problem) -> None:
        aims, space = self.aims(problem), problem.space
        if not (self.minimise or self.maximise) and len(problem.outputs) > 1:
            raise SettingError(
                "optimise", f"say which output to optimise, as in `minimise: {aims[0].name}`."
            )
        if len(aims) > _MOST_AIMS:
            raise SettingError(
                "optimise", f"expected at most {_MOST_AIMS} aims. Make the others limits."
            )
        names = [aim.name for aim in aims]
        for aim in aims:
            key = "optimise.minimise" if aim.sign > 0 else "optimise.maximise"
            _check_aim(key, aim.name, problem)
            if names.count(aim.name) > 1:
                raise SettingError(
                    key,
                    f"'{aim.name}' is named twice. For two statistics of it, add an output with "
                    f"`formula: {aim.name}`, and give that one a `statistic` of its own.",
                )
        if not (self.subject_to or problem.outputs.keys() & set(names)):
            raise SettingError("optimise", "no output bears on this. Add one, or `subject_to`.")
        ends = {name + end for name in names for end in ENDS[1:]}
        if len(aims) > 1 and (taken := {*names, *space.keys} & {DESIGN, *ends}):
            raise SettingError(
                "optimise", f"a front's result uses the name '{min(taken)}'. Rename it."
            )

    def _check_limits(self, problem: Problem) -> None:
        check_names("optimise.subject_to", self.subject_to, problem.outputs)
        check_thresholds("optimise.subject_to", self.subject_to, problem)
        for name, bounds in self.subject_to.items():
            key = f"optimise.subject_to.{name}"
            needs_one = problem.stochastic or (bounds.equals is not None and bounds.probability)
            if needs_one and problem.outputs[name].dims:
                raise SettingError(
                    key, "it is an array. Add an output whose `formula` is its worst value."
                )
            if (
                bounds.above is not None
                and bounds.below is not None
                and bounds.above > bounds.below
                and not problem.outputs[name].period
            ):
                raise SettingError(key, "nothing is both above the one and below the other")
            if _is_random(problem) and bounds.probability is None:
                raise SettingError(
                    key,
                    "the output is random, so say how surely it must hold: `probability: 0.99`",
                )
            if bounds.probability is not None and not _is_random(problem):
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
        if self.budget != 0 and 0 < min(runs, problem.budget or runs) < FEWEST:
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
        given = self.statistic or "mean"
        said = {n: label(f) for n, f in given.items()} if isinstance(given, dict) else label(given)
        return [self.maximise, self.minimise, said]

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
        root = TradeOff if len(self.aims(problem)) > 1 else BestInputs
        return optimum_doubts(root.read(result), problem, self.name)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        search, calibrated = self.optimiser(problem), bool(self._calibration(problem))
        asked = Asked(
            problem, search.aims, search.limits, search.allowed, _is_random(problem), calibrated
        )
        return (summarise_front if len(search.aims) > 1 else summarise_optimum)(result, asked)


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def _check_aim(key: str, name: str, problem: Problem) -> None:
    space = problem.space
    inputs = {item.array or item.name: item for item in space.inputs}
    check_names(key, [name], [*problem.outputs, *inputs], "there is no output or control '{}'")
    if item := inputs.get(name):
        if space.controls and not item.control:
            raise SettingError(key, f"'{name}' stays random. Mark it with `control: true`.")
        if item.levels or item.array or item.period:
            raise SettingError(key, f"'{name}' is no plain number. Add an output with a `formula`.")
    elif problem.outputs[name].dims:
        raise SettingError(key, f"'{name}' is an array. Add an output that is one number.")
    elif problem.outputs[name].period:
        raise SettingError(
            key,
            f"'{name}' has a `period`, and so no least or greatest value. Add an output whose "
            "`formula` is the cosine of its angle from your target, and maximise that.",
        )


def _has_random_inputs(problem: Problem) -> bool:
    return bool(problem.space.controls and problem.space.parameters)


def _is_random(problem: Problem) -> bool:
    return problem.stochastic or _has_random_inputs(problem)
