"""The `calibration` section: learn the inputs from observations, and predict the real system."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Literal, Self

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from uqcore.emulators.base import Emulator
from uqcore.emulators.kernel_names import DiscrepancyKernel
from uqcore.errors import SettingError
from uqcore.inference.calibration.discrepancy import ErrorPriors
from uqcore.inference.calibration.likelihood import MOST_DENSE
from uqcore.inference.calibration.sites import Sites, pool_replicates
from uqcore.inference.observations.scales import Scale
from uqcore.sampling.chains import run_chains
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand, Purpose, room
from uqcore.stages.calibration.doubts import calibration_doubts
from uqcore.stages.calibration.ensemble.doubts import ensemble_doubts
from uqcore.stages.calibration.ensemble.fitting import FEWEST_MEMBERS, fit_ensemble
from uqcore.stages.calibration.ensemble.members import members_of, observed_settings
from uqcore.stages.calibration.ensemble.predicting import predict_members, predict_within
from uqcore.stages.calibration.ensemble.result import describe_ensemble
from uqcore.stages.calibration.ensemble.summary import summarise_ensemble
from uqcore.stages.calibration.ensemble.waves import (
    next_wave,
    usual_members,
)
from uqcore.stages.calibration.fitting import compare_all, locate, temper_screened
from uqcore.stages.calibration.priors import ErrorsOf, OutputPriors
from uqcore.stages.calibration.question import TESTS, Sharpness
from uqcore.stages.calibration.result import LearntInputs, describe
from uqcore.stages.calibration.specimens.checks import check_specimens
from uqcore.stages.calibration.specimens.fitting import locate_specimens, warm_up
from uqcore.stages.calibration.specimens.predicting import predict_new_specimen
from uqcore.stages.calibration.specimens.result import describe_specimens
from uqcore.stages.calibration.specimens.summary import specimen_doubts, summarise_specimens
from uqcore.stages.calibration.stored import beyond_design, history_of, news_of, predict_real
from uqcore.stages.calibration.summary import summarise
from uqcore.stages.calibration.testing import Located
from uqcore.stages.checks import check_names, refuse_sizes
from uqcore.stages.doubts import Doubt
from uqcore.stages.emulator.predictions import prediction_table, warn_outside
from uqcore.stages.emulator.stage import emulators
from uqcore.stages.job import Job, Wave
from uqcore.stages.observing import observed
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.summary import Summary

Kind = Literal["gp", "ar1", "none"]
KERNELS: dict[str, DiscrepancyKernel | None] = {
    "gp": "matern52",
    "ar1": "exponential",
    "none": None,
}
_FEW_UNKNOWNS = 15  # with more, an emulator over the whole prior needs too many runs
_MOST_SETTINGS = 10
_MOST_ROWS = 4000
_WITH_UPDATES = 4


class Calibration(Stage):
    """Learn the inputs that are not controls from the observations, allowing for a wrong simulator.

    A few fresh runs test the posterior. With `refine`, further runs go where it is, until the
    emulator no longer limits it.
    """

    name = "calibration"
    title = "Calibration"
    soundness = "The simulator can match the observations within their errors."
    version = 6
    usual = True
    traits = (Trait.GIVES_POSTERIOR,)

    method: Literal["auto", "emulator", "ensemble"] = "auto"
    """`emulator` samples the posterior through an emulator. `ensemble` closes in on it by waves of
    runs, and is what `auto` chooses above 15 unknowns if the simulator can be run, no unknown is
    categorical or has a `per`, and at most 10 settings of the controls are observed."""
    budget: int | None = Field(None, ge=FEWEST_MEMBERS, le=100_000)
    """For `ensemble`, the runs of its waves. By default what the study's `budget` leaves beside the
    forecasts, or else 12 for each unknown, from 300 to 900, at each observed setting."""
    discrepancy: Kind | dict[str, Kind] = "gp"
    """How reality may differ from the simulator, for all outputs or by output: smoothly (`gp`),
    roughly, like an autoregression (`ar1`), or not at all (`none`)."""
    priors: dict[str, OutputPriors] = {}
    """By output, what is known of the discrepancy and the observation error."""
    chains: int = Field(8, ge=2, le=64)
    """How many Markov chains to run."""
    ess: int = Field(1000, ge=100, le=100_000)
    """Sampling goes on until every unknown has this many effective draws, and R-hat below 1.01."""
    max_evaluations: int = Field(400_000, ge=1000, le=100_000_000)
    """Sampling stops at about this many evaluations of the likelihood, converged or not."""
    particles: int = Field(1000, ge=200, le=100_000)
    """How many particles search for the posterior's modes. More find narrower ones."""

    @classmethod
    def by_default(cls, problem: Problem) -> bool:
        return bool(problem.observations and problem.space.parameters) and super().by_default(
            problem
        )

    def by_ensemble(self, problem: Problem) -> bool:
        if self.method != "auto" or not problem.observations:
            return self.method == "ensemble"
        unknowns = [problem.space.inputs[i] for i in problem.space.parameters]
        suits = problem.executable and not any(item.levels or item.per for item in unknowns)
        # Every member is run at every observed setting, which many settings make too dear.
        few_settings = len(observed_settings(problem)) <= _MOST_SETTINGS
        return len(unknowns) > _FEW_UNKNOWNS and suits and few_settings

    def has(self, trait: Trait, problem: Problem) -> bool:
        return self.by_ensemble(problem) if trait is Trait.BY_RUNS_ALONE else trait in self.traits

    def settled(self, problem: Problem) -> Self:
        return self.model_copy(update={"method": "ensemble"}) if self.by_ensemble(problem) else self

    def scheme(self) -> object:
        return self.method if self.method == "ensemble" else None

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return () if self.by_ensemble(problem) else ("emulator",)

    def kind(self, name: str) -> Kind:
        given = self.discrepancy
        return given.get(name, "gp") if isinstance(given, dict) else given

    def takes_as_absolute(self, output: str) -> bool:
        own = self.priors.get(output)
        return bool(own and (own.sd or own.noise))

    def check(self, problem: Problem) -> None:
        observed.check_observations(problem, self.name)
        observed.check_parameters(problem, self.name)
        if self.by_ensemble(problem):
            refuse_sizes(problem, "calibration.method", "an ensemble")
            self._check_ensemble(problem)
        elif self.budget:
            raise SettingError(
                "calibration.budget", "this is for `method: ensemble`. Use `refine`."
            )
        if problem.space.per:
            check_specimens(problem)
        by_output = self.discrepancy if isinstance(self.discrepancy, dict) else {}
        for key, names in (("discrepancy", by_output), ("priors", self.priors)):
            check_names(f"calibration.{key}", names, problem.observations, observed.UNOBSERVED)
        for name, rows in problem.observations.items():
            kernel, sites = KERNELS[self.kind(name)], pool_replicates(rows)
            self.priors.get(name, OutputPriors()).check(problem, name, kernel, "calibration.priors")
            if kernel and sites.mixed and len(sites) > MOST_DENSE:
                raise SettingError(
                    "observations.sd",
                    f"only some of {name}'s observations have an sd. With a "
                    f"discrepancy and over {MOST_DENSE} distinct places, give it for all or none.",
                )

    def _check_ensemble(self, problem: Problem) -> None:
        key, space = "calibration.method", problem.space
        if not problem.executable:
            raise SettingError(key, "an ensemble makes new runs, which a table cannot")
        observed.refuse_kinds(problem, key, "specimen")
        if levels := [space.inputs[i].name for i in space.parameters if space.inputs[i].levels]:
            raise SettingError(key, f"an ensemble cannot learn the categorical '{levels[0]}'")
        if (count := sum(len(rows.values) for rows in problem.observations.values())) > _MOST_ROWS:
            raise SettingError(key, f"an ensemble takes {_MOST_ROWS:,} observations, not {count:,}")
        if self.most_runs(problem) < (
            fewest := 2 * FEWEST_MEMBERS * len(observed_settings(problem))
        ):
            raise SettingError(key, f"an ensemble needs a budget of at least {fewest:,} runs")

    def errors_of(self, problem: Problem) -> ErrorsOf:
        def errors(name: str, sites: Sites, spread: float, scale: Scale) -> ErrorPriors:
            own = self.priors.get(name, OutputPriors())
            return own.errors(problem, name, KERNELS[self.kind(name)], sites, spread, scale)

        return errors

    def _locate(
        self, job: Job, fitted: Mapping[str, Emulator], rng: np.random.Generator
    ) -> Located:
        compared, errors_of = compare_all(job, fitted), self.errors_of(job.problem)
        if job.problem.space.per:
            return locate_specimens(job, compared, errors_of, rng)
        return locate(job, compared, errors_of, self.particles // 2, rng)

    def demand(self, problem: Problem) -> Demand:
        if not self.by_ensemble(problem):
            # A test and, after a surprise, aimed runs and another test.
            return Demand(max(3 * TESTS, 2 * len(problem.space)), Purpose.FOCUS, batch=TESTS)
        if self.budget:
            return Demand(self.budget, chosen=True)
        # With no budget at all, there is room for the waves that new observations call for.
        usual = _WITH_UPDATES * usual_members(problem) * len(observed_settings(problem))
        return Demand(problem.budget or usual, Purpose.LEARN)

    def question(self, problem: Problem) -> Sharpness | None:
        return None if self.by_ensemble(problem) else Sharpness(self._locate)

    def propose(self, job: Job) -> Wave | None:
        if (count := room(self, job)) <= 0:
            return None
        planned = bool(self.budget or job.problem.budget)
        return next_wave(job, count, self.errors_of(job.problem), planned=planned)

    def compute(self, job: Job) -> xr.DataTree:
        errors_of = self.errors_of(job.problem)
        if self.by_ensemble(job.problem):
            job.progress("comparing with the observations", 0, None)
            return describe_ensemble(job, fit_ensemble(job, members_of(job), errors_of))
        fitted = emulators(job)
        compared = compare_all(job, fitted)
        if job.problem.space.per:
            warm = warm_up(job, compared, errors_of, max(2, self.chains // 2), job.rng("chains"))
            sampled = warm.chains.sample(self.ess, self.max_evaluations)
            return describe_specimens(job, warm, sampled, self.ess)
        rng = job.rng("particles")
        tempered, outliers = temper_screened(job, compared, errors_of, self.particles, rng)
        posterior = tempered.posterior
        chains = run_chains(
            posterior.target,
            tempered.particles,
            chains=self.chains,
            ess=self.ess,
            most_evaluations=self.max_evaluations,
            watched=posterior.watched,
            rng=job.rng("chains"),
            progress=job.progress,
        )
        result = describe(job, posterior, chains, fitted, outliers, self.ess, news_of(job, fitted))
        result["history"] = history_of(job, LearntInputs.read(result["inputs"]))
        return result

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        if self.by_ensemble(problem):
            return ensemble_doubts(result, problem)
        return (specimen_doubts if problem.space.per else calibration_doubts)(result, problem)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        if self.by_ensemble(problem):
            return summarise_ensemble(result, problem)
        return (summarise_specimens if problem.space.per else summarise)(result, problem)

    def predict(self, job: Job, result: xr.DataTree, points: pd.DataFrame) -> pd.DataFrame:
        problem = job.problem
        space = problem.space.subset(problem.space.controls)
        controls = space.matrix(points) if len(space) else np.empty((len(points), 0))
        if self.by_ensemble(problem):
            fit = fit_ensemble(job, members_of(job), self.errors_of(problem))
            if problem.space.inputs[problem.space.parameters[0]].name in points:
                within = predict_within(job, fit, problem.space.matrix(points))
                return prediction_table(problem, points, within)
            values = predict_members(job, fit, controls)
        else:
            fitted = emulators(job)
            predict = predict_new_specimen if problem.space.per else predict_real
            values = predict(job, result, fitted, controls)
            warn_outside(beyond_design(job, result, fitted[next(iter(values))], controls))
        for name in problem.outputs.keys() - result["outputs"].children.keys():
            warnings.warn(
                f"{name} was not observed: it is the calibrated simulator's, with no discrepancy.",
                stacklevel=2,
            )
        return prediction_table(problem, points, values)
