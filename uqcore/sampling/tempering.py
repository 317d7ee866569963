"""Sequential Monte Carlo from the prior to a posterior, which finds its separate modes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from uqcore.arrays import Array, Seed
from uqcore.progress import OnProgress, silent
from uqcore.sampling.moves import fit_proposal
from uqcore.sampling.populations import effective_size, systematic

_MOST_LEVELS = 200  # only a guard: the last takes whatever power is left
_ACCEPTANCE = 0.3  # between the best rates of a random walk in one dimension and in many
FIRST_STEP = 0.6  # long, since it starts on the prior, where every step is taken
_LONGEST_STEP = 0.8  # a step of 1 is an independent draw, and those are proposed anyway
_ADAPTATION = 2.5  # a round that takes no step then about halves their length
_TRAVEL = 0.8  # the summed squared length of the steps taken, where an independent draw has 1
_SCATTER = -0.3, 0.8  # the Gumbel law of a step's -log factor: median 0, and a tail of short steps
_STILL = 0.1  # the share of particles that may be left where they were
_REFIT = 3  # rounds of moves for each fit of the proposal: fewer track better, and cost more fits
_MANY_JUMPS, _FEW_JUMPS = 0.6, 0.2  # shares of independent moves; both kinds are always tried
_JUMPS_PAY = 0.1  # the rate of acceptance at which they are worth the greater share
_MOVING, _WEIGHING = 12, 16  # the most components of a proposal: fewer where it is often refitted


@dataclass(frozen=True)
class Target:
    """A likelihood over `(n, size)` scores whose prior is standard normal."""

    log_likelihood: Callable[[Array], Array]
    size: int
    passive: int = 0
    """How many trailing columns the data barely inform. Their prior is their proposal."""
    allowed: Callable[[Array], Array] = np.asarray
    """Redraws the scores that the prior's constraints rule out, where the likelihood is 0."""

    @property
    def active(self) -> int:
        return self.size - self.passive


@dataclass(frozen=True)
class Particles:
    """Equally weighted draws from a posterior."""

    z: Array
    log_likelihood: Array
    step: float
    """A length of local step that is often accepted."""
    evaluations: int
    log_evidence: float = 0.0
    """A rough one, from the tempering itself. `weigh` gives a better one, with its error."""


Move = Callable[[Target, Particles, float, np.random.Generator], Particles]
"""Moves particles so as to keep their target, with its likelihood raised to a power."""


def move(target: Target, start: Particles, power: float, rng: np.random.Generator) -> Particles:
    """Mix independent and local moves until the particles have travelled about one sd.

    Nearly all must have moved: those that have not are in narrow modes, and would die out.
    """
    z, values, step, n = start.z.copy(), start.log_likelihood.copy(), start.step, len(start.z)
    travelled, rounds, share, still = 0.0, 0, _MANY_JUMPS, np.ones(n, bool)
    most = 3 * _REFIT + target.active // 3  # rounds: three fits, and more where moves are harder
    while (travelled < _TRAVEL or still.mean() > _STILL) and rounds < most:
        if rounds % _REFIT == 0:
            proposal = fit_proposal(z[:, : target.active], effective=n / 2, most=_MOVING, rng=rng)
            ratios = proposal.log_prior_ratio(z)
        local = rng.random(n) > share
        lengths = np.where(local, step_lengths(step, n, rng), 1.0)
        proposed = proposal.sample(n, target.size, rng)
        proposed[local] = proposal.step(z[local], lengths[local], rng)
        new_values, new_ratios = target.log_likelihood(proposed), proposal.log_prior_ratio(proposed)
        # Metropolis-Hastings accepts if log u < new - old, and -log u is exponential.
        moved = power * (new_values - values) + new_ratios - ratios > -rng.exponential(size=n)
        z[moved], values[moved] = proposed[moved], new_values[moved]
        ratios[moved] = new_ratios[moved]
        step = adapted(step, float(moved[local].mean()))
        share = _MANY_JUMPS if moved[~local].mean() > _JUMPS_PAY else _FEW_JUMPS
        still &= ~moved
        travelled, rounds = travelled + float(np.mean(moved * lengths**2)), rounds + 1
    return Particles(z, values, step, start.evaluations + rounds * n)


def temper(
    target: Target,
    count: int,
    *,
    rng: Seed,
    progress: OnProgress = silent,
    kept: float = 0.5,
    move: Move = move,
) -> Particles:
    """Raise the likelihood's power from 0 to 1 (Del Moral, Doucet and Jasra, 2006).

    Each rise keeps the share `kept` of the effective sample. The particles are then resampled and
    moved. The evidence is the product of the rises' mean weights.
    """
    rng = np.random.default_rng(rng)
    z = target.allowed(rng.standard_normal((count, target.size)))
    particles, power, evidence = Particles(z, target.log_likelihood(z), FIRST_STEP, count), 0.0, 0.0
    for level in range(_MOST_LEVELS):
        progress("closing in on the best values", level, None)
        values, left = particles.log_likelihood, 1 - power
        rise = left if level == _MOST_LEVELS - 1 else _rise(values, left, kept)
        evidence += float(logsumexp(rise * values) - np.log(count))
        rows, power = systematic(softmax(rise * values), count, rng), power + rise
        resampled = replace(particles, z=particles.z[rows], log_likelihood=values[rows])
        particles = move(target, resampled, power, rng)
        if rise == left:
            break
    return replace(particles, log_evidence=evidence)


def _rise(log_likelihood: Array, most: float, kept: float) -> float:
    """Return the largest rise of the power that keeps a share of the sample, by bisection."""

    def enough(rise: float) -> bool:
        weights = np.exp(rise * (log_likelihood - log_likelihood.max()))
        return effective_size(weights) >= kept * len(weights)

    if enough(most):
        return most
    # From 1e-35, for a likelihood of any sharpness; 14 halvings find the rise to 0.5%.
    low, high = -80.0, np.log(most)
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (middle, high) if enough(np.exp(middle)) else (low, middle)
    return float(np.exp(low))


def step_lengths(step: float, count: int, rng: np.random.Generator) -> Array:
    """Scatter step lengths about `step`, since no one length suits a whole posterior."""
    return np.minimum(step * np.exp(-rng.gumbel(*_SCATTER, count)), 1.0)


def adapted(step: float, acceptance: float) -> float:
    """Return a step length whose acceptance rate is nearer `_ACCEPTANCE`."""
    factor = np.exp(_ADAPTATION * (acceptance - _ACCEPTANCE))
    return float(np.clip(step * factor, 1e-6, _LONGEST_STEP))


@dataclass(frozen=True)
class Weighted:
    """An importance sample of a posterior."""

    z: Array
    log_weights: Array

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.log_weights) - np.log(len(self.z)))

    @property
    def error(self) -> float:
        """The standard error of `log_evidence`."""
        weights = softmax(self.log_weights)
        return float(np.sqrt(max(weights @ weights - 1 / len(weights), 0)))

    def resample(self, count: int, rng: np.random.Generator) -> Array:
        return self.z[rng.choice(len(self.z), count, p=softmax(self.log_weights))]


def weigh(target: Target, particles: Particles, count: int, *, rng: Seed) -> Weighted:
    """Draw an importance sample from a mixture fitted to particles, then to a first such sample."""
    rng = np.random.default_rng(rng)

    def draw(around: Array, effective: float, size: int) -> Weighted:
        proposal = fit_proposal(
            around[:, : target.active], effective=effective, most=_WEIGHING, rng=rng
        )
        z = proposal.sample(size, target.size, rng)
        return Weighted(z, target.log_likelihood(z) + proposal.log_prior_ratio(z))

    n = len(particles.z)
    first = draw(particles.z, n / 2, count // 3)  # smaller, as it only shapes the second
    # The first sample's effective size, 1 / Σ w².
    more = int(1 / (first.error**2 + 1 / len(first.z)))
    return draw(np.vstack([particles.z, first.resample(more, rng)]), (n + more) / 2, count)
