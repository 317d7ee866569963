"""The outputs of runs, made ready for a fit: centred, scaled and reduced to principal axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from uqcore.arrays import Array, Mask
from uqcore.emulators.base import Components, ScalarEmulator

# Columns are taken for a series if this many neighbours typically correlate this well. These are
# conventions, strict enough that a few unlike outputs do not pass by chance.
_SERIES, _SERIES_CORRELATION = 20, 0.9
_MOST_DAMPING = 20  # so that a column in small units still counts, if it is no series after all
_RESIDUAL_NUMBERS, _RESIDUAL_COLUMNS = 2**21, 40  # a residual keeps 16 MB, or at least these
_LEAST_ERROR = 1e-8  # of the leading score: the root of rounding, so a smaller error is none
_LEAST_SCORE = 1e-6  # of the largest: z z' holds squares, so smaller ones keep few digits


class Fit(Protocol):
    """Fits a scalar emulator. Keywords replace the user's options of `fit_emulator`."""

    def __call__(self, x: Array, y: Array, **options: Any) -> ScalarEmulator: ...


@dataclass(frozen=True)
class Cells:
    """Outputs as `centre + scale * z` in the v cells that vary, and `centre` in the others."""

    centre: Array  # (k,), NaN where always missing
    varying: Mask  # (k,)
    scale: Array  # (v,)
    z: Array  # (n, v)

    @cached_property
    def scores(self) -> Array:
        """The `(n, q)` coordinates of the runs along the principal axes."""
        return principal_scores(self.z)

    def axes(self, directions: Array) -> Array:
        """Turn `(q, r)` combinations of principal axes into `(v, r)` patterns of the cells."""
        # For z = U S V' and scores U S, the axes are V = z' (U S) S⁻².
        return self.z.T @ (self.scores / (self.scores**2).sum(0) @ directions)

    def residual(self, errors: Array) -> Array:
        """Return a `(v, s)` factor of the mean square of `(n, q)` errors along the axes.

        For a large field only the leading columns are kept, scaled to keep each cell's variance.
        """
        _, sizes, directions = linalg.svd(errors / np.sqrt(len(errors)), full_matrices=False)
        kept = sizes > _LEAST_ERROR * np.sqrt(np.mean(self.scores[:, 0] ** 2))
        factor = self.axes(directions[kept].T * sizes[kept])
        leading = factor[:, : max(_RESIDUAL_COLUMNS, _RESIDUAL_NUMBERS // len(factor))]
        whole, part = (np.einsum("vs,vs->v", f, f) for f in (factor, leading))
        return leading * np.sqrt(whole / np.maximum(part, 1e-300))[:, None]

    def form(self, basis: Array, scores: Sequence[ScalarEmulator], residual: Array) -> Components:
        """Return, in the outputs' own units, a linear form that was fitted to `z`."""
        return Components(self.centre, self._lift(basis), scores, self._lift(residual))

    def _lift(self, columns: Array) -> Array:
        lifted = np.zeros((len(self.centre), columns.shape[1]))
        lifted[self.varying] = columns * self.scale[:, None]
        return lifted


def standardise(y: Array, *, common_unit: bool = False) -> Cells:
    """Centre and scale `(n, k)` outputs. A gap is left at its cell's centre.

    Cells in a `common_unit` are scaled only part of the way to unit variance, so that those that
    hardly vary are still followed, but do not crowd out the ones that matter. Outputs that
    run on from one column to the next, as a series does, are treated likewise, but with a limit in
    case their units differ after all.
    """
    low, high = np.fmin.reduce(y), np.fmax.reduce(y)
    varying = high - low > 4 * np.finfo(float).eps * np.maximum(abs(low), abs(high))
    z, span = y[:, varying], (high - low)[varying]
    z -= low[varying]
    z /= span
    gaps = np.isnan(z)
    z[gaps] = 0
    counts = len(y) - gaps.sum(0)
    shift = z.sum(0) / counts
    z -= shift
    z[gaps] = 0
    scale = span * np.sqrt(np.einsum("nv,nv->v", z, z) / (counts - 1))
    z *= span / scale
    neighbours = np.einsum("nv,nv->v", z[:, 1:], z[:, :-1]) / (len(z) - 1)
    series = len(neighbours) >= _SERIES and np.median(neighbours) > _SERIES_CORRELATION
    if scale.size and (common_unit or series):
        # Each scale s becomes sqrt(s² + mean s²).
        damping = np.hypot(1, linalg.norm(scale) / np.sqrt(scale.size) / scale)
        damping = damping if common_unit else np.minimum(damping, _MOST_DAMPING)
        z /= damping
        scale *= damping
    low[varying] += shift * span
    return Cells(low, varying, scale, z)


def principal_scores(z: Array) -> Array:
    """Return `U S` of `z = U S V'`, largest first, less the columns that are rounding error.

    With more cells than runs it comes from `z z'`, at a cost linear in the cells.
    """
    if z.shape[1] <= len(z):
        u, s, _ = linalg.svd(z, full_matrices=False)
    else:
        values, vectors = linalg.eigh(z @ z.T)
        u, s = vectors[:, ::-1], np.sqrt(np.maximum(values[::-1], 0))
    scores = (u * s)[:, s > _LEAST_SCORE * s[0]]
    # Fix each column's sign, which LAPACK leaves to chance.
    return scores * np.sign(scores[abs(scores).argmax(0), np.arange(scores.shape[1])])
