"""Markov chains over the specimens, what they have in common, and the sizes of their errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from uqcore.arrays import Array, Mask
from uqcore.inference.calibration.discrepancy import is_uncertain
from uqcore.inference.specimens.model import Given, SpecimenModel, errors_of
from uqcore.inference.specimens.population import CENTRE_SD, Population
from uqcore.inference.specimens.readings import SpecimenReadings
from uqcore.inference.specimens.tangents import FUNCTIONS, tangent
from uqcore.progress import OnProgress, silent
from uqcore.sampling.convergence import converged, diagnose
from uqcore.sampling.moves import Proposal, fit_proposal
from uqcore.sampling.tempering import step_lengths

SWEEP = 100
"""A sweep counts as so many evaluations, which take about as long in a study with no specimens."""
OWN_RHAT_LIMIT = 1.05
"""For the errors and the specimens' own values: among hundreds, chance alone often exceeds 1.01."""
_APPROACH, _ROUGH = 9, 6  # regressions before the chains start, and those that are cautious
_STRIDE, _FARTHEST = 1.0, 5.0  # in the prior's sd: a specimen's step in one of them, and its reach
_WIDEST, _SLIGHT, _LARGEST = 2.0, -2.5, 5.0  # normal scores: twice the stated sd; a hundredth; any
_CENTRING = 80  # draws, which give the mean of a specimen to about a sixth of its sd
_CLEAR_GAIN = 0.5  # in log evidence for each specimen, of which tangents alone can feign a tenth
_UNSETTLED = 1.2  # an R-hat at which the draws so far are only more warm-up
_WARM_UP = (30, 50, 80)  # sweeps, after each of which the tangents are taken again
_FIRST_ROUND = 200  # sweeps
_POINTS = 8  # for a regression, times one more than the inputs; and no fewer than for two inputs
_FROM_POPULATION = 0.1  # of a specimen's moves: they alone can find another mode
_ACCEPTANCE = 0.4  # at which a Crank-Nicolson step goes about farthest
_JUMPS = 0.7  # the share of the sizes' moves that are independent of the last
_STEP = 1e-2  # in normal scores, for differences


@dataclass(frozen=True)
class Draws:
    """Each is `(chains, draws, ...)`, as in `SpecimenModel`."""

    sizes: Array
    latent: Array
    own: Array

    def then(self, later: "Draws") -> "Draws":
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return Draws(*(np.concatenate(pair, axis=1) for pair in pairs))

    def thinned(self, count: int) -> "Draws":
        """Keep up to `count` in each chain."""
        total = self.sizes.shape[1]
        kept = np.linspace(0, total - 1, min(count, total)).astype(int)
        return Draws(*(part[:, kept] for part in vars(self).values()))

    def flat(self) -> tuple[Array, Array, Array]:
        count = self.sizes.shape[0] * self.sizes.shape[1]
        sizes, latent, own = (part.reshape(count, *part.shape[2:]) for part in vars(self).values())
        return sizes, latent, own

    def scores(self, population: Population) -> Array:
        """Return those of the inputs, as `(n, specimens, d)`."""
        sizes, latent, own = self.flat()
        return population.scores(latent, population.root(sizes), own)


@dataclass(frozen=True)
class Sampled:
    draws: Draws
    rhat: float
    ess: float
    """Of the inputs that are common, and of the population."""
    converged: bool
    evaluations: int


class SpecimenChains:
    """Once made, they have warmed up, and `recent` holds a rough sample of the posterior."""

    def __init__(
        self,
        population: Population,
        specimens: int,
        outputs: Sequence[SpecimenReadings],
        chains: int,
        rng: np.random.Generator,
        progress: OnProgress = silent,
    ) -> None:
        self._population, self._specimens, self._outputs = population, specimens, outputs
        self._rng, self._progress = rng, progress
        self._functions = [
            [score.draws(FUNCTIONS, rng=rng) for score in each.code.components.scores]
            for each in outputs
        ]
        self._points = _POINTS * (max(len(population.prior), 2) + 1)
        self._own_steps, self._latent_step, self._size_step = np.ones(specimens), 1.0, 0.5
        self._approach(chains)
        for count, sweeps in enumerate(_WARM_UP):
            progress("warming up", count, len(_WARM_UP))
            self.recent = self._round(sweeps, adapt=True)
            self._take_tangents(self.recent)
            self._propose_from(self.recent.flat()[0])

    def _model(self, u: Array, sizes: Array, *, is_rough: bool) -> SpecimenModel:
        theta, errors = self._population.theta(u), errors_of(self._population, self._outputs, sizes)
        parts = zip(self._outputs, self._functions, errors, strict=True)
        tangents = [tangent(each, f, u, theta, e, is_rough=is_rough) for each, f, e in parts]
        return SpecimenModel(self._population, self._specimens, tangents)

    def _approach(self, chains: int) -> None:
        """Close in from the prior by iterated posterior linearisation, and start there."""
        rng, population, n = self._rng, self._population, self._points
        u = rng.standard_normal((n, self._specimens, len(population.prior)))
        sizes = np.zeros(population.size + sum(each.priors.size for each in self._outputs))
        for count in range(_APPROACH):
            self._progress("closing in on each specimen", count, _APPROACH)
            self.model = self._model(u, sizes[None], is_rough=count < _ROUGH)
            sizes, widths = self._best_sizes(sizes, may_differ=count >= _ROUGH - 2)
            given = self.model.given(sizes[None])
            latent = given.latent(rng.standard_normal((n, self.model.latent_size)))
            own = given.own(latent, rng.standard_normal((*u.shape[:2], len(population.own))))
            drawn = population.scores(latent, given.root, own)
            # Where a response levels off, its tangent points far beyond the answer.
            step = (drawn - u).mean(0)[:, population.own]
            drawn[:, :, population.own] -= step - step.clip(-_STRIDE, _STRIDE)
            u = drawn.clip(-_FARTHEST, _FARTHEST)
        deviations = u[:, :, population.own] - population.centre(latent)[:, None]
        own = deviations @ np.linalg.inv(given.root).mT
        self._propose_from(sizes + widths * rng.standard_normal((200, len(sizes))))
        starts = np.arange(chains) % n
        self.sizes, self.latent, self.own = np.tile(sizes, (chains, 1)), latent[starts], own[starts]
        self._refresh()

    def _best_sizes(self, start: Array, *, may_differ: bool) -> tuple[Array, Array]:
        """Return their `_mode`, with a slight discrepancy unless there clearly is a larger one.

        What the tangents miss would pass for a discrepancy, or for a wide population. Either would
        keep the draws wide, and so the tangents rough. The chains know no such limits.
        """
        free, slight = [_WIDEST] * self._population.size, [_WIDEST] * self._population.size
        for priors in (each.priors for each in self._outputs):
            if is_uncertain(priors.sd):
                slight += [*[_LARGEST] * is_uncertain(priors.noise), _SLIGHT]
            free += [_LARGEST] * priors.size
            slight += free[len(slight) :]
        found = _mode(self.model, start, np.array(slight))
        if not may_differ or slight == free:
            return found
        other = _mode(self.model, np.where(np.equal(slight, free), found[0], 0), np.array(free))
        less, more = self.model.given(np.array([found[0], other[0]])).log_evidence
        return other if more - less > _CLEAR_GAIN * self._specimens else found

    def _jittered(self, u: Array) -> Array:
        """Widen draws a little, so that a specimen whose chains are stuck still has slopes."""
        return u + (u.std(0) / 8 + 1e-5) * self._rng.standard_normal(u.shape)

    def _take_tangents(self, draws: Draws) -> None:
        later = Draws(*(part[:, part.shape[1] // 3 :] for part in vars(draws).values()))
        u, middle = later.scores(self._population), np.median(later.flat()[0], axis=0)
        some = u[:: max(1, len(u) // self._points)]
        model = self._model(self._jittered(some), middle[None], is_rough=False)
        self.model = model.centred(*later.thinned(-(-_CENTRING // len(self.sizes))).flat())
        self._refresh()

    def _propose_from(self, sizes: Array) -> None:
        """Fit proposals for all the sizes, and for the errors' alone, to `(n, width)` draws.

        Successive draws are taken to be a quarter independent.
        """
        sizes = sizes + (sizes.std(0) / 5 + 1e-3) * self._rng.standard_normal(sizes.shape)
        firsts = {0, self._population.size} - {sizes.shape[1]}
        self._proposals = {
            first: fit_proposal(sizes[:, first:], effective=len(sizes) / 4, most=6, rng=self._rng)
            for first in sorted(firsts)
        }

    def _refresh(self) -> None:
        self.given = self.model.given(self.sizes)
        self._fits = self.model.log_likelihoods(self.given, self.latent, self.own)

    def _round(self, sweeps: int, *, adapt: bool) -> Draws:
        visited = []
        for _ in range(sweeps):
            own_rates, latent_rate = self._move_specimens(), self._move_latent()
            self._move_population()
            size_rates = [self._move_sizes(*each) for each in self._proposals.items()]
            if adapt:
                self._own_steps = _adapted(self._own_steps, own_rates)
                self._latent_step = float(_adapted(self._latent_step, latent_rate))
                self._size_step = float(_adapted(self._size_step, size_rates[0]))
            visited.append((self.sizes, self.latent, self.own))
        return Draws(*(np.stack(part, axis=1) for part in zip(*visited, strict=True)))

    def _stepped(self, e: Array, lengths: Array) -> Array:
        """Take a Crank-Nicolson step, which leaves a standard normal distribution as it is."""
        return np.sqrt(1 - lengths**2) * e + lengths * self._rng.standard_normal(e.shape)

    def _accepts(self, gain: Array) -> Mask:
        """Metropolis-Hastings accepts if log u < gain, and -log u is exponential."""
        return gain > -self._rng.exponential(size=gain.shape)

    def _move_specimens(self) -> Array:
        """Move each by itself. Return the share of each one's moves that were taken."""
        rng, shape, e = self._rng, self._fits.shape, self.given.scores(self.latent, self.own)[1]
        lengths = np.minimum(
            self._own_steps * step_lengths(1.0, self._fits.size, rng).reshape(shape), 1
        )
        moved, anew = self._stepped(e, lengths[:, :, None]), rng.random(shape) < _FROM_POPULATION
        own = self.given.own(self.latent, moved)
        own[anew] = rng.standard_normal(own[anew].shape)
        fits = self.model.log_likelihoods(self.given, self.latent, own)
        prior_gain = (moved**2 - e**2 - own**2 + self.own**2).sum(2) / 2
        taken = self._accepts(fits - self._fits + np.where(anew, 0, prior_gain))
        self.own = np.where(taken[:, :, None], own, self.own)
        self._fits = np.where(taken, fits, self._fits)
        return np.asarray(taken.mean(0))

    def _move_latent(self) -> Array:
        e, own_e = self.given.scores(self.latent, self.own)
        moved = self._stepped(e, step_lengths(self._latent_step, len(e), self._rng)[:, None])
        return self._try(self.given, moved, own_e, (moved**2 - e**2).sum(1) / 2).mean()

    def _move_population(self) -> None:
        """Draw it given the specimens' scores. That costs no emulator, and mixes best where the
        other moves do worst: when the readings say much (Yu and Meng, 2011)."""
        population, k = self._population, self._population.size
        u = population.scores(self.latent, self.given.root, self.own)[:, :, population.own]
        sizes, centre = population.given(u, self.sizes[:, :k], self._rng)
        self.sizes, self.latent = np.hstack([sizes, self.sizes[:, k:]]), self.latent.copy()
        self.latent[:, len(population.common) : len(population.prior)] = centre / CENTRE_SD
        self.given = self.model.given(self.sizes)
        self.own = (u - centre[:, None]) @ np.linalg.inv(self.given.root).mT

    def _move_sizes(self, first: int, proposal: Proposal) -> Array:
        """Move them from the `first` on. Return the share of the local moves that were taken."""
        rng, now = self._rng, self.sizes[:, first:]
        n, width = now.shape
        is_local: Mask = rng.random(size=(n,)) > _JUMPS
        near = proposal.step(now, step_lengths(self._size_step, n, rng), rng)
        moved = np.where(is_local[:, None], near, proposal.sample(n, width, rng))
        sizes = np.hstack([self.sizes[:, :first], moved])
        given = self.model.given(sizes.clip(-7, 7))
        gain = proposal.log_prior_ratio(moved) - proposal.log_prior_ratio(now)
        gain += given.log_volume - self.given.log_volume
        taken = self._try(given, *self.given.scores(self.latent, self.own), gain)
        pairs = zip(vars(given).values(), vars(self.given).values(), strict=True)
        self.given = Given(*(_chosen(taken, new, old) for new, old in pairs))
        self.sizes = _chosen(taken, sizes, self.sizes)
        return taken[is_local].mean() if is_local.any() else np.array(_ACCEPTANCE)

    def _try(self, given: Given, e: Array, own_e: Array, gain: Array) -> Mask:
        """Move each chain, or not, to the b and η that these standard scores have."""
        latent = given.latent(e)
        own = given.own(latent, own_e)
        fits = self.model.log_likelihoods(given, latent, own)
        gain = gain + (fits - self._fits).sum(1) - (own**2 - self.own**2).sum((1, 2)) / 2
        taken = self._accepts(gain - (latent**2 - self.latent**2).sum(1) / 2)
        self.latent, self.own = _chosen(taken, latent, self.latent), _chosen(taken, own, self.own)
        self._fits = _chosen(taken, fits, self._fits)
        return taken

    def sample(self, ess: int, most_evaluations: int) -> Sampled:
        """Go on in rounds, until the diagnostics are good or the evaluations are spent."""
        draws, d = self._round(_FIRST_ROUND, adapt=False), len(self._population.prior)
        spent = SWEEP * (sum(_WARM_UP) + _FIRST_ROUND)
        while True:
            self._progress("sampling, of the most that is allowed", spent, most_evaluations)
            watched = draws.sizes[..., : self._population.size], draws.latent[..., :d]
            rhat, size = diagnose(np.concatenate(watched, axis=2))
            is_good = converged(rhat, size, ess) and self._rest_agree(draws)
            is_unsettled, done = rhat.max() > _UNSETTLED, draws.sizes.shape[1]
            sweeps = done * 3 // 2 if is_unsettled else done // 3
            if is_good or spent + SWEEP * sweeps > most_evaluations:
                return Sampled(draws, float(rhat.max()), float(size.min()), is_good, spent)
            if is_unsettled:
                self._take_tangents(draws)
            self._propose_from(draws.thinned(1000).flat()[0])
            later, spent = self._round(sweeps, adapt=False), spent + SWEEP * sweeps
            draws = later if is_unsettled else draws.then(later)

    def _rest_agree(self, draws: Draws) -> bool:
        sizes, _, own = vars(draws.thinned(_FIRST_ROUND)).values()
        rest = np.concatenate([sizes, own.reshape(*own.shape[:2], -1)], axis=2)
        return bool(diagnose(rest)[0].max() < OWN_RHAT_LIMIT)


def _chosen(taken: Mask, new: Array, old: Array) -> Array:
    return np.where(taken.reshape(-1, *[1] * (new.ndim - 1)), new, old)


def _adapted(step: Array | float, rate: Array) -> Array:
    """A step of 2 is nearly always cut to 1, which is an independent draw."""
    return np.clip(step * np.exp((rate - _ACCEPTANCE) / 2), 1e-4, 2)


def _mode(model: SpecimenModel, start: Array, ceilings: Array) -> tuple[Array, Array]:
    """Return the likeliest sizes in the linear model, and the sd of each given the rest."""
    steps = _STEP * np.vstack([np.zeros(len(start)), np.eye(len(start)), -np.eye(len(start))])

    def costs(sizes: Array) -> list[Array]:
        z = sizes + steps
        return np.split((z**2).sum(1) / 2 - model.given(z).log_evidence, [1, 1 + len(start)])

    def with_slope(sizes: Array) -> tuple[float, Array]:
        here, above, below = costs(sizes)
        return here[0], (above - below) / (2 * _STEP)

    bounds, start = [(-_LARGEST, most) for most in ceilings], np.minimum(start, ceilings)
    best = minimize(with_slope, start, jac=True, bounds=bounds, options={"maxfun": 15}).x
    here, above, below = costs(best)
    return best, 1 / np.sqrt(np.maximum((above + below - 2 * here) / _STEP**2, 1))
