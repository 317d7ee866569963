"""The linear model of coregionalisation: outputs that mix processes of unlike length scales."""

from functools import partial

import numpy as np
from scipy import linalg

from uqcore.arrays import Array
from uqcore.emulators.base import Components
from uqcore.emulators.multi.cells import Cells, Fit
from uqcore.emulators.multi.principal import fit_principal, truncation_errors
from uqcore.emulators.multi.shared import Shared, plain_process

# Fixed counts in place of tests of convergence. A round refits every latent process, so there are
# few; a sweep solves only small systems.
_ROUNDS, _SWEEPS = 4, 20


def fit_coregional(x: Array, cells: Cells, *, fit: Fit, count: int | None = None) -> Components:
    """Estimate the mixing and the latent processes together (Fricker, Oakley and Urban, 2013).

    The latent outputs are Z W, for the leading principal scores Z. With P_j the projector of the
    j-th latent process, the likelihood is greatest where the sum of log(w_j' Z'P_j Z w_j) / 2, less
    log|det W|, is least. The processes and W are fitted in turn.
    """
    count = count or len(fit_principal(x, cells, fit=partial(fit, pool="single")).scores)
    z = cells.scores[:, :count]
    unmixing = np.diag(1 / z.std(0))
    for _ in range(_ROUNDS):
        squares = [Shared(plain_process(x, latent, fit)).squares(z) for latent in (z @ unmixing).T]
        unmixing = _unmix(unmixing, squares)
        unmixing /= (z @ unmixing).std(0)
    mixing = linalg.inv(unmixing)
    order = np.argsort(-linalg.norm(mixing, axis=1))
    fitted = [fit(x, z @ unmixing[:, j]) for j in order]
    basis = cells.axes(np.eye(cells.scores.shape[1], len(order)) @ mixing[order].T)
    return cells.form(basis, fitted, cells.residual(truncation_errors(cells.scores, len(order))))


def _unmix(start: Array, squares: list[Array]) -> Array:
    """Improve W by iterative projection, which finds each column given the others (Ono, 2011)."""
    unmixing, identity = start.copy(), np.eye(len(start))
    for _ in range(_SWEEPS):
        for j, square in enumerate(squares):
            # w_j is proportional to (W' S_j)⁻¹ e_j, for S_j = Z'P_j Z with a slight ridge.
            steady = square + 1e-12 * np.diag(square.diagonal() + square.trace() * 1e-6)
            column = np.linalg.solve(steady, np.linalg.solve(unmixing.T, identity[j]))
            unmixing[:, j] = column / linalg.norm(column)
    return unmixing
