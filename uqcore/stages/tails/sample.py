"""A weighted sample of the inputs in one scenario, and the runs that it calls for."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from uqcore.analysis.adaptive.lookahead import Acquisition, stakes_removed
from uqcore.analysis.adaptive.tails import Spread, weighted_scores
from uqcore.arrays import Array, Indices, Mask
from uqcore.inputs import Value
from uqcore.sampling.populations import systematic
from uqcore.stages.job import Job
from uqcore.stages.search.belief import Belief, extreme_name
from uqcore.stages.search.scouts import REACH, USUAL, allowed_ends, edge_scouts

_SAMPLE = 1800  # weighted points, of which several lie beyond each end even with 20 inputs
_CANDIDATES = 300  # whose joint covariance costs their square
_TRIES = 100  # settings of the other inputs, for one at which an end is allowed
_WORST = 4  # outputs that a wave is aimed at, as each costs such a covariance


class TailSample:
    """It holds each output's spread. An array is watched through its largest and smallest value."""

    def __init__(self, job: Job, belief: Belief, settings: Mapping[str, Value]) -> None:
        self._job, self._belief, self._space = job, belief, job.problem.space.at(settings)
        self._held = [i for i, name in enumerate(self._space.names) if name in settings]
        self._u, weights = weighted_scores(_SAMPLE, len(self._space), job.rng("sample"))
        self.x = self._space.from_scores(self._u)
        weights = weights * self.is_usable(self.x) + 1e-300
        self.spreads = {
            extreme_name(name, sign) if output.dims else name: Spread(
                belief.extreme(name, sign), self.x, weights / weights.sum(), job.rng("draws", name)
            )
            for name, output in job.problem.outputs.items()
            for sign in ((1, -1) if output.dims else (1,))
        }
        self.worst = sorted(self.spreads, key=lambda name: -self.spreads[name].error)[:_WORST]
        self.error = self.spreads[self.worst[0]].error

    def is_usable(self, x: Array) -> Mask:
        return self._space.allows(x) & self._belief.failures.safe(x)

    @cached_property
    def _stakes(self) -> Array:
        """By output, those of the variance and of the range at each point."""
        worst = [self.spreads[name] for name in self.worst]
        return np.array([(each.error**2 + 1e-12) * each.stakes for each in worst]) + 1e-300

    def drawn(self, count: int, *, for_ranges: bool = True) -> Indices:
        """Draw rows at random, as often as they add to the errors of the variances and ranges."""
        rng, stakes = self._job.rng("drawn", self._job.size), self._stakes.sum(0)
        shares = stakes.sum(0) if for_ranges else stakes[0]
        order = rng.permutation(len(shares))
        return rng.permutation(order[systematic(shares[order] / shares.sum(), count, rng)])

    def scouts(self, taken: Array) -> Array:
        """Return a point at each end that none of those `taken` in this scenario has reached."""
        space, own = self._space, taken[(taken[:, self._held] == self.x[0, self._held]).all(1)]
        every = allowed_ends(space, REACH, self._u[space.allows(self.x)])
        if not (ends := [end for end in every if not end.is_reached(space, own)]):
            return self.x[:0]
        others = self._u[self.drawn(max(_TRIES, len(ends)), for_ranges=False)].clip(-USUAL, USUAL)
        return edge_scouts(space, ends, others, self.is_usable)

    def acquisition(self, count: int) -> Acquisition:
        rows, repeats = np.unique(self.drawn(max(_CANDIDATES, count)), return_counts=True)
        both = self._stakes.sum(1)[:, rows]
        stakes = both / both.sum(0) * repeats
        emulators = [self.spreads[name].emulator for name in self.worst]
        return Acquisition(self.x[rows], emulators, stakes_removed(stakes))
