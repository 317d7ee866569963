import numpy as np
import pytest
from intervals import assert_calibrated
from studies import finish, report

from uqcore.analysis.sensitivity.morris import effects, stars

STUDY = """
    inputs:
      a: {uniform: [0, 10]}
      b: {uniform: [0, 1]}
      idle: {normal: {mean: 0, sd: 1}}
      kind: {categorical: [thin, thick]}
    simulator: {python: 'model.py:f'}
    outputs: {y: {}, v: {coords: {t: [1, 2]}}}
    design: false
    emulator: false
    morris: {repeats: 12}
"""
MODEL = """
    def f(a, b, idle, kind):
        assert a < 9, "diverged"
        return {"y": 2 * a - 3 * b + 5 * (kind == "thick"), "v": [b, -b]}
"""


def test_a_linear_simulator_gives_its_slopes_although_some_runs_fail(tmp_path):
    results = finish(tmp_path, STUDY, model_py=MODEL)

    assert "failed" in results.runs["run_status"].values
    np.testing.assert_allclose(results["morris/y"]["mu_star"], [20, 3, 0, 5])
    np.testing.assert_allclose(results["morris/y"]["sigma"], 0, atol=1e-9)
    np.testing.assert_allclose(results["morris/v"]["mu_star"], [0, 1, 0, 0])
    assert "It hardly responds to idle" in report(results)


def test_the_interval_is_exact_for_independent_stars():
    centres = np.random.default_rng(0).random((200, 20, 2))
    designs = (np.vstack([u, (u + np.array([0.5, 0])) % 1]) for u in centres)
    found = [effects(u, u.prod(axis=1, keepdims=True), 0) for u in designs]

    ends = np.array([(each.mu_star, each.mu_star_low, each.mu_star_high) for each in found])
    assert_calibrated(*ends.T, 0.5)


@pytest.mark.parametrize("d", [2, 8])
def test_the_interval_leaves_out_what_a_latin_hypercube_averages_away(d):
    # The effect of u0 on u0 * u1 is u1, with mean 1/2. A plain t interval is 20 times too wide.
    designs = (stars(20, d, rng=seed) for seed in range(200))
    found = [effects(u, u[:, :2].prod(axis=1, keepdims=True), 0) for u in designs]

    ends = np.array([(each.mu_star, each.mu_star_low, each.mu_star_high) for each in found])
    assert_calibrated(*ends.T, 0.5)
    assert np.mean([each.sigma for each in found]) == pytest.approx(12**-0.5, rel=0.05)
