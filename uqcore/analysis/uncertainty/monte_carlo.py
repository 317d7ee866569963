"""Plain Monte Carlo: an output's distribution from runs at independent random inputs."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.analysis.uncertainty.propagation import NONE_SEEN, RANGE
from uqcore.arrays import Array


def sample_statistics(
    y: Array, levels: Sequence[float], thresholds: Sequence[float], *, failed: int = 0
) -> dict[str, Estimate | Array]:
    """Return what `moments` and `tails` do, with 95% intervals, for `(n, k)` runs with gaps.

    The mean's interval is Student's, the sd's allows for kurtosis (Bonett, 2006), a quantile's
    lies between order statistics, and a probability's is Clopper and Pearson's. The last two allow
    for `failed` further runs, whose values may all be low or all be high.
    """
    ordered, n = np.sort(y, axis=0), np.count_nonzero(~np.isnan(y), axis=0).clip(1)
    low, high = _quantile(ordered, n, np.array(RANGE)[:, None], 0).value
    above = np.array([(y > limit).sum(0) for limit in thresholds]).reshape(-1, y.shape[1])
    return {
        **_moments(y, ordered[0], n),
        "quantile": _quantile(ordered, n, np.array(levels)[:, None], failed),
        "exceedance": Estimate(
            above / n,
            np.nan_to_num(stats.beta.ppf(0.025, above, n + failed - above + 1), nan=0),
            np.nan_to_num(stats.beta.ppf(0.975, above + failed + 1, n - above), nan=1),
        ),
        "range_low": low,
        "range_high": high,
    }


def paired_statistics(y: Array, base: Array, thresholds: Sequence[float]) -> dict[str, Estimate]:
    """Return the change in the `mean` and each `exceedance` from `base` to `y`, run by run.

    Both are `(n, k)`, with NaN for a failed run. Few pairs may differ about a threshold, so the
    interval of a probability also allows for 3.7 more that do, the most that would go unseen.
    """
    change = y - base
    n, zero = np.isfinite(change).sum(0).clip(1), np.zeros(y.shape[1])
    crossed = [np.where(np.isnan(change), np.nan, 1.0 * (y > t) - (base > t)) for t in thresholds]
    found = np.reshape([_moments(each, zero, n)["mean"] for each in crossed], (-1, 3, len(zero)))
    value, half = found[:, 0], np.hypot(found[:, 2] - found[:, 0], NONE_SEEN / n)
    return {
        "mean": _moments(change, zero, n)["mean"],
        "exceedance": Estimate(value, value - half, value + half),
    }


def _moments(y: Array, origin: Array, n: Array) -> dict[str, Estimate]:
    mean = origin + np.nansum(y - origin, axis=0) / n
    dof = np.maximum(n - 1, 1)
    sd = np.sqrt(np.nansum((y - mean) ** 2, axis=0) / dof)
    kurtosis = np.nansum(((y - mean) / np.where(sd > 0, sd, 1)) ** 4, axis=0) * n / dof**2
    half = stats.t.ppf(0.975, dof) * sd / np.sqrt(n)
    # Bonett's interval: log(c s²) ± 1.96 c sqrt((kurtosis - (n - 3) / n) / (n - 1)).
    c = n / np.maximum(n - 1.96, 1)
    factor = np.exp(1.96 / 2 * c * np.sqrt((kurtosis - (n - 3) / n).clip(0) / dof))
    middle = np.sqrt(c) * sd
    return {
        "mean": Estimate(mean, mean - half, mean + half),
        "sd": Estimate(sd, np.minimum(middle / factor, sd), middle * factor),
    }


def _quantile(ordered: Array, n: Array, p: Array, failed: int) -> Estimate:
    """Where the runs are too few to bound a quantile on one side, that end is infinite."""

    def at(rank: Array) -> Array:
        return np.take_along_axis(ordered, np.clip(rank, 0, n - 1).astype(int), axis=0)

    rank = p * (n - 1)
    value = at(np.floor(rank)) + rank % 1 * (at(np.ceil(rank)) - at(np.floor(rank)))
    sizes, size = np.unique(n, return_inverse=True)
    low, high = (stats.binom.ppf(end, sizes + failed, p)[:, size] for end in RANGE)
    low = low - failed
    return Estimate(
        value, np.where(low < 1, -np.inf, at(low - 1)), np.where(high >= n, np.inf, at(high))
    )
