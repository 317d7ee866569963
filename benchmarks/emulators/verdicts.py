"""How often each verdict is given, to emulators as fitted and with half the right sd.

    python benchmarks/emulators/verdicts.py

The functions are draws from the assumed process, whose length scales the emulator must estimate,
and engineering functions from `uqtestfuns`. There are 10 training and 3 test runs per input.
For half the right sd, an emulator's errors are scaled to twice its sd in root mean square.
"""

from collections import Counter

import numpy as np
import uqtestfuns
from scipy.stats import qmc

from uqcore import fit_emulator
from uqcore.analysis.validation.verdict import assess

INPUTS, LENGTH, TESTS = 6, 2.0, 4
NAMES = ["Borehole", "Flood", "Friedman6D", "OTLCircuit", "Piston", "SolarCell", "WingWeight"]


def process_draw(x, rng):
    """Draw from a Gaussian process with a product Matérn 5/2 kernel."""
    h = np.sqrt(5) * abs(x[:, None] - x) / LENGTH
    covariance = ((1 + h + h * h / 3) * np.exp(-h)).prod(-1) + 1e-12 * np.eye(len(x))
    return np.linalg.cholesky(covariance) @ rng.normal(size=len(x))


def engineering(name):
    function = getattr(uqtestfuns, name)()
    laws = function.prob_input.marginals

    def simulate(u, rng):
        columns = [law.icdf(0.001 + 0.998 * p) for law, p in zip(laws, u.T, strict=True)]
        return function(np.column_stack(columns))

    return len(laws), simulate


def count_verdicts(title, cases, pool):
    counts, rng = (Counter(), Counter()), np.random.default_rng(0)
    for d, function in cases:
        sizes = [10 * d] + [3 * d] * TESTS
        x = np.vstack([qmc.LatinHypercube(d, rng=rng).random(size) for size in sizes])
        xs, ys = (np.split(a, np.cumsum(sizes)[:-1]) for a in (x, function(x, rng)))
        emulator = fit_emulator(xs[0], ys[0], rng=rng, pool=pool)
        tests = [(new, y, emulator.predict(new)) for new, y in zip(xs[1:], ys[1:], strict=True)]
        size = np.sqrt(np.mean([(y - p.mean) ** 2 / p.variance for _, y, p in tests]))
        for new, y, p in tests:
            for factor, counter in zip((1, 2 / size), counts, strict=True):
                scaled = p.mean + factor * (y - p.mean)
                found = assess(emulator, new, scaled, rng=rng, seen=ys[0], exact=pool == "single")
                counter[found.verdict] += 1
    for label, counter in zip(("as fitted", "half the right sd"), counts, strict=True):
        shares = [
            f"{v} {counter[v] / counter.total():.1%}" for v in ("valid", "suspect", "invalid")
        ]
        print(f"{title}, pool {pool}, {label}, {counter.total()} tests: {', '.join(shares)}")


if __name__ == "__main__":
    count_verdicts("Process draws", [(INPUTS, process_draw)] * 150, "single")
    count_verdicts("Process draws", [(INPUTS, process_draw)] * 75, "full")
    count_verdicts("Engineering functions", [engineering(name) for name in NAMES] * 4, "full")
