"""How an output converges with its mesh, and the doubt if it does not."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from uqcore.emulators.fidelity.emulator import LevelEmulator
from uqcore.emulators.fidelity.extrapolated import Extrapolated
from uqcore.emulators.fidelity.fit import at_shared_points
from uqcore.emulators.slices import Slice
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.emulator.stage import FEWEST_RUNS, fit_number
from uqcore.stages.fidelity.levels import Rungs
from uqcore.stages.fidelity.result import LevelRuns, MeshError
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.wording import listing

_PROBES, _DRAWS = 512, 1000
_ENDS = (0.025, 0.975)
_SLIGHT = 0.01  # of an output's spread: an error this small need not converge


def mesh_error(ok: Job, name: str) -> MeshError | None:
    cell = _worst_cell(ok, name) if ok.problem.outputs[name].dims else None
    emulator = fit_number(ok, name, lambda at: at.y(name) if cell is None else at.y(name)[:, cell])
    x = ok.problem.space.sample(_PROBES, rng=ok.rng("probes"))
    if isinstance(emulator, Slice):
        x, emulator = np.pad(x, [(0, 0), (0, emulator.offsets)]), emulator.whole
    if not isinstance(emulator, Extrapolated):
        return None
    found, limit, finest = emulator.convergence, emulator.predict(x), emulator.finest.predict(x)
    errors = -emulator.remainders(_DRAWS, rng=ok.rng("remainders"))(x)
    mesh_sd = float(np.sqrt(errors.var(0).mean()))
    order, *order_ends = np.quantile(found.orders, (0.5, *_ENDS))
    low, high = np.quantile(errors.mean(1), _ENDS)
    means, sizes, level = [finest.mean.mean()], Rungs(ok).sizes, emulator.paired
    while True:
        means.append(means[-1] - level.step(x).mean())
        if not isinstance(level.below, LevelEmulator):
            break
        level = level.below
    return MeshError(
        order=order,
        order_low=order_ends[0],
        order_high=order_ends[1],
        mesh_error=float(np.mean(finest.mean - limit.mean)),
        mesh_error_low=low,
        mesh_error_high=high,
        mesh_sd=mesh_sd,
        emulator_sd=float(np.sqrt(max(0, limit.variance.mean() - mesh_sd**2))),
        mesh_size=np.array(sizes[: len(means)]),
        mesh_mean=np.array(means[: len(sizes)]),
        observed=found.is_observed,
        converges=bool(found.converges or mesh_sd < _SLIGHT * limit.mean.std()),
        cell=cell,
    )


def _worst_cell(ok: Job, name: str) -> int:
    """Return the cell of an array that the last refinement changes most."""
    levels = [at.with_alike.ok for at in ok.levels]
    two = [(at.x, at.y(name)) for at in levels if at.size >= FEWEST_RUNS or at is levels[-1]]
    if not (shared := at_shared_points(two[-2:])).size:
        shared = np.array([y.mean(0, keepdims=True) for _, y in two[-2:]])
    is_whole = ~np.any([np.isnan(y).any(0) for _, y in two], axis=0)
    return int(np.where(is_whole, np.square(shared[1] - shared[0]).sum(0), -1).argmax())


def mesh_errors(result: xr.DataTree) -> dict[str, MeshError]:
    groups = result.children.items()
    return {name: MeshError.read(node) for name, node in groups if "mesh_error" in node}


def mesh_doubts(result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
    fidelity = problem.space.fidelity
    assert fidelity
    if LevelRuns.read(result).unextrapolated:
        yield Doubt(
            Kind.FAILED_RUNS,
            f"Too few runs succeeded on any mesh but {fidelity.levels[-1]}, so the results leave "
            "out that mesh's own error.",
            f"Add at least {FEWEST_RUNS} runs that succeed at a coarser level of {fidelity.name}.",
        )
    if names := [name for name, found in mesh_errors(result).items() if not found.converges]:
        yield Doubt(
            Kind.NOT_CONVERGED,
            f"The mesh does not converge for {listing(names)}: each refinement changes the result "
            "about as much as the one before, or more. There may be no value at size 0, as for the "
            f"stress at a sharp corner. Results are those of {fidelity.levels[-1]}, with wide "
            "intervals.",
            f"Add a finer level to {fidelity.name}. If the output is at a sharp corner or a point "
            "load, round that off, or take the output at a distance from it.",
        )
