"""ABC with default settings against pyABC, on two tasks of the sbibm benchmark.

    python benchmarks/inference/abc_sbibm.py DATA [--tasks TASK ...] [--alone]

DATA holds sbibm/. Each method gets 10,000 runs for each of three observations. The score is C2ST:
the accuracy of a classifier that tells its draws from the reference posterior's, so 0.5 is best.
Times are CPU seconds, with the simulator called in this process by both.
"""

import argparse
import logging
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from uqcore import Study, load_study, run

BUDGET = DRAWS = 10_000
BOUNDS = {"two_moons": 1, "gaussian_mixture": 10}
MODELS = """
import numpy as np

def two_moons(a, b, seed):
    rng = np.random.default_rng(seed)
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2), rng.normal(0.1, 0.01)
    return {
        "x": radius * np.cos(angle) + 0.25 - abs(a + b) / np.sqrt(2),
        "y": radius * np.sin(angle) + (b - a) / np.sqrt(2),
    }

def gaussian_mixture(a, b, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal((a, b), 1 if rng.random() < 0.5 else 0.1)
    return {"x": x, "y": y}
"""


def study_of(folder, task, observed):
    text = f"""
        inputs:
          a: {{uniform: [-{BOUNDS[task]}, {BOUNDS[task]}]}}
          b: {{uniform: [-{BOUNDS[task]}, {BOUNDS[task]}]}}
        simulator: {{python: "model.py:{task}", stochastic: true}}
        outputs: {{x: {{}}, y: {{}}}}
        observations: {{file: seen.csv}}
        abc: {{budget: {BUDGET}, draws: {DRAWS}}}
    """
    seen = "x,y\n{},{}\n".format(*observed)
    for name, content in {"study.yaml": dedent(text), "model.py": MODELS, "seen.csv": seen}.items():
        (folder / name).write_text(content)
    return load_study(folder)


def ours(study, seed):
    with chdir(study.directory), tempfile.TemporaryDirectory() as store:
        seeded = Study(**study.source.data | {"seed": seed, "store": store})
        posterior = run(seeded, report=False)["abc/posterior"]
    return np.column_stack([posterior[name].values.ravel() for name in "ab"])


def pyabc_draws(study, seed, *, population):
    """Run pyABC's defaults until the budget is spent, and sample its own density estimate."""
    import pyabc

    logging.getLogger("ABC").setLevel(logging.ERROR)
    np.random.seed(seed)  # noqa: NPY002, as pyABC draws from the global stream
    simulate, rng = study.simulator.python.load(), np.random.default_rng(seed)
    low, high = study.problem.space.inputs[0].distribution.support()
    prior = pyabc.Distribution(**{name: pyabc.RV("uniform", low, high - low) for name in "ab"})
    smc = pyabc.ABCSMC(
        lambda p: simulate(p["a"], p["b"], rng.integers(2**31)),
        prior,
        population_size=population,
        sampler=pyabc.sampler.SingleCoreSampler(),
    )
    smc.new("sqlite://", {name: o.values[0] for name, o in study.problem.observations.items()})
    history = smc.run(max_total_nr_simulations=BUDGET)
    points, weights = history.get_distribution()
    density = pyabc.LocalTransition(k_fraction=0.1)
    density.fit(points[["a", "b"]], weights)
    chosen = rng.choice(len(weights), DRAWS, p=weights / weights.sum())
    steps = np.linalg.cholesky(density.covs)[chosen] @ rng.normal(size=(DRAWS, 2, 1))
    return points[["a", "b"]].to_numpy()[chosen] + steps[..., 0], history.total_nr_simulations


def c2st(draws, reference):
    """Return the better accuracy of the benchmark's network, on one fold, and of 51 neighbours."""
    points = (np.vstack([reference, draws]) - reference.mean(0)) / reference.std(0)
    labels = np.repeat([0, 1], [len(reference), len(draws)])
    network = MLPClassifier((20, 20), max_iter=1000, random_state=1)
    folds = list(KFold(5, shuffle=True, random_state=1).split(points))
    return max(
        cross_val_score(network, points, labels, cv=folds[:1]).mean(),
        cross_val_score(KNeighborsClassifier(51), points, labels, cv=folds).mean(),
    )


def main(data, tasks, alone):
    if not alone:
        import pyabc  # noqa: F401, so that its import is not timed
    rows = []
    for task in tasks:
        seen = pd.read_csv(data / "sbibm" / task / "observations.csv", index_col=0)
        for number, observed in seen[["data_1", "data_2"]].iterrows():
            reference = pd.read_csv(data / "sbibm" / task / f"posterior_{number}.csv").to_numpy()
            with tempfile.TemporaryDirectory() as folder:
                study = study_of(Path(folder), task, observed)
                methods = {"uqflow": lambda s, n: (ours(s, n), BUDGET)}
                if not alone:
                    methods["pyABC"] = lambda s, n: pyabc_draws(s, n, population=100)
                for method, sample in methods.items():
                    start = time.process_time()
                    draws, runs = sample(study, int(number))
                    seconds = time.process_time() - start
                    rows.append((task, method, number, c2st(draws, reference), runs, seconds))
                    print(*rows[-1], flush=True)
    table = pd.DataFrame(rows, columns=["task", "method", "observation", "c2st", "runs", "seconds"])
    print(table.groupby(["task", "method"])[["c2st", "runs", "seconds"]].mean().round(3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=list(BOUNDS), default=list(BOUNDS))
    parser.add_argument("--alone", action="store_true", help="leave pyABC out")
    main(**vars(parser.parse_args()))
