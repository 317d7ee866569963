"""Ensemble calibration against exact posteriors, beside ERT's smoother with the same runs.

python benchmarks/inference/many_unknowns.py [aquifer|local|dense|curved ...] [--truths 20] [--peer]

Each truth is drawn from the prior, and observed with the stated error.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import solveh_banded
from scipy.optimize import least_squares
from scipy.spatial.distance import cdist

import uqcore

SIDE = 20  # cells of the aquifer along each side
CELLS = np.argwhere(np.ones((SIDE, SIDE))) + 0.5
PILOTS = np.array([(x, y) for x in np.linspace(1, 19, 6) for y in np.linspace(1, 19, 5)])
KRIGING = np.exp(-cdist(CELLS, PILOTS) / 8) @ np.linalg.inv(np.exp(-cdist(PILOTS, PILOTS) / 8))
WELLS = np.random.default_rng(0).choice(SIDE**2, 50, replace=False)


def heads(conductivity, pumping):
    """Steady flow with recharge, between rivers on two sides, for each column of `pumping`."""
    k = conductivity.reshape(SIDE, SIDE)
    across, along = 2 / (1 / k[1:] + 1 / k[:-1]), 2 / (1 / k[:, 1:] + 1 / k[:, :-1])
    across, along = np.pad(across, ((1, 0), (0, 0))), np.pad(along, ((0, 0), (1, 0)))
    diagonal = across + along + np.roll(across, -1, 0) + np.roll(along, -1, 1)
    diagonal[[0, -1]] += 2 * k[[0, -1]]
    bands = np.zeros((SIDE + 1, SIDE**2))
    bands[0], bands[-2], bands[-1] = -across.ravel(), -along.ravel(), diagonal.ravel()
    return solveh_banded(bands, 0.05 - pumping)


def aquifer(z):
    """Return 50 wells' heads in two pumping tests, and three forecasts for a new well."""
    pumping = np.zeros((SIDE**2, 3))
    pumping[[126, 293, 216], [0, 1, 2]] = 8
    h = heads(np.exp(0.7 * KRIGING @ z), pumping)
    return {"seen": h[WELLS, :2].T.ravel(), "forecast": h[[216, 204, 67], 2]}


def curved(z):
    seen = z[:5] + 0.8 * z[5:] ** 2
    return {"seen": seen, "forecast": z[[0, 5, 9]]}


def linear(name):
    places = np.argwhere(np.ones((40, 25))).astype(float)
    rng = np.random.default_rng(1)
    near = cdist(places[rng.choice(1000, 200, replace=False)], places) < 2.1
    matrix = near / near.sum(1, keepdims=True)
    if name == "dense":
        matrix = rng.standard_normal((200, 1000)) / 1000**0.5
    return places, matrix


def problem(name):
    """Return the simulator, the field's places and correlation length, the error and the runs."""
    if name == "aquifer":
        return aquifer, PILOTS, 8.0, 0.05, 400
    if name == "curved":
        return curved, np.arange(10.0)[:, None], 1e-3, 0.1, 400
    places, matrix = linear(name)
    return lambda z: {"seen": matrix @ z, "forecast": z[:1]}, places, 6.0, 0.1, 800


def calibrate(name, seen, seed):
    simulate, places, length, sd, runs = problem(name)
    sizes = {key: len(value) for key, value in simulate(np.zeros(len(places))).items()}
    with tempfile.TemporaryDirectory() as folder:
        at, data = Path(folder, "at.csv"), Path(folder, "seen.csv")
        pd.DataFrame(places, columns=["x", "y"][: places.shape[1]]).to_csv(at, index=False)
        pd.DataFrame({"seen_at": range(len(seen)), "seen": seen}).to_csv(data, index=False)
        field = {"at": at, "correlation": {"exponential": length}}
        study = uqcore.Study(
            seed=seed,
            budget=runs,
            inputs={"z": {"normal": {"mean": 0, "sd": 1}} | field},
            simulator=simulate,
            outputs={key: {"coords": {f"{key}_at": range(size)}} for key, size in sizes.items()},
            observations={"file": data, "sd": {"seen": sd}},
            calibration={"method": "ensemble", "discrepancy": "none"},
            uncertainty={"outputs": ["forecast"]} if name in ("aquifer", "curved") else False,
            store=Path(folder, "study.uq"),
        )
        start = time.process_time()
        return uqcore.run(study, workers=1, report=False), time.process_time() - start


def smoother(name, seen, factor, rng):
    """ES-MDA in four steps, with its last ensemble as the fifth of the runs."""
    from iterative_ensemble_smoother import ESMDA

    simulate, _, _, sd, runs = problem(name)
    z = factor @ rng.standard_normal((len(factor), runs // 5))
    method = ESMDA(np.full(len(seen), sd**2), seen, alpha=4, seed=rng)
    for _ in range(4):
        method.prepare_assimilation(Y=np.array([simulate(each)["seen"] for each in z.T]).T)
        z = method.assimilate_batch(X=z)
    return z.T


def exact_forecasts(seen, factor, rng, steps=20_000):
    """Sample the aquifer's posterior by Crank-Nicolson steps about Laplace's approximation."""

    def misses(u):
        return np.append((aquifer(factor @ u)["seen"] - seen) / 0.05, u)

    mode = least_squares(misses, np.zeros(len(factor)))
    root = np.linalg.cholesky(np.linalg.inv(mode.jac.T @ mode.jac))
    v, cost, chain = np.zeros(len(root)), mode.cost, []
    for _ in range(steps):
        moved = 0.9 * v + 0.19**0.5 * rng.standard_normal(len(v))
        there = (np.sum(misses(mode.x + root @ moved) ** 2) - moved @ moved) / 2
        if cost - there > np.log(rng.random()):
            v, cost = moved, there
        chain.append(v)
    return np.array([aquifer(factor @ (mode.x + root @ v))["forecast"] for v in chain[1000::10]])


def ends(draws):
    return np.quantile(draws, [0.025, 0.975], axis=0)


def one_truth(name, seed, with_peer):
    """Return the scores of one calibration. The aquifer's widths are judged on the first three."""
    simulate, places, length, sd, _ = problem(name)
    rng, prior = np.random.default_rng([seed, 7]), np.exp(-cdist(places, places) / length)
    factor = np.linalg.cholesky(prior)
    truth = simulate(z := factor @ rng.standard_normal(len(factor)))
    seen = truth["seen"] + sd * rng.standard_normal(len(truth["seen"]))
    results, seconds = calibrate(name, seen, seed)
    scores = {"CPU s": seconds, "doubted": bool(results["calibration"].attrs["doubts"])}
    methods = {"ours": results["calibration/posterior"]["z"].values.reshape(-1, len(z))}
    methods |= {"ERT": smoother(name, seen, factor, rng)} if with_peer else {}
    if name in ("local", "dense"):
        matrix = linear(name)[1]
        gain = np.linalg.solve(matrix @ prior @ matrix.T + sd**2 * np.eye(200), matrix @ prior).T
        exact = np.sqrt((prior - gain @ matrix @ prior).diagonal())
        for label, draws in methods.items():
            low, high = ends(draws)
            scores[f"{label}: sd ratio"] = np.mean(draws.std(0) / exact)
            scores[f"{label}: mean off, in sd"] = np.mean(abs(draws.mean(0) - gain @ seen) / exact)
            scores[f"{label}: held"] = np.mean((low <= z) & (z <= high))
        return scores
    bands = {"ours": results["uncertainty/forecast"]["quantile"].values[[0, -1]]}
    if with_peer:
        bands["ERT"] = ends([simulate(each)["forecast"] for each in methods["ERT"]])
    exact = (
        np.ptp(ends(exact_forecasts(seen, factor, rng)), axis=0)
        if name == "aquifer" and seed < 3
        else np.nan
    )
    for label, (low, high) in bands.items():
        scores[f"{label}: held"] = np.mean((low <= truth["forecast"]) & (truth["forecast"] <= high))
        scores[f"{label}: width ratio"] = np.mean((high - low) / exact)
    return scores


def main(names, truths, with_peer):
    for name in names:
        count = truths if name in ("aquifer", "curved") else 1
        table = pd.DataFrame([one_truth(name, seed, with_peer) for seed in range(count)])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{name}, {count} truths, {peak:.2f} GB", table.mean().round(3).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["aquifer", "local", "dense", "curved"])
    parser.add_argument("--truths", type=int, default=20)
    parser.add_argument("--peer", action="store_true", dest="with_peer")
    main(**vars(parser.parse_args()))
