"""What a study's runs say at one moment, worked out once for all of its questions."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, replace
from functools import cached_property

import numpy as np

from uqcore.analysis.reliability.inputs import SmoothPosterior
from uqcore.analysis.validation.failures import FailureModel
from uqcore.arrays import Array
from uqcore.emulators.base import Emulator, ScalarEmulator
from uqcore.settings import digest
from uqcore.stages.emulator.stage import (
    Emulation,
    Values,
    fit_crashes,
    fit_emulators,
    fit_number,
    require_runs,
)
from uqcore.stages.job import Job, Mesh
from uqcore.stages.observing.posteriors import stored_draws
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import failure_model
from uqcore.stages.reading import query
from uqcore.stages.search.question import Notes

CRASH = "a crash"
"""The name of a number that is 1 for a run that gave no result, and else 0."""
_DECADES = 20  # an input whose ends have this ratio may act through its logarithm


@query()
def needed_in_full(problem: Problem) -> list[str]:
    """Name the outputs for which some question wants more than a quick emulator."""
    asking = (stage for stage in problem.stages.values() if stage.most_runs(problem))
    questions = filter(None, (stage.question(problem) for stage in asking))
    return sorted({name for question in questions for name in question.needs_in_full(problem)})


def extreme_name(output: str, sign: float) -> str:
    return f"the {'largest' if sign > 0 else 'smallest'} {output}"


def extreme_values(job: Job, output: str, sign: float) -> Array:
    """Return each run's largest value of an output if `sign` is 1, or its smallest if it is -1."""
    y = job.y(output).reshape(job.size, job.problem.outputs[output].size)
    return sign * np.fmax.reduce(sign * y, axis=1)


class Belief:
    """Each emulator is fitted when first asked for. `notes` are those of the search's waves.

    No run narrows the error of extrapolating a mesh, so to choose runs it is taken as `certain`.
    """

    def __init__(self, job: Job, notes: Sequence[Notes] = (), *, certain: bool = False) -> None:
        job = replace(job, mesh=Mesh.CERTAIN_LIMIT) if certain else job
        self._job, self._notes = replace(job, stream=Emulation.name), notes
        self._in_full = needed_in_full(job.problem)
        self._numbers: dict[Hashable, ScalarEmulator] = {}
        self._posterior: SmoothPosterior | None = None
        self.fitted: dict[str, Emulator] = {}
        """The emulators of whole outputs that have been asked for."""
        self.derived: dict[str, ScalarEmulator] = {}
        """Those of arrays' largest or smallest values, by `extreme_name`, and of `CRASH`."""
        self.kept: dict[str, Array] = {}
        """What to store with each wave, for a later belief."""

    @cached_property
    def ok(self) -> Job:
        return require_runs(self._job)

    @cached_property
    def failures(self) -> FailureModel:
        return failure_model(self._job)

    @property
    def crashing(self) -> ScalarEmulator:
        """An emulator of whether a run crashes, for a question that is about that edge."""
        if CRASH not in self.derived:
            self.derived[CRASH] = fit_crashes(self._job)
        return self.derived[CRASH]

    def emulators(self, names: Sequence[str]) -> dict[str, Emulator]:
        """Return the emulators of some outputs, as the `emulator` stage would fit them now."""
        if missing := [name for name in names if name not in self.fitted]:
            self.fitted |= fit_emulators(self._job, missing)
        return {name: self.fitted[name] for name in names}

    def scalar(self, name: str) -> ScalarEmulator:
        """Return that of an output of one number. It is quick, unless a question needs more."""
        if name in self._in_full:
            self.emulators([name])
        elif name not in self.fitted:
            self.fitted[name] = fit_number(self.ok, name, lambda at: at.y(name))
        emulator = self.fitted[name]
        assert isinstance(emulator, ScalarEmulator)
        return emulator

    def extreme(self, name: str, sign: float) -> ScalarEmulator:
        """Return that of an output's `extreme_values`, which for one number is its own."""
        if not self._job.problem.outputs[name].dims:
            return self.scalar(name)
        if (key := extreme_name(name, sign)) not in self.derived:
            self.derived[key] = fit_number(self.ok, name, lambda at: extreme_values(at, name, sign))
        return self.derived[key]

    def number(
        self,
        name: str,
        key: Hashable,
        values: Values,
        *,
        as_given: bool = False,
        logs: bool = False,
    ) -> ScalarEmulator:
        """Return a quick emulator of some number that is derived from an output, known by `key`.

        With `logs`, the inputs that span decades enter through their logarithms.
        """
        if (name, key, logs) not in self._numbers:
            ok = (logs and self.on_log_inputs) or self.ok
            self._numbers[name, key, logs] = fit_number(ok, name, values, as_given=as_given)
        return self._numbers[name, key, logs]

    @cached_property
    def on_log_inputs(self) -> Job | None:
        """The good runs with the inputs that span decades marked as logarithmic, if any do."""
        ok, space = self.ok, self.ok.problem.space
        ends = np.vstack([ok.x, space.ranges])
        low, high = ends.min(0), ends.max(0)
        is_plain = np.array([not (item.levels or item.logarithmic) for item in space.inputs])
        if not (wide := is_plain & (low > 0) & (high > _DECADES * low)).any():
            return None
        pairs = zip(space.inputs, wide, strict=True)
        inputs = tuple(replace(item, logarithmic=True) if spans else item for item, spans in pairs)
        return replace(ok, problem=replace(ok.problem, space=replace(space, inputs=inputs)))

    def posterior(self, source: str | None) -> SmoothPosterior | None:
        """Return the posterior that the stage `source` gives.

        A stage that needs that one has its result. While runs are chosen it is found once for all
        questions and rounds, and again only if the observations, its settings or its runs change.
        """
        if source is None or self._posterior:
            return self._posterior if source else None
        job, problem = self._job, self._job.problem
        observed = [part for rows in problem.observations.values() for part in rows.facts()]
        runs = replace(job, name=source).own.size
        settings = problem.stages[source].model_dump(mode="json", exclude_defaults=True)
        state = np.array(int(digest(observed, settings, runs)[:12], 16), float)
        stored = next((notes for notes in self._notes if notes.get("observed") == state), None)
        if stored:
            self._posterior = SmoothPosterior(stored["weights"], stored["means"], stored["factors"])
        else:
            result = job.results[source] if source in job.results else job.interim(source)
            calibrated = problem.space.subset(problem.space.parameters)
            draws = stored_draws(result, calibrated)
            self._posterior = SmoothPosterior.of(draws, calibrated, job.rng("posterior"))
        self.kept = asdict(self._posterior) | {"observed": state}
        return self._posterior
