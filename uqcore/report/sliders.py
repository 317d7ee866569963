"""The panel of sliders: each emulator as a graph that the page works out, and how to show it."""

import base64
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.emulators.portable.graph import Graph, Node, NotPortable, needed
from uqcore.emulators.portable.prediction import trace, trace_outside
from uqcore.inference.observations.rows import Observed
from uqcore.simulators.outputs import Output
from uqcore.stages.emulator.handover import Handover
from uqcore.wording import listing, with_unit

_MOST_BYTES = 2_000_000
_MOST_WORK = 3e9  # multiplications when the panel opens, which take a browser a few seconds
_KERNEL_WORK = 15  # for one pair of runs and one input
_MOST_OUTPUTS = 12
_MOST_POINTS, _MOST_CURVES = 120, 12  # of an array
_PROBES = 2


@dataclass
class Sliders:
    """What `web/sliders.js` reads, and a sentence on anything that it does not show."""

    inputs: list[dict[str, Any]] = field(default_factory=list)
    outputs: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def sliders_of(
    handover: Handover, point: Mapping[str, float], limits: Collection[tuple[str, float]]
) -> Sliders:
    """Return the panel, with as many of the outputs as a small and quick page can hold.

    It starts at `point`. Other inputs start as in the first scenario, or at their medians.
    """
    panel, left_out = Sliders(_inputs(handover, point)), []
    size, work = 0, 0.0
    for position, name in enumerate(handover.emulators):
        # One factorisation alone may be too much, which is known before anything is recorded.
        if position >= _MOST_OUTPUTS or work + len(handover.x) ** 3 / 3 > _MOST_WORK:
            left_out.append(name)
            continue
        try:
            output, effort = _output(handover, name)
        except NotPortable as error:
            panel.notes.append(f"{name} is not shown, because {error}.")
            continue
        output["limits"] = sorted(at for of, at in limits if of == name)
        length = len(json.dumps(output))
        if size + length > _MOST_BYTES or work + effort > _MOST_WORK:
            left_out.append(name)
        else:
            panel.outputs.append(output)
            size, work = size + length, work + effort
    if left_out:
        panel.notes.append(
            f"The page would be too large or too slow with {listing(left_out)}. "
            "`uqflow predict` gives every output."
        )
    if panel.outputs and handover.job.problem.space.constraints:
        panel.notes.append("The sliders do not keep to the `constraints` between the inputs.")
    return panel


def _inputs(handover: Handover, point: Mapping[str, float]) -> list[dict[str, Any]]:
    space, x = handover.job.problem.space, handover.x
    medians = space.quantiles(np.full((1, len(space)), 0.5))[0].clip(x.min(0), x.max(0))
    named = [bool(item.levels) for item in space.inputs]  # only a level that was run is offered
    start = np.where(named, np.quantile(x, 0.5, axis=0, method="lower"), medians)
    if not space.allows(start[None])[0]:
        start = x[0]
    scenario = next(iter(handover.job.problem.scenarios.values()), {})
    given: dict[str, Any] = {
        item.name: item.position(scenario[item.name]) if item.levels else scenario[item.name]
        for item in space.inputs
        if item.name in scenario
    } | dict(point)
    return [
        {
            "name": item.name,
            "label": with_unit(item.name, item.unit),
            "unit": item.unit,
            "low": column.min().item(),
            "high": column.max().item(),
            "middle": value.item(),
            "answer": float(given[item.name]) if item.name in given else None,
            "whole": item.integer,
            "log": item.logarithmic,
            "levels": [[k, str(item.typed(k))] for k in np.unique(column).tolist()]
            if item.levels
            else None,
        }
        for item, column, value in zip(space.inputs, x.T, start, strict=True)
    ]


def _output(handover: Handover, name: str) -> tuple[dict[str, Any], float]:
    """Return one output's part of the panel, and the work of preparing it in the page."""
    spec, emulator = handover.job.problem.outputs[name], handover.emulators[name]
    problem = handover.job.problem
    # Readings at other controls, or of other specimens, are not of the case that is drawn.
    is_comparable = not (problem.space.controls or problem.space.per)
    cells, layout = _layout(spec, problem.observations.get(name) if is_comparable else None)
    if isinstance(emulator, LinearEmulator):
        emulator = emulator.select(cells.ravel())
    x = Graph().input(handover.x.shape[1])
    results = trace(emulator, x)._asdict() | {"outside": trace_outside(emulator, x)}
    nodes = needed(list(results.values()), recipes=True)
    sizes = [node.width for node in nodes if node.operation == "Whitener"]
    # The page compares its own results with these, and shows nothing if they differ.
    expected = emulator.predict(probes := handover.probes(_PROBES))
    least, most = (np.ravel(end)[cells] for end in handover.extremes(name))
    output = {
        "label": with_unit(name, spec.unit),
        "verdict": handover.verdicts[name],
        "program": program_of(results),
        "probes": [_packed(part) for part in (probes, expected.mean, expected.variance)],
        "least": np.nan_to_num(np.fmin.reduce(least, axis=1)).tolist(),
        "most": np.nan_to_num(np.fmax.reduce(most, axis=1)).tolist(),
    }
    return output | layout, sum(m**3 / 3 + _KERNEL_WORK * x.width * m**2 for m in sizes)


def _spaced(size: int, most: int) -> Indices:
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)


def _layout(spec: Output, observed: Observed | None) -> tuple[Indices, dict[str, Any]]:
    """Return the `(curves, points)` cells that are shown, their labels and their readings.

    Curves run along the longest coordinate that has an order. With none, each is a single number.
    """
    ordered = [dim for dim, axis in spec.axes.items() if not axis.names and len(axis.grid) > 1]
    along = max(ordered, key=lambda dim: len(spec.axes[dim].grid), default=None)
    others = {dim: axis for dim, axis in spec.axes.items() if dim != along}
    cells = np.arange(spec.size).reshape(spec.shape)
    if along is None:
        cells, course = cells.reshape(-1, 1), None
    else:
        axis = spec.axes[along]
        points = np.argsort(axis.grid)[_spaced(len(axis.grid), _MOST_POINTS)]
        cells = np.moveaxis(cells, spec.dims.index(along), -1).reshape(-1, len(axis.grid))[
            :, points
        ]
        at = axis.grid[points].tolist()
        course = {
            "label": with_unit(along, axis.unit),
            "at": at,
            "texts": list(map(axis.label, at)),
        }
    places = list(product(*(axis.grid for axis in others.values())))
    kept = _spaced(len(places), _MOST_CURVES if along else _MOST_POINTS)
    labels = [
        ", ".join(
            f"{dim} = {others[dim].worded(at)}" for dim, at in zip(others, places[k], strict=True)
        )
        for k in kept
    ]
    readings = [_readings(observed, spec, along, places[k]) if observed else [] for k in kept]
    return cells[kept], {"along": course, "curves": labels, "observed": readings}


def _readings(
    observed: Observed, spec: Output, along: str | None, place: tuple[float, ...]
) -> list[list[float]]:
    """Return `[where, value]` of the exact readings on one curve. A single number's are at 0."""
    is_along = np.array([dim == along for dim in spec.dims], bool)
    rows = np.flatnonzero((observed.coords[:, ~is_along] == place).all(1) & (observed.side == 0))
    rows = rows[_spaced(len(rows), _MOST_POINTS)]
    at = observed.coords[rows][:, is_along].sum(1)
    return [[x, y] for x, y in zip(at.tolist(), observed.values[rows].tolist(), strict=True)]


def program_of(results: dict[str, Node]) -> dict[str, Any]:
    """Return the steps behind the results. A step's arguments are the positions of earlier ones."""
    nodes = needed(list(results.values()), recipes=True)
    position = {node.number: k for k, node in enumerate(nodes)}
    steps = [
        _packed(node.value)
        if node.value is not None and not node.arguments
        else [node.operation, *(position[argument.number] for argument in node.arguments)]
        for node in nodes
    ]
    return {"steps": steps, "results": {key: position[n.number] for key, n in results.items()}}


def _packed(matrix: Array) -> dict[str, Any]:
    return {"rows": len(matrix), "bytes": base64.b64encode(matrix.astype("<f8").tobytes()).decode()}
