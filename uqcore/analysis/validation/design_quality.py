"""How well points fill the unit cube."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from uqcore.arrays import Array
from uqcore.designs import sobol
from uqcore.space_filling import nearest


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
    """Measure `(n, d)` points, in time that grows no faster than n log n."""
    n, d = u.shape
    affordable = int(np.clip(2e7 / (n * (1 + d / 30)), 32, 8192))
    rows = np.random.default_rng(0).permutation(n)[:affordable]
    varying = u[:, np.ptp(u, axis=0) > 0]
    related = n > 2 and varying.shape[1] > 1
    edges = np.sort(np.vstack([np.zeros(d), u, np.ones(d)]).T)
    return Quality(
        separation=float(nearest(u[rows], u, skip=rows)[1].min()) if n > 1 else np.nan,
        covering_radius=float(nearest(sobol(affordable, d, rng=0), u)[1].max()),
        discrepancy=float(np.sqrt(qmc.discrepancy(u))) if n * n * d <= 5e7 else np.nan,
        correlation=float(abs(np.triu(np.corrcoef(varying.T), 1)).max()) if related else np.nan,
        widest_gap=float(np.diff(edges).max()),
        sampled=len(rows) < n,
    )
