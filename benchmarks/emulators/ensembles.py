"""Held-out error of the default emulator on the UVic and SICOPOLIS ensembles.

    python benchmarks/emulators/ensembles.py DATA

Each split goes through a study file. RobustGaSP is an R package, so its figures (`ppgasp`, version
0.6.8, on the same splits) are recorded here.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import uqcore

# By the remainder, modulo 4, of the rows that are held out: relative RMSE and coverage.
ROBUSTGASP = {
    "uvic": {0: (0.0959, 0.78), 2: (0.0770, 0.76), 3: (0.0966, 0.79)},
    "sicopolis": {0: (0.234, 0.84), 2: (0.484, 0.89), 3: (0.271, 0.93)},
}


def held_out(folder, name, split):
    """Return the relative RMSE and the coverage of one split, and the study's results."""
    runs = pd.read_csv(Path(folder, name, "runs.csv"))
    cells = [column for column in runs if column[-4:].isdigit()]
    inputs, held = runs.drop(columns=cells), runs.index % 4 == split
    output, years = cells[0][0], {"start": int(cells[0][-4:]), "stop": int(cells[-1][-4:])}
    study = {
        "inputs": {key: {"uniform": [x.min(), x.max()]} for key, x in inputs.items()},
        "simulator": {"table": "runs.csv"},
        "outputs": {output: {"coords": {"year": years}, "columns": output + "_{year}"}},
    } | dict.fromkeys(["validation", "uncertainty", "sensitivity"], False)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "study.yaml").write_text(json.dumps(study))
        runs[~held].to_csv(Path(scratch, "runs.csv"), index=False)
        results = uqcore.run(scratch, report=False)
        p = results.emulators[output].predict(inputs[held].to_numpy())
        facts = results["emulator"].attrs["outputs"][output]
    y, (low, high) = runs.loc[held, cells].to_numpy(), p.interval(0.95)
    error = np.sqrt(np.mean((y - p.mean) ** 2) / y.var(axis=0).mean())
    return error, np.mean((low <= y) & (y <= high)), facts


if __name__ == "__main__":
    for name, splits in ROBUSTGASP.items():
        for split, (peer_error, peer_coverage) in splits.items():
            start = time.process_time()
            error, coverage, facts = held_out(sys.argv[1], name, split)
            print(
                f"{name} {split}: RMSE {error:.4f}, {error / peer_error:.2f} of RobustGaSP's; "
                f"coverage {coverage:.3f} against {peer_coverage}; {facts['kind']} with "
                f"{facts['components']} scores; {time.process_time() - start:.1f} s"
            )
