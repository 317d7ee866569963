"""Plain Monte Carlo: the runs that stand for a sample of the inputs, and what they show."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from uqcore.analysis.uncertainty import unknowns
from uqcore.analysis.uncertainty.integration import REPLICATES
from uqcore.analysis.uncertainty.monte_carlo import paired_statistics, sample_statistics
from uqcore.arrays import Array, Indices
from uqcore.errors import UqflowError
from uqcore.stages.averaging.outputs import DRAWS, AnalysedOutput
from uqcore.stages.averaging.scenarios import scenarios_of
from uqcore.stages.calibration.real import RealOutput
from uqcore.stages.job import Job
from uqcore.stages.randomness import repeats_are_wasted
from uqcore.stages.uncertainty.result import THRESHOLD, Distribution
from uqcore.stages.uncertainty.sample_ends import with_sample_ends
from uqcore.stages.uncertainty.statistics import (
    OutputStatistics,
    Statistics,
    add_densities,
    differences,
    estimate_of,
)

FEWEST_RUNS = 16


def rows_of(job: Job, x: Array) -> Indices:
    """Return the run at each point, as far as they have been made.

    A deterministic simulator is run once at a point that comes up again, or that another stage has
    run. The stage's own runs are matched by their order, as a template may have rounded them.
    """
    is_own = job.runs["run_stage"].values == job.name
    own = np.flatnonzero(is_own)
    if not repeats_are_wasted(job.problem):
        return own[: len(x)]
    points, made = list(map(tuple, x.tolist())), list(map(tuple, job.x.tolist()))
    exact = {point: row for row, point in enumerate(made)}
    new = [p for p in dict.fromkeys(points) if p not in exact or is_own[exact[p]]]
    rows = dict(zip(new, own.tolist(), strict=False)) | exact
    found = [rows.get(point, -1) for point in points]
    return np.array(found[: [*found, -1].index(-1)], int)


def require_enough(samples: Sequence[Job]) -> None:
    if (fewest := min(sample.ok.size for sample in samples)) < FEWEST_RUNS:
        raise UqflowError(
            f"Monte Carlo needs at least {FEWEST_RUNS} successful runs, and has {fewest}."
        )


def statistics_of_runs(
    output: AnalysedOutput,
    samples: Sequence[Job],
    levels: Sequence[float],
    limits: Sequence[float],
    rng: np.random.Generator,
    real: RealOutput | None,
    *,
    calibrated: bool,
) -> list[OutputStatistics]:
    """Describe an output in each scenario's runs, which differ only in their controls."""
    values = [sample.y(output.name).reshape(sample.size, -1) for sample in samples]
    if real:
        z, runs = rng.standard_normal(samples[0].size), zip(samples, values, strict=True)
        values = [real.values(real.of_runs(sample.x, y), z) for sample, y in runs]
    by_case, done = [], []
    scenarios = scenarios_of(samples[0].problem).values()
    for sample, every, settings in zip(samples, values, scenarios, strict=True):
        y = every[sample.succeeded]
        plain = sample_statistics(y, levels, limits)
        found = _widened(output, y, sample.size - len(y), levels, limits)
        if not calibrated:
            x = sample.ok.x
            response = partial(_linear_response, x, y)
            space = sample.problem.space.at(settings)
            found |= with_sample_ends(found, space, x, response, levels, limits, output.valid)
        done.append((plain, found))
        if sample.problem.scenarios:
            found |= differences(paired_statistics(every, values[0], limits), done[-1], done[0])
        batches = y[: len(y) - len(y) % REPLICATES, 0].reshape(REPLICATES, -1)
        drawn = np.repeat(batches[:1], DRAWS, axis=0)
        by_case.append(OutputStatistics(output, found, batches, drawn, {THRESHOLD: limits}))
    add_densities(by_case, rng)
    return by_case


def _linear_response(x: Array, y: Array, moved: Array) -> Callable[[slice], Array]:
    """Return the runs as they would be at moved inputs, going by their slopes in those."""
    step = (moved - x)[:, columns := (moved != x).any(0)]

    def cells(some: slice) -> Array:
        known = np.nan_to_num(y[:, some] - y[:1, some])
        return y[:, some] + step @ np.linalg.lstsq((x - x.mean(0))[:, columns], known)[0]

    return cells


def _widened(
    output: AnalysedOutput, y: Array, failed: int, levels: Sequence[float], limits: Sequence[float]
) -> Statistics:
    found, valid = sample_statistics(y, levels, limits, failed=failed), output.valid
    found[Distribution.quantile.name] = estimate_of(found, Distribution.quantile).map(
        lambda q: q.clip(*valid)
    )
    if failed:
        mean, sd = estimate_of(found, Distribution.mean), estimate_of(found, Distribution.sd)
        every = np.vstack([y, np.tile(mean.value, (failed, 1))])
        unknown, ends = np.repeat([0.0, 1.0], [len(y), failed]), unknowns.plausible(y, valid)
        bounded = unknowns.bounded_moments(mean, sd, every, unknown, ends)
        found[Distribution.mean.name], found[Distribution.sd.name] = bounded
    return found
