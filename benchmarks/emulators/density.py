"""The density emulator with default settings: accuracy, the honesty of its bands, and its cost.

    python benchmarks/emulators/density.py DATA

DATA holds swiss_temperature/. Times are CPU seconds.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from uqcore.emulators.slgp.distributions import Statistic
from uqcore.emulators.slgp.fit import fit_density


def timed_fit(x, y, **options):
    start = time.process_time()
    return fit_density(x, y, **options), time.process_time() - start


def swiss(data):
    """Hold out the canton of Bern, as Gautier and Ginsbourger do."""
    days = pd.read_csv(data / "swiss_temperature/daily.csv")
    theirs = pd.read_csv(data / "swiss_temperature/reference_log_scores.csv").query("held_out == 1")
    x, y = days[["latitude", "longitude", "altitude"]].to_numpy(), days["t_mean"].to_numpy()
    held = (days["canton"] == "BE").to_numpy()
    for seed in range(3):
        emulator, seconds = timed_fit(x[~held], y[~held], rng=seed)
        print(f"Swiss: {emulator.log_score(x[held], y[held]).mean():.3f} in {seconds:.1f} s")
    print(theirs.drop(columns=["station", "held_out"]).mean().round(3).to_dict())
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def splitting(n, rng):
    """Return runs of a field whose one mode splits in two, with their true and normal scores."""
    x = rng.random((n, 1))
    centre, gap = np.sin(3 * x[:, 0]), 2 * x[:, 0] ** 2
    y = rng.normal(centre + rng.choice([-1, 1], n) * gap, 0.3)
    true = np.log(sum(stats.norm.pdf(y, centre + side * gap, 0.3) for side in (-1, 1)) / 2)
    return x, y, true.mean(), stats.norm.logpdf(y, centre, np.hypot(0.3, gap)).mean()


def modes():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        emulator, seconds = timed_fit(*splitting(1500, rng)[:2], rng=rng)
        x, y, true, normal = splitting(5000, rng)
        closed = (emulator.log_score(x, y).mean() - normal) / (true - normal)
        print(f"two modes: {closed:.1%} of the gap closed in {seconds:.1f} s")


def bands():
    """Count how often 95% bands hold the truth, over 8 fits to 300 runs of each of three laws."""
    laws = {
        "normal": lambda x: stats.norm(np.sin(5 * x[:, 0]) + x[:, 1], 0.2 + 0.4 * x[:, 1]),
        "gamma": lambda x: stats.gamma(2 + 3 * x[:, 1], scale=np.exp(2 * x[:, 0])),
        "Student": lambda x: stats.t(5, 4 * x[:, 0] * x[:, 1], 0.5),
    }
    for name, law in laws.items():
        held = []
        for seed in range(8):
            rng = np.random.default_rng(seed)
            x, new = rng.random((300, 2)), rng.random((100, 2))
            emulator, true = fit_density(x, law(x).rvs(random_state=rng), rng=rng), law(new)
            truths = {
                Statistic("mean"): true.mean(),
                Statistic("sd"): true.std(),
                Statistic("quantile", 0.9): true.ppf(0.9),
            }
            ranks = [
                (emulator.draws(which)(new) < truth).mean(0) for which, truth in truths.items()
            ]
            held.append((np.abs(np.array(ranks) - 0.5) < 0.475).mean(1))
        print(f"{name}: bands of mean, sd and 90% quantile hold {np.mean(held, 0).round(2)}")


def growth():
    for n in (2000, 20_000):
        seconds = timed_fit(*splitting(n, np.random.default_rng(0))[:2], rng=0)[1]
        print(f"{n} unreplicated runs: {seconds:.1f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    swiss(parser.parse_args().data)
    modes()
    bands()
    growth()
