"""SLGP-ABC against rejection ABC in the aquifer example, from 500 runs each.

    python benchmarks/inference/abc_aquifer.py [--seeds N]

Both aim at the same ABC posterior, whose tolerance accepts 5% of the prior's runs. The reference is
rejection ABC from 30,000 runs: 20 depths in each of 1,500 geologies.
"""

import argparse
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "examples/aquifer"))
from aquifer import curves, geology, misfit  # noqa: E402

from uqcore import Study, load_study, run  # noqa: E402
from uqcore.study.steps.computing import full_job  # noqa: E402


def reference(observed):
    rng, depths, distances = np.random.default_rng(0), [], []
    for _ in range(1500):
        depths.append((np.arange(20) + rng.random()) / 2)
        distances += [misfit(c.ravel(), observed) for c in curves(geology(rng), depths[-1])]
    tolerance = float(np.quantile(distances, 0.05))
    return np.concatenate(depths)[np.array(distances) <= tolerance], tolerance


def errors(draws, truth):
    """Return the Wasserstein distance in metres, and the total variation over 1 m classes."""
    shares = [np.histogram(x, 10, (0, 10))[0] / x.size for x in (draws, truth)]
    return wasserstein_distance(draws.ravel(), truth), np.abs(shares[0] - shares[1]).sum() / 2


def main(seeds):
    study = load_study(ROOT / "examples/aquifer/study.yaml")
    truth, tolerance = reference(study.problem.observations["concentration"].values)
    print(f"reference: depth {truth.mean():.2f} +- {truth.std():.2f} m, tolerance {tolerance:.3f}")
    rows = []
    for seed in range(seeds):
        for method in ("rejection", "slgp"):
            abc = study.source.data["abc"] | {"method": method, "tolerance": tolerance}
            with chdir(study.directory), tempfile.TemporaryDirectory() as store:
                changes = {"abc": abc, "seed": seed, "store": store, "only": ["abc"]}
                found = run(Study(**study.source.data | changes), report=False)
                results = {method: found.tree("abc")}
                if method == "rejection":
                    stage = found.study.problem.stages["abc"]
                    emulated = stage.model_copy(update={"method": "slgp"})
                    job = full_job(found.study, stage)
                    results["slgp on the same runs"] = emulated.compute(job)
            for name, result in results.items():
                rows.append((seed, name, *errors(result["posterior/depth"].values, truth)))
    table = pd.DataFrame(rows, columns=["seed", "method", "wasserstein", "total variation"])
    wide = table.pivot(index="seed", columns="method")
    print(wide.mean().round(3).unstack(0))
    for score in ("wasserstein", "total variation"):
        wins = (wide[score]["slgp"] < wide[score]["rejection"]).sum()
        print(f"slgp is nearer by {score} in {wins} of {seeds} seeds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    main(**vars(parser.parse_args()))
