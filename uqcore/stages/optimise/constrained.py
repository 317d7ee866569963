"""Seeking the best run that keeps some limits, when no input is random."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import stdtrit
from scipy.stats import iqr

from uqcore.analysis.adaptive.constrained import AT_MEAN, OPTIMISTIC, SURE, ConstrainedSearch, bound
from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.adaptive.programmes import Solution
from uqcore.arrays import Array, Indices
from uqcore.emulators.base import ScalarEmulator
from uqcore.emulators.predictions import student_scale
from uqcore.stages.job import Job
from uqcore.stages.optimise.result import BestInputs, Kept, slices_through, without_answer
from uqcore.stages.optimise.searches import DeterministicOptimiser, domain_of
from uqcore.stages.optimise.trust import LUCK, noise_in, widening
from uqcore.stages.randomness import knows_all
from uqcore.stages.result import tree
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import Notes, Standing, over_tolerance

_GAP_PER_TOLERANCE = 10  # the optimality gap is a bound, about this many times the expected gain
_SPREAD_POINTS = 500  # which give it to a twentieth
_STARTS = 3  # of the best runs, and as many of the latest, which may be in a new basin


@dataclass(frozen=True)
class ConstrainedOptimiser(DeterministicOptimiser):
    def _ranked(self, ok: Job) -> tuple[Indices, Array]:
        """Return the runs' positions, the best first, and by how much each breaks the limits."""
        excess = np.array([limit.excess(ok) for limit in self.limits])
        broken = (np.maximum(excess, 0) / (excess.std(1, keepdims=True) + 1e-300)).sum(0)
        broken[~(domain_of(ok).holds(ok.x) & ok.problem.space.allows(ok.x))] = np.inf
        return np.lexsort((self.sign * ok.y(self.output), broken)), broken

    def first_runs(self, d: int) -> int:
        return d + 1  # enough to fix a plane

    def _search(self, job: Job, belief: Belief) -> ConstrainedSearch:
        ok = belief.ok
        objective, *limits = self.margins(belief)
        starts = np.vstack([ok.x[self._ranked(ok)[0][:_STARTS]], ok.x[-_STARTS:]])
        domain, rng = domain_of(job, belief.failures), job.rng("search", job.size)
        return ConstrainedSearch(objective, limits, domain, starts, rng)

    def _best(self, ok: Job, search: ConstrainedSearch) -> tuple[Solution, bool]:
        """Return the answer in the search's own scale, and whether it is only an estimate.

        It is the best feasible run, unless that may owe its place to luck, or to its mesh.
        """
        order, broken = self._ranked(ok)
        x = ok.x[order[:1]]
        is_near = [
            (sd := each.noise(x)) > 0 and each.margin(x) < LUCK * sd for each in search.limits
        ]
        if search.objective.noise(x) or any(is_near) or ok.problem.space.is_extrapolated:
            return search.optimum(SURE), True
        value = self.sign * ok.y(self.output)[order[0]] / search.objective.scale
        return Solution(x[0], float(value), float(broken[order[0]])), False

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        search = self._search(job, belief)
        found, is_noisy = self._best(belief.ok, search)
        best, enough = (
            found.value if found.feasible else np.inf,
            _GAP_PER_TOLERANCE * self.tolerance,
        )
        missed = bool(job.notes and self._ranked(job.ok)[1][-1] > 0) or job.runs_left == 1
        gap = np.inf  # with no feasible run, the emulators' word that there is none is not enough
        if found.feasible:
            optima = (search.at_mean, search.optimistic)
            gap = max([0.0, *(best - each.value for each in optima if each.feasible)])

        def acquisitions(count: int) -> list[Acquisition]:
            if is_noisy:
                return [search.noisy_acquisition()]
            return [search.acquisition(count, best, enough, after_a_miss=missed)]

        return self.standing(
            job,
            self.answer(self.sign * best * search.objective.scale),
            over_tolerance(gap, enough),
            before,
            acquisitions,
            lambda count: search.domain.tests(found.x, search.cost, count, search.rng),
        )

    def result(self, job: Job) -> xr.DataTree:
        ok, belief = job.ok, Belief(job)
        search = self._search(job, belief)
        objective, *limits = self.widened(job, [search.objective, *search.limits])
        search = replace(search, objective=objective, limits=limits)
        found, is_noisy = self._best(ok, search)
        x = found.x
        cautions = () if knows_all(ok) else (AT_MEAN, OPTIMISTIC, bound(len(x)))
        others = [search.optimum(caution) for caution in cautions]
        better = [each for each in others if each.feasible and each.value < found.value]
        places = np.array([x, *(each.x for each in better)])
        gain = max((found.value - each.value for each in better), default=0.0)
        answer: dict[str, Any] = {
            "location": x,
            "location_low": places.min(0),
            "location_high": places.max(0),
            "location_draws": places,
            "regret": gain * objective.scale,
        }
        noise = None
        if is_noisy:
            plain = [limit.emulated(belief).emulator for limit in self.limits]
            emulators = dict(zip(self.subjects(job), [objective.emulator, *plain], strict=True))
            ends = {name: beneath_noise(e, x, widening(job, name)) for name, e in emulators.items()}
            value, *values = (ends[name] for name in self.subjects(job))
            answer |= zip(("value", "value_low", "value_high"), value, strict=True)
            middle, low, high = np.transpose(values)
            kept, noise = Kept(value=middle, value_low=low, value_high=high), noise_in(emulators, x)
        else:
            run = self._ranked(ok)[0][0]
            names = ("value", "value_low", "value_high", "best_run_value")
            answer |= dict.fromkeys(names, ok.y(self.output)[run]) | {"best_run_location": x}
            kept = Kept(value=np.array([limit.values(ok)[run] for limit in self.limits]))
        if not found.feasible:
            excess = [each.excess(x[None], SURE * is_noisy)[0] for each in search.limits]
            answer = without_answer(search.domain.space, answer, np.array(excess))
        root = BestInputs(noise=noise, **answer, **self.about(job, spread=_spread(search)))
        path = self.path(job, np.all([limit.excess(job) <= 0 for limit in self.limits], axis=0))

        def band(points: Array) -> Array:
            p = search.objective.emulator.predict(points)
            return np.array([p.mean, *p.interval(0.95)])

        def excesses(points: Array) -> Array:
            return np.array([limit.excess(points, AT_MEAN) for limit in search.limits])

        slices = slices_through(x, search.domain, band, excesses)
        return tree(root, progress=path, slices=slices, limits=kept)


def _spread(search: ConstrainedSearch) -> float:
    """Return the objective's sd over the inputs, by its quartiles: it can be huge in places."""
    y = search.objective.emulator.mean(search.domain.space.sample(_SPREAD_POINTS, rng=0))
    return float(iqr(y, scale="normal")) or search.objective.scale


def beneath_noise(emulator: ScalarEmulator, x: Array, factor: float) -> Array:
    """Return the mean at a point, and the ends of its 95% interval with the sd times a factor."""
    [mean], [[variance]] = emulator.joint(x[None])
    scale = student_scale(np.maximum(variance, 0), emulator.dof)
    return mean + factor * scale * stdtrit(emulator.dof, [0.5, 0.025, 0.975])
