"""Attempts at one run never share files, and one that was taken for dead records nothing."""

import json
import os
import threading
import time

import psutil
import pytest
from driving import make_runs, meanwhile, until
from studies import finish, update

from uqcore.runner.driver import flights
from uqcore.runner.worker import allocation
from uqcore.store.folder import StudyFolder
from uqcore.store.runs import leases

STUDY = """
inputs: {x: {uniform: [0, 1]}}
simulator: {command: 'sh solver.sh {{ x }}', files: [solver.sh]}
outputs: {y: {from: result, pattern: 'y=(\\S+)'}}
design: {size: 1}
validation: false
emulator: false
"""
ELSEWHERE = {"host": "elsewhere", "pid": 1, "started": 0}


def test_each_attempt_has_its_own_folder_and_the_recorded_one_gets_the_plain_name(tmp_path):
    script = f"""
        pwd >> '{tmp_path}/folders'
        test $(wc -l < '{tmp_path}/folders') = 2 || kill -9 $$
        echo y=1 z=2 > out; ln -s "$PWD/out" result
    """
    finish(tmp_path, STUDY, solver_sh=script)

    assert len(set((tmp_path / "folders").read_text().splitlines())) == 2
    (kept,) = (tmp_path / "study.uq" / "runs").iterdir()
    assert not kept.suffix
    assert finish(tmp_path, STUDY.replace("y=", "z=")).runs["y"].item() == 2


def watcher(site):
    """Return the process that watches the one run under way."""
    (journal,) = site.store.glob("records/active/*.jsonl")
    return psutil.Process(json.loads(journal.read_text().splitlines()[0])["owner"]["pid"])


@pytest.mark.slow
def test_an_attempt_that_wakes_after_it_was_taken_for_dead_records_nothing(site, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE", 12)
    monkeypatch.setattr(flights.Flight, "send", lambda *_: None)  # as if on another machine
    path = site.write(1, "y = count")
    site.hold(after=0)
    made = meanwhile(make_runs, path)
    site.reach(1)
    (sleeper := watcher(site)).suspend()
    site.reach(2)
    sleeper.resume()
    until(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE, 60)
    site.free()

    assert made.result(200)["y"].item() == 2
    records = [line for file in site.store.glob("records/*.jsonl") for line in file.open()]
    assert len(records) == len(site.calls("ended")) == 1


@pytest.mark.slow
def test_a_hung_worker_is_replaced_and_repeats_no_run(site, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE", 12)
    site.hold(after=0)
    made = meanwhile(make_runs, site.write(3, "time.sleep(0.6)", cluster={"workers": 1}))
    site.reach(1)
    site.processes("dask_worker")[0].suspend()
    site.free()

    assert sorted(made.result(200)["x"].values) == site.calls()
    assert len(list(site.store.glob("logs/worker-*"))) == 2


@pytest.mark.slow
def test_time_spent_suspended_does_not_count_towards_the_timeout(site):
    path = site.write(1, "time.sleep(0.5)", simulator={"python": "model.py:simulate", "timeout": 7})
    site.hold(after=0)
    made = meanwhile(update, path)
    site.reach(1)
    (sleeper := watcher(site)).suspend()
    time.sleep(8)
    site.free()
    sleeper.resume()

    assert made.result(200).runs["run_status"].item() == "ok"


def test_a_run_that_always_kills_its_watcher_fails_after_its_retries(site):
    runs = update(site.write(2, "if x > 0.5: os.kill(os.getppid(), 9); time.sleep(60)")).runs

    assert sorted(runs["run_status"].values) == ["failed", "ok"]
    assert len(site.calls()) == 1 + 4


def test_a_solver_stays_in_the_session_of_its_pbs_job(site, monkeypatch):
    monkeypatch.setenv("PBS_JOBID", "7.head")
    assert update(site.write(1, "y = os.getsid(0)")).runs["y"].item() == os.getsid(0)


def test_a_job_has_ended_once_its_script_is_gone(monkeypatch):
    script = psutil.Popen(["sleep", "60"])
    monkeypatch.setenv(allocation.JOB_PROCESS, str(script.pid))
    assert not allocation.has_ended()
    script.kill()
    script.wait()
    assert allocation.has_ended()


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_silence_is_timed_by_the_watchers_clock_alone(tmp_path, skew):
    (path := tmp_path / "journal").touch()
    pulse = leases.Pulse(path)
    os.utime(path, (0, time.time() + skew))
    first = pulse.silence()
    time.sleep(0.05)
    assert first < pulse.silence() < leases.SILENCE

    os.utime(path, (0, time.time() + skew + 5))
    assert pulse.silence() == 0


def test_the_lock_of_a_machine_whose_clock_is_behind_holds_until_it_falls_silent(
    tmp_path, monkeypatch
):
    folder = StudyFolder(tmp_path / "study.uq")
    folder.create()
    folder.locks.mkdir()
    (lock := folder.locks / "1").write_text(json.dumps({"owner": ELSEWHERE}))
    os.utime(lock, (0, 0))
    refused = threading.Event()

    def beat():
        os.utime(lock, (0, time.time() - 3600))
        return refused.is_set()

    beating = meanwhile(until, beat, 30)
    with pytest.raises(leases.StudyBusy), folder.writing():
        pass
    refused.set()
    beating.result()

    monkeypatch.setattr(leases, "HEARTBEAT", 0.05)
    with folder.writing():
        assert leases.holder(folder.locks)["pid"] == os.getpid()
