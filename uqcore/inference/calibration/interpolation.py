"""An array output at coordinates between the simulator's own, as a linear map of its cells."""

from collections.abc import Sequence
from math import prod

import numpy as np
from scipy import sparse

from uqcore.arrays import Array, Indices, Mask


def interpolation(grids: Sequence[Array], coords: Array, missing: Mask) -> sparse.csr_array:
    """Return the `(m, cells)` weights that interpolate a flattened array at `(m, axes)` coords.

    The rule is the cubic through the four nearest values along each axis. It is linear where
    the cubic would touch a `missing` cell, or where uneven spacing would make it swing.
    """
    cubic, linear = (_tensor(grids, coords, nodes) for nodes in (4, 2))
    blocked = abs(cubic) @ missing.astype(float) > 0
    weights = sparse.csr_array(cubic * ~blocked[:, None] + linear * blocked[:, None])
    weights.eliminate_zeros()
    return weights


def _tensor(grids: Sequence[Array], coords: Array, nodes: int) -> sparse.csr_array:
    m = len(coords)
    rows, cells, weights = np.arange(m), np.zeros(m, int), np.ones(m)
    for grid, at in zip(grids, coords.T, strict=True):
        index, share = _stencil(np.asarray(grid, float), at, nodes)
        entry, node = np.nonzero(share[rows])
        rows = rows[entry]
        cells = cells[entry] * len(grid) + index[rows, node]
        weights = weights[entry] * share[rows, node]
    return sparse.csr_array((weights, (rows, cells)), shape=(m, prod(map(len, grids))))


def _stencil(grid: Array, at: Array, nodes: int) -> tuple[Indices, Array]:
    """Return the positions and Lagrange weights of the nearest nodes, each as `(m, nodes)`."""
    order, nodes = np.argsort(grid), min(nodes, len(grid))
    first = np.searchsorted(grid[order], at) - nodes // 2
    index = order[np.clip(first, 0, len(grid) - nodes)[:, None] + np.arange(nodes)]
    x, weights = grid[index], np.ones(index.shape)
    for i, j in zip(*np.nonzero(~np.eye(nodes, dtype=bool)), strict=True):
        weights[:, i] *= (at - x[:, j]) / (x[:, i] - x[:, j])
    weights[np.abs(weights) < 1e-12] = 0
    if nodes > 2 and (wild := np.abs(weights).sum(1) > 1.7).any():
        weights[wild] = 0
        index[wild, :2], weights[wild, :2] = _stencil(grid, at[wild], 2)
    return index, weights
