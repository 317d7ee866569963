"""Forecasts and limits of a calibrated study allow for the discrepancy.

The simulator is a + b t and every prior is normal, so the real system is a Gaussian process.
"""

import numpy as np
import pytest
from scipy import stats
from studies import finish, report, summary

SEEN_AT, NOISE, SD, LENGTH = np.arange(5.0), 0.05, 0.5, 2.0
SEEN = 0.5 + 0.3 * SEEN_AT + 0.5 * np.sin(SEEN_AT)
FILES = {
    "model_py": """
        def scalar(a, b, t):
            return {"y": a + b * t, "slope": b}

        def series(a, b):
            return {"y": [a + b * t for t in range(8)], "slope": b}
    """,
    "seen_csv": "t,y\n" + "".join(f"{t},{y}\n" for t, y in zip(SEEN_AT, SEEN, strict=True)),
}
COMMON = f"""
    observations: {{file: seen.csv, sd: {{y: {NOISE}}}}}
    inputs:
      a: {{normal: {{mean: 0, sd: 1}}}}
      b: {{normal: {{mean: 0, sd: 1}}}}
"""
SCALAR = f"""{COMMON}      t: {{uniform: [0, 7], control: true}}
    simulator: {{python: model.py:scalar}}
    outputs: {{y: {{}}, slope: {{}}}}
    emulator: {{pool: single}}
"""
SERIES = f"""{COMMON}    simulator: {{python: model.py:series}}
    outputs: {{y: {{coords: {{t: [0, 1, 2, 3, 4, 5, 6, 7]}}}}, slope: {{}}}}
"""


def calibration(more="", sd=SD):
    return f"    calibration: {{priors: {{y: {{sd: {sd}, length: {{t: {LENGTH}}}}}}}, {more}}}\n"


def real_system(t):
    """Return its mean and sd, by kriging."""

    def covariance(s, t):
        r = 5**0.5 * abs(s[:, None] - t) / LENGTH
        return 1 + np.outer(s, t) + SD**2 * (1 + r + r**2 / 3) * np.exp(-r)

    t = np.array(t, float)
    cross = covariance(SEEN_AT, t)
    gain = np.linalg.solve(covariance(SEEN_AT, SEEN_AT) + NOISE**2 * np.eye(5), cross)
    return SEEN @ gain, np.sqrt(np.diag(covariance(t, t) - cross.T @ gain))


def assert_is_real(found, t, draws):
    """To four standard errors of so many draws. The simulator alone is many times wider."""
    mean, sd = real_system(t)
    assert abs((found["mean"].values - mean) / sd).max() < 4 / draws**0.5
    assert found["sd"].values == pytest.approx(sd, rel=4 / (2 * draws) ** 0.5)
    assert abs((found["range_high"].values - mean) / sd - 1.96).max() < 4 * 2.7 / draws**0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "forecast", "draws"),
    [
        ("emulator", "{}", 1000),
        ("emulator", "{method: monte_carlo, samples: 200}", 200),
        ("ensemble, budget: 60", "{samples: 200}", 200),
    ],
)
def test_a_series_is_forecast_with_its_discrepancy(tmp_path, method, forecast, draws):
    text = SERIES + calibration(f"method: {method}") + f"    uncertainty: {forecast}\n"

    results = finish(tmp_path, text + "    sensitivity: false", **FILES)

    assert_is_real(results["uncertainty/y"], range(8), draws)
    said = " ".join(summary(results, "uncertainty").findings)
    assert "y predict the real system" in said and "slope are what the simulator" in said


@pytest.mark.slow
def test_scenarios_and_controls_show_the_real_system(tmp_path):
    text = (
        SCALAR + calibration() + "    sensitivity: false\n    uncertainty: {thresholds: {y: 2}}\n"
    )

    y = finish(tmp_path, text, **FILES)["uncertainty/y"]

    mean, sd = real_system(np.linspace(0, 7, 701))
    assert y["exceedance"].item() == pytest.approx(stats.norm.sf(2, mean, sd).mean(), abs=0.02)
    mean, sd = real_system(y["control_at"].values[0])
    assert abs((y["control_mean"].values[0] - mean) / sd).max() < 4 / 256**0.5

    results = finish(tmp_path, text + "    scenarios: {near: {t: 2}, far: {t: 7}}\n")

    y, (mean, sd) = results["uncertainty/y"], real_system([2, 7])
    assert_is_real(y, [2, 7], 1000)
    assert y["mean_difference"][1] == pytest.approx(mean[1] - mean[0], abs=4 * sd[1] / 1000**0.5)
    assert y["exceedance_high"][0].item() < 0.001  # nine of the noise's sd above an observation
    assert "real system" in report(results)


@pytest.mark.slow
@pytest.mark.parametrize(("sd", "matters"), [(SD, True), (0.001, False)])
def test_a_probability_that_the_discrepancy_changes_is_in_doubt(tmp_path, sd, matters):
    """Where y was seen as 1.55 ± 0.05, the simulator's line passes near 1.2."""
    limit = 1.5 if matters else 1.24
    text = SCALAR + calibration(sd=sd) + "    scenarios: {near: {t: 2}}\n    only: [reliability]\n"

    results = finish(
        tmp_path, text + f"    reliability: {{failure: {{y: {{above: {limit}}}}}}}", **FILES
    )

    said = results["reliability"].attrs.get("discrepancy")
    assert bool(said) == matters
    if matters:
        stated = float(said[0].split("near ")[1].split()[0])
        assert stated == pytest.approx(stats.norm.sf(limit, *real_system([2]))[0], abs=0.02)
        assert said[0] in " ".join(summary(results, "reliability").doubts)
