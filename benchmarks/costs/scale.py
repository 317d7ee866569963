"""Measure a default study at the usual size and at ten times it, along each axis.

python benchmarks/costs/scale.py [runs] [inputs] [outputs] [observations]

Each study has its own process and makes its runs, results and report without Prefect.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SMALL = {"runs": 40, "inputs": 4, "outputs": 1, "observations": 0}
AXES = {
    "runs": (500, {"inputs": 10}),
    "inputs": (10, {"runs": 300}),
    "outputs": (10, {}),
    "observations": (200, {}),
}
MODEL = """
import numpy as np

def f(**inputs):
    x = np.array([inputs[f"x{i}"] for i in range(len(inputs))])
    weights = 1 / np.arange(1, len(x) + 1) ** 2
    return {f"y{k}": np.sin(3 * x[0] + k) * x[1] + np.exp(weights @ x) for k in range(%d)}
"""


def measure(runs, inputs, outputs, observations):
    from uqcore import load_study
    from uqcore.study.changes import settle_change
    from uqcore.study.loop import make_runs
    from uqcore.study.running import Calls
    from uqcore.study.steps.computing import compute
    from uqcore.study.steps.reporting import write_report

    tests = min(runs // 5, 100)
    lines = ["inputs:", *(f"  x{i}: {{uniform: [0, 1], control: {i == 0}}}" for i in range(inputs))]
    lines += ["outputs:", *(f"  y{k}: {{}}" for k in range(outputs))]
    lines += [f"design: {{size: {runs - tests}}}", f"validation: {{size: {tests}}}"]
    lines += ["simulator: {python: model.py:f}"]
    lines += ["observations: {file: seen.csv}"] * bool(observations)
    rng = np.random.default_rng(0)
    at = rng.random(observations)
    seen = np.sin(3 * at) / 2 + np.exp(at + 0.2) + 0.1 * at**2 + rng.normal(0, 0.05, observations)
    table = "x0,y0\n" + "".join(f"{a},{b}\n" for a, b in zip(at, seen, strict=True))
    seconds = {}

    def timed(name, function, *arguments):
        start = time.process_time()
        result = function(*arguments)
        seconds[name] = time.process_time() - start
        return result

    with tempfile.TemporaryDirectory() as folder:
        files = {"study.yaml": "\n".join(lines), "model.py": MODEL % outputs, "seen.csv": table}
        for name, content in files.items():
            Path(folder, name).write_text(content)
        study = timed("load", load_study, folder)
        settle_change(study)
        timed("runs", make_runs, study, Calls())
        for name in study.problem.stages:
            timed(name, compute, study, name)
        timed("report", write_report, study, list(study.problem.stages), {})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    parts = ", ".join(f"{name} {spent:.1f}" for name, spent in seconds.items())
    print(f"{sum(seconds.values()):.0f} s of CPU, {peak:.0f} MB ({parts})")


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].isdigit():
        measure(*map(int, sys.argv[1:]))
        sys.exit()
    for axis in sys.argv[1:] or AXES:
        usual, others = AXES[axis]
        for size in (usual, 10 * usual):
            sizes = SMALL | others | {axis: size}
            print(sizes, end=": ", flush=True)
            subprocess.run([sys.executable, __file__, *map(str, sizes.values())], check=True)
