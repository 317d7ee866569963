"""`uqflow save` writes what other tools read, and refuses what would mislead or destroy."""

import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from studies import finish, report
from typer.testing import CliRunner

import uqcore
from uqcore.errors import InputError, UqflowError
from uqcore.report import sliders
from uqcore.report.sections import Section
from uqcore.study.exchange.portable import handover_of
from uqcore.study.exchange.workbook import sheet_names
from uqflow.cli import app

STUDY = """
simulator: {python: "model.py:run"}
inputs:
  load: {uniform: [1, 2], unit: kN}
  grade: {categorical: ["=1+1", "#N/A"]}
outputs:
  peak: {unit: MPa}
  shape: {coords: {side: [left, right], x: [0, 1, 2]}}
design: {size: 16}
only: [emulator]
emulator: {pool: single}
"""
MODEL = """
import numpy as np

def run(load, grade):
    if load > 1.93:
        raise ValueError("=A1 \\x07 broke")
    peak = np.sin(3 * load) + (grade == "#N/A")
    return {"peak": peak, "shape": peak * np.arange(6.0).reshape(2, 3) + load}
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return finish(tmp_path_factory.mktemp("save"), STUDY, model_py=MODEL)


def copied(results, folder, old, new):
    """Return the results of a copy of the study, whose file has since been edited."""
    shutil.copytree(results.study.directory, folder)
    (folder / "study.yaml").write_text(STUDY.replace(old, new))
    return uqcore.open_study(folder / "study.yaml")


def test_the_command_writes_netcdf(results, tmp_path):
    file = tmp_path / "new" / "all.nc"

    answer = CliRunner().invoke(app, ["save", str(results.study.path), str(file)])

    assert answer.exit_code == 0, answer.output
    with xr.open_datatree(file) as tree:
        np.testing.assert_array_equal(tree["runs"]["peak"], results.runs["peak"])


def test_a_workbook_has_the_runs_and_no_formula(results, tmp_path):
    results.save(tmp_path / "all.xlsx")

    book = openpyxl.load_workbook(tmp_path / "all.xlsx")
    cells = [cell for sheet in book for row in sheet for cell in row if cell.value is not None]
    assert {cell.data_type for cell in cells} == {"s", "n", "d"}
    assert {"=1+1", "#N/A"} <= {cell.value for cell in cells}
    assert book.sheetnames[:4] == ["Findings", "Contents", "Runs", "shape in each run"]
    assert "Failed runs" in book.sheetnames
    runs = pd.read_excel(tmp_path / "all.xlsx", "Runs")
    np.testing.assert_allclose(runs["peak (MPa)"], results.runs["peak"], rtol=1e-14)


def test_a_saved_report_holds_no_emulator_and_says_if_it_is_behind(results, tmp_path, monkeypatch):
    monkeypatch.setattr(Section, "pictures", [])  # which take most of a report's time
    file, edited = tmp_path / "new" / "a.html", copied(results, tmp_path / "b", "single", "quick")
    shutil.copytree(results.study.directory, tmp_path / "c")

    answer = CliRunner().invoke(app, ["save", str(results.study.path), str(file)])
    with pytest.warns(UserWarning, match="have changed since"):
        edited.save(tmp_path / "old.html")

    assert answer.exit_code == 0, answer.output
    saved, whole = file.read_text(), report(uqcore.open_study(tmp_path / "c"))
    for part in ("Whitener", "application/json", 'id="what-if"'):
        assert part in whole
        assert part not in saved
    assert "Failed runs" in saved
    assert "have changed since" not in saved
    assert "have changed since" in (tmp_path / "old.html").read_text().partition("</header>")[0]


def test_sheet_names_are_legal_and_distinct():
    titles = ["a/b: [c]?", "History", "'x'", "X", "", "y" * 40, "y" * 41]

    assert sheet_names(titles) == [
        *("a b c", "History 2", "x", "X 2", "Table"),
        *("y" * 31, "y" * 29 + " 2"),
    ]


def test_an_onnx_model_predicts_as_the_study_does_and_describes_itself(results, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    expected = results.predict({"load": [1.3, 1.7], "grade": ["#N/A", "=1+1"]})

    results.save(tmp_path / "model.onnx")

    session = runtime.InferenceSession(tmp_path / "model.onnx")
    peak, shape = session.run(["peak_mean", "shape_sd"], {"x": np.array([[1.3, 1], [1.7, 0]])})
    assert shape.shape == (2, 2, 3)
    np.testing.assert_allclose(peak, expected["peak_mean"][::6], atol=1e-6)
    np.testing.assert_allclose(shape.ravel(), expected["shape_sd"], rtol=0.02, atol=1e-6)
    about = session.get_modelmeta().custom_metadata_map
    (load, grade), (first, second) = json.loads(about["inputs"]), json.loads(about["outputs"])
    assert (load["name"], load["unit"], grade["levels"]) == ("load", "kN", ["=1+1", "#N/A"])
    assert 1 < load["range"][0] < load["range"][1] < 1.93
    assert first["verdict"] == results["validation/peak"].attrs["verdict"]
    assert second["coords"] == {"side": ["left", "right"], "x": [0, 1, 2]}


def test_a_model_of_an_output_so_smooth_that_rounding_shows_is_written(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    text = """
        simulator: {table: runs.csv}
        inputs: {a: {uniform: [0, 1]}}
        outputs: {y: {}}
        only: [emulator]
        emulator: {pool: single}
    """
    a = np.random.default_rng(0).random(100)
    runs = pd.DataFrame({"a": a, "y": np.sin(3 * a)}).to_csv(index=False)

    finish(tmp_path, text, runs_csv=runs).save(tmp_path / "model.onnx")

    [mean] = runtime.InferenceSession(tmp_path / "model.onnx").run(["y_mean"], {"x": [[0.5]]})
    assert mean == pytest.approx([np.sin(1.5)], abs=1e-4)


def test_a_model_that_disagrees_is_not_written(results, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    from uqcore.emulators.portable import processes

    right = processes.marginal
    monkeypatch.setattr(processes, "marginal", lambda member, x, u: right(member, x, u + 1e-3))

    with pytest.raises(UqflowError, match="peak_mean differs"):
        results.save(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_results_that_are_behind_the_study_say_so(results, tmp_path):
    edited = copied(results, tmp_path / "copy", "single", "quick")

    with pytest.warns(UserWarning, match="have changed since"):
        edited.save(tmp_path / "old.xlsx")

    assert "need updating" in openpyxl.load_workbook(tmp_path / "old.xlsx")["Findings"]["C2"].value


def test_another_ending_or_the_studys_own_table_is_refused(tmp_path):
    table = tmp_path / "runs.xlsx"
    pd.DataFrame({"a": np.linspace(0, 1, 8), "y": np.arange(8.0)}).to_excel(table, index=False)
    text = """
        simulator: {table: runs.xlsx}
        inputs: {a: {uniform: [0, 1]}}
        outputs: {y: {}}
        emulator: false
    """
    results, before = finish(tmp_path, text), table.read_bytes()

    for name, reason in {"a.csv": "ends in", "runs.xlsx": "is named", "a.onnx": "has no"}.items():
        with pytest.raises(InputError, match=reason):
            results.save(tmp_path / name)
    assert table.read_bytes() == before


def test_an_output_too_large_for_the_sliders_is_left_out_by_name(results, monkeypatch):
    first, _ = sliders.sliders_of(handover_of(results.study), {}, ()).outputs
    monkeypatch.setattr(sliders, "_MOST_BYTES", len(json.dumps(first)))

    panel = sliders.sliders_of(handover_of(results.study), {}, ())

    assert [output["label"] for output in panel.outputs] == ["peak (MPa)"]
    assert "with shape" in panel.notes[0]


def test_a_fault_in_the_sliders_does_not_lose_the_report(results, monkeypatch):
    monkeypatch.setattr(sliders, "trace", lambda *_: 1 / 0)
    monkeypatch.setattr(Section, "pictures", [])  # which take most of a report's time

    html = report(results)

    assert "The sliders could not be made" in html
    assert "Failed runs" in html
