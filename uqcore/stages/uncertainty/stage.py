"""The `uncertainty` section: what the inputs' uncertainty does to the outputs."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

import numpy as np
import xarray as xr
from pydantic import BeforeValidator, Field, PrivateAttr, ValidationInfo, field_validator

from uqcore.analysis.uncertainty.distributions import loadings
from uqcore.analysis.uncertainty.integration import REPLICATES, replicate_size
from uqcore.arrays import Array
from uqcore.emulators.limits import tied
from uqcore.errors import SettingError
from uqcore.settings import digest
from uqcore.stages.averaging.extrapolation import Extrapolation, gap_doubts
from uqcore.stages.averaging.grids import SHOWN
from uqcore.stages.averaging.outputs import AnalysedOutput, Analysis, draws_for, load
from uqcore.stages.averaging.scenarios import (
    averaged_controls,
    held,
    scenario_samples,
    scenarios_of,
    worst_extrapolation,
)
from uqcore.stages.budget import Demand
from uqcore.stages.calibration.forecasting import real_outputs, with_discrepancy
from uqcore.stages.calibration.real import RealOutput
from uqcore.stages.checks import check_names, check_room, refuse_sizes
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.emulator.stage import Emulation, emulators
from uqcore.stages.job import Job, Wave
from uqcore.stages.observing.posteriors import at_draws, stored_draws
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import repeats_are_wasted
from uqcore.stages.result import by_scenario, labels, together
from uqcore.stages.summary import Summary
from uqcore.stages.uncertainty.emulated import Propagation
from uqcore.stages.uncertainty.result import (
    CONTROL,
    LEVEL,
    OTHER,
    THRESHOLD,
    Distribution,
    Propagated,
)
from uqcore.stages.uncertainty.simulated import (
    FEWEST_RUNS,
    require_enough,
    rows_of,
    statistics_of_runs,
)
from uqcore.stages.uncertainty.statistics import OutputStatistics, add_covariances
from uqcore.stages.uncertainty.summary import summarise_uncertainty
from uqcore.stages.wrapping import check_thresholds

Thresholds = Annotated[
    list[float],
    Field(max_length=20),
    BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=float | list[float],
    ),
]
_RUNS, _MOST_RUNS = 1000, 100_000
_FORECASTS = 100  # runs in each scenario after an ensemble, unless a quarter of a budget is kept
_MOST_CONTROLS = 3  # to draw an output against
_SAMPLE = "sample"  # the note on a wave that holds its draws from the posterior


class Uncertainty(Analysis):
    """The distribution of each output that follows from the distribution of the inputs."""

    name = "uncertainty"
    title = "Uncertainty"
    version = 3

    method: Literal["emulator", "monte_carlo"] = "emulator"
    """`monte_carlo` runs the simulator itself at random inputs, and needs no emulator. It is the
    default after an ensemble calibration."""
    samples: int | None = Field(None, ge=FEWEST_RUNS, le=2**19)
    """How many points to evaluate: by default about 16,384 of the emulator, or 1,000 runs in
    each scenario. With r outputs and components in all, at most 524,288 / r points are used."""
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [0.025, 0.25, 0.5, 0.75, 0.975], min_length=1, max_length=20
    )
    """The probabilities at which to give quantiles."""
    thresholds: dict[str, Thresholds] = {}
    """For any output, one or more values whose probability of being exceeded is wanted."""

    _question: str | None = PrivateAttr(None)
    """A digest of what decides where Monte Carlo runs, beside the inputs' own distribution."""

    @field_validator("samples")
    @classmethod
    def _can_be_run(cls, samples: int | None, info: ValidationInfo) -> int | None:
        if info.data.get("method") == "monte_carlo" and (samples or 0) > _MOST_RUNS:
            raise ValueError(f"monte_carlo makes at most {_MOST_RUNS:,} runs")
        return samples

    @property
    def adaptive(self) -> bool:  # type: ignore[override]
        return self.forecasts

    def settled(self, problem: Problem) -> Self:
        stage = super().settled(problem).model_copy()
        if stage.forecasts and problem.having(Trait.BY_RUNS_ALONE):
            share = (problem.budget or 0) // 4 // len(scenarios_of(problem))
            usual: dict[str, object] = {"method": "monte_carlo"}
            if "method" not in self.model_fields_set or self.method == "monte_carlo":
                usual["samples"] = self.samples or max(FEWEST_RUNS, share or _FORECASTS)
                stage = stage.model_copy(update=usual)
        parts: list[object] = [*problem.scenarios.values()]
        for name in stage.calibrators(problem):
            seen = problem.observations.items()
            parts.append(problem.stages[name].model_dump(mode="json", exclude_defaults=True))
            parts += [(of, data.facts()) for of, data in seen]
        stage._question = digest(parts) if parts else None
        return stage

    def scheme(self) -> object:
        return self._question

    def needs(self, problem: Problem) -> tuple[str, ...]:
        if self.method == "emulator":
            return super().needs(problem)
        sources = self.calibrators(problem)
        if self._real(problem):  # a discrepancy is worked out from what its calibration used
            return (*problem.stages[sources[0]].needs(problem), *sources)
        return sources

    def _real(self, problem: Problem) -> list[str]:
        """Name the outputs whose figures are of the real system."""
        observed = with_discrepancy(problem) if self.forecasts else []
        return [name for name in observed if name in (self.outputs or [name])]

    def _real_outputs(self, job: Job) -> dict[str, RealOutput]:
        has_emulators = Emulation.name in job.results
        names = self._real(job.problem)
        return real_outputs(job, names, lambda _: emulators(job) if has_emulators else {})

    def check(self, problem: Problem) -> None:
        self.check_outputs(problem, Distribution.taken_names())
        chosen = self.chosen(problem)
        check_names("uncertainty.thresholds", self.thresholds, chosen, "no output '{}' is analysed")
        check_thresholds("uncertainty.thresholds", self.thresholds, problem)
        if self.method == "emulator":
            return
        refuse_sizes(problem, "uncertainty.method", "monte_carlo")
        if not problem.executable:
            raise SettingError(
                "uncertainty.method", "monte_carlo makes new runs, which a table cannot"
            )
        check_room(problem, self, FEWEST_RUNS * len(scenarios_of(problem)))

    def demand(self, problem: Problem) -> Demand:
        scenarios = len(scenarios_of(problem))
        runs = (self.samples or _RUNS) * scenarios if self.method == "monte_carlo" else 0
        return Demand(runs, batch=scenarios)

    def propose(self, job: Job) -> Wave | None:
        if not self.forecasts:
            x = self._in_scenarios(job, self._sample(job))
            x = x if repeats_are_wasted(job.problem) else x[job.own.size :]
            return Wave(x) if len(x) else None
        space, drawn = job.problem.space, self._sample(job)
        if (missing := (self.samples or _RUNS) - len(drawn)) <= 0:
            return None
        rng, (name,) = job.rng("runs", len(drawn)), self.calibrators(job.problem)
        draws = stored_draws(job.interim(name), space.subset(space.parameters))
        x = at_draws(space, space.sample(missing, rng=rng), draws, rng)
        return Wave(self._in_scenarios(job, x), {_SAMPLE: x})

    def _sample(self, job: Job) -> Array:
        """Return the Monte Carlo sample, which starts with any smaller one."""
        space, size = job.problem.space, self.samples or _RUNS
        if self.forecasts:
            return np.vstack([np.empty((0, len(space))), *(n[_SAMPLE] for n in job.notes)])[:size]
        return space.sample(size, rng=job.rng("runs"))

    def _in_scenarios(self, job: Job, x: Array) -> Array:
        """Return each point in every scenario in turn, so that a budget cuts them all alike."""
        each = [held(job.problem.space, s, x) for s in scenarios_of(job.problem).values()]
        return np.stack(each, axis=1).reshape(-1, x.shape[1])

    def compute(self, job: Job) -> xr.DataTree:
        problem = job.problem
        outputs, root = (
            self._simulated(job) if self.method == "monte_carlo" else self._emulated(job)
        )
        scalars = [by_case for by_case in outputs if not by_case[0].output.spec.dims]
        coords = {
            LEVEL: self._levels,
            OTHER: labels([by_case[0].output.name for by_case in scalars]),
            CONTROL: labels([problem.space.names[j] for j in _drawn_controls(problem)]),
        }
        for together_in_one in zip(*scalars, strict=True) if len(scalars) > 1 else ():
            add_covariances(together_in_one, job.rng("covariance"))
        nodes = {}
        for by_case in outputs:
            given = {THRESHOLD: self._thresholds(by_case[0].output.name)}
            groups = [
                case.output.dataset(case.variables(), coords | case.coords | given)
                for case in by_case
            ]
            named = dict(zip(scenarios_of(problem), groups, strict=True))
            nodes[by_case[0].output.name] = by_scenario(named)
        return xr.DataTree.from_dict({"/": root, **nodes})

    @property
    def _levels(self) -> list[float]:
        return sorted(set(self.quantiles))

    def _limits(self, output: AnalysedOutput) -> list[float]:
        """Return an output's thresholds, in the turn of its runs if it wraps."""
        given = self._thresholds(output.name)
        return [output.circle.unwrapped(t).item() for t in given] if output.circle else given

    def _thresholds(self, name: str) -> list[float]:
        return sorted(set(self.thresholds.get(name, ())))

    def _emulated(self, job: Job) -> tuple[Sequence[list[OutputStatistics]], xr.Dataset]:
        analysed, ok = self.analysed(job, self.chosen(job.problem)), job.ok
        wanted = self.samples or max(4096, 16384 / np.sqrt(load(analysed, job.problem)))
        if not (self.samples or self.forecasts):
            wanted *= max(output.rarity for output in analysed[:SHOWN])
        most = max(4096, 2**19 / max(1, sum(output.cost for output in analysed)))
        size = replicate_size(min(wanted, most))
        cases = scenario_samples(job, size, posterior=self.forecasts)
        real = self._real_outputs(job)
        tasks = [
            Propagation(
                output,
                cases,
                self._levels,
                self._limits(output),
                _drawn_controls(job.problem) if index < SHOWN else [],
                draws_for(analysed),
                job.rng("output", output.name),
                real.get(output.name),
            )
            for index, output in enumerate(analysed)
        ]
        outputs, bases, scores = zip(*job.each("propagating", Propagation.run, tasks), strict=True)
        every = [case for by_case in outputs for case in by_case]
        matrices = loadings([b for b in bases for _ in cases], [s for each in scores for s in each])
        for case, matrix in zip(every, matrices, strict=True):
            case.statistics[Distribution.loadings.name] = matrix.T
        root = Propagated(
            method=self.method,
            samples=size * REPLICATES,
            failed=job.size - ok.size,
            blurred=[s.name for s in analysed if _at_plateau(ok, s, self._limits(s))],
            real=list(real) or None,
        )
        return outputs, together(root, worst_extrapolation(cases))

    def _simulated(self, job: Job) -> tuple[Sequence[list[OutputStatistics]], xr.Dataset]:
        count = len(scenarios_of(job.problem))
        rows = rows_of(job, self._in_scenarios(job, self._sample(job)))
        rows = rows[: len(rows) - len(rows) % count]
        samples, ok = [job.where(rows[i::count]) for i in range(count)], job.where(rows).ok
        require_enough(samples)
        real, outputs = self._real_outputs(job), []
        for name in self.chosen(job.problem):
            output, rng = AnalysedOutput.of_runs(ok, name), job.rng("output", name)
            given = output, samples, self._levels, self._limits(output), rng, real.get(name)
            outputs.append(statistics_of_runs(*given, calibrated=self.forecasts))
        root = Propagated(
            method=self.method, samples=ok.size, failed=len(rows) - ok.size, real=list(real) or None
        )
        return outputs, together(root, Extrapolation(failing=root.failed / len(rows)))

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        yield from gap_doubts(Extrapolation.read(result), problem)
        for name in Propagated.read(result).blurred or ():
            yield Doubt(
                Kind.UNSUITED_METHOD,
                f"A threshold of {name} is a value at which many runs sit exactly. The emulator "
                "wavers about it, so that probability is wrong.",
                f"Move the threshold of {name} clear of that value, or use `method: monte_carlo`.",
            )

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_uncertainty(result, problem, posterior=self.forecasts)


def _drawn_controls(problem: Problem) -> list[int]:
    return [] if problem.scenarios else averaged_controls(problem)[:_MOST_CONTROLS]


def _at_plateau(ok: Job, output: AnalysedOutput, limits: Sequence[float]) -> bool:
    """Say whether a threshold is the floor or the ceiling of some cell of an array."""
    if not output.spec.dims:
        return False
    y = ok.y(output.name).reshape(ok.size, -1)
    return any((np.isin(end, limits) & tied(y, end)).any() for end in (y.min(0), y.max(0)))
