"""Foreseeing measurements after an ensemble, by regression on members that were run for them."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from uqcore.arrays import Array, Indices, Mask
from uqcore.errors import UqflowError
from uqcore.inference.calibration.posterior import SNAPSHOTS
from uqcore.inference.ensemble.conditioning import LinearPosterior
from uqcore.inference.ensemble.regression import linearise
from uqcore.inference.experiments.joint import conditioned
from uqcore.inference.experiments.plan import Plan
from uqcore.inference.experiments.tails import tail_strata, variance_of
from uqcore.inference.observations.rows import Observed
from uqcore.inference.observations.scales import Scale
from uqcore.stages.averaging.scenarios import held
from uqcore.stages.calibration.ensemble.fitting import FEWEST_MEMBERS, EnsembleFit, fit_ensemble
from uqcore.stages.calibration.ensemble.members import (
    Members,
    members_of,
    observed_settings,
    values_at,
)
from uqcore.stages.calibration.ensemble.waves import posterior_draws
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.emulator.stage import Emulation, emulators
from uqcore.stages.job import Job
from uqcore.stages.next_experiment.emulated import resampled
from uqcore.stages.next_experiment.predictive import (
    MOST_SITES,
    Predictive,
    Tangents,
    Unobserved,
    groups_of,
    large_errors,
    split,
    spread_of,
)
from uqcore.stages.observing.observed import cells_of
from uqcore.stages.observing.posteriors import stored_draws
from uqcore.stages.problem import Problem
from uqcore.stages.uncertainty.stage import Uncertainty

_PATHS = 16  # drawn from an emulator, and shared out among the members


def members_wanted(problem: Problem) -> int:
    """Twice the unknowns give steady slopes, and 50 members a variance to a fifth."""
    return int(np.clip(2 * len(problem.space.parameters), 50, 300))


def _forecasts(problem: Problem) -> bool:
    stage = problem.stages.get(Uncertainty.name)
    stage = stage.settled(problem) if stage else None
    return isinstance(stage, Uncertainty) and stage.forecasts and stage.method == "monte_carlo"


def _same(controls: Array, settings: Array) -> Mask:
    """Flag which of the settings each row has. Only a conversion of units may part them."""
    return np.asarray(np.isclose(controls[:, None], settings, rtol=1e-12, atol=0).all(2))


def lacking_settings(problem: Problem, plan: Plan) -> int:
    """Count the settings that need runs: none, if the forecasts' scenarios have them all."""
    space, settings = problem.space, plan.settings
    if Emulation.name in problem.stages:
        return 0
    if problem.scenarios and _forecasts(problem):
        blank = np.full((1, len(space)), np.nan)
        stated = np.vstack([held(space, each, blank) for each in problem.scenarios.values()])
        if _same(settings, stated[:, space.controls]).any(1).all():
            return 0
    return int(np.sum(~_same(settings, observed_settings(problem)).any(1)))


def _calibration(job: Job) -> Job:
    return replace(job, name=Calibration.name, stream=None)


def _runs_of(job: Job, members: Members, settings: Array) -> tuple[Array, Indices, Indices]:
    """Return values of θ, their waves, and their run at each setting or -1.

    They are the calibration's members, and then any posterior draws that a forecast ran.
    """
    theta = job.x[:, job.problem.space.parameters]
    is_at = _same(job.asked[:, job.problem.space.controls], settings)
    is_at[members.rows] = _same(observed_settings(job.problem), settings)
    made = {(theta[row].tobytes(), s): row for row, s in np.argwhere(is_at).tolist()}
    is_forecast = (job.runs["run_stage"].values == Uncertainty.name) & _forecasts(job.problem)
    drawn = np.unique(theta[is_forecast], axis=0)
    every = np.vstack([members.theta, drawn])
    rows = [[made.get((each.tobytes(), s), -1) for s in range(len(settings))] for each in every]
    return every, np.append(members.waves, np.full(len(drawn), members.waves[-1])), np.array(rows)


def missing_runs(job: Job, plan: Plan) -> Array:
    """Return the runs that the latest members lack, with each member's together."""
    space, settings, members = job.problem.space, plan.settings, members_of(_calibration(job))
    if len(members) < FEWEST_MEMBERS:
        return np.empty((0, len(space)))
    theta, _, rows = _runs_of(job, members, settings)
    latest = np.arange(len(members))[::-1][: members_wanted(job.problem)]
    member, setting = np.nonzero(rows[latest] < 0)
    x = np.empty((len(member), len(space)))
    x[:, space.parameters], x[:, space.controls] = theta[latest[member]], settings[setting]
    return x[space.allows(x)]


def _member_values(
    job: Job, plan: Plan, members: Members
) -> tuple[Array, Indices, dict[str, Array]]:
    """Return the θ and the waves of those that have all that is wanted, and that by output."""
    settings = plan.settings
    theta, waves, rows = _runs_of(job, members, settings)
    is_whole = ((rows >= 0) & job.succeeded[rows]).all(1)
    if is_whole.sum() >= FEWEST_MEMBERS:
        rows = rows[is_whole]
        values = {n: values_at(job, n, each, rows, settings) for n, each in plan.wanted.items()}
        return theta[is_whole], waves[is_whole], values
    if Emulation.name in job.results:
        return theta, waves, {n: _emulated(job, n, each, theta) for n, each in plan.wanted.items()}
    raise UqflowError(
        f"It needs {FEWEST_MEMBERS} members that succeed at each setting of the target and the "
        f"candidates, and has {is_whole.sum()}. "
        + ("Raise the study's `budget`." if job.runs_left == 0 else "Mend the runs that failed.")
    )


def _emulated(job: Job, name: str, rows: Observed, theta: Array) -> Array:
    """Return what runs at θ might give. Paths differ between members, as the emulator errs."""
    paths = emulators(job)[name].draws(_PATHS, rng=job.rng("paths", name))
    space, cells, members = job.problem.space, cells_of(job.problem, name), np.arange(len(theta))
    values, x = np.empty((len(theta), len(rows))), np.empty((len(theta), len(space)))
    for setting in np.unique(rows.controls, axis=0):
        x[:, space.parameters], x[:, space.controls] = theta, setting
        y = paths(x)[members % _PATHS, members].reshape(len(theta), -1)
        here = (rows.controls == setting).all(1)
        values[:, here] = y @ cells.weights(rows.coords[here], rows.spans[here], np.isnan(y[0])).T
    return values


class _Regression:
    """All that is wanted, on its scales, as a + G z + residual + discrepancy for the scores z."""

    def __init__(self, job: Job, plan: Plan, fit: EnsembleFit, unobserved: Unobserved) -> None:
        theta, waves, values = _member_values(job, plan, fit.members)
        self._fit, self._wanted = fit, plan.wanted
        self.scales = {name: fit.scales.get(name, Scale()) for name in values}
        y = np.hstack([self.scales[name](each) for name, each in values.items()])
        ends = np.cumsum([each.shape[1] for each in values.values()])
        self.columns = dict(zip(values, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        self.is_given = np.isfinite(y).all(0)
        y = np.where(self.is_given, y, 0)
        waves = np.minimum(waves, waves[-FEWEST_MEMBERS])  # a small last wave joins the one before
        self.model = linearise(fit.features.of(theta), y, waves, y[waves == waves[-1]].std(0))
        # The members may all be from the posterior, and a default discrepancy suits the prior.
        before = self.at(fit.features.of(fit.prior.sample(SNAPSHOTS, rng=job.rng("spread"))))
        self._assumed = {
            name: unobserved(name, spread_of(before[:, at]))
            for name, at in self.columns.items()
            if name not in fit.used
        }

    def at(self, z: Array) -> Array:
        """Return a + G z, or NaN where the simulator gives no value."""
        model = self.model
        return np.where(self.is_given, model.level + (z - model.centre) @ model.slopes.T, np.nan)

    def errors(self, state: Array) -> Array:
        """Return the covariance of all but a + G z: at the observations, and then where wanted."""
        posterior, observed = self._fit.posterior, list(self._fit.used)
        total = block_diag(
            posterior.model.covariance + posterior.noise(state), self.model.covariance
        )
        for name, rows in self._wanted.items():
            at = len(posterior.observed) + self.columns[name]
            if name in observed:
                readings = posterior.readings[k := observed.index(name)]
                priors, errors = readings.priors, readings.errors(posterior.scores_of(state)[k])
                cross = priors.covariance(readings.sites.places, rows.places, errors)[0]
                total[posterior.rows_of(k), at], total[at, posterior.rows_of(k)] = cross, cross.T
            else:
                priors, errors = self._assumed[name]
            total[np.ix_(at, at)] += priors.covariance(rows.places, rows.places, errors)[0]
        return total

    def real(
        self, posterior: LinearPosterior, theta: Array, rng: np.random.Generator
    ) -> tuple[Array, Indices]:
        """Draw the real system for each θ, and say in which of the posterior's `states`."""
        z = self._fit.features.of(theta)
        (misses, states), real = posterior.suited(z, rng), self.at(z)
        for k in np.unique(states):
            errors = self.errors(posterior.states[k])
            real[states == k] += conditioned(errors, misses[states == k], rng)
        return real, states

    def before_data(self, target: str, state: Array) -> Array:
        """Return the covariance G R G' + `errors` of the observations and the target."""
        posterior, prior = self._fit.posterior, self._fit.prior
        m, errors = len(posterior.observed), self.errors(state)
        if target in self.columns:
            column = self.columns[target][-1]
            slope, kept = self.model.slopes[column], np.append(np.arange(m), m + column)
            errors = errors[np.ix_(kept, kept)]
        else:  # an input's own score, which has no error
            slope, errors = np.array(prior.names) == target, np.pad(errors[:m, :m], (0, 1))
        slopes = np.vstack([posterior.model.slopes, slope])
        slopes = slopes if prior.correlation is None else slopes @ prior.factor.T
        return slopes @ slopes.T + errors


def foresee_ensemble(job: Job, plan: Plan, count: int, unobserved: Unobserved) -> Predictive:
    problem, past, rng = job.problem, _calibration(job), job.rng("draws")
    fit = fit_ensemble(past, members_of(past), problem.stage(Calibration).errors_of(problem))
    posterior, linear = fit.posterior, _Regression(job, plan, fit, unobserved)
    theta, model = stored_draws(job.results[Calibration.name], fit.prior), linear.model
    # Few draws are stored where the unknowns are many, and repeats of them cost memory.
    count, parts = min(count, 2 * len(theta)), []
    if strata := tail_strata(posterior, rng):
        for given, by_state in strata:
            drawn = posterior_draws(past, replace(fit, posterior=given), count // len(strata), rng)
            real, states = linear.real(given, drawn, rng)
            parts.append((drawn, real, by_state[states]))
        theta, real, weights = map(np.concatenate, zip(*parts, strict=True))
    else:
        theta, weights = theta[resampled(len(theta), count)], None
        real = linear.real(posterior, theta, rng)[0]
    if plan.at:
        variance = variance_of(real[:, column := linear.columns[plan.target][-1]], weights)
        share = float(np.mean(model.residuals[:, column] ** 2) / (variance + 1e-300))
    else:
        z = fit.features.of(theta)[:, fit.prior.names.index(plan.target)]
        variance, share = variance_of(z, weights), 0.0
    values = {name: linear.scales[name].invert(real[:, at]) for name, at in linear.columns.items()}
    target, readings = split(problem, plan, theta, values)
    members = len(model.residuals)
    found = Predictive(theta, target, readings, share, members=members, weights=weights)
    if len(posterior.observed) > MOST_SITES:
        return found
    sites, errors, scores = {}, {}, posterior.scores_of(posterior.chain)
    for name, each, own in zip(fit.used, posterior.readings, scores, strict=True):
        sites[name], errors[name] = each.sites, each.priors.errors(own, own[:, :0])
    typical, large = (
        [linear.before_data(plan.target, state) for state in some]
        for some in (posterior.states, posterior.chain[large_errors(errors, plan.target)])
    )
    return replace(found, tangents=Tangents(typical, large, groups_of(problem, sites), variance))
