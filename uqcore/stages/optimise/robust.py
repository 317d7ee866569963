"""Seeking the best controls, while the other inputs stay random."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri
from scipy.stats import sem

from uqcore.analysis.adaptive.constrained import AT_MEAN, OPTIMISTIC, SURE, bound
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.analysis.adaptive.programmes import Solution
from uqcore.analysis.adaptive.robust import RobustSearch, widened_scores
from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.probability import FailureSample
from uqcore.analysis.validation.failures import fit_failures
from uqcore.arrays import Array
from uqcore.stages.averaging.statistics import describe, statistic
from uqcore.stages.base import Job, Problem, labels
from uqcore.stages.observing.posteriors import calibrator
from uqcore.stages.optimise.margins import emulated_constraint, emulated_objective
from uqcore.stages.optimise.result import BestInputs, Kept, slices_through
from uqcore.stages.optimise.searches import DeterministicOptimiser, withheld
from uqcore.stages.optimise.trust import noise_in
from uqcore.stages.result import tree
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.discrepancy import Discrepancies
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.question import Notes, Question, Standing, over_tolerance

_ATTEMPTS, _DEEPEST_CUT = 3, 2  # for an answer; a deeper cut at once would overshoot the limit
_EARLY = 2 / 3  # of the runs; progress is what the rest gained, and fewer would stop at a lull
_WANDER = 0.25  # of the gap, which is four sd wide: a move within one sd is no progress
_WIDEST_GAP = 0.5  # of the objective's spread: with more, the emulator has yet to find its form
_GAP_PER_TOLERANCE = 20  # the gap spans both sides of the optimum; less is tighter, for more runs
_STARTS = 8  # the latest runs, whose designs are those of the last look
_RIVALS = 48  # designs near the best, and as many anywhere; each costs a statistic
_NEAREST_RIVAL = 0.01  # of the ranges: a nearer design has the same error as the best
_REPLICATES, _REPLICATE = 16, 512  # samples of the random inputs, whose scatter is their error
_FINAL_SAMPLE = 30_000  # which gives a limit's probability of failing to about 1.5%
_SLICE_OUTCOMES, _SLICE_STEPS = 64, 21  # few, since each step costs draws and is only plotted
_UNSURE = 1.5  # times the allowed failures: an interval that reaches more cannot vouch for a limit
_NOTICEABLE = 0.1  # of the objective's spread: a smaller discrepancy hardly moves the design
_LEAST_SIZE = 0.1  # of the objective's spread, or an optimum near 0 could never be near enough


@dataclass(frozen=True)
class RobustOptimiser(DeterministicOptimiser):
    limits: Sequence[tuple[Limit, float]]
    tolerance: float
    calibrated: bool
    """Whether the random inputs follow the study's posterior, if it has one."""

    effort = 2  # it must learn the outputs over the random inputs as well as near the optimum

    @property
    def subject(self) -> str:
        return describe(self.functional, self.output)

    @property
    def required(self) -> Sequence[Limit]:
        return [limit for limit, _ in self.limits]

    def needs(self, problem: Problem) -> tuple[str, ...]:
        source = calibrator(problem) if self.calibrated else None
        return (source,) if source else ()

    def waits_for(self, problem: Problem) -> Collection[str]:
        return self.needs(problem)

    def first_runs(self, d: int) -> int:
        return 2 * d + 4  # a slope and a curvature for each input, a constant, and three to spare

    def spread(self, job: Job, belief: Belief, count: int, taken: Array) -> Array:
        """With limits, the first runs reach both tails of every random input."""
        x, space = super().spread(job, belief, count, taken), job.problem.space
        if not self.limits:
            return x
        wide = space.from_scores(widened_scores(ndtri(space.to_unit(x).clip(1e-9, 1 - 1e-9))))
        wide[:, space.controls] = x[:, space.controls]
        return np.where(space.allows(wide)[:, None], wide, x)

    def batch(self, problem: Problem, runs: int) -> int:
        return self.size or Question.batch(self, problem, runs)

    def _search(self, job: Job, belief: Belief) -> RobustSearch:
        space, source = job.problem.space, next(iter(self.needs(job.problem)), None)
        controls = replace(space.subset(space.controls), correlation=None)
        failures = fit_failures(
            controls, job.x[:, space.controls], ~job.succeeded, repeatable=False
        )
        return RobustSearch(
            InputDistribution(space, belief.posterior(source)),
            Domain(controls, failures),
            emulated_objective(belief, self.output, self.sign),
            statistic(self.functional),
            [(emulated_constraint(belief, each), p) for each, p in self.limits],
            job.rng("search", job.size),
        )

    def _starts(self, job: Job) -> Array:
        return job.ok.x[::-1][:_STARTS, job.problem.space.controls]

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
            at_mean.value if at_mean.feasible else np.nan,
            over_tolerance(to_gain, _GAP_PER_TOLERANCE * self.tolerance),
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
        if self.is_unitless:
            errors = errors * np.nanstd(values) / search.objective.scale
        # A design that is plainly better than this one was passed over, so it breaks a limit.
        behind = np.where(values < values[0] - errors, np.inf, np.maximum(values - values[0], 0))
        best = int(np.nanargmax(errors - behind))
        return designs[best], float(errors[best] - behind[best])

    def result(self, job: Job) -> xr.DataTree:
        belief = Belief(job)
        rough = self._search(job, belief)
        objective, *margins = self.widened(job, [rough.objective, *(m for m, _ in rough.limits)])
        limits = [(margin, p) for margin, (_, p) in zip(margins, self.limits, strict=True)]
        rough = replace(rough, objective=objective, limits=limits)
        search, caution = replace(rough, is_final=True), bound(len(rough.domain.space))
        found, kept = self._safest(search, rough.optimum(AT_MEAN, self._starts(job), cycles=2)[0].x)
        optimistic = search.refined(caution, rough.optimum(caution, found.x[None], cycles=1)[0].x)
        rival, gain = self._rival(rough, found.x, -caution)
        places = np.array([found.x, optimistic.x, rival])
        # Each replicate is an independent scramble, and none is the sample that chose the design.
        outcomes = [search.outcomes(_REPLICATE, seed) for seed in range(1, _REPLICATES + 1)]
        value, possible = search.values(places[:2], np.vstack(outcomes))
        sampling_error = sem([search.values(places[:1], u)[0] for u in outcomes])
        draws = search.value_draws(found.x[None])[:, 0]
        errors = objective.widening * (draws - np.median(draws))
        errors += sampling_error * search.rng.standard_normal(len(errors))
        low, high = value + np.quantile(errors, [0.025, 0.975])
        asked = np.array([p for _, p in self.limits])
        feasible = bool(np.all(kept[1] >= asked))
        answer: dict[str, Any] = {
            "location": found.x,
            "location_low": places.min(0),
            "location_high": places.max(0),
            "location_draws": places,
            "value": value,
            "value_low": low,
            "value_high": high,
            "regret": max(self.sign * (value - possible), 0) + gain,
        }
        plain = [limit.emulated(belief).emulator for limit in self.required]
        emulators = dict(zip(self.subjects(job), [objective.emulator, *plain], strict=True))
        root = BestInputs(
            input=labels(search.domain.space.names),
            feasible=feasible,
            unsure=bool(np.any(1 - kept[0] > _UNSURE * (1 - asked))),
            noise=noise_in(emulators, search.points(found.x[None], outcomes[0][:1] * 0)[0, 0]),
            discrepancy=self._discrepancy(job, belief, search, found.x, value) or None,
            **(answer if feasible else withheld(answer)),
            **self.about(job, spread=_size(search, value)),
        )

        def band(designs: Array) -> Array:
            draws = search.value_draws(designs, _SLICE_OUTCOMES)
            return np.quantile(draws, [0.5, 0.025, 0.975], axis=0)

        return tree(
            root,
            progress=self.path(job),
            slices=slices_through(found.x, search.domain, band, steps=_SLICE_STEPS),
            limits=Kept(value=kept[1], value_low=kept[0], value_high=kept[2]),
        )

    def _safest(self, search: RobustSearch, start: Array) -> tuple[Solution, Array]:
        """Return a design that keeps its limits over their whole intervals, and those intervals.

        A margin in sd can lead away from the runs, or miss failures where the mean has none. Then
        it is halved, and the risk that is aimed at is cut by what the interval showed.
        """
        allowed = np.array([1 - p for _, p in self.limits])
        tried, aims, caution = [], allowed, SURE
        for _ in range(_ATTEMPTS):
            limits = [(each, 1 - aim) for (each, _), aim in zip(search.limits, aims, strict=True)]
            found = replace(search, limits=limits).refined(caution, start)
            kept = self._kept(search, found.x)
            highest, middle, _ = (1 - kept) / allowed
            tried.append(((np.any(middle > 1), highest.max(initial=0)), found, kept))
            if np.all(highest <= 1):
                break
            aims, caution = aims / np.clip(highest, 1, _DEEPEST_CUT), caution / 2
        return min(tried, key=lambda each: each[0])[1:]

    def _discrepancy(
        self, job: Job, belief: Belief, search: RobustSearch, design: Array, value: float
    ) -> list[str]:
        """Say how the real system would differ at the design, if that matters."""
        real = Discrepancies(job, belief, [self.output, *(each.output for each in self.required)])
        inputs = replace(search.inputs, design=design)
        size = search.objective.scale if self.is_unitless else _size(search, value)
        return [
            *real.of_objective(self.output, inputs, _NOTICEABLE * size),
            *(said for limit, p in self.limits for said in real.of_limit(limit, inputs, 1 - p)),
        ]

    def _kept(self, search: RobustSearch, design: Array) -> Array:
        """Return the low, middle and high probability that each limit holds, as `(3, limits)`."""
        inputs = replace(search.inputs, design=design)
        samples = [
            FailureSample([each], inputs, _FINAL_SAMPLE, search.rng) for each, _ in search.limits
        ]
        ends = [1 - np.quantile(sample.draws, [0.975, 0.5, 0.025]) for sample in samples]
        return np.reshape(ends, (-1, 3)).T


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
