"""Each kind of observation from a study file, against quadrature on the model itself."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax
from studies import finish, report, summary

pytestmark = pytest.mark.slow

STUDY = """
inputs: {rate: {uniform: [0.2, 0.8]}}
simulator: {python: 'model.py:f'}
outputs: {y: {coords: {day: {start: 0, stop: 19, units: days since 2024-03-01}}}}
observations: {file: seen.csv, %s}
sensitivity: false
"""
MODEL = "import numpy as np\ndef f(rate):\n    return 100 * np.exp(-rate * np.arange(20))"
EXACT = "calibration: {discrepancy: none}\n"
DAYS, RATES = np.arange(20), np.linspace(0.2, 0.8, 60_001)[:, None]
TRUTH, CURVES = 100 * np.exp(-0.45 * DAYS), 100 * np.exp(-RATES * DAYS)
NOISE = np.random.default_rng(1).standard_normal(20)


def study(folder, y, settings="", more=EXACT, days=DAYS):
    table = pd.DataFrame({"day": days, "y": y}).to_csv(index=False)
    return finish(folder, STUDY % settings + more, model_py=MODEL, seen_csv=table)


def agrees(results, log_likelihood):
    weights = softmax(log_likelihood)
    mean = weights @ RATES[:, 0]
    sd, draws = (
        np.sqrt(weights @ (RATES[:, 0] - mean) ** 2),
        results["calibration/posterior"]["rate"],
    )
    return abs(draws.mean() - mean) < 0.25 * sd and 0.85 < draws.std() / sd < 1.25


@pytest.mark.parametrize("settings", ["sd: {y: 20%}", "sd: {y: relative}"])
def test_relative_errors_are_compared_in_logarithms(tmp_path, settings):
    y = TRUTH * np.exp(0.2 * NOISE)
    squares = np.square(np.log(y / CURVES)).sum(1)

    results = study(tmp_path, y, settings)

    assert agrees(results, -squares / 0.08 if "%" in settings else -9.5 * np.log(squares))
    assert not results["calibration"].attrs["doubts"] and "in logarithms" in report(results)


@pytest.mark.parametrize("method", ["emulator", "ensemble"])
@pytest.mark.parametrize(
    ("y", "in_logs"),
    [
        (TRUTH * np.exp(0.2 * NOISE), True),
        (abs(TRUTH + 0.5 * NOISE), False),
        ((TRUTH + 0.2) * np.exp(0.03 * NOISE), False),
    ],
    ids=["relative", "absolute", "background"],
)
def test_logarithms_that_are_a_guess_are_kept_only_if_they_fit_better(tmp_path, y, in_logs, method):
    results = study(tmp_path, y, more=f"calibration: {{method: {method}}}\nuncertainty: false")

    found = results["calibration/inputs"]
    assert found["low"] < 0.45 < found["high"] and found["sd"] < 0.02
    assert ("knee" in results["calibration/outputs/y"].attrs) == in_logs
    assert not (in_logs and results["calibration"].attrs["doubts"])


@pytest.mark.parametrize("method", ["emulator", "ensemble"])
def test_a_slip_does_not_decide_for_logarithms(tmp_path, method):
    y = abs(TRUTH + 0.5 * NOISE) * np.where(DAYS == 2, 10, 1)

    results = study(tmp_path, y, more=f"calibration: {{method: {method}}}\nuncertainty: false")

    assert "knee" not in results["calibration/outputs/y"].attrs
    assert "seen.csv, row 4" in " ".join(summary(results, "calibration").warnings)


def test_relative_errors_are_doubted_if_there_is_a_background(tmp_path):
    results = study(tmp_path, (TRUTH + 0.5) * np.exp(0.03 * NOISE), "sd: {y: 3%}", more="")

    assert "background" in " ".join(results["calibration"].attrs["doubts"])


def test_an_offset_as_large_as_readings_with_relative_errors_stays_an_offset(tmp_path):
    y = (TRUTH + 0.4) * (1 + 0.02 * NOISE)

    results = study(tmp_path, y, "sd: {y: 2%}, shared: {y: {sd: 0.5}}")

    errors = stats.multivariate_normal(y, np.diag(0.02 * y) ** 2 + 0.5**2)
    assert agrees(results, errors.logpdf(CURVES))


def test_relative_errors_suit_a_simulator_that_can_cross_zero(tmp_path):
    model, y = MODEL + " - 30", (TRUTH[:3] - 30) * np.exp(0.02 * NOISE[:3])
    table = pd.DataFrame({"day": DAYS[:3], "y": y}).to_csv(index=False)

    results = finish(tmp_path, STUDY % "sd: {y: 2%}" + EXACT, model_py=model, seen_csv=table)

    assert agrees(results, -np.square((y - CURVES[:, :3] + 30) / (0.02 * y)).sum(1) / 2)


def test_a_baseline_of_exact_zeros_makes_no_outliers_of_the_rest(tmp_path):
    y = np.where(DAYS < 8, TRUTH + 3 * NOISE, 0)
    text, model = STUDY % "" + EXACT, MODEL + " * (np.arange(20) < 8)"
    table = pd.DataFrame({"day": DAYS, "y": y}).to_csv(index=False)

    assert (
        "outliers"
        not in finish(tmp_path, text, model_py=model, seen_csv=table)["calibration"].attrs
    )


@pytest.mark.parametrize("method", ["emulator", "ensemble"])
def test_an_error_of_unknown_size_does_not_hide_a_wrong_model(tmp_path, method):
    days, more = np.arange(0, 8, 0.2), f"calibration: {{discrepancy: none, method: {method}}}"
    y = np.random.default_rng(0).normal(100 * np.exp(-0.45 * days) + 8, 0.3)

    results = study(tmp_path, y, more=more + "\nuncertainty: false", days=days)

    assert "in the same direction" in " ".join(results["calibration"].attrs["doubts"])


@pytest.mark.parametrize("method", ["emulator", "ensemble"])
def test_relative_errors_that_are_taken_as_absolute_are_found_out(tmp_path, method):
    y, more = TRUTH * np.exp(0.2 * NOISE), f"calibration: {{discrepancy: none, method: {method}}}"

    results = study(tmp_path, y, "sd: {y: absolute}, outliers: keep", more)

    assert "Set `sd: {y: relative}`" in " ".join(results["calibration"].attrs["doubts"])


def test_a_forecast_in_logarithms_holds_a_discrepancy_that_is_a_share(tmp_path):
    real = TRUTH * np.exp(0.5 * np.sin(DAYS / 3))

    results = study(tmp_path, real * np.exp(0.02 * NOISE), "sd: {y: 2%}", "")

    forecast, predicted = results["uncertainty/y"], results.predict({"none": [0]}, real=True)
    for found in (forecast["mean"], predicted["y_mean"]):
        np.testing.assert_allclose(found, real, rtol=4 * 0.02)
    assert (forecast["range_high"] < 1.1 * forecast["range_low"]).all()


def test_means_with_relative_errors_are_not_means_of_logarithms(tmp_path):
    starts = np.arange(0, 16, 4)

    def means(rate):
        days = (starts[:, None] + np.arange(4)).ravel()
        return (100 * np.exp(-rate * days)).reshape(-1, 4, 4).mean(2)

    y = means(0.45)[0] * np.exp(0.05 * NOISE[:4])

    results = study(tmp_path, y, "sd: {y: 5%}, over: 4d", days=starts)

    assert agrees(results, -np.square(np.log(y / means(RATES)) / 0.05).sum(1) / 2)


@pytest.mark.parametrize("method", ["emulator", "ensemble"])
def test_limits_are_not_readings(tmp_path, method):
    y = TRUTH + NOISE
    cells = np.where(y < 20, "<20", np.where(y > 90, ">90", y))
    z = (y.clip(20, 90) - CURVES).T
    terms = [stats.norm.logsf(z[0]), *(-(z[1:4] ** 2) / 2), *stats.norm.logcdf(z[4:])]
    more = f"calibration: {{discrepancy: none, method: {method}}}\nuncertainty: false"

    results = study(tmp_path, cells, "sd: {y: 1}", more)

    assert agrees(results, np.sum(terms, axis=0)) and not results["calibration"].attrs["doubts"]
    assert "17 are limits" in report(results)


@pytest.mark.parametrize("method", ["emulator", "ensemble"])
def test_tied_errors_widen_a_posterior_as_they_should(tmp_path, method):
    covariance = np.exp(-abs(DAYS[:, None] - DAYS) / 3) + 2**2
    y = TRUTH + np.linalg.cholesky(covariance) @ NOISE
    settings = "sd: {y: 1}, correlated: {y: {day: 3d}}, shared: {y: {sd: 2}}"
    more = f"calibration: {{discrepancy: none, method: {method}}}\nuncertainty: false"

    results = study(tmp_path, y, settings, more)

    assert agrees(results, stats.multivariate_normal(y, covariance).logpdf(CURVES))
    assert not agrees(results, -np.square(y - CURVES).sum(1) / 2)


SLIPPED = (TRUTH + NOISE) * np.where(DAYS == 2, 10, 1)


@pytest.mark.parametrize("method", ["emulator", "ensemble"])
@pytest.mark.parametrize("sd", ["1", "absolute"])
def test_a_slipped_decimal_point_moves_nothing_and_is_named(tmp_path, method, sd):
    more, kept = f"calibration: {{method: {method}}}\nuncertainty: false", DAYS != 2

    results = study(tmp_path / "slipped", SLIPPED, f"sd: {{y: {sd}}}", more)
    clean = study(tmp_path / "clean", SLIPPED[kept], f"sd: {{y: {sd}}}", more, DAYS[kept])

    ours, theirs = (each["calibration/posterior"]["rate"] for each in (results, clean))
    assert abs(ours.median() - theirs.median()) < 0.25 * theirs.std()
    assert "seen.csv, row 4" in " ".join(summary(results, "calibration").warnings)
    assert (
        not results["calibration"].attrs["doubts"] and "outliers" not in clean["calibration"].attrs
    )


@pytest.mark.parametrize("method", ["emulator", "ensemble"])
def test_a_wrong_limit_is_named_and_the_sound_ones_are_kept(tmp_path, method):
    y, more = TRUTH + NOISE, f"calibration: {{method: {method}}}\nuncertainty: false"
    cells = np.where(DAYS == 2, "<0.5", np.where(y < 2, "<2", y))

    results = study(tmp_path, cells, "sd: {y: 1}", more)

    found = results["calibration/inputs"]
    assert found["low"] < 0.45 < found["high"] < found["low"] + 0.1
    assert [each["origin"] for each in results["calibration"].attrs["outliers"]] == [
        "seen.csv, row 4"
    ]
    assert "y = <0.5" in " ".join(summary(results, "calibration").warnings)
    assert not results["calibration"].attrs["doubts"]


def test_an_outlier_is_kept_on_request(tmp_path):
    results = study(tmp_path, SLIPPED, "sd: {y: 1}, outliers: keep")

    assert results["calibration/posterior"]["rate"].mean() < 0.4
    assert results["calibration"].attrs["doubts"]


def test_history_matching_and_the_bayes_factor_leave_it_out_too(tmp_path):
    more = "only: [history_matching, bayes_factor]"

    results = study(tmp_path, SLIPPED, "sd: {y: 1}", more)

    region = results["history_matching/region"]["rate"]
    assert region.min() < 0.45 < region.max() and results["bayes_factor/y"]["log10_factor"] < 0
    assert all("row 4" in " ".join(summary(results, s).warnings) for s in more[7:-1].split(", "))


def test_history_matching_takes_limits_and_relative_errors(tmp_path):
    y = TRUTH * np.exp(0.1 * NOISE)

    results = study(tmp_path, np.where(y < 2, "<2", y), "sd: {y: 10%}", "only: [history_matching]")

    region = results["history_matching/region"]["rate"]
    assert 0.39 < region.min() < 0.45 < region.max() < 0.51


MANY = """
inputs: {k: {%s, size: 20}}
simulator: {python: 'model.py:f'}
outputs: {h: {coords: {x: {start: 1, stop: 40}}}}
observations: {file: seen.csv, sd: {h: %s}}
calibration: {discrepancy: none}
only: [calibration]
"""
BLUR = np.exp(-(((np.linspace(0, 19, 40)[:, None] - np.arange(20)) / 2) ** 2))
NORMAL = "normal: {mean: 0, sd: 1}"


def ensemble(folder, prior, sd, y, body):
    model = f"import numpy as np, random\nG = np.array({BLUR.tolist()})\ndef f(k):\n    {body}"
    table = pd.DataFrame({"x": np.arange(1, 41), "h": y}).to_csv(index=False)
    results = finish(folder, MANY % (prior, sd), model_py=model, seen_csv=table)
    # A member misses by the readings' error and its own, so by up to √2 of it. 1.8 is 3 se more.
    assert np.sqrt(results["calibration/outputs/h"]["misfit"][-1].mean()) < 1.8
    assert not results["calibration"].attrs["doubts"]
    return results


def test_an_ensemble_fits_unknowns_at_their_bounds(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.uniform(-0.25, 1.25, 20).clip(0, 1)

    ensemble(tmp_path, "uniform: [0, 1]", 0.02, rng.normal(BLUR @ truth, 0.02), "return G @ k")


@pytest.mark.parametrize("sd", ["5%", "0.002"])
def test_an_ensemble_fits_outputs_that_span_decades(tmp_path, sd):
    rng = np.random.default_rng(0)
    y = np.exp(BLUR @ rng.standard_normal(20))
    y = y * np.exp(0.05 * rng.standard_normal(40)) if "%" in sd else rng.normal(y, 0.002)

    ensemble(tmp_path, NORMAL, sd, y, "return np.exp(G @ k)")


def test_an_ensemble_names_members_that_blow_up_and_predicts_within_its_posterior(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal(20)
    body = "return G @ k * (1e6 if random.Random(repr(k)).random() < 0.03 else 1)"

    results = ensemble(tmp_path, NORMAL, 0.1, rng.normal(BLUR @ truth, 0.1), body)

    wild = results.runs["run"].values[abs(results.runs["h"]).max("x") > 1e3]
    assert results["calibration"].attrs["wild"] == list(map(str, wild)) and len(wild)
    points = pd.DataFrame([truth, truth + 3], columns=[f"k[{i}]" for i in range(20)])
    with pytest.warns(UserWarning, match="Point 2 lies outside the posterior"):
        found = results.predict(points)
    np.testing.assert_allclose(found["h_mean"][:40], BLUR @ truth, atol=1e-4)
    real = results.predict({"none": [0]}, real=True)
    assert (abs(real["h_mean"] - BLUR @ truth) < 4 * real["h_sd"]).all()
