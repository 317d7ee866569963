import tracemalloc

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from studies import finish, report, summary, write_study

from uqcore import designs, load_study
from uqcore.analysis.validation.design_quality import quality
from uqcore.errors import InputError
from uqcore.study.exchange.importing import import_runs

every_method = pytest.mark.parametrize("design", designs.METHODS.values(), ids=designs.METHODS)

MODEL = "def f(a, b, seed=0): return a + b + seed % 7"
STUDY = """
inputs: {a: {uniform: [0, 1]}, b: {normal: {mean: 0, sd: 1}}}
simulator: {python: model.py:f}
outputs: {y: {}}
emulator: false
"""
RANDOM = STUDY.replace("model.py:f", "model.py:f, stochastic: true")
INTEGERS = STUDY.replace("uniform: [0, 1]", "integer: [1, 5]").replace(
    "normal: {mean: 0, sd: 1}", "integer: [1, 4]"
)


def points(results):
    return np.column_stack([results["runs"][name].values for name in "ab"])


@every_method
@pytest.mark.parametrize(
    ("n", "d", "old"), [(1, 1, 0), (2, 3, 0), (1, 2, 3), (17, 4, 6), (0, 2, 2)]
)
def test_designs_give_the_points_asked_for_and_follow_the_seed(design, n, d, old):
    existing = np.full((old, d), 0.3)
    x = design(n, d, rng=1, existing=existing)
    assert x.shape == (n, d) and ((x >= 0) & (x <= 1)).all()
    assert len(np.unique(x, axis=0)) == n
    np.testing.assert_array_equal(x, design(n, d, rng=1, existing=existing))


@every_method
def test_large_designs_need_no_matrix_of_distances(design, memory_cap):
    x = design(60_000, 4, rng=0, existing=design(40_000, 4, rng=0))
    assert x.shape == (60_000, 4)
    np.testing.assert_allclose(x.mean(0), 0.5, atol=0.006)


@pytest.mark.parametrize("name", sorted(set(designs.METHODS) - {"random"}))
def test_an_extension_goes_where_the_runs_are_not(name):
    left = designs.sobol(16, 2, rng=5) * [0.5, 1]
    assert np.mean(designs.METHODS[name](16, 2, rng=0, existing=left)[:, 0] > 0.5) > 0.7


@pytest.mark.parametrize("design", [designs.random, designs.weyl, designs.halton, designs.sobol])
def test_a_sequence_continues(design):
    whole = design(30, 3, rng=4)
    np.testing.assert_allclose(design(10, 3, rng=4, existing=design(20, 3, rng=4)), whole[20:])


@pytest.mark.parametrize("name", ["latin_hypercube", "maximin_latin_hypercube", "lattice"])
def test_each_stratum_of_each_input_has_one_point(name):
    strata = np.sort((24 * designs.METHODS[name](24, 5, rng=0)).astype(int), axis=0)
    assert (np.arange(24) == strata.T).all()


def test_a_doubled_latin_hypercube_is_still_one():
    first = designs.maximin_latin_hypercube(12, 3, rng=0)
    both = np.vstack([first, designs.maximin_latin_hypercube(12, 3, rng=1, existing=first)])
    assert (np.arange(24) == np.sort((24 * both).astype(int), axis=0).T).all()


def test_strata_have_equal_volumes_and_one_point_each():
    assert len({*map(tuple, (4 * designs.stratified(16, 2, rng=0)).astype(int))}) == 16
    pooled = np.vstack([designs.stratified(7, 2, rng=seed) for seed in range(200)])
    assert stats.kstest(pooled[:, 0], "uniform").pvalue > 1e-3


def test_the_maximin_latin_hypercube_is_far_better_spread_than_a_plain_one():
    assert pdist(designs.maximin_latin_hypercube(100, 10, rng=0)).min() > 0.86
    assert pdist(designs.latin_hypercube(100, 10, rng=0)).min() < 0.6


@pytest.mark.parametrize(("n", "d", "old"), [(60, 6, 0), (100, 10, 0), (60, 10, 40), (150, 40, 0)])
def test_the_maximin_latin_hypercube_reaches_the_centre_and_the_corners(n, d, old):
    def misfit(x):
        return stats.ks_2samp(*(((u - 0.5) ** 2).sum(1) for u in (x, uniform))).statistic

    uniform = designs.random(20_000, d, rng=0)
    first = designs.maximin_latin_hypercube(old, d, rng=1)
    x = designs.maximin_latin_hypercube(n, d, rng=2, existing=first)
    assert misfit(np.vstack([first, x])) < 0.08
    assert misfit(designs.maximin(n, d, rng=0)) > 0.3


def test_the_maximin_latin_hypercube_averages_a_product_of_kinks_fairly():
    x = np.vstack([designs.maximin_latin_hypercube(60, 6, rng=seed) for seed in range(6)])
    assert (abs(2 * x - 1) + 0.5).prod(1).mean() == pytest.approx(1, abs=0.04)


def test_an_extension_of_a_maximin_latin_hypercube_keeps_away_from_the_runs():
    first = designs.maximin_latin_hypercube(50, 5, rng=0)
    more = designs.maximin_latin_hypercube(25, 5, rng=1, existing=first)
    assert cdist(more, first).min() > 0.35
    assert cdist(designs.latin_hypercube(25, 5, rng=1, existing=first), first).min() < 0.25


def test_four_points_reach_the_known_maximin_and_minimax_designs():
    assert pdist(designs.maximin(4, 2, rng=0)).min() == pytest.approx(0.75, abs=0.01)
    assert quality(designs.minimax(4, 2, rng=0)).covering_radius == pytest.approx(8**-0.5, abs=0.02)


def test_the_quality_of_a_grid_is_as_derived():
    grid = (np.indices((4, 4)).reshape(2, -1).T + 0.5) / 4
    found = quality(grid)
    assert (found.separation, found.widest_gap) == pytest.approx((0.25, 0.25))
    assert found.covering_radius == pytest.approx(2**0.5 / 8, abs=0.006)
    assert found.correlation == pytest.approx(0, abs=1e-12)
    assert quality(grid[:4, 1:]).discrepancy == pytest.approx(1 / (4 * 12**0.5))
    assert quality(grid[:, [0, 0]]).correlation == pytest.approx(1)


def test_a_large_design_is_measured_on_a_sample(memory_cap):
    found = quality(designs.sobol(100_000, 5, rng=0))
    assert found.sampled and np.isnan(found.discrepancy) and 0 < found.separation < 0.1


def test_a_wide_design_is_measured_without_a_table_of_its_pairs():
    u = designs.random(20, 10_000, rng=0)

    tracemalloc.start()
    found = quality(u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 8 * 10_000**2 / 2
    # Two uniform points have a mean squared distance of d / 6, here to 1% in each pair.
    assert found.covering_radius == pytest.approx((10_000 / 6) ** 0.5, rel=0.03)


@pytest.mark.slow
def test_a_larger_size_keeps_the_runs_and_a_new_method_builds_on_them(tmp_path):
    first = points(finish(tmp_path, STUDY, model_py=MODEL))
    larger = finish(tmp_path, STUDY + "design: {size: 30}")
    assert len(first) == 20 and len(points(larger)) == 30
    np.testing.assert_array_equal(points(larger)[:20], first)
    assert "maximin Latin hypercube of 30 runs" in report(larger)
    other = finish(tmp_path, STUDY + "design: {size: 8, method: sobol}")
    np.testing.assert_array_equal(points(other), points(larger))
    assert "30 are from earlier questions, and none was added" in report(other)


def test_imported_runs_count_and_the_design_goes_round_them(tmp_path):
    rows = "".join(f"{(i + 0.5) / 12},{(i * 5 % 6 - 2.5) / 2},1\n" for i in range(6))
    text = STUDY + "design: {size: 12}"
    path = write_study(tmp_path, text, model_py=MODEL, old_csv="a,b,y\n" + rows)
    study = load_study(path)
    with study.folder.writing():
        import_runs(study, tmp_path / "old.csv")
    results = finish(tmp_path, text)
    assert len(points(results)) == 12 and (points(results)[6:, 0] > 0.5).all()
    assert "around 6 that were imported" in summary(results, "design").findings[0]


@pytest.mark.parametrize(("size", "runs"), [(17, 17), (50, 20)])
def test_integer_inputs_get_no_point_twice(tmp_path, size, runs):
    text = INTEGERS + f"design: {{size: {size}, method: random}}"
    x = points(finish(tmp_path, text, model_py=MODEL))
    assert len(x) == len(np.unique(x, axis=0)) == runs


def test_replicates_are_topped_up(tmp_path):
    finish(tmp_path, RANDOM + "design: {size: 3, replicates: 2}", model_py=MODEL)
    results = finish(tmp_path, RANDOM + "design: {size: 4, replicates: 3}")
    assert np.unique(points(results), axis=0, return_counts=True)[1].tolist() == [3] * 4


@pytest.mark.parametrize(("budget", "size"), [(100, 16), (28, 19), (12, 8)])
def test_the_default_size_leaves_validation_a_part_of_the_budget(tmp_path, budget, size):
    text = STUDY.replace("emulator: false", f"budget: {budget}")
    problem = load_study(write_study(tmp_path, text, model_py=MODEL)).problem
    assert problem.stages["design"].most_runs(problem) == size


def test_a_table_that_covers_half_a_range_is_pointed_out(tmp_path):
    u = designs.sobol(32, 2, rng=0)
    rows = "".join(f"{a / 2},{stats.norm.ppf(b)},1\n" for a, b in u)
    text = STUDY.replace("python: model.py:f", "table: runs.csv")
    said = summary(finish(tmp_path, text, runs_csv="a,b,y\n" + rows), "design")
    assert "from the table" in said.findings[0] and "without a run" in said.warnings[0]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (STUDY + "design: {replicates: 2}", "repeat itself"),
        (STUDY + "design: {method: sobel}", "sobol"),
        (STUDY.replace("emulator: false", "design: {size: 50000}"), "an emulator takes at most"),
        (RANDOM + "design: {size: 2000, replicates: 2000}", "limit"),
    ],
)
def test_designs_that_cannot_work_are_refused(tmp_path, text, reason):
    with pytest.raises(InputError, match=reason):
        load_study(write_study(tmp_path, text, model_py=MODEL))
