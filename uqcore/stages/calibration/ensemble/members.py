"""An ensemble's members: values of the unknowns, each run at every observed setting."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.inference.ensemble.wild import are_wild
from uqcore.inference.observations.rows import Observed
from uqcore.stages.job import Job
from uqcore.stages.observing.observed import cells_of
from uqcore.stages.problem import Problem


def observed_settings(problem: Problem) -> Array:
    """Return the different `(s, c)` settings of the controls at which something was observed."""
    return np.unique(np.vstack([rows.controls for rows in problem.observations.values()]), axis=0)


def _nearest_setting(controls: Array, settings: Array) -> Indices:
    """Return which of the settings each row has, or -1. A template may have rounded a control."""
    sizes = np.maximum(abs(settings).max(0, initial=0), 1e-300)
    gaps = abs((controls[:, None] - settings) / sizes).max(2, initial=0)
    return np.where(gaps.min(1) < 1e-3, gaps.argmin(1), -1)


def at_settings(problem: Problem, theta: Array) -> Array:
    """Return the runs of `(n, p)` members, with each member's runs together."""
    space, settings = problem.space, observed_settings(problem)
    x = np.empty((len(theta), len(settings), len(space)))
    x[:, :, space.parameters], x[:, :, space.controls] = theta[:, None], settings
    return x.reshape(-1, len(space))


@dataclass(frozen=True)
class Members:
    """Those whose runs all succeeded and are sane, in the order of their waves."""

    theta: Array  # (n, p)
    waves: Indices  # (n,)
    rows: Indices  # (n, s), the positions of their runs in the job
    simulated: Mapping[str, Array]
    """By output, `(n, m)` values where it was observed. A column is NaN if it is never given."""
    failed: int
    wild: Indices
    """The first run of each member that was left out since its solver blew up."""

    def __len__(self) -> int:
        return len(self.theta)

    @property
    def latest(self) -> Mask:
        return self.waves == self.waves.max()


def members_of(job: Job) -> Members:
    """Gather the stage's own runs into members. Imported runs count as a wave before the first."""
    problem, space, x = job.problem, job.problem.space, job.x
    settings, stages = observed_settings(problem), job.runs["run_stage"].values
    waves = np.where(stages == job.name, job.runs["run_wave"].values, -1)
    setting = _nearest_setting(x[:, space.controls], settings)
    found: dict[tuple[int, bytes], dict[int, int]] = {}
    theta = x[:, space.parameters]
    for row in np.flatnonzero(np.isin(stages, (job.name, "import")) & (setting >= 0)):
        found.setdefault((waves[row], theta[row].tobytes()), {})[setting[row]] = int(row)
    whole = [
        [runs[s] for s in sorted(runs)] for runs in found.values() if len(runs) == len(settings)
    ]
    rows = np.reshape(whole, (-1, len(settings))).astype(int)
    worked = job.succeeded[rows].all(1)
    rows = rows[worked][np.argsort(waves[rows[worked, 0]], kind="stable")]
    simulated = {
        n: values_at(job, n, seen, rows, settings) for n, seen in problem.observations.items()
    }
    is_wild = _wild(problem, simulated, waves[rows[:, 0]])
    wild, rows = rows[is_wild, 0], rows[~is_wild]
    simulated = {name: y[~is_wild] for name, y in simulated.items()}
    return Members(
        theta[rows[:, 0]], waves[rows[:, 0]], rows, simulated, int(np.sum(~worked)), wild
    )


def _wild(problem: Problem, simulated: Mapping[str, Array], waves: Indices) -> Mask:
    is_wild = np.zeros(len(waves), bool)
    for name, y in simulated.items():
        given = np.isfinite(y).all(0)
        for own in (waves == wave for wave in np.unique(waves)):
            is_wild[own] |= are_wild(y[own][:, given], problem.observations[name].values[given])
    return is_wild


def values_at(job: Job, name: str, observed: Observed, rows: Indices, settings: Array) -> Array:
    """Return `(n, m)` values at some places, from the `(n, s)` runs of members at the settings."""
    y = job.y(name).reshape(job.size, job.problem.outputs[name].size)
    missing = np.asarray(np.isnan(y[rows.ravel()]).any(0))
    weights = cells_of(job.problem, name).weights(observed.coords, observed.spans, missing)
    values = np.empty((len(rows), len(observed.values)))
    for s, setting in enumerate(settings):
        here = np.flatnonzero((observed.controls == setting).all(1))
        values[:, here] = (weights[here] @ y[rows[:, s]].T).T
    return values
