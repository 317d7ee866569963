"""Studies on a real SLURM, with one node on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from driving import make_runs, outcome, until

from uqcore import load_study
from uqcore.errors import UqflowError
from uqcore.study.steps.planning import propose
from uqcore.study.steps.simulating import simulate
from uqflow.tasks import workers_for

pytestmark = pytest.mark.slurm
SLURM = {"kind": "slurm", "host": "127.0.0.1"}
CONFIGURATION = """
ClusterName=uqflow
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def jobs(state="PENDING,RUNNING"):
    return ask("squeue", "--noheader", "--format=%i", f"--states={state}").split()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module", autouse=True)
def slurm():
    if os.geteuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("this needs root, slurm-wlm and munge")
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        ports = {"controller": free_port(), "node": free_port()}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, **ports))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        munge = [
            "munged",
            "-F",
            "--force",
            *(f"--{o}={folder}/munge.{f}" for o, f in files.items()),
        ]
        daemons = [subprocess.Popen(munge)]
        try:
            until((folder / "munge.socket").exists, 30)
            daemons += [subprocess.Popen([daemon, "-D"]) for daemon in ("slurmctld", "slurmd")]
            until(lambda: ask("sinfo", "--noheader", "--format=%t") == "idle", 60)
            yield
            ask("scancel", "--partition=main")
            until(lambda: not jobs("RUNNING,COMPLETING"), 60)
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def test_a_study_finishes_although_its_jobs_are_cancelled_midway(site, server):
    site.write(12)
    site.hold(after=4)
    (choice := site.folder / "site.yaml").write_text(
        "cluster: {kind: slurm, host: 127.0.0.1, cores: 4, workers: 3}"
    )
    command = site.start("run", site.path, "--cluster", choice, server=server)
    site.reach(6, command)
    assert (len(jobs("RUNNING")), len(jobs("PENDING"))) == (2, 1)

    cancelled = jobs()
    ask("scancel", *cancelled)
    until(lambda: not set(jobs("RUNNING,COMPLETING")) & set(cancelled))
    site.free()
    status, said = outcome(command)

    assert status == 0
    assert "12 done, 0 failed" in said
    assert len(site.calls("ended")) == len(set(site.calls("ended"))) == 12
    assert len(site.calls()) == 14
    assert not jobs()


def test_the_shipped_example_runs_its_driver_in_a_job(site, server, monkeypatch, tmp_path):
    shipped = Path(__file__).parents[1] / "deploy" / "slurm"
    (tmp_path / "uqflow").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m uqflow "$@"')
    (tmp_path / "uqflow").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PREFECT_API_URL", server)
    arguments = [shipped / "driver.sbatch", site.write(2, cluster=SLURM), shipped / "cluster.yaml"]

    done = subprocess.run(["sbatch", "--wait", f"--output={tmp_path}/log", *arguments])

    assert done.returncode == 0, (tmp_path / "log").read_text()
    assert len(site.calls("ended")) == 2


def test_workers_that_live_10_seconds_start_only_one_run_of_6(site):
    path = site.write(5, "time.sleep(6)", cluster=SLURM | {"workers": 2, "walltime": "10s"})

    runs = make_runs(path)

    assert set(runs["run_status"].values) == {"ok"}
    assert site.calls() == site.calls("ended")
    assert list(Counter(note["job"] for note in site.notes("started")).values()) == [1] * 5


def test_an_mpi_run_has_a_job_of_its_own_with_its_ranks(site):
    simulator = {"command": "srun sh -c 'echo $OMP_NUM_THREADS$SOLVER' | grep -c 1x"}
    outputs = {"y": {"from": "stdout", "pattern": r"(\d+)"}}
    cluster = SLURM | {"cores": 3, "mpi": True, "memory": "1GB", "setup": ["export SOLVER=x"]}
    path = site.write(2, simulator=simulator, outputs=outputs, cluster=cluster)
    assert list(make_runs(path)["y"].values) == [3, 3]


def test_jobs_follow_the_pending_runs_and_are_released_for_the_analysis(site):
    study = load_study(site.write(2, cluster=SLURM | {"workers": 50}))
    with workers_for(study) as workers:
        simulate(
            study, propose(study, "design", []), lambda: nullcontext(workers), watch=workers.follow
        )
        assert 1 <= len(jobs()) <= 2
        workers.release()
        assert until(lambda: not jobs(), 50)


def test_a_job_lets_its_solver_finish_after_the_driver_is_killed(site, server):
    site.write(1, cluster=SLURM)
    site.hold(after=0)
    command = site.start("run", site.path, server=server)
    site.reach(1, command)

    command.kill()
    until(lambda: not site.processes("distributed.cli.dask_worker"))
    site.free()
    until(lambda: not jobs())

    assert make_runs(site.path).sizes["run"] == len(site.calls()) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"queue": "absent"}, "`sbatch` refuses the workers' jobs: .*invalid partition"),
        ({"setup": ["modul load solver"]}, "This set-up line failed: modul load solver"),
        ({"directives": ["-o /absent/log"]}, "cannot see the study's folder"),
    ],
)
def test_jobs_that_cannot_work_end_the_study_with_the_reason(site, keys, message):
    with pytest.raises(UqflowError, match=message):
        make_runs(site.write(2, cluster=SLURM | keys))
    assert not site.calls()


def test_a_run_that_outlasts_a_whole_job_is_not_tried_for_ever(site):
    site.hold(after=0)
    with ThreadPoolExecutor() as threads:
        made = threads.submit(make_runs, site.write(1, cluster=SLURM | {"walltime": "1s"}))
        site.reach(1)
        ask("scancel", *jobs())  # as SLURM would when its smallest limit, a minute, is up
        with pytest.raises(UqflowError, match=r"Raise `cluster\.walltime`"):
            made.result()
    assert len(site.calls()) == 1
