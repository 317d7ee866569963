"""Measure calibration and the Bayes factor against known answers and on real data.

python benchmarks/inference/calibration.py ranks [SETS] | type-one [SETS] | fair
python benchmarks/inference/calibration.py balldrop DATA | spotweld DATA | uvic DATA

DATA is a folder that holds balldrop/field.csv, spotweld/{runs,field}.csv and
uvic/{runs,observed}.csv. docs/benchmarks.md says where they come from.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.special import ndtr

import uqcore
from uqcore.emulators.fit import fit_emulator
from uqcore.inference.bayes_factor.factor import Test, bayes_factor
from uqcore.inference.calibration.real_system import forecast, spaced
from uqcore.inference.observations.rows import Observed
from uqcore.inputs import Input
from uqcore.sampling.chains import run_chains
from uqcore.sampling.tempering import temper
from uqcore.simulators.outputs import Output
from uqcore.space import Space
from uqcore.stages.calibration.fitting import compare_all, posterior_of
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.job import Job
from uqcore.stages.observing.observed import prior_of
from uqcore.stages.problem import Problem
from uqcore.study.exchange.predicting import predict_table

ROOT = Path(__file__).parents[2]

ONLY = "validation: false\nuncertainty: false\nsensitivity: false\n"
SPACE = Space((Input("rate", stats.uniform(0.5, 2)), Input("size", stats.norm(2, 0.3))))
GRID = np.linspace(0, 2, 21)


def decay(theta, times=GRID):
    return theta[..., 1:] * np.exp(-theta[..., :1] * times)


def decay_emulator():
    x = SPACE.sample(60, rng=0)
    x[:, 1] = np.random.default_rng(1).uniform(0.8, 3.2, 60)
    return fit_emulator(
        x, decay(x), pool="single", kernel="gaussian", kind="principal", components=4, rng=0
    )


def decay_job(times, y, sd=np.nan):
    rows = Observed.of(
        y, np.full(len(y), sd), np.empty((len(y), 0)), times[:, None], is_absolute=True
    )
    outputs = {"y": Output(coords={"time": GRID.tolist()})}
    return Job(Problem(0, SPACE, outputs, {"y": rows}), "calibration", xr.Dataset())


def posterior_by(stage, job, fitted):
    return posterior_of(job, compare_all(job, fitted), stage.errors_of(job.problem))


def one_rank(emulator, truth, assumed, rng):
    """Draw everything from the default priors, calibrate, and return the truths' quantiles."""
    seen = np.repeat(np.linspace(0.05, 1.75, 8), 2)
    times, fitted = np.append(seen, 1.93), {"y": emulator}
    priors = (
        posterior_by(Calibration(discrepancy=truth), decay_job(seen, seen), fitted)
        .outputs[0]
        .priors
    )
    theta, noise = SPACE.sample(1, rng=rng)[0], priors.noise.rvs(random_state=rng)
    real, true = decay(theta, times), {}
    if truth != "none":
        sd, length = (law.rvs(random_state=rng) for law in (priors.sd, *priors.lengths))
        r = np.abs(times[:, None] - times) / length
        shape = (
            np.exp(-r)
            if truth == "ar1"
            else (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)
        )
        real += sd * rng.multivariate_normal(0 * times, shape, method="eigh")
        true = {"sd": sd, "lengths": length} if assumed == truth else {}
    y = real[:-1] + noise * rng.normal(size=len(seen))
    posterior = posterior_by(Calibration(discrepancy=assumed), decay_job(seen, y), fitted)
    particles = temper(posterior.target, 300, rng=rng)
    chains = run_chains(
        posterior.target, particles, chains=4, ess=400, most_evaluations=30_000, rng=rng
    )
    z = chains.z.reshape(-1, posterior.target.size)
    draws, errors, few = posterior.theta(z), posterior.errors(z)[0], spaced(len(z), 200)
    new = forecast(
        posterior.outputs[0], draws[few], errors[few], np.empty((1, 0)), times[-1:, None]
    ).real
    found = dict(zip(SPACE.names, (draws < theta).mean(0), strict=True))
    found |= {
        key: np.mean(getattr(errors, key) < x) for key, x in (true | {"noise": noise}).items()
    }
    return found | {
        "prediction": ndtr((real[-1] - new.means) / np.sqrt(new.variances + 1e-30)).mean(),
        "converged": chains.converged,
    }


def ranks(sets="200", cases=(("none", "none"), ("gp", "gp"), ("ar1", "ar1"), ("gp", "none"))):
    """Simulation-based calibration. Return each case's Bonferroni p-value over all its tests."""
    emulator, joint = decay_emulator(), []
    for k, (truth, assumed) in enumerate(cases):
        rng = np.random.default_rng(k)
        table = pd.DataFrame([one_rank(emulator, truth, assumed, rng) for _ in range(int(sets))])
        converged, inside = table.pop("converged").sum(), (abs(table - 0.5) < 0.475).sum()
        p = [stats.kstest(table[name], "uniform").pvalue for name in table]
        p += [stats.binomtest(int(count), len(table), 0.95).pvalue for count in inside]
        joint.append(min(min(p) * len(p), 1))
        print(
            f"truth {truth}, assumed {assumed}: joint p {joint[-1]:.2g}, {converged} converged, "
            "coverage",
            (inside / len(table)).to_dict(),
            flush=True,
        )
    return joint


def type_one(sets="200"):
    """Test an exact nonlinear code through its emulator, tuning afresh on each set of data."""
    emulator, rng, times = decay_emulator(), np.random.default_rng(0), np.linspace(0.05, 1.95, 16)
    factors = []
    for _ in range(int(sets)):
        y = decay(SPACE.sample(1, rng=rng)[0], times) + 0.03 * rng.normal(size=16)
        problem = (job := decay_job(times, y, 0.03)).problem
        output = compare_all(job, {"y": emulator})["y"].likelihood(problem, rng)
        factors.append(
            bayes_factor(prior_of(problem), output, Test(samples=1500), rng=rng).log_factor
        )
    test = stats.binomtest(int(np.sum(np.array(factors) > 0)), len(factors))
    print(f"rejected {test.k} of {test.n}:", test.proportion_ci())


def run(folder, text):
    """Bring a study up to date, and say what its calibration cost and found."""
    (folder / "study.yaml").write_text(text)
    start = time.process_time()
    results = uqcore.run(folder, report=False)
    print(f"{time.process_time() - start:.1f} s of CPU")
    for stage in {"calibration", "bayes_factor"} & set(results.study.problem.stages):
        said = results[stage].attrs
        print(*said["doubts"], *said["findings"], *said["warnings"], sep="\n")
    return results


def fair(folder):
    shutil.copytree(
        ROOT / "examples" / "fair",
        folder,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("*.uq"),
    )
    run(folder, (folder / "study.yaml").read_text())


def balldrop(folder, data):
    (folder / "model.py").write_text("def fall(c, height): return {'time': c * height**0.5}")
    for kernel in ("exponential", "gaussian"):
        results = run(
            folder,
            f"""{ONLY}calibration: false
inputs: {{c: {{uniform: [0.1, 1]}}, height: {{uniform: [0.15, 4.5], control: true}}}}
simulator: {{python: "model.py:fall"}}
outputs: {{time: {{}}}}
design: {{size: 40}}
observations: {{file: {data}/balldrop/field.csv}}
bayes_factor: {{kernel: {kernel}}}""",
        )
        found = results["bayes_factor/time"]
        print(f"{kernel}: {10 ** float(found['log10_factor']):.2f} by {found.attrs['method']}")


def spotweld(folder, data):
    """Calibrate on all welds; then leave out three settings at a time, and predict them."""
    text = f"""
inputs:
  tuning: {{uniform: [0.8, 8]}}
  load: {{uniform: [3.8, 5.5], control: true}}
  current: {{uniform: [20, 30], control: true}}
  thickness: {{integer: [1, 2], control: true}}
simulator: {{table: {data}/spotweld/runs.csv}}
outputs: {{diameter: {{}}}}
observations: {{file: field.csv}}
"""
    welds, controls = pd.read_csv(f"{data}/spotweld/field.csv"), ["load", "current", "thickness"]
    welds.to_csv(folder / "field.csv", index=False)
    run(folder, text)
    fold, rows = np.random.default_rng(0).permutation(12)[welds.groupby(controls).ngroup()] % 4, []
    for k in range(4):
        welds[fold != k].to_csv(folder / "field.csv", index=False)
        left = welds[fold == k].groupby(controls, as_index=False).mean()
        left[controls].to_csv(folder / "points.csv", index=False)
        (folder / "study.yaml").write_text(f"{text}uncertainty: false\nsensitivity: false")
        results = uqcore.run(folder, report=False)
        table = predict_table(results.study, folder / "points.csv", real=True)
        # The simulator alone gets whichever tuning fits the other welds best.
        emulator, kept = results.emulators["diameter"], welds[fold != k]

        def alone(tuning, at, emulator=emulator):
            return emulator.mean(np.c_[np.full(len(at), tuning), at[controls]])

        best = min(
            np.linspace(0.8, 8, 73), key=lambda t: np.sum((alone(t, kept) - kept["diameter"]) ** 2)
        )
        rows += list(np.c_[table["diameter_mean"], alone(best, left)] - left[["diameter"]].values)
    print("RMS miss of left-out settings, corrected and alone:", np.mean(np.square(rows), 0) ** 0.5)


def uvic(folder, data):
    run(
        folder,
        f"""
inputs: {{kv: {{uniform: [.1, .5]}}, cs: {{uniform: [1.14, 11.24]}}, aerosol: {{uniform: [0, 3]}}}}
simulator: {{table: {data}/uvic/runs.csv}}
outputs: {{T: {{columns: "T_{{year}}", coords: {{year: {{start: 1850, stop: 2009}}}}, unit: K}}}}
observations: {{file: {data}/uvic/observed.csv, columns: {{T: anomaly}}}}
calibration: {{discrepancy: ar1}}""",
    )


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    if command in ("ranks", "type-one"):
        {"ranks": ranks, "type-one": type_one}[command](*arguments)
    else:
        measure = {f.__name__: f for f in (fair, balldrop, spotweld, uvic)}[command]
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), *(Path(argument).absolute() for argument in arguments))
