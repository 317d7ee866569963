"""Seeking the best controls, while the other inputs stay random."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.constrained import AT_MEAN, BOUND, OPTIMISTIC
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.analysis.adaptive.robust import RobustSearch
from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.probability import FailureSample
from uqcore.analysis.validation.failures import fit_failures
from uqcore.arrays import Array
from uqcore.stages.base import Job, Problem, labels
from uqcore.stages.optimise.margins import emulated_constraint, emulated_objective
from uqcore.stages.optimise.result import BestInputs, Kept, slices_through
from uqcore.stages.optimise.searches import DeterministicOptimiser
from uqcore.stages.result import tree
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import Notes, Question, Standing, over_tolerance
from uqcore.stages.shared.functional import describe, statistic
from uqcore.stages.shared.limits import Limit
from uqcore.stages.shared.posteriors import calibrator

_SURE = 2.0  # the sd that the answer counts against each limit, for 95% that it is kept
_SAMPLED = 0.9  # the answer aims at this share of the allowed failures, for the sampling's error
_EARLY = 2 / 3
_WANDER = 0.25  # of the gap, which is four sd wide: a move within one sd is no progress
_WIDEST_GAP = 0.5  # of the objective's spread: with more, the emulator has yet to find its form
_GAP_PER_TOLERANCE = (
    20  # the search ends when the optimum is known within this many times the tolerance
)


@dataclass(frozen=True)
class RobustOptimiser(DeterministicOptimiser):
    limits: Sequence[tuple[Limit, float]]
    tolerance: float
    calibrated: bool
    """Whether the random inputs follow the study's posterior, if it has one."""

    effort = 2

    @property
    def subject(self) -> str:
        return describe(self.functional, self.output)

    def needs(self, problem: Problem) -> tuple[str, ...]:
        source = calibrator(problem) if self.calibrated else None
        return (source,) if source else ()

    def waits_for(self, problem: Problem) -> Collection[str]:
        return self.needs(problem)

    def first_runs(self, d: int) -> int:
        return 2 * d + 4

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
            [
                (emulated_constraint(belief, each), 1 - _SAMPLED * (1 - p))
                for each, p in self.limits
            ],
            job.rng("search", job.size),
        )

    def _starts(self, job: Job) -> Array:
        return job.ok.x[::-1][:8, job.problem.space.controls]

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        search = self._search(job, belief)
        at_mean, tails = search.optimum(AT_MEAN, self._starts(job), cycles=2)
        optimistic = search.given(OPTIMISTIC, tails, at_mean.x[None], scattered=True)
        pessimistic = search.given(_SURE, tails, at_mean.x[None], scattered=False)
        rival, gain = self._rival(search, at_mean.x, 2.0)
        size = _size(search, at_mean.value)
        gap = (
            (abs(pessimistic.value - optimistic.value) + gain) / size
            if pessimistic.feasible
            else np.inf
        )
        look = np.array([job.size, gap, at_mean.value])
        earlier = [notes["look"] for notes in job.notes if "look" in notes]
        to_gain = min(gap, _progress(np.array([*earlier, look]), size))
        standing = self.standing(
            at_mean.value if at_mean.feasible else np.nan,
            over_tolerance(to_gain, _GAP_PER_TOLERANCE * self.tolerance),
            before,
            lambda _: [
                search.acquisition(
                    np.array([at_mean.x, optimistic.x]), tails, np.array([at_mean.x, rival])
                )
            ],
        )
        return replace(standing, notes={**standing.notes, "look": look})

    def _rival(self, search: RobustSearch, design: Array, sds: float) -> tuple[Array, float]:
        """Return the design that would be best if the objective's emulator erred in its favour.

        The second value is how much of its gain is owed to that error.
        """
        domain, rng = search.domain, search.rng
        near = domain.around(design[None], 48, rng, 0.01)
        designs = np.vstack([design, near, domain.space.sample(48, rng=rng)])
        values = self.sign * search.values(designs)
        errors = sds * search.objective_sd(designs)
        if search.statistic.name in ("variance", "above", "below"):  # these are in other units
            errors = errors * np.nanstd(values) / search.objective.scale
        # A design that is plainly better than this one was passed over, so it breaks a limit.
        behind = np.where(values < values[0] - errors, np.inf, np.maximum(values - values[0], 0))
        best = int(np.nanargmax(errors - behind))
        return designs[best], float(errors[best] - behind[best])

    def result(self, job: Job) -> xr.DataTree:
        search = self._search(job, Belief(job))
        found = search.optimum(_SURE, self._starts(job), cycles=4)[0]
        lenient = [(limit, 1 - (1 - p) / _SAMPLED**2) for limit, p in search.limits]
        optimistic = replace(search, limits=lenient).optimum(BOUND, found.x[None], cycles=2)[0]
        rival, gain = self._rival(search, found.x, -BOUND)
        places = np.array([found.x, optimistic.x, rival])
        value = float(search.values(found.x[None], search.outcomes(8192))[0])
        draws = search.value_draws(found.x[None])[:, 0]
        low, high = value + np.quantile(draws - np.median(draws), [0.025, 0.975])
        # The search's small sample misjudges the objective by about as much as it does here.
        misjudged = abs(value - found.value)
        kept = self._kept(search, found.x)
        asked = np.array([p for _, p in self.limits])
        feasible = bool(np.all(kept[1] >= asked))
        unless = 0.0 if feasible else np.nan  # with no feasible design, there is no answer
        root = BestInputs(
            input=labels(search.domain.space.names),
            location=found.x + unless,
            location_low=places.min(0) + unless,
            location_high=places.max(0) + unless,
            location_draws=places + unless,
            value=value + unless,
            value_low=low - misjudged / 10 + unless,
            value_high=high + misjudged / 10 + unless,
            regret=max(self.sign * (found.value - optimistic.value), 0) + gain + misjudged + unless,
            feasible=feasible,
            **self.about(job, spread=_size(search, value)),
        )

        def band(designs: Array) -> Array:
            draws = search.value_draws(designs, 64)
            return np.quantile(draws, [0.5, 0.025, 0.975], axis=0)

        return tree(
            root,
            progress=self.path(job),
            slices=slices_through(found.x, search.domain, band, steps=21),
            limits=Kept(value=kept[1], value_low=kept[0], value_high=kept[2]),
        )

    def _kept(self, search: RobustSearch, design: Array) -> Array:
        """Return the low, middle and high probability that each limit holds, as `(3, limits)`."""
        inputs = replace(search.inputs, design=design)
        samples = [FailureSample([each], inputs, 30_000, search.rng) for each, _ in search.limits]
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
    return float(max(gaps[is_early].min() - gaps.min(), moved))


def _size(search: RobustSearch, value: float) -> float:
    """Return the size of a difference in the statistic that matters."""
    return max(min(search.spread, abs(value)), search.spread / 10) or 1.0
