"""Features together: each combination works, or is refused by its key before any run."""

import numpy as np
import pytest
from ruamel.yaml import YAML
from studies import finish, summary, write_study

from uqcore import load_study
from uqcore.errors import InputError
from uqcore.stages.observing.posteriors import calibrator

MODEL = """
import numpy as np

def f(a, b=1.0, kind="tin", load=1.0, limit=9.0, seed=None):
    if a > limit:
        raise ValueError("diverged")
    y = a + 0.3 * b + (kind in ("lead", 0)) + load * a**2
    y += 0 if seed is None else np.random.default_rng(seed).normal(0, 0.1)
    field = y + np.outer([0, 1, 2], [0, 1, 2, 3]) * a
    field[0, 0], field[2, 3] = np.nan, 5.0
    return {"y": y, "z": a - y, "flat": 2.0, "map": field}

def named(mean, output, seed=None):
    y = mean + output**2 + (0 if seed is None else np.random.default_rng(seed).normal(0, 0.1))
    return {"posterior": y, "outputs": y - mean, "cells": np.outer([1, 2], [y, mean, 1 + y])}
"""
GRID = np.random.default_rng(0).random((60, 2))
FILES = {
    "model_py": MODEL,
    "y_csv": "y\n1.05\n",
    "flat_csv": "y,flat\n1.05,2\n",
    "load_csv": "load,y\n0.2,0.85\n0.6,0.95\n1,1.05\n",
    "kind_csv": "kind,y\ntin,1.05\nlead,2.05\n",
    "map_csv": "row,column,map\n0,1.5,1.05\n1,1,1.55\n2,1,2.05\n1.5,2,2.55\n",
    "named_csv": "posterior\n0.75\n",
    "runs_csv": "a,b,y\n" + "".join(f"{a},{b},{a + 0.3 * b + a * a}\n" for a, b in GRID),
}
U = "{uniform: [0, 1]}"
ONE = f"""
inputs: {{a: {U}}}
simulator: {{python: 'model.py:f'}}
outputs: {{y: {{}}}}
"""
QUICK = """
emulator: {pool: single}
uncertainty: false
sensitivity: false
"""
RANDOM = "simulator: {python: 'model.py:f', stochastic: true}\nemulator: false\n"
TWO = f"inputs: {{a: {U}, b: {U}}}\n"
TABLE = TWO + "simulator: {table: runs.csv}\n"
MIXED = f"inputs: {{a: {U}, b: {{integer: [0, 3]}}, kind: {{categorical: [tin, lead]}}}}\n"
LINKED = TWO + "correlations: [[a, b, 0.6]]\n"
FAILING = f"inputs: {{a: {U}, b: {U}, limit: {{fixed: 0.8}}}}\n"
LOADED = f"inputs: {{a: {U}, load: {{uniform: [0, 1], control: true}}}}\n"
FIELD = "outputs: {y: {}, map: {coords: {row: [0, 1, 2], column: [0, 1, 2, 3]}}}\n"
FLAT = "outputs: {y: {}, flat: {}}\n"
NAMED = f"""
inputs: {{mean: {U}, output: {U}}}
outputs: {{posterior: {{}}, outputs: {{}}, cells: {{coords: {{sample: [1, 2], time: [0, 1, 2]}}}}}}
"""
CALIBRATE = "calibration: {discrepancy: none, ess: 100, particles: 200, chains: 4}\n"
MATCH = "history_matching: {waves: 1, batch: 4, samples: 200}\n"
FACTOR = "bayes_factor: {samples: 500, priors: intrinsic}\ncalibration: false\n"
TUNED = "bayes_factor: {samples: 500}\ncalibration: false\n"
ABC = "abc: {budget: 80}\ncalibration: false\n"
REFINE = "refine: {budget: 4, target: 0.00001}\n"
SEARCH = "optimise: {minimise: y, budget: 4}\n"
SPREAD = "uncertainty: {samples: 128}\nsensitivity: {samples: 128}\n"
AFTER = "uncertainty: {samples: 512, inputs: posterior}\n"
DENSITY = "design: {size: 40}\ndensity: {inference: laplace, draws: 40}\n"
SCREEN = "morris: {repeats: 3}\n"


def seen(file, *outputs):
    sd = ", ".join(f"{name}: 0.05" for name in outputs or [file])
    return f"observations: {{file: {file}.csv, sd: {{{sd}}}}}\n"


def study(*parts):
    """Return a study file in which each section is that of the last part to have it."""
    sections = {}
    for part in (ONE, QUICK, *parts):
        sections |= YAML(typ="safe").load(part)
    return repr(sections).replace("False", "false").replace("True", "true")


WORKING = {
    "one input": [seen("y"), SCREEN, REFINE, MATCH, CALIBRATE, SEARCH],
    "field": [TWO, FIELD, seen("map"), FACTOR, MATCH, CALIBRATE, SEARCH, AFTER],
    "field with failures": [FAILING, FIELD, seen("map"), SCREEN, REFINE, MATCH, CALIBRATE, SPREAD],
    "field by abc": [RANDOM, FIELD, seen("map"), ABC],
    "discrete": [MIXED, seen("y"), TUNED, SCREEN, MATCH, CALIBRATE, SEARCH, SPREAD, AFTER],
    "only discrete": [
        "inputs: {a: {integer: [0, 2]}, kind: {categorical: [tin, lead]}}",
        *(seen("y"), SCREEN, REFINE, MATCH, CALIBRATE, SEARCH, SPREAD),
    ],
    "correlated": [LINKED, seen("y"), ABC, MATCH, CALIBRATE, SEARCH, SPREAD, AFTER],
    "controls": [LOADED, seen("load", "y"), "abc: {budget: 150}", CALIBRATE, SEARCH, AFTER],
    "only controls": [
        "inputs: {a: {fixed: 0.5}, load: {uniform: [0, 1], control: true}}",
        *(seen("load", "y"), FACTOR, SPREAD),
    ],
    "categorical control": [
        f"inputs: {{a: {U}, kind: {{categorical: [tin, lead], control: true}}}}",
        *(seen("kind", "y"), TUNED, "abc: {budget: 100}", MATCH, CALIBRATE),
    ],
    "constant": [FLAT, seen("flat", "y", "flat"), TUNED, SCREEN, MATCH, CALIBRATE],
    "only constant": ["outputs: {flat: {}}", REFINE, "optimise: {}", SPREAD],
    "joint": [
        "outputs: {y: {}, z: {}}\nemulator: {joint: [z, y], pool: single}",
        *(seen("y"), REFINE, CALIBRATE, SEARCH, SPREAD),
    ],
    "table": [TABLE, seen("y"), TUNED, "abc: {}\nhistory_matching: {}\noptimise: {}", CALIBRATE],
    "tight budget": [TWO, "budget: 9", seen("y"), "refine: {}\noptimise: {}", MATCH, CALIBRATE],
    "random, emulated": [RANDOM, FIELD, "emulator: {pool: single}", REFINE],
    "random": [RANDOM, MIXED, FLAT, seen("y"), DENSITY, ABC, SEARCH, AFTER],
    "random constant": [RANDOM, "outputs: {flat: {}}", DENSITY, "optimise: {budget: 4}", SPREAD],
    "random field": [RANDOM, FAILING, FIELD, "uncertainty: {method: monte_carlo, samples: 40}"],
    "names": [
        *(NAMED, "simulator: {python: 'model.py:named'}", seen("named", "posterior")),
        *(ABC, TUNED, SCREEN, REFINE, MATCH, CALIBRATE, SPREAD, AFTER),
        "optimise: {minimise: outputs, budget: 4}",
    ],
}


def simulated(problem, x, output):
    """Return the model's own noise-free values, as `(n, cells)`, even where its runs fail."""
    exec(MODEL, model := {})
    function = model["named" if "mean" in problem.space.names else "f"]
    columns = {k: v for k, v in problem.space.columns(x).items() if k != "limit"}
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return np.array([np.ravel(function(**row)[output]) for row in rows])


def check_values(results):
    """Compare each stage's answer with the model's, in units of the output's spread.

    The limits are far beyond the error of so smooth a model's emulator, and far within that of an
    answer for other inputs, another output or another sign, which is about 1.
    """
    problem, stages = results.study.problem, results.study.problem.stages
    space, name = problem.space, next(iter(problem.outputs))
    x = space.sample(2000, rng=0)
    y = simulated(problem, x, name)[:, 0]
    rough = problem.stochastic or problem.budget  # noisy runs, or nine of them
    close = (0.5 if rough else 0.15) * y.std() + 1e-9
    made = results["runs"].isel(run=results["runs"]["run_status"].values == "ok")
    noise = 0.5 if problem.stochastic else 1e-9
    assert made[name].values == pytest.approx(
        simulated(problem, space.matrix(made), name)[:, 0], abs=noise
    )
    for key in stages.keys() & {"emulator", "density"}:
        fitted = (results.emulators if key == "emulator" else results.densities)[name]
        assert np.std(fitted.predict(x[:200]).mean - y[:200]) < close
    if "uncertainty" in stages and stages["uncertainty"].forecasts:
        draws, after = results[f"{calibrator(problem)}/posterior"], x.copy()
        for i in space.parameters:
            after[:, i] = np.resize(draws[space.names[i]].values, len(x))
        mean = simulated(problem, after, name).mean()
        assert results[f"uncertainty/{name}"]["mean"] == pytest.approx(mean, abs=close)
    elif "uncertainty" in stages:
        kept = x[:, 0] <= space.fixed.get("limit", 9) if problem.stochastic else slice(None)
        found = results[f"uncertainty/{name}"]
        assert [found["mean"], found["sd"]] == pytest.approx(
            [y[kept].mean(), y[kept].std()], abs=close
        )
    independent = space.correlation is None and not calibrator(problem)
    if "sensitivity" in stages and y.std() and independent:
        moved = np.column_stack([np.roll(x[:, 0], 1), x[:, 1:]])
        total = np.mean((simulated(problem, moved, name)[:, 0] - y) ** 2) / (2 * y.var())
        assert results[f"sensitivity/{name}"]["total"][0] == pytest.approx(total, abs=0.1)
    if "optimise" in stages and space.controls and space.parameters:
        chosen, lowest = x.copy(), x.copy()  # the output rises with its control
        chosen[:, space.controls], lowest[:, space.controls] = results["optimise"]["location"], 0
        best, least = (simulated(problem, at, name).mean() for at in (chosen, lowest))
        assert best <= least + close
    elif "optimise" in stages:
        output = results["optimise"].attrs["output"]
        best = simulated(problem, results["optimise"]["location"].values[None], output)
        assert best.item() <= simulated(problem, x, output).min() + close
    groups = {"calibration": "posterior", "abc": "posterior", "history_matching": "region"}
    for key in groups.keys() & stages.keys() if name in problem.observations else ():
        draws, seen = results[f"{key}/{groups[key]}"], problem.observations[name]
        theta = np.column_stack([draws[space.names[i]].values.ravel() for i in space.parameters])
        at, anywhere = np.empty((len(theta), len(space))), x.copy()
        at[:, space.parameters] = theta
        at[:, space.controls] = anywhere[:, space.controls] = seen.controls[0]
        nearest = np.abs(simulated(problem, anywhere, name) - seen.values[0]).min()
        if key == "history_matching" and nearest > 3 * 0.05:
            assert not len(theta)
            continue
        # The prior's median miss is 0.4 or more, and the observations' sd is 0.05.
        miss = np.median(abs(simulated(problem, at[::5], name) - seen.values[0]))
        assert miss < nearest + 0.25, key


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKING)
def test_features_work_together(tmp_path, name):
    results = finish(tmp_path, study(*WORKING[name]), **FILES)

    problem, made = results.study.problem, results["runs"]["run_stage"].values
    assert len(made) <= (problem.budget or len(made))
    for key, stage in problem.stages.items():
        assert np.sum(made == key) <= stage.most_runs(problem)
        said = summary(results, key)
        assert said.findings or said.warnings
        assert not [text for text in (*said.findings, *said.warnings) if " nan" in text]
    check_values(results)


SAMPLED = "uncertainty: {method: monte_carlo, samples: 20000}"
REFUSED = [
    ([SAMPLED], "uncertainty: an emulator takes at most 10,000 runs"),
    ([seen("y"), "abc: {budget: 20000}"], "abc: an emulator takes at most"),
    ([RANDOM, seen("y"), DENSITY, "abc: {budget: 500000}"], "abc: a density takes at most"),
    (["budget: 100\nrefine: {}", SAMPLED], "budget: `uncertainty` needs at least 16 runs, after"),
    (["budget: 4", SCREEN], "budget: `morris` needs at least 4 runs, after up to 3 for `design`"),
    ([LOADED, seen("load", "y"), "budget: 130\nabc: {budget: 130}"], "budget: `abc` needs"),
    ([RANDOM, seen("y"), CALIBRATE, "emulator: {}"], "calibration: the simulator is stochastic"),
    ([RANDOM, seen("y"), MATCH, "emulator: {}"], "history_matching: the simulator is stochastic"),
    ([RANDOM, SCREEN], "morris: it needs a deterministic simulator"),
    ([RANDOM, "optimise: {tolerance: 0.1}"], "optimise.tolerance: "),
    (["density: {}"], "density: this needs a random simulator"),
    (["design: {replicates: 2}"], "design.replicates: "),
    ([TABLE, "design: {size: 5}"], "design.size: a table"),
    ([TABLE, "validation: {size: 5}"], "validation.size: a table"),
    ([TABLE, REFINE], "refine: a table"),
    ([TABLE, SEARCH], "optimise: a table"),
    ([LINKED, SCREEN], "morris: it moves one input at a time"),
    ([FIELD, "optimise: {minimise: map}"], "optimise.minimise: 'map' is an array"),
    ([FIELD, "emulator: {joint: [y, map]}"], "emulator.joint: 'map' is an array"),
    (["refine: {target: {Y: 0.1}}"], "refine.target: there is no output 'Y'"),
    (["outputs: {y: {coords: {mean: [1, 2]}}}", SPREAD], "outputs.y.coords: 'mean' is the name"),
]


@pytest.mark.parametrize(("parts", "reason"), REFUSED, ids=[reason for _, reason in REFUSED])
def test_what_cannot_work_is_refused_by_its_key(tmp_path, parts, reason):
    with pytest.raises(InputError, match=f"study.yaml, line 1: {reason}"):
        load_study(write_study(tmp_path, study(*parts), **FILES))


@pytest.mark.slow
@pytest.mark.parametrize("section", [CALIBRATE, "abc: {budget: 400}\ncalibration: false"])
def test_a_posterior_level_is_not_mistaken_for_its_position(tmp_path, section):
    inputs = "inputs: {a: {uniform: [0, 0.2]}, kind: {categorical: [1, 0]}}"
    files = FILES | {"y_csv": "y\n1.4\n"}  # only the level 0 gives more than 0.54

    results = finish(tmp_path, study(inputs, seen("y"), section, AFTER), **files)

    assert results["uncertainty/y"]["mean"] == pytest.approx(1.4, abs=0.05)


@pytest.mark.slow
def test_waves_keep_out_of_the_region_where_runs_fail(tmp_path):
    inputs = f"inputs: {{a: {U}, b: {U}, limit: {{fixed: 0.5}}}}"
    sharp = "observations: {file: y.csv, sd: {y: 0.0001}}"  # 0.9 is met for a from 0.42 to 0.57

    runs = finish(
        tmp_path,
        study(inputs, sharp, "history_matching: {waves: 1, batch: 4}\ncalibration: false"),
        **FILES | {"y_csv": "y\n0.9\n"},
    )["runs"]

    status = runs["run_status"].values[runs["run_stage"].values == "history_matching"]
    assert list(status) == ["ok"] * 4


@pytest.mark.slow
def test_a_new_unit_reaches_the_results_and_a_lone_input_explains_all(tmp_path):
    finish(tmp_path, study(SPREAD), **FILES)

    results = finish(tmp_path, study(SPREAD, "outputs: {y: {unit: mm}}"), **FILES)

    assert results["uncertainty/y"].attrs["unit"] == "mm"
    assert results["sensitivity/y"]["first"].item() == 1


def test_a_tight_budget_leaves_runs_for_the_stages_that_adapt(tmp_path):
    problem = load_study(write_study(tmp_path, study(TWO, "budget: 15", SEARCH), **FILES)).problem

    assert [problem.stages[name].most_runs(problem) for name in ("design", "validation")] == [7, 5]


def test_an_inputs_unit_labels_results_guards_tables_and_costs_no_run(tmp_path):
    first = finish(tmp_path, study(SEARCH), **FILES)["runs"]["a"].values
    inputs = "inputs: {a: {uniform: [0, 1], unit: mm}}"

    results = finish(tmp_path, study(inputs, SEARCH), **FILES)

    np.testing.assert_array_equal(results["runs"]["a"], first)
    assert " mm. It brings" in summary(results, "optimise").findings[0]
    table = study(inputs, "simulator: {table: runs.csv}")
    with pytest.raises(InputError, match="is in kg"):
        finish(tmp_path / "table", table, runs_csv="a (kg),y\n0,1\n0.5,2\n1,4\n")
