"""Starting a worker: as a process on this machine, after its set-up lines."""

import os
import shlex
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from uqcore.runner.worker.allocation import apart
from uqcore.spec.cluster import Cluster

WORKER_MEMORY = 400 * 2**20  # the worker and its runner, beside the solvers
_IDLE = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}  # its threads only wait


def guarded(setup: Sequence[str]) -> list[str]:
    """Return the set-up lines, such that one that fails ends the job and is named."""
    return [
        f"{{ {line}\n}} || {{ echo {shlex.quote(f'This set-up line failed: {line}')}; exit 1; }}"
        for line in setup
    ]


class Processes:
    """Workers on this machine. Each is out of reach of the terminal's Ctrl-C."""

    pause = 0.5

    def __init__(self, cluster: Cluster) -> None:
        self._setup, self._threads = cluster.setup, cluster.slots
        self._started: dict[str, psutil.Popen] = {}

    def submit(self, name: str, scheduler: str, options: Sequence[str], log: Path) -> str:
        command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", scheduler, *options]
        command += ["--name", name, "--nthreads", str(self._threads)]
        command += ["--memory-limit", "0", "--death-timeout", "20"]
        if self._setup:
            script = [*guarded(self._setup), f"exec {shlex.join(command)}"]
            command = ["bash", "-c", "\n".join(script)]
        with log.open("wb") as file:
            self._started[name] = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | _IDLE,
                **apart(),
            )
        return name

    def alive(self) -> Collection[str]:
        return [name for name, process in self._started.items() if process.poll() is None]

    def why_waiting(self, job: str) -> str:
        return ""

    def cancel(self, jobs: Sequence[str]) -> None:
        for worker in map(self._started.pop, jobs):
            with suppress(psutil.NoSuchProcess):
                for process in (worker, *worker.children()):  # its runner, but no supervisor
                    process.kill()
            worker.wait()
