"""What a small study costs, beside an earlier commit in the same run.

python benchmarks/costs/small_study.py [idle] [first] [outputs] [--against COMMIT]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODEL = """
import math

def simulate(**x):
    a, b, *rest = x.values()
    return {f"y{k}": math.sin((3 + k / 20) * a) + a * b + sum(rest) / (k + 1) for k in range(%d)}
"""
COMMAND = ["-m", "uqflow", "run", "study.yaml"]


def new_study(scratch, inputs, outputs):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    study = {
        "inputs": {f"x{i}": {"uniform": [0, 1]} for i in range(inputs)},
        "simulator": {"python": "model.py:simulate"},
        "outputs": {f"y{k}": {} for k in range(outputs)},
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    (folder / "model.py").write_text(MODEL % outputs)
    return folder


def cost(source, folder, arguments):
    """Return the seconds on the clock and of CPU that Python takes, with uqflow from `source`."""
    settings = {"PYTHONPATH": str(source), "PREFECT_HOME": str(folder.parent / "prefect")}
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT", "PYTHON"))}
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=clean | settings, check=True, capture_output=True)
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def show(what, ours, theirs):
    print(
        f"{what}: {ours:.1f} s against {theirs:.1f} s, a ratio of {ours / theirs:.2f}", flush=True
    )


def main(cases, against):
    with tempfile.TemporaryDirectory() as scratch:
        earlier = Path(scratch, "earlier")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, earlier], check=True)
        subprocess.run(["git", "-C", earlier, "checkout", "--quiet", against], check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", earlier], check=True)
        finished = new_study(scratch, 2, 1)
        cost(ROOT, finished, COMMAND)  # which also makes Prefect's database
        if "idle" in cases:
            imports = ["-c", "import scipy.stats, xarray, zarr"]
            pairs = [[cost(ROOT, finished, a)[0] for a in (COMMAND, imports)] for _ in range(3)]
            show("nothing to do, against the imports", *map(min, zip(*pairs, strict=True)))
        if "first" in cases:
            before = cost(earlier, new_study(scratch, 2, 1), COMMAND)[0]
            show("first `uqflow run`", cost(ROOT, new_study(scratch, 2, 1), COMMAND)[0], before)
            plain = ["-c", "import uqcore; uqcore.run('study.yaml')"]
            show("first `uqcore.run`", cost(ROOT, new_study(scratch, 2, 1), plain)[0], before)
        if "outputs" in cases:
            used = [cost(s, new_study(scratch, 5, 50), COMMAND)[1] for s in (ROOT, earlier)]
            show("CPU for 50 outputs and 65 runs", *used)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["idle", "first", "outputs"])
    parser.add_argument("--against", default="1b08157")
    main(**vars(parser.parse_args()))
