"""A posterior through the emulators, without the readings that are outliers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from uqcore.arrays import Mask
from uqcore.emulators.base import Emulator
from uqcore.inference.calibration.discrepancy import ErrorPriors
from uqcore.inference.calibration.identification import tangent_misses, widening
from uqcore.inference.calibration.likelihood import MOST_DENSE
from uqcore.inference.calibration.posterior import SNAPSHOTS, Posterior, prepare
from uqcore.inference.calibration.real_system import spaced
from uqcore.inference.calibration.response import respond
from uqcore.inference.calibration.sites import Sites, single_sites
from uqcore.inference.observations.guesses import better_scale
from uqcore.inference.observations.outliers import (
    FEWEST,
    VERSIONS,
    Misses,
    Outliers,
    groups_of,
    screened,
)
from uqcore.inference.observations.scales import Scale, is_guess
from uqcore.sampling.tempering import Particles, temper
from uqcore.stages.calibration.priors import ErrorsOf, OutputPriors, noise_only
from uqcore.stages.calibration.testing import Located
from uqcore.stages.job import Job
from uqcore.stages.observing.comparing import Compared, compare, scale_given_runs
from uqcore.stages.observing.observed import prior_of

_WIDENING_DRAWS = 64  # of the posterior, whose median widening is then steady
_SCREENING_PARTICLES = 300  # few, as they only say where to take the tangents


@dataclass(frozen=True)
class Tempered:
    posterior: Posterior
    particles: Particles


def posterior_of(job: Job, compared: Mapping[str, Compared], errors_of: ErrorsOf) -> Posterior:
    outputs = []
    for name, each in compared.items():
        exact = each.likelihood(job.problem, job.rng("sites", name))
        priors = errors_of(name, exact.sites, exact.spread, exact.scale)
        outputs.append(replace(exact, priors=priors))
    return prepare(prior_of(job.problem), outputs, rng=job.rng("pilot"))


def compare_all(job: Job, fitted: Mapping[str, Emulator]) -> dict[str, Compared]:
    return {name: _compared(job, name, fitted) for name in job.problem.observations}


def _compared(job: Job, name: str, fitted: Mapping[str, Emulator]) -> Compared:
    rows, scale = job.problem.observations[name], scale_given_runs(job, name)
    on = cache(partial(compare, job, name, fitted, rows))

    def misses_on(scale: Scale, out: Mask) -> Iterator[Misses]:
        alone, rng = {name: on(scale)}, job.rng("scale", name)
        found = _temper(job, alone, noise_only(job.problem), _SCREENING_PARTICLES, rng, {name: out})
        return _misses(job, alone, found, name)

    # One fit to all specimens would show their spread, and not their errors.
    if scale.is_logarithmic and is_guess(rows) and not job.problem.space.per:
        scale = better_scale(rows, scale, misses_on)
    return on(scale)


def _temper(
    job: Job,
    compared: Mapping[str, Compared],
    errors_of: ErrorsOf,
    particles: int,
    rng: np.random.Generator,
    out: Mapping[str, Mask],
) -> Tempered:
    kept = {name: each.without(out[name]) for name, each in compared.items()}
    posterior = posterior_of(job, kept, errors_of)
    return Tempered(posterior, temper(posterior.target, particles, rng=rng, progress=job.progress))


def temper_screened(
    job: Job,
    compared: Mapping[str, Compared],
    errors_of: ErrorsOf,
    particles: int,
    rng: np.random.Generator,
) -> tuple[Tempered, dict[str, Outliers]]:
    fit = partial(_temper, job, compared, errors_of, particles, rng)
    rows = {name: each.rows for name, each in compared.items()}
    return screened(rows, fit, partial(_misses, job, compared))


def locate(
    job: Job,
    compared: Mapping[str, Compared],
    errors_of: ErrorsOf,
    particles: int,
    rng: np.random.Generator,
) -> Located:
    tempered = temper_screened(job, compared, errors_of, particles, rng)[0]
    posterior, z = tempered.posterior, rng.permutation(tempered.particles.z)
    outputs, errors = posterior.outputs, posterior.errors(z)
    most = max(len(output.sites) for output in outputs)
    found = widening(posterior, z[spaced(len(z), _WIDENING_DRAWS, most)])
    return Located(
        posterior.theta(z),
        found.emulator,
        found.reducible,
        list(compared.values()),
        [output.response for output in outputs],
        [np.median(o.noise(e), axis=0) for o, e in zip(outputs, errors, strict=True)],
        [float(np.median(each.sd**2)) for each in errors],
    )


def _misses(
    job: Job, compared: Mapping[str, Compared], found: Tempered, name: str
) -> Iterator[Misses]:
    rng, k, posterior = job.rng("outliers", name), list(compared).index(name), found.posterior
    z, output, rows = rng.permutation(found.particles.z), posterior.outputs[k], compared[name].rows
    code, errors = output.response.code, posterior.errors(z[:VERSIONS])[k]
    for group in groups_of(rows, compared[name].is_given):
        sites = single_sites(rows.take(group))
        cells = code.cells(sites.controls, sites.coords, sites.spans)
        response = respond(code, cells, posterior.theta(z[:SNAPSHOTS]), rng)
        part = replace(output, sites=sites, response=response)
        yield tangent_misses(posterior, z[:VERSIONS], part, errors, group)


def without_outliers(
    job: Job, fitted: Mapping[str, Emulator]
) -> tuple[dict[str, Compared], dict[str, Outliers]]:
    """Screen the readings as a default calibration would, for a stage that samples no posterior."""
    compared = compare_all(job, fitted)
    rows = [each.rows for each in compared.values()]
    if all(len(each) < FEWEST or each.is_certain.all() for each in rows):
        return compared, {}

    def errors_of(name: str, sites: Sites, spread: float, scale: Scale) -> ErrorPriors:
        is_dear = sites.mixed and len(sites) > MOST_DENSE
        return OutputPriors().errors(
            job.problem, name, None if is_dear else "matern52", sites, spread, scale
        )

    rng = job.rng("screening")
    outliers = temper_screened(job, compared, errors_of, _SCREENING_PARTICLES, rng)[1]
    kept = {n: replace(each, rows=outliers[n].kept(each.rows)) for n, each in compared.items()}
    return kept, outliers
