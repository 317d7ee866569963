"""A damaged study folder is named and mended, and costs no run."""

import shutil

import pytest
import xarray as xr
from studies import finish, update

from uqcore import load_study, open_study
from uqcore.errors import UqflowError
from uqcore.store.overview import read_tally
from uqcore.study.changes import settle_change

STUDY = """
    inputs: {x: {uniform: [1, 2]}}
    simulator: SIMULATOR
    outputs: {y: OUTPUT}
    design: {size: 4}
    validation: false
    emulator: false
"""
KINDS = {
    "command": ("{command: 'echo >>../../../calls; echo {{ x | width(5) }}'}", "{from: stdout}"),
    "function": ("{python: 'model.py:f'}", "{}"),
}
MODEL = "def f(x):\n    print(file=open('calls', 'a'))\n    return x"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    for kind, (simulator, output) in KINDS.items():
        text = STUDY.replace("SIMULATOR", simulator).replace("OUTPUT", output)
        finish(folder / kind, text, model_py=MODEL)
    return folder


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 9])


def empty(path):
    path.write_bytes(b"")


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def alter(path):
    path.write_text(path.read_text().replace('"x": 1.', '"x": 7.', 1))


def litter(path):
    for name in ("._00000.npz", "._a.jsonl", ".DS_Store", "notes.jsonl", "1 copy"):
        (path / name).write_bytes(b"\0\5\26\7\n5\n")


def damaged(originals, tmp_path, kind, harm, *patterns):
    folder = shutil.copytree(originals / kind, tmp_path / kind, symlinks=True)
    paths = [path for pattern in patterns for path in (folder / "study.uq").glob(pattern)]
    assert paths
    for path in paths:
        harm(path)
    return folder


@pytest.mark.parametrize(
    ("kind", "harm", "patterns", "said"),
    [
        ("command", cut, ["records/*.jsonl"], "Damaged: records/"),
        ("command", delete, ["records", "results.zarr"], "4 runs were recovered"),
        (
            "command",
            delete,
            ["records", "results.zarr", "runs/*/*record*"],
            "4 runs were recovered",
        ),
        ("command", alter, ["records/*.jsonl"], "1 runs were recovered"),
        ("function", cut, ["records/*.jsonl"], "Damaged: records/"),
        ("function", delete, ["records/*.jsonl"], "4 runs were recovered"),
        ("function", delete, ["results.zarr/runs/y/c/0"], "rebuilt from the records: runs"),
        ("function", cut, ["results.zarr/design/points/c/0/0"], "rebuilt from the records: design"),
        ("function", empty, ["**/*.json", "locks/*", "records/active/turn"], "simulators.json"),
        ("function", cut, ["waves/*/*.npz"], ""),
        ("function", cut, ["waves/*/00000.*"], "proposed again"),
        ("command", litter, ["**/"], ""),
    ],
)
def test_damage_is_named_and_mended_with_no_new_run(
    originals, tmp_path, kind, harm, patterns, said
):
    folder = damaged(originals, tmp_path, kind, harm, *patterns)
    read_tally(load_study(folder).folder)

    notice = settle_change(load_study(folder))
    runs = update(folder / "study.yaml").runs

    assert said in notice if said else notice is None
    xr.testing.assert_equal(
        runs[["x", "y"]], open_study(originals / kind / "study.uq").runs[["x", "y"]]
    )
    assert len((folder / "calls").read_text()) == 4
    assert settle_change(load_study(folder)) is None


def test_runs_that_cannot_be_recovered_are_counted(originals, tmp_path):
    folder = damaged(originals, tmp_path, "function", delete, "records/*.jsonl", "results.zarr")

    assert "4 could not be, and will be made again" in settle_change(load_study(folder))


@pytest.mark.parametrize("harm", [cut, delete])
def test_a_damaged_result_is_not_read_as_nan(originals, tmp_path, harm):
    folder = damaged(originals, tmp_path, "function", harm, "results.zarr/runs/y/c/0")

    with pytest.raises(UqflowError, match=r"`runs` .* is damaged"):
        open_study(folder / "study.uq")["runs"]
