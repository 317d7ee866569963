"""The `validation` section: test each emulator on runs that it has not seen."""

from collections.abc import Iterator

import xarray as xr
from pydantic import Field

from uqcore.designs import maximin_latin_hypercube
from uqcore.errors import SettingError
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand, Purpose, room, share_redone
from uqcore.stages.doubts import Doubt
from uqcore.stages.job import Job, Wave
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import first_runs
from uqcore.stages.summary import Summary
from uqcore.stages.validation.doubts import validation_doubts
from uqcore.stages.validation.examination import FEWEST_TESTS
from uqcore.stages.validation.result import MAPS, describe_validation
from uqcore.stages.validation.summary import summarise_validation


class Validation(Stage):
    """A test of the emulator on runs that it has not seen, which ends in a verdict."""

    name = "validation"
    title = "Validation"
    version = 3
    traits = (Trait.DIAGNOSTIC, Trait.SAMPLES)
    adaptive = False
    usual = True

    size: int | None = Field(default=None, ge=0, le=2000)
    """How many further runs to make for the test: by default 3 per input, and at least 10, but at
    most a third of a `budget` that later stages share. They also go into the final emulator. With
    fewer than 5, it is cross-validated, as it is by default with `design.points` or a fidelity.
    After a change of the study, the default shrinks with the design, down to 1 per input or 5."""

    def needs(self, problem: Problem) -> tuple[str, ...]:
        # The emulator stage comes later, so this only switches it on, or this stage off with it.
        if "emulator" not in problem.stages:
            return ("emulator",)
        return first_runs(problem)

    def check(self, problem: Problem) -> None:
        if self.size and not problem.executable:
            raise SettingError(
                "validation.size", "a table makes no new runs, and is cross-validated. Remove it."
            )
        for name, output in problem.outputs.items():
            if taken := set(output.dims) & set(MAPS):
                raise SettingError(
                    f"outputs.{name}.coords",
                    f"'{taken.pop()}' is the name of a result of "
                    "validation. Rename the coordinate.",
                )

    def demand(self, problem: Problem) -> Demand:
        # With cheaper levels, runs at the last are too dear to spare for a test.
        adds_none = problem.space.fidelity or problem.having(Trait.GIVEN_POINTS)
        usual = 0 if adds_none else max(10, 3 * len(problem.space))
        runs = usual if self.size is None else self.size
        return Demand(runs, Purpose.TEST, chosen=self.size is not None)

    def propose(self, job: Job) -> Wave | None:
        space, own, missing = job.problem.space, job.own, room(self, job)
        if job.inherited and self.size is None:
            missing = min(missing, self._after_a_change(job) - own.size)
        if missing <= 0:
            return None
        existing = space.to_unit(own.x) if own.size else None
        # After a change, the stream of the earlier test would give its points again.
        rng = job.rng("wave", len(job.notes), *filter(None, [job.inherited]))
        unit = maximin_latin_hypercube(missing, len(space), rng=rng, existing=existing)
        return Wave(space.from_unit(unit))

    def _after_a_change(self, job: Job) -> int:
        """Test as much as the design has added, but with a run for each input, and a verdict."""
        problem = job.problem
        in_step = round(share_redone(job) * self.most_runs(problem))
        return max(FEWEST_TESTS, len(problem.space), in_step)

    def compute(self, job: Job) -> xr.DataTree:
        return describe_validation(job)

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return validation_doubts(result, problem)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_validation(result, problem)
