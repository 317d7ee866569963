"""The data sets of an ABC study, read back from its runs and the notes of its waves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

import numpy as np
from scipy import stats

from uqcore.arrays import Array, Indices
from uqcore.errors import SettingError
from uqcore.inference.abc.data_sets import DataSets, Generation, all_finite
from uqcore.inference.abc.proposals import Kernels
from uqcore.inference.abc.weights import Norm, distances
from uqcore.sampling.populations import Coordinates
from uqcore.simulators.python.functions import UserFunction
from uqcore.stages.abc.experiments import Experiment, Measurements
from uqcore.stages.job import Job
from uqcore.stages.nearby import CARRIED
from uqcore.stages.problem import Problem

_KERNEL_FIELDS = [field.name for field in fields(Kernels)]


@dataclass(frozen=True)
class Metric:
    """The distance of summaries from the observed ones."""

    observed: Array
    scales: Array
    kind: Norm | UserFunction

    def __call__(self, summaries: Array) -> Array:
        """Return `(data sets,)` distances, infinite for a failed data set."""
        distance, ok = np.full(len(summaries), np.inf), all_finite(summaries)
        if not isinstance(self.kind, UserFunction):
            distance[ok] = distances((summaries[ok] - self.observed) / self.scales, self.kind)
            return distance
        try:
            found = [self.kind(row, self.observed.copy()) for row in summaries[ok]]
            distance[ok] = np.reshape(found, len(found))
        except Exception as error:
            raise SettingError(
                "abc.distance",
                f"{self.kind} must take the simulated and the observed summaries "
                f"and return one number. It gave {type(error).__name__}: {error}",
            ) from error
        if (distance < 0).any():
            raise SettingError("abc.distance", f"{self.kind} returned a negative number")
        return np.where(np.isnan(distance), np.inf, distance)


def coordinates_of(problem: Problem) -> Coordinates:
    return Coordinates(problem.space.subset(problem.space.parameters))


def wave_notes(experiment: Experiment, v: Array, kernels: Kernels | None) -> dict[str, Array]:
    """Return what `read_data_sets` needs to know of a wave."""
    return {"v": v, "settings": experiment.settings} | (vars(kernels) if kernels else {})


def read_data_sets(
    job: Job, experiment: Experiment, summarise: Callable[[Measurements], Array]
) -> DataSets:
    """Return the runs of other stages that can serve as data sets, then this stage's own.

    A wave made for other control settings or another number of replicates is passed over.
    """
    coordinates, batches = coordinates_of(job.problem), []

    def summarised(runs: Indices, *key: str | int) -> Array:
        return summarise(experiment.measure(job, runs, job.rng("measurement", *key)))

    for stage, rows, v, from_prior in _foreign(job, experiment, coordinates):
        batches.append(Generation(v, summarised(rows[:, None], stage), weighable=from_prior))
    own, wave_of = job.runs["run_stage"].values == job.name, job.runs["run_wave"].values
    for wave, notes in enumerate(job.notes):
        if not np.array_equal(notes["settings"], experiment.settings):
            continue
        rows = np.flatnonzero(own & (wave_of == wave))
        if len(rows) != len(notes["v"]) * experiment.cost:
            rows = _aligned(job, rows, experiment.points(coordinates.physical(notes["v"])))
        runs = rows.reshape(-1, experiment.cost)
        whole = (runs >= 0).all(1)
        kernels = Kernels(*(notes[key] for key in _KERNEL_FIELDS)) if "roots" in notes else None
        if whole.any():
            values = summarised(runs[whole], wave)
            batches.append(
                Generation(notes["v"][whole], values, kernels, "chosen" not in notes, notes)
            )
    return DataSets(coordinates, batches)


def _aligned(job: Job, rows: Indices, planned: Array) -> Indices:
    """Return the run of each planned point, or -1 where a lowered budget withdrew it."""
    x, found, used = job.x[rows], np.full(len(planned), -1), 0
    slack = 1e-4 * np.ptp(planned, axis=0)
    for place, point in enumerate(planned):
        if used < len(rows) and (np.abs(x[used] - point) <= slack).all():
            found[place], used = rows[used], used + 1
    return found


def _foreign(
    job: Job, experiment: Experiment, coordinates: Coordinates
) -> Iterator[tuple[str, Indices, Array, bool]]:
    """Yield each other stage's runs, and whether they look like draws from the prior."""
    problem, stage_of = job.problem, job.runs["run_stage"].values
    if experiment.cost > 1 or problem.space.controls:
        return
    for stage in dict.fromkeys(stage_of[stage_of != job.name].tolist()):
        rows = np.flatnonzero(stage_of == stage)
        x = job.x[rows]
        u = problem.space.to_unit(x)
        for i, item in enumerate(problem.space.inputs):
            if item.discrete:  # anywhere within its step
                step = item.mass(x[:, i])
                u[:, i] += step * (job.rng("step", stage, i).random(len(x)) - 0.5)
        aimed = stage in CARRIED or (stage in problem.stages and problem.stages[stage].adaptive)
        uniform = stats.kstest(u, "uniform").pvalue.min() > 1e-4 / u.shape[1]
        inside = (np.abs(u - 0.5) < 0.5).all(1)
        if inside.any():
            yield stage, rows[inside], coordinates.from_unit(u[inside]), bool(uniform and not aimed)
