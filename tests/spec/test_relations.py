"""Formulas for inputs and outputs, and constraints between inputs."""

import numpy as np
import pytest
from scipy import stats
from studies import finish, report, write_study

import uqcore
from uqcore.designs import METHODS
from uqcore.errors import InputError
from uqcore.formulas import Formula
from uqcore.stages.averaging.scenarios import held
from uqcore.stages.design.stage import Design
from uqcore.stages.job import Wave
from uqcore.study.exchange.exporting import pending_points

# On the triangle a < b, a is Beta(1, 2) and b is Beta(2, 1), with covariance 1/36.
TRIANGLE = """
inputs:
  a: {uniform: [0, 1]}
  b: {uniform: [0, 1]}
  gap: {formula: b - a}
constraints: [a < b]
simulator: {python: "model.py:simulate"}
outputs: {y: {}}
"""
MODEL = """
def simulate(a, b, gap):
    assert gap > 0 and abs(b - a - gap) < 1e-12
    return {"y": a}
"""


def load(folder, text, model=MODEL):
    return uqcore.load_study(write_study(folder, text, model_py=model))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2 + `f'c` / 2", -1),
        ("max(v) - min(x, 1) * mean(v)", 2),
        ("sum(v * x) + v[-1]", 16),
        ("10 if kind == 'clay' and 1 < x <= 2 else 0", 10),
        ("sqrt(abs(-x)) * cos(pi) ** 2", 2**0.5),
    ],
)
def test_formulas(text, value):
    columns = {"x": [[2.0]], "f'c": [[6.0]], "v": [[0, np.nan, 2, 4]]}
    columns = {k: np.array(v) for k, v in columns.items()} | {"kind": np.array([["clay"]], object)}
    assert Formula(text)(columns).tolist() == [[pytest.approx(value)]]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("b - a}", "b - aa}", "inputs.gap.formula: 'aa' is not known here. Did you mean 'a'"),
        ("b - a}", "\"open('x', 'w')\"}", "there is no function 'open'"),
        ("b - a}", "a.real}", "is not arithmetic"),
        ("b - a}", "gap + 1}", "depends on itself"),
        ("b - a}", "log(a - 0.5)}", "not finite at a ="),
        ("b - a}", "9**9**9**9}", "not finite"),
        ("a < b", "a + b", "not a comparison"),
        ("a < b", "a + b == 1", "give one input a `formula`"),
        ("y: {}", "y: {}, z: {formula: y / w}", "outputs.z.formula: 'w' is not known"),
    ],
)
def test_mistakes_are_refused_before_any_run(tmp_path, old, new, said):
    with pytest.raises(InputError, match=said):
        load(tmp_path, TRIANGLE.replace(old, new))


def test_samples_follow_the_conditioned_distribution(tmp_path):
    space = load(tmp_path, TRIANGLE).problem.space
    x = space.sample(4000, rng=1)
    assert space.allows(x).all() and np.array_equal(x[:50], space.sample(50, rng=1))
    assert stats.kstest(x[:, 0], stats.beta(1, 2).cdf).pvalue > 1e-3
    assert stats.kstest(x[:, 0], "uniform").pvalue < 1e-3


def test_a_scenario_conditions_the_inputs_that_are_tied_to_its_control(tmp_path):
    text = TRIANGLE.replace("b: {", "b: {control: true, ") + "scenarios: {low: {b: 0.4}}"
    space = load(tmp_path, text).problem.space
    x = held(space, {"b": 0.4}, space.sample(2000, rng=0))
    assert stats.kstest(x[:, 0], stats.uniform(0, 0.4).cdf).pvalue > 1e-3


def test_a_formula_of_whole_numbers_is_whole(tmp_path):
    text = TRIANGLE.replace("a: {uniform: [0, 1]}", "a: {integer: [0, 1]}").replace(
        "b - a", "2*a+1"
    )
    assert repr(load(tmp_path, text).problem.space.columns(np.ones((1, 2)))["gap"]) == "[3]"


def test_no_stage_can_run_a_point_that_breaks_a_constraint(tmp_path, monkeypatch):
    monkeypatch.setattr(Design, "propose", lambda *_: Wave(np.array([[0.9, 0.1], [0.1, 0.9]])))
    points = pending_points(load(tmp_path, TRIANGLE + "only: [design]"))
    assert [point.inputs for point in points] == [{"a": 0.1, "b": 0.9, "gap": 0.8}]


def test_a_new_output_formula_costs_no_run(tmp_path):
    model = "def simulate(a, b, gap):\n    return {'y': [a, 2 * a, b]}"
    text = TRIANGLE.replace("y: {}", "y: {coords: {t: [1, 2, 3]}}") + "only: [design]"
    before = finish(tmp_path, text, model_py=model)["runs"].load()
    added = "outputs: {peak: {formula: max(scaled)}, scaled: {formula: y / gap}, "
    results = finish(tmp_path, text.replace("outputs: {", added))
    runs = results["runs"]
    assert runs["run_seconds"].equals(before["run_seconds"]) and runs["scaled"].dims == ("run", "t")
    assert runs["peak"].values == pytest.approx((before["y"].max("t") / before["gap"]).values)


@pytest.mark.slow
def test_uncertainty_and_sensitivity_are_of_the_constrained_inputs(tmp_path):
    results = finish(tmp_path, TRIANGLE, model_py=MODEL)
    assert (results["runs"]["run_status"] == "ok").all()
    assert float(results["uncertainty/y"]["mean"]) == pytest.approx(1 / 3, abs=0.005)
    # b alone explains 1/4 of the variance of a, and Shapley's rule gives it half of that.
    assert results["sensitivity/y"]["shapley"].values == pytest.approx([7 / 8, 1 / 8], abs=0.02)
    assert "Constraints link the inputs" in report(results)


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["calibration", "history_matching", "abc"])
def test_what_is_learnt_keeps_to_the_constraints(tmp_path, stage):
    settings = {"calibration": "discrepancy: none", "abc": "budget: 600"}.get(stage, "")
    text = (
        TRIANGLE + f"observations: {{file: seen.csv, sd: {{y: 0.02}}}}\n{stage}: {{{settings}}}\n"
    )
    results = finish(tmp_path, text + f"only: [{stage}]", model_py=MODEL, seen_csv="y\n0.6\n")
    draws = results[f"{stage}/{'region' if stage == 'history_matching' else 'posterior'}"]
    assert (results["runs"]["run_status"] == "ok").all() and (draws["a"] < draws["b"]).all()
    assert float(draws["b"].mean()) == pytest.approx(0.8, abs=0.04)  # uniform on (0.6, 1)
    report(results)


@pytest.mark.slow
def test_an_optimum_on_a_constraint(tmp_path):
    model = MODEL.replace('"y": a', '"y": (a - 0.7) ** 2 + (b - 0.3) ** 2')
    text = TRIANGLE + "only: [optimise]\noptimise: {minimise: y, budget: 20}"
    runs = finish(tmp_path, text, model_py=model)["runs"]
    assert (runs["run_status"] == "ok").all()
    assert float(runs["y"].min()) == pytest.approx(0.08, abs=0.005)


@pytest.mark.slow
def test_a_failure_probability_is_of_the_constrained_inputs(tmp_path):
    text = TRIANGLE + "only: [reliability]\nreliability: {failure: {y: {above: 0.95}}}"
    results = finish(tmp_path, text, model_py=MODEL)
    found = results["reliability"]
    assert (results["runs"]["run_status"] == "ok").all()
    # P(a > 0.95) is 0.05² on the triangle, and 0.05 on the square.
    assert float(found["probability"]) == pytest.approx(0.05**2, rel=0.15)


@pytest.mark.slow
def test_an_ensemble_keeps_to_the_constraints(tmp_path):
    text = TRIANGLE + "observations: {file: seen.csv, sd: {y: 0.02}}\nbudget: 200\n"
    text += "calibration: {method: ensemble, discrepancy: none}\nonly: [calibration]"
    results = finish(tmp_path, text, model_py=MODEL, seen_csv="y\n0.6\n")
    draws = results["calibration/posterior"]
    assert (results["runs"]["run_status"] == "ok").all() and (draws["a"] < draws["b"]).all()
    assert float(draws["b"].mean()) == pytest.approx(0.8, abs=0.04)


@pytest.mark.slow
def test_refinement_spends_its_budget_within_the_constraints(tmp_path):
    model = MODEL.replace('"y": a', '"y": abs(a - 0.3) ** 0.5 + 1 / (gap + 0.05)')
    text = TRIANGLE + "only: [refine]\nrefine: {budget: 8, target: 1e-6}\nemulator: {pool: single}"
    runs = finish(tmp_path, text, model_py=model)["runs"]
    assert (runs["run_status"] == "ok").all() and (runs["run_stage"] == "refine").sum() == 8


def wide(folder, vector, constraint, more=""):
    text = f"""
        inputs: {{a: {vector}{more}}}
        constraints: ['{constraint}']
        simulator: {{python: "model.py:simulate"}}
        outputs: {{y: {{}}}}
        only: [design]
        design: {{size: 20}}
    """
    return load(folder, text, "def simulate(**inputs): return 1.0").problem.space


def test_a_constraint_on_two_cells_of_the_longest_vector_needs_little_memory(tmp_path, memory_cap):
    gap = ", gap: {formula: 'a[9999] - a[0]'}"
    space = wide(tmp_path, "{uniform: [0, 1], size: 10000}", "gap > 0", gap)
    u = np.random.default_rng(0).random((300, 10_000))

    x = space.from_unit(u)

    assert space.share == pytest.approx(0.5, abs=0.01)
    assert (x[:, 0] < x[:, -1]).all()
    assert stats.kstest(x[:, 0], stats.beta(1, 2).cdf).pvalue > 1e-3
    np.testing.assert_array_equal(x[:, 1:-1], u[:, 1:-1])


@pytest.mark.parametrize("constraint", ["a[200] > 0", "a[-100] > 0 * sum(a)"])
def test_a_constraint_on_a_cell_of_a_long_field_moves_its_neighbours(constraint, tmp_path):
    field = "{normal: {mean: 0, sd: 1}, size: 300, correlation: {exponential: 10}}"

    x = wide(tmp_path, field, constraint).sample(2000, rng=0)

    assert (x[:, 200] > 0).all()
    # A half-normal has the mean √(2 / π), and a cell follows it by its correlation. 0.09 is 4 sds.
    expected = np.sqrt(2 / np.pi) * np.exp(-abs(np.arange(0, 300, 5) - 200) / 10)
    np.testing.assert_allclose(x[:, ::5].mean(0), expected, atol=0.09)


def test_formulas_that_each_use_two_earlier_ones_are_traced_once(tmp_path):
    chain = ", f0: {formula: a}, g0: {formula: a}" + "".join(
        f", f{k + 1}: {{formula: f{k} + g{k}}}, g{k + 1}: {{formula: f{k} - g{k}}}"
        for k in range(40)
    )

    space = wide(tmp_path, "{uniform: [0, 1]}", "f40 > 0", chain)

    assert space.sources(space.constraints[0]) == [0]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_design_of_thousands_of_inputs_needs_little_memory(method, memory_cap):
    u = METHODS[method](12, 4000, rng=0)

    assert u.shape == (12, 4000)
    assert np.histogram(u, 4, (0, 1))[0] / u.size == pytest.approx(0.25, abs=0.02)
    assert ((u > 0) & (u < 1)).all()


def test_a_wide_halton_sequence_goes_on_where_it_stopped():
    first = METHODS["halton"](5, 400, rng=0)

    rest = METHODS["halton"](3, 400, rng=0, existing=first)

    np.testing.assert_allclose(np.vstack([first, rest]), METHODS["halton"](8, 400, rng=0))
