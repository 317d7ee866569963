"""Foreseeing measurements through the emulators, before any data or after a calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri
from scipy.stats import qmc

from uqcore.arrays import Array, Indices
from uqcore.inference.calibration.discrepancy import ErrorPriors, Errors
from uqcore.inference.calibration.identification import stepped
from uqcore.inference.calibration.posterior import SNAPSHOTS
from uqcore.inference.calibration.real_system import spaced
from uqcore.inference.calibration.response import EmulatedCode, Response, respond
from uqcore.inference.calibration.sites import Sites
from uqcore.inference.experiments.joint import JointOutput
from uqcore.inference.experiments.plan import Plan
from uqcore.inference.experiments.tails import is_open, tilted_draws, variance_of
from uqcore.inference.observations.rows import Observed
from uqcore.inference.observations.scales import Scale
from uqcore.inputs import EDGE
from uqcore.stages.calibration.fitting import posterior_of
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.calibration.stored import restore
from uqcore.stages.emulator.stage import emulators
from uqcore.stages.job import Job
from uqcore.stages.next_experiment.predictive import (
    MOST_SITES,
    Predictive,
    Tangents,
    Unobserved,
    groups_of,
    large_errors,
    split,
    spread_of,
    target_last,
)
from uqcore.stages.observing.comparing import Compared, code_of
from uqcore.stages.observing.observed import prior_of
from uqcore.stages.observing.posteriors import calibrator, stored_draws
from uqcore.stages.problem import Problem

TANGENTS = 32  # draws at which the model is linearised, over which the errors' sizes average out


def foresee_emulated(job: Job, plan: Plan, count: int, unobserved: Unobserved) -> Predictive:
    problem, prior, rng = job.problem, prior_of(job.problem), job.rng("draws")
    if source := calibrator(problem):
        stored = stored_draws(job.results[source], prior)
        theta = stored[drawn := resampled(len(stored), count)]
    else:
        theta = prior.from_unit(qmc.Sobol(len(prior), rng=rng).random(count))
    wanted, outputs, compared = plan.wanted, {}, {}
    for name in problem.observations if source == Calibration.name else ():
        compared[name], known, _, errors = restore(
            job, job.results[Calibration.name], name, emulators(job)
        )
        new = [wanted[name]] if name in wanted else []
        at = response_at(known.response.code, [known.sites, *new], theta, rng)
        outputs[name] = JointOutput(*at, known.priors, errors[drawn], compared[name].scale, known)
    sites = {name: each.known.sites for name, each in outputs.items() if each.known}
    for name in (name for name in wanted if name not in sites):
        outputs[name] = unobserved_output(job, name, wanted[name], theta, unobserved)
    drawn_theta, drawing, weights = _with_tail(job, plan.target, compared, theta, outputs, rng)
    on_scale = {name: drawing[name].draws(drawn_theta, rng) for name in wanted}
    values = {name: outputs[name].scale.invert(y) for name, y in on_scale.items()}
    target, readings = split(problem, plan, drawn_theta, values)
    variance = variance_of(on_scale[plan.target][:, -1] if plan.at else target, weights)
    share = emulator_share(outputs[plan.target], theta, variance) if plan.at else 0.0
    found = Predictive(theta, target, readings, share, weights=weights)
    if not 0 < (m := sum(map(len, sites.values()))) <= MOST_SITES:
        return found
    large = large_errors({name: outputs[name].errors for name in sites}, plan.target)
    typical, extreme = (
        [tangent_covariance(problem, plan, outputs, theta[[k]], np.zeros(m, int), k) for k in some]
        for some in (spaced(count, TANGENTS, m), large)
    )
    tangents = Tangents(typical, extreme, groups_of(problem, sites), variance)
    return replace(found, tangents=tangents)


def _with_tail(
    job: Job,
    target: str,
    compared: Mapping[str, Compared],
    theta: Array,
    outputs: Mapping[str, JointOutput],
    rng: np.random.Generator,
) -> tuple[Array, Mapping[str, JointOutput], Array | None]:
    """Draw θ and the errors again, with weights, if the data leave the target's errors open."""
    if target not in compared:
        return theta, outputs, None
    priors_of, known = job.problem.stage(Calibration).errors_of(job.problem), outputs[target].known
    assert known
    if not is_open(known.sites, priors_of(target, known.sites, known.spread, known.scale)):
        return theta, outputs, None
    posterior = posterior_of(replace(job, stream=Calibration.name), compared, priors_of)
    own, usual = list(compared).index(target), [outputs[target].errors]
    z, weights = tilted_draws(posterior.target, lambda z: [posterior.errors(z)[own]], usual, rng)
    drawn = resampled(len(z), len(theta))
    errors = zip(compared, posterior.errors(z[drawn]), strict=True)
    again = {name: replace(outputs[name], errors=each) for name, each in errors}
    return posterior.theta(z[drawn]), {**outputs, **again}, weights[drawn]


def resampled(available: int, count: int) -> Indices:
    """Thin or repeat draws evenly. Each repeat gets errors of its own."""
    return np.arange(count) * available // count


def response_at(
    code: EmulatedCode, parts: Sequence[Sites | Observed], theta: Array, rng: np.random.Generator
) -> tuple[Response, Array]:
    """Return the emulator's response at the places of all the `parts` in turn, and those places."""
    controls, coords, spans = (
        np.vstack([getattr(part, key) for part in parts]) for key in ("controls", "coords", "spans")
    )
    near = rng.permutation(theta)[:SNAPSHOTS]
    response = respond(code, code.cells(controls, coords, spans), near, rng)
    return response, np.hstack([controls, coords])


def unobserved_output(
    job: Job, name: str, rows: Observed, theta: Array, unobserved: Unobserved
) -> JointOutput:
    problem, rng = job.problem, job.rng("unobserved", name)
    code = code_of(problem, name, emulators(job)[name]).near(theta)
    response, places = response_at(code, [rows], theta, rng)
    means = response.mean(prior_of(problem).sample(SNAPSHOTS, rng=rng))
    priors, errors = unobserved(name, spread_of(means))
    return plain_output(response, places, priors, errors[np.zeros(len(theta), int)], Scale())


def plain_output(
    response: Response, places: Array, priors: ErrorPriors, errors: Errors, scale: Scale
) -> JointOutput:
    """Return an output whose emulator's error is as it states, with no factor that was learnt."""
    ones = np.ones((len(errors.sd), len(response.loadings)))
    return JointOutput(response, places, priors, replace(errors, inflation=ones), scale)


def emulator_share(output: JointOutput, theta: Array, variance: float) -> float:
    last = output.response.take(np.array([-1])).of_runs
    return float(
        last.marginals(theta[spaced(len(theta), SNAPSHOTS)])[1].mean() / (variance + 1e-300)
    )


def tangent_covariance(
    problem: Problem,
    plan: Plan,
    outputs: Mapping[str, JointOutput],
    theta: Array,
    owner: Indices,
    draw: int,
    scores: tuple[Array, Array] | None = None,
) -> Array:
    """Return that of the sites and the target before any data, by the tangents at one draw.

    `theta` has a row for each specimen, and `owner` says whose each site is. The last is the
    target's. Between the normal scores of any two specimens, the covariance is A of `scores`, and
    within one it is A + B. With slopes J and errors K, the result is J (A + [same] B) J' + K.
    """
    prior = prior_of(problem)
    z = ndtri(prior.to_unit(theta).clip(EDGE, 1 - EDGE))
    points, steps = stepped(prior, z)
    values, emulator, others, position = [], [], [], len(owner)
    for name, output in outputs.items():
        part = output.keeping(slice(-1, None) if name == plan.target else slice(0))
        if len(part.places):
            values.append(part.response.mean(np.concatenate(points)).reshape(*points.shape[:2], -1))
            emulator.append(part.emulator_covariance(theta[-1], draw))
            others.append(part.given(theta[-1], draw)[1])
        if name == plan.target:
            position = sum(map(len, others)) - 1
    if plan.at is None:
        values.append(points[:, :, [prior.names.index(plan.target)]])
        emulator, others = [*emulator, np.zeros((1, 1))], [*others, np.zeros((1, 1))]
    y, owner = np.concatenate(values, axis=2), np.insert(owner, position, len(theta) - 1)
    slopes = ((y[:, 1:] - y[:, :1]) / steps)[owner, :, np.arange(len(owner))]
    shared, own = scores or (np.eye(len(prior)), np.zeros((len(prior), len(prior))))
    within = slopes @ own @ slopes.T + block_diag(*emulator)
    total = slopes @ shared @ slopes.T + (owner[:, None] == owner) * within + block_diag(*others)
    return target_last(total, position)
