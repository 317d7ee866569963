"""Morris's (1991) elementary effects, in the radial form of Campolongo et al. (2011)."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.stats import qmc

from uqcore.arrays import Array, Indices, Seed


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
    mean, margin = sizes.mean(), stats.t.ppf(0.975, len(sizes) - 1) * stats.sem(sizes)
    sigma = np.sqrt(slopes.var(axis=0, ddof=1).mean())
    return Effects(mean, max(0.0, mean - margin), mean + margin, sigma)
