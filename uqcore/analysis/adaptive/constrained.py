"""Choose runs that find the best inputs that keep some emulated limits.

Three kinds of run alternate. A bold one is the optimum of the emulators' means. It lands on the
limits, often just beyond them, and a cautious one then keeps a margin of the sd that is left. When
neither promises a gain, a hopeful one is the optimum if every emulator errs in the search's favour
(Xu et al., 2023), and looks for a better basin.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.analysis.adaptive.programmes import Solution, solve
from uqcore.analysis.reliability.limits import EmulatedLimit
from uqcore.arrays import Array

BOLD, CAUTIOUS, HOPEFUL = 0.0, 1.5, -2.0  # how many sd are counted against each constraint
BOUND = -3.0  # for the regret; more than 2, as it must hold at all points at once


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

    def batch(
        self, size: int, best: float, negligible: float, *, after_a_miss: bool
    ) -> tuple[Array, float]:
        """Return runs, and the most that may yet be gained on `best`, if that was sought."""
        bold = self.optimum(BOLD)
        gains = bold.feasible and bold.value < best - negligible
        chosen, hope = [], np.inf
        if gains and (after_a_miss or size > 1):
            cautious = self.optimum(CAUTIOUS, near=bold.x)
            # Alone, it must secure most of the gain. Otherwise there is more to learn first.
            secures = cautious.value < min(best - negligible, (best + bold.value) / 2)
            if cautious.feasible and (secures or size > 1):
                chosen.append(cautious.x)
        if gains or not np.isfinite(best):
            chosen.append(bold.x)
        runs = self.domain.failures.x
        x = np.reshape(chosen, (-1, runs.shape[1]))
        if len(x := x[is_new(x, runs)]) < size:
            hopeful = self.optimum(HOPEFUL)
            hope = best - hopeful.value if hopeful.feasible else 0.0
            x = np.vstack([x, hopeful.x])
            x = x[is_new(x, runs)]
        return np.vstack([x, self._informative(size - len(x), x, bold.x)])[:size], hope

    def _informative(self, count: int, chosen: Array, centre: Array) -> Array:
        """Fill a batch with points around `centre` that may be better, the least known first."""
        if count <= 0:
            return chosen[:0]
        domain = self.domain
        x = domain.around(centre[None], 400, self.rng, 3e-3)
        x = x[is_new(x, np.vstack([domain.failures.x, chosen])) & domain.space.allows(x)]
        x = x[domain.failures.safe(x)]
        if not len(x):
            return x
        hopeful = np.max([limit.excess(x, HOPEFUL) for limit in self.limits], axis=0)
        cost = self.objective.excess(x, HOPEFUL) + 10 * np.maximum(hopeful, 0)
        x = np.vstack([chosen, x[np.argsort(cost)[: max(100, count)]]])
        covariance = sum(
            e.emulator.joint(x)[1] / e.scale**2 for e in (self.objective, *self.limits)
        )
        assert isinstance(covariance, np.ndarray)
        picked: list[int] = []
        for step in range(min(len(x), len(chosen) + count)):
            variance = covariance.diagonal().copy()
            variance[picked] = -np.inf
            picked.append(i := step if step < len(chosen) else int(variance.argmax()))
            # A run at point i leaves C - c c' / C_ii, for its column c.
            covariance = covariance - np.outer(covariance[i], covariance[i]) / max(
                variance[i], 1e-18
            )
        return x[picked[len(chosen) :]]
