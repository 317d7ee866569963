"""The `fidelity` section: how well cheaper levels stand in for the last, and what they saved."""

from dataclasses import replace

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.emulators.fidelity.emulator import LevelEmulator
from uqcore.errors import SettingError
from uqcore.space_filling import farthest
from uqcore.stages.base import Job, Problem, Stage, Trait
from uqcore.stages.emulator.stage import FEWEST_RUNS, Values, fit_number, require_runs
from uqcore.stages.fidelity.result import LevelPairs, LevelRuns
from uqcore.stages.fidelity.summary import summarise_levels
from uqcore.stages.randomness import require_deterministic
from uqcore.stages.result import tree
from uqcore.stages.summary import Summary

_MOST_OUTPUTS = 6
_GROWTH = 1.5  # of the runs, from one point of the learning curve to the next


class Levels(Stage):
    """What the cheaper levels of a `fidelity` input were worth. It makes no runs."""

    name = "fidelity"
    title = "Fidelity"
    usual = True
    traits = (Trait.ACCOMPANIES,)

    @classmethod
    def by_default(cls, problem: Problem) -> bool:
        return problem.space.fidelity is not None

    def check(self, problem: Problem) -> None:
        if not (fidelity := problem.space.fidelity):
            raise SettingError(self.name, "this needs an input with `fidelity`")
        require_deterministic(
            problem, f"inputs.{fidelity.name}", "this needs a deterministic simulator"
        )

    def compute(self, job: Job) -> xr.DataTree:
        root = LevelRuns(runs=np.array([at.size for at in job.levels]), cost=np.array(job.costs))
        if job.ok.size < FEWEST_RUNS or job.levels[-2].ok.size < FEWEST_RUNS:
            return tree(root)
        ok, names = require_runs(job), list(job.problem.outputs)[:_MOST_OUTPUTS]
        found = {name: _compared(ok, name) for name in names}
        groups = {name: each.dataset() for name, each in found.items() if each}
        return xr.DataTree.from_dict({"/": root.dataset(), **groups})

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_levels(result, problem)


def _compared(ok: Job, name: str) -> LevelPairs | None:
    """Compare an output's last level with the one below. An array is judged by its mean."""

    def values(at: Job) -> Array:
        return np.nanmean(at.y(name).reshape(at.size, -1), axis=1)

    y = values(ok)
    if not (np.ptp(y) and isinstance(emulator := fit_number(ok, name, values), LevelEmulator)):
        return None
    space = ok.problem.space
    p = emulator.predict(space.sample(1000, rng=ok.rng("probes")))
    error = float(np.sqrt(p.variance.mean() / (p.mean.var() + p.variance.mean())))
    equal, at_least = _runs_alone(ok.levels[-2].ok, name, values, error)
    return LevelPairs(
        costly=y,
        cheap=emulator.below.mean(ok.x),
        trust=emulator.trust,
        error=error,
        runs_alone=equal,
        at_least=at_least,
    )


def _runs_alone(cheap: Job, name: str, values: Values, error: float) -> tuple[int, bool]:
    """Return how many runs of one level reach an error, and whether that is only a lower bound.

    The level below stands in for the last, as the two are about as hard to learn.
    """
    space, alone = cheap.problem.space, replace(cheap, cheaper_runs=())
    u, probes = space.to_unit(cheap.x), space.sample(500, rng=cheap.rng("probes"))
    order, count = farthest(u, len(u), u[:0]), FEWEST_RUNS + 1
    while count < len(u):
        p = fit_number(alone.where(order[:count]), name, values).predict(probes)
        if p.variance.mean() <= error**2 * (p.mean.var() + p.variance.mean()):
            return count, False
        count = int(count * _GROWTH)
    return int(count / _GROWTH), True
