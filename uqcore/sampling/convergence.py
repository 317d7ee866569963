"""When Markov chains count as converged."""

import numpy as np

from uqcore.arrays import Array

RHAT_LIMIT = 1.01
"""For each unknown that is reported, from chains that run until they meet it."""
FIELD_RHAT_LIMIT = 1.1
"""For a latent field, from short chains: with 100 draws each, chance alone often exceeds 1.01."""
_STUCK = 99  # for chains that never moved: far over any limit, but finite for a quantile


def converged(rhat: Array, size: Array, wanted: float, *, margin: float = 0.0) -> bool:
    """Say whether every R-hat is `margin` below the limit, and every effective size is enough."""
    return bool((rhat < RHAT_LIMIT - margin).all() and (size >= wanted).all())


def diagnose(draws: Array) -> tuple[Array, Array]:
    """Return R-hat and the effective size of `(chains, draws, k)` values (Vehtari et al., 2021).

    A quantity that never changes, such as a whole number that the data settle, counts as mixed.
    """
    from arviz_stats.base import array_stats  # type: ignore[attr-defined]

    values = np.moveaxis(draws, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = array_stats.rhat(values)
        bulk = array_stats.ess(values, method="bulk")
        tail = array_stats.ess(values, method="tail", prob=(0.05, 0.95))
    return np.nan_to_num(rhat, nan=1.0), np.nan_to_num(np.fmin(bulk, 2 * tail), nan=values[0].size)


def field_rhat(draws: Array) -> float:
    """Return the split R-hat that nine in ten of a field's `(chains, draws, k)` values meet."""
    from arviz_stats.base import array_stats  # type: ignore[attr-defined]

    rhat = array_stats.rhat(draws, chain_axis=0, draw_axis=1, method="split")
    return float(np.quantile(np.nan_to_num(rhat, nan=_STUCK, posinf=_STUCK), 0.9))
