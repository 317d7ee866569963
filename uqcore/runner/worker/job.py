"""The main process of a batch job: a Dask worker, and then a wait for the solvers it left running.

A queue kills whatever remains when a job's script ends, and a worker ends when it loses the driver.
"""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from urllib.parse import urlsplit

from uqcore.runner.worker.allocation import JOB_PROCESS
from uqcore.watching.kernel import adopt_orphans


def _facing(scheduler: str) -> str:
    """Return this node's address on its route to the scheduler. No packet is sent."""
    parts = urlsplit(scheduler)
    routes = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_DGRAM)
    family, kind, *_, peer = routes[0]
    with socket.socket(family, kind) as probe:
        probe.connect(peer)
        address = probe.getsockname()[0]
    return f"[{address}]" if family == socket.AF_INET6 else address


if __name__ == "__main__":
    adopt_orphans()
    os.environ[JOB_PROCESS] = str(os.getpid())
    # A thread for each of the node's cores would use up an address-space limit, such as h_vmem.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    arguments = sys.argv[1:]
    if not {"--host", "--interface"} & set(arguments):  # or it would listen on every address
        arguments += ["--host", _facing(arguments[0])]
    status = subprocess.call(
        [sys.executable, "-P", "-m", "distributed.cli.dask_worker", *arguments]
    )
    with suppress(ChildProcessError):
        while True:
            os.wait()
    sys.exit(status)
