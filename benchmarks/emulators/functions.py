"""Accuracy, coverage and fitting time of emulators, at ten runs for each input."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from cases import FITS, SETS, problem, scores, timed


def geometric(values):
    return np.exp(np.log(values).mean())


def measure(sets, fits, seeds):
    for fit in fits:  # so that no import is timed
        timed(FITS[fit], *problem("Franke1", 0)[:2], 0)
    for part in sets:
        for name in SETS[part].split():
            for seed in seeds:
                x, y, new, truth = problem(name, seed)
                for fit in fits:
                    predict, seconds = timed(FITS[fit], x, y, seed)
                    case = {"set": part, "function": name, "seed": seed, "peer": fit}
                    yield case | {"fit_cpu": seconds} | scores(truth, *timed(predict, new)[0])


def report(rows):
    each = rows.groupby(["set", "function", "peer"], sort=False).agg(
        {"nrmse": geometric, "ncrps": geometric, "coverage": "mean", "fit_cpu": "mean"}
    )
    peers = each[~each.index.get_level_values("peer").str.startswith("uqflow")]
    best = peers.groupby("function").min().reindex(each.index, level="function")
    each = each.assign(rmse=each.nrmse / best.nrmse, crps=each.ncrps / best.ncrps)
    summary = {
        "rmse": ("rmse", geometric),
        "crps": ("crps", geometric),
        "coverage": ("coverage", "mean"),
        "least": ("coverage", "min"),
        "fit_typical": ("fit_cpu", geometric),
        "fit_total": ("fit_cpu", "sum"),
    }
    ours = each.xs("uqflow", level="peer")
    print("RMSE and CRPS are ratios to the best peer on each function. Times are CPU seconds.")
    for table in (
        ours[["nrmse", "rmse", "crps", "coverage", "fit_cpu"]],
        ours.groupby("set").agg(**summary),
        each.groupby("peer").agg(**summary).sort_values("rmse"),
    ):
        print("\n" + table.round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["tune", "confirm"])
    parser.add_argument("--peers", nargs="*", choices=FITS, default=[], help="to run now")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--recorded",
        default=Path(__file__).with_name("recorded") / "functions.csv",
        help="a CSV of peers' results on the same designs",
    )
    options = parser.parse_args()
    fits = list(dict.fromkeys(["uqflow", *options.peers]))
    old = pd.read_csv(options.recorded).assign(fit_cpu=np.nan)
    old = old[old.set.isin(options.sets) & old.seed.isin(options.seeds) & ~old.peer.isin(fits)]
    if old.empty and all(fit.startswith("uqflow") for fit in fits):
        parser.error("no results are recorded for these cases: name some --peers")
    report(pd.concat([pd.DataFrame(measure(options.sets, fits, options.seeds)), old]))


if __name__ == "__main__":
    main()
