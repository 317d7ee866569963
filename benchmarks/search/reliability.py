"""The probability of failure on problems with known answers, against the fewest published runs.

python benchmarks/search/reliability.py [NAME ...] [--seeds 5]

The problems are from the reliability literature; docs/benchmarks.md lists their sources.
"""

import argparse
import tempfile
import time

import numpy as np

import uqcore

ROOT2 = np.sqrt(2)


def normals(**moments):
    return {name: {"normal": {"mean": m, "sd": s}} for name, (m, s) in moments.items()}


def lognormals(**moments):
    return {name: {"lognormal": {"mean": m, "sd": s}} for name, (m, s) in moments.items()}


def four_branch(a, b):
    curved = 3 + (a - b) ** 2 / 10
    straight = 6 / ROOT2
    return min(
        curved - (a + b) / ROOT2, curved + (a + b) / ROOT2, straight + a - b, straight - a + b
    )


def oscillator(mass, k1, k2, reach, force, time):
    frequency = np.sqrt((k1 + k2) / mass)
    return 3 * reach - abs(2 * force / (mass * frequency**2) * np.sin(frequency * time / 2))


def two_masses(m1, m2, k1, k2, z1, z2, intensity, strength):
    w1, w2 = np.sqrt(k1 / m1), np.sqrt(k2 / m2)
    w, z = (w1 + w2) / 2, (z1 + z2) / 2
    detuning = (w1 - w2) / w
    alone = np.pi * intensity / (4 * z2 * w2**3)
    coupled = z * z2 / (z1 * z2 * (4 * z**2 + detuning**2) + m2 / m1 * z**2)
    mean_square = alone * coupled * (z1 * w1**3 + z2 * w2**3) * w1 / (4 * z * w**4)
    return strength - 3 * k2 * np.sqrt(mean_square)


STANDARD = normals(a=(0, 1), b=(0, 1))
MASSES = lognormals(m1=(1.5, 0.15), m2=(0.01, 0.001), k1=(1, 0.2), k2=(0.01, 0.002))
MASSES |= lognormals(z1=(0.05, 0.02), z2=(0.02, 0.01), intensity=(100, 10))
SPRINGS = normals(mass=(1, 0.05), k1=(1, 0.1), k2=(0.1, 0.01), reach=(0.5, 0.05))
SPRINGS |= normals(force=(1, 0.2), time=(1, 0.2))

# The inputs, a margin that is negative at a failure, the probability, and the published runs.
PROBLEMS = {
    "four_branch": (STANDARD, four_branch, 4.4573e-3, 113),
    "hat": (STANDARD, lambda a, b: (a - 2) ** 2 / 2 + 1.5 * (5 - b) ** 3 - 3, 2.8745e-5, 26),
    "cantilever": (
        normals(load=(1000, 200), depth=(250, 37.5)),
        lambda load, depth: 6000 / 325 - 1.5e-6 * load * 6000**4 / 26_000 / depth**3,
        9.5138e-3,
        18,
    ),
    "rp53_wavy": (
        normals(a=(1.5, 1), b=(2.5, 1)),
        lambda a, b: np.sin(5 * a / 2) + 2 - (b - 1) * (a * a + 4) / 20,
        3.132e-2,
        None,
    ),
    "rp77_jump": (
        normals(a=(10, 0.5), b=(0, 1), c=(4, 1)),
        lambda a, b, c: a - b - c if c <= 5 else c - b,
        2.6908e-7,
        None,
    ),
    "oscillator": (SPRINGS, oscillator, 2.856e-2, 45),
    "two_masses": (MASSES | lognormals(strength=(21.5, 2.15)), two_masses, 4.406e-5, 736),
    "two_masses_rare": (MASSES | lognormals(strength=(27.5, 2.75)), two_masses, 3.775e-7, 680),
    "rp107_plane": (
        normals(**{f"x{i}": (0, 1) for i in range(10)}),
        lambda **x: 5 * 10**0.5 - sum(x.values()),
        2.8665e-7,
        None,
    ),
    "lognormal_sum": (
        lognormals(**{f"x{i}": (1, 0.2) for i in range(40)}),
        lambda **x: 40 + 0.6 * 40**0.5 - sum(x.values()),
        1.9814e-3,
        None,
    ),
}


def solve(name, seed):
    """Return the estimate and its ends over the truth, the runs, if it settled, and s a wave."""
    inputs, margin, truth, _ = PROBLEMS[name]
    with tempfile.TemporaryDirectory() as store:
        study = uqcore.Study(
            seed=seed,
            inputs=inputs,
            simulator=margin,
            outputs=["margin"],
            only=["reliability"],
            reliability={"failure": {"margin": {"below": 0}}, "budget": 400},
            store=store,
        )
        start = time.process_time()
        results = uqcore.run(study, workers=1, report=False)
        found = results["reliability"]
    ratios = [found[f"probability{end}"].item() / truth for end in ("", "_low", "_high")]
    seconds = (time.process_time() - start) / (found.attrs["waves"] + 1)
    return *ratios, results.runs.sizes["run"], found.attrs["converged"], seconds


def main(names, seeds):
    held, shares = [], []
    for name in names:
        rows = np.array([solve(name, seed) for seed in range(seeds)])
        ratio, low, high, runs, settled, seconds = rows.T
        held += list((low <= 1) & (high >= 1))
        if published := PROBLEMS[name][3]:
            shares.append(np.median(runs) / published)
        print(
            f"{name:16} error {np.median(abs(ratio - 1)):.1%}, held {sum(held[-seeds:])} of {seeds}"
            f" ({np.median(low):.2f} to {np.median(high):.2f}), runs {runs.astype(int)}, settled "
            f"{settled.sum():.0f}, {np.median(seconds):.1f} s of CPU a wave",
            flush=True,
        )
    print(
        f"held {np.mean(held):.0%}; runs {np.exp(np.mean(np.log(shares or [1]))):.2f} of published"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=5)
    main(**vars(parser.parse_args()))
