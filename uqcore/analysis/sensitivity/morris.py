"""Morris's (1991) elementary effects, in the radial form of Campolongo et al. (2011)."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.stats import qmc

from uqcore.arrays import Array, Indices, Seed

_FEWEST_SMOOTHED = 6  # effects: fewer leave their second differences under 2 degrees of freedom
_BY_CHANCE = 0.01  # that effects which follow no input seem to follow one


@dataclass(frozen=True)
class Effects:
    """One input's mean absolute effect with its 95% interval, and the sd of its effects."""

    mu_star: float = np.nan
    mu_star_low: float = np.nan
    mu_star_high: float = np.nan
    sigma: float = np.nan


def stars(count: int, d: int, *, rng: Seed) -> Array:
    """Return `(count * (d + 1), d)` points of the cube: each centre, then a step along each axis.

    Steps are between 1/3 and 2/3 and wrap around. A fixed one would miss an effect of that period.
    """
    rng = np.random.default_rng(rng)
    centres = qmc.LatinHypercube(d, rng=rng).random(count)
    steps = rng.uniform(1 / 3, 2 / 3, (count, 1, d)) * np.eye(d + 1, d, -1)
    return ((centres[:, None] + steps) % 1).reshape(-1, d)


def pairs(u: Array, column: int) -> tuple[Indices, Indices]:
    """Return the rows of `(n, d)` points, as two lists, that differ in `column` alone."""
    others = np.delete(u, column, axis=1)
    order = np.lexsort(others.T) if others.size else np.arange(len(u))
    first, second = order[:-1], order[1:]
    paired = (others[first] == others[second]).all(1) & (u[first, column] != u[second, column])
    return first[paired], second[paired]


def effects(u: Array, y: Array, column: int, *, ordered: bool = True) -> Effects:
    """Summarise the effects `(y' - y) / (u' - u)` of one input on `(n, k)` outputs.

    An effect's size is its root mean square over the outputs. Between levels with no order
    there is no step to divide by, and no sign.
    """
    first, second = pairs(u, column)
    if len(first) < 2:
        return Effects()
    change = y[second] - y[first]
    slopes = change / (u[second, column] - u[first, column])[:, None] if ordered else abs(change)
    sizes = np.sqrt(np.mean(slopes**2, axis=1))
    mean, margin = sizes.mean(), _margin(sizes, u[first])
    sigma = np.sqrt(slopes.var(axis=0, ddof=1).mean())
    return Effects(mean, max(0.0, mean - margin), mean + margin, sigma)


def _margin(sizes: Array, centres: Array) -> float:
    """Return the half-width of the 95% interval for the mean of effects at `(n, d)` centres.

    A Latin hypercube averages out whatever is a smooth function of one input (Stein, 1987). If the
    effects plainly follow one, only their scatter about that function counts.
    """
    (n, d), variance, dof = centres.shape, sizes.var(ddof=1), len(sizes) - 1.0
    # Failed runs, or further repeats, leave the centres no longer one to a stratum.
    is_latin = (np.arange(n) == np.sort(np.floor(n * centres), axis=0).T).all(1)
    if n >= _FEWEST_SMOOTHED and is_latin.any():
        # In an input's order, s[i-1] - 2 s[i] + s[i+1] has 6 times the variance of that scatter.
        differences = np.diff(sizes[np.argsort(centres[:, is_latin], axis=0)], 2, axis=0)
        scatter = (differences**2).mean(0).min() / 6
        if scatter < variance * stats.chi2.ppf(_BY_CHANCE / d, n) / n:
            # Neighbouring differences have the correlations -2/3 and 1/6, and 1 + 2 Σ ρ² = 35/18.
            variance, dof = scatter, (n - 2) * 18 / 35
    return float(stats.t.ppf(0.975, dof) * np.sqrt(variance / n))
