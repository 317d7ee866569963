"""The `bayes_factor` section: is the code exact, or is there a discrepancy?"""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

import xarray as xr
from pydantic import BeforeValidator, Field

from uqcore.emulators.kernel_names import DiscrepancyKernel, spelt
from uqcore.errors import SettingError
from uqcore.inference.bayes_factor.factor import (
    Method,
    Test,
    bayes_factor,
)
from uqcore.inference.calibration.sites import pool_replicates
from uqcore.stages.base import Stage
from uqcore.stages.bayes_factor.result import Screened, describe_factor
from uqcore.stages.bayes_factor.summary import summarise
from uqcore.stages.calibration.fitting import without_outliers
from uqcore.stages.checks import PositiveRange
from uqcore.stages.doubts import Doubt
from uqcore.stages.emulator.stage import emulators
from uqcore.stages.job import Job
from uqcore.stages.observing import observed
from uqcore.stages.observing.fits import describe_fit
from uqcore.stages.observing.outliers import outlier_doubts, outliers_record, summarise_outliers
from uqcore.stages.problem import Problem
from uqcore.stages.result import together
from uqcore.stages.summary import Summary

_MOST_SITES = 1000


class BayesFactor(Stage):
    """Test, for each observed output, "the code is exact" against "there is a discrepancy"."""

    name = "bayes_factor"
    title = "Is the code exact?"
    version = 3

    priors: Literal["auto", "tuned", "intrinsic"] = "auto"
    """The discrepancy's priors. `tuned` ones hold the type I error at `level` with the most power.
    `intrinsic` needs no tuning, and treats the size of the observation error as unknown. `auto` is
    `tuned` where the observations have an `sd`, and `intrinsic` elsewhere."""
    kernel: Annotated[
        DiscrepancyKernel, BeforeValidator(partial(spelt, offered=DiscrepancyKernel))
    ] = "gaussian"
    """The discrepancy's correlation. The report gives the factor under the others too."""
    level: float = Field(0.05, ge=0.005, le=0.25)
    """The probability of rejecting a code that is exact."""
    detect: PositiveRange = (1.0, 3.0)
    """Power is measured against a discrepancy with an sd in this range, in units of the
    observations' sd."""
    method: Method = "auto"
    """`quadrature` integrates a closed form, which is exact for a code linear in its parameters
    and a Laplace approximation otherwise. `importance` samples. `auto` uses the first where it is
    exact."""
    samples: int = Field(6000, ge=500, le=1_000_000)
    """The size of the importance sample under each hypothesis."""

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator",)

    def check(self, problem: Problem) -> None:
        observed.check_observations(problem, self.name, _MOST_SITES)
        observed.refuse_kinds(problem, self.name, "side", "specimen")
        for name, rows in problem.observations.items():
            sites = pool_replicates(rows)
            if sites.mixed:
                raise SettingError(
                    self.name, f"give an sd for all observations of {name}, or for none."
                )
            if (sites.estimated or self.priors == "intrinsic") and len(sites) < 3:
                raise SettingError(
                    self.name,
                    f"with the error's size unknown, {name} must be observed at 3 "
                    "places or more. Give its `sd` in `observations`, and use tuned priors.",
                )

    def compute(self, job: Job) -> xr.DataTree:
        problem, (compared, outliers) = job.problem, without_outliers(job, emulators(job))
        prior = observed.prior_of(problem)
        groups = {"/": Screened(outliers=outliers_record(problem, outliers)).dataset()}
        for name, each in compared.items():
            rng = job.rng(name)
            output = each.likelihood(problem, rng)
            intrinsic = (
                output.sites.estimated if self.priors == "auto" else self.priors == "intrinsic"
            )
            test = Test(self.kernel, intrinsic, self.method, self.level, self.detect, self.samples)
            found = bayes_factor(prior, output, test, rng=rng, progress=job.progress)
            fit = describe_fit(
                problem,
                name,
                found.output,
                found.theta,
                found.errors,
                prior.sample(300, rng=rng),
            )
            groups[name] = together(fit, describe_factor(found, test))
        return xr.DataTree.from_dict(groups)

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return outlier_doubts(Screened.read(result).outliers)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise(result, problem) + summarise_outliers(Screened.read(result).outliers)
