"""What the uncertainty and sensitivity stages share: the outputs that they are about."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.uncertainty.contours import LeftOutRuns
from uqcore.analysis.uncertainty.integration import Estimate, Sampler
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.angles import Circle
from uqcore.arrays import Array, Mask
from uqcore.emulators.base import Emulator, ScalarEmulator
from uqcore.emulators.limits import tied
from uqcore.emulators.multi.column import JointOutput
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.errors import SettingError
from uqcore.simulators.outputs import Output
from uqcore.space import Space
from uqcore.stages.averaging.grids import CONSTANT, SHOWN, About
from uqcore.stages.averaging.statistics import Functional, describe, statistic
from uqcore.stages.base import Stage
from uqcore.stages.checks import check_names
from uqcore.stages.density.stage import density_outputs, load_densities
from uqcore.stages.emulator.stage import emulators
from uqcore.stages.job import Job
from uqcore.stages.observing.posteriors import calibrator
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import stand_in
from uqcore.stages.result import SCENARIO, Variable, Variables

DRAWS, FEW_DRAWS = 199, 79
"""With these, the ends of a 95% interval are the 5th, or the 2nd, from each end of the draws."""
_DENSITY_COST = 64  # roughly, in scalar emulators
_DENSITY_DRAWS = 100  # distinct ones: two or three lie beyond each end of an interval
_RARE = 10  # runs, which give the variance of what they alone show to about a half
_PLATEAU = 3  # runs with one value, as the emulator takes it
_PROBES = 32  # points, over which a typical error is taken
_RARITY_PROBES, _PER_KURTOSIS, _MOST_RARITY = (
    4096,
    12,
    8,
)  # a normal's kurtosis is 3; time is in step
_SMALL_STUDY = 2000  # runs times inputs, to which the cost of a prediction is proportional


@dataclass(frozen=True)
class AnalysedOutput:
    """One output, in a form that can be sent to a worker."""

    name: str
    spec: Output
    level: Array  # (k,)
    """The least value of each cell, or NaN if the cell is always missing."""
    highest: Array  # (k,)
    constant: Mask  # (k,)
    runs: int
    space: Space
    emulator: Emulator | DensityEmulator | None = None
    """None if no cell varies."""
    functional: Functional | None = None
    """The feature of a random output's distribution that stands for it."""
    circle: Circle | None = None
    rare: Mask | None = None
    """The cells of an array that leave their floor or ceiling in only a few runs, if any do."""
    y: Array | None = None
    """The runs' values, if it is one number."""

    @classmethod
    def of_runs(cls, job: Job, name: str) -> "AnalysedOutput":
        y = job.y(name).reshape(job.size, -1)
        low, high = np.fmin.reduce(y), np.fmax.reduce(y)
        constant = _is_constant(y)
        spec, circle = job.problem.outputs[name], job.problem.circles.get(name)
        rare = np.any([tied(y, end) & ((y != end).sum(0) < _RARE) for end in (low, high)], axis=0)
        found = cls(name, spec, low, high, constant, job.size, job.problem.space, circle=circle)
        if not spec.dims:
            return replace(found, y=y[:, 0])
        return replace(found, rare=rare) if rare.any() else found

    @cached_property
    def left_out(self) -> LeftOutRuns | None:
        """Its runs as the emulator predicts them, if it is one number with no noise.

        A plateau has a gate of its own, and a shift of its value would mean nothing.
        """
        emulator = self.emulator
        if self.y is None or not isinstance(emulator, ScalarEmulator) or emulator.noise_variance:
            return None
        if np.unique(self.y, return_counts=True)[1].max() >= _PLATEAU:
            return None
        predicted = emulator.leave_one_out().mean
        return LeftOutRuns(self.y, predicted) if len(predicted) == len(self.y) > 2 else None

    def unseen(self, x: Array) -> Array:
        """Return the variance that each cell may have beyond its emulator's, over some points.

        A rare cell's pattern rests on a few runs, which the emulator does not allow for. It may
        err as much as the worst cell does.
        """
        if self.rare is None or not isinstance(self.emulator, Emulator):
            return np.zeros(len(self.level))
        return self.rare * np.nanmax(self.emulator.predict(x[:_PROBES]).variance.mean(0))

    def beside_cheaper(self, job: Job) -> "AnalysedOutput":
        """A few costly runs may all lie on a plateau, or agree in an error of their mesh."""
        levels = [at.ok.y(self.name).reshape(-1, len(self.level)) for at in job.levels]
        levels = [np.vstack(levels)] if job.problem.space.is_extrapolated else levels
        varies = np.any([~_is_constant(y) & ~np.isnan(y).all(0) for y in levels if len(y)], axis=0)
        return replace(self, constant=self.constant & ~varies)

    def reaching(self, job: Job) -> "AnalysedOutput":
        """The cheap runs show values that the few costly ones do not, by the emulator's word."""
        if not (job.cheaper_runs and isinstance(self.emulator, Emulator)) or self.spec.dims:
            return self
        y = self.emulator.mean(np.vstack([at.ok.x for at in job.levels]))
        return replace(
            self, level=np.fmin(self.level, y.min()), highest=np.fmax(self.highest, y.max())
        )

    def with_emulator(self, emulator: Emulator) -> "AnalysedOutput":
        varies = ~(self.constant | np.isnan(self.level))
        emulator = emulator.alone if isinstance(emulator, JointOutput) else emulator
        return replace(self, emulator=emulator) if varies.any() else self

    def with_density(self, emulator: DensityEmulator, functional: Functional) -> "AnalysedOutput":
        if self.constant.all():
            level = emulator.draws(statistic(functional), 1, rng=0)(self.space.sample(1, rng=0))[0]
            return replace(self, level=level, functional=functional)
        return replace(self, emulator=emulator, functional=functional)

    @property
    def valid(self) -> tuple[float, float]:
        """The limits of what is analysed."""
        name = statistic(self.functional).name if self.functional else "mean"
        if name in ("above", "below", "sd", "variance"):
            return 0, 1 if name in ("above", "below") else np.inf
        return self.spec.valid or (-np.inf, np.inf)

    @property
    def cost(self) -> int:
        """The cost of evaluating it, in scalar emulators."""
        if isinstance(self.emulator, Emulator):
            return len(self.emulator.components().scores)
        return _DENSITY_COST if self.emulator else 0

    @cached_property
    def rarity(self) -> float:
        """Return how many times the usual points a sample needs, if rare cases make the variance.

        The relative error of a variance from n points is sqrt((kurtosis - 1) / n).
        """
        if self.spec.dims or not isinstance(self.emulator, Emulator):
            return 1.0
        sampler = Sampler(_RARITY_PROBES, np.arange(len(self.space)), np.random.default_rng(0))
        y = self.emulator.mean(self.space.from_unit(sampler.points(1)[0]))
        squares = ((y - y.mean()) / (np.ptp(y) or 1)) ** 2
        kurtosis = np.mean(squares**2) / squares.mean() ** 2 if squares.any() else 0.0
        return float(np.clip(kurtosis / _PER_KURTOSIS, 1, _MOST_RARITY))

    def surrogate(self, count: int, rng: np.random.Generator) -> Surrogate:
        """Return it with `count` draws. Those of a density are costly, so some are repeated."""
        if isinstance(self.emulator, Emulator):
            return Surrogate.of(self.emulator, self.space, count, rng=rng)
        if not (self.emulator and self.functional):
            return Surrogate.constant(self.level, count)
        distinct = min(count, _DENSITY_DRAWS)
        draws = self.emulator.draws(statistic(self.functional), distinct, rng=rng)
        found = Surrogate.of_draws(draws, self.space, rng=rng)
        return replace(found, draws=lambda x: found.draws(x)[np.arange(count) % distinct])

    def variables(self, stored: Variable, values: Estimate | Array) -> Variables:
        """Return a variable. One per cell is laid on the output's grid, with NaN where missing."""
        if not stored.per_cell:
            return stored.holding(values)

        def gridded(flat: Array) -> Array:
            flat = np.where(np.isnan(self.level), np.nan, flat)
            return flat.reshape((*flat.shape[:-1], *self.spec.shape))

        laid = values.map(gridded) if isinstance(values, Estimate) else gridded(values)
        return stored.holding(laid, *self.spec.dims)

    def dataset(self, found: Variables, coords: Mapping[str, Any]) -> xr.Dataset:
        flags = CONSTANT.holding(self.constant.reshape(self.spec.shape), *self.spec.dims)
        used = {dim for dims, _ in found.values() for dim in dims}
        grids = {
            name: grid for name, grid in {**coords, **self.spec.labels}.items() if name in used
        }
        unit, feature = self.spec.unit, None
        if self.functional:
            feature = describe(self.functional, self.name)
            if statistic(self.functional).name in ("variance", "above", "below"):
                unit = ""
        turn = [self.circle.usual_middle, self.circle.period] if self.circle else None
        about = About(
            unit=unit, cells=int(np.isfinite(self.level).sum()), quantity=feature, turn=turn
        )
        return xr.Dataset(found | flags, grids, about.dataset().attrs)


class Analysis(Stage):
    """A stage that averages emulated outputs over the inputs."""

    usual = True

    outputs: list[str] | None = Field(None, min_length=1)
    """The outputs to analyse. By default, all."""
    inputs: Literal["prior", "posterior"] | None = None
    """`posterior` takes the calibrated inputs from `calibration`, or else from `abc`, and is the
    default in a study that has either. `prior` takes the distributions under `inputs`."""
    functional: Functional = "mean"
    """In a stochastic study, what to analyse of each output's distribution at given inputs: `mean`,
    `median`, `variance`, `sd`, `{quantile: p}`, or a probability `{above: y}` or `{below: y}`."""

    def needs(self, problem: Problem) -> tuple[str, ...]:
        tails = [] if self.forecasts else problem.having(Trait.TESTS_TAILS)
        return (stand_in(problem), *tails, *self.calibrators(problem))

    def has(self, trait: Trait, problem: Problem) -> bool:
        if trait is Trait.AVERAGES_PRIOR:
            stage = self.settled(problem)
            return not stage.forecasts and "emulator" in stage.needs(problem)
        return super().has(trait, problem)

    def settled(self, problem: Problem) -> Self:
        calibrated = self.inputs is None and calibrator(problem)
        return self.model_copy(update={"inputs": "posterior"}) if calibrated else self

    @property
    def forecasts(self) -> bool:
        """Whether the inputs follow a posterior."""
        return self.inputs == "posterior"

    def calibrators(self, problem: Problem) -> tuple[str, ...]:
        """Name the stage whose posterior the inputs follow, if they do."""
        name = calibrator(problem)
        return (name,) if name and self.forecasts else ()

    def available(self, problem: Problem) -> list[str]:
        """Return the outputs that can be analysed."""
        if "density" in self.needs(problem):
            return density_outputs(problem)
        return list(problem.outputs)

    def chosen(self, problem: Problem) -> list[str]:
        return [name for name in self.available(problem) if name in (self.outputs or [name])]

    def check_outputs(self, problem: Problem, taken: Collection[str]) -> None:
        """Refuse outputs that cannot be analysed, and coordinates that are named like a result."""
        if self.functional != "mean" and "density" not in self.needs(problem):
            raise SettingError(
                f"{self.name}.functional", "this needs an emulated stochastic simulator"
            )
        if self.forecasts and not calibrator(problem):
            raise SettingError(f"{self.name}.inputs", "a posterior needs `calibration` or `abc`")
        taken = {*taken, CONSTANT.name, *([SCENARIO] if problem.scenarios else [])}
        key, named = f"{self.name}.outputs", self.outputs or ()
        check_names(key, named, problem.outputs)
        check_names(key, named, self.available(problem), "'{}' has no density")
        for name in self.chosen(problem):
            for dim in problem.outputs[name].dims:
                if dim.removesuffix("_low").removesuffix("_high") in taken:
                    raise SettingError(
                        f"outputs.{name}.coords",
                        f"'{dim}' is the name of a result of {self.name}. Rename the coordinate.",
                    )

    def analysed(self, job: Job, names: Sequence[str]) -> list[AnalysedOutput]:
        """Return the outputs with their emulators."""
        ok = job.ok
        seen = ok.with_alike.ok
        found = [AnalysedOutput.of_runs(seen, name) for name in names]
        if "density" in job.results:
            densities = load_densities(job.results["density"])
            return [s.with_density(densities[s.name], self.functional) for s in found]
        fitted = emulators(job)
        return [s.beside_cheaper(seen).with_emulator(fitted[s.name]).reaching(seen) for s in found]


def _is_constant(y: Array) -> Mask:
    low, high = np.fmin.reduce(y), np.fmax.reduce(y)
    return high - low <= 4 * np.finfo(float).eps * np.maximum(abs(low), abs(high))


def draws_for(analysed: Sequence[AnalysedOutput]) -> int:
    """Return how many functions to draw of each output."""
    return DRAWS if len(analysed) <= SHOWN else FEW_DRAWS


def load(analysed: Sequence[AnalysedOutput], problem: Problem) -> float:
    """Return the cost of one point for all these outputs, where a small scalar study has 1."""
    size = max(1, analysed[0].runs * len(problem.space) / _SMALL_STUDY)
    return size * max(1, sum(output.cost for output in analysed))
