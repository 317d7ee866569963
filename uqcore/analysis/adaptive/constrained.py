"""Choose runs that find the best inputs that keep some emulated limits.

Runs alternate between three optima. That of the posterior means lands on the limits, often just
beyond them. The pessimistic one then keeps a margin of the sd that is left. When neither promises a
gain, the optimistic one looks for a better basin: it is the optimum if every emulator errs in the
search's favour (Xu et al., 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.lookahead import Acquisition, Lookahead
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.analysis.adaptive.programmes import Solution, solve
from uqcore.analysis.reliability.limits import EmulatedLimit
from uqcore.arrays import Array

# How many sd are counted against each constraint.
AT_MEAN = 0.0
PESSIMISTIC = 1.5  # a run then keeps a limit 93% of the time; a wider margin gives up more gain
OPTIMISTIC = -2.0  # the end of a 95% interval
BOUND = -3.0  # for the regret; more than 2, as it must hold at all points at once
_AROUND = 400  # points near the posterior-mean optimum, of which the best quarter may fill a batch
_FINEST = 3e-3  # of the ranges; a run that is nearer than this to that optimum adds little
_PENALTY = 10.0  # so that breaking a limit by a tenth of its scale outweighs the objective's scale


@dataclass(frozen=True)
class ConstrainedSearch:
    """The objective is an `EmulatedLimit` too, whose excess over its threshold is minimised."""

    objective: EmulatedLimit
    limits: Sequence[EmulatedLimit]
    domain: Domain
    starts: Array
    rng: np.random.Generator

    def optimum(self, caution: float, *, near: Array | None = None) -> Solution:
        """Return the optimum with `caution` sd added to each constraint, or one `near` it."""

        def programme(x: Array) -> Array:
            columns = [self.objective.excess(x, min(caution, 0))]
            return np.column_stack(columns + [limit.excess(x, caution) for limit in self.limits])

        if near is None:
            return solve(programme, self.domain, self.starts, self.rng)
        starts = np.vstack([near, self.starts[:1]])
        return solve(programme, self.domain, starts, self.rng, scattered=0, climbs=2)

    @cached_property
    def at_mean(self) -> Solution:
        return self.optimum(AT_MEAN)

    @cached_property
    def optimistic(self) -> Solution:
        return self.optimum(OPTIMISTIC)

    def acquisition(
        self, size: int, best: float, negligible: float, *, after_a_miss: bool
    ) -> Acquisition:
        """Offer the optima, then the least known points near `at_mean` that may be better."""
        at_mean, domain, optima = self.at_mean, self.domain, []
        gains = at_mean.feasible and at_mean.value < best - negligible
        if gains and (after_a_miss or size > 1):
            pessimistic = self.optimum(PESSIMISTIC, near=at_mean.x)
            # Alone, it must secure most of the gain. Otherwise there is more to learn first.
            secures = pessimistic.value < min(best - negligible, (best + at_mean.value) / 2)
            if pessimistic.feasible and (secures or size > 1):
                optima.append(pessimistic.x)
        if gains or not np.isfinite(best):
            optima.append(at_mean.x)
        optima.append(self.optimistic.x)
        x = domain.around(at_mean.x[None], _AROUND, self.rng, _FINEST)
        x = x[is_new(x, domain.failures.x) & domain.space.allows(x) & domain.failures.safe(x)]
        broken = np.max([limit.excess(x, OPTIMISTIC) for limit in self.limits], axis=0)
        cost = self.objective.excess(x, OPTIMISTIC) + _PENALTY * np.maximum(broken, 0)
        emulated = [self.objective, *self.limits]

        def variance(fields: Sequence[Lookahead]) -> Array:
            pairs = zip(fields, emulated, strict=True)
            return np.sum([field.variance / each.scale**2 for field, each in pairs], axis=0)

        promising = x[np.argsort(cost)[: max(_AROUND // 4, size)]]
        emulators = [each.emulator for each in emulated]
        return Acquisition(promising, emulators, variance, np.array(optima))
