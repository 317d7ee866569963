"""The Bayes factor, against dense integrals, published figures and its own error rates."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp
from studies import finish, report, summary, update, write_study

from uqcore.inference.bayes_factor.local_factors import Alternative, LocalFactors, contrasts
from uqcore.inference.bayes_factor.tuning import error_rates, tune
from uqcore.inference.calibration.discrepancy import Axes
from uqcore.inference.calibration.sites import pool_replicates
from uqcore.inference.observations.rows import Observed

PLAIN = Axes(np.array([False]), np.array([False]))
STUDY = """
inputs: {%s x: {uniform: [0, 1], control: true}}
simulator: {python: "model.py:f"}
outputs: {y: {}}
design: {size: %d}
emulator: {pool: single, kernel: gaussian}
validation: false
uncertainty: false
sensitivity: false
calibration: false
observations: {file: seen.csv%s}
bayes_factor: {samples: 3000}
"""


def linear(x, y, slopes, sd, kernel="gaussian", order=4):
    """Return the local factors of the code `slopes(x) @ θ`, with θ standard normal."""
    sites = pool_replicates(Observed.of(y, np.full(len(y), sd), x[:, None], np.empty((len(y), 0))))
    none = np.zeros((len(sites), len(sites)))
    data = contrasts(
        sites, sites.values, slopes(sites.places[:, 0]), none, np.nan_to_num(sd, nan=1)
    )
    return LocalFactors(data, sites.places, PLAIN, kernel, order)


def brute_force(x, y, means, sd, priors):
    """Return log10 B by Monte Carlo over the priors and a grid `means` of equally likely codes."""
    p = stats.qmc.Sobol(2, rng=0).random(1024)
    variances = stats.invgamma.ppf(p[:, 0], priors["a"], scale=priors["b"])
    ranges = stats.beta.ppf(p[:, 1], priors["c"], priors["d"])
    squares, eye = (x[:, None] - x) ** 2, np.eye(len(x))

    def evidence(covariance):
        return logsumexp(stats.multivariate_normal.logpdf(y - means, cov=sd**2 * covariance))

    each = [
        evidence(eye + v * np.exp(-squares / r)) for v, r in zip(variances, ranges, strict=True)
    ]
    return (logsumexp(each) - np.log(1024) - evidence(eye)) / np.log(10)


X = np.repeat(np.linspace(0, 1, 8), 2)
GRID = (np.arange(300)[:, None] + 0.5) / 300
CODES = {
    "closed form": ("t: {normal: {mean: 1, sd: 0.3}},", "t * x", stats.norm.ppf(GRID, 1, 0.3) * X),
    "importance sampling": (
        "t: {uniform: [0.5, 3]},",
        "x / (1 + t * t * x / 9)",
        X / (1 + (0.5 + 2.5 * GRID) ** 2 * X / 9),
    ),
    "no parameter": ("", "x", X[None]),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CODES)
def test_the_factor_matches_a_dense_integral(tmp_path, case):
    inputs, formula, means = CODES[case]
    y = (
        means[len(means) // 2]
        + 0.05 * np.cos(5 * X)
        + 0.04 * np.random.default_rng(0).normal(size=16)
    )
    model, seen = (
        f"def f(x, t=0): return {{'y': {formula}}}",
        pd.DataFrame({"x": X, "y": y}).to_csv(index=False),
    )

    found = finish(
        tmp_path, STUDY % (inputs, 30, ", sd: {y: 0.04}"), model_py=model, seen_csv=seen
    )["bayes_factor/y"]

    expected = brute_force(X, y, means, 0.04, found.attrs["priors"])
    assert float(found["log10_factor"]) == pytest.approx(
        expected, abs=0.01 + 4 * float(found["log10_factor_error"])
    )
    assert float(found["log10_factor_error"]) < 0.02
    assert found.attrs["method"] == case.replace("no parameter", "closed form")


def test_an_uncertain_emulator_does_not_condemn_an_exact_code(tmp_path):
    y = np.sin(7 * X) + 0.001 * np.random.default_rng(0).normal(size=16)
    model = "import math\ndef f(t, x): return {'y': math.sin(7 * t * x)}"
    text = STUDY % ("t: {uniform: [0.5, 1.5]},", 12, ", sd: {y: 0.001}")

    results = finish(
        tmp_path, text, model_py=model, seen_csv=pd.DataFrame({"x": X, "y": y}).to_csv(index=False)
    )

    assert results["bayes_factor/y"].attrs["verdict"] == "undecided"
    assert "cannot decide" in summary(results, "bayes_factor").findings[0]


@pytest.mark.parametrize("sd", [0.1, np.nan])
def test_tuned_priors_hold_the_type_one_error_and_untuned_ones_do_not(sd):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 20)
    local = linear(x, x, lambda x: 10 * x[:, None], sd)
    tuned = tune(local, 0.05, (1, 3), rng)
    fresh = 10 * rng.normal(size=(2000, 1)) * x + 0.1 * rng.normal(size=(2000, 20))
    maps = local.of(fresh @ local.data.transform.T / np.nan_to_num(sd, nan=1), np.zeros(2000))

    def alarms(alternative):
        ranges, variances = local.log_weights(alternative)
        return np.mean(logsumexp(maps + ranges[:, None] + variances, axis=(1, 2)) > 0)

    assert 0.02 < alarms(tuned) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 2000)
    assert alarms(replace(tuned, a=2.0, b=0.05)) > 0.15
    rates = error_rates(local, tuned, 0.05, (1, 3), rng)
    assert rates.type_one == pytest.approx(alarms(tuned), abs=0.02)
    assert rates.power > 0.6


@pytest.mark.parametrize(("kernel", "expected"), [("exponential", 35.02), ("gaussian", 252.3)])
def test_the_ball_drop_has_its_known_intrinsic_factors(public_data, kernel, expected):
    height, time = pd.read_csv(public_data / "balldrop" / "field.csv").to_numpy().T

    local = linear(height, time, lambda h: 100 * np.sqrt(h)[:, None], np.nan, kernel, order=7)

    assert np.exp(local.log_factor(Alternative())) == pytest.approx(expected, rel=5e-4)


@pytest.mark.slow
def test_the_example_validates_one_code_and_rejects_the_other(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "code_validation"
    files = {name: (example / name).read_text() for name in ("model.py", "synthetic.csv")}

    results = update(write_study(tmp_path, (example / "study.yaml").read_text(), **files))

    assert results["bayes_factor/elliptic"].attrs["verdict"] == "validated"
    assert results["bayes_factor/small_angle"].attrs["verdict"] == "rejected"
    assert "which errors the observations allow" in report(results)


@pytest.mark.slow
def test_an_imprecise_row_does_not_change_the_verdict(tmp_path):
    x = np.linspace(0, 1, 12)
    y = 0.5 * x + 0.026 * np.sin(9 * x) + np.random.default_rng(0).normal(0, 0.01, 12)
    seen = pd.DataFrame({"x": x, "y": y, "e": 0.01}).to_csv(index=False)
    text = STUDY % ("t: {uniform: [0, 1]},", 20, ", sd: {y: e}")
    factors = []
    for extra in ("", "0.52,0.3,1\n"):
        files = {"model_py": "def f(t, x): return {'y': t * x}", "seen_csv": seen + extra}
        node = finish(tmp_path, text, **files)["bayes_factor/y"]
        assert node.attrs["verdict"] == "rejected"
        factors.append(float(node["log10_factor"]))

    assert factors[1] == pytest.approx(factors[0], abs=0.3)
