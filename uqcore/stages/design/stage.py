"""The `design` section: the first runs, spread over the inputs, and a map of all the runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr
from pydantic import Field, PrivateAttr

from uqcore.analysis.adaptive.candidates import with_every_level, without_repeats
from uqcore.arrays import Array
from uqcore.designs import METHODS, Method
from uqcore.errors import InputError, SettingError
from uqcore.settings import File, file_digest
from uqcore.simulators.tables.reader import read_table
from uqcore.simulators.tables.vectors import input_matrix, input_titles
from uqcore.simulators.values.accounts import Account, account_of
from uqcore.space import Space
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand, Purpose
from uqcore.stages.design import at_levels
from uqcore.stages.design.result import describe_design
from uqcore.stages.design.summary import summarise_design
from uqcore.stages.design.topping_up import may_be_topped_up, topped_up, with_narrow_imports_carried
from uqcore.stages.fidelity.levels import FEWEST_COSTLY, nested, spread
from uqcore.stages.job import Job, Wave
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import repeats_are_wasted
from uqcore.stages.summary import Summary

MOST_RUNS = 1_000_000
_TOPPED_UP = "topped_up"  # a note on a wave: the size of the design whose work it completed


class Design(Stage):
    """The first runs, spread over the inputs' distributions."""

    name = "design"
    title = "First runs"
    traits = (Trait.DIAGNOSTIC, Trait.SAMPLES)
    usual = True

    size: int | None = Field(None, ge=1, le=MOST_RUNS)
    """The number of points, counting any that were imported. By default 10 per input, or 8 beside
    `tails`, or with levels 5 per input and at least 7, or fewer to leave the later stages a part
    of the `budget`. Raising it keeps the runs and adds more. After a change of the study, earlier
    runs stand in for as many as they can."""
    method: Method = "maximin_latin_hypercube"
    """How the points are placed."""
    replicates: int = Field(1, ge=1, le=MOST_RUNS)
    """For a stochastic simulator, the number of runs at each point."""
    points: File | None = None
    """A table of your own points, with a column for each input, in place of `size` and `method`."""

    _given: Array | None = PrivateAttr(None)
    _account: Account | None = PrivateAttr(None)

    def _own_points(self, file: Path, space: Space) -> Array:
        if self._given is None:
            table = read_table(file, {*input_titles(space), *space.fixed}, keys=space.keys)
            x = input_matrix(table, space)
            for row in np.flatnonzero(~space.allows(x)).tolist():
                raise InputError(
                    f"{table.name}, row {table.rows[row]}: it breaks the `constraints`"
                )
            self._given, self._account = x, account_of(table)
        return self._given

    def accounts(self) -> list[Account]:
        return [self._account] if self._account else []

    _has_levels: bool = PrivateAttr(False)
    _times_levels: bool = PrivateAttr(False)

    @property
    def adaptive(self) -> bool:  # type: ignore[override]
        return self._has_levels

    def settled(self, problem: Problem) -> Self:
        stage, fidelity = self.model_copy(), problem.space.fidelity
        stage._has_levels = bool(fidelity and not self.points)
        stage._times_levels = bool(fidelity and not fidelity.costs and not self.points)
        return stage

    def has(self, trait: Trait, problem: Problem) -> bool:
        return bool(self.points) if trait is Trait.GIVEN_POINTS else super().has(trait, problem)

    def check(self, problem: Problem) -> None:
        if not problem.executable and (given := sorted(self.model_fields_set)):
            raise SettingError(f"design.{given[0]}", "a table makes no new runs. Remove it.")
        if self.points and (given := sorted(self.model_fields_set & {"size", "method"})):
            raise SettingError(f"design.{given[0]}", "`points` gives the design. Remove one.")
        if self.replicates > 1 and repeats_are_wasted(problem):
            raise SettingError(
                "design.replicates",
                "a deterministic simulator would repeat itself. Remove this, "
                "or set `simulator.stochastic: true`.",
            )
        if (runs := self.most_runs(problem)) > MOST_RUNS:
            raise SettingError(
                "design.replicates", f"that makes {runs:,} runs. The limit is {MOST_RUNS:,}."
            )

    def demand(self, problem: Problem) -> Demand:
        if self.points:
            runs = len(self._own_points(self.points, problem.space)) * self.replicates
            return Demand(runs, Purpose.SPREAD, chosen=True, batch=self.replicates)
        d = len(problem.space)
        usual = (8 if problem.having(Trait.TESTS_TAILS) else 10) * d
        runs = (self.size or (max(7, 5 * d) if problem.space.fidelity else usual)) * self.replicates
        return Demand(runs, Purpose.SPREAD, chosen=self.size is not None, batch=self.replicates)

    def scheme(self) -> object:
        return file_digest(self.points) if self.points else self.method

    def propose(self, job: Job) -> Wave | None:
        if self.points:
            return self._remaining(job, self._own_points(self.points, job.problem.space))
        if self.size is None:
            job = with_narrow_imports_carried(job)
        if not job.inherited:
            return self._fresh(job)
        size = self.most_runs(job.problem)
        if any(notes.get(_TOPPED_UP) == size for notes in job.notes):
            return None
        # With the stream of the earlier design, the new points would lie right beside its own.
        *cheaper, last = (level.where(~level.carried).runs for level in job.levels)
        alone = replace(job, runs=last, cheaper_runs=cheaper, stream=f"design {job.inherited}")
        is_timing = self._times_levels and not job.notes
        if is_timing or not may_be_topped_up(job.problem):
            return self._fresh(alone)
        inherited = [0, *(level.inherited for level in job.levels)]
        if not (whole := self._fresh(replace(alone, runs_left=None), np.diff(inherited).tolist())):
            return None
        wave = topped_up(job, whole)
        is_cut = job.runs_left is not None and job.runs_left < len(wave.x)
        notes = {} if is_cut else {_TOPPED_UP: np.array(size, float)}
        return replace(wave, notes=notes) if len(wave.x) else None

    def _fresh(self, job: Job, earlier: Sequence[int] = ()) -> Wave | None:
        """After a change of the study, `earlier` counts the runs that each level had before."""
        problem, space = job.problem, job.problem.space
        if space.fidelity:
            return self._at_levels(job, earlier)
        discrete = all(item.discrete for item in space.inputs)
        if discrete and not repeats_are_wasted(problem):
            old, short = job.x[:: self.replicates], job.x[:0]
        else:
            old, short = np.unique(job.x, axis=0), self._missing_replicates(job)
        n = self.most_runs(problem) // self.replicates - len(old)
        if job.runs_left is not None:
            n = min(n, -((len(short) - job.runs_left) // self.replicates))
        if n <= 0:
            return Wave(short) if len(short) else None
        u = METHODS[self.method](n, len(space), rng=job.rng(), existing=space.to_unit(old))
        x = space.from_unit(u)
        if not problem.having(Trait.NEEDS_PRIOR_DRAWS):
            x = with_every_level(space, x, old, rng=job.rng("levels", len(old)))
        if discrete and repeats_are_wasted(problem):
            x = without_repeats(space, x, old, rng=job.rng("spare", len(old)))
        x = np.vstack([short, np.repeat(x, self.replicates, axis=0)])
        return Wave(x) if len(x) else None

    def _remaining(self, job: Job, points: Array) -> Wave | None:
        """Return the user's points that lack runs. A repeated row is a replicate."""
        d, points = len(job.problem.space), np.repeat(points, self.replicates, axis=0)
        levels = points[:, d].astype(int) if job.cheaper_runs else np.zeros(len(points), int)
        made = Counter((k, *x) for k, level in enumerate(job.levels) for x in level.own.x.tolist())
        rows = []
        for row, run in enumerate(zip(levels.tolist(), *points[:, :d].T.tolist(), strict=True)):
            made[run] -= 1
            if made[run] < 0:
                rows.append(row)
        return Wave(points[rows, :d], levels=levels[rows]) if rows else None

    def _at_levels(self, job: Job, earlier: Sequence[int]) -> Wave | None:
        """Share the design's cost among the levels, after a few runs at each if that is unknown."""
        if self._times_levels and not job.notes:
            return nested(job, spread(job, FEWEST_COSTLY), [FEWEST_COSTLY] * len(job.levels))
        total = float(self.most_runs(job.problem))
        if job.runs_left is not None:
            total = min(total, job.runs_left + at_levels.spent(job))
        if earlier:
            return at_levels.in_proportion(job, earlier, total)
        return at_levels.next_runs(job, total)

    def _missing_replicates(self, job: Job) -> Array:
        points, counts = np.unique(job.own.x, axis=0, return_counts=True)
        return np.repeat(points, np.maximum(self.replicates - counts, 0), axis=0)

    def compute(self, job: Job) -> xr.DataTree:
        method = "points" if self.points else "levels" if self._has_levels else self.method
        return describe_design(job, method)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_design(result, problem)
