"""Fit an emulator of many outputs: of the kind that is asked for, or the one that predicts best."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from uqcore.arrays import Array
from uqcore.emulators.base import Components
from uqcore.emulators.limits import cell_limits, valid_range
from uqcore.emulators.multi.cells import Cells, Fit, standardise
from uqcore.emulators.multi.coregional import fit_coregional
from uqcore.emulators.multi.gaps import fill_gaps
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.emulators.multi.principal import fit_principal
from uqcore.emulators.multi.separable import fit_groups, fit_index, fit_separable
from uqcore.errors import InputError, suggest

KindName = Literal["auto", "principal", "independent", "separable", "groups", "coregional", "index"]

# These bound the time: a fit for each component or cell, or a matrix of cells by cells.
MOST_COMPONENTS = 200
_MOST_CELLS = {"independent": 1000, "groups": 1000, "index": 2000}
_MOST_SEPARABLE = 1000  # runs, beyond which its dense projector costs more than it may gain
_COMPARED_CELLS = 2000  # a sample that is large enough to rank the kinds
_MARGIN, _ERRORS = 1.1, 2  # the factor and standard errors by which `separable` must win
# A fit for each cell is tried where it costs little more than one for each component: for a few
# cells, or for up to 100 that are not many more than the components with 99% of the variance.
# Cells in unlike units gain less from sharing components, so they are allowed more.
_FEW_CELLS, _MOST_UNRELATED, _EXPLAINED = 6, 100, 0.99
_CELLS_PER_COMPONENT, _UNLIKE_CELLS_PER_COMPONENT = 1.2, 3
_EXACT = 1e-10  # a scaled squared error below this is rounding, which must not decide


def check_kind(kind: str, size: int, components: int | None, transform: str) -> None:
    """Raise an InputError if these choices cannot emulate `size` outputs."""
    if kind not in get_args(KindName):
        raise InputError(f"there is no kind '{kind}'. {suggest(kind, get_args(KindName))}")
    if size > _MOST_CELLS.get(kind, size):
        raise InputError(f"`{kind}` takes at most {_MOST_CELLS[kind]:,} cells, not {size:,}.")
    if components is not None and not 1 <= components <= MOST_COMPONENTS:
        raise InputError(f"`components` must be from 1 to {MOST_COMPONENTS}, not {components}.")
    if components and kind in ("independent", "groups"):
        raise InputError(f"`{kind}` has no number of `components` to set.")
    if transform in ("log", "sqrt") and kind != "independent":
        raise InputError(f"`transform: {transform}` needs `kind: independent`.")


def fit_outputs(
    x: Array,
    y: ArrayLike,
    *,
    fit: Fit,
    kind: KindName = "auto",
    components: int | None = None,
    coords: Sequence[Array] = (),
    pool: str = "full",
    valid: ArrayLike | None = None,
) -> LinearEmulator:
    """Fit `(n, k)` outputs, where NaN is a missing value, with `fit` for each scalar process.

    `coords` holds the grid of each axis of an array that was flattened, whose cells are then taken
    to share a unit. Without `components`, cross-validation sets their number. With `kind` "auto",
    the kinds that suit the outputs are all fitted, and the least leave-one-out error wins. `pool`
    is the one that `fit` uses.
    """
    quick = partial(fit, pool="quick") if pool == "full" else fit
    y = _checked(x, y, coords)
    valid = valid_range(valid, y)
    y = fill_gaps(y, partial(fit_principal, x, fit=partial(quick, transform="auto")))
    y = y.clip(*valid) if np.isfinite(valid).any() else y
    common_unit = len(coords) > 0
    cells = standardise(y, common_unit=common_unit)
    if not cells.varying.any():
        form = cells.form(np.zeros((0, 1)), [fit(x, np.zeros(len(x)))], np.zeros((0, 0)))
        return LinearEmulator(form, "constant")
    kinds: dict[str, Callable[[], Components]] = {
        "principal": partial(fit_principal, x, cells, fit=fit, quick=quick, count=components),
        "separable": partial(fit_separable, x, cells, fit=fit, count=components),
        "coregional": partial(fit_coregional, x, cells, fit=fit, count=components),
        "index": partial(fit_index, x, cells, fit=fit, coords=coords, count=components),
        "groups": partial(fit_groups, x, cells, fit=fit),
        "independent": partial(_fit_independent, x, y, cells, fit, valid),
    }
    tried = _candidates(cells, components, common_unit) if kind == "auto" else [kind]
    limits = cell_limits(y, valid)
    held = partial(replace, limits=limits if np.isfinite(limits).any() else None)
    fitted = {name: LinearEmulator(held(kinds[name]()), name) for name in tried}
    if len(fitted) == 1:
        return fitted[tried[0]]
    return _best(fitted, {name: _squares(e, y, cells) for name, e in fitted.items()}, common_unit)


def _checked(x: Array, y: ArrayLike, coords: Sequence[Array]) -> Array:
    try:
        y = np.asarray(y, dtype=float)
    except (TypeError, ValueError):
        raise InputError("Expected y to hold numbers.") from None
    if x.ndim != 2 or len(x) != len(y) or len(y) < 2 or not y.size:
        raise InputError(
            f"Expected x of shape (n, d) and y of shape (n, k), with 2 runs or more, not {x.shape} "
            f"and {y.shape}."
        )
    if len(coords) and prod(map(len, coords)) != y.shape[1]:
        raise InputError(f"Expected coords that make up the {y.shape[1]:,} columns of y.")
    if (bad := np.isinf(y).any(1) | np.isnan(y).all(1)).any():
        raise InputError(f"Row {bad.argmax()} of y is infinite or wholly missing: leave it out.")
    return y


def _candidates(cells: Cells, components: int | None, common_unit: bool) -> list[str]:
    """Name the kinds worth their fit. Independent cells are, if few or if hardly correlated."""
    (n, size), variances = cells.z.shape, (cells.scores**2).sum(0)
    needed = 1 + np.searchsorted(np.cumsum(variances), _EXPLAINED * variances.sum())
    each = _CELLS_PER_COMPONENT if common_unit else _UNLIKE_CELLS_PER_COMPONENT
    unrelated = size <= min(_MOST_UNRELATED, needed * each)
    apart = not components and (size <= _FEW_CELLS or unrelated)
    if apart and size == 1:
        return ["independent"]
    kinds = ["independent", "principal"] if apart else ["principal"]
    return [*kinds, "separable"] if n <= _MOST_SEPARABLE else kinds


def _squares(emulator: LinearEmulator, y: Array, cells: Cells) -> Array:
    """Return the squared leave-one-out errors of a sample of cells, over the cells' scale."""
    some = np.random.default_rng(0).permutation(len(cells.scale))[:_COMPARED_CELLS]
    chosen = np.flatnonzero(cells.varying)[some]
    errors = (emulator.select(chosen).leave_one_out().mean - y[:, chosen]) / cells.scale[some]
    return errors**2 + _EXACT


def _best(
    fitted: dict[str, LinearEmulator], squares: dict[str, Array], common_unit: bool
) -> LinearEmulator:
    """Return the emulator of least error. Cells in unlike units each count the same.

    A separable process is the least flexible, and does not allow for its estimated length scales.
    It must win by 10%, and by two standard errors over the runs, so that no few runs decide.
    """
    mean = np.mean if common_unit else stats.gmean
    errors = {name: float(np.sqrt(mean(each.mean(0)))) for name, each in squares.items()}
    best = min((name for name in errors if name != "separable"), key=errors.__getitem__)
    if _MARGIN * errors.get("separable", np.inf) < errors[best]:
        gains = (squares[best] - squares["separable"]).mean(1)
        best = "separable" if gains.mean() > _ERRORS * stats.sem(gains) else best
    return replace(fitted[best], candidates=errors)


def _fit_independent(x: Array, y: Array, cells: Cells, fit: Fit, valid: Array) -> Components:
    """Give each cell an emulator of its own, in its own units."""
    varying = np.flatnonzero(cells.varying)
    basis = (np.arange(y.shape[1])[:, None] == varying).astype(float)
    scores = [fit(x, y[:, cell], valid=valid[:, cell]) for cell in varying]
    centre = np.where(cells.varying, 0.0, cells.centre)
    return Components(centre, basis, scores, np.zeros((len(basis), 0)))
