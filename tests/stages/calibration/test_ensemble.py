"""Ensemble calibration against exact posteriors."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from studies import report

import uqcore
from uqcore.errors import InputError
from uqcore.inference.ensemble.regression import linearise

MATRIX = np.random.default_rng(0).standard_normal((24, 16))
TRUTH = np.random.default_rng(1).standard_normal(16)
NORMALS = {"z": {"normal": {"mean": 0, "sd": 1}, "size": 16}}


@pytest.fixture
def calibrate(tmp_path):
    def run(simulator, seen, sd=0.5, inputs=NORMALS, settings=None, **sections):
        frame = (
            seen if isinstance(seen, pd.DataFrame) else pd.DataFrame({"i": range(24), "y": seen})
        )
        frame.to_csv(tmp_path / "seen.csv", index=False)
        study = uqcore.Study(
            inputs=inputs,
            simulator=simulator,
            outputs={"y": {"coords": {"i": range(24)}}},
            observations={"file": tmp_path / "seen.csv", "sd": {"y": sd} if sd else {}},
            calibration={"discrepancy": "none", **(settings or {})},
            store=tmp_path / "study.uq",
            **{"uncertainty": False, "budget": 180} | sections,
        )
        return uqcore.run(study, report=False)

    return run


def exact(matrix, seen, sd):
    covariance = np.linalg.inv(np.eye(16) + matrix.T @ matrix / sd**2)
    return covariance @ matrix.T @ seen / sd**2, covariance


def agrees(results, mean, covariance):
    """Of 4,000 draws, a mean is within 0.07 sd and an sd within 5%, at 4.4 standard errors."""
    draws, sd = (
        results["calibration/posterior"]["z"].values.reshape(-1, 16),
        covariance.diagonal() ** 0.5,
    )
    return np.all(abs(draws.mean(0) - mean) < 0.07 * sd) and np.allclose(
        draws.std(0), sd, rtol=0.05
    )


@pytest.mark.slow
def test_a_linear_posterior_is_exact_though_members_fail_and_it_takes_new_observations(calibrate):
    def simulate(z):
        assert z[0] * 1e6 % 1 < 0.9, "a failure with no pattern"
        return MATRIX @ z

    seen = MATRIX @ TRUTH
    results = calibrate(simulate, seen)

    assert {group.partition("/")[0] for group in results} == {"runs", "calibration"}
    assert results.runs.sizes["run"] == 180 and not results["calibration"].attrs["doubts"]
    assert results["calibration/posterior"]["z"].dims == ("chain", "draw", "z_index")
    assert agrees(results, *exact(MATRIX, seen, 0.5)) and not agrees(
        results, *exact(MATRIX, seen, 0.6)
    )
    assert set(results["calibration/members"]["run_wave"].values) == {5}
    assert "The miss, round by round" in report(results)
    assert agrees(calibrate(simulate, seen + 0.1), *exact(MATRIX, seen + 0.1, 0.5))


@pytest.mark.slow
def test_controls_are_run_as_observed_and_forecasts_are_runs_from_the_posterior(calibrate):
    seen = pd.DataFrame({"gain": np.repeat([1, 2], 24), "i": np.tile(range(24), 2)})
    seen["y"] = seen["gain"] * np.tile(MATRIX @ TRUTH, 2)
    inputs = NORMALS | {"gain": {"uniform": [1, 4], "control": True}}
    sections = {"scenarios": {"high": {"gain": 4}}, "uncertainty": {}, "budget": 320}

    results = calibrate(lambda z, gain: gain * MATRIX @ z, seen, inputs=inputs, **sections)

    mean, covariance = exact(np.vstack([MATRIX, 2 * MATRIX]), seen["y"], 0.5)
    assert agrees(results, mean, covariance)
    forecast, sd = (
        results["uncertainty/y"].sel(scenario="high"),
        4 * (MATRIX @ covariance @ MATRIX.T).diagonal() ** 0.5,
    )
    assert (results.runs["run_stage"] == "uncertainty").sum() == 80
    assert np.all(abs(forecast["mean"] - 4 * MATRIX @ mean) < 4.4 * sd / 80**0.5)


@pytest.mark.slow
def test_an_unknown_observation_error_is_estimated(calibrate):
    """Four replicates leave 80 degrees of freedom, which fix an sd to a standard error of 8%."""
    seen = pd.DataFrame({"i": np.tile(range(24), 4), "y": np.tile(MATRIX @ TRUTH, 4)})
    seen["y"] += np.random.default_rng(2).normal(0, 0.3, 96)

    results = calibrate(lambda z: MATRIX @ z, seen, sd=None, settings={"discrepancy": "gp"})

    assert results["calibration/outputs/y"]["noise_sd"] == pytest.approx(0.3, rel=0.3)
    assert not results["calibration"].attrs["doubts"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulator", "seen", "doubt"),
    [
        (lambda z: MATRIX @ z, MATRIX @ (4 * TRUTH), "conflicts with the data"),
        (lambda z: MATRIX @ z**2, MATRIX @ TRUTH**2, "too curved"),
    ],
    ids=["conflict", "curved"],
)
def test_what_an_ensemble_cannot_do_raises_a_doubt(calibrate, simulator, seen, doubt):
    assert doubt in " ".join(calibrate(simulator, seen, budget=120)["calibration"].attrs["doubts"])


@pytest.mark.slow
def test_observations_that_come_after_the_budget_is_spent_are_in_doubt(calibrate):
    seen = pd.DataFrame({"i": range(24), "y": MATRIX @ TRUTH})

    def doubts(rows, budget):
        results = calibrate(lambda z: MATRIX @ z, seen[:rows], budget=budget)
        return " ".join(results["calibration"].attrs["doubts"])

    assert not doubts(23, 120)
    assert "no wave has tested" in doubts(24, 120)
    assert not doubts(24, 150)


@pytest.mark.slow
def test_waves_and_forecasts_are_renewed_when_errors_are_said_to_be_absolute(calibrate):
    def stages_of_runs(sd):
        seen, forecasts = np.exp(MATRIX @ TRUTH), {"samples": 30}
        results = calibrate(
            lambda z: np.exp(MATRIX @ z), seen, sd, budget=None, uncertainty=forecasts
        )
        return results.runs["run"].groupby(results.runs["run_stage"]).max()

    in_logarithms = stages_of_runs(None)

    renewed = stages_of_runs("absolute").sel(run_stage=["calibration", "uncertainty"])
    assert (renewed > in_logarithms.max()).all()


def test_a_single_wave_cannot_vouch_for_itself(calibrate, monkeypatch):
    monkeypatch.setattr("uqcore.stages.calibration.ensemble.waves.WAVES", 1)

    results = calibrate(lambda z: MATRIX @ z, MATRIX @ TRUTH, budget=40)

    assert "collapsed or not yet settled" in results["calibration"].attrs["doubts"][0]


def test_localising_finds_local_slopes_from_fewer_members_than_unknowns_and_spares_dense_ones():
    rng = np.random.default_rng(0)
    z, slopes = rng.standard_normal((120, 400)), np.zeros((2, 400))
    slopes[0, 7:12], slopes[1] = 1, rng.standard_normal(400) / 20

    model = linearise(z, z @ slopes.T, np.zeros(120, int), np.full(2, 0.1))

    np.testing.assert_allclose(model.slopes[0], slopes[0], atol=1e-6)
    # 120 residuals give a variance to a standard error of 13%.
    missed = np.sum((model.slopes[1] - slopes[1]) ** 2)
    assert model.covariance[1, 1] == pytest.approx(missed, rel=0.5)


def test_too_small_a_budget_is_refused(calibrate):
    with pytest.raises(InputError, match="needs a budget of at least 20"):
        calibrate(lambda z: MATRIX @ z, MATRIX @ TRUTH, budget=10)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mf6"), reason="MODFLOW 6 is not installed")
def test_the_wellfield_example_forecasts_its_made_up_truth(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "wellfield"
    copy = shutil.copytree(example, tmp_path / "copy", ignore=shutil.ignore_patterns("*.uq"))

    results = uqcore.run(copy)

    truth = runpy.run_path(copy / "make_data.py")["truth"](2500)["drawdown"]
    forecast = results["uncertainty/drawdown"].sel(scenario="high")
    assert not results["uncertainty"].attrs["doubts"]
    assert abs(forecast["mean"] - truth) < 4 * forecast["sd"] < truth / 2
    # The next well is chosen from the forecasts' own runs, whose sd is that of 50 draws.
    wells = results["next_experiment"]
    assert "next_experiment" not in results.runs["run_stage"].values
    assert wells["sd_now"] == pytest.approx(forecast["sd"].item(), rel=4 / 100**0.5)
    assert wells["label"].values[wells["sd_after"].values.argmin()].startswith("new middle")
    assert "k before and after" in results.folder.report.read_text()
