"""What the examples of the optional simulators need before they can run."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest


@contextmanager
def ready(folder, server="server.py"):
    """Build a copied example's FMU, or serve its model on a free port of loopback."""
    if (folder / "tank.fmu").exists():
        pytest.importorskip("fmpy")
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        subprocess.run(["sh", folder / "build.sh"], check=True)
    if not (folder / server).exists():
        yield
        return
    pytest.importorskip("umbridge")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    study = folder / "study.yaml"
    study.write_text(study.read_text().replace("4242", str(port)))
    process = subprocess.Popen([sys.executable, server, str(port)], cwd=folder)
    try:
        while process.poll() is None and not _is_listening(port):
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
