"""How well a cheaper level stands in for the last, and how many runs of the last it saved."""

from dataclasses import replace

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.base import ScalarEmulator
from uqcore.emulators.fidelity.emulator import LevelEmulator
from uqcore.space_filling import farthest
from uqcore.stages.emulator.stage import FEWEST_RUNS, Values, fit_number
from uqcore.stages.fidelity.result import LevelPairs
from uqcore.stages.job import Job, Mesh

_GROWTH = 1.4  # of the runs, from one point of the learning curve to the next
_PROBES = 1000


def compared(ok: Job, name: str) -> LevelPairs | None:
    """Compare an output's last level with the one below. An array is judged by its mean."""

    def values(at: Job) -> Array:
        return np.nanmean(at.y(name).reshape(at.size, at.problem.outputs[name].size), axis=1)

    ok = replace(ok, mesh=Mesh.FINEST)
    if ok.size < FEWEST_RUNS or not np.ptp(y := values(ok)):
        return None
    if not isinstance(emulator := fit_number(ok, name, values), LevelEmulator):
        return None
    probes = ok.problem.space.sample(_PROBES, rng=ok.rng("probes"))
    error, stand_in = _error(emulator, probes), _richest_related(ok, emulator)
    equal, at_least = _runs_alone(stand_in, name, values, probes, error)
    return LevelPairs(
        costly=y,
        cheap=emulator.below.mean(ok.x),
        trust=emulator.trust,
        error=error,
        runs_alone=equal,
        at_least=at_least,
    )


def _error(emulator: ScalarEmulator, probes: Array) -> float:
    """Return the error that an emulator expects, as a share of the output's spread."""
    p = emulator.predict(probes)
    if not np.ptp(p.mean):  # its runs all lie on a plateau, so it has seen none of the spread
        return 1.0
    return float(np.sqrt(p.variance.mean() / (p.mean.var() + p.variance.mean())))


def _richest_related(ok: Job, emulator: ScalarEmulator) -> Job:
    """Return the runs of the level that has most, among those that the last one follows."""
    cheaper = [at.ok for at in ok.levels[:-1] if at.ok.size >= FEWEST_RUNS]
    related = [ok]
    while cheaper and isinstance(emulator, LevelEmulator) and emulator.trust:
        related.append(cheaper.pop())
        emulator = emulator.below
    return replace(max(related, key=lambda at: at.size), cheaper_runs=(), nearby=())


def _runs_alone(
    level: Job, name: str, values: Values, probes: Array, error: float
) -> tuple[int, bool]:
    """Return how many runs of one level reach an error, and whether that is only a lower bound.

    A cheap level stands in for the last, as the two are about as hard to learn.
    """
    u = level.problem.space.to_unit(level.x)
    order, count, before = farthest(u, len(u), u[:0]), min(len(u), FEWEST_RUNS + 1), (0, 0.0)
    while (reached := _error(fit_number(level.where(order[:count]), name, values), probes)) > error:
        if count == len(u):
            return count, True
        before, count = (count, reached), min(len(u), int(np.ceil(count * _GROWTH)))
    if not (before[0] and reached):
        return count, False
    # Between two points of the curve, the error is a power of the runs.
    ends = np.log([(reached, count), before[::-1]])
    return round(float(np.exp(np.interp(np.log(error), *ends.T)))), False
