"""The `reliability` section: the probability of failure, from waves of runs near the limit."""

from typing import Literal

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.reliability.starts import spread_scores
from uqcore.arrays import Array
from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.errors import SettingError
from uqcore.stages import budget
from uqcore.stages.base import Job, Problem, Stage, Trait, Wave
from uqcore.stages.budget import Demand
from uqcore.stages.emulator.stage import FEWEST_RUNS, require_runs
from uqcore.stages.reliability.crashes import Crashes
from uqcore.stages.reliability.estimate import NEGLIGIBLE, Risk, assess_risk
from uqcore.stages.reliability.result import describe_reliability
from uqcore.stages.reliability.summary import summarise_reliability
from uqcore.stages.shared.checks import check_names
from uqcore.stages.shared.levels import at_best_levels, first_at_levels
from uqcore.stages.shared.limits import Bounds, Limit, exposure_of, limits_of
from uqcore.stages.shared.populations import (
    Population,
    SmoothPosterior,
    calibrator,
    final_posterior,
    interim_posterior,
)
from uqcore.stages.shared.randomness import failure_model, knows_all, require_deterministic
from uqcore.stages.summary import Summary

_WAVE_SAMPLE, _FINAL_SAMPLE = 4000, 30_000
_MOST_INPUTS = 100
_PROBES = 6  # runs that are spent on the edge of the crashes, half of which are expected to crash


class Reliability(Stage):
    """The probability of failure, down to 1e-8, from waves of runs near the limit."""

    name = "reliability"
    title = "Reliability"
    position = 66
    traits = (Trait.CHOOSES_FIRST_RUNS,)
    uses_scenarios = True
    uses_observations = True

    failure: dict[str, Bounds] = {}
    """What counts as a failure, as `{stress: {above: 300}}`. With several, any one is a failure."""
    budget: int | None = Field(None, ge=0, le=MOST_RUNS)
    """The most runs to add. By default what the study's `budget` leaves, or else 100 plus 20 per
    input for each scenario."""
    batch: int | None = Field(None, ge=1, le=500)
    """How many runs to make at a time: by default 4, or a tenth of the runs so far."""
    tolerance: float = Field(0.25, gt=0, le=2)
    """The search ends once, twice in a row, the emulator's part of the interval is narrower than
    this share of the probability."""
    inputs: Literal["prior", "posterior"] | None = None
    """Which distribution of the inputs to use. By default, the posterior if the study has one."""

    @property
    def limits(self) -> list[Limit]:
        return limits_of(self.failure, required=False)

    def needs(self, problem: Problem) -> tuple[str, ...]:
        source = None if self.inputs == "prior" else calibrator(problem)
        return (source,) if source else ()

    def follows(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator", *self.needs(problem))

    def check(self, problem: Problem) -> None:
        if not self.failure:
            example = f"{{{next(iter(problem.outputs))}: {{above: 300}}}}"
            raise SettingError("reliability.failure", f"say what fails, as in `{example}`")
        check_names("reliability.failure", self.failure, problem.outputs)
        for name, bounds in self.failure.items():
            if (
                bounds.above is not None
                and bounds.below is not None
                and bounds.above < bounds.below
            ):
                raise SettingError(
                    f"reliability.failure.{name}",
                    "either side is a failure, so with `above` less than `below` everything fails",
                )
        reason = "make the simulator's randomness an input, so that its tails can be searched"
        require_deterministic(problem, self.name, reason)
        if self.inputs == "posterior" and not calibrator(problem):
            raise SettingError("reliability.inputs", "a posterior needs `calibration` or `abc`")
        if len(problem.space) > _MOST_INPUTS:
            raise SettingError(self.name, f"it takes at most {_MOST_INPUTS} inputs that vary")
        if not problem.executable and (self.budget or self.batch):
            raise SettingError(self.name, "a table makes no new runs. Remove `budget` and `batch`.")

    def demand(self, problem: Problem) -> Demand:
        if self.budget is not None:
            return Demand(self.budget)
        usual = (100 + 20 * len(problem.space)) * max(1, len(problem.scenarios))
        return Demand(min(problem.budget or usual, MOST_RUNS))

    def propose(self, job: Job) -> Wave | None:
        if (room := min(budget.room(self, job), MOST_RUNS - job.size)) <= 0 or knows_all(job.ok):
            return None
        posterior, notes = interim_posterior(job, self.needs(job.problem))
        populations = _populations(job.problem, posterior)
        if not job.notes or job.ok.size < FEWEST_RUNS:
            x = _first_runs(job, populations, room)
            return first_at_levels(job, x, notes, costly=max(FEWEST_RUNS, len(x) // 3))
        risks = self._risks(job, populations, _WAVE_SAMPLE)
        probe = _crash_probe(job, risks)
        if self._is_settled(risks, job) and not len(probe):
            return None
        size = min(room, self.batch or max(4, job.size // 10))
        if not len(x := _next_runs(job, risks, self.tolerance, size)):
            x = _first_runs(job, populations, size)  # nothing is in doubt: look where no run is
        x = np.vstack([probe, x])[:size]
        notes["probes"] = np.array(len(probe), float)
        estimates = [(risk.probability, risk.width) for risk in risks]
        emulators = [limit.emulator for limit in risks[0].sample.limits]
        return at_best_levels(job, emulators, x, notes | {"estimates": np.array(estimates)})

    def _risks(self, job: Job, populations: list[Population], count: int) -> list[Risk]:
        ok, crashes, risks = require_runs(job), Crashes(failure_model(job)), []
        limits = [limit.emulated(ok) for limit in self.limits]
        for done, population in enumerate(populations):
            job.progress(f"sampling the failures after {job.size} runs", done, len(populations))
            rng = job.rng("sample", job.size, done)
            risks.append(assess_risk(limits, exposure_of(population), crashes, count, rng))
        return risks

    def _is_settled(self, risks: list[Risk], job: Job, slack: float = 1.0) -> bool:
        """Say whether every interval is narrow, and the last runs bore out the one before."""
        tolerance = slack * self.tolerance
        if not all(risk.width <= tolerance for risk in risks):
            return False
        if not job.notes or knows_all(job.ok):
            return True
        before = job.notes[-1].get("estimates", np.zeros((0, 2)))
        return len(before) == len(risks) and all(
            width <= 2 * tolerance and _agree(risk.probability, then, tolerance)
            for risk, (then, width) in zip(risks, before, strict=True)
        )

    def compute(self, job: Job) -> xr.DataTree:
        populations = _populations(job.problem, final_posterior(job, self.needs(job.problem)))
        risks = self._risks(job, populations, _FINAL_SAMPLE)
        # Another sample, and later stages' runs, move the widths a little from where it stopped.
        converged = self._is_settled(risks, job, slack=2.0)
        return describe_reliability(job, self.limits, populations, risks, converged=converged)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_reliability(result, problem, self.limits)


def _agree(now: float, then: float, tolerance: float) -> bool:
    return max(now, then) < NEGLIGIBLE or abs(now - then) <= tolerance * max(now, then)


def _populations(problem: Problem, posterior: SmoothPosterior | None) -> list[Population]:
    scenarios = list(problem.scenarios.values()) or [{}]
    return [Population(problem.space.at(settings), posterior) for settings in scenarios]


def _first_runs(job: Job, populations: list[Population], room: int) -> Array:
    """Spread runs over the tails, and over the middle too if no earlier stage has."""
    d, rng = populations[0].dimension, job.rng("first", job.size)
    centred = job.ok.size < d + 2
    count = min(room, max(10, 2 * d + 4) + 2 * (len(populations) - 1) if centred else max(6, 2 * d))
    u = spread_scores(count, d, rng, centred=centred)
    x = np.vstack(
        [_allowed(populations[i % len(populations)], row, rng) for i, row in enumerate(u)]
    )
    return x[is_new(x, job.x)]


def _allowed(population: Population, u: Array, rng: np.random.Generator) -> Array:
    """Return the point of these scores, or the first of ever farther ones that is allowed."""
    reach = np.linspace(0, 1, 1000)[:, None]
    x = population(np.sqrt(1 - reach**2) * u + reach * rng.standard_normal((len(reach), len(u))))
    return x[population.space.allows(x)][:1]


def _crash_probe(job: Job, risks: list[Risk]) -> Array:
    """Return a run that narrows down where the solver crashes, while that widens an interval."""
    risk = max(risks, key=lambda each: each.crashing / each.high)
    if risk.crashing < risk.high / 10 or sum(n.get("probes", 0) for n in job.notes) >= _PROBES:
        return job.x[:0]
    return risk.crashes.probe(risk.sample.exposure, job.rng("probe", job.size))


def _next_runs(job: Job, risks: list[Risk], tolerance: float, size: int) -> Array:
    """Share a wave among the scenarios that have not settled, or among all to confirm them."""
    wanting = [risk for risk in risks if risk.width > tolerance] or risks
    wanting = sorted(wanting, key=lambda risk: -risk.width)[:size]
    counts = [len(part) for part in np.array_split(range(size), len(wanting))]
    chosen = (
        risk.sample.informative(count, lambda x: is_new(x, job.x))
        for risk, count in zip(wanting, counts, strict=True)
    )
    return np.vstack(list(chosen))
