"""Calibration from a study file, against closed forms and known truths."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from intervals import assert_calibrated
from scipy import stats
from studies import finish, report, summary, update, write_study

from uqcore import load_study
from uqcore.errors import InputError
from uqcore.study.exchange.predicting import predict_table

QUICK = """
validation: false
uncertainty: false
sensitivity: false
emulator: {pool: single, kernel: gaussian, mean: linear}
simulator: {python: "model.py:f"}
observations: {file: seen.csv%s}
"""
LINE = "def f(a, b, x): return {'y': a + b * x}"
LINE_INPUTS = """
inputs:
  a: {normal: {mean: 0, sd: 1}}
  b: {normal: {mean: 1, sd: 0.5}}
  x: {uniform: [0, 3], control: true}
outputs: {y: {}}
"""


def calibrate(folder, text, model, seen, observations=""):
    text += QUICK % (observations and f", {observations}")
    return finish(folder, text, model_py=model, seen_csv=pd.DataFrame(seen).to_csv(index=False))


def draws(results, *names):
    return np.column_stack([results["calibration/posterior"][n].values.ravel() for n in names])


def said(results):
    found = summary(results, "calibration")
    return " ".join([*found.findings, *found.warnings, *found.doubts])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bump", "words"), [(0, "no clear error"), (1, "its discrepancy, has an sd")]
)
def test_a_discrepancy_is_only_claimed_where_the_observations_show_one(tmp_path, bump, words):
    x = np.linspace(0, 3, 20)
    y = 0.5 + 1.3 * x + bump * np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.1, 20)

    assert words in said(calibrate(tmp_path, LINE_INPUTS, LINE, {"x": x, "y": y}, "sd: {y: 0.1}"))


def matern(a, b, length):
    r = np.sqrt(5) * np.abs(a[:, None] - b) / length
    return (1 + r + r * r / 3) * np.exp(-r)


@pytest.mark.parametrize("kind", ["none", "gp", "ar1"])
def test_a_linear_gaussian_calibration_matches_its_closed_form(tmp_path, kind):
    rng = np.random.default_rng(0)
    x, new = np.repeat([0.2, 0.5, 1.0, 1.4, 2.0], 2), np.array([1.0, 2.9])
    sd, everywhere = rng.uniform(0.1, 0.3, 10), np.append(x, new)
    y = 0.5 + 1.3 * x + sd * rng.normal(size=10)
    kernels = {
        "none": 0,
        "gp": matern(everywhere, everywhere, 0.8),
        "ar1": np.exp(-np.abs(everywhere[:, None] - everywhere) / 0.8),
    }
    priors = "" if kind == "none" else ", priors: {y: {sd: 0.3, length: {x: 0.8}}}"
    text = f"{LINE_INPUTS}correlations: [[a, b, 0.6]]\ncalibration: {{discrepancy: {kind}{priors}}}"

    results = calibrate(
        tmp_path, text, LINE, {"x": x, "y": y + 7, "e": sd}, "sd: {y: e}, bias: {y: 7}"
    )

    prior, h = (
        results.study.problem.space.correlation[:2, :2] * np.outer([1, 0.5], [1, 0.5]),
        np.c_[np.ones(12), everywhere],
    )
    real = h @ prior @ h.T + 0.09 * kernels[kind]
    cross = np.vstack([prior @ h[:10].T, real[10:, :10]])
    gain = np.linalg.solve(real[:10, :10] + np.diag(sd**2), cross.T).T
    mean = np.r_[0, 1, new] + gain @ (y - x)
    spread = np.sqrt(np.r_[np.diag(prior), np.diag(real)[10:]] - (gain * cross).sum(1))
    (tmp_path / "new.csv").write_text("x\n1.0\n2.9\n")
    table, theta = (
        predict_table(results.study, tmp_path / "new.csv", real=True),
        draws(results, "a", "b"),
    )
    # With 1,000 effective draws or more, these are 4 standard errors.
    assert np.abs((np.r_[theta.mean(0), table["y_mean"]] - mean) / spread).max() < 0.13
    assert np.r_[theta.std(0), table["y_sd"]] == pytest.approx(spread, rel=0.09)
    assert (table["y_high"] - table["y_low"]).values == pytest.approx(3.92 * spread[2:], rel=0.12)
    assert set(results["calibration/posterior"].data_vars) == {"a", "b"}
    assert results["calibration/posterior"]["a"].dims == ("chain", "draw")
    assert not summary(results, "calibration").doubts


CURVE = "import math\ndef f(t): return {'y': t + 0.1 * math.sin(8 * t)}"
CURVE_STUDY = """
inputs: {t: {uniform: [0, 2]}}
simulator: {python: "model.py:f"}
outputs: {y: {}}
observations: {file: seen.csv, sd: {y: 0.001}}
calibration: {discrepancy: none}
uncertainty: false
sensitivity: false
"""


@pytest.mark.slow
def test_few_runs_give_a_wider_posterior_than_many_and_refinement_narrows_it(tmp_path):
    truth = 0.72
    files = {"model_py": CURVE, "seen_csv": f"y\n{truth + 0.1 * np.sin(8 * truth)}\n"}
    cases = {
        "few": "design: {size: 6}\nvalidation: false",
        "many": "design: {size: 60}\nvalidation: false",
        "refined": "design: {size: 5}\nvalidation: {size: 3}\nrefine: {target: 0.9, batch: 2}",
    }

    found = {
        case: finish(tmp_path / case, CURVE_STUDY + text, **files) for case, text in cases.items()
    }

    few, many, refined = (draws(results, "t") for results in found.values())

    assert few.std() > 10 * many.std()
    assert np.quantile(few, 0.005) < truth < np.quantile(few, 0.995)
    assert abs(many.mean() - truth) < many.std()
    assert "emulator's error widens" in said(found["few"])
    assert "emulator's error widens" not in said(found["many"]) + said(found["refined"])
    assert refined.std() == pytest.approx(many.std(), rel=0.2)
    runs = found["refined"]["runs"]
    added = runs["t"].values[runs["run_stage"].values == "calibration"]
    assert 0 < len(added) < 12
    assert np.median(np.abs(added - truth)) < 0.2


@pytest.mark.parametrize(("kind", "sd"), [("gp", ""), ("none", "sd: {far: 0.1}")])
def test_an_observation_out_of_reach_is_named(tmp_path, kind, sd):
    text = (
        f"inputs: {{t: {{uniform: [0, 1]}}}}\noutputs: {{near: {{}}, far: {{}}}}\ncalibration: "
        f"{{discrepancy: {kind}, ess: 200, max_evaluations: 30000}}"
    )
    model = "def f(t): return {'near': t, 'far': t * t}"

    results = calibrate(tmp_path, text, model, {"near": [0.5], "far": [100]}, sd)

    doubts = [doubt for doubt in summary(results, "calibration").doubts if "cannot reach" in doubt]
    assert len(doubts) == 1
    assert "far" in doubts[0]


def test_the_report_names_modes_blind_inputs_and_bounds(tmp_path):
    text = """
inputs: {sign: {uniform: [-1, 1]}, idle: {uniform: [0, 1]}, edge: {uniform: [0, 1]}}
outputs: {square: {}, plain: {}}
calibration: {discrepancy: none}
"""
    model = "def f(sign, idle, edge): return {'square': sign**2, 'plain': edge}"

    results = calibrate(
        tmp_path, text, model, {"square": [0.5], "plain": [1.02]}, "sd: {square: 0.02, plain: 0.03}"
    )

    assert (draws(results, "sign") > 0).mean() == pytest.approx(0.5, abs=0.06)
    assert "posterior of sign has separate peaks" in said(results)
    assert "what was known of idle." in said(results)
    assert "push edge against the upper end" in said(results)
    assert "push sign" not in said(results)
    assert "Prior and posterior" in report(results)


def test_whole_and_categorical_inputs_get_their_exact_probabilities(tmp_path):
    text = """
inputs:
  n: {integer: [1, 4]}
  metal: {categorical: [tin, lead]}
  rig: {categorical: [old, new], control: true}
outputs: {y: {}}
calibration: {discrepancy: none}
"""
    model = "def f(n, metal, rig): return {'y': n + 0.6 * (metal == 'lead') + 3 * (rig == 'new')}"

    results = calibrate(
        tmp_path, text, model, {"rig": ["old", "new"], "y": [2.3, 5.6]}, "sd: {y: 0.5}"
    )

    exact = stats.norm.pdf(np.arange(1, 5)[:, None] + [0, 0.6], 2.45, 0.5 / np.sqrt(2))
    counts = np.histogram2d(*draws(results, "n", "metal").T, [np.arange(0.5, 5), [-0.5, 0.5, 1.5]])[
        0
    ]
    assert counts / counts.sum() == pytest.approx(exact / exact.sum(), abs=0.04)
    assert "metal = lead (probability" in said(results)


DECAY = """
import numpy as np
def f(rate, size):
    return {'level': size * np.exp(-rate * np.arange(0, 10.1, 0.5)), 'half': 0.7 / rate}
"""
DECAY_STUDY = """
inputs: {rate: {uniform: [0.2, 0.8]}, size: {uniform: [1, 3]}}
outputs: {level: {coords: {time: {start: 0, stop: 10, step: 0.5}}}, half: {}}
design: {size: 30}
"""


def decay(time, rng, sd=0.01):
    return 2 * np.exp(-0.5 * time) + sd * rng.normal(size=len(time))


@pytest.mark.slow
def test_a_series_is_calibrated_between_its_grid_points_with_an_unknown_error(tmp_path):
    rng = np.random.default_rng(1)
    time = rng.uniform(0, 10, 500)

    results = calibrate(
        tmp_path,
        DECAY_STUDY + "calibration: {discrepancy: none}",
        DECAY,
        {"time": time, "level": decay(time, rng, 0.05)},
    )

    theta = draws(results, "rate", "size")
    assert (np.abs(theta.mean(0) - [0.5, 2]) < 3.5 * theta.std(0)).all()
    assert theta.std(0).max() < 0.02
    assert float(results["calibration/outputs/level"]["noise_sd"].mean()) == pytest.approx(
        0.05, rel=0.1
    )
    assert not summary(results, "calibration").doubts
    (tmp_path / "one.csv").write_text("label\n1\n")
    with pytest.warns(UserWarning, match="half was not observed"):
        table = predict_table(results.study, tmp_path / "one.csv", real=True)
    assert table["level_mean"].values == pytest.approx(
        2 * np.exp(-0.5 * table["time"].values), abs=0.04
    )
    assert table["half_mean"].values == pytest.approx(1.4, abs=0.05)


@pytest.mark.slow
def test_an_ignored_discrepancy_is_doubted_and_an_allowed_one_is_found(tmp_path):
    time = np.linspace(0, 10, 80)
    wave = 0.1 * np.sin(1.5 * time)
    seen = {"time": time, "level": decay(time, np.random.default_rng(2)) + wave}

    ignored = calibrate(tmp_path, DECAY_STUDY + "calibration: {discrepancy: none}", DECAY, seen)
    assert "missed in the same direction" in " ".join(summary(ignored, "calibration").doubts)

    allowed = calibrate(
        tmp_path, DECAY_STUDY + "calibration: {discrepancy: {level: gp}}", DECAY, seen
    )
    theta, fit = draws(allowed, "rate", "size"), allowed["calibration/outputs/level"]
    mean, sd = fit["at_sites"].sel(quantity="discrepancy", statistic=["mean", "sd"]).values
    assert not summary(allowed, "calibration").doubts
    assert (np.abs(theta.mean(0) - [0.5, 2]) < 3 * theta.std(0)).all()
    assert (abs(mean - wave) < 4 * sd).all() and np.corrcoef(mean, wave)[0, 1] > 0.9
    assert "An error in the simulator can look like a change" in said(allowed)


@pytest.mark.slow
def test_the_real_systems_intervals_hold_95_times_in_100(tmp_path):
    """Each named well has a discrepancy of its own, so each is an independent experiment."""
    rng, wells = np.random.default_rng(4), [f"w{i}" for i in range(200)]
    real = 0.5 + 0.3 * rng.normal(size=200)
    text = f"""
        inputs: {{a: {{normal: {{mean: 0, sd: 1}}}}}}
        simulator: {{python: model.py:f}}
        outputs: {{y: {{coords: {{well: {wells}}}}}}}
        observations: {{file: seen.csv, sd: {{y: 0.2}}}}
        calibration: {{ess: 200, particles: 200}}
        sensitivity: false
    """
    seen = pd.DataFrame({"well": wells, "y": real + 0.2 * rng.normal(size=200)})

    results = finish(
        tmp_path,
        text,
        model_py="def f(a): return {'y': [a] * 200}",
        seen_csv=seen.to_csv(index=False),
    )

    band = results["calibration/outputs/y"]["at_sites"].sel(quantity="real")
    assert_calibrated(*band.sel(statistic=["mean", "low", "high"]).values, real)
    forecast = results["uncertainty/y"]
    assert_calibrated(*(forecast[n].values for n in ("mean", "range_low", "range_high")), real)


@pytest.mark.slow
def test_the_runs_noise_is_taken_where_the_posterior_lies(tmp_path):
    """The noise's sd is 0.006 at one value and 0.047 at the other, and 0.03 on average."""
    rng = np.random.default_rng(0)
    t = rng.random(300)
    runs = pd.DataFrame({"t": t, "y": t + 0.004 * np.exp(2.9 * t) * rng.normal(size=300)})
    text = """
        inputs: {t: {uniform: [0, 1]}}
        simulator: {table: runs.csv}
        outputs: {y: {}}
        observations: {file: seen.csv, sd: {y: 0.001}}
        calibration: {discrepancy: none}
        only: [calibration]
    """

    for seen in (0.15, 0.85):
        results = finish(tmp_path, text, runs_csv=runs.to_csv(index=False), seen_csv=f"y\n{seen}\n")

        # About 75 runs show the noise near either value, which gives its sd to 8%.
        assert draws(results, "t").std() == pytest.approx(0.004 * np.exp(2.9 * seen), rel=0.3)


NOTCHED = """
    inputs: {t: {uniform: [0, 1]}}
    simulator: {python: model.py:f}
    outputs: {y: {coords: {i: [1, 2]}}}
    observations: {file: seen.csv, sd: {y: 0.002}}
    calibration: {discrepancy: none, ess: 200, particles: 200}
    only: [validation, calibration]
"""
NOTCH = "def f(t): return {'y': [t, 2 * t + 0.3 * (abs(t - 0.613) < %s)]}"


@pytest.mark.slow
def test_fresh_runs_test_a_posterior_and_new_observations_that_move_it_are_doubted(tmp_path):
    results = finish(tmp_path, NOTCHED, model_py=NOTCH % 0, seen_csv="i,y\n2,1.226\n")

    runs = results["runs"]
    added = runs["t"].values[runs["run_stage"].values == "calibration"]
    assert added == pytest.approx([0.613] * 4, abs=0.004)
    assert "tested by 4 fresh runs" in summary(results, "calibration").assurances[0]
    assert not summary(results, "calibration").doubts

    for seen, has_moved in (("2,1.226\n1,0.614", False), ("2,0.4", True)):
        results = finish(tmp_path, NOTCHED, seen_csv=f"i,y\n{seen}\n")

        assert results["runs"].sizes["run"] == runs.sizes["run"]
        assert ("No run has checked" in said(results)) == has_moved


@pytest.mark.slow
def test_a_fault_of_the_emulator_that_only_the_posterior_touches_is_found(tmp_path):
    """The runs around it say that t = 0.613 gives 1.226, where the simulator gives 1.526."""
    results = finish(tmp_path, NOTCHED, model_py=NOTCH % 0.004, seen_csv="i,y\n2,1.226\n")

    stages, t = results["runs"]["run_stage"].values, results["runs"]["t"].values
    assert abs(t[stages != "calibration"] - 0.613).min() > 0.004
    assert (stages == "calibration").sum() > 4
    has_left = np.mean(abs(draws(results, "t") - 0.613) < 0.003) < 0.5
    assert has_left or "mispredicted" in said(results)


@pytest.mark.slow
def test_updates_are_kept_and_only_surprising_observations_raise_an_alert(tmp_path):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 3, 140)
    y = 0.5 + 1.3 * x + 0.1 * rng.normal(size=140) + 0.5 * (np.arange(140) >= 135)
    text, alerts = f"{LINE_INPUTS}calibration: {{discrepancy: none}}", []

    for count in (10, 135, 140):
        results = calibrate(
            tmp_path, text, LINE, {"x": x[:count][::-1], "y": y[:count][::-1]}, "sd: {y: 0.1}"
        )
        alerts.append([name for name, _ in summary(results, "calibration").alerts])
        if count == 135:
            assert results["calibration"].attrs["news"]["y"]["outside"] > 0
            assert results.computed == ["calibration"]

    assert alerts == [[], [], ["observations.outside-band"]]
    history = results["calibration/history"]
    assert history["observations"].values.tolist() == [10, 135, 140]
    widths = (history["high"] - history["low"]).sel(input="b").values
    assert widths[1] < widths[0] / 2
    assert "How the posterior has moved" in [
        f.title for f in summary(results, "calibration").figures
    ]


def test_chains_stopped_at_the_cap_are_doubted(tmp_path):
    text = f"{LINE_INPUTS}calibration: {{ess: 50000, max_evaluations: 1000}}"

    results = calibrate(tmp_path, text, LINE, {"x": [1, 2], "y": [2, 3]}, "sd: {y: 0.1}")

    assert "had not converged at the cap" in summary(results, "calibration").doubts[0]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("calibration: {discrepancy: {z: gp}}", "'z' is not an observed output"),
        ("calibration: {priors: {y: {length: {a: 1}}}}", "'a' is no control or coordinate"),
        ("calibration: {priors: {y: {sd: [0, 1]}}}", "low above 0"),
        ("calibration: {discrepancy: none, priors: {y: {sd: 1}}}", "y has none"),
        ("history_matching: {}", "error of the observations of y must be known"),
        ("bayes_factor: {}", "3 places or more"),
    ],
)
def test_what_cannot_work_is_refused_before_any_run(tmp_path, section, message):
    path = write_study(
        tmp_path, LINE_INPUTS + section + QUICK % "", model_py=LINE, seen_csv="x,y\n1,2\n2,3\n"
    )

    with pytest.raises(InputError, match=message):
        load_study(path)


@pytest.mark.slow
def test_fair_follows_the_mauna_loa_record(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "fair"
    files = {path.name: path.read_text() for path in example.glob("m*.*")}

    results = update(write_study(tmp_path, (example / "study.yaml").read_text(), **files))

    fit = results["calibration/outputs/co2"]
    low, high = fit["at_sites"].sel(quantity="real", statistic=["low", "high"]).values
    assert results["calibration"].attrs["rhat"] < 1.01
    assert (abs((low + high) / 2 - fit["site_value"]) < 4 * fit["site_sd"]).all()
    assert (high - low).max() < 1
    assert not results["calibration"].attrs["doubts"]


@pytest.mark.slow
def test_ranks_are_uniform_unless_a_discrepancy_is_ignored():
    ranks = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/inference/calibration.py"))[
        "ranks"
    ]

    allowed, ignored = ranks(25, [("ar1", "ar1"), ("gp", "none")])

    assert allowed > 1e-3 > ignored


def test_a_prediction_beyond_a_controls_range_is_warned_of(tmp_path):
    results = calibrate(tmp_path, LINE_INPUTS, LINE, {"x": [1, 2], "y": [1, 2]}, "sd: {y: 0.1}")
    (tmp_path / "new.csv").write_text("x\n1.5\n9\n")

    with pytest.warns(UserWarning, match="Point 2 lies outside the design"):
        predict_table(results.study, tmp_path / "new.csv", real=True)


@pytest.mark.parametrize(("seen", "failing"), [(0.3, False), (0.85, True)])
def test_an_answer_where_runs_fail_is_in_doubt(tmp_path, seen, failing):
    text = "inputs: {a: {uniform: [0, 1]}}\noutputs: {y: {}}\ncalibration: {discrepancy: none}\n"
    text += "history_matching: {waves: 0, samples: 200}"
    model = "def f(a):\n    assert a < 0.7\n    return {'y': a}"

    results = calibrate(tmp_path, text, model, {"y": [seen]}, "sd: {y: 0.02}")

    for stage in ("calibration", "history_matching"):
        found = summary(results, stage)
        assert ("would fail" in " ".join(found.doubts)) == failing
        assert "would fail" not in " ".join(found.warnings)
