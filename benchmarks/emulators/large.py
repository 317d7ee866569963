"""Time and memory of the emulator with 1,000 runs, and with 5,000 runs of 100 inputs."""

import argparse
import resource
import tracemalloc

import numpy as np
from cases import libkriging, problem, scikit_learn, scores, timed
from scipy.linalg import lapack

from uqcore.emulators.fit import fit_emulator


def fit(x, y):
    return fit_emulator(x, y, rng=0)


def judged(emulator, new, truth):
    prediction = emulator.predict(new)
    return scores(truth, prediction.mean, np.sqrt(prediction.variance), prediction.interval())


def against_libkriging():
    matrix = np.eye(1000) + 0.5
    unit = min(timed(lambda: lapack.dpotri(lapack.dpotrf(matrix)[0]))[1] for _ in range(5))
    print(f"1,000 runs. One Cholesky factorisation and inverse takes {unit:.3f} s.")
    timed(libkriging, *problem("Franke1", 0)[:2], 0)
    for name in ("Borehole", "Franke1", "Friedman6D", "RobotArm", "Flood"):
        x, y, new, truth = problem(name, 0, runs=1000)
        (emulator, ours), (peer, theirs) = timed(fit, x, y), timed(libkriging, x, y, 0)
        own, other = judged(emulator, new, truth), scores(truth, *peer(new))
        print(
            f"{name:11} fit {ours:.2f} s = {ours / theirs:.2f} of libKriging's = "
            f"{ours / unit:.0f} factorisations; RMSE {own['nrmse']:.1e} = "
            f"{own['nrmse'] / other['nrmse']:.2f} of libKriging's; coverage {own['coverage']:.3f}"
        )


def against_scikit_learn():
    x, y, new, _ = problem("Borehole", 0, runs=1000, tests=100_000)
    emulator, peer = fit(x, y), timed(lambda: scikit_learn(x, y, 0, optimizer=None))[0]
    ours, mean = timed(emulator.predict, new)[1], timed(emulator.mean, new)[1]
    theirs = sum(timed(peer, batch)[1] for batch in np.split(new, 10))
    tracemalloc.start()
    emulator.predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"100,000 predictions: {ours:.1f} s = {ours / theirs:.2f} of scikit-learn's, in "
        f"{peak / 1e6:.0f} MB; the mean alone, {mean:.1f} s"
    )


def ten_times_the_size():
    for runs, inputs in ((500, 10), (5000, 10), (500, 100), (5000, 100)):
        x, y, new, truth = problem("WingWeight", 0, runs=runs)
        rng = np.random.default_rng(0)
        x, new = (np.hstack([a, rng.random((len(a), inputs - 10))]) for a in (x, new))
        emulator, seconds = timed(fit, x, y)
        own, predicting = timed(judged, emulator, new, truth)
        print(
            f"{runs} runs, {inputs} inputs: fit {seconds:.1f} s, 2,000 predictions "
            f"{predicting:.1f} s, RMSE {own['nrmse']:.1e}, coverage {own['coverage']:.3f}, peak "
            f"so far {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
        )


if __name__ == "__main__":
    parts = {"size": ten_times_the_size, "fit": against_libkriging, "predict": against_scikit_learn}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for part in parser.parse_args().parts:
        parts[part]()
