"""The stored result of `optimise`."""

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.objectives import Emulated, Objective, Optimum
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.stages.base import Job, labels

_ENDS = (0.025, 0.975)
_STEPS = 61
_SLICES = 9


def describe_optimum(
    job: Job, name: str, sign: float, objective: Objective, domain: Domain, optimum: Optimum
) -> xr.DataTree:
    """Return the optimum in the output's own sign, the runs' progress, and slices through it."""
    space, ok = job.problem.space, job.ok
    low, high = np.quantile(optimum.places, _ENDS, axis=0, method="nearest")
    value, same = sign * optimum.value, (ok.x == optimum.x).all(1)
    if isinstance(objective, Emulated) and not objective.emulator.noise_variance and same.any():
        value = ok.y(name)[same][:1]
    value_low, value_high = np.quantile(value, _ENDS)
    variables = {
        "location": ("input", optimum.x),
        "location_low": ("input", np.minimum(low, optimum.x)),
        "location_high": ("input", np.maximum(high, optimum.x)),
        "location_draws": (("draw", "input"), optimum.places),
        "value": value.mean(),
        "value_low": value_low,
        "value_high": value_high,
        "regret": np.quantile(optimum.value - optimum.lowest, 0.95),
    }
    inside = np.flatnonzero(domain.holds(ok.x))
    if not job.problem.stochastic and inside.size:
        best = inside[np.argmin(sign * ok.y(name)[inside])]
        variables |= {
            "best_run_location": ("input", ok.x[best]),
            "best_run_value": ok.y(name)[best],
        }
    attrs = {
        "output": name,
        "goal": "minimum" if sign > 0 else "maximum",
        "added": job.own.size,
        "batches": len(job.notes),
        "spread": float(objective.moments(ok.x[:500])[0].std()) if np.ptp(ok.y(name)) else 0.0,
        "failures": bool(domain.failures.regions),
    }
    progress = xr.Dataset(
        {"result": ("run", job.y(name)), "own": ("run", job.runs["run_stage"].values == job.name)},
        {"run": job.runs["run"].values},
    )
    root = xr.Dataset(variables, {"input": labels(space.names)}, attrs)
    slices = _slices(sign, objective, domain, optimum)
    return xr.DataTree.from_dict({"/": root, "progress": progress, "slices": slices})


def _slices(sign: float, objective: Objective, domain: Domain, optimum: Optimum) -> xr.Dataset:
    """Move one input at a time from the optimum, for those that change the objective most."""
    d = len(optimum.x)
    grid = domain.points(np.tile(np.linspace(0, 1, _STEPS)[:, None], d))
    x = np.tile(optimum.x, (d, _STEPS, 1))
    x[np.arange(d), :, np.arange(d)] = grid.T
    coarse = objective.moments(x[:, ::10].reshape(-1, d))[0].reshape(d, -1)
    shown = np.sort(np.argsort(-np.ptp(coarse, axis=1))[:_SLICES])
    draws = np.array([sign * objective.draws(x[k]) for k in shown])
    low, high = np.quantile(draws, _ENDS, axis=1)
    curves = {"at": grid.T[shown], "mean": draws.mean(1), "low": low, "high": high}
    return xr.Dataset({k: (("column", "step"), v) for k, v in curves.items()}, {"column": shown})
