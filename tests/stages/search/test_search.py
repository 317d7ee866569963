"""One search serves every question, in shared rounds or in a hurry."""

from collections import Counter

import numpy as np
import pytest
from driving import meanwhile, until
from scipy import stats
from studies import make_runs, summary, update, write_study

import uqcore
from uqcore import fit_emulator, load_study
from uqcore.analysis.adaptive.lookahead import Lookahead
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.search import belief
from uqcore.stages.search.question import Measure
from uqcore.study.outlook import outlook
from uqcore.study.steps.datasets import CIRCUMSTANCES
from uqcore.study.steps.planning import planned_points, waves_of

MODEL = """
import math, random, time
def f(a, b):
    with open("calls", "a") as calls:
        print(a, b, time.time(), file=calls)
    PAUSE
    return {"load": a + 0.2 * math.sin(b), "cost": (a - 0.5) ** 2 + (b + 0.3) ** 2}
"""
STUDY = """
inputs: {a: {normal: {mean: 0, sd: 1}}, b: {normal: {mean: 0, sd: 1}}}
simulator: {python: 'model.py:f', untracked: [calls, free]}
outputs: {load: {}, cost: {}}
emulator: {pool: quick}
reliability: {failure: {load: {above: 3}}}
"""
BOTH = STUDY + "optimise: {minimise: cost, tolerance: 0.01}\nonly: [optimise, reliability]\n"
TRUTH = stats.norm.expect(lambda b: stats.norm.sf(3 - 0.2 * np.sin(b)))


def model(pause="pass"):
    return MODEL.replace("PAUSE", pause)


def calls(folder):
    return [tuple(line.split()[:2]) for line in (folder / "calls").read_text().splitlines()]


def is_right(found):
    """Sampling alone errs by `sampling_error`, and passes four of that once in 16,000 times."""
    error = abs(found["probability"].item() / TRUTH - 1)
    return found.attrs["converged"] and error < 4 * found["sampling_error"].item() + 0.25 / 2


def test_a_lookahead_has_the_variance_that_the_runs_will_leave():
    """The truth is the conditional variance of a normal vector, from its inverse covariance."""
    runs = np.linspace(0, 1, 6)[:, None]
    emulator = fit_emulator(runs, np.sin(9 * runs[:, 0]), pool="single", rng=0)
    x, pending = np.array([[0.3], [0.52]]), np.array([[0.5], [0.9]])
    precision = np.linalg.inv(emulator.joint(np.vstack([x, pending]))[1])

    ahead = Lookahead(emulator, x, pending)

    np.testing.assert_allclose(ahead.covariance, np.linalg.inv(precision[:2, :2]), rtol=1e-3)
    assert ahead.variance[1] < ahead.variance_now[1] / 10


@pytest.mark.parametrize(
    ("now", "before", "settled"),
    [
        ((0.9, 5.0), (1.9, 5.5), True),
        ((1.1, 5.0), (0.1, 5.0), False),
        ((0.1, 5.0), (2.1, 5.0), False),
        ((0.1, 5.0), (0.1, 6.5), False),
    ],
)
def test_an_answer_settles_once_two_looks_agree(now, before, settled):
    now, before = (Measure(error, np.array([answer])) for error, answer in (now, before))

    assert now.is_settled(before) == settled


@pytest.mark.slow
def test_questions_share_their_rounds_whatever_the_workers(tmp_path):
    jittery = model("time.sleep(0.02 * random.random())")
    one, many = (
        update(write_study(tmp_path / str(workers), BOTH, model_py=jittery), workers)
        for workers in (1, 5)
    )

    assert one.runs.drop_vars(CIRCUMSTANCES).equals(many.runs.drop_vars(CIRCUMSTANCES))
    assert one.runs["run_number"].values.tolist() == list(range(1, one.runs.sizes["run"] + 1))
    waves = (waves_of(one.study, one.study.problem.stages[n]) for n in ("optimise", "reliability"))
    first, second = ({int(wave.notes["round"]) for wave in each.read()} for each in waves)
    assert {0, 1} <= first & second
    assert is_right(one["reliability"])
    assert one["optimise"]["location"].values == pytest.approx([0.5, -0.3], abs=0.05)
    held, predicted = one["reliability"].attrs["track_record"]["load"]
    assert stats.binom.cdf(held, predicted, 0.95) > 1e-3 < predicted
    assert "predicted before" in summary(one, "reliability").tables[-1].title
    assert update(one.study.path).computed == []
    assert len(calls(tmp_path / "1")) == one.runs.sizes["run"]


@pytest.mark.slow
def test_questions_about_one_output_share_its_emulator(tmp_path, monkeypatch):
    fitted, fit = Counter(), belief.fit_number

    def counted(ok, name, *more, **keywords):
        fitted[name, ok.size] += 1
        return fit(ok, name, *more, **keywords)

    monkeypatch.setattr(belief, "fit_number", counted)
    text = BOTH.replace("tolerance: 0.01", "subject_to: {load: {below: 0.2}}, budget: 7")
    study = load_study(write_study(tmp_path, text + "budget: 25", model_py=model()))
    make_runs(study)

    assert {count for (name, _), count in fitted.items() if name == "cost"} == {1}
    assert max(count for (name, _), count in fitted.items() if name == "load") <= 2  # or its asinh


@pytest.mark.slow
def test_a_calibration_that_two_questions_need_is_made_once_for_the_search(tmp_path, monkeypatch):
    made, compute = [], Calibration.compute
    monkeypatch.setattr(Calibration, "compute", lambda *given: made.append(1) or compute(*given))
    (tmp_path / "seen.csv").write_text("size,gauge\n0,-1\n")
    study = uqcore.Study(
        inputs={
            "size": {"uniform": [-3, 3], "control": True},
            "load": {"normal": {"mean": 0, "sd": 1}},
        },
        simulator=lambda size, load: {"gauge": load, "excess": load - size},
        outputs=["gauge", "excess"],
        observations={"file": tmp_path / "seen.csv", "sd": {"gauge": 0.5}},
        only=["optimise", "reliability"],
        calibration={"discrepancy": "none", "ess": 100},
        emulator={"pool": "single"},
        optimise={"maximise": "excess", "budget": 8},
        reliability={"failure": {"gauge": {"above": 1}}, "budget": 14},
        store=tmp_path / "study.uq",
    )

    runs = uqcore.run(study, report=False).runs

    assert {"optimise", "reliability"} <= set(runs["run_stage"].values)
    assert len(made) == 2  # and once more from all the runs, for the results


@pytest.mark.slow
def test_in_a_hurry_one_slow_run_holds_up_no_other(tmp_path):
    """The first run is held until more have started than a first round has, and is then kept."""
    held = "while len(open('calls').readline().split()) and open('calls').readline()"
    held += ".startswith(f'{a} {b}') and not __import__('os').path.exists('free'): time.sleep(0.05)"
    text = STUDY + "only: [reliability]\nhurry: true"
    path = write_study(tmp_path, text, model_py=model(held))

    running = meanwhile(update, path, 3)
    try:
        until(
            lambda: running.done() or ((tmp_path / "calls").exists() and len(calls(tmp_path)) > 13)
        )
        assert not running.done(), running.result()
    finally:
        (tmp_path / "free").touch()
    results = running.result(300)

    runs = results.runs
    assert len(set(calls(tmp_path))) == len(calls(tmp_path)) == runs.sizes["run"] < 60
    assert set(runs["run_status"].values) == {"ok"}
    assert [point.key for point in planned_points(results.study)] == list(runs["run_key"].values)
    assert is_right(results["reliability"])
    assert update(path).computed == []


@pytest.mark.slow
def test_in_a_hurry_quick_runs_do_not_bias_the_answer(tmp_path):
    """The runs that fail the design are the slow ones, so the first answers come without them."""
    slow = model("time.sleep(3 if a + 0.2 * math.sin(b) > 3 else 0.05)")

    results = update(write_study(tmp_path, BOTH + "hurry: true", model_py=slow), workers=8)

    assert is_right(results["reliability"])
    assert len(calls(tmp_path)) == results.runs.sizes["run"]


def test_a_hurry_keeps_to_the_budget(tmp_path):
    text = BOTH.replace("0.01", "0") + "hurry: true\nbudget: 23"

    assert update(write_study(tmp_path, text, model_py=model()), workers=40).runs.sizes["run"] == 23
    assert len(calls(tmp_path)) == 23


def test_the_outlook_shares_rounds_and_gives_a_hurry_more_runs_in_less_time(tmp_path):
    def of(text):
        more = "\ncluster: {workers: 16}"
        return outlook(load_study(write_study(tmp_path, text + more, model_py=model())))

    alone, both = of(STUDY + "only: [reliability]"), of(BOTH)

    assert both.runs > alone.runs
    assert both.rounds < 2 * alone.rounds
    assert both.hurried_runs > both.runs
    assert both.hurried_rounds < both.rounds
    assert of(BOTH + "budget: 20").hurried_runs == 20
    assert of(STUDY + "only: [uncertainty]\ntails: false") is None


def test_first_runs_that_round_to_the_same_value_do_not_end_a_search(tmp_path):
    """Of 0 to 30, the values 29 and 30 fail."""
    text = STUDY.replace("a: {normal: {mean: 0, sd: 1}}", "a: {integer: [0, 30]}")
    text = text.replace("b: {normal: {mean: 0, sd: 1}}", "b: {fixed: 1}").replace("3}}}", "28.5}}}")

    found = update(write_study(tmp_path, text + "only: [reliability]", model_py=model()))

    assert found["reliability"].attrs["converged"]
    assert found["reliability"]["probability"] == pytest.approx(2 / 31, rel=0.1)


def test_the_advice_names_the_budget_that_binds(tmp_path):
    text = STUDY + "only: [reliability]\nbudget: 8"

    results = update(write_study(tmp_path, text, model_py=model()))

    assert "Raise the study's `budget`" in " ".join(summary(results, "reliability").doubts)


@pytest.mark.slow
def test_a_search_goes_on_when_the_observations_error_is_edited(tmp_path):
    (tmp_path / "seen.csv").write_text("load\n0\n")
    text = STUDY + "only: [reliability]\ncalibration: {discrepancy: none}\n"
    text += "observations: {file: seen.csv, sd: {load: SD}}"
    update(write_study(tmp_path, text.replace("SD", "0.3"), model_py=model()))

    found = update(write_study(tmp_path, text.replace("SD", "30"), model_py=model()))["reliability"]

    assert found.attrs["converged"]
    assert abs(stats.norm.isf(TRUTH) - found["index"]) < 4 * 0.075  # that of 1,000 effective draws


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "more"),
    [
        ("reliability", "only: [reliability]\nreliability: {failure: {y: {above: 3}}}"),
        ("tails", "sensitivity: false"),
        ("optimise", "only: [optimise]\noptimise: {minimise: y}"),
        ("calibration", "observations: {file: seen.csv, sd: {y: 0.1}}"),
    ],
)
def test_runs_whose_inputs_a_template_rounds_still_test_the_answer(tmp_path, stage, more):
    text = """
inputs: {a: {normal: {mean: 0, sd: 1}}, b: {uniform: [-1, 1]}}
simulator: {command: 'awk -f deck', templates: {deck: deck.j2}}
outputs: {y: {from: stdout, pattern: '(\\S+)'}}
"""
    deck = (
        """BEGIN { a = {{ '%.4f' % a }}; printf "%.9f\\n", a + a * a / 5 + ({{ '%.4f' % b }})^2 }"""
    )

    results = update(write_study(tmp_path, text + more, deck_j2=deck, seen_csv="y\n0.7"))

    assert (results.runs["a"] == results.runs["a"].round(4)).all()
    assert "tested by" in " ".join(summary(results, stage).assurances)
    problem = results.study.problem
    assert np.sum(results.runs["run_stage"] == stage) < problem.stages[stage].most_runs(problem)
