"""Choosing the level of fidelity at which to make a run. With one level, there is no choice."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.ladder import Ladder, Pick
from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.arrays import Array, Indices, Mask
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.fidelity.fit import FEWEST_ALONE
from uqcore.emulators.fidelity.wild import twins, wild_sides
from uqcore.space_filling import farthest
from uqcore.stages.job import Job, Wave
from uqcore.stages.problem import Problem

FEWEST_COSTLY = 3
MOST_OUTPUTS = 4
"""The first so many steer a design's levels."""
_CHEAP_PER_INPUT = 40  # a stage's runs at a cheap level; with more, fits are slow and gain little
# Cheap runs are aimed by what earlier ones gave, so a round of them stops at this share of a
# batch's cost, or at this many points for each run of the batch.
_CHEAP_ROUND, _CHEAP_PER_COSTLY = 0.2, 4


def mesh_check(problem: Problem) -> tuple[str, ...]:
    """Name the stage that judges an extrapolation to size 0, on which an answer then rests."""
    return ("fidelity",) if problem.space.is_extrapolated and "fidelity" in problem.stages else ()


def nested(job: Job, x: Array, counts: Sequence[int], notes: Mapping[str, Array] = {}) -> Wave:
    """Return `counts` of the points at each level, each level's among those of the one below.

    The dearest come first, so that a budget never cuts them for the sake of cheap ones.
    """
    space, old = job.problem.space, job.x
    order = farthest(space.to_unit(x), len(x), space.to_unit(old))
    parts = [(x[order[:count]], level) for level, count in enumerate(counts)][::-1]
    levels = np.concatenate([np.full(len(points), level) for points, level in parts])
    return Wave(np.vstack([points for points, _ in parts]), notes, levels)


def first_at_levels(job: Job, x: Array, notes: Mapping[str, Array] = {}, *, costly: int) -> Wave:
    """Return a stage's first runs: all at the cheaper levels, and some of them at the last."""
    if not job.cheaper_runs:
        return Wave(x, notes)
    return nested(job, x, [len(x)] * len(job.cheaper_runs) + [costly], notes)


def spread(job: Job, count: int) -> Array:
    """Return points over the inputs that keep away from the runs at every level."""
    space = job.problem.space
    old = space.to_unit(np.unique(np.vstack([level.x for level in job.levels]), axis=0))
    rng = job.rng("spread", len(old))
    return space.from_unit(maximin_latin_hypercube(count, len(space), rng=rng, existing=old))


def checks_of_wild_runs(job: Job) -> Wave | None:
    """Return the wildest cheap runs at the next level, where that has tried none of their kind."""
    found = []
    for k, (level, finer) in enumerate(pairwise(job.levels)):
        ok = level.ok
        for name in list(job.problem.outputs)[:MOST_OUTPUTS]:
            for side in wild_sides(ok.y(name)):
                x = ok.asked[side]
                if (twins(x, finer.asked) < 0).all():  # an imported one may break a constraint
                    found += [(*point, k + 1) for point in x[job.problem.space.allows(x)][:1]]
    runs = np.unique(found, axis=0)
    return Wave(runs[:, :-1], levels=runs[:, -1].astype(int)) if found else None


def positions(job: Job, wave: Wave) -> Indices:
    """Return the level of each of a wave's runs."""
    return np.full(len(wave.x), len(job.costs) - 1) if wave.levels is None else wave.levels


def joined(job: Job, *waves: Wave) -> Wave:
    levels = np.concatenate([positions(job, wave) for wave in waves])
    return Wave(np.vstack([wave.x for wave in waves]), levels=levels)


class Rungs:
    """The levels that the emulators were fitted to, from the last one down."""

    def __init__(self, job: Job) -> None:
        self._job, levels = job, job.levels
        fitted = [k for k, at in enumerate(levels[:-1]) if at.ok.size + _nearby(at) >= FEWEST_ALONE]
        self._levels = np.array([len(levels) - 1, *fitted[::-1]])
        self.costs = np.array(job.costs)[self._levels]
        most = _CHEAP_PER_INPUT * len(job.problem.space)
        self._room = np.array([2**31, *(most - levels[k].own.size for k in self._levels[1:])])

    @property
    def sizes(self) -> list[float]:
        fidelity = self._job.problem.space.fidelity
        return [fidelity.sizes[k] for k in self._levels] if fidelity and fidelity.sizes else []

    def climb(
        self, offer: Acquisition, usable: Mask, pending: Wave, limit: float
    ) -> Iterable[Pick]:
        """A cheap run that failed counts as under way, which keeps the next ones from its place."""
        job, levels = self._job, self._job.levels
        crashed = [
            Wave(x := at.x[~at.succeeded], levels=np.full(len(x), k))
            for k, at in enumerate(levels[:-1])
        ]
        pending = joined(job, pending, *crashed)
        rows, depths = np.nonzero(positions(job, pending)[:, None] == self._levels)
        made = [levels[k].asked for k in self._levels]
        ladder = Ladder(self.costs, self._room, made, pending.x[rows], depths)
        return ladder.climb(offer, usable, limit + 1e-9)

    def wave(self, picks: Sequence[Pick]) -> Wave:
        """The dearest runs come first, as in `nested`."""
        runs = sorted(((k, p.x) for p in picks for k in p.depths), key=lambda run: run[0])
        x = np.vstack([self._job.x[:0], *(x for _, x in runs)])
        return Wave(x, levels=self._levels[[depth for depth, _ in runs]])


def _nearby(at: Job) -> int:
    return sum(len(near.offsets) for near in at.nearby[-1:])


def best_runs(job: Job, offer: Acquisition, usable: Mask, pending: Wave, count: int) -> Wave:
    """Return an offer's best runs, for what `count` runs at the last level would cost.

    Once that many cheap ones are chosen, no costly one joins them. They end soon, and show where it
    should go.
    """
    if not job.cheaper_runs:
        leading = offer.x[:0] if offer.leading is None else offer.leading[:count]
        usable = usable & is_new(offer.x, leading)
        rows = offer.best(count - len(leading), np.vstack([pending.x, leading]), usable)
        return Wave(np.vstack([leading, offer.x[rows]]))
    rungs, picks, costly, spent = Rungs(job), list[Pick](), 0, 0.0
    for pick in rungs.climb(offer, usable, pending, count * rungs.costs.sum()):
        is_enough = pick.depths[0] == 0 or spent >= _CHEAP_ROUND * count
        cheap = len(picks) - costly
        if costly >= count or cheap >= (count if is_enough else _CHEAP_PER_COSTLY * count):
            break
        picks.append(pick)
        costly, spent = costly + (pick.depths[0] == 0), spent + rungs.costs[pick.depths].sum()
    return rungs.wave(picks)
