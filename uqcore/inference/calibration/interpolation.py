"""What an observation sees of an array output, as a linear map of its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse

from uqcore.arrays import Array, Indices, Mask

_GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)  # two points in [0, 1], exact for a cubic
_ON_EDGE = 1e-6  # of a period: what rounding may leave between its end and a cell's
_SWING = 1.7  # the sum of a stencil's absolute weights: on an even grid it is at most 1.63


@dataclass(frozen=True)
class Cells:
    """An output's grids. Every method finds through these what was observed of a run."""

    grids: Sequence[Array]
    edges: Sequence[Array | None] = ()
    """For an axis whose values stand for whole periods, such as days, the ends of those."""
    periods: Array | None = None
    """The middles and spans, side by side, of any means that are further cells after the grid's."""

    def weights(self, coords: Array, spans: Array | None, missing: Mask) -> sparse.csr_array:
        """Return the `(m, cells)` weights of values at `(m, axes)` coords, or of means around them.

        A mean over whole cells weights each by its length. Any other is of the interpolated curve.
        """
        if self.periods is not None:
            return self._with_periods(self.periods, coords, spans, missing)
        if spans is None or not spans.any():
            return interpolation(self.grids, coords, missing)
        samples = [self._samples(at, span) for at, span in zip(coords, spans, strict=True)]
        points, shares = (np.concatenate(part) for part in zip(*samples, strict=True))
        rows = np.repeat(np.arange(len(coords)), [len(share) for _, share in samples])
        means = sparse.csr_array((shares, (rows, np.arange(len(rows)))))
        return sparse.csr_array(means @ interpolation(self.grids, points, missing))

    def _with_periods(
        self, periods: Array, coords: Array, spans: Array | None, missing: Mask
    ) -> sparse.csr_array:
        asked = np.hstack([coords, np.zeros_like(coords) if spans is None else spans])
        listed = {period.tobytes(): k for k, period in enumerate(periods)}
        own = np.array([listed.get(row.tobytes(), -1) for row in asked], int)
        on_grid = Cells(self.grids, self.edges).weights(coords, spans, missing[: -len(periods)])
        rows = np.flatnonzero(own >= 0)
        chosen = sparse.csr_array((np.ones(len(rows)), (rows, own[rows])), (len(own), len(periods)))
        weights = sparse.csr_array(sparse.hstack([on_grid * (own < 0)[:, None], chosen]))
        weights.eliminate_zeros()
        return weights

    def _samples(self, centre: Array, spans: Array) -> tuple[Array, Array]:
        """Return the points, and their shares, whose weighted sum is the mean around a centre."""
        points, shares = centre[None], np.ones(1)
        for axis in np.flatnonzero(spans).tolist():
            ends = centre[axis] + spans[axis] * np.array([-0.5, 0.5])
            at, lengths = _quadrature(np.sort(self.grids[axis]), self.edges[axis], *ends)
            points, shares = np.repeat(points, len(at), 0), np.kron(shares, lengths / lengths.sum())
            points[:, axis] = np.resize(at, len(points))
        return points, shares


def whole_cells(edges: Array | None, start: float, end: float) -> slice | None:
    """Return the cells, in order, that make up a period exactly, if any do."""
    if edges is None:
        return None
    first, last = (int(np.abs(edges - at).argmin()) for at in (start, end))
    is_exact = abs(edges[first] - start) + abs(edges[last] - end) < _ON_EDGE * (end - start)
    return slice(first, last) if is_exact else None


def _quadrature(grid: Array, edges: Array | None, start: float, end: float) -> tuple[Array, Array]:
    """Return points of a period, and the length of it that each stands for."""
    if edges is not None and (cells := whole_cells(edges, start, end)):
        return grid[cells], np.diff(edges)[cells]
    knots = np.concatenate([[start], grid[(start < grid) & (grid < end)], [end]])
    lengths = np.diff(knots)
    return (knots[:-1, None] + lengths[:, None] * _GAUSS).ravel(), np.repeat(lengths, len(_GAUSS))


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
    if nodes > 2 and (wild := np.abs(weights).sum(1) > _SWING).any():
        weights[wild] = 0
        index[wild, :2], weights[wild, :2] = _stencil(grid, at[wild], 2)
    return index, weights
