"""The `calibration` section: learn the inputs from observations, and predict the real system."""

import warnings
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from uqcore.emulators.base import Emulator
from uqcore.emulators.kernel_names import DiscrepancyKernel
from uqcore.errors import SettingError
from uqcore.inference.calibration.identification import widening
from uqcore.inference.calibration.likelihood import MOST_DENSE
from uqcore.inference.calibration.next_runs import choose_runs
from uqcore.inference.calibration.posterior import Posterior, prepare
from uqcore.inference.calibration.real_system import spaced
from uqcore.sampling.chains import run_chains
from uqcore.sampling.tempering import temper
from uqcore.stages.base import Job, Problem, Stage, Trait, Wave
from uqcore.stages.budget import Demand, Purpose, room
from uqcore.stages.calibration.priors import OutputPriors
from uqcore.stages.calibration.result import describe
from uqcore.stages.calibration.stored import beyond_design, history_of, news_of, predict_real
from uqcore.stages.calibration.summary import summarise
from uqcore.stages.emulator.stage import emulators, fit_emulators
from uqcore.stages.shared import observed
from uqcore.stages.shared.checks import check_names
from uqcore.stages.shared.predictions import prediction_table, warn_outside
from uqcore.stages.shared.randomness import failure_model
from uqcore.stages.summary import Summary

Kind = Literal["gp", "ar1", "none"]
KERNELS: dict[str, DiscrepancyKernel | None] = {
    "gp": "matern52",
    "ar1": "exponential",
    "none": None,
}
_NEGLIGIBLE = 1.03  # refinement ends when the emulator widens the posterior by less than this


class Calibration(Stage):
    """Learn the inputs that are not controls from the observations, allowing for a wrong simulator.

    With `refine`, further runs go where the posterior is, until the emulator no longer limits it.
    """

    name = "calibration"
    title = "Calibration"
    position = 60
    uses_observations = True
    usual = True
    traits = (Trait.GIVES_POSTERIOR,)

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

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator",)

    def follows(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator", "refine")

    def kind(self, name: str) -> Kind:
        given = self.discrepancy
        return given.get(name, "gp") if isinstance(given, dict) else given

    def check(self, problem: Problem) -> None:
        observed.check_observations(problem, self.name)
        observed.check_parameters(problem, self.name)
        by_output = self.discrepancy if isinstance(self.discrepancy, dict) else {}
        for key, names in (("discrepancy", by_output), ("priors", self.priors)):
            check_names(f"calibration.{key}", names, problem.observations, observed.UNOBSERVED)
        for name, rows in problem.observations.items():
            kernel, sites = KERNELS[self.kind(name)], observed.sites_of(rows)
            self.priors.get(name, OutputPriors()).check(problem, name, kernel)
            if kernel and sites.mixed and len(sites) > MOST_DENSE:
                raise SettingError(
                    "observations.sd",
                    f"only some of {name}'s observations have an sd. With a "
                    f"discrepancy and over {MOST_DENSE} distinct places, give it for all or none.",
                )

    def posterior(self, job: Job, fitted: Mapping[str, Emulator]) -> Posterior:
        problem, outputs = job.problem, []
        for name in problem.observations:
            exact = observed.exact_likelihood(problem, name, fitted[name], job.rng("sites", name))
            priors = self.priors.get(name, OutputPriors())
            outputs.append(priors.apply(exact, problem, name, KERNELS[self.kind(name)]))
        return prepare(observed.prior_of(problem), outputs, rng=job.rng("pilot"))

    def demand(self, problem: Problem) -> Demand:
        return Demand(purpose=Purpose.FOCUS)

    def propose(self, job: Job) -> Wave | None:
        if (count := room(self, job)) <= 0:
            return None
        rng = job.rng("wave", len(job.notes))
        posterior = self.posterior(job, fit_emulators(job, list(job.problem.observations)))
        z = rng.permutation(
            temper(posterior.target, self.particles // 2, rng=rng, progress=job.progress).z
        )
        most = max(len(output.sites) for output in posterior.outputs)
        found = widening(posterior, z[spaced(len(z), 64, most)])
        # What looks like noise in the runs may be detail that they miss, so it too gets a wave.
        stalled = job.notes and found.emulator > 0.8 * job.notes[-1]["widening"]
        noisy = stalled and max(found.reducible, float(job.notes[-1]["reducible"])) < _NEGLIGIBLE
        if found.emulator < _NEGLIGIBLE or noisy:
            return None
        outputs = zip(posterior.outputs, posterior.errors(z), strict=True)
        tolerances = [np.median(o.noise(e) + e.sd[:, None] ** 2, axis=0) for o, e in outputs]
        responses = [output.response for output in posterior.outputs]
        x = choose_runs(
            responses, tolerances, posterior.theta(z), count, failure_model(job).safe, rng
        )
        return Wave(
            x, {"widening": np.array(found.emulator), "reducible": np.array(found.reducible)}
        )

    def compute(self, job: Job) -> xr.DataTree:
        fitted = emulators(job)
        posterior = self.posterior(job, fitted)
        chains = run_chains(
            posterior.target,
            temper(
                posterior.target, self.particles, rng=job.rng("particles"), progress=job.progress
            ),
            chains=self.chains,
            ess=self.ess,
            most_evaluations=self.max_evaluations,
            watched=posterior.watched,
            rng=job.rng("chains"),
            progress=job.progress,
        )
        result = describe(job, posterior, chains, fitted, self.ess, news_of(job, fitted))
        result["history"] = history_of(job, result)
        return result

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise(result, problem)

    def predict(self, job: Job, result: xr.DataTree, points: pd.DataFrame) -> pd.DataFrame:
        problem = job.problem
        space = problem.space.subset(problem.space.controls)
        controls = space.matrix(points) if len(space) else np.empty((len(points), 0))
        fitted = emulators(job)
        values = predict_real(job, result, fitted, controls)
        warn_outside(beyond_design(job, result, fitted[next(iter(values))], controls))
        for name in problem.outputs.keys() - result["outputs"].children.keys():
            warnings.warn(
                f"{name} was not observed: it is the calibrated simulator's, with no discrepancy.",
                stacklevel=2,
            )
        return prediction_table(problem, points, values)
