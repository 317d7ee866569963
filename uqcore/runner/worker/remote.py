"""What a worker is asked to do. This module is quick to import, and needs no orchestrator."""

import os
import pickle
import socket
import time
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from threadpoolctl import threadpool_limits

JOB_END = "UQFLOW_JOB_END"


class Inspection(NamedTuple):
    host: str
    version: str
    unseen: list[str]
    may_write: bool
    seconds_left: float


def inspect(token: Path, study_file: Path, dask_worker: Any) -> Inspection:
    """Say if this worker shares the study's files, and how long it will live.

    `token` is new in the study folder, so a mere copy of that folder does not have it.
    """
    ends = [float(os.environ.get(name) or "inf") for name in (JOB_END, "SLURM_JOB_END_TIME")]
    if dask_worker.lifetime:
        ends.append(psutil.Process().create_time() + dask_worker.lifetime)
    unseen = [str(path.parent) for path in (token, study_file) if not os.access(path, os.F_OK)]
    version = import_module("uqcore").__version__
    may_write = os.access(token.parent, os.W_OK)
    return Inspection(socket.gethostname(), version, unseen, may_write, min(ends) - time.time())


def perform(call: bytes) -> Any:
    """Make a pickled call. As bytes, it passes through the scheduler unread."""
    return pickle.loads(call)()


def calculate(call: bytes) -> Any:
    """Make a pickled call with one BLAS thread, as the driver would."""
    function = pickle.loads(call)
    with threadpool_limits(1):
        return function()
