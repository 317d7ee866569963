import numpy as np
import pytest
from intervals import assert_calibrated
from studies import finish, report, summary, write_study

from uqcore import load_study
from uqcore.errors import InputError, UqflowError

MODEL = """
    import numpy as np

    def smooth(a, b):
        return {"y": np.sin(4 * a) + b**2}

    def jagged(a, b):
        return {"y": np.sin(400 * a) * np.sin(300 * b)}

    def noisy(a, b):
        return {"y": a + b + 0.1 * np.random.default_rng(int(a * 2**52)).normal()}

    def field(a, b):
        y = np.sin(a * np.arange(4)[:, None] + b * np.arange(3))
        y[3, 2] = np.nan
        return {"y": y}
"""


def study(function="smooth", output="{}", more=""):
    return f"""
        seed: 1
        inputs: {{a: {{uniform: [0, 1]}}, b: {{uniform: [0, 1]}}}}
        simulator: {{python: "model.py:{function}"}}
        outputs: {{y: {output}}}
        emulator: {{pool: single}}
        uncertainty: false
        sensitivity: false
        {more}
    """


def stages(results):
    return results["runs"]["run_stage"].values.tolist()


@pytest.mark.slow
def test_fresh_runs_test_the_emulator_and_outlast_a_larger_design(tmp_path):
    first = finish(tmp_path, study(), model_py=MODEL)
    points = first["validation"]["run_inputs"].values

    assert [stages(first).count(name) for name in ("design", "validation")] == [20, 10]
    assert first["validation"].attrs["fitted_runs"] == 20
    assert first["emulator"].attrs["runs"] == 30
    assert first["validation/y"].attrs["verdict"] == "valid"
    truth = np.sin(4 * points[:, 0]) + points[:, 1] ** 2
    assert first["validation/y"]["observed"].values == pytest.approx(truth)

    second = finish(tmp_path, study(more="design: {size: 25}"))

    assert len(stages(second)) == 35
    assert second["validation"]["run_inputs"].values == pytest.approx(points)


@pytest.mark.parametrize("more", ["validation: {size: 0}", "validation: {size: 2}"])
def test_without_enough_runs_of_its_own_it_cross_validates(tmp_path, more):
    results = finish(tmp_path, study(more=more), model_py=MODEL)

    assert results["validation"].attrs["method"] == "cross-validation"
    assert sorted(results["validation"]["run"].values) == sorted(results["runs"]["run"].values)
    assert results["validation/y"].attrs["verdict"] != "invalid"


def test_an_invalid_emulator_is_a_doubt_and_an_alert(tmp_path):
    results = finish(tmp_path, study("jagged"), model_py=MODEL)
    said = summary(results, "validation")

    assert results["validation/y"].attrs["verdict"] == "invalid"
    assert "y is invalid" in said.doubts[0]
    assert said.alerts[0][0] == "validation.failed"


@pytest.mark.slow
def test_a_field_is_validated_over_its_coordinates(tmp_path):
    text = study("field", "{coords: {mean: [0, 1, 2, 3], low: [0, 1, 2]}}")
    results = finish(tmp_path, text, model_py=MODEL)
    coverage = results["validation/y/cells"]["cell_coverage"]

    assert coverage.dims == ("mean", "low")
    assert np.argwhere(np.isnan(coverage.values)).tolist() == [[0, 0], [3, 2]]
    assert np.nanmean(coverage) == pytest.approx(results["validation/y"].attrs["coverage"])
    tested = results["validation/y"]
    held = (tested["low"] <= tested["observed"]) & (tested["observed"] <= tested["high"])
    assert coverage.values.ravel()[tested["run_cell"]] == pytest.approx(held.mean("run").values)
    assert "Leave-one-out predictions of y" in report(results)


@pytest.mark.slow
def test_the_intervals_of_held_out_runs_hold_95_percent_of_them(tmp_path):
    # The errors are the runs' own noise, so they are independent. 400 runs give its sd to 3.5%.
    more = "design: {size: 400}\n        validation: {size: 200}"
    tested = finish(tmp_path, study("noisy", more=more), model_py=MODEL)["validation/y"]

    assert_calibrated(*(tested[key].values for key in ("mean", "low", "high", "observed")))


@pytest.mark.slow
def test_after_refinement_the_verdict_is_on_all_the_runs(tmp_path):
    more = "refine: {target: 1.0e-6, budget: 8, batch: 8}"
    results = finish(tmp_path, study(more=more), model_py=MODEL)

    assert stages(results).count("refine") == 8
    assert results["validation"].attrs["method"] == "cross-validation"
    assert results["validation"].sizes["run"] == 38


def table(tmp_path, runs, more=""):
    rows = "".join(f"{a},{a * a}\n" for a in np.linspace(0, 1, runs))
    text = f"""
        inputs: {{a: {{uniform: [0, 1]}}}}
        simulator: {{table: runs.csv}}
        outputs: {{y: {{}}}}
        uncertainty: false
        sensitivity: false
        {more}
    """
    return {"folder": tmp_path, "text": text, "runs_csv": "a,y\n" + rows}


def test_three_runs_are_emulated_but_not_vouched_for(tmp_path):
    results = finish(**table(tmp_path, 3))

    assert results["validation/y"].attrs["verdict"] == "suspect"
    assert "too few" in summary(results, "validation").doubts[0]


def test_two_runs_are_too_few(tmp_path):
    with pytest.raises(UqflowError, match="at least 3 successful runs"):
        finish(**table(tmp_path, 2))


def test_a_table_refuses_validation_runs(tmp_path):
    with pytest.raises(InputError, match="makes no new runs"):
        load_study(write_study(**table(tmp_path, 9, "validation: {size: 5}")))


def test_without_an_emulator_no_run_is_spent_on_validation(tmp_path):
    text = study().replace("{pool: single}", "false")

    assert (
        "validation" not in load_study(write_study(tmp_path, text, model_py=MODEL)).problem.stages
    )
