"""The candidates where no file lists them, and the errors of those that state none."""

from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from uqcore.arrays import Array
from uqcore.inference.experiments.plan import Plan, planned
from uqcore.inference.observations.rows import Observed
from uqcore.inference.observations.scales import Scale
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.job import Job
from uqcore.stages.observing.fits import Scaled
from uqcore.stages.observing.observed import axis_names, axis_values, extent
from uqcore.stages.problem import Problem
from uqcore.wording import amount, number

MOST_READINGS = 2000
_SEARCHED = 400  # places in all, which take a few seconds
_ALONG_CONTROL = 41  # values, a fortieth of the range apart
_LEAST_KNEE = 1e-3  # of a typical reading: a purely relative error is taken to stop there


def searched(plan: Plan, problem: Problem, outputs: list[str], where_run: bool) -> Plan:
    """Add a grid over each output's controls and coordinates. `where_run` keeps the controls to
    the settings of the observations and the target."""
    space, rows, candidate, count = problem.space.subset(problem.space.controls), {}, {}, 0
    for name in outputs:
        axes = [np.sort(grid)[:, None] for grid in problem.outputs[name].grids.values()]
        if where_run:
            made = [*problem.observations.values(), *filter(None, [plan.at])]
            axes.insert(0, np.unique(np.vstack([each.controls for each in made]), axis=0))
        else:
            low, high = space.probabilities(extent(problem, name)[:, : len(space)])
            values = space.quantiles(np.linspace(low, high, _ALONG_CONTROL))
            axes = [*(np.unique(column)[:, None] for column in values.T), *axes]
        places = _grid(axes, max(_SEARCHED // len(outputs), 1))
        controls, coords = np.hsplit(places, [len(space)])
        rows[name] = planned(controls, coords).take(space.allows(controls))
        candidate[name] = count + np.arange(len(rows[name]))
        count += len(rows[name])
    return replace(plan, rows=rows, candidate=candidate, names=[""] * count)


def _grid(axes: list[Array], most: int) -> Array:
    """Thin the longest axes evenly, with their ends, until at most so many places are left."""
    counts = [min(len(axis), most) for axis in axes]
    while prod(counts) > most and max(counts) > 2:
        counts[np.argmax(counts)] -= 1
    kept = [
        a[np.linspace(0, len(a) - 1, n).round().astype(int)]
        for a, n in zip(axes, counts, strict=True)
    ]
    if prod(counts) > most:  # so many axes that only some of the corners can be tried
        picks = np.random.default_rng(0).integers(counts, size=(most, len(counts)))
        return np.unique(
            np.hstack([a[pick] for a, pick in zip(kept, picks.T, strict=True)]), axis=0
        )
    return np.array([np.concatenate([np.zeros(0), *place]) for place in product(*kept)])


def with_errors(job: Job, plan: Plan) -> Plan:
    """Give a reading with no sd the typical error of its output's observations."""
    rows = dict(plan.rows)
    for name, own in plan.rows.items():
        if (unstated := np.isnan(own.sd)).any():
            share, sd = _typical_error(job, name)
            rows[name] = replace(
                own,
                relative=np.where(unstated, share, own.relative),
                sd=np.where(unstated, sd, own.sd),
            )
    return replace(plan, rows=rows)


def _typical_error(job: Job, name: str) -> tuple[float, float]:
    seen = job.problem.observations[name]
    if len(seen := seen.take(~np.isnan(seen.sd))):
        fixed = (seen.sd - seen.relative * abs(seen.values)).clip(0)
        return float(np.median(seen.relative)), float(np.median(fixed))
    node = job.results[Calibration.name]["outputs"][name]
    size, knee = float(np.median(node.dataset["noise_sd"])), Scaled.read(node).knee
    return (0.0, size) if knee is None else (size, size * knee)


def in_errors(rows: Observed, values: Array) -> Array:
    """Return `(copies, n, k)` true values as `(copies, k, n)`, on scales where the errors are 1.

    A place where the simulator gives no value tells nothing.
    """
    signal = np.nan_to_num(values).swapaxes(1, 2).copy()
    for k, (share, sd) in enumerate(zip(rows.relative, rows.sd, strict=True)):
        if share:
            knee = max(sd / share, _LEAST_KNEE * np.median(abs(signal[:, k]))) or 1.0
            signal[:, k] = Scale(knee)(signal[:, k])
        signal[:, k] /= share or sd
    return signal


def place_words(problem: Problem, name: str, place: Array, axes: list[int] | None = None) -> str:
    """Return a place as in `head at rate 2,500 m^3/d, well MW-3`, along all axes or some."""
    names, words, controls = axis_names(problem, name), [], problem.space.controls
    for k in range(len(names)) if axes is None else axes:
        if k >= len(controls):
            words.append(f"{names[k]} {problem.outputs[name].axes[names[k]].worded(place[k])}")
        elif (item := problem.space.inputs[controls[k]]).levels:
            words.append(f"{names[k]} {axis_values(problem, name, k, place[[k]])[0]}")
        else:
            words.append(f"{names[k]} {amount(number(place[k], abs(place[k]) / 100), item.unit)}")
    return f"{name} at {', '.join(words)}" if words else name
