from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from studies import finish, summary, write_study

from uqcore import fit_emulator, load_study
from uqcore.errors import InputError
from uqcore.simulators.outputs import Output
from uqcore.stages.emulator.predictions import prediction_table
from uqcore.stages.job import Job

MODEL = """
    import numpy as np

    def simulate(rate, shape, idle):
        size = np.log(rate) + {"round": 0.0, "square": 3.0, "flat": 1.0}[shape]
        scatter = 0.5 * np.sin(1e5 * rate + 1e6 * idle)
        series = 5 + size * np.arange(3)
        return {"size": size, "twice": 2 * size, "fixed": 4.0, "rough": size + scatter, "s": series}
"""
INPUTS = """
    seed: 2
    inputs:
      rate: {loguniform: [1e-3, 1e3]}
      shape: {categorical: [round, square, flat]}
      idle: {uniform: [0, 1]}
    simulator: {python: "model.py:simulate"}
    validation: false
    uncertainty: false
    sensitivity: false
"""
ALL = "{size: {}, fixed: {}, rough: {}, s: {coords: {t: [0, 1, 2]}}}"


def study(outputs=ALL, emulator="{pool: quick}"):
    return f"{INPUTS}    outputs: {outputs}\n    emulator: {emulator}\n"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return finish(tmp_path_factory.mktemp("study"), study(), model_py=MODEL)


def predict(results, points):
    problem = results.study.problem
    job = Job(problem, "emulator", results.runs)
    return problem.stages["emulator"].predict(job, results.tree("emulator"), pd.DataFrame(points))


def test_stored_emulators_predict_through_logarithmic_and_categorical_inputs(results):
    table = predict(results, {"rate": [0.02, 50.0], "shape": ["square", "round"], "idle": 0.5})
    size = np.repeat([np.log(0.02) + 3, np.log(50)], 3)

    assert table.columns[:8].tolist() == [
        *("rate", "shape", "idle", "t"),
        *("size_mean", "size_sd", "size_low", "size_high"),
    ]
    assert table["t"].tolist() == [0, 1, 2] * 2
    assert table["size_mean"].to_numpy() == pytest.approx(size, abs=0.05)
    assert table["s_mean"].to_numpy() == pytest.approx(5 + size * table["t"], abs=0.1)


def test_constant_outputs_and_cells_are_exact_and_reported(results):
    table = predict(results, {"rate": [2.0], "shape": ["flat"], "idle": [0.4]})
    said = summary(results, "emulator")

    assert table.loc[0, ["fixed_low", "fixed_high", "s_low", "s_high"]].tolist() == [4, 4, 5, 5]
    assert said.warnings[0].startswith("fixed is constant")
    assert any("1 is constant" in finding for finding in said.findings)


def test_noise_and_inert_inputs_are_noticed(results):
    facts = results["emulator"].attrs["outputs"]

    assert facts["rough"]["noise_sd"] == pytest.approx(0.5 / np.sqrt(2), rel=0.4)
    assert facts["size"]["inert"] == ["idle"]
    noisy = [text for text in summary(results, "emulator").warnings if "noise" in text]
    assert [text.split()[3] for text in noisy] == ["rough"]


def test_points_outside_the_design_are_flagged(results):
    with pytest.warns(UserWarning, match="Point 2 lies outside the design"):
        predict(results, {"rate": [1.0, 1e9], "shape": "flat", "idle": 0.5})


@pytest.mark.slow
def test_joint_outputs_have_correlated_errors(tmp_path):
    settings = "{pool: single, joint: [size, twice], kind: separable, outputs: {s: {kind: index}}}"
    text = study("{size: {}, s: {coords: {t: [0, 1, 2]}}, twice: {}}", settings)
    emulators = finish(tmp_path, text, model_py=MODEL).emulators

    size, twice = (
        emulators[n].draws(20, rng=0)(np.array([[9e3, 1, 0.5]])) for n in ("size", "twice")
    )

    assert size.std() > 0
    assert twice == pytest.approx(2 * size)
    assert emulators["s"].method == "index"


def test_the_users_own_terms_extrapolate(tmp_path):
    text = study("{size: {}}", "{pool: single, mean: ['log(rate)']}")
    emulator = finish(tmp_path, text, model_py=MODEL).emulators["size"]

    assert emulator.mean(np.array([[1e30, 1, 0.5]])) == pytest.approx(np.log(1e30) + 3, abs=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{outputs: {sise: {}}}", "Did you mean 'size'"),
        ("{joint: [size]}", "two or more"),
        ("{joint: [size, s]}", "'s' is an array"),
        ("{mean: [log(rat)]}", "Did you mean 'rate'"),
        ("{transform: log}", "needs `kind: independent`"),
        ("{outputs: {s: {kind: groups, components: 2}}}", "no number of `components`"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_run(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(tmp_path, study(emulator=settings), model_py=MODEL))


def test_arrays_share_rows_where_their_coordinates_allow():
    coords = {"map": {"x": [1, 2], "y": [7, 8]}, "edge": {"y": [7, 8]}, "other": {"t": [5]}}
    outputs = {name: Output(coords=c) for name, c in coords.items()}
    problem = SimpleNamespace(outputs=outputs, circles={})
    values = {"map": [[0, 1, 2, 3]], "edge": [[10, 20]], "other": [[9]]}

    table = prediction_table(
        problem, pd.DataFrame({"a": [0.5]}), {name: {"mean": v} for name, v in values.items()}
    )

    assert table.to_csv(index=False).splitlines() == [
        "a,x,y,t,map_mean,edge_mean,other_mean",
        "0.5,1,7,,0.0,10.0,",
        "0.5,1,8,,1.0,20.0,",
        "0.5,2,7,,2.0,10.0,",
        "0.5,2,8,,3.0,20.0,",
        "0.5,,,5,,,9.0",
    ]


@pytest.mark.slow
def test_a_real_ice_sheet_ensemble_is_emulated_better_than_by_robustgasp(public_data):
    runs = pd.read_csv(public_data / "sicopolis" / "runs.csv").to_numpy()
    x, y, held = runs[:, :5], runs[:, 5:], np.arange(100) % 4 == 0

    p = fit_emulator(x[~held], y[~held], rng=0).predict(x[held])

    low, high = p.interval(0.95)
    assert np.sqrt(np.mean((p.mean - y[held]) ** 2) / y[held].var(0).mean()) < 0.234
    assert 0.9 < np.mean((low <= y[held]) & (y[held] <= high)) < 0.99
