"""A design with levels of fidelity: a pilot, and then the runs that gain most for their cost."""

from collections.abc import Sequence

import numpy as np

from uqcore.analysis.adaptive.candidates import candidates
from uqcore.analysis.adaptive.lookahead import Acquisition, Lookahead
from uqcore.analysis.adaptive.refinement import ErrorMap
from uqcore.arrays import Array
from uqcore.stages.design.topping_up import may_be_topped_up
from uqcore.stages.emulator.stage import FEWEST_RUNS
from uqcore.stages.fidelity.levels import (
    FEWEST_COSTLY,
    MOST_OUTPUTS,
    Rungs,
    checks_of_wild_runs,
    nested,
    spread,
)
from uqcore.stages.job import Job, Wave
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import runs_seen

_PILOT = 0.12  # of the cost goes to the cheap levels on trust, and is lost if they are useless
_PILOT_PER_INPUT = 10  # runs at a cheap level, which is a usual design
_CANDIDATES = 500  # each pick costs the square of this, for each level and emulator


def spent(job: Job) -> float:
    return float(np.dot([level.size for level in job.levels], job.costs))


def pilot(job: Job, total: float) -> Wave | None:
    """Return what is missing of the fewest runs that show what each level is worth."""
    costs, most = np.array(job.costs), _PILOT_PER_INPUT * len(job.problem.space)
    costly = min(FEWEST_COSTLY, int(total / costs.sum()))
    each = min(_PILOT * total, total - costly * costs.sum()) / (len(costs) - 1)
    cheap = costly + (each / np.cumsum(costs[:-1])).astype(int)
    return _missing(job, [*np.minimum(cheap, max(most, costly)), costly])


def in_proportion(job: Job, earlier: Sequence[int], total: float) -> Wave | None:
    """Return a whole design that shares its cost among the levels as some `earlier` runs did."""
    counts = np.maximum(earlier, FEWEST_COSTLY)
    counts = np.maximum.accumulate(counts[::-1])[::-1] * 1.0
    return _missing(job, (counts * total / (counts @ job.costs) + 1e-9).astype(int).tolist())


def _missing(job: Job, counts: Sequence[int]) -> Wave | None:
    wanted = np.subtract(counts, [level.size for level in job.levels]).clip(0)
    return nested(job, spread(job, wanted.max()), wanted.tolist()) if wanted.any() else None


def next_runs(job: Job, total: float) -> Wave | None:
    """Return the next wave of a design whose cost is to be `total` runs at the last level.

    The first after the pilot takes half of what is left, as three costly runs show little.
    """
    if may_be_topped_up(job.problem) and (wave := checks_of_wild_runs(job)):  # which is no sample
        return wave
    if (left := total - spent(job)) < 1 - 1e-9:
        return None
    if wave := pilot(job, total):
        return wave
    if job.ok.size < FEWEST_RUNS or not may_be_topped_up(job.problem):
        return Wave(spread(job, int(left + 1e-9)))  # which are a sample of the inputs
    is_last = job.problem.hurry or left < max(FEWEST_COSTLY + 1, total / 2)
    offer, rungs = _everywhere(job, Belief(job, certain=True)), Rungs(job)
    picks = rungs.climb(offer, np.ones(len(offer.x), bool), Wave(job.x[:0]), left / (2 - is_last))
    return wave if len((wave := rungs.wave(list(picks))).x) else None


def _everywhere(job: Job, belief: Belief) -> Acquisition:
    """Offer runs for the emulators' errors, both point by point and in a mean over the inputs."""
    space, ok = job.problem.space, job.ok
    x = candidates(space, _CANDIDATES, job.x, rng=job.rng("candidates", runs_seen(job)))
    x = x[belief.failures.safe(x)]
    fitted = belief.emulators(list(job.problem.outputs)[:MOST_OUTPUTS]) if len(x) else {}
    maps = [ErrorMap(each, space, ok.x, ok.y(name), x) for name, each in fitted.items()]
    scores = [(k, *pair) for k, found in enumerate(maps) for pair in found.scores]
    # Each output counts by its error over its spread, so that one which is exact asks for nothing.
    spreads = [np.nanmean(each.mean(x).var(0)) + 1e-300 for each in fitted.values()]
    weights = np.array([weight / spreads[k] for k, _, weight in scores])
    even = np.full((1, len(x)), 1 / max(1, len(x)))

    def gain(fields: Sequence[Lookahead]) -> Array:
        """Return the sum of the shares by which the two mean squared errors fall."""
        points = weights @ [field.variance.mean() for field in fields] + 1e-300
        mean = weights @ [field.covariance.mean() for field in fields] + 1e-300
        falls = [f.falls().mean(0) / points + f.falls(even)[0] / mean for f in fields]
        return weights @ falls

    return Acquisition(x, [score for _, score, _ in scores], gain)
