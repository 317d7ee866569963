"""Time and memory of a default study of 200 runs of a field, as the cells grow.

    python benchmarks/costs/large_field.py 25000 100000

The field is a pollutant's plume over a map with a lake masked out. Each size runs in a process
of its own: simulation, validation, emulation, uncertainty and sensitivity.
"""

import resource
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path
from textwrap import dedent

import uqcore

MODEL = """
    import numpy as np

    X, Y = np.meshgrid(np.linspace(0, 1, {nx}), np.linspace(-0.5, 0.5, 250), indexing="ij")

    def simulate(rate, wind, heading, mixing, decay, offset):
        width = 0.05 + mixing * (X + 0.1) / wind
        across = (Y - offset - heading * X) / width
        field = rate / (wind * width) * np.exp(-(across**2) / 2 - decay * X / wind)
        return {{"plume": np.where(np.hypot(X - 0.7, Y - 0.3) < 0.1, np.nan, field)}}
"""
STUDY = """
    seed: 1
    inputs:
      rate: {{uniform: [1, 2]}}
      wind: {{uniform: [1, 2]}}
      heading: {{uniform: [-0.15, 0.15]}}
      mixing: {{uniform: [0.15, 0.3]}}
      decay: {{uniform: [0, 1]}}
      offset: {{uniform: [-0.03, 0.03]}}
    simulator: {{python: "model.py:simulate"}}
    outputs:
      plume: {{coords: {{x: {{start: 1, stop: {nx}}}, y: {{start: 1, stop: 250}}}}}}
    design: {{size: 182}}
"""


def measure(cells):
    with tempfile.TemporaryDirectory() as scratch:
        start, nx = time.process_time(), cells // 250
        Path(scratch, "study.yaml").write_text(dedent(STUDY.format(nx=nx)))
        Path(scratch, "model.py").write_text(dedent(MODEL.format(nx=nx)))
        results = uqcore.run(scratch, report=False)
        found, facts = results["validation/plume"].attrs, results["emulator"].attrs["outputs"]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{cells:,} cells, {results.runs.sizes['run']} runs: "
            f"{time.process_time() - start:.0f} s of CPU, {peak:.2f} GB; {found['verdict']}, "
            f"error {found['relative_error']:.4f}, coverage {found['coverage']:.3f}, "
            f"{facts['plume']['kind']} with {facts['plume']['components']} scores",
            flush=True,
        )


if __name__ == "__main__":
    for cells in sys.argv[1:] or ["100000"]:
        child = get_context("spawn").Process(target=measure, args=(int(cells),))
        child.start()
        child.join()
