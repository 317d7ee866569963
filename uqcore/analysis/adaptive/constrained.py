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
from scipy.special import chdtri

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.lookahead import Acquisition, Lookahead, integrated_variance
from uqcore.analysis.adaptive.margins import Margin
from uqcore.analysis.adaptive.optimisation import FINEST, NEAREST_NOISY, Domain
from uqcore.analysis.adaptive.programmes import Solution, solve
from uqcore.arrays import Array

# How many sd are counted against each constraint.
AT_MEAN = 0.0
PESSIMISTIC = 1.5  # a run then keeps a limit 93% of the time; a wider margin gives up more gain
OPTIMISTIC = -2.0  # the end of a 95% interval
SURE = 2.0  # for an answer that is no run: it then keeps each limit with over 95% probability
_LEAST_BOUND = 3.0  # sd for the regret; more than 2, as it must hold at all points at once
_AROUND, _PROMISING = 400, 0.25  # points near the optimum, and the share that a batch is for
_PENALTY = 10.0  # so that breaking a limit by a tenth of its scale outweighs the objective's scale


def bound(d: int) -> float:
    """Return the caution whose optimum bounds the true one among d inputs, with 95% probability.

    A slope errs along every input. In the worst direction that comes to sqrt(χ²(d)) sd (Scheffé).
    """
    return -max(_LEAST_BOUND, float(np.sqrt(chdtri(d, 0.05))))


@dataclass(frozen=True)
class ConstrainedSearch:
    """The objective is a `Margin` too, whose excess over its threshold is minimised."""

    objective: Margin
    limits: Sequence[Margin]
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

    def cost(self, x: Array) -> Array:
        """Return how good each point may be, with a penalty where it must break a limit."""
        broken = np.max([limit.excess(x, OPTIMISTIC) for limit in self.limits], axis=0)
        return self.objective.excess(x, OPTIMISTIC) + _PENALTY * np.maximum(broken, 0)

    def noisy_acquisition(self) -> Acquisition:
        """Offer runs that most reduce the variance where the optimum may be.

        More runs at one place only average its noise, so an optimum leads only if it is new.
        """
        optima = np.array([self.at_mean.x, self.optimum(bound(len(self.domain.space))).x])
        x = np.vstack([optima, self.domain.around(optima, _AROUND, self.rng, NEAREST_NOISY)])
        cost = self.cost(x)
        promising = cost <= np.quantile(cost, _PROMISING)
        emulated = [self.objective, *self.limits]
        gain = integrated_variance([promising / each.scale**2 for each in emulated])
        leading = optima[self.domain.is_clear(optima, NEAREST_NOISY)]
        return Acquisition(x, [each.emulator for each in emulated], gain, leading)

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
        x = domain.around(at_mean.x[None], _AROUND, self.rng, FINEST)
        x = x[is_new(x, domain.failures.x) & domain.space.allows(x) & domain.failures.safe(x)]
        emulated = [self.objective, *self.limits]

        def variance(fields: Sequence[Lookahead]) -> Array:
            pairs = zip(fields, emulated, strict=True)
            return np.sum([field.variance / each.scale**2 for field, each in pairs], axis=0)

        promising = x[np.argsort(self.cost(x))[: max(int(_PROMISING * _AROUND), size)]]
        emulators = [each.emulator for each in emulated]
        return Acquisition(promising, emulators, variance, np.array(optima))
