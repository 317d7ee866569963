"""How well the probability of failure is known, and which runs would narrow it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from uqcore.analysis.adaptive.candidates import without_repeats
from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.reliability.flat import Edge
from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.probability import FailureSample
from uqcore.analysis.reliability.starts import spread_scores
from uqcore.arrays import Array
from uqcore.stages.averaging.scenarios import scenarios_of
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import knows_all
from uqcore.stages.reliability.crashes import Crashes
from uqcore.stages.reliability.estimate import NEGLIGIBLE, Risk, assess_risk, with_posteriors_error
from uqcore.stages.reliability.event import Event
from uqcore.stages.reliability.testing import moves_the_margin, test_points, widened
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import (
    SLACK,
    UNKNOWN,
    Measure,
    Notes,
    Question,
    Standing,
    look_before,
)
from uqcore.stages.search.testing import Tests
from uqcore.wording import rough

_SAMPLE = 4000  # during the search; it gives the probability to about 4%, a sixth of the tolerance
_PROBES = 6  # runs that are spent on the edge of the crashes, half of which are expected to crash
_MINOR_CRASHES = 0.1  # of an interval's high end: crashes that add less are not probed
_BLIND = 12  # runs for each input that look for any change in an output that has shown none
_TRIES = 1000  # to move a run within the constraints; one that they all miss is dropped
_FEWEST_IN_TAILS, _FEWEST_IN_ALL = 6, 10  # with one or two inputs, 2 d runs would show no curve


@dataclass(frozen=True)
class FailureProbability(Question):
    event: Event
    tolerance: float
    size: int | None
    calibrator: str | None

    def batch(self, problem: Problem, runs: int) -> int:
        return self.size or super().batch(problem, runs)

    def usual_runs(self, problem: Problem) -> int:
        # A rough guide, for `check` to plan with.
        return (20 + 2 * len(problem.space)) * max(1, len(problem.scenarios))

    @property
    def seeks_crashes(self) -> bool:
        return self.event.counts_crashes

    def waits_for(self, problem: Problem) -> Collection[str]:
        return [self.calibrator] if self.calibrator else []

    def lacks(self, problem: Problem, succeeded: int, own: int) -> int:
        """Two runs in the tails for each input, and a few in the middle if no stage has those."""
        d = len(problem.space) + (self.calibrator is not None)
        if _has_middle(d, succeeded - own):
            return max(_FEWEST_IN_TAILS, 2 * d) - own
        further = 2 * max(0, len(problem.scenarios) - 1)  # a run on each side, for each scenario
        return max(_FEWEST_IN_ALL, 2 * d + 4) + further - own

    def spread(self, job: Job, belief: Belief, count: int, taken: Array) -> Array:
        can_calibrate = _has_middle(len(job.problem.space), job.ok.size)
        scenarios = self.distributions(job, belief if can_calibrate else None)
        rng = job.rng("first", len(taken))
        d = scenarios[0].dimension
        u = spread_scores(count, d, rng, centred=not _has_middle(d, len(taken)))
        rows = (_allowed(scenarios[i % len(scenarios)], row, rng) for i, row in enumerate(u))
        return without_repeats(job.problem.space, np.vstack(list(rows)), taken, rng=rng)

    def distributions(self, job: Job, belief: Belief | None) -> list[InputDistribution]:
        """Return the inputs in each scenario. With no belief, they follow the prior."""
        space, scenarios = job.problem.space, scenarios_of(job.problem).values()
        posterior = belief.posterior(self.calibrator) if belief else None
        return [InputDistribution(space.at(settings), posterior) for settings in scenarios]

    def risks(self, job: Job, belief: Belief, count: int) -> list[Risk]:
        crashes, event = Crashes(belief.failures, self.seeks_crashes), self.event
        scenarios, risks = self.distributions(job, belief), []
        failed = job.x[event.happened(event.values(job), job.problem)]
        limits = [widened(limit, job, belief) for limit in event.limits]
        for done, inputs in enumerate(scenarios):
            job.progress(f"sampling the failures after {job.size} runs", done, len(scenarios))
            rng = job.rng("sample", job.size, done)
            risk = assess_risk(limits, inputs, crashes, count, rng, event.cuts, failed)
            risks.append(with_posteriors_error(risk, job.rng("smoothing")))  # the same in each
        return risks

    def _measure(self, estimates: Array) -> Measure:
        """Judge `(scenarios, 2)` probabilities and relative widths against the tolerance."""
        probabilities, widths = estimates.T
        logs = np.log(np.maximum(probabilities, NEGLIGIBLE))
        return Measure(widths.max() / self.tolerance, logs / np.log1p(self.tolerance))

    def _before(self, notes: Notes) -> Measure:
        return self._measure(notes["estimates"]) if "estimates" in notes else UNKNOWN

    def tests(self, job: Job) -> Tests:
        return Tests.of(job, partial(moves_the_margin, self.event.limits, job.problem))

    def has_settled(self, job: Job, belief: Belief) -> bool:
        """Say whether every interval is narrow, and any runs of its own ended in a passed test."""
        if job.problem.space.is_extrapolated:  # the error of which is no reason to go on
            belief = Belief(job, certain=True)
        if not job.notes or knows_all(job.ok):
            now = self._measure(_estimates(self.risks(job, belief, _SAMPLE)))
            return now.is_settled(now, SLACK)
        if self.calibrator:  # looks are compared under the search's own posterior
            belief = Belief(job, job.notes, certain=True)
        now = self._measure(_estimates(self.risks(job, belief, _SAMPLE)))
        before = self._before(look_before(job, self.batch(job.problem, job.size)))
        return self.tests(job).passed and now.is_settled(before, SLACK)

    def _is_blind(self, job: Job) -> bool:
        """With no failure, and every run at one value, only more tests can find another."""
        values = self.event.values(job)
        is_flat = (np.fmax.reduce(values, axis=1) == np.fmin.reduce(values, axis=1)).any()
        has_room = job.own.size < _BLIND * (len(job.problem.space) + 1)
        return bool(is_flat and has_room and not self.event.happened(values, job.problem).any())

    def _edge_points(self, job: Job, sample: FailureSample) -> tuple[Array, Array]:
        """Return runs towards failures that stand alone, and others along the edge.

        There are none unless most safe runs are on a plateau of some limit.
        """
        values = self.event.values(job)
        failed, known = self.event.happened(values, job.problem), ~np.isnan(values).all(axis=0)
        safe = values[:, known & ~failed]
        tied = [np.unique(row, return_counts=True)[1].max(initial=0) for row in safe]
        if not failed.any() or max(tied) <= max(1, safe.shape[1] / 2):
            return job.x[:0], job.x[:0]
        edge = Edge(sample.system, sample.inputs, job.x[known], failed[known])
        return edge.towards_lone_failures(), edge.along(job.rng("edge", job.size))

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        risks = self.risks(job, belief, _SAMPLE)
        lone, along = self._edge_points(job, max(risks, key=lambda risk: risk.width).sample)
        probe = _crash_probe(job, risks)

        def acquisitions(count: int) -> list[Acquisition]:
            """Serve the scenarios that have not settled, or else all, to confirm them."""
            wanting = [risk for risk in risks if risk.width > self.tolerance] or risks
            offers = [r.sample.acquisition() for r in sorted(wanting, key=lambda r: -r.width)]
            uncertain = [offer for offer in offers if len(offer.x)]
            leading = np.vstack([probe, lone, along])
            if not uncertain:  # so it looks where a test would
                leading = np.vstack([leading, points(count)])
            first, *others = uncertain or offers[:1]
            return [replace(first, leading=leading), *others]

        estimates, points = _estimates(risks), cache(partial(test_points, job, risks))
        return Standing(
            f"the probability of failure is {', '.join(f'{rough(p)}' for p in estimates[:, 0])}",
            self._measure(estimates),
            acquisitions,
            before=UNKNOWN if self._is_blind(job) else self._before(before),
            passes_test=lambda: not len(probe) + len(lone),
            tests=points,
            matters=partial(moves_the_margin, self.event.limits, job.problem),
            tests_wanted=lambda: len(points(self.batch(job.problem, job.size))),
            notes={"probes": np.array(len(probe), float), "estimates": estimates},
        )


def _estimates(risks: Sequence[Risk]) -> Array:
    return np.array([(risk.probability, risk.width) for risk in risks])


def _has_middle(d: int, runs: int) -> bool:
    """Say whether other runs are enough to fit a plane, and leave one over."""
    return runs >= d + 2


def _allowed(inputs: InputDistribution, u: Array, rng: np.random.Generator) -> Array:
    """Return the point of these scores, or the first of ever farther ones that is allowed."""
    # From u itself to an independent draw, by Crank-Nicolson steps of rising length.
    length = np.linspace(0, 1, _TRIES)[:, None]
    x = inputs.points(np.sqrt(1 - length**2) * u + length * rng.standard_normal((_TRIES, len(u))))
    return x[inputs.space.allows(x)][:1]


def _crash_probe(job: Job, risks: Sequence[Risk]) -> Array:
    """Return a run that narrows down where the solver crashes, while that widens an interval."""
    risk = max(risks, key=lambda each: each.crashing / each.high)
    probed = sum(notes.get("probes", 0) for notes in job.notes)
    if risk.crashing < _MINOR_CRASHES * risk.high or probed >= _PROBES:
        return job.x[:0]
    return risk.crashes.probe(risk.sample.inputs, job.rng("probe", job.size))
