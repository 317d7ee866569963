"""Markov chains that start from tempered particles and run until their diagnostics are good."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array, Seed
from uqcore.progress import OnProgress, silent
from uqcore.sampling.convergence import converged, diagnose
from uqcore.sampling.moves import Proposal, fit_proposal
from uqcore.sampling.tempering import Particles, Target, adapted, step_lengths

_JUMPS = ((0.25, 23), (0.05, 7))  # the more often jumps are accepted, the more are worth a batch
_POOL = 8000  # the most points that a proposal is fitted to
_FIRST_ROUND = 240  # steps of each chain: ten of the longest sweeps, to tune on
_MOST_COMPONENTS = 48  # of a proposal: more follow a ridge better, and slow every step
_FEWEST_KEPT = 500  # draws of a chain in a round, for diagnostics that are steady
_KEPT_PER_EFFECTIVE = 4  # draws: thinning to so many loses little of the effective sample
_MARGIN = 0.002  # below R-hat's limit, since stopping at the first pass would favour lucky ones


@dataclass(frozen=True)
class Chains:
    z: Array  # (chains, draws, size)
    rhat: Array
    """Rank-normalised split R-hat of each watched quantity."""
    ess: Array
    """The smaller of its bulk effective sample size and twice that of its tails."""
    converged: bool
    evaluations: int


def run_chains(
    target: Target,
    particles: Particles,
    *,
    chains: int,
    ess: int,
    most_evaluations: int,
    watched: Callable[[Array], Array] = np.asarray,
    rng: Seed,
    progress: OnProgress = silent,
) -> Chains:
    """Sample until each `watched` quantity has R-hat below 1.01 and `ess` effective draws.

    Rounds grow by half, and the proposal is refitted only between them. The draws are those of
    the last two rounds, which leaves out at least the first. Proposals that do not depend on a
    chain's state are evaluated in large batches, and let every chain jump between modes.
    """
    rng = np.random.default_rng(rng)
    first = rng.choice(len(particles.z), chains, replace=False)
    state = _State(particles.z[first], particles.log_likelihood[first], particles.step)
    pool, effective = particles.z[:, : target.active], len(particles.z) / 2
    steps, spent = _FIRST_ROUND, particles.evaluations
    kept = max(_FEWEST_KEPT, _KEPT_PER_EFFECTIVE * ess // chains)
    rounds: list[Array] = []

    def report(taken: int) -> None:
        progress("sampling, of the most that is allowed", spent + chains * taken, most_evaluations)

    while True:
        proposal = fit_proposal(pool, effective=effective, most=_MOST_COMPONENTS, rng=rng)
        stride = -(-steps // (2 * kept))
        visited, fresh = _round(target, proposal, state, steps, stride, rng, report)
        spent, rounds = spent + chains * steps, [*rounds[-1:], visited]
        if steps > _FIRST_ROUND:
            z = np.concatenate(rounds, axis=1)
            z = z[:, np.linspace(0, z.shape[1] - 1, min(z.shape[1], 2 * kept)).astype(int)]
            rhat, size = diagnose(watched(z))
            good = converged(rhat, size, ess, margin=_MARGIN)
            if good or spent + chains * steps // 2 > most_evaluations:
                return Chains(z, rhat, size, converged(rhat, size, ess), spent)
        latest = visited.reshape(-1, target.size)[:, : target.active]
        # Old and new points are pooled in proportion to how many of them are independent.
        each = min(len(pool) / effective, len(latest) / (fresh + 1), _POOL / (effective + fresh))
        kept_old, kept_new = int(each * effective), int(each * fresh)
        pool = np.vstack([rng.permutation(pool)[:kept_old], rng.permutation(latest)[:kept_new]])
        effective = min(effective + fresh, len(pool))
        steps = max(min(steps * 3 // 2, (most_evaluations - spent) // chains), _FIRST_ROUND + 1)


@dataclass
class _State:
    z: Array
    log_likelihood: Array
    step: float
    jumps: int = _JUMPS[0][1]
    """Independent proposals after each local one."""


def _round(
    target: Target,
    proposal: Proposal,
    state: _State,
    steps: int,
    stride: int,
    rng: np.random.Generator,
    report: Callable[[int], None],
) -> tuple[Array, float]:
    """Advance the chains. Return every `stride`-th state, and about how many were independent."""
    chains, width = len(state.z), 1 + state.jumps
    each, sweeps = np.arange(chains), -(-steps // width)
    weights = state.log_likelihood + proposal.log_prior_ratio(state.z)
    visited, accepted = [], np.zeros(width)
    for sweep in range(sweeps):
        report(sweep * width)
        local = proposal.step(state.z, step_lengths(state.step, chains, rng), rng)
        proposed = np.vstack([local, proposal.sample(chains * state.jumps, target.size, rng)])
        values = target.log_likelihood(proposed)
        offered = (values + proposal.log_prior_ratio(proposed)).reshape(width, chains)
        # Metropolis-Hastings accepts if log u < new - old, and -log u is exponential.
        bids = offered + rng.exponential(size=offered.shape)
        states, at = np.vstack([state.z, proposed]), each
        for k in range(width):
            moved = bids[k] > weights
            at = np.where(moved, (k + 1) * chains + each, at)
            weights = np.where(moved, offered[k], weights)
            accepted[k] += np.count_nonzero(moved)
            if (sweep * width + k) % stride == 0:
                visited.append(states[at])
        state.z, state.log_likelihood = states[at], np.append(state.log_likelihood, values)[at]
    rates = accepted / (sweeps * chains)
    # An accepted jump is half an independent draw; a local step of length s, s² / 4 of one.
    fresh = accepted[1:].sum() / 2 + accepted[0] * min(state.step, 1) ** 2 / 4
    state.step, jumping = adapted(state.step, rates[0]), rates[1:].mean()
    state.jumps = next((count for rate, count in _JUMPS if jumping > rate), 1)
    return np.stack(visited, axis=1), fresh
