"""Inputs and outputs with a `period`, against answers that are known on the circle."""

import numpy as np
import pytest
from scipy import stats
from studies import finish, report, summary, write_study

from uqcore import fit_emulator, load_study
from uqcore.angles import arc
from uqcore.emulators.packing import pack, unpack
from uqcore.emulators.restore import restore
from uqcore.errors import InputError
from uqcore.simulators.base import Outcome
from uqcore.simulators.outputs import Output, judge
from uqcore.stages.summary import Rule
from uqcore.status import Status

MODEL = """
    import numpy as np

    def north(a, b):
        return {"y": (358 + 4 * a + 3 * b) % 360}

    def south(a, b):
        return {"y": (np.pi + 0.2 * a + 0.1 * b + np.pi) % (2 * np.pi) - np.pi}

    def spinning(a, b):
        return {"y": (200 * a + b) % 360}

    def phase(a, b):
        return {"y": (120 * np.arange(8) + 4 * a + 3 * b) % 360}

    def cost(a, b):
        return north(a, b) | {"cost": a + (b - 0.5) ** 2}

    def wind(a, b):
        return {"y": np.cos(np.radians(a - b))}
"""
NORTH = stats.norm(-2, 5)
NORMALS = "{a: {normal: {mean: 0, sd: 1}}, b: {normal: {mean: 0, sd: 1}}}"
WRAPS = "unit: degree, period: 360, valid: [0, 360]"


def study(function="north", output=WRAPS, more="only: [design]", inputs=NORMALS, others=""):
    return (
        f"inputs: {inputs}\nsimulator: {{python: 'model.py:{function}'}}\n"
        f"outputs: {{y: {{{output}}}, {others}}}\n{more}\n"
    )


def doubts(results, stage="design"):
    return " ".join(results[stage].attrs["doubts"])


@pytest.mark.parametrize(
    ("values", "middle", "length"),
    [([350, 4, 10], 0, 20), ([-170, 160], 175, 30), ([300, 320], 310, 20), ([7], 7, 0)],
)
def test_the_shortest_arc(values, middle, length):
    assert arc(np.array(values, float), 360) == pytest.approx((middle, length))


@pytest.mark.slow
def test_a_heading_about_north_is_right_once_it_has_a_period(tmp_path):
    more = "uncertainty: {thresholds: {y: [5, 350]}}"
    before = finish(tmp_path, study(output="unit: degree", more="only: [design]"), model_py=MODEL)
    assert "`period: 360`" in doubts(before)
    design = before.runs["run_key"].values.tolist()

    results = finish(tmp_path, study(more=more))

    found = results["uncertainty/y"]
    assert results.runs["run_key"].values.tolist()[: len(design)] == design
    assert results.runs["y"].min() >= 0
    assert not doubts(results, "uncertainty")
    assert (found["mean"], found["sd"]) == pytest.approx((-2, 5), abs=0.05)
    chances = found["exceedance"].sel(exceedance_threshold=[5, 350]).values
    assert chances == pytest.approx(NORTH.sf([5, -10]), abs=0.005)
    said = " ".join(summary(results, "uncertainty").findings)
    assert "a mean of 358" in said
    assert "between 348 and 7.8" in said
    assert results["sensitivity/y"]["first"].values == pytest.approx([0.64, 0.36], abs=0.02)
    table = results.predict({"a": [0, 1], "b": [0, 0]})
    for column in ("y_mean", "y_low", "y_high"):
        assert table[column].values == pytest.approx([358, 2], abs=0.01)
    marks = summary(results, "uncertainty").figures[0].panels[0].marks
    rules = [mark for mark in marks if isinstance(mark, Rule)]
    assert Rule("x", -10, "threshold, 350 degree", "alarm") in rules


@pytest.mark.parametrize(
    ("function", "output", "doubt"),
    [
        ("south", "unit: rad", "`period: 6.2831853`"),
        ("south", "unit: degree", ""),
        ("south", "unit: rad, period: 6.2831853", ""),
        ("spinning", WRAPS, "all round its circle"),
    ],
)
@pytest.mark.slow
def test_doubts_about_angles(tmp_path, function, output, doubt):
    said = doubts(finish(tmp_path, study(function, output), model_py=MODEL))

    assert doubt in said
    assert bool(said) == bool(doubt)


@pytest.mark.slow
def test_failure_on_either_side_of_north(tmp_path):
    more = "only: [reliability]\nreliability: {failure: {y: {above: 14, below: 342}}}"
    results = finish(tmp_path, study(more=more), model_py=MODEL)

    truth = NORTH.sf(14) + NORTH.cdf(-18)
    assert results["reliability"]["probability"].item() == pytest.approx(truth, rel=0.1)
    assert "y below 342 degree" in report(results)


@pytest.mark.slow
def test_an_optimum_keeps_a_heading_between_limits_across_north(tmp_path):
    inputs = "{a: {uniform: [-5, 5]}, b: {uniform: [0, 1]}}"
    more = "only: [optimise]\noptimise: {minimise: cost, subject_to: {y: {above: 350, below: 10}}}"
    text = study("cost", more=more, inputs=inputs, others="cost: {}")
    results = finish(tmp_path, text, model_py=MODEL)

    # On the limit a = -2 - 0.75 b, and the cost is then least at b = 0.875.
    assert results["optimise"]["location"].values == pytest.approx([-2.656, 0.875], abs=0.05)


@pytest.mark.slow
def test_a_phase_is_calibrated_to_observations_in_any_turn(tmp_path):
    inputs = "{a: {normal: {mean: 0, sd: 1}}, b: {fixed: 0}}"
    output = WRAPS + ", coords: {t: [0, 1, 2, 3, 4, 5, 6, 7]}"
    more = "observations: {file: seen.csv, sd: {y: 1}}\ncalibration: {discrepancy: none}"
    seen = "t,y\n0,358\n2.5,-62\n3,358\n6,358\n"  # each says that a is -0.5
    text = study("phase", output, more + "\nonly: [calibration]", inputs)
    results = finish(tmp_path, text, model_py=MODEL, seen_csv=seen)

    draws = results["calibration/posterior"]["a"].values
    precision = 1 + 4 * 4**2
    assert draws.mean() == pytest.approx(-0.5 * (precision - 1) / precision, abs=0.02)
    assert draws.std() == pytest.approx(precision**-0.5, rel=0.1)


def test_a_solvers_grid_is_interpolated_the_short_way_round():
    outcome = Outcome(Status.OK, values={"y": np.array([350.0, 20]), "t": np.array([0.0, 3])})

    found = judge(outcome, {"y": Output(coords={"t": [1, 3]}, period=360)}).values["y"]

    assert found == pytest.approx([360, 20])


@pytest.mark.parametrize(
    ("output", "more", "refusal"),
    [
        (WRAPS, "optimise: {minimise: y}", "no least or greatest"),
        (WRAPS + ", reduce: mean", "", "have no mean"),
        (WRAPS + ", coords: {t: [0, 1]}", "uncertainty: {thresholds: {y: 5}}", "no threshold"),
        (WRAPS + ", coords: {t: [0, 1]}", "reliability: {failure: {y: {above: 5}}}", "no thresh"),
    ],
)
def test_what_has_no_meaning_on_a_circle_is_refused(tmp_path, output, more, refusal):
    with pytest.raises(InputError, match=refusal):
        load_study(write_study(tmp_path, study(output=output, more=more), model_py=MODEL))


@pytest.mark.parametrize(("periods", "is_joined"), [({0: 360}, True), ({}, False)])
def test_runs_at_one_end_of_an_input_inform_the_other(periods, is_joined):
    def truth(x):
        return np.exp(np.sin(np.radians(x[:, 0])))

    x, new = np.linspace(40, 359, 12)[:, None], np.array([[0.0], [5], [360], [-355]])
    fitted = fit_emulator(x, truth(x), rng=0, pool="quick", periods=periods)
    emulator = restore(unpack(*pack(fitted.state())))

    assert (abs(emulator.mean(new) - truth(new)).max() < 0.01) == is_joined
    assert emulator.outside(new).any() != is_joined


@pytest.mark.slow
def test_a_posterior_across_the_ends_of_an_input_is_one_arc(tmp_path):
    inputs = "{a: {uniform: [0, 360], period: 360}, b: {uniform: [0, 90], control: true}}"
    more = "observations: {file: seen.csv, sd: {y: 0.05}}\ncalibration: {discrepancy: none}"
    text = study("wind", "", more + "\nonly: [calibration]", inputs)
    results = finish(tmp_path, text, model_py=MODEL, seen_csv="b,y\n0,1\n90,0\n")

    # The second observation is sin(a), so a has an sd of 0.05 radians about 0.
    found, reach = results["calibration/inputs"], np.degrees(1.96 * 0.05)
    assert (found["low"].item(), found["high"].item()) == pytest.approx((-reach, reach), abs=1)
    assert not summary(results, "calibration").warnings


@pytest.mark.slow
def test_a_table_and_a_sample_may_give_an_input_across_its_ends(tmp_path):
    a = np.linspace(-30, 30, 25)
    rows = "a,y\n" + "".join(f"{each % 360},{np.sin(np.radians(each))}\n" for each in a)
    text = """
        inputs: {a: {empirical: {file: runs.csv, column: a}, period: 360}}
        simulator: {table: runs.csv}
        outputs: {y: {}}
        only: [uncertainty]
    """
    results = finish(tmp_path, text, runs_csv=rows)

    assert not doubts(results, "uncertainty")
    assert results["uncertainty/y"]["sd"] == pytest.approx(np.sin(np.radians(a)).std(), rel=0.1)
