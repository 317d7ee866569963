"""The sensitivity stage, from the study file to the report."""

import numpy as np
import pytest
from scipy import stats
from studies import finish, report, summary, write_study

from uqcore import load_study
from uqcore.errors import InputError

ISHIGAMI = "np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2"
UNIT = "{a: {uniform: [0, 1]}, b: {uniform: [0, 1]}}"
NORMALS = "{a: {normal: {mean: 0, sd: 1}}, b: {normal: {mean: 0, sd: 1}}}"


def files(returns, inputs=UNIT, outputs="{y: {}}", size=24, more="", **sections):
    sections = {
        "uncertainty": "false",
        "validation": "false",
        "emulator": "{pool: quick}",
    } | sections
    text = f"inputs: {inputs}\nsimulator: {{python: 'model.py:f'}}\noutputs: {outputs}\n"
    text += f"design: {{size: {size}}}\n" + "".join(f"{k}: {v}\n" for k, v in sections.items())
    code = f"import numpy as np\ndef f(a, b, c=0, d=0):\n    return {returns}\n{more}"
    return {"text": text, "model_py": code}


def said(results):
    return " ".join(summary(results, "sensitivity").findings)


@pytest.mark.slow
def test_a_dummy_input_is_negligible_and_no_index_is_impossible(tmp_path):
    inputs = ", ".join(f"{name}: {{uniform: [-3.14159265, 3.14159265]}}" for name in "abcd")
    groups = "{groups: {pair: [a, c]}}"
    study = files(
        f"{{'y': {ISHIGAMI}}}", f"{{{inputs}}}", size=160, sensitivity=groups, emulator="{}"
    )
    results = finish(tmp_path, **study)
    y = results["sensitivity/y"]

    assert y["first"].values == pytest.approx([0.314, 0.442, 0, 0], abs=0.03)
    assert y["total"].values == pytest.approx([0.558, 0.442, 0.244, 0], abs=0.03)
    assert y["total"].sel(input="d") < 0.01
    assert y["negligible"].values.tolist() == [False, False, False, True]
    for end in ("_low", "", "_high"):
        assert (y[f"first{end}"] >= 0).all() and (y[f"first{end}"] <= y[f"total{end}"]).all()
    assert y["group_first"].item() == pytest.approx(0.558, abs=0.03)
    assert y["interaction"].sel(input="c", other_input="a") == pytest.approx(0.244, abs=0.03)
    curve = 7 * np.sin(y["effect_at"].sel(input="b").values) ** 2 - 3.5
    assert y["effect"].sel(input="b").values == pytest.approx(curve, abs=0.3)
    assert "d can be held constant" in said(results) and "of a with c" in said(results)
    assert "Interactions in y" in report(results)


@pytest.mark.slow
def test_results_do_not_depend_on_units(tmp_path):
    def analysed(name, y, scale=1.0):
        inputs = f"{{a: {{uniform: [0, {scale}]}}, b: {{uniform: [0, {1 / scale}]}}}}"
        y = y.format(f"(np.sin(4 * a / {scale}) + a * b + (b * {scale}) ** 2)")
        settings = {"sensitivity": "{curves: 0}", "uncertainty": "{samples: 4096}"}
        results = finish(tmp_path / name, **files(f"{{'y': {y}}}", inputs, **settings))
        indices = results["sensitivity/y"][["first", "total"]].to_array().values
        return indices, results["uncertainty/y"]["sd"].item()

    plain, sd = analysed("plain", "{}")
    for name, y, scale, factor in [
        ("far", "{} + 1e9", 1e-9, 1),
        ("tiny", "{} * 1e-12", 1e9, 1e-12),
    ]:
        indices, scaled = analysed(name, y, scale)
        assert indices == pytest.approx(plain, abs=2e-3)
        assert scaled / factor == pytest.approx(sd, rel=2e-3)


@pytest.mark.slow
def test_constant_outputs_and_cells_are_flagged_and_get_no_sensitivity(tmp_path):
    returns = "{'y': a + 2 * b, 'flat': 0.1, 'path': [5.0, 5 + a, 5 + a + b, np.nan]}"
    outputs = "{y: {}, flat: {}, path: {coords: {t: [0, 1, 2, 3]}}}"
    results = finish(tmp_path, **files(returns, UNIT, outputs, uncertainty="{samples: 4096}"))
    y, flat, path = (results[f"sensitivity/{name}"] for name in ("y", "flat", "path"))

    assert flat["constant"] and not flat["total_high"].any() and not y["constant"]
    assert y["first"].values == pytest.approx([0.2, 0.8], abs=0.01)
    assert y["derivative"].values == pytest.approx([1, 2], abs=0.01)
    assert path["constant"].values.tolist() == [True, False, False, False]
    expected = np.array([[0, 1, 0.5, np.nan], [0, 0, 0.5, np.nan]])
    assert path["total"].values == pytest.approx(expected, abs=0.01, nan_ok=True)
    assert path["aggregated_first"].values == pytest.approx([2 / 3, 1 / 3], abs=0.01)
    constant = results["uncertainty/flat"]
    assert (constant["mean_low"], constant["mean_high"], constant["sd_high"]) == (0.1, 0.1, 0)
    assert "sensitive to no input: flat and path in 1 of its 3 cells" in said(results)
    assert "Sensitivity of path along t" in report(results)


@pytest.mark.slow
def test_the_indices_allow_for_a_region_where_runs_fail(tmp_path):
    """Where a > 0.8, y might go on as b, or be 1, which gives a the total index 0.33."""
    model = "{'y': b + a / 100 if a < 0.8 else np.nan}"

    found = finish(tmp_path, **files(model, size=50))["sensitivity/y"].sel(input="a")

    assert found["total"] < 0.01 and found["total_low"] == 0
    assert 0.3 < found["total_high"] < 0.6


@pytest.mark.slow
def test_cells_that_seldom_leave_their_floor_get_intervals_that_hold(tmp_path):
    """Cell t is max(0, a - t), whose mean square is (1 - t)³ / 3."""
    t = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.94])
    model, outputs = (
        f"{{'y': np.maximum(0, a - np.array({t.tolist()}))}}",
        f"{{y: {{coords: {{t: {t.tolist()}}}}}}}",
    )
    sections = {
        "uncertainty": "{}",
        "sensitivity": "false",
        "emulator": "{pool: quick, kind: principal}",
    }

    y = finish(tmp_path, **files(model, outputs=outputs, **sections))["uncertainty/y"]

    sd, rare = np.sqrt((1 - t) ** 3 / 3 - (1 - t) ** 4 / 4), t > 0.65
    assert ((y["sd_low"] < sd) & (sd < y["sd_high"]))[rare].all()
    assert (y["sd_high"] - y["sd_low"])[0] < 0.05 * sd[0]


@pytest.mark.slow
def test_correlated_inputs_get_shapley_effects(tmp_path):
    study = files("{'y': a + b}", NORMALS, correlations="[[a, b, 0.9]]", uncertainty="{}")
    results = finish(tmp_path, **study)
    y = results["sensitivity/y"]

    assert results["uncertainty/y"]["sd"] ** 2 == pytest.approx(3.8, rel=0.01)
    assert "first" not in y and "total" not in y
    assert y["shapley"].values == pytest.approx([0.5, 0.5], abs=0.02)
    assert (y["shapley_low"] < y["shapley"]).all() and (y["shapley"] < y["shapley_high"]).all()
    assert y["explained"].values == pytest.approx([0.95, 0.95], abs=0.01)
    assert "Shapley effect" in report(results)


@pytest.mark.slow
def test_a_field_has_maps_of_its_indices(tmp_path):
    returns = "{'T': np.array([[np.nan, 1, 2], [3, 4, 5]]) * a + 3 * b}"
    outputs = "{T: {coords: {lat: [20, 10], level: [1, 2, 3]}}}"
    settings = "{samples: 4096, thresholds: {T: 3}}"
    results = finish(tmp_path, **files(returns, UNIT, outputs, uncertainty=settings))

    squares = np.array([[np.nan, 1, 4], [9, 16, 25]])
    found = results["sensitivity/T"]["first"].sel(input="a").values
    assert found == pytest.approx(squares / (squares + 9), abs=0.01, nan_ok=True)
    spread = results["uncertainty/T"]
    assert spread["sd"].values == pytest.approx(((squares + 9) / 12) ** 0.5, rel=0.01, nan_ok=True)
    assert spread["exceedance"].sel(lat=10, level=1).item() == pytest.approx(0.5, abs=0.01)
    page = report(results)
    assert "Where each input matters to T" in page and "Uncertainty of T" in page


@pytest.mark.slow
def test_discrete_inputs_have_an_effect_per_value(tmp_path):
    inputs = "{a: {categorical: [oak, pine, ash]}, b: {integer: [1, 4]}, c: {uniform: [0, 1]}}"
    returns = "{'y': {'oak': 3, 'pine': -3, 'ash': 0}[a] * (0.5 + c) + b}"
    results = finish(tmp_path, **files(returns, inputs, size=40))
    y = results["sensitivity/y"]

    assert y["first"].values == pytest.approx(np.array([6, 1.25, 0]) / 7.75, abs=0.02)
    assert y["effect"].values[0, :3] == pytest.approx([3, -3, 0], abs=0.1)
    assert np.isnan(y["derivative"].sel(input="a"))
    assert "effect on y" in report(results)


@pytest.mark.slow
def test_the_users_loss_gives_the_value_of_learning_each_input(tmp_path):
    loss = "def loss(y, c): return {'build': y + c, 'wait': 0}"
    inputs = NORMALS[:-1] + ", c: {fixed: 0.5}}"
    settings = "{loss: 'model.py:loss', loss_unit: EUR}"
    study = files("{'y': 2 * a + b}", inputs, more=loss, sensitivity=settings)
    results = finish(tmp_path, **study)

    s = np.array([2, 1])
    truth = s * stats.norm.pdf(0.5 / s) - 0.5 * stats.norm.sf(0.5 / s)
    assert results["sensitivity/decision"]["evppi"].values == pytest.approx(truth, abs=0.01)
    assert "The best decision now is 'wait': its expected loss is 0 EUR" in said(results)


def test_a_failing_loss_is_one_message(tmp_path):
    settings = "{loss: 'model.py:loss', samples: 128}"
    study = files("{'y': a + b}", more="def loss(y): return y", sensitivity=settings)

    with pytest.raises(InputError, match=r"sensitivity.loss: .* at \(y = .*\{decision: loss\}"):
        finish(tmp_path, **study)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensitivity": "{groups: {g: [a, bb]}}"}, "groups.g: 'bb'.*Did you mean 'b'"),
        ({"sensitivity": "{at: {a: 2}}"}, "at.a: expected .* to 1"),
        ({"sensitivity": "{outputs: [yy]}"}, "no output 'yy'"),
        ({"sensitivity": "{loss: 'model.py:loss'}"}, "'yy' of model.py:loss is no input or output"),
        ({"outputs": "{y: {coords: {total: [1, 2]}}}"}, "'total' is the name of a result"),
    ],
)
def test_mistakes_are_refused_before_any_run(tmp_path, changes, message):
    path = write_study(tmp_path, **files("{}", more="def loss(yy): pass", **changes))

    with pytest.raises(InputError, match=message):
        load_study(path)


@pytest.mark.slow
def test_a_random_output_is_analysed_through_a_functional(tmp_path):
    """a moves the mean and b the spread, so the answer depends on which is asked about."""
    study = files(
        "{}", size=600, sensitivity="{functional: sd}", uncertainty="{}", emulator="false"
    )
    study["text"] = study["text"].replace("f'}", "f', stochastic: true}")
    study["model_py"] = """
        import numpy as np
        def f(a, b, seed):
            return {"y": np.random.default_rng(seed).normal(6 * a, 0.3 + 1.5 * b)}
    """
    results = finish(tmp_path, **study)

    assert results["sensitivity/y"]["total"].values == pytest.approx([0, 1], abs=0.15)
    assert results["uncertainty/y"]["mean"] == pytest.approx(3, abs=0.15)
    assert results["uncertainty/y"]["sd"] == pytest.approx(np.sqrt(3), abs=0.15)
    assert "Of the variance of the sd of y, b causes" in said(results)
    assert "The mean of y is" in report(results)
