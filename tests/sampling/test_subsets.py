import numpy as np
import pytest
from scipy import stats

from uqcore.sampling.subsets import descend
from uqcore.sampling.tempering import Target, temper


def log_probability(value_of, goal, seed):
    """Of `value_of(z) <= goal`, for one score that is drawn exactly within each level."""
    rng, grid = np.random.default_rng(seed), np.linspace(-7, 7, 14001)

    def wander(z, values, level):
        edge = grid[value_of(grid) <= level].min()
        z = stats.truncnorm(edge, np.inf).rvs(z.shape, random_state=rng)
        return z, value_of(z[:, 0])

    z, total = rng.standard_normal((2000, 1)), 0.0
    subsets = descend(z, value_of(z[:, 0]), wander, goal=goal, kept=0.1, count=2000, rng=rng)
    for _, subset in zip(range(30), subsets, strict=False):
        total += np.log(subset.share)
        if subset.level == goal:
            return total
    return np.nan


@pytest.mark.parametrize(
    "value_of", [lambda z: -z, lambda z: -np.floor(z)], ids=["smooth", "whole numbers"]
)
def test_the_shares_multiply_to_a_rare_probability(value_of):
    found = [log_probability(value_of, -4, seed) for seed in range(10)]

    # Student's test of the mean, which fails one right sampler in a thousand.
    assert stats.ttest_1samp(found, stats.norm.logsf(4)).pvalue > 1e-3
    assert stats.ttest_1samp(found, stats.norm.logsf(4) + np.log(2)).pvalue < 1e-3


def test_tempering_gives_the_evidence():
    target = Target(lambda z: stats.norm.logpdf(z, 1.5, 0.1).sum(1), 2)
    exact = 2 * stats.norm.logpdf(1.5, 0, np.hypot(1, 0.1))

    found = [temper(target, 300, rng=seed).log_evidence for seed in range(10)]

    assert stats.ttest_1samp(found, exact).pvalue > 1e-3
    assert stats.ttest_1samp(found, exact + 1).pvalue < 1e-3
