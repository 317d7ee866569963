"""Choose runs by imagining them, from the posterior draws of a density emulator.

Each draw in turn plays the truth, and gives an imaginary batch of runs at a candidate point.
The other draws are reweighted by their likelihood of that batch, with no refit, and a loss
scores what would still be unknown (Gautier, Ginsbourger and Pirot, 2021). Leaving the truth out
of its own weights keeps a finite set of draws from seeming to learn everything.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from uqcore.arrays import Array, Indices, Seed
from uqcore.emulators.slgp.density import DensityEmulator

Loss = Callable[[Array], float]
"""The expected loss, from `(draws, draws)` weights: row s is the posterior if draw s is true."""

_FEWEST_DRAWS = 10  # the effective number below which reweighting can tell no more
_MOST_IMAGINED = 64  # replicates; more would only put all the weight on one draw
_CLASSES = 32  # finer ones tell draws apart little better, and cost in proportion
_COMPONENTS = 24  # leading directions in which the draws differ; the loss costs in proportion


def squared_error(targets: Array) -> Loss:
    """Score the summed squared error in `(draws, m)` quantities, such as a density on a grid."""
    left, size, _ = np.linalg.svd(targets - targets.mean(0), full_matrices=False)
    scores = (left * size)[:, :_COMPONENTS]
    return lambda weights: float(((weights @ scores - scores) ** 2).sum(1).mean())


def imaginary_batch(
    emulator: DensityEmulator, point: Array, replicates: int, *, rng: Seed
) -> Array:
    """Return log likelihoods: entry (s, t) is that of draw t, for runs made at `point` by draw s.

    The runs are counted in equally likely classes, so that replicates cost little.
    """
    distributions, rng = emulator.distributions(point[None]), np.random.default_rng(rng)
    levels = (np.arange(_CLASSES) + 0.5) / _CLASSES
    pooled = distributions.quantile(levels[:, None, None])
    edges = np.unique(np.quantile(pooled, levels, method="nearest"))
    below = np.maximum.accumulate(distributions.cdf(edges[:, None, None])[..., 0].T, axis=1)
    chances = np.diff(below, prepend=0, append=1)
    classes = (rng.random((min(replicates, _MOST_IMAGINED), emulator.count, 1)) > below).sum(2)
    counts = (classes[..., None] == np.arange(len(edges) + 1)).sum(0)
    # Σ over classes of count(s) log chance(t), (draws, draws).
    each = counts @ np.log(chances.T + 1e-12)
    np.fill_diagonal(each, -np.inf)
    return each


def choose_points(
    emulator: DensityEmulator,
    candidates: Array,
    loss: Loss,
    *,
    count: int,
    replicates: int,
    rng: Seed,
) -> Indices:
    """Return `count` rows of `candidates` at which `replicates` runs each leave the least loss.

    Each choice is the best given the imaginary runs of those before it, so the batch spreads
    over what is uncertain. A row may be chosen twice. When the weights have collapsed on a few
    draws, the choice starts afresh among the rows that are left. Time and memory are
    proportional to the candidates times the square of the draws.
    """
    seed = int(np.random.default_rng(rng).integers(2**62))
    batches = [imaginary_batch(emulator, x, replicates, rng=seed).astype("f4") for x in candidates]
    chosen: list[int] = []
    offered, seen = list(range(len(candidates))), np.zeros_like(batches[0])
    for step in range(1, count + 1):
        best = min(offered, key=lambda i: loss(softmax(seen + batches[i], axis=1)))
        chosen.append(best)
        # Candidates share random numbers, so that they compare fairly; a choice gets its own.
        seen += imaginary_batch(emulator, candidates[best], replicates, rng=seed + step)
        if np.median(1 / (softmax(seen, axis=1) ** 2).sum(1)) < _FEWEST_DRAWS:
            offered, seen = [i for i in offered if i not in chosen] or offered, np.zeros_like(seen)
    return np.array(chosen, np.intp)
