"""What a stage does differently when the simulator is stochastic."""

import numpy as np

from uqcore.analysis.adaptive.candidates import is_exhausted
from uqcore.analysis.validation.failures import FailureModel, fit_failures
from uqcore.arrays import Array
from uqcore.emulators.gp.options import Noise
from uqcore.errors import SettingError
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem


def stand_in(problem: Problem) -> str:
    """Name the stage whose result analyses use in place of the simulator."""
    return "density" if problem.stochastic else "emulator"


def first_runs(problem: Problem) -> tuple[str, ...]:
    """Name the stages that a fit must ask for, since a stochastic study has no design unasked."""
    return ("design",) if problem.stochastic and problem.executable else ()


def require_stochastic(problem: Problem, key: str) -> None:
    if not problem.stochastic:
        raise SettingError(key, "this needs a random simulator. Set `stochastic: true`.")


def require_deterministic(problem: Problem, key: str, reason: str) -> None:
    if problem.stochastic:
        raise SettingError(key, reason)


def repeats_are_wasted(problem: Problem) -> bool:
    """Say whether a second run at a point would only give the first one's result again."""
    return not problem.stochastic


def settled_points(job: Job) -> Array:
    """Return the points at which another run would teach nothing."""
    seen, asked = job.x, job.asked
    every = np.vstack([seen, asked[(asked != seen).any(1)]])
    return every if repeats_are_wasted(job.problem) else seen[:0]


def knows_all(ok: Job) -> bool:
    """Say whether every point has one result, so that an emulator only looks results up."""
    x = settled_points(ok)
    return 0 < len(x) == len(np.unique(x, axis=0)) and is_exhausted(ok.problem.space, x)


def noise_setting(ok: Job, asked: Noise) -> Noise:
    """Settle an emulator's `noise: auto` where the study itself says what it must be."""
    if asked != "auto":
        return asked
    if ok.problem.stochastic:
        return True
    return False if knows_all(ok) else asked


def failure_model(job: Job) -> FailureModel:
    """Return the probability of failure that a job's runs imply, for a stage that proposes."""
    job, repeatable = job.with_alike, repeats_are_wasted(job.problem)
    return fit_failures(job.problem.space, job.x, ~job.succeeded, repeatable=repeatable)
