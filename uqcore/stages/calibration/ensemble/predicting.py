"""What an ensemble can predict: within its posterior, at the settings that were observed."""

import warnings

import numpy as np
from scipy import stats

from uqcore.arrays import Array, Indices
from uqcore.emulators.base import Emulator
from uqcore.errors import InputError
from uqcore.inference.calibration.real_system import STATISTICS, Gaussians
from uqcore.inference.ensemble.regression import linearise
from uqcore.inference.observations.scales import Scale
from uqcore.stages.calibration.ensemble.fitting import EnsembleFit, regression_waves
from uqcore.stages.calibration.ensemble.members import observed_settings
from uqcore.stages.calibration.real import LinearisedOutput
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.wording import listing

Predictions = dict[str, dict[str, Array]]
_BEYOND = 1.5  # times as far from the members as the farthest of them, which few draws are


def linearised(
    problem: Problem, fit: EnsembleFit, name: str, emulator: Emulator | None = None
) -> LinearisedOutput:
    common = problem.outputs[name], problem.space, len(fit.posterior.observed), emulator
    scale = fit.scales[name]
    return LinearisedOutput(*common, scale, fit, list(problem.observations).index(name))


def _settings(problem: Problem, controls: Array) -> Indices:
    """Return which of the observed settings each point has."""
    close = np.isclose(controls[:, None], observed_settings(problem), rtol=1e-6, atol=0)
    matches = np.asarray(close.all(2))
    for row in np.flatnonzero(~matches.any(1))[:1]:
        raise InputError(
            f"Point {row + 1} has a setting of the controls at which nothing was observed, so the "
            "ensemble has no runs there. List it under `scenarios` for a forecast."
        )
    return np.asarray(matches.argmax(1))


def predict_members(job: Job, fit: EnsembleFit, controls: Array) -> Predictions:
    """Return the real system at each setting, from the last wave's runs and the discrepancy."""
    problem, rows = job.problem, fit.members.rows[fit.members.latest]
    settings, which = np.unique(_settings(problem, controls), return_inverse=True)
    values = {}
    for name in problem.outputs:
        tables = []
        for runs in (job.where(rows[:, setting]) for setting in settings):
            y, scale = runs.y(name).reshape(runs.size, -1), Scale()
            found = Gaussians(y, np.zeros_like(y))
            if name in problem.observations:
                real = linearised(problem, fit, name)
                found, scale = real.of_runs(runs.x, y), real.scale
            tables.append(found.statistics(scale))
        values[name] = dict(zip(STATISTICS, np.stack(tables, axis=1)[:, which], strict=True))
    return values


def predict_within(job: Job, fit: EnsembleFit, x: Array) -> Predictions:
    """Return the simulator at points, by regressing every cell on the latest members."""
    problem, members, waves = job.problem, fit.members, regression_waves(fit.members)
    settings = _settings(problem, x[:, problem.space.controls])
    known, wanted = (fit.features.of(t) for t in (members.theta, x[:, problem.space.parameters]))
    _warn_beyond(fit, known[waves == waves[-1]], wanted)
    values = {}
    for name, spec in problem.outputs.items():
        scale = fit.scales.get(name, Scale())
        mean, sd, reach = np.full((3, len(x), spec.size), np.nan)
        for setting in np.unique(settings):
            y = scale(job.where(members.rows[:, setting]).y(name).reshape(len(members), -1))
            cells = np.flatnonzero(np.isfinite(y).all(0))
            y, at = y[:, cells], np.ix_(settings == setting, cells)
            model = linearise(known, y, waves, y[waves == waves[-1]].std(0))
            mean[at] = model.level + (wanted[settings == setting] - model.centre) @ model.slopes.T
            sd[at] = np.sqrt(np.mean(model.residuals**2, axis=0))
            reach[at] = stats.t.ppf(0.975, len(model.residuals) - 1) * sd[at]
        middle, low, high = (scale.invert(each) for each in (mean, mean - reach, mean + reach))
        values[name] = dict(
            zip(STATISTICS, (middle, sd / scale.slope(middle), low, high), strict=True)
        )
    return values


def _warn_beyond(fit: EnsembleFit, latest: Array, wanted: Array) -> None:
    """A point must be like the last wave in its unknowns, and in their effect on the data."""
    is_beyond = np.zeros(len(wanted), bool)
    for view in (np.asarray, lambda z: z @ fit.posterior.model.slopes.T):
        centre, sd = view(latest).mean(0), view(latest).std(0) + 1e-300
        usual, far = (np.linalg.norm((view(z) - centre) / sd, axis=1) for z in (latest, wanted))
        is_beyond |= far > _BEYOND * usual.max()
    if rows := [str(row + 1) for row in np.flatnonzero(is_beyond)]:
        which = f"Point {rows[0]} lies" if len(rows) == 1 else f"Points {listing(rows)} lie"
        warnings.warn(
            f"{which} outside the posterior, where the intervals do not hold.", stacklevel=2
        )
