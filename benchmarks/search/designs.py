"""Measure the designs against SMT, and adaptive runs against a space-filling design.

python benchmarks/search/designs.py maximin | refine [SEEDS] | optimise [SEEDS] | stochastic [SEEDS]
"""

import sys
import time
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import stats
from scipy.spatial.distance import pdist

from uqcore.designs import maximin_latin_hypercube, sobol
from uqcore.inputs import Input
from uqcore.simulators.outputs import Output
from uqcore.space import Space
from uqcore.stages.base import Job, Problem
from uqcore.stages.design.stage import Design
from uqcore.stages.emulator.stage import Emulation, fit_emulators
from uqcore.stages.optimise.stage import Optimise
from uqcore.stages.refine.stage import Refine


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


def waves(function, d, seed, *stages, stochastic=False):
    """Run the stages on a function of the unit cube, and yield the job after every wave."""
    space = Space(tuple(Input(f"x{i}", stats.uniform()) for i in range(d)))
    named = {stage.name: stage for stage in stages}
    problem = Problem(seed, space, {"y": Output()}, stochastic=stochastic, stages=named)
    x, y, origin = np.empty((0, d)), np.empty(0), []

    def job_of(stage, notes):
        columns = space.columns(x) | {"y": y, "run_stage": origin, "run_status": ["ok"] * len(y)}
        runs = xr.Dataset({name: ("run", values) for name, values in columns.items()})
        return Job(problem, stage.name, runs, notes=notes)

    for stage in stages:
        notes = []
        while wave := stage.propose(job_of(stage, notes)):
            x, y = np.vstack([x, wave.x]), np.append(y, function(wave.x))
            origin += [stage.name] * len(wave.x)
            notes.append(wave.notes)
            yield job_of(stage, notes)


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
    """Find the share of a one-shot design's 40 d runs at which `refine` reaches its error."""
    shares = []
    for name, (function, d) in LOCAL.items():
        test, whole, found = sobol(4096, d, rng=99), 40 * d, []

        def error(job, test=test, function=function):
            return np.sqrt(np.mean((fit_emulators(job)["y"].mean(test) - function(test)) ** 2))

        for seed in range(seeds):
            once = error(next(waves(function, d, seed, Design(size=whole))))
            stage = Refine(target=1e-9, batch=4 * d, budget=28 * d)
            jobs = waves(function, d, seed, Design(), stage)
            found.append(np.log([once, *map(error, jobs)]))
        once, *curve = np.mean(found, axis=0)
        runs = d * (10 + 4 * np.arange(len(curve)))
        falling = np.minimum.accumulate(curve)
        shares.append(np.interp(-once, -falling, runs, right=np.nan) / whole)
        ratio = np.exp(np.interp(0.7 * whole, runs, curve) - once)
        print(f"{name}: share {shares[-1]:.2f}; ratio of the errors at a share of 0.7: {ratio:.2f}")
    print(f"geometric mean of the shares: {stats.gmean(shares):.2f}")


def branin(x):
    a, b = 15 * x[:, 0] - 5, 15 * x[:, 1]
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def hartmann(x):
    a = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    p = np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]])
    return -np.exp(-(a * (x[:, None] - p / 1e4) ** 2).sum(-1)) @ [1, 1.2, 3, 3.2]


def compare(name, simulator, truth, lowest, d, search, seeds, stochastic=False):
    """Print the regret of the reported optimum, from adaptive runs and from as many even ones."""
    rows = []
    for seed in range(seeds):
        rows.append([])
        for stages in ((Design(), search), (Design(size=10 * d + search.budget),)):
            function = simulator(np.random.default_rng(seed))
            *_, job = waves(function, d, seed, *stages, stochastic=stochastic)
            if not stochastic:
                job = replace(job, results={"emulator": Emulation().compute(job)})
            result = search.compute(replace(job, name=search.name))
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
    search = Optimise(budget=20, batch=4, tolerance=0)
    compare("Branin", lambda _: branin, branin, 5 / (4 * np.pi), 2, search, seeds)
    compare("Hartmann 3", lambda _: hartmann, hartmann, -3.86277979, 3, search, seeds)


def stochastic(seeds=20):
    def waved(x):
        return np.sin(4.8 * x[:, 0] + 2.7) + np.sin(16 * x[:, 0] + 9)

    def centre(x):
        return np.log(branin(x) + 5) + x[:, 0]

    def sd(x):
        return 0.2 + 0.6 * x[:, 1]

    def skewed(rng):
        return lambda x: waved(x) + rng.exponential(1, len(x)) - np.log(2)

    def uneven(rng):
        return lambda x: centre(x) + sd(x) * rng.standard_normal(len(x))

    def upper(x):
        return centre(x) + stats.norm.ppf(0.9) * sd(x)

    for name, simulator, truth, d, which in (
        ("median, skewed noise", skewed, waved, 1, "median"),
        ("90% quantile, uneven noise", uneven, upper, 2, {"quantile": 0.9}),
    ):
        search = Optimise(statistic=which, budget=200 - 10 * d, batch=47)
        lowest = truth(sobol(2**18, d, rng=0)).min()
        compare(name, simulator, truth, lowest, d, search, seeds, stochastic=True)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (maximin, refine, optimise, stochastic)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*map(int, sys.argv[2:]))
