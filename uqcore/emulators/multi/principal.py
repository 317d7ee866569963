"""Principal components, each with its own emulator (Higdon et al., 2008; Wilkinson, 2010)."""

import numpy as np
from scipy import linalg

from uqcore.arrays import Array
from uqcore.emulators.base import Components, ScalarEmulator
from uqcore.emulators.multi.cells import Cells, Fit

_MOST_CHOSEN = 30  # each is a fit of its own, so this bounds the time
_WORTH = 0.05  # the share of the squared error that further components must be able to remove
_LUCK = 0.7  # fitting pure noise can leave as little as this share of it as leave-one-out error
_ENOUGH = 1e-8  # the share of the variance below which no error is worth removing
_NUMBERS = 2 * 10**8  # in one matrix for each component, which is 1.6 GB in all
_ALWAYS_AFFORDED = 5  # components, whatever their memory
_STALLED = 3  # unpredictable components in a row end the search; one may precede a good one
_THOROUGH = 600  # runs times the components that are fitted with the full pool, to bound the time
_ALWAYS_THOROUGH = 2  # the leading components, which carry most of the error
_FOLDS = 10  # the convention: each fold's axes come from nine tenths of the runs
_SPARE = 200  # later components that a fold may turn into its axes; more would only take time


def fit_principal(
    x: Array, cells: Cells, *, fit: Fit, quick: Fit | None = None, count: int | None = None
) -> Components:
    """Emulate the leading components, and add back the variance of the others.

    Without a `count`, components are added while they lower the leave-one-out error. With many
    runs, all but the first few are fitted by `quick`.
    """
    variances = (cells.scores**2).sum(0)
    fitted: list[ScalarEmulator] = []
    errors = variances.copy()
    for j, score in enumerate(cells.scores.T[: count or affordable(len(x), _MOST_CHOSEN)]):
        thorough = j < max(_ALWAYS_THOROUGH, _THOROUGH // len(x))
        fitted.append(fit(x, score) if thorough or not quick else quick(x, score))
        if count is None:
            errors[j] = ((fitted[j].leave_one_out().mean - score) ** 2).sum()
            stalled = j + 1 >= _STALLED and (errors / variances)[: j + 1][-_STALLED:].min() > _LUCK
            if stalled or variances[j + 1 :].sum() <= _tolerance(errors, variances):
                break
    r = len(fitted) if count else best_count(errors, variances)
    basis = cells.axes(np.eye(len(variances), r))
    return cells.form(basis, fitted[:r], cells.residual(truncation_errors(cells.scores, r)))


def affordable(runs: int, most: int) -> int:
    """Return how many components to allow, when each keeps a matrix of runs by runs."""
    return int(np.clip(_NUMBERS // runs**2, _ALWAYS_AFFORDED, most))


def best_count(errors: Array, variances: Array) -> int:
    """Return the fewest leading components whose cross-validated error is close to the least.

    Component j adds `errors[j]` to that error if it is emulated, and `variances[j]` if not.
    """
    errors = np.where(errors > _LUCK * variances, np.maximum(errors, variances), errors)
    # totals[r - 1] is the error with r components: theirs, plus the variance of the rest.
    totals = np.cumsum(errors) + variances.sum() - np.cumsum(variances)
    return 1 + int(np.argmax(totals <= totals.min() + _tolerance(errors, variances) / 2))


def _tolerance(errors: Array, variances: Array) -> float:
    return float(_WORTH * np.minimum(errors, variances).sum() + _ENOUGH * variances.sum())


def truncation_errors(scores: Array, count: int) -> Array:
    """Return what `count` components leave of each run, when they are found without that run.

    The discarded components alone understate this: a new run has patterns that no old one has.
    """
    errors = scores.copy()
    leading, fold = errors[:, : count + _SPARE], np.arange(len(scores)) % _FOLDS
    for held in (fold == i for i in np.unique(fold)):
        seen = scores[~held, : leading.shape[1]]
        centre = seen.mean(0)
        axes = linalg.svd(seen - centre, full_matrices=False)[2][: min(count, len(seen) - 1)]
        leading[held] -= centre
        leading[held] -= leading[held] @ axes.T @ axes
    return errors
