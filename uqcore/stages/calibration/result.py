"""A sampled posterior as the `calibration` group of the results."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, TypedDict

import numpy as np
import xarray as xr

from uqcore.analysis.sensitivity.given_draws import as_constrained
from uqcore.arrays import Array, Indices
from uqcore.emulators.base import Emulator
from uqcore.inference.calibration import identification
from uqcore.inference.calibration.discrepancy import Errors
from uqcore.inference.calibration.fit_checks import reach
from uqcore.inference.calibration.posterior import Posterior
from uqcore.inference.calibration.real_system import (
    Gaussians,
    spaced,
)
from uqcore.inference.observations.outliers import Outliers
from uqcore.sampling.chains import Chains
from uqcore.stages.calibration.testing import PosteriorTests
from uqcore.stages.job import Job
from uqcore.stages.observing.fits import OutputFit, describe_fit
from uqcore.stages.observing.observed import failure_probability
from uqcore.stages.observing.outliers import Outlier, outliers_record
from uqcore.stages.observing.posteriors import Summaries, draws_dataset, summaries_of
from uqcore.stages.observing.stored_rows import StoredRows
from uqcore.stages.result import Group, Labels, labels, over, together


class News(TypedDict):
    """New observations, those outside the previous band, and the chance of so large a miss."""

    count: int
    outside: int
    p: float


class Calibrated(Group):
    """The root: how the sampling went, and what else limits the posterior."""

    converged: bool
    rhat: float
    ess: float
    wanted_ess: int
    evaluations: int
    emulator_widening: float
    reducible_widening: float
    outside_design: float
    failure_probability: float
    refinement_runs: int
    news: dict[str, News]
    mesh_widening: float = 1.0
    """By what further factor the error of extrapolating a mesh widens it."""
    tests: int | None = None
    """The fresh runs that were made at draws of this posterior, or of one that held it.
    None if they would repeat other runs."""
    surprises: int = 0
    """Those of the latest tests that the emulator mispredicted, by an amount that matters."""
    outliers: list[Outlier] | None = None


class LearntInputs(Summaries):
    """`inputs`: each one's posterior, and how changes to the priors would move it."""

    rhat: Array = over("input")
    ess: Array = over("input")
    learnt: Array = over("input")
    pressed: Indices = over("input")
    modes: Indices = over("input")
    discrepancy_widening: Array = over("input")
    change: Labels = over("change")
    prior_shift: Array = over("change", "input")
    prior_sd_factor: Array = over("change", "input")


class ErrorSizes(Group):
    """The draws of an output's `Errors`, but for the emulator's."""

    noise_sd: Array = over("chain", "draw")
    discrepancy_sd: Array = over("chain", "draw")
    length: Array = over("chain", "draw", "axis")

    @staticmethod
    def drawn(errors: Errors, shape: tuple[int, ...]) -> "ErrorSizes":
        return ErrorSizes(
            noise_sd=errors.noise.reshape(shape),
            discrepancy_sd=errors.sd.reshape(shape),
            length=errors.lengths.reshape(*shape, errors.lengths.shape[1]),
        )

    def errors(self, inflation: Array) -> Errors:
        lengths = np.concatenate(self.length)
        return Errors(self.noise_sd.ravel(), self.discrepancy_sd.ravel(), lengths, inflation)


class ErrorDraws(ErrorSizes):
    """`outputs/OUT`, beside its `OutputFit` and `StoredRows`: the draws of the errors."""

    inflation: Array = over("chain", "draw", "component")
    unused: int
    reach: dict[str, Any]


class Updates(Group):
    """`history`: the median and 95% interval after each update, and what it was made from."""

    input: Labels = over("input")
    median: Array = over("update", "input")
    low: Array = over("update", "input")
    high: Array = over("update", "input")
    observations: Indices = over("update")
    runs: Indices = over("update")
    time: Labels = over("update")


def describe(
    job: Job,
    posterior: Posterior,
    chains: Chains,
    fitted: Mapping[str, Emulator],
    outliers: Mapping[str, Outliers],
    wanted_ess: int,
    news: dict[str, News],
) -> xr.DataTree:
    """Return the draws, with all that the report says of them."""
    problem, shape = job.problem, chains.z.shape[:2]
    z = chains.z.reshape(-1, chains.z.shape[2])
    theta, names = posterior.theta(z), list(problem.observations)
    most = max(len(output.sites) for output in posterior.outputs)
    widening = of_runs = identification.widening(posterior, few := z[spaced(len(z), 64, most)])
    if problem.space.is_extrapolated:
        finest = [replace(each, response=each.response.of_runs) for each in posterior.outputs]
        of_runs = identification.widening(replace(posterior, outputs=finest), few)
    groups = {
        "posterior": draws_dataset(posterior.prior, theta.reshape(*shape, -1)),
        "inputs": _inputs(posterior, z, chains, widening.discrepancy).dataset(),
    }
    rng, rows = job.rng("prior"), spaced(len(z), 500)
    before = posterior.theta(rng.standard_normal((300, theta.shape[1])))
    extreme = posterior.theta(np.clip(2.5 * rng.standard_normal((100, theta.shape[1])), -3.5, 3.5))
    for name, output, errors in zip(names, posterior.outputs, posterior.errors(z), strict=True):
        fit = describe_fit(problem, name, output, theta[rows], errors[rows], before)
        tried = output.response.marginals(np.vstack([before, extreme, theta[rows]]))
        reached = reach(output, Gaussians(*tried), float(np.median(errors.noise)))
        seen, out = problem.observations[name], outliers[name].rows
        draws = ErrorDraws(
            **vars(ErrorSizes.drawn(errors, shape)),
            inflation=errors.inflation.reshape(*shape, len(output.dof)),
            unused=len(seen) - len(out) - int(output.sites.counts.sum()),
            reach=asdict(reached),
        )
        groups[f"outputs/{name}"] = together(StoredRows.of(seen, out), draws, fit)
    first = posterior.outputs[0].response
    middle = first.anchors[[len(first.anchors) // 2]]
    x = first.code.inputs(theta[rows], middle)[:, 0]
    tests = PosteriorTests.of(job)
    root = Calibrated(
        converged=chains.converged,
        rhat=float(chains.rhat.max()),
        ess=float(chains.ess.min()),
        evaluations=chains.evaluations,
        emulator_widening=float(of_runs.emulator),
        reducible_widening=float(of_runs.reducible),
        mesh_widening=float(widening.emulator / of_runs.emulator),
        outside_design=float(fitted[names[0]].outside(x).mean()),
        failure_probability=failure_probability(job, theta),
        refinement_runs=job.made,
        wanted_ess=wanted_ess,
        news=news,
        tests=tests.count(job, theta),
        surprises=tests.surprises,
        outliers=outliers_record(problem, outliers),
    )
    return xr.DataTree.from_dict({"/": root.dataset(), **groups})


def _inputs(posterior: Posterior, z: Array, chains: Chains, confounding: Array) -> LearntInputs:
    theta = posterior.theta(z)
    pairs, d = (
        list(zip(as_constrained(posterior.prior).inputs, theta.T, strict=True)),
        theta.shape[1],
    )
    shift, factor = identification.prior_sensitivity(posterior, z)
    return LearntInputs(
        **vars(summaries_of(posterior.prior, theta)),
        rhat=chains.rhat[:d],
        ess=chains.ess[:d],
        learnt=np.array([identification.learnt(*pair) for pair in pairs]),
        pressed=np.array([identification.pressed(*pair) for pair in pairs]),
        modes=np.array(
            list(
                map(
                    identification.count_modes,
                    posterior.prior.inputs,
                    posterior.prior.gathered(theta).T,
                )
            )
        ),
        discrepancy_widening=confounding,
        change=labels(identification.PRIOR_CHANGES),
        prior_shift=shift,
        prior_sd_factor=factor,
    )


class ObservedOutput(OutputFit, StoredRows, ErrorDraws):
    """All of the group `outputs/OUT`."""
