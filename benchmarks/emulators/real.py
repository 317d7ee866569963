"""The default emulator on ensembles of real simulators, against the recorded results of peers.

    python benchmarks/emulators/real.py DATA/ensembles

Each folder there has `inputs.csv` and `outputs.csv`, in random order. Its first, middle and last
outputs are each fitted twice, to the top rows and to the bottom rows, and tested on the rest.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from cases import timed

from uqcore import fit_emulator

RECORDED = Path(__file__).with_name("recorded") / "simulators.csv"
OUTPUT, SCORES = ["ensemble", "output"], ["nrmse", "interval_score"]
MISS = 2 / 0.05  # the interval score's charge for each unit by which a 95% interval misses


def score(x, y, fitted):
    emulator, seconds = timed(lambda: fit_emulator(x[fitted], y[fitted], rng=0))
    prediction, truth = emulator.predict(np.delete(x, fitted, axis=0)), np.delete(y, fitted)
    low, high = prediction.interval(0.95)
    beyond = abs(truth - truth.clip(low, high))
    return {
        "nrmse": np.sqrt(np.mean((prediction.mean - truth) ** 2) / truth.var()),
        "interval_score": (high - low + MISS * beyond).mean() / truth.std(),
        "coverage": (beyond == 0).mean(),
        "seconds": seconds,
    }


def measure(folder):
    x, y = (pd.read_csv(folder / f"{name}.csv").to_numpy() for name in ("inputs", "outputs"))
    (rows, inputs), last = x.shape, y.shape[1] - 1
    runs = min(200, 10 * inputs, rows * 3 // 4)
    for output in np.unique([0, last // 2, last]):
        for fitted in (np.arange(runs), np.arange(rows - runs, rows)):
            yield {"ensemble": folder.name, "output": output} | score(x, y[:, output], fitted)


def report(ours, peers):
    """Print geometric means of the ratio to whichever peer is better on each output."""
    best = np.log(peers.set_index([*OUTPUT, "peer"])[SCORES]).groupby([*OUTPUT, "peer"]).mean()
    best = best.groupby(OUTPUT).min()
    for name, rows in [("uqflow", ours), *peers.groupby("peer")]:
        logs = np.log(rows.set_index(OUTPUT)[SCORES]).groupby(OUTPUT).mean() - best
        table = logs.dropna().groupby("ensemble").mean()
        table["coverage"] = rows.groupby("ensemble").coverage.mean()
        table.loc["all"] = table.mean()
        table[SCORES] = np.exp(table[SCORES])
        print(f"\n{name}\n{(table if rows is ours else table.tail(1)).round(3).to_string()}")
    print(f"\nThe {len(ours)} fits took {ours.seconds.sum():.0f} CPU seconds.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ensembles", type=Path, help="the folder of ensembles")
    parser.add_argument("--recorded", type=Path, default=RECORDED, help="the peers' results")
    parser.add_argument("--out", type=Path, help="a CSV file for the result of each fit")
    options = parser.parse_args()
    folders = sorted(path.parent for path in options.ensembles.glob("*/inputs.csv"))
    if not folders:
        parser.error(f"no folder in {options.ensembles} has an inputs.csv")
    ours = pd.DataFrame(row for folder in folders for row in measure(folder))
    if options.out:
        ours.to_csv(options.out, index=False)
    report(ours, pd.read_csv(options.recorded))
