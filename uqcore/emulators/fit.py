"""The one way to fit an emulator."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uqcore.arrays import Array, Seed
from uqcore.emulators.base import Emulator
from uqcore.emulators.gp.scalar import fit_scalar
from uqcore.emulators.multi.cells import Fit
from uqcore.emulators.multi.fit import KindName, check_kind, fit_outputs
from uqcore.emulators.naming import Naming


def fit_emulator(
    x: ArrayLike,
    y: ArrayLike,
    *,
    rng: Seed = None,
    logarithmic: Sequence[int] = (),
    categorical: Sequence[int] = (),
    kind: KindName = "auto",
    components: int | None = None,
    coords: Sequence[Array] = (),
    valid: ArrayLike | None = None,
    **options: Any,
) -> Emulator:
    """Fit an emulator to runs `x`, `(n, d)` in any units, and their outputs `y`.

    If `x` is a DataFrame, its columns of text are categorical, and the emulator matches the
    columns of any table of points by name.

    Nothing is predicted outside `valid`, a pair such as `(0, 1)` or `(0, inf)`, whose ends may
    differ by column of `y`. Jumps, floors, ceilings and noise that varies are found from the runs,
    unless `pool` is "single".

    The columns at the positions `logarithmic` are modelled on a log scale, and those at
    `categorical` hold the codes of levels with no order. The options, of which each "auto" is
    chosen or averaged over by the evidence of the runs:

    - `pool`: "full" (default) averages over many processes; "quick" over a few, for when there
      are very many fits to make; "single" is the plain Student-t process, whose diagnostics are
      exact, and for which "auto" means product Matern 5/2, a constant mean, no transform and
      the mode.
    - `kernel`: "auto", "gaussian", "power_exponential", "matern32" or "matern52".
    - `form`: "auto", "product", "radial" or "anova" (a sum of main effects and interactions).
    - `mean`: "auto", "constant", "linear", "quadratic", a list of terms in the physical
      columns such as `["x1", "log(x2) * x1**2"]`, or a function from `(n, d)` points to their
      `(n, q)` terms, which cannot be stored. A constant term is always included.
    - `periods`: of the columns that wrap, by position, as in `{0: 360}`.
    - `names`: the columns' names in those terms; x1, x2, ... by default.
    - `length_scales`: "auto", "mode", "laplace" or "mcmc".
    - `transform` of the output: "auto", "none", "log" or "sqrt".
    - `noise`: "auto", True (the runs are noisy: estimate how much) or False (interpolate).

    For `y` of shape `(n, k)`, `kind`, `components` and `coords` are those of `fit_outputs`.
    """
    naming = Naming.of(x) if options.get("names") is None else Naming()
    options = {"names": naming.names, "levels": naming.levels} | options
    categorical = [*categorical, *naming.categorical]
    x, y, rng = np.asarray(naming.matrix(x)), np.asarray(y), np.random.default_rng(rng)
    options |= {"rng": rng, "logarithmic": logarithmic, "categorical": categorical}
    fit: Fit = partial(fit_scalar, **options)
    if y.ndim != 2:
        return fit(x, y, valid=valid)
    check_kind(kind, y.shape[1], components, options.get("transform", "auto"))
    pool = options.get("pool", "full")
    return fit_outputs(
        x, y, fit=fit, kind=kind, components=components, coords=coords, pool=pool, valid=valid
    )
