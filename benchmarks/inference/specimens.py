"""Calibration with specimens: its coverage, its agreement with long MCMC, and its time.

python benchmarks/inference/specimens.py ranks [DRAWS [SEED]] | exact [SETS] | time [SPECIMENS ...]

Each specimen is the decay of `observations.py`, with a rate and a size of its own.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from observations import (
    GRID,
    SPACE,
    calibrate,
    compared,
    coverage_test,
    decay,
    emulated,
    holds,
    rows_of,
)
from scipy.special import ndtr, stdtrit
from threadpoolctl import threadpool_limits

import uqcore
from uqcore.stages.calibration.specimens.fitting import warm_up
from uqcore.stages.calibration.stage import Calibration

SD, SPECIMENS, TIMES = 0.05, 8, np.array([0.1, 0.4, 0.8, 1.3, 2.0])
LOW, HIGH = SPACE.ranges
PER = replace(SPACE, inputs=tuple(replace(item, per="specimen") for item in SPACE.inputs))


def population(z):
    """Map `(..., 5)` standard normal scores to the centre and the root of the default prior."""
    spreads = -stdtrit(3, ndtr(-z[..., 2:4]) / 2) / 6**0.5
    rho = 2 * np.sin(np.arcsin(2 * ndtr(z[..., 4]) - 1) / 3)  # its density is ¾ (1 - ρ²)
    factor = np.stack([1 + 0 * rho, 0 * rho, rho, np.sqrt(1 - rho**2)], axis=-1)
    return 0.5**0.5 * z[..., :2], spreads[..., None] * factor.reshape(*rho.shape, 2, 2)


def values(u):
    return LOW + (HIGH - LOW) * ndtr(u)


def drawn(rng):
    """Return the truth (centre, spreads, the first specimen, a new one) and the readings."""
    centre, root = population(rng.standard_normal(5))
    u = centre + rng.standard_normal((SPECIMENS + 1, 2)) @ root.T
    y = decay(values(u[:-1]), TIMES) + SD * rng.standard_normal((SPECIMENS, len(TIMES)))
    return np.concatenate([centre, np.linalg.norm(root, axis=1), u[0], u[-1]]), y


def rows(y):
    names = np.arange(len(y)).astype(str).astype(object).repeat(len(TIMES))
    return rows_of(y.ravel(), SD, times=np.tile(TIMES, len(y))[:, None], specimen=names)


def sampled(y, rng, ess):
    """Return draws of what `drawn` calls the truth."""
    job = emulated()[0]
    problem = replace(job.problem, space=PER, observations={"y": rows(y)})
    stage = Calibration(discrepancy="none")
    errors_of = stage.errors_of(problem)
    chains = warm_up(
        replace(job, problem=problem), {"y": compared(rows(y))}, errors_of, 4, rng
    ).chains
    sizes, latent, own = chains.sample(ess, stage.max_evaluations).draws.flat()
    root, each = chains.model.population.root(sizes), chains.model.population
    u = each.scores(latent, root, np.stack([own[:, 0], rng.standard_normal(own[:, 0].shape)], 1))
    return np.hstack([each.centre(latent), np.linalg.norm(root, axis=2), u[:, 0], u[:, 1]])


def ranks(draws="100", seed="0"):
    """The wrong model pools the specimens, and takes its posterior for a new one."""
    rng, held, pooled = np.random.default_rng([int(seed), 1]), [], []
    for _ in range(int(draws)):
        truth, y = drawn(rng)
        held.append(holds(sampled(y, rng, 200), truth))
        alike = replace(rows(y), sd=np.full(y.size, np.nan), is_absolute=np.ones(y.size, bool))
        pooled.append(holds(calibrate(alike, False, rng, 300)[0], values(truth[-2:])))
    shares = np.mean(held, axis=0).reshape(-1, 2).mean(1).round(3)
    print("centre, spread, a specimen, a new one:", *shares)
    print("coverage {:.3f}, p {:.2g}".format(*coverage_test(np.array(held))))
    print("pooled: coverage {:.3f}, p {:.2g}".format(*coverage_test(np.array(pooled))))


def long_chains(y, rng, chains=100, sweeps=15_000):
    """Sample by random walks on the model itself. Every other one of the population's moves
    carries the specimens along, so that the chains pass through a small spread."""

    def fits(u):
        return -np.square((y - decay(values(u), TIMES)) / SD).sum(-1) / 2

    def own_prior(u, centre, root):
        eta = (u - centre[:, None]) @ np.linalg.inv(root).mT
        return -(eta**2).sum(-1) / 2 - np.log(np.linalg.det(root))[:, None], eta

    def steps(shape):
        """Each coordinate has its own length, as one may be a hundred times as wide as another."""
        lengths = np.exp(rng.uniform(-4, 0.5, shape)) * (rng.random(shape) < 2 / shape[-1])
        return lengths * rng.standard_normal(shape)

    z, u, kept = 0.3 * rng.standard_normal((chains, 5)), np.zeros((chains, len(y), 2)), []
    for sweep in range(sweeps):
        now, moved = population(z), u + steps(u.shape)
        gain = fits(moved) + own_prior(moved, *now)[0] - fits(u) - own_prior(u, *now)[0]
        u = np.where((gain > -rng.exponential(size=gain.shape))[..., None], moved, u)
        if sweep > sweeps // 5:
            new = now[0] + np.matvec(now[1], rng.standard_normal((chains, 2)))
            kept.append(np.hstack([now[0], np.linalg.norm(now[1], axis=2), u[:, 0], new]))
        then = population(tried := (z + steps(z.shape)).clip(-6, 6))
        density, eta = own_prior(u, *now)
        moved = then[0][:, None] + eta @ then[1].mT if sweep % 2 else u
        gain = fits(moved) - fits(u) if sweep % 2 else own_prior(u, *then)[0] - density
        taken = gain.sum(1) - (tried**2 - z**2).sum(1) / 2 > -rng.exponential(size=chains)
        z, u = np.where(taken[:, None], tried, z), np.where(taken[:, None, None], moved, u)
    return np.vstack(kept)


def exact(sets="10"):
    rng, off, widths, noise = np.random.default_rng(2), [], [], []
    for y in [drawn(rng)[1] for _ in range(int(sets))]:
        ours, theirs = sampled(y, rng, 1000), long_chains(y, rng)
        off.append(abs(ours.mean(0) - theirs.mean(0)) / theirs.std(0))
        widths.append(ours.std(0) / theirs.std(0))
        # Alternate rows are of alternate chains, so the two halves are independent.
        noise.append(abs(theirs[::2].std(0) / theirs[1::2].std(0) - 1) / 2)
    print(f"means within {np.max(off):.2f} sd, widths {np.min(widths):.2f} to {np.max(widths):.2f}")
    print(f"the halves of the reference differ from it by up to {np.max(noise):.0%} in width")


def simulate(rate, size):
    return size * np.exp(-rate * GRID)


def timed(*counts):
    """A whole study with default settings, and 20 readings of each specimen with no stated sd."""
    rng, times = np.random.default_rng(3), np.linspace(0.1, 2.4, 20)
    for count in map(int, counts or (50, 500)):
        y = decay(values(0.3 + 0.6 * rng.standard_normal((count, 2))), times)
        table = pd.DataFrame(rng.normal(y, SD), columns=pd.Index(times, name="time"))
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "readings.csv")
            table.rename_axis("specimen").stack().rename("y").to_csv(file)
            study = uqcore.Study(
                inputs={
                    name: {"uniform": ends.tolist(), "per": "specimen"}
                    for name, ends in zip(SPACE.names, SPACE.ranges.T, strict=True)
                },
                simulator=simulate,
                outputs={"y": {"coords": {"time": GRID.tolist()}}},
                observations={"file": file},
                only=["calibration"],
                store=Path(folder, "study.uq"),
            )
            start = time.process_time()
            results = uqcore.run(study, workers=1, report=False)
            found, seconds = results["calibration"].attrs, time.process_time() - start
            runs = results.runs.sizes["run"]
        print(
            f"{count} specimens: {seconds:.0f} s, {runs} runs, doubts {found['doubts']}", flush=True
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        {"ranks": ranks, "exact": exact, "time": timed}[sys.argv[1]](*sys.argv[2:])
