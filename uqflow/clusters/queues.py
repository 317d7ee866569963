"""Starting a worker as a job of SLURM, PBS, SGE or LSF."""

import getpass
import math
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from uqcore.errors import InputError, UqflowError
from uqcore.runner.worker.allocation import without_squeue_defaults
from uqcore.runner.worker.remote import JOB_END
from uqcore.spec.cluster import Cluster
from uqflow.clusters import environment
from uqflow.clusters.fleets import QueueFull
from uqflow.clusters.launchers import WORKER_MEMORY, guarded

_ANSWER_SECONDS = 60
_SPECIAL = re.compile(r"""['"$%,:#`\\\n]""")  # what some queue acts on in a directive's path


class _Dialect(NamedTuple):
    """How to talk to a queue. Its commands answer only in text."""

    listing: str
    """With a user's name, this lists that user's jobs, each on a line that starts with its id."""
    details: str
    """With a job's id, this prints what `reason` finds."""
    reason: str
    full: str
    """Matches a refusal that holds only until some of the user's jobs have ended."""


_DIALECTS = {
    "slurm": _Dialect(
        "squeue --noheader --all --format=%i --user",
        "squeue --noheader --states=PENDING --format=reason=%r --jobs",
        r"reason=(?!None)(.+)",
        r"MaxSubmit|GrpSubmit|temporarily unavailable",
    ),
    "pbs": _Dialect(
        "qstat -u",
        "qstat -f",
        r"comment = (Not Running.+|Can Never Run.+|job held.+)",
        r"would exceed|Maximum number of jobs",
    ),
    "sge": _Dialect(
        "qstat -u",
        "qstat -j",
        r"scheduling info:\s+([^\s(].+)",
        r"jobs are allowed per",
    ),
    "lsf": _Dialect(
        "bjobs -u", "bjobs -p", r"(?m)^ +(\S.*?);?$", r"[Pp]ending job (slot )?threshold"
    ),
}


def _job_class(kind: str) -> Any:
    # Importing dask-jobqueue would make Ctrl-C exit with status 0, and fail in any other thread.
    with patch("signal.signal"):
        return getattr(import_module(f"dask_jobqueue.{kind}"), f"{kind.upper()}Job")


class Queue:
    """Workers in the jobs of a batch queue, whose scripts dask-jobqueue writes.

    A job is known by its number, to which SLURM adds `;CLUSTER` if it went to a named cluster.
    """

    pause = 5.0

    def __init__(self, cluster: Cluster, study: str, walltime: float) -> None:
        self._cluster, self._walltime, self._kind = cluster, walltime, _job_class(cluster.kind)
        self._job_name = "uqflow-" + re.sub(r"[^\w-]+", "-", study, flags=re.ASCII)[:40]
        self._dialect = _DIALECTS[cluster.kind]
        self._sites = set[str]()
        self._prologue: list[str] = []

    def prepare(self, private: Path) -> None:
        """Check that the queue is here, and leave what its jobs need in a folder of their own."""
        if not shutil.which(command := self._kind.submit_command):
            raise InputError(
                f"cluster.kind: {self._cluster.kind} needs `{command}`, which is not on this "
                "machine. `--cluster local` runs the study here."
            )
        if self._cluster.kind in ("pbs", "sge"):  # their `-V` shows the values to other users
            path = private / "environment"
            path.touch(mode=0o600)
            path.write_text(environment.as_script(), errors="surrogateescape")
            self._prologue = [f". {shlex.quote(str(path))}"]

    def job(self, name: str, scheduler: str, options: Sequence[str], log: Path) -> Any:
        """Return the job of one worker."""
        cluster = self._cluster
        keywords, directives = _resources(cluster, math.ceil(self._walltime / 60))
        end = f"export {JOB_END}=$(($(date +%s) + {self._walltime:.0f}))"
        output, prologue = f'-o "{log}"', [*self._prologue, end, *guarded(cluster.setup)]
        if _SPECIAL.search(str(log)):
            output = "-o /dev/null"
            prologue.insert(0, f"exec >{shlex.quote(str(log))} 2>&1 || exit 1")
        return self._kind(
            scheduler,
            name=name,
            job_name=self._job_name,
            queue=cluster.queue,
            cores=cluster.runs_per_job,  # the worker's threads: `directives` ask for the real cores
            processes=1,
            memory=0,
            python=f"{shlex.quote(cluster.python or sys.executable)} -P",
            worker_command="uqcore.runner.worker.job",
            worker_extra_args=[shlex.quote(option) for option in options],
            job_extra_directives=[*directives, output, *cluster.directives],
            job_script_prologue=prologue,
            **keywords,
        )

    def submit(self, name: str, scheduler: str, options: Sequence[str], log: Path) -> str:
        job, command = self.job(name, scheduler, options, log), self._kind.submit_command
        script = job.job_script()
        with tempfile.NamedTemporaryFile("w", suffix=".sh") as file:  # only its owner can read it
            file.write(script)
            file.flush()
            arguments = [] if getattr(job, "use_stdin", False) else [file.name]
            answer = _call([command, *arguments], environment.for_jobs(), script)
        if answer is None:  # sbatch and bsub keep trying while the queue is full
            raise QueueFull(f"`{command}` does not answer")
        number = re.search(r"(\d+)(?: on cluster (\S+))?", answer.stdout)
        if answer.returncode or not number:
            reason = (answer.stderr + answer.stdout).strip()
            refusal = QueueFull if re.search(self._dialect.full, reason) else UqflowError
            raise refusal(f"`{command}` refuses the workers' jobs: {reason}")
        self._sites.add(number[2] or "")
        return ";".join(filter(None, number.groups()))

    def alive(self) -> Collection[str] | None:
        found = set()
        for site in self._sites:
            listing = _ask(self._dialect.listing, site, [getpass.getuser()])
            if not listing or (listing.returncode and "No unfinished job" not in listing.stderr):
                return None
            # SGE lists a job that could not be started for ever, in the state Eqw.
            for number in re.findall(r"^\s*(\d+)\b(?!.* Eqw )", listing.stdout, re.MULTILINE):
                found.add(f"{number};{site}" if site else number)
        return found

    def why_waiting(self, job: str) -> str:
        number, _, site = job.partition(";")
        answer = _ask(self._dialect.details, site, [number])
        reason = answer and re.search(self._dialect.reason, answer.stdout)
        return f"job {number} is queued: {reason[1].strip()}" if reason else ""

    def cancel(self, jobs: Sequence[str]) -> None:
        parts = [job.partition(";") for job in jobs]
        for site in self._sites:
            if numbers := [number for number, _, at in parts if at == site]:
                _ask(self._kind.cancel_command, site, numbers)


def _ask(command: str, site: str, words: Iterable[str]) -> subprocess.CompletedProcess[str] | None:
    program, *options = command.split()
    if site:
        options.insert(0, f"--clusters={site}")
    return _call([program, *options, *words], without_squeue_defaults())


def _call(
    command: list[str], variables: Mapping[str, str], given: str = ""
) -> subprocess.CompletedProcess[str] | None:
    with suppress(subprocess.TimeoutExpired):
        return subprocess.run(
            command,
            input=given,
            env=variables,
            capture_output=True,
            text=True,
            timeout=_ANSWER_SECONDS,
            start_new_session=True,
        )
    return None


def _resources(cluster: Cluster, minutes: int) -> tuple[dict[str, Any], list[str]]:
    """Return the keywords of dask-jobqueue, and the directives, that ask for one job's share.

    No job is requeued, as a new one has taken its place by then.
    """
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
            lines.append("--no-requeue")
            return keywords, lines + [f"--mem={megabytes}M"] * bool(memory)
        case "pbs":
            chunk = f"select={nodes}:ncpus={cores}" + f":mpiprocs={cores}" * ranks
            keywords["resource_spec"] = chunk + f":mem={megabytes}mb" * bool(memory)
            return keywords, ["-r n", "-j oe", *["-l place=scatter"] * (nodes > 1)]
        case "sge":
            lines = ["-r n", "-S /bin/bash"]
            if cores * nodes > 1 and not any("-pe " in line for line in cluster.directives):
                lines.append(f"-pe {'mpi' if ranks else 'smp'} {cores * nodes}")
            return keywords, lines + [f"-l h_vmem={math.ceil(megabytes / cores)}M"] * bool(memory)
        case _:
            keywords |= {"walltime": clock, "ncpus": 1, "mem": memory or 0}
            keywords["job_directives_skip"] = ["#BSUB -n ", *["#BSUB -M "] * (not memory)]
            lines = ["-rn", f"-n {cores * nodes}", f'-R "span[ptile={cores}]"']
            return keywords, lines + [f'-R "rusage[mem={megabytes}MB/host]"'] * bool(memory)
