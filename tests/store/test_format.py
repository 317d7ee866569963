"""A study folder of each released format opens whole, and costs no run to bring up to date.

Each archive in `data/` holds studies that a release ran, and must never be written again:
`format-1.tar.xz` is of the first release, and `format-1-second.tar.xz` of commit 2c0c691.
Beside each study are the variables of its results (`groups.json`) and what it then predicted.
"""

import io
import json
import lzma
import re
import shutil
import subprocess
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from studies import report, update

from uqcore import load_study, open_study
from uqcore.emulators.rounding import rounding_bounds
from uqcore.errors import UqflowError
from uqcore.report.sections import Section
from uqcore.store.overview import Tally, read_tally
from uqcore.study.changes import settle_change, unsettled_change
from uqcore.study.exchange.portable import handover_of
from uqcore.study.exchange.predicting import predict_table

DATA = Path(__file__).parents[1] / "data"
UNCHANGED = ["function", "random", "command", "dakota", "table"]
SECOND_PREDICTING = [
    *("calibrated", "stochastic", "reliability", "constrained", "robust", "fidelity"),
    *("wrapped", "tabled"),
]
SECOND = [*SECOND_PREDICTING, "matched", "ensemble", "driver", "aprepro-driver"]


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(DATA, tmp_path / "data"))


@cache
def decompressed(file):
    return lzma.decompress((DATA / file).read_bytes())


def released(name, tmp_path):
    """Unpack one study. Its run folders link to where it was run, as after a move."""
    file = "format-1-second.tar.xz" if name in SECOND else "format-1.tar.xz"
    with tarfile.open(fileobj=io.BytesIO(decompressed(file))) as archive:
        members = [member for member in archive if member.name.split("/")[0] == name]
        archive.extractall(tmp_path, members, filter="tar")
    return tmp_path / name


def rounding_of(study, table):
    """Return how far each column of a table of predictions may move with the processor."""
    if "emulator" not in study.problem.stages:
        return {}
    handover, bounds = handover_of(study), {}
    x = np.vstack([study.problem.space.matrix(table), handover.x])
    for name, emulator in handover.emulators.items():
        mean, sd = (bound.max() for bound in rounding_bounds(emulator, x))
        end = mean + 2 * sd  # of a 95% interval
        bounds |= {f"{name}_mean": mean, f"{name}_sd": sd, f"{name}_low": end, f"{name}_high": end}
    return bounds


def recorded(folder):
    return {path.name: path.read_bytes() for path in folder.glob("study.uq/records/*.jsonl")}


@pytest.mark.parametrize(
    "name",
    [*UNCHANGED, "aprepro", "padded", *(pytest.param(n, marks=pytest.mark.slow) for n in SECOND)],
)
def test_every_released_result_opens_whole(name, tmp_path):
    folder = released(name, tmp_path)

    results = open_study(folder / "study.uq")

    for group, shapes in json.loads((folder / "groups.json").read_text()).items():
        dataset = results[group].load()
        assert {variable: list(dataset[variable].shape) for variable in shapes} == shapes


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "real"),
    [
        ("function", False),
        ("function", True),
        ("random", False),
        ("command", False),
        ("table", False),
        *((name, False) for name in SECOND_PREDICTING),
    ],
)
def test_a_released_study_predicts_what_it_did(name, real, tmp_path):
    folder = released(name, tmp_path)
    points, then = ("settings", "predicted-real") if real else ("points", "predicted")
    expected = pd.read_csv(folder / f"{then}.csv").select_dtypes("number")
    study = load_study(folder / "study.yaml")

    table = predict_table(study, folder / f"{points}.csv", real=real)

    bounds = {} if real else rounding_of(study, table)
    for column, values in expected.items():
        room = 1e-8 + bounds.get(column, 0)
        np.testing.assert_allclose(table[column].astype(float), values, rtol=1e-5, atol=room)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*UNCHANGED, *SECOND])
def test_a_released_study_resumes_with_no_new_run(name, tmp_path):
    folder = released(name, tmp_path)
    records, runs = recorded(folder), open_study(folder / "study.uq").runs.load()

    results = update(folder / "study.yaml")

    assert recorded(folder) == records
    assert results.runs["run_key"].values.tolist() == runs["run_key"].values.tolist()
    assert "runs succeeded" in report(results)


@pytest.mark.slow
def test_a_released_study_makes_one_check_run_when_it_first_adds_runs(tmp_path):
    folder = released("command", tmp_path)
    path, before = folder / "study.yaml", open_study(folder / "study.uq").runs.sizes["run"]
    for size in (before + 1, before + 2):
        path.write_text(re.sub(r"(design:\s*\{?\s*size:) \d+", rf"\1 {size}", path.read_text()))
        runs = update(path).runs

    assert runs.attrs["check_runs"] == 1
    assert (runs["run_environment"] == "").sum() == runs["run_started"].isnull().sum() == before


@pytest.mark.slow
def test_a_released_report_loses_the_commands_arguments_at_the_next_run(tmp_path, monkeypatch):
    monkeypatch.setattr(Section, "pictures", [])  # which take most of a report's time
    folder = released("wrapped", tmp_path)
    assert "tee solver.log" in (folder / "study.uq/report.html").read_text()

    assert "solver.log" not in report(update(folder / "study.yaml"))


@pytest.mark.parametrize(("name", "part"), [("aprepro", "margin"), ("padded", "spelling")])
def test_runs_whose_solver_would_now_see_other_input_are_of_a_changed_simulator(
    name, part, tmp_path
):
    assert part in str(unsettled_change(load_study(released(name, tmp_path))))


def test_released_runs_take_on_the_data_that_their_function_reads(tmp_path):
    folder = released("function", tmp_path)
    assert settle_change(load_study(folder)) is None

    (folder / "constants.json").write_text('{"offset": 9}')

    assert unsettled_change(load_study(folder)).parts == ["data file constants.json"]


def test_a_released_run_folder_is_made_private_and_linked_to_the_moved_project(tmp_path):
    folder = released("command", tmp_path)
    settle_change(load_study(folder))
    script = next(folder.glob("study.uq/runs/*/uqflow-run.sh"))

    assert subprocess.run([script]).returncode == 0
    assert script.stat().st_mode & 0o077 == 0


def test_a_released_folder_that_has_lost_records_and_a_chunk_is_mended(tmp_path):
    folder = released("command", tmp_path)
    before = open_study(folder / "study.uq").runs.load()
    for path in (*folder.glob("*.uq/records/*.jsonl"), folder / "study.uq/results.zarr/runs/y/c/0"):
        path.unlink()

    with pytest.raises(UqflowError, match="damaged"):
        open_study(folder / "study.uq")["runs"]
    assert "8 runs were recovered" in settle_change(load_study(folder))
    records = recorded(folder)
    xr.testing.assert_equal(update(folder / "study.yaml").runs[["x", "y"]], before[["x", "y"]])
    assert recorded(folder) == records


def test_a_folder_of_format_1_opens_whole(copy):
    results = open_study(copy / "format-1.uq")

    for group, dataset in results.items():
        plain = xr.open_zarr(results.folder.results, group=group, consolidated=False).load()
        assert set(plain.data_vars) == set(dataset.load().data_vars)
    runs = results.runs.isel(run=results.runs["run_status"].values == "ok")
    np.testing.assert_allclose(runs["y"], runs["x"] ** 2 + (runs["kind"] == "thick"))
    assert read_tally(results.folder) == Tally(done=11, failed=1)
    assert results["uncertainty/y"]["mean"] == pytest.approx(5 / 6, abs=0.03)
    at = np.array([[0.5, 1]])
    assert results.emulators["y"].predict(at).mean[0] == pytest.approx(1.25, abs=0.02)
    assert results.emulators["v"].predict(at).mean[0] == pytest.approx([0.5, 1, 1.25], abs=0.03)


def test_a_study_of_format_1_resumes_with_no_new_run(copy):
    records = set(copy.glob("*.uq/records/*.jsonl"))

    results = update(copy / "format-1.yaml")

    assert set(copy.glob("*.uq/records/*.jsonl")) == records
    assert "11 of 12 runs succeeded" in report(results)
