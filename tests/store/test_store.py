"""The study folder survives crashes, and says what it cannot open."""

import json
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from uqcore import open_study
from uqcore.errors import InputError
from uqcore.simulators.base import Outcome
from uqcore.store import results
from uqcore.store.folder import StudyFolder
from uqcore.store.runs import leases
from uqcore.store.runs.journals import JournalReader, JournalWriter
from uqcore.store.runs.ledger import Ledger
from uqcore.store.runs.records import Point, Record
from uqcore.store.small_arrays import small_arrays, write_small


@pytest.fixture
def folder(tmp_path):
    made = StudyFolder(tmp_path / "study.uq")
    made.create()
    return made


def record(key, value=1.0, revision=1, simulator="s"):
    outcome = Outcome("ok", values={"y": np.full((2, 3), value)})
    return Record(Point(key, {"x": 0.1}, 0, "design"), simulator, revision, outcome, "ok")


def read(folder):
    ledger = Ledger(folder, "s")
    ledger.refresh()
    return {key: found.outcome.values["y"].mean() for key, found in ledger.records.items()}


def test_a_journal_cut_at_any_byte_gives_only_whole_records(folder):
    path = folder.journals / "a.jsonl"
    journal = JournalWriter(path, ["a", "b"])
    journal.append(record("a", 1).encode())
    first = path.stat().st_size
    journal.append(record("b", 2).encode())
    whole = path.read_bytes()

    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert read(folder) == ({"a": 1} if size >= first else {})


def test_a_write_that_runs_out_of_room_leaves_the_journal_usable(folder):
    path = folder.journals / "a.jsonl"
    journal = JournalWriter(path, ["a", "b"])
    journal.append(record("a", 1).encode())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 50, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            journal.append(record("b", 2).encode())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    journal.append(record("b", 2).encode())

    assert read(folder) == {"a": 1, "b": 2}


def test_the_latest_revision_of_the_right_simulator_counts_after_a_merge(folder):
    journal = JournalWriter(folder.journals / "a.jsonl", ["a"])
    for line in (record("a", 2, 2), record("a", 1, 1), record("a", 9, 3, "other")):
        journal.append(line.encode())
    journal.close("done")
    ledger = Ledger(folder, "s")

    ledger.merge(ledger.refresh())

    assert read(folder) == {"a": 2}
    assert not list(folder.journals.glob("*.jsonl"))


def test_a_claim_can_be_taken_once(folder):
    JournalWriter(folder.journals / "a.jsonl", ["a"])

    with pytest.raises(FileExistsError):
        JournalWriter(folder.journals / "a.jsonl", ["a"])


def test_an_owner_on_another_machine_is_alive_while_its_file_is_touched(folder, monkeypatch):
    path = folder.path / "remote.jsonl"
    owner = {"host": "elsewhere", "pid": 1, "started": 0}
    path.write_text(json.dumps({"owner": owner, "claims": []}) + "\n")
    journal = JournalReader(path)
    list(journal.read())

    assert journal.active
    monkeypatch.setattr(leases, "SILENCE", -1)
    assert not journal.active


def test_the_lock_excludes_a_live_process_and_not_a_killed_one(folder):
    code = (
        "import sys, pathlib; from uqcore.store.folder import StudyFolder\n"
        "with StudyFolder(pathlib.Path(sys.argv[1])).writing(): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, folder.path], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(leases.StudyBusy, match=str(other.pid)), folder.writing():
            pass
        other.kill()

    with folder.writing():
        assert leases.holder(folder.locks)
    assert not leases.holder(folder.locks)


def test_results_keep_their_order_and_text_and_open_with_plain_xarray(folder):
    dataset = xr.Dataset(
        {"z": ("input", [1.0, np.nan]), "a": ("input", ["µ", "<b>"])}, {"input": ["k", "a b"]}
    )
    results.save(folder, "stage", xr.DataTree.from_dict({"old": dataset}))
    results.save(folder, "stage", xr.DataTree.from_dict({"y": dataset, "b": dataset}))

    tree = open_study(folder.path).tree("stage")
    plain = xr.open_zarr(folder.results, group="stage/y", consolidated=False)

    assert (list(tree.children), list(tree["y"].data_vars)) == (["y", "b"], ["z", "a"])
    for opened in (tree["y"].to_dataset(), plain):
        assert opened["a"].values.tolist() == ["µ", "<b>"]
        assert opened["z"].sel(input="k") == 1
    assert tree["y"]["z"].idxmax("input") == "k"


def test_a_folder_of_a_newer_format_is_refused(folder):
    (folder.path / "format.json").write_text('{"format": 2}')

    with pytest.raises(InputError, match="format 2, from a newer uqflow"):
        open_study(folder.path)


def test_a_folder_of_other_files_is_never_taken_over(tmp_path):
    (tmp_path / "thesis.tex").touch()

    with pytest.raises(InputError, match="not a study folder"):
        StudyFolder(tmp_path).create()


def test_small_arrays_are_read_by_zarr_as_if_it_had_written_them(tmp_path):
    grid = np.array([[1.5, np.nan, -np.inf], [4, 5, 6]])
    dataset = xr.Dataset({"grid": (("b", "a"), grid.T), "one": 2.5, "whole": ("a", [1, 2])})
    dataset[["whole"]].to_zarr(tmp_path / "group", consolidated=False, zarr_format=3)

    for name in small_arrays(dataset):
        write_small(tmp_path / "group" / name, dataset.variables[name])

    xr.testing.assert_identical(xr.open_zarr(tmp_path / "group", consolidated=False), dataset)
