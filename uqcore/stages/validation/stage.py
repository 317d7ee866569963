"""The `validation` section: test each emulator on runs that it has not seen."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.validation.holdout import Trial, combine, folds, run_trial, watched_cells
from uqcore.analysis.validation.verdict import Verdict, judge, spread
from uqcore.arrays import Indices, Mask
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.errors import InputError
from uqcore.settings import Settings
from uqcore.simulators.outputs import Output
from uqcore.stages.base import Job, Problem, Stage, Wave, labels
from uqcore.stages.emulator.stage import (
    FEWEST_RUNS,
    Emulation,
    fit_emulators,
    knows_all,
    require_runs,
)
from uqcore.stages.summary import Summary
from uqcore.stages.validation.summary import summarise_validation

_FEWEST_TESTS = 5
_FRESH = "fresh runs"
_SHOWN_CELLS = 4
_MAPS = ("cell_coverage", "cell_rmse")


class Validation(Stage):
    """A test of the emulator on runs that it has not seen, which ends in a verdict."""

    name = "validation"
    title = "Validation"
    position = 20
    adaptive = False

    size: int | None = Field(default=None, ge=0, le=2000)
    """How many further runs to make for the test: by default 3 per input, and at least 10, but at
    most a third of a `budget` that later stages share. They also go into the final emulator. With
    fewer than 5, the emulator is cross-validated."""

    @classmethod
    def by_default(cls, problem: Problem) -> bool:
        return not problem.stochastic

    def needs(self, problem: Problem) -> tuple[str, ...]:
        # The emulator stage comes later, so this only switches it on, or this stage off with it.
        if "emulator" not in problem.stages:
            return ("emulator",)
        return ("design",) if problem.stochastic and problem.executable else ()

    def check(self, problem: Problem) -> None:
        if self.size and not problem.executable:
            raise InputError(
                "validation.size: a table makes no new runs, and is cross-validated. Remove it."
            )
        for name, output in problem.outputs.items():
            if taken := set(output.dims) & set(_MAPS):
                raise InputError(
                    f"outputs.{name}.coords: '{taken.pop()}' is the name of a result of "
                    "validation. Rename the coordinate."
                )

    def context(self, problem: Problem) -> Sequence[Settings]:
        return (problem.stage(Emulation),)

    def most_runs(self, problem: Problem) -> int:
        if not problem.executable:
            return 0
        if self.size is not None:
            return self.size
        usual = max(10, 3 * len(problem.space))
        if problem.budget is not None and problem.adaptive:
            return min(usual, problem.budget // 3)
        return usual

    def propose(self, job: Job) -> Wave | None:
        space, own = job.problem.space, job.own
        missing = self.most_runs(job.problem) - own.size
        missing = min(missing, missing if job.runs_left is None else job.runs_left)
        if missing <= 0:
            return None
        existing = space.to_unit(own.x) if own.size else None
        rng = job.rng("wave", len(job.notes))
        unit = maximin_latin_hypercube(missing, len(space), rng=rng, existing=existing)
        return Wave(space.from_unit(unit))

    def compute(self, job: Job) -> xr.DataTree:
        ok = require_runs(job)
        if knows_all(ok):
            return _untested(job.problem, "valid", "Every point of the inputs has been run.")
        method, rounds = _rounds(ok)
        if not rounds:
            return _untested(job.problem, "suspect", f"{ok.size} runs are too few to test it.")
        cells = {name: watched_cells(ok.y(name)) for name in job.problem.outputs}
        trials: dict[str, list[Trial]] = {name: [] for name in cells}
        settings, groups = job.problem.stage(Emulation), {}
        exact = [n for n in cells if method == _FRESH and settings.is_plain(n, job.problem)]
        for number, held in enumerate(rounds):
            seen, unseen = ok.where(~held), ok.where(held)
            fitted = fit_emulators(seen)
            for name in cells:
                emulator = fitted.pop(name)  # so that its factorisations are freed after use
                rng = job.rng("reference", name, number)
                x, y = unseen.x, unseen.y(name)
                trial = run_trial(emulator, x, y, cells[name], rng=rng, exact=name in exact)
                trials[name].append(trial)
                if number == 0 and isinstance(emulator, LinearEmulator):
                    groups[f"{name}/left_out"] = _left_out(emulator, seen, name, cells[name])
        for name in cells:
            groups |= _judged(ok, name, combine(trials[name]), cells[name], name in exact)
        tested = ok.where(np.concatenate([np.flatnonzero(held) for held in rounds]))
        root = xr.Dataset(
            {"run_inputs": (("run", "input"), tested.x)},
            {"run": tested.runs["run"].values, "input": labels(ok.problem.space.names)},
            {"method": method, "rounds": len(rounds), "fitted_runs": int((~rounds[0]).sum())},
        )
        return xr.DataTree.from_dict({"/": root} | groups)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_validation(result, problem)


def _untested(problem: Problem, verdict: Verdict, cause: str) -> xr.DataTree:
    node = xr.Dataset(attrs={"verdict": verdict, "cause": cause})
    root = xr.Dataset(attrs={"method": "none" if verdict == "suspect" else "exhaustive"})
    return xr.DataTree.from_dict({"/": root} | dict.fromkeys(problem.outputs, node))


def _rounds(ok: Job) -> tuple[str, list[Mask]]:
    """Return the kind of test, and the runs that each of its rounds holds out.

    `refine` builds on the validation runs, so after it they are fresh no longer.
    """
    stage = ok.runs["run_stage"].values
    own = stage == ok.name
    if own.sum() >= _FEWEST_TESTS and (~own).sum() >= FEWEST_RUNS and "refine" not in set(stage):
        return _FRESH, [own]
    rounds = folds(ok.x, rng=ok.rng("folds"))
    return "cross-validation", [held for held in rounds if (~held).sum() >= FEWEST_RUNS]


def _judged(ok: Job, name: str, trial: Trial, cells: Indices, exact: bool) -> dict[str, xr.Dataset]:
    """Return the groups of one output's verdict and diagnostics."""
    problem, spec = ok.problem, ok.problem.outputs[name]
    noisy = problem.stochastic or problem.stage(Emulation).of(name).noise is True
    found = judge(trial, spread(ok.y(name)), exact=exact, noisy=noisy, names=problem.space.names)
    per_cell = {key: getattr(trial, key) for key in ("observed", "mean", "sd", "low", "high")}
    variables: dict[str, Any] = {
        key: (("run", "run_cell"), values) if spec.dims else ("run", values[:, 0])
        for key, values in (per_cell | {"standardised": trial.surprise}).items()
    }
    pivots = np.arange(len(trial.x)) + trial.pivots.astype(int)
    kinds = zip(("eigen", "cholesky", "pivoted"), trial.uncorrelated.T, strict=True)
    variables |= {kind: ("run_order", values) for kind, values in (*kinds, ("pivot", pivots))}
    attrs = asdict(found) | {"coverage_reference": list(found.coverage_reference)}
    attrs |= {"exact": exact, "dof": float(trial.dof)}
    if not spec.dims:
        return {name: xr.Dataset(variables, attrs=attrs)}
    group = xr.Dataset(variables, {"run_cell": cells}, attrs)
    return {name: group, f"{name}/cells": _maps(trial, spec)}


def _maps(trial: Trial, spec: Output) -> xr.Dataset:
    tested = np.where(trial.tested > 0, trial.tested, np.nan)
    maps = (trial.covered / tested, np.sqrt(trial.squared / tested))
    named = zip(_MAPS, maps, strict=True)
    return xr.Dataset({key: (spec.dims, v.reshape(spec.shape)) for key, v in named}, spec.grids)


def _left_out(emulator: LinearEmulator, seen: Job, name: str, cells: Indices) -> xr.Dataset:
    """Return leave-one-out predictions of the training runs, at a few cells of an array."""
    shown = np.unique(cells[np.linspace(0, len(cells) - 1, 2 * _SHOWN_CELLS + 1, dtype=int)[1::2]])
    p = emulator.select(shown).leave_one_out()
    low, high = p.interval(0.95)
    arrays = {"observed": seen.y(name)[:, shown], "mean": p.mean, "low": low, "high": high}
    variables = {key: (("run_fitted", "run_shown"), values) for key, values in arrays.items()}
    return xr.Dataset(variables, {"run_shown": shown})
