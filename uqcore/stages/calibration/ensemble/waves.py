"""The waves of an ensemble calibration."""

from collections.abc import Callable

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import UqflowError
from uqcore.settings import digest
from uqcore.stages.calibration.ensemble.fitting import FEWEST_MEMBERS, EnsembleFit, fit_ensemble
from uqcore.stages.calibration.ensemble.members import (
    at_settings,
    members_of,
    observed_settings,
)
from uqcore.stages.calibration.priors import ErrorsOf
from uqcore.stages.job import Job, Wave
from uqcore.stages.observing.observed import prior_of
from uqcore.stages.problem import Problem

WAVES = 6
_UPDATE_WAVES = 2  # for new observations, when no budget is set
_MOST_TRIES = 200  # rounds of draws in which to find enough that meet the constraints


def usual_members(problem: Problem) -> int:
    """Return the members of all the waves together, if no budget is set."""
    return int(np.clip(12 * len(problem.space.parameters), 300, 900))


def posterior_draws(job: Job, fit: EnsembleFit, count: int, rng: np.random.Generator) -> Array:
    def draw() -> Array:
        return fit.features.theta(fit.posterior.boxed_draws(count, fit.features.boxed, rng))

    return _allowed(job.problem, draw, count)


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


def observed_state(problem: Problem) -> Array:
    """Return a digest of the observations, as a number that a wave's notes can hold."""
    seen = [part for rows in problem.observations.values() for part in rows.facts()]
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
        theta = posterior_draws(job, fit_ensemble(job, members, errors_of), count, rng)
    return Wave(at_settings(problem, theta), {"observed": state})
