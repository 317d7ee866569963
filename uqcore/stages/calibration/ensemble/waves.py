"""The waves of an ensemble calibration, and the posterior that they give."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from uqcore.arrays import Array, Mask
from uqcore.errors import UqflowError
from uqcore.inference.calibration.discrepancy import ErrorPriors
from uqcore.inference.ensemble.conditioning import LinearPosterior, Readings
from uqcore.inference.ensemble.regression import linearise
from uqcore.settings import digest
from uqcore.space import Space
from uqcore.stages.base import Job, Problem, Wave
from uqcore.stages.calibration.ensemble.members import (
    Members,
    at_settings,
    members_of,
    observed_settings,
)
from uqcore.stages.observing.observed import prior_of

FEWEST_MEMBERS = 10
WAVES = 6
_UPDATE_WAVES = 2  # for new observations, when no budget is set
_MOST_TRIES = 200  # rounds of draws in which to find enough that meet the constraints

ErrorsOf = Callable[[str, Array, float], ErrorPriors]
"""The priors of an output's errors, given its name, its observed places and its spread."""


def usual_members(problem: Problem) -> int:
    """Return the members of all the waves together, if no budget is set."""
    return int(np.clip(12 * len(problem.space.parameters), 300, 900))


@dataclass(frozen=True)
class EnsembleFit:
    members: Members
    prior: Space
    used: dict[str, Mask]
    """By output, the observations at which the simulator gives a value."""
    posterior: LinearPosterior

    def draws(self, job: Job, count: int, rng: np.random.Generator) -> Array:
        return _allowed(job.problem, lambda: self._values(self.posterior.draws(count, rng)), count)

    def _values(self, scores: Array) -> Array:
        return self.prior.quantiles(ndtr(scores))


def _allowed(problem: Problem, draw: Callable[[], Array], count: int) -> Array:
    """Keep drawing members until `count` meet the constraints at every observed setting."""
    kept: list[Array] = []
    for _ in range(_MOST_TRIES):
        theta = draw()
        allowed = problem.space.allows(at_settings(problem, theta)).reshape(len(theta), -1)
        kept.append(theta[allowed.all(1)])
        if sum(map(len, kept)) >= count:
            return np.vstack(kept)[:count]
    raise UqflowError("The observations call for inputs that break the `constraints`.")


def fit_ensemble(job: Job, members: Members, errors_of: ErrorsOf) -> EnsembleFit:
    if len(members) < FEWEST_MEMBERS:
        raise UqflowError(
            f"An ensemble needs {FEWEST_MEMBERS} members that succeed, and has {len(members)}."
        )
    readings, columns, weights, used = [], [], [], {}
    for name, observed in job.problem.observations.items():
        used[name] = given = np.asarray(np.isfinite(members.simulated[name]).all(0))
        if not given.any():
            raise UqflowError(f"The simulator gives no value of {name} where it was observed.")
        y = members.simulated[name][:, given]
        spread = (
            float(y[: max(FEWEST_MEMBERS, np.sum(members.waves == members.waves[0]))].std()) or 1.0
        )
        places = np.hstack([observed.controls, observed.coords])[given]
        priors = errors_of(name, places, spread)
        readings.append(Readings(observed.values[given], observed.sd[given], places, priors))
        columns.append(y)
        weights.append(
            np.maximum(np.nan_to_num(observed.sd[given], nan=spread / 10), 1e-9 * spread)
        )
    prior, waves = prior_of(job.problem), members.waves.copy()
    # A last wave that failures left small cannot judge a fit, so it joins the one before.
    waves[waves > waves[-FEWEST_MEMBERS]] = waves[-FEWEST_MEMBERS]
    scores = prior.marginal_scores(members.theta)
    model = linearise(scores, np.hstack(columns), waves, np.concatenate(weights))
    factor = None if prior.correlation is None else prior.factor
    posterior = LinearPosterior(model, factor, readings, job.rng("errors", len(members)))
    return EnsembleFit(members, prior, used, posterior)


def observed_state(problem: Problem) -> Array:
    """Return a digest of the observations, as a number that a wave's notes can hold."""
    seen = [part.tolist() for rows in problem.observations.values() for part in vars(rows).values()]
    return np.array(int(digest(seen)[:12], 16), float)


def next_wave(job: Job, room: int, errors_of: ErrorsOf, *, planned: bool) -> Wave | None:
    """Return a wave of at most `room` runs. A `planned` room is all spent, in `WAVES` waves.

    Otherwise the stage makes its usual runs, and two more waves whenever the observations change.
    """
    problem, rng = job.problem, job.rng("wave", len(job.notes))
    each, state = len(observed_settings(problem)), observed_state(problem)
    left, members = room // each, members_of(job)
    whole = left + job.own.size // each if planned else usual_members(problem)
    count = max(FEWEST_MEMBERS, whole // WAVES)
    if not planned:
        since = sum(bool(notes.get("observed") == state) for notes in job.notes)
        if len(job.notes) >= WAVES and since >= _UPDATE_WAVES and len(members) >= FEWEST_MEMBERS:
            return None
    if left < 1.5 * count:  # the last wave takes what a further one could not use
        count = left
    if count < FEWEST_MEMBERS // 2:
        return None
    job.progress(f"wave {len(job.notes) + 1}", job.own.size, job.own.size + room)
    if len(members) < FEWEST_MEMBERS:
        prior = prior_of(problem)
        theta = _allowed(
            problem, lambda: prior.from_scores(rng.standard_normal((count, len(prior)))), count
        )
    else:
        theta = fit_ensemble(job, members, errors_of).draws(job, count, rng)
    return Wave(at_settings(problem, theta), {"observed": state})
