"""What a shared file system does to a study's folder: late, stale and with other clocks."""

import errno
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import xarray as xr
from cryptography import x509
from driving import until
from network import ABSENCE_SECONDS

from uqcore import load_study, open_study
from uqcore.runner.driver.flights import Flight
from uqcore.runner.driver.threads import ThreadPool
from uqcore.runner.worker.survey import QUESTION, survey
from uqcore.simulators.base import Outcome
from uqcore.status import Status
from uqcore.store import files, results
from uqcore.store.folder import StudyFolder
from uqcore.store.runs import leases
from uqcore.store.runs.journals import Ending, JournalReader, JournalWriter, fence
from uqcore.store.runs.ledger import Ledger
from uqcore.store.runs.records import Point, Record
from uqcore.study.steps.proposing import propose
from uqcore.study.steps.simulating import simulate
from uqflow.clusters.certificates import certify

ELSEWHERE = {"host": "elsewhere", "pid": 1, "started": 0}
HEADER = json.dumps({"owner": ELSEWHERE, "claims": ["a"]}).encode() + b"\n"
DONE = b'{"ending": "done", "reason": ""}\n'
RECORD = Record(Point("a", {"x": 1.0}, 0, "design", 0), "s", 1, Outcome(Status.OK), Status.OK)


@pytest.fixture
def folder(tmp_path):
    (made := StudyFolder(tmp_path / "study.uq")).create()
    made.journals.mkdir(parents=True)
    return made


@pytest.mark.parametrize(
    "seen",
    [b"", HEADER, HEADER + bytes(40) + RECORD.encode()[40:] + DONE],
    ids=["empty", "short", "with a gap"],
)
def test_a_batch_whose_record_is_seen_late_is_waited_for(folder, seen):
    (path := folder.journals / "a.jsonl").write_bytes(seen)
    (future := Future()).set_result(None)
    flight, ledger = Flight(JournalReader(path), [], future), Ledger(folder, "s")
    assert not flight.is_over(ledger)

    path.write_bytes(HEADER + RECORD.encode() + DONE)

    assert flight.is_over(ledger)
    assert list(ledger.records) == ["a"]


def test_a_handle_that_has_gone_stale_is_opened_again(folder, monkeypatch):
    (folder.journals / "a.jsonl").write_bytes(HEADER + RECORD.encode())
    folder.turn, opened, really = "ours", set(), Path.open

    def stale_at_first(path, *arguments):
        if path not in opened:
            opened.add(path)
            raise OSError(errno.ESTALE, "Stale file handle")
        return really(path, *arguments)

    monkeypatch.setattr(Path, "open", stale_at_first)
    assert folder.turn == "ours"
    assert len(list(JournalReader(folder.journals / "a.jsonl").read())) == 1


@pytest.mark.parametrize("is_made", [False, True])
def test_results_are_held_where_links_fail(folder, monkeypatch, is_made):
    def link(source, target, really=os.link):
        if is_made:
            really(source, target)
        raise OSError(errno.EEXIST if is_made else errno.EXDEV, "no link")

    monkeypatch.setattr(os, "link", link)
    results.save(folder, "runs", xr.DataTree(xr.Dataset({"y": ("run", [1.0, 2.0])})))
    held = results.hold(folder, "runs")
    assert results.open_result(folder, "runs")["y"].values.tolist() == [1, 2]

    results.remove(folder, "runs")

    assert held["y"].values.tolist() == [1, 2]


def test_what_a_process_of_another_machine_holds_is_not_swept(folder):
    ended = subprocess.Popen(["true"])
    ended.wait()
    here = folder.new_hold().name.replace(str(os.getpid()), str(ended.pid), 1)
    for name in (here, there := f"{ended.pid}-0-elsewhere"):
        (folder.held / name).mkdir(parents=True)

    folder.sweep()

    assert [path.name for path in folder.held.iterdir()] == [there]


def test_a_lock_that_is_still_being_written_is_not_free(folder):
    folder.locks.mkdir()
    (lock := folder.locks / "1").touch()
    owner = json.dumps({"owner": leases.this_process()}) + "\n"
    threading.Timer(0.1, lock.write_text, [owner]).start()
    with pytest.raises(leases.StudyBusy), folder.writing():
        pass


def test_the_first_writer_counts_unless_its_file_is_damaged(tmp_path):
    assert [files.write_first(tmp_path / "a", {"n": n})["n"] for n in (1, 2)] == [1, 1]
    (tmp_path / "a").write_text("?\n")
    assert [files.write_first(tmp_path / "a", {"n": n})["n"] for n in (3, 4)] == [3, 3]


@pytest.mark.slow
def test_nodes_that_write_a_file_at_the_same_moment_agree_on_the_first(machines):
    """The loser has just been told that the file is absent, and remembers that."""
    shared, commands = machines
    mounts = [shared.path, *(shared.path.with_name(name) for name in commands)]
    together = threading.Barrier(len(mounts), timeout=120)

    def write(mount, name):
        together.wait()
        return files.write_first(mount / name, {"by": mount.name})["by"]

    with ThreadPoolExecutor(len(mounts)) as pool:
        for name in "abcde":
            assert len(set(pool.map(write, mounts, [name] * len(mounts)))) == 1


def test_the_lock_of_a_dead_machine_whose_clock_was_ahead_is_taken(folder, monkeypatch, capsys):
    monkeypatch.setattr(leases, "HEARTBEAT", 0.1)
    monkeypatch.setattr(leases, "SILENCE", 0.2)
    files.write_json(folder.locks / "1", {"owner": ELSEWHERE})
    os.utime(folder.locks / "1", (0, time.time() + 7200))
    with folder.writing():
        assert leases.holder(folder.locks)["pid"] == os.getpid()
    assert "Process 1 on elsewhere has not released this study" in capsys.readouterr().err


@pytest.mark.slow
def test_the_wait_for_the_run_of_a_dead_machine_is_explained(site, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT", 0.1)
    monkeypatch.setattr(leases, "SILENCE", 1.5)
    study, seen = load_study(site.write(1)), []
    (point,) = propose(study, "design", [])
    files.write_json(study.folder.journals / "a.jsonl", {"owner": ELSEWHERE, "claims": [point.key]})

    simulate(study, [point], ThreadPool, watch=seen.append)

    assert any(progress.waiting.startswith("1 silent") for progress in seen)
    assert len(site.calls()) == 1


@pytest.mark.parametrize(("age", "is_new"), [(600, False), (7200, True)])
def test_a_clock_that_is_behind_does_not_shorten_a_lease(tmp_path, age, is_new):
    (path := tmp_path / "journal").touch()
    os.utime(path, (0, time.time() - age))
    assert leases.Pulse(path, is_new=is_new).silence() == 0


def test_a_node_whose_clock_is_behind_can_take_the_certificate(tmp_path):
    certify(tmp_path)
    certificate = x509.load_pem_x509_certificate((tmp_path / "key.pem").read_bytes())
    assert certificate.not_valid_before_utc.timestamp() < time.time() - 86400
    assert (tmp_path / "key.pem").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_an_owner_learns_that_another_node_has_fenced_it_off(machines):
    shared, _ = machines
    journal = JournalWriter(path := shared.path / "a.jsonl", ["a"])
    assert journal.is_at(path)

    fence(shared.disk / "a.jsonl", 90)

    assert until(lambda: not journal.is_at(path), 2 * ABSENCE_SECONDS)
    journal.close(Ending.LOST)


@pytest.mark.slow
def test_a_study_that_moves_from_node_to_node_repeats_no_run(site, machines):
    """Each node has just listed the records, and found no turn, when the other adds some."""
    code = """if True:
        import sys
        from uqcore import load_study
        from studies import update
        for _ in sys.stdin:
            update(sys.argv[1])
            load_study(sys.argv[1]).ledger.refresh()
            print("done", flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[1]}
    drivers = [
        subprocess.Popen([*node, sys.executable, "-c", code, site.path], text=True, **pipes)
        for node in machines[1].values()
    ]
    for size, driver in zip((2, 4, 6, 8), drivers * 2, strict=True):
        site.write(size)
        time.sleep(1.1)  # for which sshfs keeps the study file's size
        print(file=driver.stdin, flush=True)
        assert "done\n" in iter(driver.stdout.readline, "")

    assert len(site.calls()) == len(set(site.calls())) == 8
    on_disk = machines[0].disk / site.store.relative_to(machines[0].path)
    assert set(open_study(on_disk).runs["run_host"].values) == {"one", "two"}


def test_a_trial_names_the_operation_that_a_file_system_lacks(tmp_path, monkeypatch):
    simulator = SimpleNamespace(lacks=lambda: None)
    for name in ("sound", "undated"):
        files.write_json(tmp_path / name / QUESTION, {"token": name})
    sound = survey(tmp_path / "sound", simulator)
    assert not (sound.refused or sound.limited) and abs(sound.file_skew) < 30

    monkeypatch.setattr(os, "utime", Mock(side_effect=OSError(errno.EPERM, "Not permitted")))

    assert survey(tmp_path / "undated", simulator).refused == {"date a file": "Not permitted"}
