"""Uncertainty and sensitivity by scenario, and after calibration."""

import numpy as np
import pytest
from intervals import assert_calibrated
from scipy import stats
from studies import finish, report, summary

from uqcore.analysis.sensitivity.given_draws import GivenDraws, marginals
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.inputs import Input
from uqcore.space import Space

STUDY = """
    inputs:
      a: {normal: {mean: 0, sd: 1}}
      b: {normal: {mean: 0, sd: 1}}
      rate: {uniform: [0, 2], control: true}
    simulator: {python: model.py:f}
    emulator: {pool: single}
    validation: false
"""
SCENARIOS = "    scenarios: {idle: {rate: 0}, full: {rate: 2}}\n"
MODEL = """
    def f(a, b, rate):
        return {"y": a + rate * (1 + b / 2), "sum": a + b, "path": [a, a + rate]}
"""


def test_the_intervals_of_a_scenarios_difference_hold_95_times_in_100(tmp_path):
    """Each cell has an input of its own, so each is an independent experiment."""
    text = """
    inputs:
      z: {normal: {mean: 0, sd: 1}, size: 200}
      rate: {uniform: [0, 2], control: true}
    simulator: {python: model.py:f}
    outputs: {y: {coords: {i: {start: 1, stop: 200, step: 1}}}}
    uncertainty: {method: monte_carlo, samples: 30}
    only: [uncertainty]
"""
    model = "def f(z, rate): return {'y': z + rate * (1 + z / 2)}"

    y = finish(tmp_path, text + SCENARIOS, model_py=model)["uncertainty/y"].sel(scenario="full")

    for name in ("mean", "mean_difference"):
        assert_calibrated(*(y[name + end].values for end in ("", "_low", "_high")), 2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["emulator", "monte_carlo"])
def test_scenarios_stand_side_by_side_with_their_paired_difference(tmp_path, method):
    """y is N(0, 1) when idle, and N(2, 2) at the full rate, of which half is b's."""
    text = STUDY + SCENARIOS + "    outputs: {y: {}, path: {coords: {t: [0, 1]}}}\n"
    samples = 4096 if method == "emulator" else 100
    text += f"    uncertainty: {{method: {method}, samples: {samples}, thresholds: {{y: 1}}}}\n"
    text += (
        "    sensitivity: {samples: 1024}" if method == "emulator" else "    only: [uncertainty]"
    )

    results = finish(tmp_path, text, model_py=MODEL)

    y, chances = results["uncertainty/y"], stats.norm.sf(1, [0, 2], [1, 2**0.5])
    assert y["mean"].dims == ("scenario",) and y["scenario"].values.tolist() == ["idle", "full"]
    error = 4 / samples**0.5  # four standard errors of independent points, for an sd of 1
    assert y["mean"].values == pytest.approx([0, 2], abs=2**0.5 * error)
    assert y["mean_difference"].values == pytest.approx([0, 2], abs=error)
    assert y["exceedance_difference"][:, 0].values == pytest.approx(
        chances - chances[0], abs=error / 2
    )
    change = results["uncertainty/path"].sel(scenario="full", t=1)
    assert change["mean_difference_high"] - change["mean_difference_low"] < 0.05
    assert change["mean_difference"] == pytest.approx(2, abs=0.03)
    assert "In scenario full (rate = 2)," in summary(results, "uncertainty").findings[0]
    if method == "emulator":
        shares = results["sensitivity/y"]
        assert shares["total"].values == pytest.approx(
            np.array([[2, 0, 0], [1, 1, 0]]) / 2, abs=0.05
        )
        assert shares["share_difference"].values[1] == pytest.approx([-0.5, 0.5, 0], abs=0.05)
        assert not shares["negligible"].sel(input="rate").any()
        assert "From scenario idle to full" in report(results)


def test_a_finding_that_averages_over_a_control_says_so_and_is_drawn_against_it(tmp_path):
    text = STUDY + "    outputs: {y: {}}\n    sensitivity: false\n"

    results = finish(tmp_path, text + "    uncertainty: {samples: 2048}", model_py=MODEL)

    said, y = summary(results, "uncertainty"), results["uncertainty/y"]
    assert "averaged over the settings of rate" in said.findings[0]
    assert said.figures[0].panels[0].x == "rate"
    assert y["control_mean"].values == pytest.approx(y["control_at"].values, abs=0.05)


def test_shares_over_draws_follow_a_curved_ridge():
    """With b = a² and a little more, b - a² varies only by that little, which neither explains."""
    rng, one = np.random.default_rng(0), np.ones(1)
    a, c, little = rng.normal(size=(3, 8, 512))
    x = np.stack([a, a**2 + 0.1 * little, c], axis=-1)

    def f(x):
        return (x[:, 1] - x[:, 0] ** 2 + 0.1 * x[:, 2])[None, :, None]

    surrogate = Surrogate(0 * one, one[:, None], f, lambda x: f(x)[[0] * 39], 0 * one, 0 * one)
    space = marginals(Space(tuple(Input(n, stats.norm()) for n in "abc")), x.reshape(-1, 3))
    draws = GivenDraws.of(surrogate, space, list(x), rng)

    shapley, explained, left = draws.shares([[0], [1], [2], [0, 1]], np.full(3, 1 / 3))

    assert shapley.overall.value == pytest.approx([0.25, 0.25, 0.5, 0.5], abs=0.04)
    assert explained.overall.value == pytest.approx([0, 0, 0.5, 0.5], abs=0.04)
    assert left.overall.value == pytest.approx([0.5] * 4, abs=0.04)
    assert (shapley.overall.high - shapley.overall.low < 0.12).all()
    assert draws.main_effect(2, np.array([-1.0, 1])).value == pytest.approx([-0.1, 0.1], abs=0.02)


@pytest.mark.slow
def test_a_calibrated_study_forecasts_and_real_runs_confirm_it(tmp_path):
    """a + b is seen as 1.8 ± 0.5, so each has mean 0.8, variance 5/9 and covariance -4/9."""
    text = STUDY + SCENARIOS + "    outputs: {y: {}, sum: {}}\n"
    text += "    observations: {file: seen.csv, sd: {sum: 0.5}}\n"
    text += "    calibration: {discrepancy: none}\n"
    mean, sd = [0.8, 3.6], np.sqrt([5 / 9, 2 / 9])

    results = finish(tmp_path, text, model_py=MODEL, seen_csv="rate,sum\n1,1.8\n")

    y, shares = results["uncertainty/y"], results["sensitivity/y"].sel(scenario="idle")
    assert y["mean"].values == pytest.approx(mean, abs=0.08)
    assert y["sd"].values == pytest.approx(sd, rel=0.08)
    assert y["prior_range_high"].values[0] == pytest.approx(1.96, abs=0.1)
    assert shares["explained"].values == pytest.approx([1, 0.64, 0], abs=0.06)
    assert shares["shapley"].values == pytest.approx([0.68, 0.32, 0], abs=0.04)
    assert "before calibration" in report(results)

    text += "    uncertainty: {method: monte_carlo, samples: 100}\n    sensitivity: {inputs: prior}"
    results = finish(tmp_path, text)

    assert results["uncertainty"].attrs["samples"] == 200
    assert results["uncertainty/y"]["mean"].values == pytest.approx(mean, abs=0.25)
    assert results["uncertainty/y"]["sd"].values == pytest.approx(sd, rel=0.25)
    assert results["sensitivity/y"]["total"].values[0] == pytest.approx([1, 0, 0], abs=0.02)
    assert not finish(tmp_path, text).computed
