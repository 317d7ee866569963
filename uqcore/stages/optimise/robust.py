"""Seeking the best controls, while the other inputs stay random."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from uqcore.analysis.adaptive.constrained import AT_MEAN, OPTIMISTIC, SURE, bound
from uqcore.analysis.adaptive.margins import Margin
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.analysis.adaptive.programmes import Solution
from uqcore.analysis.adaptive.robust import RobustSearch, widened_scores
from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.probability import probability_of
from uqcore.analysis.validation.failures import FailingRegion, fit_failures
from uqcore.arrays import Array
from uqcore.stages.averaging.statistics import statistic
from uqcore.stages.job import Job
from uqcore.stages.observing.posteriors import calibrator
from uqcore.stages.optimise.aims import Aim
from uqcore.stages.optimise.margins import denying_noise, emulated_objective
from uqcore.stages.optimise.result import BestInputs, Kept, slices_through, without_answer
from uqcore.stages.optimise.searches import DeterministicOptimiser
from uqcore.stages.optimise.trust import UNSURE, noise_in, spanning
from uqcore.stages.problem import Problem
from uqcore.stages.reliability.crashes import Crashes
from uqcore.stages.result import tree
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.discrepancy import Discrepancies
from uqcore.stages.search.question import Notes, Question, Standing, over_tolerance

ATTEMPTS = 4  # at designs that keep their limits, each for a lower risk than the last
_DEEPEST_CUT = 2  # of that risk: a deeper cut at once would overshoot the limit
_EARLY = 2 / 3  # of the runs; progress is what the rest gained, and fewer would stop at a lull
_WANDER = 0.25  # of the gap, which is four sd wide: a move within one sd is no progress
_WIDEST_GAP = 0.5  # of the objective's spread: with more, the emulator has yet to find its form
GAP_PER_TOLERANCE = 20  # the gap spans both sides of the optimum; less is tighter, for more runs
_STARTS = 8  # the latest runs, whose designs are those of the last look
_RIVALS = 48  # designs near the best, and as many anywhere; each costs a statistic
_NEAREST_RIVAL = 0.01  # of the ranges: a nearer design has the same error as the best
_FINAL_SAMPLE = 30_000  # which gives a limit's probability of failing to about 1.5%
_SLICE_OUTCOMES, _SLICE_STEPS = 64, 21  # few, since each step costs draws and is only plotted
_CRASH_SAMPLE = 1000  # which gives a share that crashes to a tenth
_FEW_CRASHES = 0.1  # by judgement: an average can lean on the emulator for this share of the inputs
_NOTICEABLE = 0.1  # of the objective's spread: a smaller discrepancy hardly moves the design
_LEAST_SIZE = 0.1  # of the objective's spread, or an optimum near 0 could never be near enough


class OverRandomInputs(DeterministicOptimiser):
    """A search of the controls, for one aim or for several."""

    effort = 2  # it must learn the outputs over the random inputs as well as near the optimum

    def needs(self, problem: Problem) -> tuple[str, ...]:
        source = calibrator(problem) if self.calibrated else None
        return (source,) if source else ()

    def waits_for(self, problem: Problem) -> Collection[str]:
        return self.needs(problem)

    def first_runs(self, d: int) -> int:
        return 2 * d + 4  # a slope and a curvature for each input, a constant, and three to spare

    def spread(self, job: Job, belief: Belief, count: int, taken: Array) -> Array:
        """With limits or several aims, the first runs reach both tails of every random input."""
        x, space = super().spread(job, belief, count, taken), job.problem.space
        if not self.limits and len(self.aims) == 1:
            return x
        wide = space.from_scores(widened_scores(ndtri(space.to_unit(x).clip(1e-9, 1 - 1e-9))))
        wide[:, space.controls] = x[:, space.controls]
        return np.where(space.allows(wide)[:, None], wide, x)

    def batch(self, problem: Problem, runs: int) -> int:
        return self.size or Question.batch(self, problem, runs)

    def random_search(self, job: Job, belief: Belief, aim: Aim, objective: Margin) -> RobustSearch:
        """Return the search for one aim, with no limits."""
        space, source = job.problem.space, calibrator(job.problem) if self.calibrated else None
        controls = replace(space.subset(space.controls), correlation=None)
        failures = fit_failures(
            controls, job.x[:, space.controls], ~job.succeeded, repeatable=False
        )
        return RobustSearch(
            InputDistribution(space, belief.posterior(source)),
            Domain(controls, failures),
            objective,
            statistic(aim.functional or "mean"),
            [],
            job.rng("search", job.size),
        )

    def _starts(self, job: Job) -> Array:
        return job.ok.x[::-1][:_STARTS, job.problem.space.controls]

    def estimator(self, job: Job, aim: Aim, search: RobustSearch) -> Callable[[Array], Array]:
        """Return `search.estimate`, with an interval that holds whether or not noise is real."""
        fits = denying_noise(job.ok, aim.name, search.objective.emulator)
        others = [replace(search, objective=replace(search.objective, emulator=e)) for e in fits]

        def estimate(design: Array) -> Array:
            return spanning(*(each.estimate(design) for each in (search, *others)))

        return estimate

    def cut(self, aimed_at: Array, risks: Array) -> Array:
        """Lower each risk that is aimed at, by what `(..., limits, 3)` intervals showed."""
        highest = risks[..., 2].reshape(-1, len(self.limits)).max(0) / self.allowed
        return aimed_at / np.clip(highest, 1, _DEEPEST_CUT)

    def noise(self, job: Job, belief: Belief, inputs: InputDistribution) -> dict[str, float] | None:
        """Return the sd of any noise in the outputs, at the medians of `inputs`."""
        outputs = [aim.name for aim in self.aims if aim.functional]
        emulators = {name: emulated_objective(belief, name, 1).emulator for name in outputs}
        for limit in self.limits:
            emulators[limit.subject(job.problem)] = limit.emulated(belief).emulator
        return noise_in(emulators, inputs.points(np.zeros((1, inputs.dimension)))[0])

    def crashing(
        self, belief: Belief, inputs: InputDistribution, designs: Array, values: Array
    ) -> float | None:
        """Return the greatest share of the random inputs that crash a design, if that matters.

        It does if it is more than a risk among the objectives' `values`, or one that is allowed.
        """

        def is_avoided(region: FailingRegion) -> bool:
            return all(side.column in inputs.space.controls for side in region.conditions)

        crashes = Crashes(belief.failures.without(is_avoided))
        if not crashes.matter:
            return None
        rng = np.random.default_rng(0)
        at = (replace(inputs, design=design) for design in designs)
        share = max(probability_of(crashes.likely, each, _CRASH_SAMPLE, rng)[0] for each in at)
        aims = zip(self.aims, values.T, strict=True)
        risks = [(p if aim.sign > 0 else 1 - p).min() for aim, p in aims if aim.event]
        return share if share > min([_FEW_CRASHES, *risks, *self.allowed]) else None

    def discrepancy(
        self, job: Job, belief: Belief, inputs: InputDistribution, sizes: Mapping[str, float]
    ) -> list[str] | None:
        """Say how the real system would differ at a design, beside each objective's `sizes`."""
        outputs = [name for name in sizes if name in job.problem.outputs]
        real = Discrepancies(job, belief, [*outputs, *(each.output for each in self.limits)])
        limits = zip(self.limits, self.allowed, strict=True)
        return [
            *(s for n in outputs for s in real.of_objective(n, inputs, _NOTICEABLE * sizes[n])),
            *(
                s
                for both, p in limits
                for limit in both.sides
                for s in real.of_limit(limit, inputs, p)
            ),
        ] or None


class RobustOptimiser(OverRandomInputs):
    def _search(self, job: Job, belief: Belief) -> RobustSearch:
        objective, *margins = self.margins(belief)
        search = self.random_search(job, belief, self.aim, objective)
        return replace(search, limits=list(zip(margins, self.chances, strict=True)))

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        search = self._search(job, belief)
        at_mean, tails = search.optimum(AT_MEAN, self._starts(job), cycles=2)
        optimistic = search.given(OPTIMISTIC, tails, at_mean.x[None], scattered=True)
        pessimistic = search.given(SURE, tails, at_mean.x[None], scattered=False)
        rival, gain = self._rival(search, at_mean.x, -OPTIMISTIC)
        size = _size(search, at_mean.value)
        between = abs(pessimistic.value - optimistic.value)
        gap = (between + gain) / size if pessimistic.feasible else np.inf
        look = np.array([job.size, gap, at_mean.value])
        earlier = [notes["look"] for notes in job.notes if "look" in notes]
        to_gain = min(gap, _progress(np.array([*earlier, look]), size))
        standing = self.standing(
            job,
            self.answer(at_mean.value) if at_mean.feasible else "",
            over_tolerance(to_gain, GAP_PER_TOLERANCE * self.tolerance),
            before,
            lambda _: [
                search.acquisition(
                    np.array([at_mean.x, optimistic.x]), tails, np.array([at_mean.x, rival])
                )
            ],
            lambda count: search.tests(pessimistic.x, tails, rival, count),
        )
        return replace(standing, notes={**standing.notes, "look": look})

    def _rival(self, search: RobustSearch, design: Array, sds: float) -> tuple[Array, float]:
        """Return the design that would be best if the objective's emulator erred in its favour.

        The second value is how much of its gain is owed to that error.
        """
        domain, rng = search.domain, search.rng
        near = domain.around(design[None], _RIVALS, rng, _NEAREST_RIVAL)
        designs = np.vstack([design, near, domain.space.sample(_RIVALS, rng=rng)])
        values = self.sign * search.values(designs)
        errors = sds * search.objective_sd(designs)
        if self.aim.is_unitless:
            errors = errors * np.nanstd(values) / search.objective.scale
        # A design that is plainly better than this one was passed over, so it breaks a limit.
        behind = np.where(values < values[0] - errors, np.inf, np.maximum(values - values[0], 0))
        best = int(np.nanargmax(errors - behind))
        return designs[best], float(errors[best] - behind[best])

    def result(self, job: Job) -> xr.DataTree:
        belief = Belief(job)
        rough = self._search(job, belief)
        objective, *margins = self.widened(job, [rough.objective, *(m for m, _ in rough.limits)])
        limits = list(zip(margins, self.chances, strict=True))
        rough = replace(rough, objective=objective, limits=limits)
        search, caution = replace(rough, is_final=True), bound(len(rough.domain.space))
        found, risks = self._safest(
            search, rough.optimum(AT_MEAN, self._starts(job), cycles=2)[0].x
        )
        optimistic = search.refined(caution, rough.optimum(caution, found.x[None], cycles=1)[0].x)
        rival, gain = self._rival(rough, found.x, -caution)
        places = np.array([found.x, optimistic.x, rival])
        value, low, high = self.estimator(job, self.aim, search)(found.x)
        own, possible = search.sampled(places[:2])[0]
        answer: dict[str, Any] = {
            "location": found.x,
            "location_low": places.min(0),
            "location_high": places.max(0),
            "location_draws": places,
            "value": value,
            "value_low": low,
            "value_high": high,
            "regret": max(self.sign * (own - possible), 0) + gain,
        }
        if np.any(risks[:, 0] > self.allowed):
            answer = without_answer(search.domain.space, answer, risks[:, 0] / self.allowed - 1)
        inputs, size = replace(search.inputs, design=found.x), _size(search, value)
        sizes = {self.output: objective.scale if self.aim.is_unitless else size}
        root = BestInputs(
            unsure=bool(np.any(risks[:, 2] > UNSURE * self.allowed)),
            noise=self.noise(job, belief, inputs),
            crashing=self.crashing(belief, inputs, found.x[None], np.array([[value]])),
            discrepancy=self.discrepancy(job, belief, inputs, sizes),
            **answer,
            **self.about(job, spread=size),
        )

        def band(designs: Array) -> Array:
            draws = search.value_draws(designs, _SLICE_OUTCOMES)
            return np.quantile(draws, [0.5, 0.025, 0.975], axis=0)

        tails = [rough.tail(limit, p, found.x) for limit, p in limits]
        excesses = rough.excesses(AT_MEAN, tails) if tails else None
        return tree(
            root,
            progress=self.path(job),
            slices=slices_through(found.x, search.domain, band, excesses, _SLICE_STEPS),
            limits=Kept.of_risks(risks),
        )

    def _safest(self, search: RobustSearch, start: Array) -> tuple[Solution, Array]:
        """Return a design that keeps its limits over their whole intervals, and its risks.

        A margin in sd can lead away from the runs, or miss failures where the mean has none. Then
        it is halved, and the risk that is aimed at is cut by what the interval showed.
        """
        tried, aims, caution = [], self.allowed, SURE
        for _ in range(ATTEMPTS):
            limits = [(each, 1 - aim) for (each, _), aim in zip(search.limits, aims, strict=True)]
            found = replace(search, limits=limits).refined(caution, start)
            each = [search.risk(margin, found.x, _FINAL_SAMPLE) for margin, _ in search.limits]
            risks = np.reshape(each, (-1, 3))
            middle, _, highest = risks.T / self.allowed
            tried.append(((np.any(middle > 1), highest.max(initial=0)), found, risks))
            if np.all(highest <= 1):
                break
            aims, caution = self.cut(aims, risks), caution / 2
        return min(tried, key=lambda each: each[0])[1:]


def _progress(looks: Array, size: float) -> float:
    """Return what the last third of the runs has gained, from rows of runs, gap and value.

    A rough or noisy limit keeps its gap however many runs are made. That is then the `regret`.
    """
    runs, gaps, values = looks.T
    is_early = runs <= _EARLY * runs[-1]
    if not is_early.any() or gaps[-1] > _WIDEST_GAP:
        return np.inf
    moved = abs(values[-1] - values[is_early][-1]) / size - _WANDER * gaps[-1]
    # The answer is at one end of the gap, so it gains half of what that narrows by.
    return float(max((gaps[is_early].min() - gaps.min()) / 2, moved))


def _size(search: RobustSearch, value: float) -> float:
    """Return the size of a difference in the statistic that matters."""
    return max(min(search.spread, abs(value)), _LEAST_SIZE * search.spread) or 1.0
