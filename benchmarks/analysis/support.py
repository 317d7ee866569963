"""How often the runs are said to leave a gap, for designs that do and designs that do not.

python benchmarks/analysis/support.py [--seeds N]
"""

import argparse
from itertools import product

import numpy as np
from scipy import stats

from uqcore.analysis.validation.extrapolation import find_gaps
from uqcore.designs import latin_hypercube
from uqcore.inputs import Input
from uqcore.space import Space

LAWS = {"uniform": stats.uniform(), "normal": stats.norm(), "skewed": stats.lognorm(1)}


def even(n, d, rng):
    return latin_hypercube(n, d, rng=rng)


def with_last(u, values):
    return np.column_stack([u[:, :-1], values])


def one_at_a_time(n, d, rng):
    moved = np.eye(d, dtype=bool)[np.arange(n) % d]
    return np.where(moved, rng.random((n, d)), 0.5)


def in_the_tail(n, d, rng):
    return stats.norm.cdf(rng.normal(size=(n, d)) + 4 * (np.arange(d) < 2))


TIDY = {
    "Latin hypercube": even,
    "small Latin hypercube": lambda n, d, rng: even(d + 4, d, rng),
    "random": lambda n, d, rng: rng.random((n, d)),
    "with a cluster": lambda n, d, rng: np.vstack(
        [even(n // 2, d, rng), 0.8 + 0.01 * rng.random((n, d))]
    ),
    "with runs in a tail": lambda n, d, rng: np.vstack(
        [even(n // 2, d, rng), in_the_tail(n, d, rng)]
    ),
}
UNTIDY = {
    "sums to one": lambda n, d, rng: rng.dirichlet(np.ones(d), n),
    "one at a time": one_at_a_time,
    "a product": lambda n, d, rng: with_last(u := even(n, d, rng), u[:, 0] * u[:, -2]),
    "a wave": lambda n, d, rng: with_last(
        u := even(n, d, rng), 0.5 + 0.5 * np.sin(3 * u[:, 0] + 2 * u[:, -2])
    ),
    "one corner": lambda n, d, rng: 0.6 * even(n, d, rng),
    "in order": lambda n, d, rng: np.sort(even(n, d, rng), axis=1),
    "two levels": lambda n, d, rng: 0.01 + 0.98 * rng.integers(2, size=(n, d)),
}


def main(seeds):
    sizes = (2, 3, 5, 10)
    print("share of designs with a gap, for", *sizes, "inputs")
    for name, design in (TIDY | UNTIDY).items():
        shares = []
        for d in sizes:
            found = []
            for law, seed in product(LAWS.values(), range(seeds)):
                space = Space(tuple(Input(f"x{j}", law) for j in range(d)))
                rng = np.random.default_rng(seed)
                runs = space.from_unit(design(10 * d, d, rng))
                found.append(bool(find_gaps(space, runs, space.sample(512, rng=rng))))
            shares.append(f"{np.mean(found):.2f}")
        print(f"{name:24}", *shares, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    main(**vars(parser.parse_args()))
