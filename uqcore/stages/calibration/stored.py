"""What is done with a stored calibration: predicting from it, and comparing an update with it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import xarray as xr

from uqcore.arrays import Array, Indices, Mask, blocks
from uqcore.emulators.base import Emulator
from uqcore.inference.calibration.discrepancy import Errors
from uqcore.inference.calibration.fit_checks import surprise
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.real_system import (
    STATISTICS,
    forecast,
    replicas,
    simulated,
    spaced,
)
from uqcore.inference.calibration.sites import single_sites
from uqcore.inference.observations.rows import Observed
from uqcore.inference.observations.scales import Scale
from uqcore.simulators.outputs import Output
from uqcore.stages.calibration.result import LearntInputs, News, ObservedOutput, Updates
from uqcore.stages.job import Job
from uqcore.stages.observing.comparing import Compared, code_of, compare
from uqcore.stages.observing.fits import OutputFit
from uqcore.stages.observing.observed import axis_names, prior_of
from uqcore.stages.observing.posteriors import stored_draws
from uqcore.stages.observing.stored_rows import StoredRows
from uqcore.stages.result import labels

_MOST_UPDATES, _MOST_NEW = 500, 300
_PREDICTING = 999  # draws: the most that each have a factorisation of their own


def restore(
    job: Job, result: xr.DataTree, name: str, fitted: Mapping[str, Emulator]
) -> tuple[Compared, Likelihood, Array, Errors]:
    """Return an output's likelihood for the observations that were used, and its draws."""
    node = ObservedOutput.read(result["outputs"][name])
    theta = stored_draws(result, prior_of(job.problem))
    compared = compare(job, name, fitted, node.kept(job.problem), node.scale)
    output = compared.likelihood(job.problem, job.rng("stored", name), around=theta)
    n, scores = len(theta), len(output.dof)
    same = node.inflation.shape[-1] == scores  # a refitted emulator may have other components
    errors = node.errors(node.inflation.reshape(n, scores) if same else np.ones((n, scores)))
    priors = replace(output.priors, kernel=node.kernel)
    return compared, replace(output, priors=priors), theta, errors


def grid_of(output: Output) -> Array:
    """Return the coordinates of an output's cells, as `(k, axes)`."""
    mesh = np.meshgrid(*(axis.grid for axis in output.axes.values()), indexing="ij")
    return np.reshape(mesh, (len(output.dims), output.size)).T


def predict_real(
    job: Job, result: xr.DataTree, fitted: Mapping[str, Emulator], controls: Array
) -> dict[str, dict[str, Array]]:
    """Return each output's statistics at these control settings, over its whole grid."""
    values, theta = {}, stored_draws(result, prior_of(job.problem))
    kept = spaced(len(theta), _PREDICTING)
    for name, spec in job.problem.outputs.items():
        known = name in result["outputs"].children
        stored = restore(job, result, name, fitted) if known else None
        scale = stored[0].scale if stored else Scale()
        code = code_of(job.problem, name, fitted[name]).near(theta)
        grid = grid_of(spec)
        table = np.empty((len(STATISTICS), len(controls) * spec.size))
        for part in blocks(table.shape[1], 1, elements=2000):
            point, cell = np.divmod(np.arange(part.start, part.stop), spec.size)
            at = controls[point], grid[cell]
            if stored:
                found = forecast(stored[1], theta[kept], stored[3][kept], *at).real
            else:
                found = simulated(code, theta[kept], code.cells(*at))
            table[:, part] = found.statistics(scale)
        values[name] = dict(zip(STATISTICS, table, strict=True))
    return values


def beyond_design(job: Job, result: xr.DataTree, emulator: Emulator, controls: Array) -> Mask:
    """Flag the control settings at which most of the posterior lies outside the design."""
    space, theta = job.problem.space, stored_draws(result, prior_of(job.problem))
    x, votes = np.empty((len(controls), len(space))), []
    for draw in theta[spaced(len(theta), 15)]:
        x[:, space.controls], x[:, space.parameters] = controls, draw
        votes.append(emulator.outside(x))
    return np.asarray(np.mean(votes, axis=0) > 0.5)


def history_of(job: Job, inputs: LearntInputs) -> xr.Dataset:
    """Return the medians and intervals of the earlier updates, and then of this one."""
    previous = job.previous
    history = Updates(
        input=inputs.input,
        median=inputs.median[None],
        low=inputs.low[None],
        high=inputs.high[None],
        observations=np.array([sum(len(o.values) for o in job.problem.observations.values())]),
        runs=np.array([job.ok.size]),
        time=labels([datetime.now(UTC).isoformat(timespec="seconds")]),
    ).dataset()
    if previous is not None and "history" in previous.children:
        earlier = previous["history"].to_dataset().load().sel(input=inputs.input)
        history = xr.concat([earlier.drop_attrs(), history], "update").tail(update=_MOST_UPDATES)
    return history


def news_of(job: Job, fitted: Mapping[str, Emulator]) -> dict[str, News]:
    """Judge the observations that are new by the previous posterior."""
    if (previous := job.previous) is None or "history" not in previous.children:
        return {}
    news = {}
    for name in job.problem.observations:
        node = previous["outputs"].children.get(name)
        if node is not None and OutputFit.read(node).axes == axis_names(job.problem, name):
            news[name] = _judge_news(job, previous, name, fitted)
    return {name: found for name, found in news.items() if found}


def _judge_news(
    job: Job, previous: xr.DataTree, name: str, fitted: Mapping[str, Emulator]
) -> News | None:
    rows, rng = job.problem.observations[name], job.rng("news", name)
    new = _new_rows(rows, StoredRows.read(previous["outputs"][name]))
    if not len(new):
        return None
    compared, output, theta, errors = restore(job, previous, name, fitted)
    rows = compared.scale.rows(rows.take(new))
    usable = replace(compared, rows=rows).is_given & (rows.side == 0)
    usable &= output.sites.estimated | ~np.isnan(rows.sd)
    if not len(new := rng.permutation(np.flatnonzero(usable))[:_MOST_NEW]):
        return None
    sites, kept = single_sites(rows.take(new)), spaced(len(theta), 200)
    drawn = replicas(output, theta[kept], errors[kept], sites, each=20, rng=rng)
    outside, p = surprise(drawn, sites.values)
    return {"count": len(new), "outside": outside, "p": p}


def _new_rows(rows: Observed, before: StoredRows) -> Indices:
    """Find the observations that the previous update did not have, in whatever order."""
    old = np.column_stack([before.observed, before.observed_at])
    left, new = Counter(map(tuple, old.tolist())), []
    for k, row in enumerate(np.column_stack([rows.values, rows.controls, rows.coords]).tolist()):
        left[tuple(row)] -= 1
        if left[tuple(row)] < 0:
            new.append(k)
    return np.array(new, int)
