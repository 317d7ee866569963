"""Estimate the values that are missing in some runs only, as if they were missing by chance."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from uqcore.arrays import Array, Mask
from uqcore.emulators.base import Components
from uqcore.emulators.multi.cells import Cells, principal_scores, standardise

# The rank rises gradually, as a high one would at first reproduce the guesses in the gaps.
_RANKS, _RUNS_PER_RANK = (1, 2, 3, 5, 8, 12), 4
_SWEEPS, _REFITS = 25, 2  # fixed counts in place of tests of convergence: a refit is slow
_UNEXPLAINED = 1e-3  # the share of a run's variance left to each cell alone, as a ridge


def fill_gaps(y: Array, fit: Callable[[Cells], Components]) -> Array:
    """Return `y` with each gap at its expected value, given the run's other cells and its inputs.

    A first guess comes from probabilistic principal components (Tipping and Bishop, 1999) of
    rising rank. It is then replaced by the run's leave-one-out prediction under `fit`, conditioned
    on the cells that the run does have.
    """
    cells = standardise(y)
    varying, z, gaps = cells.varying, cells.z, np.isnan(y[:, cells.varying])
    rows = np.flatnonzero(gaps.any(1))
    if not rows.size:
        return y
    most = max(1, min(len(z) // _RUNS_PER_RANK, z.shape[1] - 1))
    for rank in np.repeat([rank for rank in _RANKS if rank <= most], _SWEEPS):
        centre = z.mean(0)
        scores = principal_scores(z - centre)
        squares = (scores**2).sum(0)
        # The loadings V S / sqrt(n) of the leading components, (v, rank).
        factor = z.T @ (scores / np.sqrt(squares * len(z)))[:, :rank]
        for i in rows:
            left = squares[rank:].sum() / len(z)
            z[i, gaps[i]] = centre[gaps[i]] + _expected(z[i] - centre, gaps[i], factor, left)
    filled = y.copy()
    for _ in range(_REFITS):
        filled[:, varying] = cells.centre[varying] + cells.scale * z
        form = fit(standardise(filled))
        basis, residual = (a[varying] / cells.scale[:, None] for a in (form.basis, form.residual))
        shift = (form.centre - cells.centre)[varying] / cells.scale
        left_out = [score.leave_one_out() for score in form.scores]
        for i in rows:
            mean = shift + basis @ [p.mean[i] for p in left_out]
            factor = np.hstack([basis * np.sqrt([p.variance[i] for p in left_out]), residual])
            left = _UNEXPLAINED * np.vdot(factor, factor)
            z[i, gaps[i]] = mean[gaps[i]] + _expected(z[i] - mean, gaps[i], factor, left)
    filled[:, varying] = np.where(gaps, cells.centre[varying] + cells.scale * z, y[:, varying])
    return filled


def _expected(error: Array, gaps: Mask, factor: Array, left: float) -> Array:
    """Return E[error in the gaps | the rest], for covariance `factor factor'` + `left` / k."""
    # With F the factor's known rows, (m, r): F_gaps (F'F + ridge I)⁻¹ F' e_known.
    known = factor[~gaps]
    ridge = (left + 1e-10 * np.vdot(factor, factor)) / len(error) + 1e-300
    normal = known.T @ known + ridge * np.eye(factor.shape[1])
    return factor[gaps] @ linalg.cho_solve(linalg.cho_factor(normal), known.T @ error[~gaps])
