"""Test an emulator on held-out runs, and simulate how it would fare if it were right."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import linalg

from uqcore.analysis.validation.diagnostics import (
    error_distribution,
    simulate_errors,
    square_root,
    uncorrelate,
    varying_cells,
)
from uqcore.arrays import Array, Indices, Mask, Seed, blocks
from uqcore.emulators.base import Components, Emulator

CAP = 3.0
"""No error counts for more than this many standard deviations in the capped chi-squared."""

_SIMULATIONS = 2000  # of each statistic: 20 lie beyond its 1% point
_WATCHED = 48  # cells; each is simulated, and more of a smooth field add little that is new
_ENOUGH = 150  # points, which give a coverage to 2%; each further round costs a fit
_FOLDS, _SMALL_FOLDS, _SMALL = 5, 10, 40  # a small design is much the worse for losing a fifth


@dataclass(frozen=True)
class Holdout:
    """Predictions of m runs. Of an array's k cells, c are watched closely; a scalar is one cell.

    Cells that are missing, or that were rightly predicted to be constant, are not tested.
    """

    x: Array  # (m, d)
    observed: Array  # (m, c)
    mean: Array
    sd: Array
    low: Array
    high: Array
    surprise: Array
    """Standardised errors, corrected for a skewed or mixed distribution; NaN if not tested."""
    uncorrelated: Array  # (m, 3): eigen, Cholesky and pivoted errors of the first score
    pivots: Array  # (m,), each pivoted error's run, less its own position
    tested: Array  # (k,), counts of runs
    covered: Array
    squared: Array  # (k,), sums of squared errors
    simulated: Array  # (3, simulations): chi-squared, capped chi-squared, count covered
    distance: float
    """The Mahalanobis distance, summed over an array's scores."""
    size: int
    """The number of errors in `distance`."""
    scores: int
    dof: float
    fitted: int
    """The number of training runs."""


def watched_cells(y: Array) -> Indices:
    """Choose the cells that the verdict rests on: a fixed random sample of those that vary."""
    varying = np.flatnonzero(varying_cells(y))
    chosen = np.random.default_rng(0).permutation(varying)[:_WATCHED]
    return np.sort(chosen) if chosen.size else np.zeros(1, np.intp)


def folds(x: Array, *, rng: Seed) -> list[Mask]:
    """Return the runs to hold out in each round of cross-validation. Replicates stay together.

    There are 5 folds, or 10 below 40 points. Rounds stop once 150 points have been tested.
    """
    point = np.unique(x, axis=0, return_inverse=True)[1].ravel()
    n = int(point.max()) + 1
    count = min(n, _SMALL_FOLDS) if n < _SMALL else max(_FOLDS, -(-n // (2 * _ENOUGH)))
    fold = np.random.default_rng(rng).permutation(n)[point] % count
    return [fold == i for i in range(min(count, -(-_ENOUGH * count // n)))]


def hold_out(
    emulator: Emulator, x: Array, y: Array, cells: Indices, *, rng: Seed, exact: bool = False
) -> Holdout:
    """Compare an emulator with the `(m,)` or `(m, k)` outputs of runs that it has not seen.

    Unless it is one `exact` Student-t process, its tails are heavy for reasons that differ from
    point to point. The scale that all errors share is then taken to be known as well as its
    training runs allow.
    """
    form, p = emulator.components(), emulator.predict(x)
    dof = max(3.0, min(score.dof for score in form.scores))  # so that errors have a variance
    fitted = len(form.scores[0].leave_one_out().mean)
    dof = dof if exact else max(dof, fitted - 1.0)
    arrays = (y, p.mean, np.sqrt(p.variance), *p.interval(0.95), p.rank(y))
    y, mean, sd, low, high, cdf = (a.reshape(len(x), -1) for a in arrays)
    rounding = 1e-14 * abs(y)
    error = np.where(abs(y - mean) > rounding, y - mean, 0.0)
    tested = np.isfinite(y + mean) & ((sd > rounding) | (error != 0))
    covered = tested & (low - rounding <= y) & (y <= high + rounding)
    surprise = error_distribution(dof).ppf(np.clip(cdf[:, cells], 1e-14, 1 - 1e-14))

    score_errors, blur = _project(form, error, np.sqrt(np.mean(sd**2, axis=0)))
    roots = [
        square_root(score.joint(x)[1] + np.diag(score.noise_at(x)), floor=floor)
        for score, floor in zip(form.scores, blur + 1e-20 * (score_errors**2).mean(0), strict=True)
    ]
    parts = [uncorrelate(e, root) for e, root in zip(score_errors.T, roots, strict=True)]
    return Holdout(
        x,
        y[:, cells],
        mean[:, cells],
        sd[:, cells],
        low[:, cells],
        high[:, cells],
        surprise=np.where(tested[:, cells], surprise, np.nan),
        uncorrelated=np.column_stack(parts[0][:3]),
        pivots=(parts[0].pivots - np.arange(len(x))).astype(float),
        tested=tested.sum(0, dtype=float),
        covered=covered.sum(0, dtype=float),
        squared=(error**2).sum(0),
        simulated=_simulate(form, roots, cells, tested[:, cells], dof, np.random.default_rng(rng)),
        distance=float(sum(part.eigen @ part.eigen for part in parts)),
        size=score_errors.size,
        scores=len(roots),
        dof=dof,
        fitted=fitted,
    )


def combine(rounds: Sequence[Holdout]) -> Holdout:
    """Join the rounds of a cross-validation, as if they were independent."""
    summed = ("tested", "covered", "squared", "simulated", "distance", "size")
    joins: dict[str, Any] = dict.fromkeys(("scores", "dof", "fitted"), min) | dict.fromkeys(
        summed, sum
    )
    names = [item.name for item in fields(Holdout)]
    return Holdout(*(joins.get(n, np.concatenate)([getattr(t, n) for t in rounds]) for n in names))


def _project(form: Components, error: Array, sd: Array) -> tuple[Array, Array]:
    """Return the errors of the scores, by least squares, and the residual's variance in each."""
    weights = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)
    weighted = form.basis * weights[:, None]
    lengths = np.maximum(linalg.norm(weighted, axis=0), 1e-150)
    # (B'WB)⁻¹B'W, (r, k), for W = 1 / sd². Columns are scaled first, to keep small ones.
    inverse = linalg.pinv(weighted / lengths) / lengths[:, None] * weights
    return error @ inverse.T, ((inverse @ form.residual) ** 2).sum(1)


def _simulate(
    form: Components,
    roots: Sequence[Array],
    cells: Indices,
    tested: Mask,
    dof: float,
    rng: np.random.Generator,
) -> Array:
    """Return the statistics of the watched cells over draws from the emulator itself."""
    basis, residual = form.basis[cells], form.residual[cells]
    if residual.shape[1] > len(cells):
        residual = linalg.qr(residual.T, mode="r")[0][: len(cells)].T
    variance = np.column_stack([(root**2).sum(1) for root in roots]) @ (basis**2).T
    sd = np.sqrt(np.maximum(variance + (residual**2).sum(1), 1e-300))
    limit = error_distribution(dof).ppf(0.975) ** 2
    totals = np.empty((3, _SIMULATIONS))
    for block in blocks(_SIMULATIONS, len(tested) * max(basis.shape), elements=2**20):
        count = block.stop - block.start
        scores = np.stack([simulate_errors(root, dof, count, rng) for root in roots], axis=-1)
        left = rng.standard_normal((count, len(tested), residual.shape[1])) @ residual.T
        squares = ((scores @ basis.T + left) / sd)[:, tested] ** 2
        totals[:, block] = [s.sum(1) for s in (squares, squares.clip(max=CAP**2), squares < limit)]
    return totals
