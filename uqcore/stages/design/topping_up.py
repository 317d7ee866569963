"""Leaving out of a design what the runs of earlier questions already show."""

from dataclasses import replace

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.shortfall import still_needed
from uqcore.arrays import Array, Mask
from uqcore.designs import sobol
from uqcore.emulators.gp.scaling import logged
from uqcore.space_filling import farthest
from uqcore.stages.budget import Purpose, allowed
from uqcore.stages.fidelity.levels import positions
from uqcore.stages.job import Job, Wave
from uqcore.stages.nearby import EARLIER
from uqcore.stages.problem import Problem, Trait

_FEWEST_OWN = 2  # runs, so that one can be held out
_PROBES = 512  # over which a variance is averaged, which gives it to a few percent
_MOST_COMPARED = 1000  # points of a design or earlier runs, whose comparison costs their cube
_MUCH = 0.25  # of an input's probability, which is about where an emulator's reach ends
_BEYOND_CHANCE = 10  # n random runs leave out this over n of it once in 2,000 times


def may_be_topped_up(problem: Problem) -> bool:
    """A stage that takes the design for a sample of the inputs needs all of it."""
    is_sampled = any(stage.reads_a_sample(problem) for stage in problem.stages.values())
    return not (is_sampled or problem.having(Trait.NEEDS_PRIOR_DRAWS))


def with_narrow_imports_carried(job: Job) -> Job:
    """Imported runs that leave much of an input's range out cannot count one for one."""
    space, is_imported = job.problem.space, job.runs["run_stage"] == "import"
    if not is_imported.any():
        return job
    x, probes = job.x[is_imported.values], space.from_unit(sobol(_PROBES, len(space), rng=0))
    left_out = ((probes < x.min(0)) | (probes > x.max(0))).mean(0).max()
    if left_out < max(_MUCH, _BEYOND_CHANCE / len(x)):
        return job
    stages = job.runs["run_stage"].where(~is_imported, EARLIER)
    return replace(job, runs=job.runs.assign(run_stage=stages))


def topped_up(job: Job, wave: Wave) -> Wave:
    """Return the part of a fresh design that the study still lacks, at each level of fidelity."""
    levels = positions(job, wave)
    kept = np.ones(len(wave.x), bool)
    for position, level in enumerate(job.levels):
        if (rows := levels == position).any():
            points, inverse = np.unique(wave.x[rows], axis=0, return_inverse=True)
            kept[rows] = _lacking(level, points)[inverse]
    if job.cheaper_runs:  # with no runs for validation, it needs some of its own at the last level
        costly = np.flatnonzero(levels == len(job.costs) - 1)
        first = costly[np.argsort(~kept[costly], kind="stable")][: max(0, _FEWEST_OWN - job.size)]
        kept |= ~is_new(wave.x, wave.x[first[~kept[first]]])
    return Wave(wave.x[kept], wave.notes, None if wave.levels is None else levels[kept])


def _lacking(job: Job, fresh: Array) -> Mask:
    problem, space = job.problem, job.problem.space
    # Of a fresh study's runs for validation, a changed one makes one for each input itself.
    later = max(0, min(allowed(problem, Purpose.TEST) - len(space), len(fresh), _MOST_COMPARED))
    sample = space.from_unit(sobol(_PROBES + later, len(space), rng=0))
    logs = [j for j, item in enumerate(space.inputs) if item.logarithmic]
    ranges = np.sqrt(12) * logged(sample, logs).std(0) + 1e-300  # a uniform input's, from its sd
    categorical, earlier = [bool(item.levels) for item in space.inputs], job.x[job.carried]
    offsets = np.zeros((len(earlier), 0))
    if job.nearby and (problem.having(Trait.EMULATES) or problem.searching()):
        # Runs beyond the ranges may turn out not to help, and a density learns from none nearby.
        near = job.nearby[-1].where(job.nearby[-1].is_inside & (not problem.stochastic))
        offsets = np.vstack([np.zeros((len(earlier), len(near.held))), near.offsets])
        offsets /= offsets.max(0, initial=0) - offsets.min(0, initial=0) + 1e-300
        earlier = np.vstack([earlier, space.matrix(near.runs)])
        categorical += near.held.values()
    if not len(earlier):
        return np.ones(len(fresh), bool)

    def scaled(x: Array) -> Array:
        return np.pad(logged(x, logs) / ranges, [(0, 0), (0, offsets.shape[1])])

    others, kept = scaled(earlier), scaled(np.unique(job.x[~job.carried], axis=0))
    others[:, len(space) :] = offsets
    others, new = np.unique(others, axis=0), scaled(fresh)
    step = -(-max(len(new) + len(kept), len(others)) // _MOST_COMPARED)
    probes, is_coded = scaled(sample), np.array(categorical)
    rows = still_needed(new[::step], kept[::step], others[::step], probes, is_coded, later // step)
    if step > 1:  # every few points gave the share that is lacking
        rows = farthest(new, min(step * len(rows), len(new)), np.vstack([kept, others]))
    return np.isin(np.arange(len(fresh)), rows)
