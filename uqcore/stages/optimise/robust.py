"""Seeking the best controls, while the other inputs stay random."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.constrained import BOLD, BOUND, HOPEFUL
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.analysis.adaptive.robust import RobustSearch, Tail
from uqcore.analysis.reliability.probability import Exposure, FailureSample
from uqcore.analysis.validation.failures import fit_failures
from uqcore.arrays import Array
from uqcore.stages.base import Job, Problem, Wave, labels
from uqcore.stages.emulator.stage import require_runs
from uqcore.stages.optimise.margins import emulated_constraint, emulated_objective
from uqcore.stages.optimise.result import BestInputs, Kept, slices_through
from uqcore.stages.optimise.searches import Seeker, first_wave
from uqcore.stages.result import tree
from uqcore.stages.shared.functional import describe, statistic
from uqcore.stages.shared.levels import at_best_levels
from uqcore.stages.shared.limits import Limit
from uqcore.stages.shared.populations import (
    Population,
    SmoothPosterior,
    calibrator,
    final_posterior,
    interim_posterior,
)
from uqcore.stages.shared.randomness import failure_model

_SURE = 2.0  # the sd that the answer counts against each limit, for 95% that it is kept
_SAMPLED = 0.9  # the answer aims at this share of the allowed failures, for the sampling's error
_HOPE = 20  # the search ends when the optimum is known within this many times the tolerance


@dataclass(frozen=True)
class RobustSeeker(Seeker):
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

    def _search(self, job: Job, posterior: SmoothPosterior | None) -> RobustSearch:
        ok, space = require_runs(job), job.problem.space
        population = Population(space, posterior)
        controls = replace(space.subset(space.controls), correlation=None)
        failures = fit_failures(
            controls, job.x[:, space.controls], ~job.succeeded, repeatable=False
        )
        return RobustSearch(
            space,
            population,
            population.dimension,
            Domain(controls, failures),
            emulated_objective(ok, self.output, self.sign),
            statistic(self.functional),
            [(emulated_constraint(ok, each), 1 - _SAMPLED * (1 - p)) for each, p in self.limits],
            job.rng("search", job.size),
        )

    def _starts(self, job: Job) -> Array:
        return job.ok.x[::-1][:8, job.problem.space.controls]

    def propose(self, job: Job, room: int, batch: int | None) -> Wave | None:
        if wave := first_wave(job, room, 2 * len(job.problem.space) + 4):
            return wave
        posterior, notes = interim_posterior(job, self.needs(job.problem))
        search = self._search(job, posterior)
        bold, tails = search.optimum(BOLD, self._starts(job), cycles=2)
        hopeful, far = search.optimum(HOPEFUL, bold.x[None], cycles=1)
        sure = search.optimum(_SURE, bold.x[None], scattered=0, cycles=1)[0]
        rival, gain = self._rival(search, bold.x, 2.0)
        hope = (abs(sure.value - hopeful.value) + gain) / _size(search, bold.value)
        hope = hope if sure.feasible else np.inf
        before = job.notes[-1].get("hope", np.inf) if job.notes else np.inf
        if max(hope, float(before) / 2) < _HOPE * self.tolerance:
            return None
        # The runs are listed by how much each may move the answer, in the limits' own scales.
        offers = [*_offers(search, bold.x, tails), *_offers(search, hopeful.x, far)]
        doubts, points = search.objective_doubt(np.array([bold.x, rival]))
        offers += list(zip(doubts / search.objective.scale, points, strict=True))
        x = np.array([point for _, point in sorted(offers, key=lambda offer: -offer[0])])
        x = x[is_new(x, job.x) & job.problem.space.allows(x) & failure_model(job).safe(x)]
        emulators = [search.objective.emulator, *(limit.emulator for limit, _ in search.limits)]
        notes["hope"] = np.array(hope)
        return at_best_levels(job, emulators, x[: min(room, batch or 4)], notes)

    def _rival(self, search: RobustSearch, design: Array, sds: float) -> tuple[Array, float]:
        """Return the design that would be best if the objective's emulator erred in its favour.

        The second value is how much of its gain is owed to that error.
        """
        domain, rng = search.domain, search.rng
        near = domain.around(design[None], 48, rng, 0.01)
        designs = np.vstack([design, near, domain.space.sample(48, rng=rng)])
        values = self.sign * search.values(designs)
        doubts = sds * search.objective_doubt(designs)[0]
        if search.statistic.name in ("variance", "above", "below"):  # these are in other units
            doubts = doubts * np.nanstd(values) / search.objective.scale
        # A design that is plainly better than this one was passed over, so it breaks a limit.
        behind = np.where(values < values[0] - doubts, np.inf, np.maximum(values - values[0], 0))
        best = int(np.nanargmax(doubts - behind))
        return designs[best], float(doubts[best] - behind[best])

    def result(self, job: Job) -> xr.DataTree:
        search = self._search(job, final_posterior(job, self.needs(job.problem)))
        found = search.optimum(_SURE, self._starts(job), cycles=4)[0]
        lenient = [(limit, 1 - (1 - p) / _SAMPLED**2) for limit, p in search.limits]
        hopeful = replace(search, limits=lenient).optimum(BOUND, found.x[None], cycles=2)[0]
        rival, gain = self._rival(search, found.x, -BOUND)
        places = np.array([found.x, hopeful.x, rival])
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
            regret=max(self.sign * (found.value - hopeful.value), 0) + gain + misjudged + unless,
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
        exposure = Exposure(
            search.dimension, lambda u: search.points(design[None], u)[0], search.space.allows
        )
        samples = [FailureSample([each], exposure, 30_000, search.rng) for each, _ in search.limits]
        ends = [1 - np.quantile(sample.draws, [0.975, 0.5, 0.025]) for sample in samples]
        return np.reshape(ends, (-1, 3)).T


def _size(search: RobustSearch, value: float) -> float:
    """Return the size of a difference in the statistic that matters."""
    spread = float(np.nanstd(search.values(search.domain.space.sample(32, rng=0))))
    return max(min(spread, abs(value)), spread / 10) or 1.0


def _offers(
    search: RobustSearch, design: Array, tails: Sequence[Tail]
) -> list[tuple[float, Array]]:
    """Offer runs at a design for each limit. One that is far from binding offers little."""
    offers = []
    for tail in tails:
        slack = max(-tail.quantile, 0) / (3 * tail.doubt)
        points = search.points(design[None], tail.scores[:: max(1, len(tail.scores) // 8)])[0]
        offers += [(tail.doubt / (1 + slack**2) / 4**k, point) for k, point in enumerate(points)]
    return offers
