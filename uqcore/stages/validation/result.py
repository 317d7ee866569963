"""What the `validation` stage stores."""

from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.validation.holdout import Holdout
from uqcore.analysis.validation.verdict import Assessment, Verdict
from uqcore.arrays import Array, Indices
from uqcore.emulators.base import Emulator
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.simulators.outputs import Output
from uqcore.stages.job import Job
from uqcore.stages.result import Group, Labels, labels, over, together
from uqcore.stages.search.scouts import ends_of
from uqcore.stages.validation.examination import Examined, Scheme, cells_of, examine

MAPS = ("cell_coverage", "cell_rmse")
_SHOWN_CELLS = 4
_TAIL = 3.0  # a normal score: what lies beyond is too rare to move an sd unless it is huge


class Tested(Group):
    """The root: which runs were held out. Without a test, it has only the method."""

    method: Scheme
    rounds: int | None = None
    fitted_runs: int | None = None
    unreached: list[str] | None = None
    """The inputs that no run has taken far into a tail."""
    run: Indices = over("run", optional=True)
    input: Labels = over("input", optional=True)
    run_inputs: Array = over("run", "input", optional=True)


class Judgement(Group):
    """An output's group. After a test it also holds the rest of its `Assessment`."""

    verdict: Verdict
    cause: str


class Decorrelated(Group):
    """An output's errors made uncorrelated in three ways, and the dof of their Student-t law."""

    eigen: Array = over("run_order")
    cholesky: Array = over("run_order")
    pivoted: Array = over("run_order")
    pivot: Indices = over("run_order")
    exact: bool
    dof: float


def assessment(node: xr.Dataset | xr.DataTree) -> Assessment:
    """Return the verdict and diagnostics of an output that was tested."""
    stored = {item.name: node.attrs[item.name] for item in fields(Assessment)}
    return replace(Assessment(**stored), verdict=Judgement.read(node).verdict)


def describe_validation(job: Job) -> xr.DataTree:
    ok, groups = job.ok, {}

    def look(name: str, emulator: Emulator, seen: Job) -> None:
        if isinstance(emulator, LinearEmulator) and seen.size:
            groups[f"{name}/left_out"] = _left_out(emulator, seen, name, cells_of(ok, name))

    found = examine(job, look)
    if not found.outputs:
        cause = f"{ok.size} runs are too few to test it."
        if found.scheme is Scheme.EXHAUSTIVE:
            cause = "Every point of the inputs has been run."
        for name in job.problem.outputs:
            groups[name] = Judgement(verdict=found.verdict(name), cause=cause).dataset()
        return xr.DataTree.from_dict({"/": Tested(method=found.scheme).dataset()} | groups)
    for name, output in found.outputs.items():
        groups |= _judged(name, output, job.problem.outputs[name])
    held = ok.where(np.concatenate([np.flatnonzero(rows) for rows in found.rounds]))
    space, x = job.problem.space, job.with_alike.x
    ends = [end for end in ends_of(space, _TAIL) if not end.is_reached(space, x)]
    root = Tested(
        method=found.scheme,
        rounds=len(found.rounds),
        fitted_runs=int((~found.rounds[0]).sum()),
        unreached=sorted({space.names[column] for end in ends for column in end.columns}) or None,
        run=held.runs["run"].values,
        input=labels(job.problem.space.names),
        run_inputs=held.x,
    )
    return xr.DataTree.from_dict({"/": together(root, found.extrapolation)} | groups)


def _judged(name: str, output: Examined, spec: Output) -> dict[str, xr.Dataset]:
    """Return the groups of one output's verdict and diagnostics."""
    held, found = output.held, output.assessment
    per_cell = {key: getattr(held, key) for key in ("observed", "mean", "sd", "low", "high")}
    variables: dict[str, Any] = {
        key: (("run", "run_cell"), values) if spec.dims else ("run", values[:, 0])
        for key, values in (per_cell | {"standardised": held.surprise}).items()
    }
    eigen, cholesky, pivoted = held.uncorrelated.T
    pivots = np.arange(len(held.x)) + held.pivots.astype(int)
    errors = Decorrelated(
        eigen=eigen,
        cholesky=cholesky,
        pivoted=pivoted,
        pivot=pivots,
        exact=output.exact,
        dof=float(held.dof),
    )
    plain = {"verdict": found.verdict.value, "coverage_reference": list(found.coverage_reference)}
    group = errors.dataset().assign(variables).assign_attrs(asdict(found) | plain)
    if not spec.dims:
        return {name: group}
    return {name: group.assign_coords(run_cell=output.cells), f"{name}/cells": _maps(held, spec)}


def _maps(held: Holdout, spec: Output) -> xr.Dataset:
    tested = np.where(held.tested > 0, held.tested, np.nan)
    maps = (held.covered / tested, np.sqrt(held.squared / tested))
    named = zip(MAPS, maps, strict=True)
    return xr.Dataset({key: (spec.dims, v.reshape(spec.shape)) for key, v in named}, spec.labels)


def _left_out(emulator: LinearEmulator, seen: Job, name: str, cells: Indices) -> xr.Dataset:
    """Return leave-one-out predictions of the training runs, at a few cells of an array."""
    shown = np.unique(cells[np.linspace(0, len(cells) - 1, 2 * _SHOWN_CELLS + 1, dtype=int)[1::2]])
    p = emulator.select(shown).leave_one_out()
    low, high = p.interval(0.95)
    arrays = {"observed": seen.y(name)[:, shown], "mean": p.mean, "low": low, "high": high}
    variables = {key: (("run_fitted", "run_shown"), values) for key, values in arrays.items()}
    return xr.Dataset(variables, {"run_shown": shown})
