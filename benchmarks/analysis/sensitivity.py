"""Measure the uncertainty and sensitivity analyses against known answers and against SALib.

python benchmarks/analysis/sensitivity.py borehole | closed-forms | coverage [DESIGNS]
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import stats

from uqcore.analysis.sensitivity.sobol import rough_totals, sobol_indices
from uqcore.analysis.uncertainty.integration import REPLICATES, Sampler
from uqcore.analysis.uncertainty.propagation import Evaluations, moments
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.fit import fit_emulator
from uqcore.inputs import Input
from uqcore.simulators.outputs import Output
from uqcore.space import Space
from uqcore.stages.emulator.stage import Emulation
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.sensitivity.stage import Sensitivity
from uqcore.stages.uncertainty.stage import Uncertainty

BOREHOLE = [(0.05, 0.15), (100, 5e4), (63070, 115600), (990, 1110)]
BOREHOLE += [(63.1, 116), (700, 820), (1120, 1680), (9855, 12045)]


def box(bounds):
    return Space(tuple(Input(f"x{i}", stats.uniform(a, b - a)) for i, (a, b) in enumerate(bounds)))


class Ishigami:
    space = box([(-np.pi, np.pi)] * 3)
    mean = 3.5
    parts = np.array([(1 + 0.02 * np.pi**4) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225])
    first = np.array([*parts[:2], 0]) / parts.sum()
    total = first + np.array([1, 0, 1]) * parts[2] / parts.sum()
    interaction = np.array([[0, 0, 1], [0, 0, 0], [1, 0, 0]]) * parts[2] / parts.sum()

    def __call__(self, x):
        return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2

    def effects(self, x):
        return [np.sin(x[0]) * (1 + 0.02 * np.pi**4), 7 * np.sin(x[1]) ** 2 - 3.5, 0 * x[2]]


class GFunction:
    a = np.array([0, 1, 4.5, 9, 99])
    space = box([(0, 1)] * 5)
    mean = 1.0
    parts = 1 / (3 * (1 + a) ** 2)
    variance = np.prod(1 + parts) - 1
    first, total = parts / variance, parts / (1 + parts) * (1 + variance) / variance
    interaction = np.outer(parts, parts) / variance

    def __call__(self, x):
        return ((abs(4 * x - 2) + self.a) / (1 + self.a)).prod(1)

    def effects(self, x):
        return (abs(4 * x - 2) - 1) / (1 + self.a[:, None])


def design(space, size, seed):
    return space.from_unit(maximin_latin_hypercube(size, len(space), rng=seed))


def analyse(function, space, size, seed, stages):
    """Return the result of each stage with default settings."""
    x = design(space, size, seed)
    runs = xr.Dataset({name: ("run", x[:, i]) for i, name in enumerate(space.names)})
    runs["y"] = "run", function(x)
    runs["run_status"] = "run", np.full(size, "ok")
    problem, results = Problem(seed, space, {"y": Output()}), {}
    for stage in (Emulation(), *stages):
        results[stage.name] = stage.compute(Job(problem, stage.name, runs, results))
    return results


def borehole():
    from SALib.analyze import sobol as analyser
    from SALib.sample import sobol as sampler

    model = runpy.run_path(str(Path(__file__).parents[2] / "examples/borehole/model.py"))
    described = {"num_vars": 8, "names": box(BOREHOLE).names, "bounds": BOREHOLE}

    def flow(x):
        return np.array([model["simulate"](*row)["flow"] for row in x.tolist()])

    def salib(size, seed):
        y = flow(sampler.sample(described, size, calc_second_order=False, seed=seed))
        found = analyser.analyze(described, y, calc_second_order=False, num_resamples=2)
        return np.array([found["S1"], found["ST"]])

    def ours(seed):
        stages = [Sensitivity(curves=0, interactions=0)]
        y = analyse(flow, box(BOREHOLE), 80, seed, stages)["sensitivity"]["y"]
        return np.array([y["first"], y["total"]])

    def row(name, runs, found):
        errors = np.abs(np.array(found) - truth).max((1, 2))
        print(f"{name:7}{runs:7} runs: median {np.median(errors):.4f}, worst {errors.max():.4f}")

    truth = salib(2**16, 99)
    print("Largest error of the 16 indices, over 5 seeds")
    row("uqflow", 80, [ours(seed) for seed in range(5)])
    for size in (8, 128, 256, 512, 1024, 2048):
        row("SALib", 10 * size, [salib(size, seed + 1) for seed in range(5)])


def closed_forms():
    for f, size in ((Ishigami(), 200), (GFunction(), 300)):
        results = analyse(f, f.space, size, 0, [Uncertainty(), Sensitivity()])
        y, sd = results["sensitivity"]["y"], results["uncertainty"]["y"]["sd"].item()
        print(f"{type(f).__name__}, {size} runs:")
        for name in ("first", "total", "interaction"):
            print(f"  {name}: largest error {np.nanmax(abs(y[name] - getattr(f, name))):.4f}")
        truth = np.array(f.effects(y["effect_at"].values))
        inside = ((y["effect_low"] <= truth) & (truth <= y["effect_high"])).mean()
        error = np.sqrt(((y["effect"] - truth) ** 2).mean()) / sd
        print(f"  main effects: RMS error {error:.4f} sd, {inside:.0%} within the bands")


def coverage(designs="100"):
    """This calls the stages' maths directly, to leave out the curves and the quantiles."""
    for f in (Ishigami(), GFunction()):
        hits, errors, d = [], [], len(f.space)
        for seed in range(int(designs)):
            x, rng = design(f.space, 100, seed), np.random.default_rng(seed)
            surrogate = Surrogate.of(fit_emulator(x, f(x), rng=seed), f.space, 199, rng=rng)
            rough = rough_totals(surrogate, f.space, rng=rng)
            sampler = Sampler(1024, np.argsort(-rough), rng)
            first, total = sobol_indices(
                surrogate, f.space, [[i] for i in range(d)], sampler, rough
            )
            sampler = Sampler(2048, np.arange(d), rng)
            samples = [f.space.from_unit(sampler.points(1)[0]) for _ in range(REPLICATES)]
            mean = moments(surrogate, Evaluations.of(surrogate, samples), len(x), rng=rng)["mean"]
            found = ((mean, f.mean), (first.overall, f.first), (total.overall, f.total))
            hits.append(np.concatenate([(e.low <= t) & (t <= e.high) for e, t in found]))
            errors.append(np.hstack([(e.value - t, (e.high - e.low) / 2) for e, t in found]))
        rates = np.split(np.mean(hits, axis=0), [1, 1 + d])
        print(f"{type(f).__name__}: coverage of 95% intervals over {designs} designs of 100 runs")
        for name, rate in zip(("mean", "first", "total"), rates, strict=True):
            print(f"  {name}: {rate.mean():.3f}", rate.round(2) if len(rate) > 1 else "")
        error, reach = np.swapaxes(errors, 0, 1)
        print("  of the mean, then of each first-order and total index")
        print("  bias:", error.mean(0).round(4))
        print("  RMS error:", np.sqrt((error**2).mean(0)).round(4))
        print("  half-width:", reach.mean(0).round(4), flush=True)


if __name__ == "__main__":
    commands = {f.__name__.replace("_", "-"): f for f in (borehole, closed_forms, coverage)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
