"""Choosing the level of fidelity at which to make a run. With one level, there is no choice."""

from collections.abc import Mapping, Sequence

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.arrays import Array
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.base import Emulator
from uqcore.space_filling import farthest
from uqcore.stages.base import Job, Wave

FEWEST_COSTLY = 3
_COSTLY_SHARE = 0.6  # of a design's cost; the last level is the one whose error is never borrowed
_CHEAP_PER_INPUT = 30  # beyond this, a cheap level's own error is seldom what limits the last
_WORTH_A_WAIT = 0.25  # a cheap run delays the costly one by a wave, so it must remove this much


def nested(job: Job, x: Array, counts: Sequence[int], notes: Mapping[str, Array] = {}) -> Wave:
    """Return `counts` of the points at each level, each level's among those of the one below.

    The dearest come first, so that a budget never cuts them for the sake of cheap ones.
    """
    space, old = job.problem.space, job.x
    order = farthest(space.to_unit(x), len(x), space.to_unit(old))
    parts = [(x[order[:count]], level) for level, count in enumerate(counts)][::-1]
    levels = np.concatenate([np.full(len(points), level) for points, level in parts])
    return Wave(np.vstack([points for points, _ in parts]), notes, levels)


def split(total: float, costs: Sequence[float], d: int) -> list[int]:
    """Return the runs at each level for a total cost. Each is also made at the levels below."""
    costly = min(max(FEWEST_COSTLY, round(_COSTLY_SHARE * total)), int(total / sum(costs)))
    each = (total - costly * sum(costs)) / (len(costs) - 1)
    counts = [
        costly + int(each / sum(costs[: k + 1])) // (len(costs) - 1 - k)
        for k in range(len(costs) - 1)
    ]
    counts = np.minimum(counts, max(costly, _CHEAP_PER_INPUT * d)).tolist()
    counts = np.maximum.accumulate([costly, *counts[::-1]])[::-1].tolist()
    # What the cheap levels cannot use goes back to the last.
    counts[-1] = min(counts[-2], int(total - np.dot(counts[:-1], costs[:-1]) + 1e-9))
    return counts


def first_at_levels(job: Job, x: Array, notes: Mapping[str, Array] = {}, *, costly: int) -> Wave:
    """Return a stage's first runs: all at the cheaper levels, and some of them at the last."""
    if not job.cheaper_runs:
        return Wave(x, notes)
    return nested(job, x, [len(x)] * len(job.cheaper_runs) + [costly], notes)


def spread(job: Job, count: int) -> Array:
    """Return points over the inputs that keep away from the cheapest level's runs."""
    space = job.problem.space
    old = space.to_unit(job.levels[0].x)
    rng = job.rng("spread", len(old))
    return space.from_unit(maximin_latin_hypercube(count, len(space), rng=rng, existing=old))


def at_best_levels(
    job: Job, emulators: Sequence[Emulator], x: Array, notes: Mapping[str, Array] = {}
) -> Wave:
    """Run each point at the level that removes most of its variance for the cost.

    A run is also made at every level below its own, so that the difference is seen exactly.
    """
    if not job.cheaper_runs or not len(x):
        return Wave(x, notes)
    scores = [score for each in emulators for score in each.components().scores[:3]]
    shares = np.zeros((len(job.costs), len(x)))
    for score in scores:
        if len(own := score.cheaper_shares(x)) == len(job.cheaper_runs):
            shares[:-1] += own / len(scores)
    is_worth = (shares >= _WORTH_A_WAIT) & [is_new(x, level.asked) for level in job.levels]
    shares = np.where(is_worth, shares, 0)
    shares[-1] = 1
    best = np.argmax(shares / np.cumsum(job.costs)[:, None], axis=0)
    is_useful = any(score.cheaper_shares(x[:1]).any() for score in scores)
    needed = (
        np.arange(len(job.costs))[:, None] <= best if is_useful else np.eye(len(job.costs))[best].T
    )
    levels, rows = (part[::-1] for part in np.nonzero(needed))
    return Wave(x[rows], notes, levels)
