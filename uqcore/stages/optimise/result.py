"""The stored result of `optimise`."""

from enum import StrEnum

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.objectives import Emulated, Objective, Optimum
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.arrays import Array, Indices, Mask
from uqcore.stages.base import Job, Labels, labels
from uqcore.stages.optimise.searches import Seeker
from uqcore.stages.result import Group, over, tree
from uqcore.stages.shared.randomness import repeats_are_wasted

_ENDS = (0.025, 0.975)
_STEPS = 61
_SLICES = 9


class Goal(StrEnum):
    MINIMUM = "minimum"
    MAXIMUM = "maximum"


class BestInputs(Group):
    """The root. Ends are those of 95% intervals; only a deterministic study has a best run."""

    input: Labels = over("input")
    location: Array = over("input")
    location_low: Array = over("input")
    location_high: Array = over("input")
    location_draws: Array = over("draw", "input")
    value: float = over()
    value_low: float = over()
    value_high: float = over()
    regret: float = over()
    best_run_location: Array | None = over("input", optional=True)
    best_run_value: float | None = over(optional=True)
    output: str
    subject: str
    goal: Goal
    added: int
    batches: int
    spread: float
    failures: bool

    @property
    def of_statistic(self) -> bool:
        """Whether it is a statistic of a random output that was optimised."""
        return self.subject != self.output


class SearchPath(Group):
    """`progress`: each run's result, and whether the search chose it."""

    run: Indices = over("run")
    result: Array = over("run")
    own: Mask = over("run")


class Slices(Group):
    """`slices`: the objective along each of some inputs, through the optimum."""

    column: Indices = over("column")
    at: Array = over("column", "step")
    mean: Array = over("column", "step")
    low: Array = over("column", "step")
    high: Array = over("column", "step")


def describe_optimum(
    job: Job,
    seeker: Seeker,
    objective: Objective,
    domain: Domain,
    optimum: Optimum,
) -> xr.DataTree:
    """Return the optimum in the output's own sign, the runs' progress, and slices through it."""
    space, ok, name, sign = job.problem.space, job.ok, seeker.output, seeker.sign
    low, high = np.quantile(optimum.places, _ENDS, axis=0, method="nearest")
    value, same = sign * optimum.value, (ok.x == optimum.x).all(1)
    if isinstance(objective, Emulated) and not objective.emulator.noise_variance and same.any():
        value = ok.y(name)[same][:1]
    value_low, value_high = np.quantile(value, _ENDS)
    inside, best = np.flatnonzero(domain.holds(ok.x)), None
    if repeats_are_wasted(job.problem) and inside.size:
        best = inside[np.argmin(sign * ok.y(name)[inside])]
    root = BestInputs(
        input=labels(space.names),
        location=optimum.x,
        location_low=np.minimum(low, optimum.x),
        location_high=np.maximum(high, optimum.x),
        location_draws=optimum.places,
        value=value.mean(),
        value_low=value_low,
        value_high=value_high,
        regret=float(np.quantile(optimum.value - optimum.lowest, 0.95)),
        best_run_location=None if best is None else ok.x[best],
        best_run_value=None if best is None else ok.y(name)[best],
        output=name,
        subject=seeker.subject,
        goal=Goal.MINIMUM if sign > 0 else Goal.MAXIMUM,
        added=job.own.size,
        batches=len(job.notes),
        spread=float(objective.moments(ok.x[:500])[0].std()) if np.ptp(ok.y(name)) else 0.0,
        failures=bool(domain.failures.regions),
    )
    own = job.runs["run_stage"].values == job.name
    path = SearchPath(run=job.runs["run"].values, result=job.y(name), own=own)
    return tree(root, progress=path, slices=_slices(sign, objective, domain, optimum))


def _slices(sign: float, objective: Objective, domain: Domain, optimum: Optimum) -> Slices:
    """Move one input at a time from the optimum, for those that change the objective most."""
    d = len(optimum.x)
    grid = domain.points(np.tile(np.linspace(0, 1, _STEPS)[:, None], d))
    x = np.tile(optimum.x, (d, _STEPS, 1))
    x[np.arange(d), :, np.arange(d)] = grid.T
    coarse = objective.moments(x[:, ::10].reshape(-1, d))[0].reshape(d, -1)
    shown = np.sort(np.argsort(-np.ptp(coarse, axis=1))[:_SLICES])
    draws = np.array([sign * objective.draws(x[k]) for k in shown])
    low, high = np.quantile(draws, _ENDS, axis=1)
    return Slices(column=shown, at=grid.T[shown], mean=draws.mean(1), low=low, high=high)
