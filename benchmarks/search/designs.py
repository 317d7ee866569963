"""Measure the designs against SMT, and adaptive runs against a space-filling design.

python benchmarks/search/designs.py maximin | refine [SEEDS] | optimise [SEEDS] | stochastic [SEEDS]
"""

import sys
import tempfile
import time
from contextlib import contextmanager

import numpy as np
from scipy import stats
from scipy.spatial.distance import pdist

import uqcore
from uqcore.designs import maximin_latin_hypercube, sobol


def timed(function, *args, **keywords):
    start = time.process_time()
    return function(*args, **keywords), time.process_time() - start


def maximin():
    from smt.sampling_methods import LHS

    limits = np.tile([0.0, 1.0], (10, 1))
    for name, make in {
        "uqflow": lambda seed: maximin_latin_hypercube(100, 10, rng=seed),
        "SMT ESE": lambda seed: LHS(xlimits=limits, criterion="ese", seed=seed)(100),
    }.items():
        designs, seconds = zip(*(timed(make, seed) for seed in range(5)), strict=True)
        gaps = [pdist(x).min() for x in designs]
        print(f"{name}: {np.mean(gaps):.3f}, at worst {min(gaps):.3f}, in {np.mean(seconds):.2f} s")


@contextmanager
def finished(function, d, seed, noise=None, **stages):
    """Yield the results of a study of a function of the unit cube. `noise` takes x and an rng."""

    def simulate(**given):
        x = np.array([[given[f"x{i}"] for i in range(d)]])
        return {"y": function(x)[0]}

    def noisy(seed, **given):
        x = np.array([[given[f"x{i}"] for i in range(d)]])
        return {"y": (function(x) + noise(x, np.random.default_rng(seed)))[0]}

    with tempfile.TemporaryDirectory() as store:
        study = uqcore.Study(
            seed=seed,
            inputs={f"x{i}": {"uniform": [0, 1]} for i in range(d)},
            simulator={"python": noisy, "stochastic": True} if noise else simulate,
            outputs=["y"],
            only=list(stages),
            validation={"size": 0},
            store=store,
            **stages,
        )
        yield uqcore.run(study, workers=1, report=False)


def currin(x):
    a, b = x.T
    ratio = (2300 * a**3 + 1900 * a**2 + 2092 * a + 60) / (100 * a**3 + 500 * a**2 + 4 * a + 20)
    return (1 - np.exp(-0.5 / b)) * ratio


def gramacy(x):
    z = 8 * x - 2
    return z[:, 0] * np.exp(-(z**2).sum(1))


LOCAL = {
    "Currin": (currin, 2),
    "Gramacy and Lee": (gramacy, 2),
    "peak on a slope": (
        lambda x: x.sum(1) + 2 * np.exp(-20 * ((x - [0.3, 0.7, 0.6]) ** 2).sum(1)),
        3,
    ),
    "front": (lambda x: np.tanh(15 * (x[:, 0] + 0.6 * x[:, 1] - 1.1)) + 0.3 * x[:, 2], 3),
    "ridge": (
        lambda x: np.sin(3 * x[:, 1]) + 1 / (1 + 200 * (x[:, 0] - 0.3 * x[:, 1] - 0.5) ** 2),
        2,
    ),
    "cusp": (lambda x: np.sqrt(np.hypot(x[:, 0] - 0.7, x[:, 1] - 0.25)) + x[:, 2] * x[:, 3], 4),
}


def refine(seeds=3):
    """Find the share of a one-shot design's 40 d runs at which `refine` reaches its error.

    It is NaN if 38 d runs do not reach it. The mean is of the others.
    """
    shares = []
    for name, (function, d) in LOCAL.items():
        test, whole, found = sobol(4096, d, rng=99), 40 * d, []

        def errors(sizes, seed, function=function, d=d, test=test, **stages):
            """Return the error of an emulator of the study's first runs, for each size."""
            with finished(function, d, seed, **stages) as results:
                x = results.table("runs")[[f"x{i}" for i in range(d)]].to_numpy()
            assert len(x) == sizes[-1]
            fits = (uqcore.fit_emulator(x[:n], function(x[:n]), rng=seed) for n in sizes)
            return [np.sqrt(np.mean((fit.mean(test) - function(test)) ** 2)) for fit in fits]

        runs = d * np.arange(10, 40, 4)
        stage = {"target": 1e-9, "batch": 4 * d, "budget": 28 * d}
        for seed in range(seeds):
            once = errors([whole], seed, design={"size": whole})
            found.append(np.log(once + errors(runs, seed, design={"size": 10 * d}, refine=stage)))
        once, *curve = np.mean(found, axis=0)
        falling = np.minimum.accumulate(curve)
        shares.append(np.interp(-once, -falling, runs, right=np.nan) / whole)
        ratio = np.exp(np.interp(0.7 * whole, runs, curve) - once)
        print(f"{name}: share {shares[-1]:.2f}; ratio of the errors at a share of 0.7: {ratio:.2f}")
    print(f"geometric mean of those reached: {stats.gmean(shares, nan_policy='omit'):.2f}")


def branin(x):
    a, b = 15 * x[:, 0] - 5, 15 * x[:, 1]
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def hartmann(x):
    a = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    p = np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]])
    return -np.exp(-(a * (x[:, None] - p / 1e4) ** 2).sum(-1)) @ [1, 1.2, 3, 3.2]


def compare(name, function, truth, lowest, d, search, seeds, noise=None):
    """Print the regret of the reported optimum, from adaptive runs and from as many even ones."""
    rows, even = [], (10 * d + search["budget"], search | {"budget": 0})
    for seed in range(seeds):
        rows.append([])
        for size, stage in ((10 * d, search), even):
            with finished(function, d, seed, noise, design={"size": size}, optimise=stage) as done:
                result = done["optimise"].load()
            value = truth(result["location"].values[None])[0]
            held = result["value_low"].item() - 1e-9 <= value <= result["value_high"].item() + 1e-9
            rows[-1].append((value - lowest, held, value - lowest <= result["regret"].item()))
    regret, held, bounded = np.array(rows).T
    p = stats.wilcoxon(*regret, alternative="less").pvalue
    print(
        f"{name}: median regret {np.median(regret[0]):.2g} against {np.median(regret[1]):.2g}, "
        f"mean {regret[0].mean():.2g} against {regret[1].mean():.2g}; better in "
        f"{np.sum(regret[0] < regret[1])} of {seeds} (p = {p:.1g}); the interval held in "
        f"{held[0].sum():.0f}, the bound on the regret in {bounded[0].sum():.0f}"
    )


def optimise(seeds=20):
    search = {"budget": 20, "batch": 4, "tolerance": 0}
    compare("Branin", branin, branin, 5 / (4 * np.pi), 2, search, seeds)
    compare("Hartmann 3", hartmann, hartmann, -3.86277979, 3, search, seeds)


def stochastic(seeds=20):
    def waved(x):
        return np.sin(4.8 * x[:, 0] + 2.7) + np.sin(16 * x[:, 0] + 9)

    def centre(x):
        return np.log(branin(x) + 5) + x[:, 0]

    def sd(x):
        return 0.2 + 0.6 * x[:, 1]

    def skewed(x, rng):
        return rng.exponential() - np.log(2)

    def uneven(x, rng):
        return sd(x) * rng.standard_normal()

    def upper(x):
        return centre(x) + stats.norm.ppf(0.9) * sd(x)

    def cone(x):
        return 3 * abs(x - [0.6, 0.3]).sum(1)

    def even(x, rng):
        return 0.3 * rng.standard_normal()

    def slowest(x):
        return np.max([1 / (0.2 + x[:, 0]), 0.6 / (0.2 + x[:, 1]), 1 + x.sum(1)], 0) + x[:, 2] ** 2

    def relative(x, rng):
        return slowest(x) * (rng.gamma(25) / 25 - 1)

    for name, function, noise, truth, d, which in (
        ("median, skewed noise", waved, skewed, waved, 1, "median"),
        ("90% quantile, uneven noise", centre, uneven, upper, 2, {"quantile": 0.9}),
        ("mean, a cone", cone, even, cone, 2, "mean"),
        ("mean, the slowest of three", slowest, relative, slowest, 3, "mean"),
    ):
        search = {"statistic": which, "budget": 200 - 10 * d, "batch": 47}
        lowest = truth(sobol(2**18, d, rng=0)).min()
        compare(name, function, truth, lowest, d, search, seeds, noise)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (maximin, refine, optimise, stochastic)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*map(int, sys.argv[2:]))
