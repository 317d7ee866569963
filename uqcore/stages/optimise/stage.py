"""The `optimise` section: find the inputs that minimise or maximise an output."""

from dataclasses import replace

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.adaptive.objectives import (
    Emulated,
    Objective,
    Sampled,
    deciding_batch,
    find_optimum,
)
from uqcore.analysis.adaptive.optimisation import Domain, next_runs
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.base import ScalarEmulator
from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.emulators.slgp import fit as density_fit
from uqcore.errors import SettingError
from uqcore.stages import budget
from uqcore.stages.base import Job, Problem, Stage, Wave
from uqcore.stages.budget import Demand, Purpose, allowed
from uqcore.stages.density.stage import FEWEST, density_fitter
from uqcore.stages.emulator.stage import FEWEST_RUNS, emulators, fit_emulators
from uqcore.stages.optimise.result import describe_optimum
from uqcore.stages.optimise.summary import summarise_optimum
from uqcore.stages.shared.checks import check_capacity, check_names
from uqcore.stages.shared.functional import Functional, describe, label, statistic
from uqcore.stages.shared.randomness import failure_model, first_runs, require_stochastic, stand_in
from uqcore.stages.summary import Summary


class Optimise(Stage):
    """Batches of runs that seek the best inputs within their ranges."""

    name = "optimise"
    title = "Optimum"
    position = 64

    minimise: str | None = None
    """The output to make small. With neither this nor `maximise`, the study's only output."""
    maximise: str | None = None
    """The output to make large."""
    statistic: Functional | None = None
    """For a stochastic simulator, what to optimise: `mean` (the default), `median`, `variance`,
    `sd`, `{quantile: p}`, or the probability `{above: y}` or `{below: y}`."""
    batch: int | None = Field(None, ge=1, le=5000)
    """How many runs to make at a time: by default 4, or if stochastic a tenth of the budget."""
    budget: int | None = Field(None, ge=0, le=100_000)
    """The most runs to add. By default what the study's `budget` leaves, or else 20 plus 10 per
    input, and ten times that if stochastic. With 0, the optimum is estimated from other runs."""
    tolerance: float = Field(1e-4, ge=0, lt=1)
    """A deterministic search ends early once, twice in a row, no run is expected to gain this
    share of the output's standard deviation."""

    def output(self, problem: Problem) -> str:
        return self.minimise or self.maximise or next(iter(problem.outputs))

    @property
    def sign(self) -> float:
        return -1.0 if self.maximise else 1.0

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return first_runs(problem) if problem.stochastic else ("emulator",)

    def follows(self, problem: Problem) -> tuple[str, ...]:
        return (stand_in(problem),)

    def check(self, problem: Problem) -> None:
        key = "optimise.maximise" if self.maximise else "optimise.minimise"
        name = self.output(problem)
        if self.minimise and self.maximise:
            raise SettingError("optimise.maximise", "give either this or `minimise`, not both.")
        if not (self.minimise or self.maximise) and len(problem.outputs) > 1:
            raise SettingError(
                "optimise", f"say which output to optimise, as in `minimise: {name}`."
            )
        check_names(key, [name], problem.outputs)
        if problem.outputs[name].dims:
            raise SettingError(key, f"'{name}' is an array. Add an output that is one number.")
        if self.statistic:
            require_stochastic(problem, "optimise.statistic")
        if problem.stochastic and "tolerance" in self.model_fields_set:
            raise SettingError(
                "optimise.tolerance", "a stochastic search spends its whole budget. Remove it."
            )
        if not problem.executable and (self.budget or self.batch):
            raise SettingError(
                "optimise", "a table makes no new runs. Remove `budget` and `batch`."
            )
        if problem.stochastic:
            check_capacity(problem, density_fit.MOST_RUNS, "a density")
        runs = allowed(problem, Purpose.SPREAD) + self.most_runs(problem)
        if problem.stochastic and 0 < min(runs, problem.budget or runs) < FEWEST:
            raise SettingError("optimise.budget", f"a random output needs at least {FEWEST} runs.")

    def demand(self, problem: Problem) -> Demand:
        if self.budget is not None:
            return Demand(self.budget)
        usual = (20 + 10 * len(problem.space)) * (10 if problem.stochastic else 1)
        return Demand(min(problem.budget or usual, 100_000 if problem.stochastic else MOST_RUNS))

    def scheme(self) -> object:
        return [self.maximise, self.minimise, label(self.statistic or "mean")]

    def propose(self, job: Job) -> Wave | None:
        made, room = job.own.size, budget.room(self, job)
        if room <= 0:
            return None
        job.progress("runs chosen", made, made + room)
        if job.problem.stochastic:
            return self._sample(job, room, self.batch or -(-(made + room) // 10))
        return self._improve(job, min(room, MOST_RUNS - job.ok.size), self.batch or 4)

    def _improve(self, job: Job, room: int, batch: int) -> Wave | None:
        """Choose a batch by expected improvement."""
        name, rng = self.output(job.problem), job.rng("batch", job.size)
        if job.ok.size < FEWEST_RUNS or room <= 0 or not np.ptp(job.ok.y(name)):
            return None
        emulator, scale = fit_emulators(job, [name])[name], job.ok.y(name).std()
        assert isinstance(emulator, ScalarEmulator)
        exploit = batch > 1 or room <= batch
        x, gain = next_runs(
            emulator, self.sign, _domain(job), min(batch, room), exploit=exploit, rng=rng
        )
        before = job.notes[-1]["gain"][0] if job.notes else np.inf
        if not len(x) or max(before, gain / scale) < self.tolerance:
            return None
        return Wave(x, {"gain": np.array([gain / scale])})

    def _sample(self, job: Job, room: int, batch: int) -> Wave:
        """Spread the first runs evenly, and put the others where the optimum may be."""
        domain, rng = _domain(job), job.rng("batch", job.size)
        space = domain.space
        missing = max(FEWEST - job.ok.size, (job.size + room) * 3 // 10 - job.size)
        if missing > 0:
            size, old = min(max(missing, batch), room), space.to_unit(job.x)
            u = maximin_latin_hypercube(size, len(space), rng=rng, existing=old)
            return Wave(space.from_unit(u))
        objective = self._objective(job)
        assert isinstance(objective, Sampled)
        return Wave(deciding_batch(objective, domain, job.ok.x, min(batch, room), rng))

    def _objective(self, job: Job) -> Objective:
        name, rng = self.output(job.problem), job.rng("objective", job.size)
        if not job.problem.stochastic:
            emulator = emulators(job)[name]
            assert isinstance(emulator, ScalarEmulator)
            return Emulated(emulator, self.sign, rng)
        fit = density_fitter(job)
        density, which = fit(job.ok.x, job.ok.y(name), rng=rng), statistic(self.statistic or "mean")
        return Sampled(density, density.draws(which), density.draws(which, 48, rng=rng), self.sign)

    def compute(self, job: Job) -> xr.DataTree:
        job.progress("locating the optimum", 0, None)
        problem, objective, domain = job.problem, self._objective(job), _domain(job)
        name = self.output(problem)
        optimum = find_optimum(objective, domain, job.ok.x, job.rng("optimum"))
        subject = describe(self.statistic or "mean", name) if problem.stochastic else name
        return describe_optimum(job, name, subject, self.sign, objective, domain, optimum)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_optimum(result, problem)


def _domain(job: Job) -> Domain:
    return Domain(replace(job.problem.space, correlation=None), failure_model(job))
