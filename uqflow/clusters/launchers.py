"""Starting a worker: as a process on this machine, or as a job of SLURM, PBS, SGE or LSF."""

import asyncio
import getpass
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from uqcore.errors import InputError, UqflowError
from uqcore.runner.remote import JOB_END
from uqcore.spec.cluster import Cluster

WORKER_MEMORY = 400 * 2**20  # the worker and its runner, beside the solvers
_IDLE = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}  # its threads only wait
_LISTINGS = {
    "slurm": "squeue --noheader --all --format=%i --user",
    "pbs": "qstat -u",
    "sge": "qstat -u",
    "lsf": "bjobs -u",
}


def _guarded(setup: Sequence[str]) -> list[str]:
    """Return the set-up lines, such that one that fails ends the job and is named."""
    return [
        f"{{ {line}\n}} || {{ echo {shlex.quote(f'This set-up line failed: {line}')}; exit 1; }}"
        for line in setup
    ]


class Processes:
    """Workers on this machine. Each has its own session, out of reach of the terminal's Ctrl-C."""

    pause = 0.5

    def __init__(self, cluster: Cluster) -> None:
        self._setup, self._threads = cluster.setup, cluster.slots
        self._started: dict[str, psutil.Popen] = {}

    def submit(self, name: str, scheduler: str, options: Sequence[str], log: Path) -> str:
        command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", scheduler, *options]
        command += ["--name", name, "--nthreads", str(self._threads)]
        command += ["--memory-limit", "0", "--death-timeout", "20"]
        if self._setup:
            script = [*_guarded(self._setup), f"exec {shlex.join(command)}"]
            command = ["bash", "-c", "\n".join(script)]
        with log.open("wb") as file:
            self._started[name] = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | _IDLE,
                start_new_session=True,
            )
        return name

    def alive(self) -> Collection[str]:
        return [name for name, process in self._started.items() if process.poll() is None]

    def cancel(self, jobs: Sequence[str]) -> None:
        for worker in map(self._started.pop, jobs):
            with suppress(psutil.NoSuchProcess):
                for process in (worker, *worker.children()):  # its runner, but no supervisor
                    process.kill()
            worker.wait()


def _job_class(kind: str) -> Any:
    # Importing dask-jobqueue would make Ctrl-C exit with status 0, and fail in any other thread.
    with patch("signal.signal"):
        return getattr(import_module(f"dask_jobqueue.{kind}"), f"{kind.upper()}Job")


class Queue:
    """Workers in the jobs of a batch queue, whose scripts dask-jobqueue writes and submits."""

    pause = 5.0

    def __init__(self, cluster: Cluster, study: str, walltime: float) -> None:
        self._cluster, self._walltime, self._kind = cluster, walltime, _job_class(cluster.kind)
        self._job_name = "uqflow-" + re.sub(r"[^\w-]+", "-", study, flags=re.ASCII)[:40]

    def check(self) -> None:
        if not shutil.which(command := self._kind.submit_command):
            raise InputError(
                f"cluster.kind: {self._cluster.kind} needs `{command}`, which is not on this "
                "machine. `--cluster local` runs the study here."
            )

    def job(self, name: str, scheduler: str, options: Sequence[str], log: Path) -> Any:
        """Return the job of one worker."""
        cluster = self._cluster
        keywords, directives = _resources(cluster, math.ceil(self._walltime / 60))
        end = f"export {JOB_END}=$(($(date +%s) + {self._walltime:.0f}))"
        return self._kind(
            scheduler,
            name=name,
            job_name=self._job_name,
            queue=cluster.queue,
            cores=cluster.runs_per_job,  # the worker's threads: `directives` ask for the real cores
            processes=1,
            memory=0,
            python=f"{shlex.quote(cluster.python or sys.executable)} -P",
            worker_command="uqcore.runner.job",
            worker_extra_args=[shlex.quote(option) for option in options],
            job_extra_directives=[*directives, f'-o "{log}"', *cluster.directives],
            job_script_prologue=[end, *_guarded(cluster.setup)],
            **keywords,
        )

    def submit(self, name: str, scheduler: str, options: Sequence[str], log: Path) -> str:
        job, command = self.job(name, scheduler, options, log), self._kind.submit_command
        try:
            asyncio.run(job.start())
        except (RuntimeError, ValueError) as error:
            reason = str(error).rpartition("stderr:")[2].strip() or str(error)
            raise UqflowError(f"`{command}` refuses the workers' jobs: {reason}") from None
        return job.job_id

    def alive(self) -> Collection[str] | None:
        command = [*_LISTINGS[self._cluster.kind].split(), getpass.getuser()]
        listing = _call(command)
        if listing is None or (listing.returncode and "No unfinished job" not in listing.stderr):
            return None
        return set(re.findall(r"^\s*(\d+)", listing.stdout, re.MULTILINE))

    def cancel(self, jobs: Sequence[str]) -> None:
        _call([self._kind.cancel_command, *jobs])


def _call(command: list[str]) -> subprocess.CompletedProcess[str] | None:
    with suppress(subprocess.TimeoutExpired):
        return subprocess.run(
            command, capture_output=True, text=True, timeout=60, start_new_session=True
        )
    return None


def _resources(cluster: Cluster, minutes: int) -> tuple[dict[str, Any], list[str]]:
    """Return the keywords of dask-jobqueue, and the directives, that ask for one job's share."""
    cores, nodes, ranks = cluster.cores * cluster.runs_per_job, cluster.nodes, cluster.uses_ranks
    memory = cluster.memory and cluster.memory * cluster.runs_per_job + WORKER_MEMORY
    megabytes = math.ceil((memory or 0) / 2**20)
    clock = f"{minutes // 60:02d}:{minutes % 60:02d}"
    keywords: dict[str, Any] = {"walltime": f"{clock}:00"}
    keywords["account" if cluster.kind in ("slurm", "pbs") else "project"] = cluster.account
    match cluster.kind:
        case "slurm":
            keywords["job_directives_skip"] = ["#SBATCH -n ", "--cpus-per-task=", "--mem="]
            keywords["job_mem"] = "0"
            tasks, threads = (cores, 1) if ranks else (1, cores)
            lines = [f"--nodes={nodes}", f"--ntasks-per-node={tasks}", f"--cpus-per-task={threads}"]
            return keywords, lines + [f"--mem={megabytes}M"] * bool(memory)
        case "pbs":
            chunk = f"select={nodes}:ncpus={cores}" + f":mpiprocs={cores}" * ranks
            keywords["resource_spec"] = chunk + f":mem={megabytes}mb" * bool(memory)
            return keywords, ["-V", "-j oe", *["-l place=scatter"] * (nodes > 1)]
        case "sge":
            lines = ["-V", "-S /bin/bash"]
            if cores * nodes > 1 and not any("-pe " in line for line in cluster.directives):
                lines.append(f"-pe {'mpi' if ranks else 'smp'} {cores * nodes}")
            return keywords, lines + [f"-l h_vmem={math.ceil(megabytes / cores)}M"] * bool(memory)
        case _:
            keywords |= {"walltime": clock, "ncpus": 1, "mem": memory or 0}
            keywords["job_directives_skip"] = ["#BSUB -n ", *["#BSUB -M "] * (not memory)]
            return keywords, [f"-n {cores * nodes}", f'-R "span[ptile={cores}]"']
