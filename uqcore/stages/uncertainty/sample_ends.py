"""An `empirical` input stops at its least and greatest value, and the real quantity need not."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

from uqcore.analysis.uncertainty.integration import Estimate, quantiles
from uqcore.analysis.uncertainty.propagation import NONE_SEEN
from uqcore.arrays import Array, blocks
from uqcore.space import Space
from uqcore.stages.uncertainty.result import Distribution
from uqcore.stages.uncertainty.statistics import Statistics, estimate_of

_MOST_MOVED = 0.25  # of the probability at each end, so that a tiny sample keeps its middle

Response = Callable[[Array], Callable[[slice], Array]]
"""From n points to a function that gives the `(n, cells)` outputs there."""


def other_ends(space: Space, x: Array) -> list[Array]:
    """Return the points with the ends of each sample drawn out, and then with them drawn in.

    The chance beyond the record of n values may be 3.7 / n. It gets an exponential tail, whose
    scale is the upper 97.5% bound on the mean excess of the outermost √n values.
    Or those values may have been rare ones.
    """
    longer, shorter = x.copy(), x.copy()
    for j, item in enumerate(space.inputs):
        if (sample := item.sample) is None:
            continue
        share, count = min(NONE_SEEN / len(sample), _MOST_MOVED), int(len(sample) ** 0.5)
        ranks = (np.argsort(np.argsort(x[:, j])) + 0.5) / len(x)
        for end, p in ((sample, ranks), (sample[::-1], 1 - ranks)):
            outer = p < share
            scale = np.sum(end[:count] - end[count]) / stats.gamma.ppf(0.025, count)
            longer[outer, j] = end[0] + scale * np.log(share / p[outer])
        if sample[0] >= 0:  # a quantity that was never negative is taken to stay so
            longer[:, j] = longer[:, j].clip(0)
        shorter[:, j] = x[:, j].clip(*item.quantile(np.array([share, 1 - share])))
    return [longer, shorter] if (longer != x).any() else []


def with_sample_ends(
    found: Statistics,
    space: Space,
    x: Array,
    response: Response,
    levels: Sequence[float],
    limits: Sequence[float],
    valid: tuple[float, float],
) -> Statistics:
    """Widen quantiles and exceedances by as much as other ends would move them at the points."""
    if not (others := other_ends(space, x)):
        return {}
    quantile, chance = (
        estimate_of(found, each) for each in (Distribution.quantile, Distribution.exceedance)
    )
    outputs, parts = [response(points) for points in (x, *others)], []
    for cells in blocks(quantile.value.shape[1], len(x), elements=2**20):
        y = np.nan_to_num([output(cells).T for output in outputs])  # (3, cells, n)
        above = (y[:, :, None] > np.reshape(limits, (-1, 1))).mean(-1)
        figures = np.concatenate([quantiles(y, levels, offset=0.5), above], axis=-1)
        parts.append(figures - figures[0])
    shifts = np.concatenate(parts, axis=1).T  # (levels + limits, k, 3)

    def widened(plain: Estimate, by: Array, ends: tuple[float, float]) -> Estimate:
        low, high = plain.low + by.min(-1), plain.high + by.max(-1)
        return Estimate(plain.value, low.clip(*ends), high.clip(*ends))

    return {
        Distribution.quantile.name: widened(quantile, shifts[: len(levels)], valid),
        Distribution.exceedance.name: widened(chance, shifts[len(levels) :], (0, 1)),
    }
