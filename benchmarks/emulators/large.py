"""Time and memory of the emulator with 1,000 runs, and with 5,000 runs of 100 inputs."""

import argparse
import resource

import numpy as np
from cases import libkriging, problem, scores, timed

from uqcore.emulators.fit import fit_emulator


def fit(x, y):
    return fit_emulator(x, y, rng=0)


def judged(emulator, new, truth):
    prediction = emulator.predict(new)
    return scores(truth, prediction.mean, np.sqrt(prediction.variance), prediction.interval())


def against_libkriging():
    timed(libkriging, *problem("Franke1", 0)[:2], 0)
    for name in ("Borehole", "Franke1", "Friedman6D", "RobotArm", "Flood"):
        x, y, new, truth = problem(name, 0, runs=1000)
        (emulator, ours), (peer, theirs) = timed(fit, x, y), timed(libkriging, x, y, 0)
        own, other = judged(emulator, new, truth), scores(truth, *peer(new))
        print(
            f"{name:11} fit {ours:.2f} s = {ours / theirs:.2f} of libKriging's; "
            f"RMSE {own['nrmse']:.1e} = "
            f"{own['nrmse'] / other['nrmse']:.2f} of libKriging's; coverage {own['coverage']:.3f}"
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
    parts = {"size": ten_times_the_size, "fit": against_libkriging}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for part in parser.parse_args().parts:
        parts[part]()
