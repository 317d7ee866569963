"""`uqflow run` as a process: its exit statuses, its server, and every way of ending it."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from driving import outcome, until

from uqcore import open_study
from uqflow.server import Server


def task_states(home):
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        return dict(database.execute("select name, state_name from task_run"))


def addresses(processes):
    connections = [c for process in processes for c in process.net_connections("inet")]
    return {end.ip for c in connections for end in (c.laddr, c.raddr) if end}


def test_a_study_needs_no_server_stays_on_loopback_and_is_not_run_twice(site, server, tmp_path):
    site.write(6)
    site.hold(after=2)
    command = site.start("run", site.path, PREFECT_HOME=str(tmp_path / "home"))
    site.reach(3, command)
    assert addresses(site.processes()) == {"127.0.0.1"}

    status, said = site.run(server=server)
    assert status == 1
    assert "already running" in said

    site.free()
    status, said = outcome(command)
    assert status == 0
    assert "6 done, 0 failed" in said
    assert (site.store / "report.html").exists()
    assert not site.processes()
    names = ["design", "simulate", "describe design", "report"]
    assert task_states(tmp_path / "home") == dict.fromkeys(names, "Completed")
    assert len(site.calls()) == len(set(site.calls())) == 6


@pytest.mark.slow
def test_an_invalid_emulator_is_status_3_if_strict_and_a_second_run_makes_no_call(site, server):
    wild = "y = 1e3 * (x * 1e6 % 1) if count > 8 else y"
    site.write(8, wild, validation={"size": 10}, emulator={})
    assert site.run("--workers", 1, server=server)[0] == 0
    workers = list(site.store.glob("logs/worker-*"))

    status, said = site.run("--strict", server=server)

    assert status == 3
    assert "Do not rely on this yet" in said
    assert len(site.calls()) == 18
    assert list(site.store.glob("logs/worker-*")) == workers


@pytest.mark.slow
def test_a_simulator_that_always_fails_is_status_1_with_its_reason(site, server):
    site.write(20, "raise ValueError('no mesh')")
    out, err = (command := site.start("run", site.path, server=server)).communicate()
    assert command.returncode == 1
    assert "runs all failed" in err
    assert "ValueError: no mesh" in err
    assert "prefect" not in (out + err).lower()


@pytest.mark.slow
def test_a_server_that_is_not_there_is_named(site):
    site.write(2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/api"
        status, said = site.run(server=url)
    assert status == 1
    assert f"Cannot use the Prefect server at {url}" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number", "shared"),
    [
        (os.killpg, signal.SIGINT, True),
        (os.kill, signal.SIGTERM, True),
        (os.killpg, signal.SIGINT, False),
    ],
)
def test_a_signal_ends_every_process_and_keeps_what_finished(site, server, send, number, shared):
    site.write(8)
    site.hold(after=3)
    command = site.start("run", site.path, "--workers", 2, server=server if shared else None)
    site.reach(5, command)

    send(command.pid, number)
    status, said = outcome(command)

    assert status == 1
    assert "Finished runs are kept" in said
    assert not site.processes()
    assert sorted(open_study(site.store).runs["x"].values) == site.calls("ended")
    assert len(site.calls("ended")) == 3


@pytest.mark.slow
def test_runs_outlive_a_killed_driver_and_a_larger_design_adds_only_its_own(site, server, api):
    from uqflow.flows import run_study

    site.write(20)
    site.hold(after=12)
    command = site.start("run", site.path, "--workers", 2, server=server)
    site.reach(14, command)

    command.kill()
    command.wait()
    site.free()
    until(lambda: not site.processes())
    assert len(site.calls("ended")) >= 14

    assert run_study(site.path).runs.sizes["run"] == len(site.calls()) == 20
    site.write(30)
    assert sorted(run_study(site.path).runs["x"].values) == site.calls()
    assert len(site.calls()) == 30


@pytest.mark.slow
def test_a_killed_command_takes_its_temporary_server_with_it(site):
    site.write(2)
    site.hold(after=0)
    command = site.start("run", site.path)
    site.reach(1, command)
    assert site.processes("uqflow.server")
    command.kill()
    site.free()
    assert until(lambda: not site.processes())


@pytest.mark.slow
@pytest.mark.parametrize("fate", [psutil.Process.kill, psutil.Process.suspend])
def test_a_study_finishes_although_its_server_dies(site, tmp_path, fate):
    site.write(8)
    site.hold(after=2)
    variables = os.environ | {"PREFECT_HOME": str(tmp_path / "home")}
    with closing(Server(full=False, environment=variables)) as mortal:
        mortal.start()
        mortal.wait()
        command = site.start("run", site.path, server=mortal.url)
        site.reach(3, command)
        fate(psutil.Process(mortal.process.pid))
        site.free()
        status, said = outcome(command)
    assert status == 0, said
    assert "stopped answering" in said
    assert "8 done" in said
    assert len(site.calls()) == 8


@pytest.mark.slow
def test_a_program_that_imports_prefect_first_keeps_its_records_and_stays_private(site, tmp_path):
    program = """
import sys
from prefect import flow
from uqflow.flows import run_study

def audit(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        print(arguments[1][0])

sys.addaudithook(audit)
run_study(sys.argv[1])

from prefect import get_client
print("analytics", get_client(sync_client=True).request("GET", "/admin/settings").json()["server"]["analytics_enabled"])
"""  # noqa: E501
    untold = ("DO_NOT_TRACK", "PREFECT_SERVER_ANALYTICS_ENABLED")
    variables = {name: value for name, value in os.environ.items() if name not in untold}
    done = subprocess.run(
        [sys.executable, "-c", program, site.write(3)],
        env=variables | {"PREFECT_HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr
    assert set(done.stdout.splitlines()) == {"127.0.0.1", "analytics False"}
    assert list(task_states(tmp_path / "home").values()) == ["Completed"] * 4
