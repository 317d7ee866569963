import html

import numpy as np
import pytest
from scipy import stats
from studies import finish, report, summary

from uqcore.analysis.validation.failures import fit_failures
from uqcore.designs import sobol
from uqcore.inputs import Input
from uqcore.space import Space

SPACE = Space(
    (
        *(Input(name, stats.uniform()) for name in "abc"),
        Input("cells", stats.randint(1, 11), integer=True),
        Input("mesh", stats.randint(0, 3), levels=("fine", "coarse", "mixed")),
    )
)


def runs(n, seed=0):
    return SPACE.from_unit(sobol(n, 5, rng=seed))


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda x: x[:, 0] > 0.8, {"a above 0.8"}),
        (lambda x: (x[:, 1] > 0.4) & (x[:, 1] < 0.6), {"b between 0.4 and 0.6"}),
        (lambda x: (x[:, 0] > 0.6) & (x[:, 2] < 0.3), {"a above 0.6 and c below 0.3"}),
        (lambda x: (x[:, 0] < 0.2) | (x[:, 1] > 0.9), {"a below 0.2", "b above 0.9"}),
        (lambda x: x[:, 3] >= 9, {"cells above 8"}),
        (lambda x: x[:, 3] <= 2, {"cells below 3"}),
        (lambda x: x[:, 4] == 1, {"mesh set to coarse"}),
        (lambda x: x[:, 4] != 1, {"mesh other than coarse"}),
    ],
)
def test_failing_regions_are_named(fails, words):
    x = runs(256)
    assert {r.words(SPACE) for r in fit_failures(SPACE, x, fails(x)).regions} == words


def test_failures_by_chance_seldom_get_a_region():
    x, rng = runs(60), np.random.default_rng(0)
    named = [bool(fit_failures(SPACE, x, rng.random(60) < 0.15).regions) for _ in range(100)]
    assert sum(named) <= 5


def test_a_slanted_edge_is_followed_more_closely_than_by_boxes():
    x, new = runs(200), runs(2000, seed=1)
    truth = new[:, 0] + new[:, 1] > 1.3
    p = fit_failures(SPACE, x, x[:, 0] + x[:, 1] > 1.3).probability(new)
    assert np.mean((p > 0.5) == truth) > 0.93
    assert p.mean() == pytest.approx(truth.mean(), abs=0.03)


def test_one_failure_rules_out_its_point_only_if_it_would_recur():
    x = runs(50)
    failed = np.arange(50) == 7
    assert not fit_failures(SPACE, x, failed).safe(x[7:8])
    assert fit_failures(SPACE, x, failed, repeatable=False).safe(x[7:8])


def test_the_rest_is_fitted_and_the_extrapolated_share_is_reported(tmp_path):
    results = finish(
        tmp_path,
        """
        inputs: {x1: {uniform: [0, 1]}, x2: {uniform: [0, 1]}}
        simulator: {python: model.py:f}
        outputs: {y: {}}
        sensitivity: false
        """,
        model_py="def f(x1, x2): return float('nan') if x1 > 0.8 else x1 + x2**2",
    )
    (warning,) = summary(results, "design").warnings
    assert "x1 above 0.8" in warning and "20% of the inputs' combinations" in warning
    assert "extrapolated" in warning and html.escape(warning) in report(results)
    assert float(results["uncertainty/y"]["mean"]) == pytest.approx(5 / 6, abs=0.01)
    marks = summary(results, "design").figures[0].panels[0].marks
    failed = [len(mark.x) for mark in marks if mark.label == "failed"]
    assert failed == [np.sum(results.runs["x1"].values > 0.8)] and failed[0] >= 5
