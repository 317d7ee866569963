"""A worker's runner: it imports the simulator once, then forks a supervisor for each batch.

A supervisor whose runs have made builds stays, and is sent further batches.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from uqcore.runner.batch import Setup
from uqcore.runner.worker.allocation import in_job
from uqcore.runner.worker.isolation import unseeded_generators
from uqcore.runner.worker.processes import ENDING_SIGNALS
from uqcore.runner.worker.supervisor import Kept, environment_here, supervise
from uqcore.simulators.python import caches, packages


def _supervise(descriptor: int) -> None:
    if in_job():  # whose processes PBS knows by their session
        os.setpgrp()
    else:
        os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(descriptor, False)
    worker = Connection(descriptor)
    hang_up = select.poll()
    hang_up.register(descriptor, select.POLLIN)
    kept = Kept()
    with suppress(OSError, EOFError):  # the worker has gone
        while True:
            batch = worker.recv()
            if kept.builds.tried and packages.installed().is_outdated():
                break
            fate = supervise(batch, lambda: bool(hang_up.poll(0)), kept)
            for number in ENDING_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            worker.send((fate, bool(kept.builds.tried)))
            if not kept.builds.tried:
                break
    kept.close_sandbox()


def main(descriptor: int) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # solvers must not inherit what a driver blocks
    control = socket.socket(fileno=descriptor)
    with Connection(os.dup(descriptor)) as worker:
        setup: Setup = worker.recv()
    packages.leave_out_loaded()
    with suppress(Exception, SystemExit):  # each run meets the error again, and records it
        setup.simulator.warm_up()
    caches.take_builds()  # every run has those of the import
    setup.simulator.definition()
    environment_here(setup)
    installed = packages.installed()
    unseeded_generators()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if installed.is_outdated():  # the batch is sent again, to a runner that imports afresh
            os._exit(0)
        if not os.fork():
            try:
                control.close()
                _supervise(descriptors[0])
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(descriptors[0])


if __name__ == "__main__":
    main(int(sys.argv[1]))
