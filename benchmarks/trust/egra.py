"""Runs and errors of a probability of failure, beside those of Dakota's EGRA on the same problems.

python benchmarks/trust/egra.py FILE.jsonl ... [--problems 25]

The files are from audit.py, and hold uqflow's answers to the question `failure`. `dakota` must be
on PATH: conda-forge has it. EGRA keeps its defaults, and works in the inputs' normal scores.
"""

import argparse
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
from audit import read
from questions import rare_limit
from scipy import stats
from simulators import Simulator

MOST_INPUTS = 8  # beyond which EGRA takes minutes to choose its runs
SECONDS = 120
STUDY = """
method global_reliability u_gaussian_process seed {seed}
  response_levels {limit!r} distribution complementary
variables normal_uncertain {d} means {d}*0 std_deviations {d}*1
interface fork analysis_drivers 'sh relay.sh'
responses response_functions 1 no_gradients no_hessians
"""


def egra(simulator, limit):
    """Return the probability, or NaN if it timed out, and the runs. Two pipes relay each run."""
    runs = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text = STUDY.format(seed=simulator.seed + 1, limit=limit, d=simulator.d)
        (folder / "study.in").write_text(text)
        (folder / "relay.sh").write_text('cat "$1" > inputs && cat output > "$2"\n')
        os.mkfifo(folder / "inputs")
        os.mkfifo(folder / "output")

        def answer():
            while lines := (folder / "inputs").read_text().splitlines():
                p = stats.norm.cdf([float(line.split()[0]) for line in lines[1 : simulator.d + 1]])
                x = [each.ppf(at) for each, at in zip(simulator.distributions, p, strict=True)]
                runs.append(simulator.f(np.array([x]))[0])
                (folder / "output").write_text(f"{runs[-1]:.17g}\n")

        threading.Thread(target=answer, daemon=True).start()
        command = ["timeout", str(SECONDS), "dakota", "study.in"]
        said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    table = re.search(r"Probability Level[^\n]*\n[^\n]*\n\s*\S+\s+(\S+)", said.stdout)
    return float(table[1]) if table else np.nan, len(runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--problems", type=int, default=25)
    given = parser.parse_args()
    rows = read(given.files).query(f"question == 'failure' and inputs <= {MOST_INPUTS}")
    found = []
    for row in rows.head(given.problems).itertuples():
        simulator = Simulator(row.family, row.seed)
        probability, runs = egra(simulator, rare_limit(simulator)[0])
        errors = abs(np.array([row.value, probability]) / row.truth - 1)
        found.append([row.runs, runs, *errors])
        print(row.family, row.seed, *np.round(found[-1], 3), flush=True)
    ours, theirs, our_error, their_error = np.transpose(found)
    print(f"runs, at the median: {np.median(ours):.0f} for EGRA's {np.median(theirs):.0f}")
    print(f"their ratio, as a geometric mean: {stats.gmean(ours / theirs):.2f}")
    print(f"median error: {np.median(our_error):.1%} for EGRA's {np.nanmedian(their_error):.1%}")
    print(f"EGRA gave no answer in {SECONDS} s on {np.isnan(their_error).sum()} of {len(found)}")


if __name__ == "__main__":
    main()
