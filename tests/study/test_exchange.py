"""Runs made elsewhere: `export`, `import` and tables."""

import io
import shutil
import subprocess
import warnings

import numpy as np
import pandas as pd
import pytest
from studies import update, write_study

from uqcore import load_study
from uqcore.errors import InputError
from uqcore.report.sheets import to_csv
from uqcore.study.changes import settle_change
from uqcore.study.exchange.exporting import pending_table
from uqcore.study.exchange.importing import import_runs
from uqcore.study.exchange.predicting import predict_table

STUDY = """
    inputs:
      x: {loguniform: [1e-6, 1]}
      n: {integer: [1, 9]}
    simulator: {python: 'model.py:f'}
    outputs: {y: {}}
    design: {size: 12}
    validation: {size: 10}
    uncertainty: false
    sensitivity: false
"""
MODEL = "def f(x, n):\n    print(file=open('calls', 'a'))\n    return {'y': x + n}\n"


@pytest.fixture
def path(tmp_path):
    return write_study(tmp_path, STUDY, model_py=MODEL)


def take_in(path, table, replace=False, **options):
    table.to_csv(path.with_name("back.csv"), index=False, **options)
    return import_runs(load_study(path), path.with_name("back.csv"), replace=replace)


def calls(path):
    return len(path.with_name("calls").read_text())


@pytest.mark.slow
def test_partial_shuffled_and_rounded_results_complete_their_points(path):
    table = pending_table(load_study(path))
    table.loc[:14, "y"] = table["x"] + table["n"]

    said = take_in(path, table.sample(frac=1, random_state=1), float_format="%.5g")

    assert len(table) == 22
    assert "15 completed pending points" in said
    assert list(pending_table(load_study(path))["x"]) == list(table["x"][15:])
    runs = update(path).runs
    assert (runs.sizes["run"], calls(path)) == (22, 7)
    np.testing.assert_allclose(runs["y"], runs["x"] + runs["n"], rtol=1e-4)


@pytest.mark.slow
def test_existing_runs_seed_a_study_and_importing_twice_adds_none(path):
    table = pd.DataFrame({"x": [0.1, 0.01, 0.5], "n": [1, 2, 3], "y": [1.1, 2.01, 3.5]})

    take_in(path, table)
    runs = update(path).runs.load()

    assert "3 were known already" in take_in(path, table)
    assert list(runs["run_stage"].values) == ["import"] * 3 + ["design"] * 9 + ["validation"] * 10
    assert (update(path).computed, calls(path)) == ([], 19)


def test_a_different_result_for_a_recorded_run_needs_consent(path):
    take_in(path, pd.DataFrame({"x": [0.1], "n": [1], "y": [11]}))
    mended = pd.DataFrame({"x": [0.2, 0.1], "n": [1, 1], "y": [1.2, 1.1]})

    with pytest.raises(InputError, match="--replace"):
        take_in(path, mended)
    assert len(load_study(path).ledger.records) == 1
    take_in(path, mended, replace=True)

    assert sorted(update(path).runs["y"].values[:2]) == [1.1, 1.2]


def test_a_row_near_a_finished_run_is_a_further_run_and_a_rounded_one_is_not(path):
    table = update(path).runs[["x", "n", "y"]].to_dataframe()[:3]

    with pytest.raises(InputError, match="--replace"):
        take_in(path, table, float_format="%.6g")

    assert take_in(path, table.assign(x=1.001 * table["x"], y=0)).startswith("Imported 3 runs.\n")


def test_an_imported_run_is_not_taken_again_for_a_point_proposed_later(path):
    row = pending_table(load_study(path))[["x", "n"]][-1:].assign(y=1)
    shutil.rmtree(path.with_suffix(".uq"))
    take_in(path, row)
    pending_table(load_study(path))

    assert "1 were known already" in take_in(path, row)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["import", "settings", "unit"])
def test_a_prediction_says_when_the_study_has_moved_on(path, change):
    update(path)
    (points := path.with_name("points.csv")).write_text("x,n\n0.01,5\n")
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "(?!The study's settings)")
        predict_table(load_study(path), points)

    if change == "import":
        take_in(path, pd.DataFrame({"x": [0.1], "n": [1], "y": [1.1]}))
    else:
        edit = "y: {unit: m}}" if change == "unit" else "y: {}}\nemulator: {noise: true}"
        path.write_text(path.read_text().replace("y: {}}", edit))

    with pytest.warns(UserWarning, match="have changed since `emulator`"):
        predict_table(load_study(path), points)


def test_a_lowered_size_withdraws_the_points_that_were_not_run(path):
    pending_table(load_study(path))
    path.write_text(path.read_text().replace("size: 12", "size: 6"))

    assert update(path).runs.sizes["run"] == calls(path) == 16


def test_exported_points_stay_pending_when_only_earlier_waves_exceed_the_size(tmp_path):
    text = """
        inputs: {x: {uniform: [0, 1]}}
        simulator: {python: 'model.py:f', stochastic: true}
        outputs: {y: {}}
        design: {size: 2, replicates: 5}
    """
    update(write_study(tmp_path, text, model_py="def f(x, seed): return x"))
    path = write_study(tmp_path, text.replace("size: 2, replicates: 5", "size: 6"))
    table = pending_table(load_study(path))

    take_in(path, table[:1].assign(y=0))

    assert list(pending_table(load_study(path))["run_seed"]) == list(table["run_seed"][1:])


def test_exported_folders_are_ready_to_run_and_are_never_overwritten(tmp_path):
    text = STUDY.replace("python: 'model.py:f'", "command: cat deck, templates: {deck: deck.j2}")
    text = text.replace("y: {}", "y: {pattern: 'n = (.+)'}")
    path = write_study(tmp_path, text, deck_j2="n = {{ n }}\nx = {{ x }}\n")

    table = pending_table(load_study(path), tmp_path / "out")
    folder = tmp_path / "out" / table["run_folder"][0]
    subprocess.run(["sh", folder / "uqflow-run.sh"], check=True)
    made = sorted(folder.iterdir())
    pending_table(load_study(path), tmp_path / "out")

    assert sorted(folder.iterdir()) == made
    assert f"n = {table['n'][0]}\n" in "".join(p.read_text() for p in folder.glob("stdout*"))


def test_folders_of_an_edited_simulator_count_only_if_the_edit_is_declared_harmless(tmp_path):
    text = STUDY.replace("python: 'model.py:f'", "command: 'echo {{ n }} # {{ x }}'")
    text, out = text.replace("y: {}", "y: {from: stdout}"), tmp_path / "out"
    name = pending_table(load_study(write_study(tmp_path, text)), out)["run_folder"][0]
    subprocess.run(["sh", out / name / "uqflow-run.sh"], check=True)
    path = write_study(tmp_path, text.replace("echo", "echo "))

    with pytest.raises(InputError, match="another version"):
        pending_table(load_study(path), out)
    settle_change(load_study(path), "reuse")

    assert "1 completed pending points" in import_runs(load_study(path), out)


def test_text_that_looks_like_a_formula_stays_text_in_a_spreadsheet():
    file = io.StringIO()

    to_csv(pd.DataFrame({"=a": ["=1+1", "ok"], "b": [-0.1, 1 / 3]}), file)

    assert file.getvalue() == "'=a,b\n'=1+1,-0.1\nok,0.3333333333333333\n"
