"""The table that `uqflow predict` prints."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from uqcore.angles import nearest
from uqcore.arrays import Array, Mask
from uqcore.stages.problem import Problem
from uqcore.wording import listing


def prediction_table(
    problem: Problem, points: pd.DataFrame, values: Mapping[str, Mapping[str, Array]]
) -> pd.DataFrame:
    """Return the points, any coordinates, then a column `OUT_NAME` per output and statistic.

    `values[OUT][NAME]` is `(n,)`, or `(n, k)` for an array. Each point has one row per element,
    in coordinate order. Outputs over the same coordinates share their rows, and a number is
    repeated on all the rows of its point. An array over other coordinates adds rows of its own,
    and what does not apply to a row is left blank. A mean that wraps is in the simulator's own
    turn, with its interval around it.
    """
    elements, places = _elements(problem, list(values))
    n, each = len(points), len(elements)
    table = points.iloc[np.repeat(np.arange(n), each)].reset_index(drop=True)
    columns = {dim: elements[dim].array.take(np.tile(np.arange(each), n)) for dim in elements}
    for name, statistics in values.items():
        spec = problem.outputs[name]
        circle, mean = problem.circles.get(name), statistics["mean"]
        turns = nearest(mean, circle.usual_middle, circle.period) - mean if circle else 0
        for statistic, value in statistics.items():
            value = value if statistic == "sd" else np.add(value, turns)
            cells = np.asarray(value, float).reshape(n, spec.size)
            column = np.where(places[name] >= 0, cells[:, places[name]], np.nan)
            columns[f"{name}_{statistic}"] = column.ravel()
    kept = table.drop(columns=list(columns), errors="ignore")
    return pd.concat([kept, pd.DataFrame(columns, index=table.index)], axis=1)


def warn_outside(outside: Mask) -> None:
    if rows := [str(row + 1) for row in np.flatnonzero(outside)]:
        which = f"Point {rows[0]} lies" if len(rows) == 1 else f"Points {listing(rows)} lie"
        warnings.warn(f"{which} outside the design, where the emulator extrapolates.", stacklevel=3)


def _elements(problem: Problem, names: list[str]) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Return the coordinates of one point's rows, and each output's cell on them, or -1."""
    specs = {name: problem.outputs[name] for name in names}
    grids = {dim: grid for spec in specs.values() for dim, grid in spec.labels.items()}
    widest = {frozenset(spec.dims): spec for spec in reversed(specs.values())}
    pieces = [
        pd.DataFrame(
            dict(zip(spec.dims, np.indices(spec.shape).reshape(-1, spec.size), strict=True))
        )
        for spec in specs.values()
        if widest[frozenset(spec.dims)] is spec and not any(set(spec.dims) < w for w in widest)
    ]
    if not grids:
        return pd.DataFrame(index=[0]), {name: np.zeros(1, int) for name in names}
    positions = pd.concat(pieces, ignore_index=True).fillna(-1).astype(int)
    places = {}
    for name, spec in specs.items():
        at = positions[list(spec.dims)].to_numpy(int).T
        flat = np.ravel_multi_index(tuple(at), spec.shape, mode="clip") if spec.dims else 0
        places[name] = np.where((at >= 0).all(0), flat, -1)
    coordinates = {}
    for dim, at in positions.items():
        grid = pd.array(grids[dim]) if (at < 0).any() else pd.Series(grids[dim]).array
        coordinates[dim] = grid.take(at.to_numpy(), allow_fill=True)
    return pd.DataFrame(coordinates), places
