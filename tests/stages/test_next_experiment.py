"""Which measurement is worth making, from the study file, against linear Gaussian models."""

import numpy as np
import pytest
from scipy import stats
from studies import finish, report, summary, update, write_study

from uqcore import load_study
from uqcore.errors import InputError, UqflowError
from uqcore.inference.calibration.discrepancy import between
from uqcore.study.readiness import obstacles

LINE = """
inputs:
  a: {normal: {mean: 10, sd: 1}, unit: mm}
  b: {normal: {mean: 0, sd: 1}}
  x: {uniform: [0, 4], control: true}
simulator: {python: model.py:f}
outputs: {y: {unit: mm}, w: {}}
only: [next_experiment]
"""
MODEL = "def f(a, b, x): return {'y': a + b * x, 'w': b}"
ASK = "next_experiment: {candidates: next.csv, target: y, at: {x: 4}%s}\n"
NEXT = "x,output,sd\n0,y,0.1\n1,y,0.5\n3,y,0.5\n2,w,0.1\n"
ROWS = [(0, 0.1), (1, 0.5), (3, 0.5), (None, 0.1)]
SEEN = "x,y\n0,10.4\n1,10.9\n"
FAR_APART = "x,y\n0,10.4\n4,12\n"
DATA = "observations: {file: seen.csv, sd: {y: 0.3}}\n"
ENSEMBLE = "calibration: {method: ensemble, discrepancy: none, budget: 180}\n"
KNOWN = "priors: {y: {sd: 0.5, length: {x: 2}}}"
# Of an sd from 1,000 effective draws, four standard errors: a false alarm has the chance 6e-5.
SAMPLING = 4 / np.sqrt(2 * 1000)


def exact(readings, discrepancy=0.0):
    """Return the sd of y at 4, after readings (x, sd) of y, or of w where x is None."""
    is_y = np.array([x is not None for x, _ in readings] + [True])
    x = np.array([x or 0 for x, _ in readings] + [4.0])
    slopes = np.column_stack([is_y, np.where(is_y, x, 1)])
    r = np.sqrt(5) * abs(x[:, None] - x) / 2
    covariance = discrepancy**2 * (1 + r + r**2 / 3) * np.exp(-r) * np.outer(is_y, is_y)
    covariance += slopes @ slopes.T + np.diag([sd**2 for _, sd in readings] + [0])
    return np.linalg.inv(covariance)[-1, -1] ** -0.5


def first_specimens_gain():
    """Return Var E(c | c + τη), for a centre c ~ N(0, ½) and a half-t spread of mean square ½."""
    spread = stats.t(3).ppf(np.linspace(0.5, 1, 2001)[1::2])[:, None] / np.sqrt(6)
    y, variance = np.linspace(-30, 30, 1201), 0.5 + spread**2
    density = stats.norm.pdf(y, scale=np.sqrt(variance))
    return np.trapezoid((density * y / 2 / variance).mean(0) ** 2 / density.mean(0), y)


def files(text, candidates=NEXT):
    return {"text": text, "model_py": MODEL, "next_csv": candidates, "seen_csv": SEEN}


def plan_of(folder, text, candidates):
    return load_study(write_study(folder, **files(text, candidates))).problem.plan


def test_before_any_data_it_has_the_closed_form_and_needs_no_run(tmp_path):
    first = finish(tmp_path, **files(LINE.replace("[next_experiment]", "[emulator]")))
    runs = first.runs.sizes["run"]

    results = finish(tmp_path, **files(LINE + ASK % ", choose: 2"))

    found = results["next_experiment"]
    assert results.runs.sizes["run"] == runs
    assert found["sd_now"] == pytest.approx(exact([]), rel=SAMPLING)
    assert found["sd_after"].values == pytest.approx([exact([r]) for r in ROWS], rel=SAMPLING)
    assert sorted(found["chosen"].values) == [0, 3]  # neither is the best alone
    assert found["sd_chosen"][-1] == pytest.approx(exact(ROWS[::3]), rel=SAMPLING)
    assert not found.attrs["doubts"]
    assert "taken to be exact for y and w" in found.attrs["warnings"][0]

    (tmp_path / "next.csv").write_text(NEXT + "4,y,0.01\n")
    assert 4 in update(tmp_path / "study.yaml")["next_experiment"]["chosen"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["emulator", "ensemble"])
def test_after_a_calibration_it_counts_the_discrepancy_and_values_the_data(tmp_path, method):
    section = f"calibration: {{method: {method}, {KNOWN}}}\n"
    more = ", discrepancy: {w: {sd: 1e-6}}"
    results = finish(tmp_path, **files(LINE + DATA + section + ASK % more))

    found, seen = results["next_experiment"], [(0, 0.3), (1, 0.3)]
    truth = [exact([*seen, row], 0.5) for row in ROWS]
    assert found["sd_now"] == pytest.approx(exact(seen, 0.5), rel=SAMPLING)
    assert found["sd_after"].values == pytest.approx(truth, rel=SAMPLING)
    assert found["chosen"].values.tolist() == [np.argmin(truth)]
    assert found["sd_after"][3] != pytest.approx(exact([*seen, ROWS[3]]), rel=2 * SAMPLING)
    worth = results["next_experiment/observations"]
    assert worth["group"].values.tolist() == ["y at x 0", "y at x 1"]
    each = [exact([row], 0.5) for row in seen]
    assert worth["sd_alone"].values == pytest.approx(each, rel=SAMPLING)
    assert worth["sd_without"].values == pytest.approx(each[::-1], rel=SAMPLING)
    assert not found.attrs["doubts"]
    assert "What each measurement would gain" in report(results)


@pytest.mark.slow
def test_a_measurement_that_only_a_perfect_model_could_use_is_not_chosen(tmp_path):
    ask = LINE + "next_experiment: {candidates: next.csv, target: b%s}\n"
    candidates = "x,output,sd\n2,w,0.01\n4,y,0.2\n"

    perfect = finish(tmp_path, **files(ask % "", candidates))["next_experiment"].load()
    wrong = finish(tmp_path, **files(ask % ", discrepancy: {w: {sd: 1}}", candidates))

    assert (perfect["chosen"].item(), wrong["next_experiment"]["chosen"].item()) == (0, 1)
    assert wrong["next_experiment"]["sd_after"][0] == pytest.approx(0.5**0.5, rel=SAMPLING)


@pytest.mark.slow
def test_the_emulators_error_counts_and_its_doubts_travel(tmp_path):
    """With 12 runs, w's ripple is the emulator's error, which hides a as noise would."""
    model = "from math import sin\ndef f(a, b, x): return {'y': a, 'w': a + 3 * sin(90 * b)}"
    ask = "design: {size: 12}\nnext_experiment: {candidates: next.csv, target: a}\n"
    given = files(LINE + ask, "x,output,sd\n2,w,0.001\n2,y,0.3\n") | {"model_py": model}

    results = finish(tmp_path, **given)

    found = results["next_experiment"]
    assert found["chosen"].item() == 1
    assert found["sd_after"][0] > 0.6  # the ripple has the variance 4.5, so the truth is 0.9
    assert set(results["emulator"].attrs["doubts"]) <= set(found.attrs["doubts"])


@pytest.mark.slow
def test_with_no_file_it_searches_the_controls(tmp_path):
    ask = "next_experiment: {target: b, sd: {y: 0.1}, choose: 2}\n"

    results = finish(tmp_path, **files(LINE + ask))

    at = results["next_experiment/readings"]["at"].sel(axis="x").values
    assert sorted(at[results["next_experiment"]["chosen"]]) == pytest.approx([0, 4], abs=0.11)
    assert "y at x " in summary(results, "next_experiment").findings[0]


@pytest.mark.slow
def test_a_small_ensemble_is_doubted(tmp_path):
    text = LINE + DATA + "calibration: {method: ensemble, budget: 80}\n" + ASK % ""

    doubts = finish(tmp_path, **files(text))["next_experiment"].attrs["doubts"]

    assert any("members test how the candidates bear on y" in doubt for doubt in doubts)


@pytest.mark.slow
def test_an_ensemble_tells_near_settings_apart(tmp_path):
    """Only y in 2021 was read, so y in 2022 keeps all of b's variance. w is the same in both."""
    text = LINE.replace("[0, 4]", "[2020, 2030]") + DATA + ENSEMBLE
    given = files(text + ASK.replace("x: 4", "x: 2022") % "", "x,output,sd\n2021,w,0.1\n")
    given["model_py"] = MODEL.replace("b * x", "b * (x - 2021)")

    found = finish(tmp_path, **given | {"seen_csv": "x,y\n2021,10.4\n"})["next_experiment"]

    known = 1 / (1 + 0.3**-2)
    assert found["sd_now"] == pytest.approx(np.sqrt(known + 1), rel=SAMPLING)
    assert found["sd_after"][0] == pytest.approx(np.sqrt(known + 1 / 101), rel=SAMPLING)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_after_an_ensemble_a_default_discrepancy_is_a_tenth_of_the_priors_spread(tmp_path):
    """The data give b an sd of 0.1, and so does w's discrepancy. y has no spread at 3."""
    text = LINE + "observations: {file: seen.csv, sd: {y: 0.1}}\n"
    text += ENSEMBLE.replace("discrepancy: none", "priors: {y: {sd: 1e-6}}")
    text += "next_experiment: {candidates: next.csv, target: b}\n"
    given = files(text, "x,output,sd\n3,w,0.001\n3,y,1\n") | {"seen_csv": "x,y\n2,0.4\n"}
    given["model_py"] = "def f(a, b, x): return {'y': b * (3 - x), 'w': b}"

    found = finish(tmp_path, **given)["next_experiment"]

    assert found["sd_after"][0] == pytest.approx(201**-0.5, rel=SAMPLING)


def sd_under_the_default_discrepancy():
    """Return the sd of y at 1 after `FAR_APART`, by quadrature over the discrepancy's priors."""
    size, x = np.geomspace(1e-4, 1e4, 400)[:, None, None, None], np.array([0, 4, 1])
    lengths = between(4 / 20, 2 * 4).ppf(np.linspace(0, 1, 81)[1::2])[:, None, None]
    r = np.sqrt(5) * abs(x[:, None] - x) / lengths
    joint = size**2 * (1 + r + r**2 / 3) * np.exp(-r) + 1 + np.outer(x, x)
    seen, cross, misses = joint[..., :2, :2] + 0.05**2 * np.eye(2), joint[..., 2, :2], [0.4, 2]
    inverse = np.linalg.inv(seen)
    weights = np.exp(-(inverse @ misses @ misses + np.linalg.slogdet(seen)[1]) / 2)
    weights *= (size * stats.halfcauchy.pdf(size, scale=0.3))[..., 0, 0]
    gain = np.einsum("...ij,...j->...i", inverse, cross)
    mean, variance = gain @ misses, joint[..., 2, 2] - (gain * cross).sum(-1)
    first, second = (np.average(each, weights=weights) for each in (mean, variance + mean**2))
    return np.sqrt(second - first**2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ensemble", "emulator"])
def test_an_sd_counts_the_large_discrepancy_that_two_readings_allow(tmp_path, method):
    """Plain draws gave a third too little. Seeds differ by 5%, in their default priors too."""
    text = LINE + DATA.replace("0.3", "0.05") + ASK.replace("x: 4", "x: 1") % ""
    text += f"seed: 2\ncalibration: {{method: {method}}}\n"
    given = files(text, "x,output,sd\n1,y,0.1\n") | {"seen_csv": FAR_APART}

    found = finish(tmp_path, **given)["next_experiment"]

    assert found["sd_now"] == pytest.approx(sd_under_the_default_discrepancy(), rel=0.15)
    assert found["sd_after"][0] < 0.1 and not found.attrs["doubts"]
    assert any("leave the size of the errors open" in each for each in found.attrs["warnings"])


@pytest.mark.slow
def test_after_an_ensemble_many_readings_of_another_output_count_too(tmp_path):
    """Those of w fix b at 0.4, so y at 4 is as uncertain as if it had no slope."""
    text = LINE + "observations: {file: seen.csv, sd: {y: 0.3, w: 0.01}}\n" + ASK % ""
    priors = "{y: {sd: [0.49, 0.51], length: {x: 2}}, w: {sd: 1e-6}}"
    text += f"calibration: {{method: ensemble, priors: {priors}}}\n"
    seen = "x,y,w\n0,10.4,0.4\n1,10.9,0.4\n" + "".join(f"{k / 10},,0.4\n" for k in range(1, 10))

    found = finish(tmp_path, **files(text) | {"seen_csv": seen})["next_experiment"]

    truth = exact([(0, 0.3), (1, 0.3), (None, 0.003)], 0.5)
    assert found.attrs["tail_counted"] and found["sd_now"] == pytest.approx(truth, rel=SAMPLING)


@pytest.mark.slow
def test_with_one_reading_the_sd_has_no_bound_and_is_in_doubt(tmp_path):
    text = LINE + DATA.replace("0.3", "0.05") + ASK.replace("x: 4", "x: 1") % ""
    given = files(text + "calibration: {}\n") | {"seen_csv": "x,y\n0,10.4\n"}
    given["model_py"] = MODEL.replace("a + b * x", "a")

    found = finish(tmp_path, **given)["next_experiment"]

    assert any("`calibration.priors`" in doubt for doubt in found.attrs["doubts"])


@pytest.mark.slow
def test_check_says_when_a_spent_budget_leaves_it_no_runs(tmp_path):
    text = LINE + DATA + "budget: 200\ncalibration: {method: ensemble}\n"
    finish(tmp_path, **files(text.replace("[next_experiment]", "[calibration]")))

    path = write_study(tmp_path, text + ASK % "")

    assert "asks for 150 runs, and the `budget` has 0 left" in obstacles(load_study(path))[0]
    with pytest.raises(UqflowError, match=r"has 0\. Raise the study's `budget`"):
        update(path)
    write_study(tmp_path, text.replace("200", "350") + ASK % "")
    assert not obstacles(load_study(path))
    assert update(path).runs.sizes["run"] == 350


@pytest.mark.slow
def test_the_advice_leaves_out_what_would_add_nothing(tmp_path):
    ask = "next_experiment: {candidates: next.csv, target: b, choose: 2}\n"

    results = finish(tmp_path, **files(LINE + ask, "x,output,sd\n0,y,0.1\n2,w,0.1\n"))

    assert list(summary(results, "next_experiment").advice) == ["Measure row 3 (w at x 2)."]


@pytest.mark.slow
@pytest.mark.parametrize("count", [0, 3])
def test_further_specimens_teach_the_population_but_not_its_scatter(tmp_path, count):
    """Only a differs by specimen. Two readings of one tell no more than one does, but of two do."""
    text = LINE.replace("unit: mm}\n  b", "unit: mm, per: specimen}\n  b")
    text += "next_experiment: {candidates: next.csv, target: y, at: {x: 0}, choose: 2}\n"
    text += (DATA + "calibration: {discrepancy: none}\n") * bool(count)
    given = files(text, "experiment,x,output,sd\nA,0,y,0.01\nB,0,y,0.01\nB,0,y,0.01\nC,1,w,0.01\n")
    given["seen_csv"] = "specimen,x,y\np,0,10.4\nq,0,9.5\nr,0,10.1\nr,1,10.3\n"

    results = finish(tmp_path, **given)

    found = results["next_experiment"]
    gains = (found["sd_now"] ** 2 - found["sd_after"] ** 2).values
    assert sorted(found["chosen"].values) == [0, 1]
    assert gains[1] == pytest.approx(gains[0], rel=SAMPLING)
    assert found["sd_chosen"][1] < found["sd_chosen"][0]
    assert found["sd_chosen"][1] > found.attrs["scatter"] > 0.3
    if count:
        new = results["calibration/new_specimen"]["a"]
        assert found["sd_now"] == pytest.approx(new.std().item(), rel=SAMPLING)
        worth = results["next_experiment/observations"]
        assert worth["group"].values.tolist()[1:] == ["specimen p", "specimen q", "specimen r"]
        assert (worth["sd_without"] > found["sd_now"]).all()
    else:
        assert found["sd_now"] == pytest.approx(1, rel=SAMPLING)
        assert found["sd_after"][0] == pytest.approx(
            np.sqrt(1 - first_specimens_gain()), rel=SAMPLING
        )


def test_candidates_are_read_as_observations_are(tmp_path):
    table = (
        "Planned tests\n\nExperiment;X;Output;SD;Cost (EUR)\n"
        "rig;0,5;Y;10%;7,5\nbench;1,5;w;;2\nRig;2;y;2% + 0,01;\nlab;4;y;0,25;1\n"
    )

    plan = plan_of(tmp_path, LINE + ASK % ", sd: {w: 5%}", table)

    assert (plan.names, plan.costs.tolist()) == (["rig", "bench", "lab"], [7.5, 2, 1])
    assert plan.cost_unit == "EUR"
    assert plan.candidate["y"].tolist() == [0, 0, 2]
    assert plan.rows["y"].controls.ravel().tolist() == [0.5, 2, 4]
    assert plan.rows["y"].relative.tolist() == [0.1, 0.02, 0]
    assert plan.rows["y"].sd.tolist() == [0, 0.01, 0.25]
    assert (plan.rows["w"].relative.item(), plan.rows["w"].sd.item()) == (0.05, 0)


@pytest.mark.parametrize(
    ("ask", "candidates", "reason"),
    [
        ("next_experiment: {}", NEXT, "name the `target`"),
        ("next_experiment: {target: x}", NEXT, "no output, nor an input that can be calibrated"),
        ("next_experiment: {target: y}", NEXT, "say at which x"),
        ("next_experiment: {target: y, at: {x: 9}}", NEXT, "next_experiment.at: x is 9"),
        ("next_experiment: {target: a, at: {x: 1}}", NEXT, "has no place"),
        ("next_experiment: {target: a}", NEXT, "list the `candidates`"),
        ("next_experiment: {target: a, sd: {y: relative}}", NEXT, "expected a number"),
        (ASK % ", choose: 5", NEXT, "only 4 candidates"),
        (ASK % ", discrepancy: {y: {sd: 1}}" + DATA, NEXT, "the calibration learns this"),
        (ASK % "", "x,output,sd\n5,y,1\n", "row 2: x is 5"),
        (ASK % "" + "constraints: [x > 0.5]", NEXT, "row 2: these controls break"),
        (ASK % "", "x,output,sd\n1,yy,1\n", "Did you mean 'y'"),
        (ASK % "", "x,output,sd\n1,y,0\n", "sd must be above 0"),
        (ASK % "", "x,output,sd\n1,y,900%\n", "row 2, column 'sd': expected up to 200%"),
        (ASK % "", "x,output\n1,y\n", "a reading of y has no sd"),
        (ASK % "", "output,sd\ny,1\n", "has no column 'x'"),
        (ASK % "", "x,output,sd,cost\n1,y,1,0\n", "cost must be above 0"),
        (ASK % "", "x,output,sd,costs\n1,y,1,3\n", "Did you mean 'cost'"),
        (ASK % "", "x,a,output,sd\n1,9,y,1\n", "column 'a' is no control"),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, ask, candidates, reason):
    with pytest.raises(InputError, match=reason):
        plan_of(tmp_path, LINE + ask, candidates)
