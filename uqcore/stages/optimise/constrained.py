"""Seeking the best run that keeps some limits, when no input is random."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.constrained import AT_MEAN, BOUND, OPTIMISTIC, ConstrainedSearch
from uqcore.arrays import Array, Indices
from uqcore.stages.base import Job, labels
from uqcore.stages.optimise.margins import emulated_constraint, emulated_objective
from uqcore.stages.optimise.result import BestInputs, Kept, slices_through
from uqcore.stages.optimise.searches import DeterministicOptimiser, domain_of, withheld
from uqcore.stages.randomness import knows_all
from uqcore.stages.result import tree
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.question import Notes, Standing, over_tolerance

_GAP_PER_TOLERANCE = 10  # the optimality gap is a bound, about this many times the expected gain
_STARTS = 3  # of the best runs, and as many of the latest, which may be in a new basin


@dataclass(frozen=True)
class ConstrainedOptimiser(DeterministicOptimiser):
    limits: Sequence[Limit]
    tolerance: float

    def _ranked(self, ok: Job) -> tuple[Indices, Array]:
        """Return the runs' positions, the best first, and by how much each breaks the limits."""
        excess = np.array([limit.excess(ok) for limit in self.limits])
        broken = (np.maximum(excess, 0) / (excess.std(1, keepdims=True) + 1e-300)).sum(0)
        broken[~(domain_of(ok).holds(ok.x) & ok.problem.space.allows(ok.x))] = np.inf
        return np.lexsort((self.sign * ok.y(self.output), broken)), broken

    def _search(self, job: Job, belief: Belief) -> tuple[ConstrainedSearch, float]:
        """Return the search, and the best feasible run's objective in the search's own scale."""
        ok = belief.ok
        order, broken = self._ranked(ok)
        objective = emulated_objective(belief, self.output, self.sign)
        limits = [emulated_constraint(belief, limit) for limit in self.limits]
        starts = np.vstack([ok.x[order[:_STARTS]], ok.x[-_STARTS:]])
        best = self.sign * ok.y(self.output)[order[0]] / objective.scale
        domain, rng = domain_of(job, belief.failures), job.rng("search", job.size)
        search = ConstrainedSearch(objective, limits, domain, starts, rng)
        return search, np.inf if broken[order[0]] else float(best)

    def first_runs(self, d: int) -> int:
        return d + 1  # enough to fix a plane

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        search, best = self._search(job, belief)
        enough = _GAP_PER_TOLERANCE * self.tolerance
        missed = bool(job.notes and self._ranked(job.ok)[1][-1] > 0) or job.runs_left == 1
        gap = np.inf  # with no feasible run, the emulators' word that there is none is not enough
        if np.isfinite(best):
            found = (search.at_mean, search.optimistic)
            gap = max([0.0, *(best - each.value for each in found if each.feasible)])
        return self.standing(
            self.sign * best * search.objective.scale,
            over_tolerance(gap, enough),
            before,
            lambda count: [search.acquisition(count, best, enough, after_a_miss=missed)],
        )

    def result(self, job: Job) -> xr.DataTree:
        ok, (search, best) = job.ok, self._search(job, Belief(job))
        chosen, feasible = self._ranked(ok)[0][0], bool(np.isfinite(best))
        x, value = ok.x[chosen], ok.y(self.output)[chosen]
        others = [] if knows_all(ok) else [search.optimum(k) for k in (AT_MEAN, OPTIMISTIC, BOUND)]
        better = [each for each in others if each.feasible and each.value < best]
        places = np.array([x, *(each.x for each in better)])
        regret = max((best - each.value for each in better), default=0.0) * search.objective.scale
        answer: dict[str, Any] = {
            "location": x,
            "location_low": places.min(0),
            "location_high": places.max(0),
            "location_draws": places,
            "regret": regret,
            "best_run_location": x,
            **dict.fromkeys(("value", "value_low", "value_high", "best_run_value"), value),
        }
        root = BestInputs(
            input=labels(job.problem.space.names),
            feasible=feasible,
            **(answer if feasible else withheld(answer)),
            **self.about(job, spread=search.objective.scale),
        )
        kept = Kept(value=np.array([limit.values(ok)[chosen] for limit in self.limits]))
        path = self.path(job, np.all([limit.excess(job) <= 0 for limit in self.limits], axis=0))

        def band(points: Array) -> Array:
            p = search.objective.emulator.predict(points)
            return np.array([p.mean, *p.interval(0.95)])

        return tree(root, progress=path, slices=slices_through(x, search.domain, band), limits=kept)
