"""How the sequential sampler and MCMC-ABC choose their next parameters."""

from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.inference.abc.proposals import SHRINKAGE, Kernels, propose_near, spread
from uqcore.inference.abc.weights import FEWEST_ACCEPTED, Ranking, aimed_size
from uqcore.sampling.populations import Coordinates, resample

_CLOSING_IN = 0.4  # of the budget: more reaches a lower tolerance, and leaves thinner tails
_STEP, _LONGEST_STEP = 1.7, 1.5  # sd: under the usual 2.38 / sqrt(d), as a run must also be near
_INSIDE = 0.2  # the least share of steps that stay in the prior's support
_MOST_TRIES = 50  # at that share, a chain then misses its step once in 70,000 times
_TRIAL_STEPS = 1000  # which measure the share to 1%


def next_generation(
    coordinates: Coordinates,
    v: Array,
    ranking: Ranking,
    count: int,
    rng: np.random.Generator,
    *,
    tolerance: float,
    progress: float,
) -> tuple[Array, Kernels]:
    """Propose around the narrowest posterior that all the data sets so far can describe.

    The tolerance thus sets itself, and goes no lower than the one given. `progress` is the share
    of the budget that is spent: early waves close in, and later ones fill the tails.
    """
    # A quarter of the final size closes in faster, and a covariance needs 2 d points more.
    size = max(aimed_size(ranking.data_sets) / 4, FEWEST_ACCEPTED + 2 * v.shape[1])
    accepted = ranking.count(max(tolerance, ranking.tolerance(size)))
    near, weights = v[ranking.rows[:accepted]], ranking.weights[:accepted]
    return propose_near(coordinates, near, weights, count, rng, tails=progress > _CLOSING_IN)


@dataclass(frozen=True)
class Step:
    """One move of many chains, before its runs are known."""

    v: Array
    """The proposals, one for each of `chains`."""
    chains: Indices
    kernels: Kernels


def chain_tolerance(distance: Array, tolerance: float) -> float:
    """Return the given tolerance, or a larger one while too few data sets have met it."""
    finite = np.sort(distance[np.isfinite(distance)])
    enough = FEWEST_ACCEPTED * 2 if tolerance else aimed_size(len(distance)) / 2
    return max(tolerance, float(finite[: int(enough)][-1]))


def start_chains(
    distance: Array, tolerance: float, count: int, rng: np.random.Generator
) -> Indices:
    """Return the data sets to start from. Accepted draws from the prior need no burn-in."""
    return resample(np.asarray(distance <= tolerance, float), count, rng)


def propose_step(
    coordinates: Coordinates, states: Array, count: int, rng: np.random.Generator
) -> Step:
    """Give the first `count` chains a normal step, scaled to the spread of all.

    A step out of the prior's support is a rejection that needs no run, and the chain tries again.
    """
    d = states.shape[1]
    root = min(_LONGEST_STEP, _STEP / np.sqrt(d)) * spread(states, np.ones(len(states)))
    states = states[:count]
    for _ in range(60):  # by then, steps have shrunk a millionfold
        tried = np.resize(states, (_TRIAL_STEPS, d)) + rng.normal(size=(_TRIAL_STEPS, d)) @ root.T
        if np.isfinite(coordinates.log_prior(tried)).mean() > _INSIDE:
            break
        root = SHRINKAGE * root
    v, tries, waiting = states.copy(), np.zeros(count, int), np.ones(count, bool)
    while waiting.any() and tries.max() < _MOST_TRIES:
        v[waiting] = states[waiting] + rng.normal(size=(waiting.sum(), d)) @ root.T
        tries += waiting
        waiting = ~np.isfinite(coordinates.log_prior(v))
    centres, chains = np.repeat(states, tries, axis=0), np.flatnonzero(~waiting)
    kernels = Kernels(
        np.arange(d, dtype=float),
        centres,
        np.zeros(len(centres)),
        root[None],
        np.array(len(centres) / len(chains)),
    )
    return Step(v[chains], chains, kernels)


def accept(
    coordinates: Coordinates,
    states: Array,
    proposals: Array,
    distance: Array,
    tolerance: Array | float,
    rng: np.random.Generator,
) -> Mask:
    """Say which chains move: those within the tolerance, with the prior ratio as their chance.

    This is the Metropolis-Hastings rule of Marjoram, Molitor, Plagnol and Tavare (2003).
    """
    ratio = coordinates.log_prior(proposals) - coordinates.log_prior(states)
    return (distance <= tolerance) & (-rng.exponential(size=len(states)) < ratio)
