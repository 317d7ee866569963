"""The `uncertainty` section: what the inputs' uncertainty does to the outputs."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import xarray as xr
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from uqcore.analysis.uncertainty.distributions import loadings
from uqcore.analysis.uncertainty.integration import REPLICATES, Sampler, replicate_size
from uqcore.analysis.uncertainty.monte_carlo import sample_statistics
from uqcore.analysis.uncertainty.plateaus import Plateau, tied
from uqcore.arrays import Array
from uqcore.emulators.base import Emulator
from uqcore.errors import SettingError, UqflowError
from uqcore.stages.base import Job, Problem, Trait, Wave, labels
from uqcore.stages.budget import Demand
from uqcore.stages.emulator.stage import fit_membership
from uqcore.stages.shared.checks import check_names, check_room
from uqcore.stages.shared.posteriors import stored_draws
from uqcore.stages.shared.randomness import knows_all, repeats_are_wasted
from uqcore.stages.shared.subjects import Analysis, Subject, load
from uqcore.stages.summary import Summary
from uqcore.stages.uncertainty.result import (
    DRAWS,
    RESULTS,
    OutputLaw,
    Propagated,
    Propagation,
    add_covariances,
)
from uqcore.stages.uncertainty.summary import summarise_uncertainty

Thresholds = Annotated[
    list[float],
    Field(max_length=20),
    BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=float | list[float],
    ),
]
_RUNS, _FEWEST_RUNS, _MOST_RUNS = 1000, 16, 100_000


class Uncertainty(Analysis):
    """The distribution of each output that follows from the distribution of the inputs."""

    name = "uncertainty"
    title = "Uncertainty"
    position = 80
    adaptive = False

    method: Literal["emulator", "monte_carlo"] = "emulator"
    """`monte_carlo` runs the simulator itself at random inputs, and needs no emulator."""
    inputs: Literal["prior", "posterior"] = "prior"
    """`posterior` takes the calibrated inputs from `calibration`, or else from `abc`."""
    samples: int | None = Field(None, ge=_FEWEST_RUNS, le=2**19)
    """How many points to evaluate: by default up to 16,384 of the emulator, or 1,000 runs.
    With r outputs and components in all, at most 524,288 / r are used, to bound the memory."""
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [0.025, 0.25, 0.5, 0.75, 0.975], min_length=1, max_length=20
    )
    """The probabilities at which to give quantiles."""
    thresholds: dict[str, Thresholds] = {}
    """For any output, one or more values whose probability of being exceeded is wanted."""

    @field_validator("samples")
    @classmethod
    def _can_be_run(cls, samples: int | None, info: ValidationInfo) -> int | None:
        if info.data.get("method") == "monte_carlo" and (samples or 0) > _MOST_RUNS:
            raise ValueError(f"monte_carlo makes at most {_MOST_RUNS:,} runs")
        return samples

    def needs(self, problem: Problem) -> tuple[str, ...]:
        if self.method == "monte_carlo":
            return ()
        posterior = (_calibrator(problem),) if self.inputs == "posterior" else ()
        return (*super().needs(problem), *filter(None, posterior))

    def check(self, problem: Problem) -> None:
        self.check_outputs(problem, RESULTS)
        chosen = self.chosen(problem)
        check_names("uncertainty.thresholds", self.thresholds, chosen, "no output '{}' is analysed")
        if self.inputs == "posterior" and not _calibrator(problem):
            raise SettingError("uncertainty.inputs", "a posterior needs `calibration` or `abc`")
        if self.method == "emulator":
            return
        if not problem.executable:
            raise SettingError(
                "uncertainty.method", "monte_carlo makes new runs, which a table cannot"
            )
        if self.inputs == "posterior":
            raise SettingError("uncertainty.inputs", "the posterior needs `method: emulator`")
        check_room(problem, self, _FEWEST_RUNS)

    def demand(self, problem: Problem) -> Demand:
        return Demand((self.samples or _RUNS) if self.method == "monte_carlo" else 0)

    def propose(self, job: Job) -> Wave | None:
        x, repeats = self._random_inputs(job)
        x = x if repeats else x[job.own.size :]
        return Wave(x) if len(x) else None

    def _random_inputs(self, job: Job) -> tuple[Array, bool]:
        """Return the sample, which starts with any smaller one, and whether runs can recur."""
        space = job.problem.space
        x = space.sample(self.most_runs(job.problem), rng=job.rng("runs"))
        atoms = all(item.discrete for item in space.inputs) or len(np.unique(x, axis=0)) < len(x)
        return x, atoms and repeats_are_wasted(job.problem)

    def compute(self, job: Job) -> xr.DataTree:
        if self.method == "monte_carlo":
            results, root = self._simulated(job)
        else:
            results, root = self._emulated(job)
        scalars = [result for result in results if not result.subject.spec.dims]
        coords = {
            "quantile_level": self._levels,
            "other_output": labels([result.subject.name for result in scalars]),
        }
        if len(scalars) > 1:
            add_covariances(scalars, job.rng("covariance"))
        nodes = {
            result.subject.name: result.subject.dataset(result.found, coords | result.coords)
            for result in results
        }
        return xr.DataTree.from_dict({"/": root.dataset(), **nodes})

    @property
    def _levels(self) -> list[float]:
        return sorted(set(self.quantiles))

    def _limits(self, subject: Subject) -> list[float]:
        return sorted(set(self.thresholds.get(subject.name, ())))

    def _emulated(self, job: Job) -> tuple[Sequence[OutputLaw], Propagated]:
        subjects = self.subjects(job, self.chosen(job.problem))
        wanted = self.samples or max(4096, 16384 / np.sqrt(load(subjects, job.problem)))
        most = max(4096, 2**19 / max(1, sum(subject.cost for subject in subjects)))
        samples = self._samples(job, replicate_size(min(wanted, most)))
        space = job.problem.space if self.inputs == "prior" else None
        tasks = [
            Propagation(
                s,
                space,
                samples,
                self._levels,
                self._limits(s),
                _plateaus(job.ok, s),
                job.rng("output", s.name),
            )
            for s in subjects
        ]
        results, bases, scores = zip(*job.each("propagating", Propagation.run, tasks), strict=True)
        for result, matrix in zip(results, loadings(bases, scores), strict=True):
            result.found.update(result.subject.variables("loadings", matrix.T, "loading_factor"))
        blurred = [s.name for s in subjects if _at_plateau(job.ok, s, self._limits(s))]
        return results, Propagated(
            method=self.method,
            samples=sum(map(len, samples)),
            failed=job.size - job.ok.size,
            blurred=blurred,
        )

    def _samples(self, job: Job, size: int) -> list[Array]:
        """Return independent samples of the inputs. From a posterior, they are parts of chains."""
        space, rng = job.problem.space, job.rng("samples")
        sampler = Sampler(size, np.arange(len(space)), rng)
        samples = [space.from_unit(sampler.points(1)[0]) for _ in range(REPLICATES)]
        if self.inputs == "posterior":
            columns = space.parameters
            draws = stored_draws(job.results[_calibrator(job.problem)], space.subset(columns))
            for x, part in zip(samples, np.array_split(draws, REPLICATES), strict=True):
                x[:, columns] = np.resize(rng.permutation(part), (size, len(columns)))
        return samples

    def _simulated(self, job: Job) -> tuple[Sequence[OutputLaw], Propagated]:
        sample = self._sampled_runs(job)
        ok, results = sample.ok, []
        if ok.size < _FEWEST_RUNS:
            raise UqflowError(
                f"Monte Carlo needs at least {_FEWEST_RUNS} successful runs, and has {ok.size}."
            )
        for name in self.chosen(job.problem):
            subject = Subject.of_runs(ok, name)
            y, limits = ok.y(name).reshape(ok.size, -1), self._limits(subject)
            batches = y[: ok.size - ok.size % REPLICATES, 0].reshape(REPLICATES, -1)
            result = OutputLaw(subject, {}, {}, batches, np.repeat(batches[:1], DRAWS, axis=0))
            result.add(sample_statistics(y, self._levels, limits), limits, job.rng("output", name))
            results.append(result)
        return results, Propagated(
            method=self.method, samples=ok.size, failed=sample.size - ok.size
        )

    def _sampled_runs(self, job: Job) -> Job:
        """Return the sample's runs. A point that comes up again is run once, and counts again."""
        x, repeats = self._random_inputs(job)
        if not repeats:
            return job.own.where(np.arange(min(job.own.size, len(x))))
        rows = {tuple(point): row for row, point in enumerate(job.x.tolist())}
        found = [rows.get(tuple(point), -1) for point in x.tolist()]
        return job.where(np.array(found[: [*found, -1].index(-1)], int))

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_uncertainty(result, problem, posterior=self.inputs == "posterior")


def _plateaus(ok: Job, subject: Subject) -> list[Plateau]:
    """Return the floor and the ceiling of a deterministic scalar, if it has any."""
    if subject.spec.dims or not isinstance(subject.emulator, Emulator) or knows_all(ok):
        return []
    y = ok.y(subject.name)
    return [
        Plateau(value, side, fit_membership(ok, subject.name, y == value))
        for value, side in ((y.min(), 1), (y.max(), -1))
        if tied(y, value)
    ]


def _at_plateau(ok: Job, subject: Subject, limits: Sequence[float]) -> bool:
    """Say whether a threshold is the floor or the ceiling of some cell of an array."""
    if not subject.spec.dims:
        return False
    y = ok.y(subject.name).reshape(ok.size, -1)
    return any((np.isin(end, limits) & tied(y, end)).any() for end in (y.min(0), y.max(0)))


def _calibrator(problem: Problem) -> str:
    return next(iter(problem.having(Trait.GIVES_POSTERIOR)), "")
