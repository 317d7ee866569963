"""Space-filling designs in the unit cube.

Each function returns `n` new points as `(n, d)`, placed around the points `existing` so that the
two together fill the cube. Given the same seed, a sequence continues where it stopped.
"""

from typing import Literal, Protocol

import numpy as np
from scipy.stats import qmc

from uqcore.arrays import Array, Indices, Seed
from uqcore.space_filling import cover, farthest, nearest, push_apart, swap_apart

SEARCHED = 2000
"""Beyond this many points, no time is spent on the distances between them."""
_WIDEST = 300
"""Nor is any beyond this many inputs, where all pairs of points are about as far apart."""
_JITTER = (0.2, 0.8)  # of a stratum: a point nearer its edge could nearly touch its neighbour
_CANDIDATES_PER_POINT, _FEWEST_CANDIDATES = 8, 256  # for a greedy start, which is then improved
_CLOUD_PER_POINT, _LEAST_CLOUD = 10, 4096  # more find smaller holes, and leave fewer steps
_OVERHANG = 0.1  # of the ranges: a cloud stretched so far has a sixth of each column on a face
_LATTICE_WORK = 10**7  # terms summed in choosing a generator: a fraction of a second


def random(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return independent uniform points."""
    skipped = len(_old(existing, d))
    return np.random.default_rng(rng).random((skipped + n, d))[skipped:]


def stratified(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return one uniform point in each of n empty boxes, of a partition into equal volumes.

    The cube is cut along each input in turn, until there are as many boxes as points.
    """
    rng, old = np.random.default_rng(rng), _old(existing, d)
    m = n + len(old)
    axes = rng.permutation(d)[: m.bit_length()]
    low, width = np.zeros((1, len(axes))), np.ones((1, len(axes)))
    count, box = np.array([m]), np.zeros(len(old), np.intp)
    for level in range((m - 1).bit_length()):
        k, half = level % len(axes), count // 2
        cut = width[:, k] * half / count
        box += len(count) * (old[:, axes[k]] >= (low[:, k] + cut)[box])
        low, width = np.tile(low, (2, 1)), np.tile(width, (2, 1))
        low[len(count) :, k] += cut
        width[:, k] = np.append(cut, width[: len(count), k] - cut)
        count = np.append(half, count - half)
    count[box] = 0
    chosen = rng.choice(np.flatnonzero(count), n, replace=False)
    x = rng.random((n, d))
    x[:, axes] = low[chosen] + width[chosen] * x[:, axes]
    return x


def latin_hypercube(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return points that each have a stratum of each input to themselves (McKay et al., 1979)."""
    rng, old = np.random.default_rng(rng), _old(existing, d)
    return (_strata(n, old, rng) + rng.random((n, d))) / (n + len(old))


def maximin_latin_hypercube(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return a Latin hypercube whose closest points are far apart.

    Their distances from the centre are spread like a plain Latin hypercube's, for fair averages.
    Points lie near their strata's centres but not on them, so that two designs share none.
    """
    rng, old = np.random.default_rng(rng), _old(existing, d)
    x = (_strata(n, old, rng) + rng.uniform(*_JITTER, size=(n, d))) / (n + len(old))
    return swap_apart(x, old, rng) if min(n, d) > 1 and _is_searched(n + len(old), d) else x


def maximin(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return points whose smallest distance is large (Johnson et al., 1990).

    They stay half a stratum from the faces, where an unbounded input is infinite.
    """
    old = _old(existing, d)
    if not n or n + len(old) == 1 or not _is_searched(n + len(old), d):
        return sobol(n, d, rng=rng, existing=old)
    margin = 0.5 / (n + len(old))
    candidates = sobol(_CANDIDATES_PER_POINT * n + _FEWEST_CANDIDATES, d, rng=rng).clip(
        margin, 1 - margin
    )
    return push_apart(candidates[farthest(candidates, n, old)], old, margin)


def minimax(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return points that leave no part of the cube far from one of them (Johnson et al., 1990)."""
    rng, old = np.random.default_rng(rng), _old(existing, d)
    x = sobol(n, d, rng=rng, existing=old)
    if not n or not _is_searched(n + len(old), d):
        return x
    # The farthest places are mostly on the faces, so the cloud is stretched to reach them.
    cloud = sobol(max(_LEAST_CLOUD, _CLOUD_PER_POINT * (n + len(old))), d, rng=rng)
    return cover(x, old, ((1 + 2 * _OVERHANG) * cloud - _OVERHANG).clip(0, 1))


def lattice(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return a shifted rank-1 lattice: point i is (i g + shift) / m modulo 1, for m points in all.

    Each entry of g is chosen in turn, among numbers coprime to m, for the least wrap-around
    discrepancy. For a lattice that is a single sum over the points.
    """
    rng, old = np.random.default_rng(rng), _old(existing, d)
    m = n + len(old)
    steps, product, x = np.arange(m), np.ones(m), np.empty((m, d))
    coprime = 1 + np.flatnonzero(np.gcd(steps + 1, m) == 1)
    # The discrepancy's kernel for one input is 3/2 - t (1 - t), here over 3/2.
    terms = 1 - steps / m * (1 - steps / m) / 1.5
    for k in range(d):
        tried = rng.choice(coprime, min(len(coprime), 1 + _LATTICE_WORK // (m * d)), replace=False)
        places = min((steps * g % m for g in tried), key=lambda at: terms[at] @ product)
        product *= terms[places]
        x[:, k] = ((places + rng.integers(m)) % m + 0.5) / m
    return _without(x, old)


def weyl(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return the shifted sequence i sqrt(p) modulo 1, with one prime p for each input."""
    old = _old(existing, d)
    x = np.outer(np.arange(n + len(old), dtype=float), np.sqrt(_primes(d)))
    x += np.random.default_rng(rng).random(d)
    return _without(x - np.floor(x), old)


def halton(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return the Halton sequence, with its digits scrambled."""
    rng, old = np.random.default_rng(rng), _old(existing, d)
    m = n + len(old)
    first = qmc.Halton(min(d, _WIDEST), rng=rng).random(m)
    # SciPy holds permutations of all the digits of each base: 11 GB for 10,000 inputs.
    rest = [_radical_inverse(m, base, rng) for base in _primes(d)[_WIDEST:].tolist()]
    return _without(np.column_stack([first, *rest]), old)


def _radical_inverse(m: int, base: int, rng: np.random.Generator) -> Array:
    """Reflect 0 to m - 1 about the point, with each digit k made a k + c modulo the prime base."""
    digits = int(np.ceil(53 / np.log2(base)))  # as many as a float holds
    a, c = rng.integers(1, base, digits), rng.integers(base, size=digits)
    places = float(base) ** np.arange(digits)
    x: Array = (a * (np.arange(m)[:, None] // places) + c) % base @ (1 / places) / base
    return x


def sobol(n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array:
    """Return the scrambled Sobol sequence, which is most even at a power of 2."""
    old = _old(existing, d)
    m = n + len(old)
    return _without(qmc.Sobol(d, rng=rng).random_base2((m - 1).bit_length())[:m], old)


class _Design(Protocol):
    def __call__(self, n: int, d: int, *, rng: Seed, existing: Array | None = None) -> Array: ...


Method = Literal[
    "maximin_latin_hypercube",
    "latin_hypercube",
    "maximin",
    "minimax",
    "random",
    "stratified",
    "lattice",
    "weyl",
    "halton",
    "sobol",
]
METHODS: dict[str, _Design] = {
    "maximin_latin_hypercube": maximin_latin_hypercube,
    "latin_hypercube": latin_hypercube,
    "maximin": maximin,
    "minimax": minimax,
    "random": random,
    "stratified": stratified,
    "lattice": lattice,
    "weyl": weyl,
    "halton": halton,
    "sobol": sobol,
}


def _is_searched(points: int, d: int) -> bool:
    return points <= SEARCHED and d <= _WIDEST


def _primes(count: int) -> Indices:
    # The k-th prime is about k log k, which is under 20 k up to millions of inputs.
    prime = np.ones(20 * count, bool)
    for factor in range(2, int(len(prime) ** 0.5) + 1):
        prime[factor * factor :: factor] = False
    return np.flatnonzero(prime)[2 : count + 2]


def _old(existing: Array | None, d: int) -> Array:
    return np.empty((0, d)) if existing is None else np.asarray(existing, float)


def _strata(n: int, old: Array, rng: np.random.Generator) -> Array:
    """Return, for each input, n of the strata that hold no old point, in a random order."""
    m, columns = n + len(old), []
    for taken in (old.T * m).astype(int).clip(0, m - 1):
        free = np.flatnonzero(np.bincount(taken, minlength=m) == 0)
        columns.append(rng.permutation(free[((np.arange(n) + 0.5) / n * len(free)).astype(int)]))
    return np.column_stack(columns).astype(float)


def _without(x: Array, old: Array) -> Array:
    """Take out one point of a whole design for each old point: the nearest that is left.

    Where that would take long, the first points go, which is right for a continued sequence.
    """
    if len(x) * len(old) > 4 * SEARCHED**2:
        return x[len(old) :]
    while len(old):
        owner, distance = nearest(old, x)
        order = np.argsort(distance)
        taken, first = np.unique(owner[order], return_index=True)
        x, old = np.delete(x, taken, axis=0), np.delete(old, order[first], axis=0)
    return x
