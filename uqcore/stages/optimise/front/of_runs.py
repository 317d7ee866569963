"""Seeking a Pareto front when no input is random. Each of its designs is a run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.constrained import SURE
from uqcore.analysis.adaptive.lookahead import Acquisition, Lookahead
from uqcore.analysis.adaptive.margins import Margin
from uqcore.analysis.fronts.criteria import excess, outcome
from uqcore.analysis.fronts.evolution import Designs, FrontSearch
from uqcore.analysis.fronts.hypervolume import Boxes, Frame, is_efficient
from uqcore.arrays import Array
from uqcore.stages.job import Job
from uqcore.stages.optimise.constrained import beneath_noise
from uqcore.stages.optimise.front.result import Front, Tried, no_front
from uqcore.stages.optimise.margins import allowing_noise
from uqcore.stages.optimise.result import Kept, nearest_miss
from uqcore.stages.optimise.searches import DeterministicOptimiser, domain_of
from uqcore.stages.optimise.trust import noise_in, spanning
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import knows_all
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import Notes, Standing, over_tolerance

_GENERATIONS, _CHILDREN = 10, 160
_PARENTS = 8  # twice a usual batch, so that those who come second at first can still overtake
_OFFERED = 250  # candidates for a batch, whose lookahead costs their square


class FrontOfRuns(DeterministicOptimiser):
    """Batches by expected hypervolume improvement, until no run would add `tolerance` of it."""

    effort = 2  # a front is many designs, each of which must be run

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator",)  # for the report's sliders

    def first_runs(self, d: int) -> int:
        return d + 2  # enough to fix a plane, and to see that it errs

    def _search(self, job: Job, belief: Belief, margins: Sequence[Margin]) -> FrontSearch:
        m, domain = len(self.aims), domain_of(job, belief.failures)
        objectives = [partial(outcome, each) for each in margins[:m]]
        limits = [partial(excess, each) for each in margins[m:]]
        rng = job.rng("search", job.size)
        return FrontSearch(objectives, limits, domain, rng, _GENERATIONS, _CHILDREN)

    def _shown(self, ok: Job, search: FrontSearch, margins: Sequence[Margin]) -> Designs:
        """Return the runs with their own results, but where there is noise with what is beneath.

        A run must then keep each limit both itself and surely beneath the noise.
        """
        runs, m = search.appraise(ok.x), len(self.aims)
        if ok.problem.space.is_extrapolated:  # so that no run's own result counts
            sure = np.hstack([runs.values, runs.erring(SURE).mean[:, m:]])
            return replace(runs, mean=sure, sd=0 * runs.sd)
        over = [limit.excess(ok) / (limit.values(ok).std() or 1) for limit in self.limits]
        own = np.transpose([aim.sign * ok.y(aim.name) for aim in self.aims] + over)
        beneath = np.hstack([runs.values, np.maximum(runs.erring(SURE).mean, own)[:, m:]])
        is_noisy = np.transpose([each.noise(ok.x) > 0 for each in margins])
        return replace(runs, mean=np.where(is_noisy, beneath, own), sd=0 * runs.sd)

    def _open(self, search: FrontSearch, runs: Designs) -> tuple[Designs, Frame, Array]:
        """Return designs that would add to the runs' front, its frame, and its objectives."""
        runs = runs[search.domain.holds(runs.x)]
        known = runs.attained
        starts = runs.x[runs.violation == 0][is_efficient(known)] if len(known) else runs.x
        pool, frame = search.evolve(starts, _PARENTS, known)
        return pool[search.domain.is_clear(pool.x)], frame, known

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        search = self._search(job, belief, margins := self.margins(belief))
        pool, frame, known = self._open(search, self._shown(belief.ok, search, margins))
        region = frame.unbeaten(known)
        gains = pool.gain(region)

        def acquisitions(count: int) -> list[Acquisition]:
            # Runs that are under way may have taken the best, so more are offered than wanted.
            spread = pool.picks(region, _OFFERED // 5 + 2 * count)[0]
            offered = pool[np.union1d(spread, np.argsort(-gains)[:_OFFERED])]
            gain = partial(_added, search, offered, region)
            return [Acquisition(offered.x, [each.emulator for each in margins], gain)]

        def tests(count: int) -> Array:
            """Half are on the predicted front, and half where another piece of it may be."""
            anywhere = search.domain.tests(
                belief.ok.x[-1], lambda x: -search.appraise(x).gain(region), count, search.rng
            )
            rows = search.rng.permutation(pool.picks(region, count)[0])[: len(anywhere[::2])]
            anywhere[::2][: len(rows)] = pool.x[rows]
            return anywhere

        share = gains.max(initial=0) if len(known) else np.inf
        answer = f"the front has {is_efficient(known).sum()} designs" if len(known) else ""
        gap = over_tolerance(share, self.tolerance)
        return self.standing(job, answer, gap, before, acquisitions, tests)

    def result(self, job: Job) -> xr.DataTree:
        ok, belief, space, m = job.ok, Belief(job), job.problem.space, len(self.aims)
        search = self._search(job, belief, margins := self.widened(job, self.margins(belief)))
        runs, is_inside = self._shown(ok, search, margins), search.domain.holds(ok.x)
        y = [ok.y(aim.name) for aim in self.aims] + [limit.values(ok) for limit in self.limits]
        own, about = np.transpose(y).astype(float), self.searched(job)
        if not (is_kept := is_inside & (runs.violation == 0)).any():
            row = np.where(is_inside, runs.violation, np.inf).argmin()
            about |= nearest_miss(space, ok.x[row], runs.mean[row, m:])
            return no_front(space, self.aims, about, Kept(value=own[row, m:]))
        rows = np.flatnonzero(is_kept)[is_efficient(runs.values[is_kept])]
        emulators = [each.emulator for each in margins[:m]]
        emulators += [limit.emulated(belief).emulator for limit in self.limits]
        ends = np.repeat(own[rows, :, None], 3, axis=2)
        each = zip(emulators, margins, self.subjects(job), strict=True)
        for k, (emulator, margin, name) in enumerate(each):
            if space.is_extrapolated:
                ends[:, k] = [beneath_noise(emulator, x, margin.widening) for x in ok.x[rows]]
                continue
            others = allowing_noise(ok, name, emulator) if k < m else []
            for j, x in enumerate(ok.x[rows]):
                found = [beneath_noise(fit, x, 1) for fit in others]
                if emulator.noise_at(x[None]):
                    ends[j, k] = beneath_noise(emulator, x, margin.widening)
                # What passes for noise may be real detail, so the interval holds the run too.
                ends[j, k] = spanning(ends[j, k], own[rows[j], k], *found)
        named = dict(zip(self.subjects(job), emulators, strict=True))
        about["noise"] = noise_in(named, ok.x[rows[len(rows) // 2]])
        if not knows_all(ok):
            pool, frame, known = self._open(search, runs)
            gained = pool.picks(frame.unbeaten(known), self.batch(job.problem, job.size))[1].sum()
            about["room"] = float(gained / (frame.hypervolume(known) + gained + 1e-300))
        tried = Tried(run=ok.runs["run"].values, result=own[:, :m], feasible=is_kept)
        front = Front(ok.x[rows], ends[:, :m], ends[:, m:], runs.values[rows])
        return front.stored(space, self.aims, about, progress=tried)


def _added(search: FrontSearch, pool: Designs, region: Boxes, fields: Sequence[Lookahead]) -> Array:
    """Return each candidate's gain, if the runs before it turn out as predicted."""
    for point in search.appraise(fields[0].runs).attained if len(fields[0].runs) else ():
        region = region.split(point)[0]
    left = np.transpose([each.variance / (each.variance_now + 1e-300) for each in fields])
    return replace(pool, sd=pool.sd * np.sqrt(left)).worth(region)
