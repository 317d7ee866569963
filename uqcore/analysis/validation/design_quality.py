"""How well points fill the unit cube."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from uqcore.arrays import Array
from uqcore.designs import random, sobol
from uqcore.space_filling import nearest

_WORK = 2e7  # distances between points of few inputs: a fraction of a second
_DOUBLING = 30  # the inputs at which a distance costs about twice that
_FEWEST_PROBES, _MOST_PROBES = 32, 8192  # some at any cost; more hardly move a largest distance
_MOST_PRODUCTS = 5e7  # n² d, for the discrepancy: a fraction of a second too
_WIDEST = 1000  # inputs, with half a million pairs; beyond them, probes need not be even either
_SEED = 2**32 - 1  # of random probes: one that no design is likely to share
_MOST_NUMBERS = 2**22  # in all the probes together: 32 MB


@dataclass(frozen=True)
class Quality:
    """A measure that is undefined, or would take long, is NaN."""

    separation: float
    """The smallest distance between two points, which a maximin design makes large."""
    covering_radius: float
    """The largest distance from a probe of the cube to the design, which minimax makes small."""
    discrepancy: float
    """The centred L2 discrepancy (Hickernell, 1998): the error of the points as a quadrature."""
    correlation: float
    """The largest absolute correlation between two inputs."""
    widest_gap: float
    """The widest stretch of any one input that holds no point."""
    sampled: bool
    """Whether `separation` was sought around a sample of the points, and so may be too large."""


def quality(u: Array) -> Quality:
    """Measure `(n, d)` points, in time that grows no faster than d n log n."""
    n, d = u.shape
    affordable = int(np.clip(_WORK / (n * (1 + d / _DOUBLING)), _FEWEST_PROBES, _MOST_PROBES))
    rows = np.random.default_rng(0).permutation(n)[:affordable]
    count = min(affordable, _MOST_NUMBERS // d)
    probes = sobol(count, d, rng=0) if d <= _WIDEST else random(count, d, rng=_SEED)
    varying = u[:, np.ptp(u, axis=0) > 0]
    related = n > 2 and 1 < varying.shape[1] <= _WIDEST
    edges = np.sort(np.vstack([np.zeros(d), u, np.ones(d)]).T)
    return Quality(
        separation=float(nearest(u[rows], u, skip=rows)[1].min()) if n > 1 else np.nan,
        covering_radius=float(nearest(probes, u)[1].max()),
        discrepancy=float(np.sqrt(qmc.discrepancy(u))) if n * n * d <= _MOST_PRODUCTS else np.nan,
        correlation=float(abs(np.triu(np.corrcoef(varying.T), 1)).max()) if related else np.nan,
        widest_gap=float(np.diff(edges).max()),
        sampled=len(rows) < n,
    )
