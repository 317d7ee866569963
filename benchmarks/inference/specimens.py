"""Calibration with specimens: its coverage, its agreement with long MCMC, and its time.

python benchmarks/inference/specimens.py ranks [DRAWS [SEED]] | exact [SETS] | time [SPECIMENS ...]

Each specimen is the decay of `observations.py`, with a rate and a size of its own.
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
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
from scipy import stats
from threadpoolctl import threadpool_limits

import uqcore
from uqcore.stages.calibration.specimens.fitting import warm_up
from uqcore.stages.calibration.stage import Calibration

SD, SPECIMENS, TIMES = 0.05, 8, np.array([0.1, 0.4, 0.8, 1.3, 2.0])
PER = replace(SPACE, inputs=tuple(replace(item, per="specimen") for item in SPACE.inputs))


def population(z):
    """Map `(..., 5)` standard normal scores to the centre and the root of the default prior."""
    spreads = stats.t.isf(stats.norm.sf(z[..., 2:4]) / 2, 3, scale=6**-0.5)
    rho = 2 * stats.beta.ppf(stats.norm.cdf(z[..., 4]), 2, 2) - 1
    factor = np.stack([1 + 0 * rho, 0 * rho, rho, np.sqrt(1 - rho**2)], axis=-1)
    return 0.5**0.5 * z[..., :2], spreads[..., None] * factor.reshape(*rho.shape, 2, 2)


def values(u):
    return SPACE.ranges[0] + np.ptp(SPACE.ranges, axis=0) * stats.norm.cdf(u)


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
    errors_of = partial(Calibration(discrepancy="none").errors_of, problem)
    chains = warm_up(
        replace(job, problem=problem), {"y": compared(rows(y))}, errors_of, 4, rng
    ).chains
    sizes, latent, own = chains.sample(ess, 30 * ess + 25_000).draws.flat()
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


def long_chains(y, rng, chains=100, sweeps=9000):
    """Sample by random walks on the model itself. Every other one of the population's moves
    carries the specimens along, so that the chains pass through a small spread."""

    def fits(u):
        return -np.square((y - decay(values(u), TIMES)) / SD).sum(-1) / 2

    def own_prior(u, centre, root):
        eta = (u - centre[:, None]) @ np.linalg.inv(root).mT
        return -(eta**2).sum(-1) / 2 - np.log(np.linalg.det(root))[:, None], eta

    def steps(shape):
        return np.exp(rng.uniform(-4, 0, (*shape[:-1], 1))) * rng.standard_normal(shape)

    z, u, kept = 0.3 * rng.standard_normal((chains, 5)), np.zeros((chains, len(y), 2)), []
    for sweep in range(sweeps):
        now = population(z)
        for _ in range(3):
            moved = u + steps(u.shape)
            gain = fits(moved) + own_prior(moved, *now)[0] - fits(u) - own_prior(u, *now)[0]
            u = np.where((gain > -rng.exponential(size=gain.shape))[..., None], moved, u)
        if sweep > sweeps // 3:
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
    rng, off, widths = np.random.default_rng(2), [], []
    for y in [drawn(rng)[1] for _ in range(int(sets))]:
        ours, theirs = sampled(y, rng, 1000), long_chains(y, rng)
        off.append(abs(ours.mean(0) - theirs.mean(0)) / theirs.std(0))
        widths.append(ours.std(0) / theirs.std(0))
    print(f"means within {np.max(off):.2f} sd, widths {np.min(widths):.2f} to {np.max(widths):.2f}")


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
