"""Choose controls that are best over the random inputs, with limits kept at given probabilities.

A limit holds with probability p if the p quantile of its excess is at most 0. For the design in
hand, that quantile is found by importance sampling, and one point of the random inputs is made to
stand for it. The design is then optimised with those points held, and the two steps repeat, as in
Du and Chen's (2004) sequential method. No limit is taken to be flat.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import sem

from uqcore.analysis.adaptive.lookahead import Acquisition, Lookahead
from uqcore.analysis.adaptive.margins import Margin
from uqcore.analysis.adaptive.optimisation import FINEST, Domain
from uqcore.analysis.adaptive.programmes import Solution, solve
from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.probability import FailureSample
from uqcore.analysis.reliability.sampling import Centres, cover
from uqcore.arrays import Array
from uqcore.designs import sobol
from uqcore.emulators.slgp.distributions import Statistic
from uqcore.sampling.populations import systematic

_SCATTERED = 128  # designs, each of which costs a statistic over the random inputs
_HOPELESS = 1e6  # the cost of a design that no random input is allowed with
OUTCOMES = 128  # of the random inputs, over which the objective is taken during the search
_FINAL_EFFORT = 4  # times the samples, for an answer: it halves their errors
_FINAL_CYCLES = 5  # at most; two are usual, unless the emulator's sd changes fast with the design
_THINNING = 2  # of those, as candidates for a run
_BINDS_WITHIN = 3.0  # sd of the emulator; a limit with more slack than this gets few runs
_TAIL_SAMPLE = 4096  # which gives a tail's probability to about 4%
_WIDTHS = np.array([1.0, 1.7, 2.5])  # sd of the first sample: for tails from common to 1e-8
_FIRST_SAMPLE = 1500  # for the first guess, which only says where to sample the tail
_WEIGHED = 1000  # of the tail's sample, at which the emulator's sd is worked out too
_OFFERED = 50  # of those, as candidates for a run; the lookahead's cost is their square
_SPREAD_DESIGNS = 32  # which give the objective's spread to an eighth; it is only a unit
_DRAWS = 100  # of the emulator: few, as each is evaluated at every outcome of every design
_REPLICATES, _REPLICATE = 16, 1024  # samples of the random inputs, whose scatter is their error
_WIDER = 0.5  # over √d, added to the sd of an answer's scores: more makes their weights unsteady
_STRETCH, _FARTHEST = 2.2, 3.7  # one run in eight then passes an input's 0.5% tail, and none 0.01%
_SMOOTHING = 0.2  # of an output's sd: wider gives a probability a smoother slope, and more bias


@dataclass(frozen=True)
class Tail:
    """A limit's excess at one design: its quantile, and the points of the random inputs near it."""

    design: Array
    quantile: Callable[[float], float]
    """With so many sd counted against the design. Each comes from one sample, so they compare."""
    scores: Array  # (n, d), drawn by their share of the uncertainty about the quantile
    design_point: Array  # (d,), the likeliest scores beyond the quantile
    sd: float  # the emulator's sd there
    centres: Centres  # which cover the tail

    @property
    def binding(self) -> float:
        """1 for a limit that binds, and falling to 0 with its slack."""
        slack = max(-self.quantile(0), 0) / (_BINDS_WITHIN * self.sd)
        return 1 / (1 + slack**2) ** 2


@dataclass(frozen=True)
class RobustSearch:
    inputs: InputDistribution
    domain: Domain
    """Of the controls alone."""
    objective: Margin
    """Its emulator, and the `sign` that makes lower better."""
    statistic: Statistic
    limits: Sequence[tuple[Margin, float]]
    """Each with the probability that it must hold."""
    rng: np.random.Generator
    is_final: bool = False
    """Whether it gives the answer, from larger samples whose errors it allows for."""

    @property
    def _effort(self) -> int:
        return _FINAL_EFFORT if self.is_final else 1

    @property
    def is_spread(self) -> bool:
        """Whether the statistic is one that rare inputs can decide, and so needs more of them."""
        return self.statistic.name in ("sd", "variance")

    def points(self, designs: Array, u: Array) -> Array:
        """Return `(n, m, d)` points: each of n designs with each of m random inputs' scores."""
        x = np.repeat(self.inputs.points(u)[None], len(designs), axis=0)
        x[:, :, self.inputs.space.controls] = designs[:, None]
        return x

    def outcomes(self, count: int, seed: int = 0) -> Array:
        """Return evenly spread scores. Each comes with its mirror image, to cancel any slope."""
        half = ndtri(sobol(count // 2, self.inputs.dimension, rng=seed).clip(1e-9, 1 - 1e-9))
        return np.vstack([half, -half])

    @cached_property
    def _outcomes(self) -> Array:
        return self.outcomes(self._effort * OUTCOMES)

    def _tilted(self, count: int, seed: int = 0) -> tuple[Array, Array]:
        """Return `outcomes` that are widened to reach rare inputs, and their importance weights."""
        width = 1 + _WIDER / np.sqrt(self.inputs.dimension)
        u = width * self.outcomes(count, seed)
        return u, np.exp(-(u**2).sum(1) * (1 - width**-2) / 2)  # φ(u) / φ(u / width)

    def _means(self, designs: Array, u: Array) -> Array:
        x = self.points(designs, u)
        flat = x.reshape(-1, len(self.inputs.space))
        y = np.where(self.inputs.space.allows(flat), self.objective.emulator.mean(flat), np.nan)
        return y.reshape(x.shape[:2])

    def values(self, designs: Array, u: Array | None = None) -> Array:
        """Return the statistic of the emulator's mean at each design."""
        y = self._means(designs, self._outcomes if u is None else u)
        return statistic_of(self.statistic, y, smooth=u is None)

    def tail(self, limit: Margin, p: float, design: Array) -> Tail:
        points = replace(self.inputs, design=design).points

        def quantile(
            u: Array, weights: Array, caution: float, jitter: Array | float = 0.0
        ) -> tuple[float, Array]:
            excess = limit.excess(x := points(u), caution)
            weights = weights * self.inputs.space.allows(x) / allowed
            # What passes for noise may be real detail, so only the regret's bound leaves it out.
            scattered = excess + jitter * (caution > 0 or not self.is_final)
            order = np.argsort(-scattered)
            totals = np.cumsum(weights[order])
            place = np.searchsorted(totals, 1 - p)
            if self.is_final:  # the sum's standard error counts as the emulator's does
                error = np.sqrt(max((weights[order][:place] ** 2).sum() - (1 - p) ** 2 / len(u), 0))
                place = np.searchsorted(totals, 1 - p - caution * error)
            return float(scattered[order[min(int(place), len(u) - 1)]]), scattered

        d, rng = self.inputs.dimension, self.rng
        allowed = max(self.inputs.space.allows(points(self._outcomes)).mean(), 1 / OUTCOMES)
        u = rng.standard_normal((_FIRST_SAMPLE, d)) * np.resize(_WIDTHS, _FIRST_SAMPLE)[:, None]
        # φ(u) / q(u), where q is the even mixture of N(0, s²) over the widths s.
        ratios = np.exp((u**2).sum(1, keepdims=True) * (1 - _WIDTHS**-2) / 2) / _WIDTHS**d
        level = quantile(u, 1 / ratios.mean(1) / len(u), 0)[0]
        centres = cover(lambda u: np.maximum(level - limit.excess(points(u), 0), 0), d, rng)
        u, weights = centres.sample(self._effort * _TAIL_SAMPLE, rng)
        jitter = limit.noise(points(u)) * rng.standard_normal(len(u))
        level, excess = quantile(u, weights, 0)
        beyond = np.flatnonzero(excess >= level)
        design_point = u[beyond[np.argmin((u[beyond] ** 2).sum(1))]]
        x = points(u[:_WEIGHED])
        sd = np.maximum(limit.excess(x, 1) - limit.excess(x, 0), 1e-12)
        # A point counts by w exp(-z² / 2), for its z sd from the quantile. The cap stops underflow.
        z = (excess[:_WEIGHED] - level) / sd
        near = weights[:_WEIGHED] * np.exp(-np.minimum(z**2 / 2, 30))
        rows = np.unique(systematic(near, _OFFERED, rng))
        quantile_at = cache(lambda sds: quantile(u, weights, sds, jitter)[0])
        return Tail(design, quantile_at, u[rows], design_point, float(sd[rows].mean()), centres)

    def optimum(self, caution: float, starts: Array, cycles: int) -> tuple[Solution, list[Tail]]:
        """Return the best design with `caution` sd counted against each limit, and its tails."""
        found, tails = self.given(caution, [], starts, scattered=True), list[Tail]()
        for cycle in range(cycles if self.limits else 0):
            tails = [self.tail(limit, p, found.x) for limit, p in self.limits]
            found = self.given(caution, tails, found.x[None], scattered=cycle == 0)
        return found, tails

    def refined(self, caution: float, design: Array) -> Solution:
        """Return the best design near one that is nearly the best."""
        for _ in range(_FINAL_CYCLES):
            tails = [self.tail(limit, p, design) for limit, p in self.limits]
            found = self.given(caution, tails, design[None], scattered=False)
            ends = self.domain.space.to_unit(np.array([design, found.x]))
            if np.ptp(ends, axis=0).max() < FINEST:
                break
            design = found.x
        return found

    def excesses(self, caution: float, tails: Sequence[Tail]) -> Callable[[Array], Array]:
        """Return the function from n designs to their `(limits, n)` excesses.

        Each tail's design point stands for its quantile. With no tails, the inputs' medians do.
        """
        design_points = np.zeros((len(self.limits), self.inputs.dimension))
        offsets = np.zeros((len(self.limits), 1))

        def held(designs: Array) -> Array:
            x = self.points(designs, design_points)
            # A margin is left to the offsets. Added here, it would draw the design to wherever
            # the runs are, even if the limit is broken there.
            sds = min(caution, 0)
            excess = [limit.excess(x[:, k], sds) for k, (limit, _) in enumerate(self.limits)]
            return np.reshape(excess, (len(self.limits), len(designs)))

        if tails:
            design_points = np.array([tail.design_point for tail in tails])
            offsets = np.array([[t.quantile(caution)] for t in tails]) - held(tails[0].design[None])
        return lambda designs: held(designs) + offsets

    def given(
        self, caution: float, tails: Sequence[Tail], starts: Array, *, scattered: bool
    ) -> Solution:
        """Return the best design by the limits' `excesses`. Unless `scattered`, it stays near."""
        excesses = self.excesses(caution, tails)

        def programme(designs: Array) -> Array:
            cost = self.objective.sign * self.values(designs) / (self.spread or 1.0)
            return np.column_stack([np.nan_to_num(cost, nan=_HOPELESS), excesses(designs).T])

        wide = _SCATTERED if scattered else 0
        found = solve(programme, self.domain, starts, self.rng, scattered=wide, climbs=2)
        return Solution(found.x, float(self.values(found.x[None])[0]), found.violation)

    @cached_property
    def spread(self) -> float:
        """The statistic's sd over the designs."""
        return float(np.nanstd(self.values(self.domain.space.sample(_SPREAD_DESIGNS, rng=0))))

    def acquisition(self, designs: Array, tails: Sequence[Tail], contenders: Array) -> Acquisition:
        """Offer runs at some `designs` near each limit's quantile, and all over some `contenders`.

        Each emulator's variance counts in its own scale, at the points that were offered for it.
        """
        x = self.points(contenders, self._outcomes[::_THINNING]).reshape(-1, len(self.inputs.space))
        parts = [(x, 0, 1 / len(x))]
        for k, tail in enumerate(tails, 1):
            x = self.points(designs, tail.scores).reshape(-1, len(self.inputs.space))
            parts.append((x, k, tail.binding / len(x)))
        emulated = [self.objective, *(limit for limit, _ in self.limits)]
        weights = [
            np.concatenate([np.full(len(x), w * (owner == k)) for x, owner, w in parts])
            / e.scale**2
            for k, e in enumerate(emulated)
        ]
        every = np.vstack([x for x, _, _ in parts])
        telling = [each.telling(every) for each in emulated]

        def gain(fields: Sequence[Lookahead]) -> Array:
            terms = zip(telling, weights, fields, strict=True)
            return np.sum([worth * (w @ field.falls()) for worth, w, field in terms], axis=0)

        return Acquisition(every, [each.emulator for each in emulated], gain)

    def tests(self, design: Array, tails: Sequence[Tail], rival: Array, count: int) -> Array:
        """Return random points at a design: near its limits' quantiles, and far out anywhere.

        One in four has the ordinary inputs that make up the objective, at a `rival` design.
        """
        u = self.rng.standard_normal((count, self.inputs.dimension))
        if tails:
            scores = np.vstack([tail.scores for tail in tails])
            weights = np.concatenate(
                [np.full(len(t.scores), t.binding / len(t.scores)) for t in tails]
            )
            u[::2] = self.rng.choice(scores, len(u[::2]), p=weights / weights.sum())
            u[1::4] = widened_scores(u[1::4])
        x = self.points(design[None], u)[0]
        x[3::4, self.inputs.space.controls] = rival
        return x

    def value_draws(self, designs: Array, outcomes: int) -> Array:
        """Return `(count, n)` draws of the statistic, with the emulator's error in them."""
        u, weights = self._tilted(outcomes)
        x = self.points(designs, u)
        flat = x.reshape(-1, len(self.inputs.space))
        y = self.objective.emulator.draws(_DRAWS, rng=self.rng)(flat)
        if (noise := np.sqrt(self.objective.emulator.noise_at(flat))).any():  # a random input too
            y = y + noise * self.rng.standard_normal(y.shape)
        y = np.where(self.inputs.space.allows(flat), y, np.nan)
        return statistic_of(self.statistic, y.reshape(len(y), *x.shape[:2]), weights)

    def sampled(self, designs: Array) -> tuple[Array, Array]:
        """Return `values` from a large sample that chose no design, and their standard errors."""
        scrambles = [self._tilted(_REPLICATE, seed) for seed in range(1, _REPLICATES + 1)]
        u, weights = map(np.concatenate, zip(*scrambles, strict=True))
        y, shape = self._means(designs, u), (_REPLICATES, _REPLICATE)
        each = statistic_of(self.statistic, y.reshape(-1, *shape), weights.reshape(shape))
        return statistic_of(self.statistic, y, weights), sem(each, axis=1)

    def estimate(self, design: Array) -> Array:
        """Return the statistic at a design, and its 95% interval for emulator and sampling."""
        [value], [sampling_error] = self.sampled(design[None])
        count = 2 * _REPLICATE if self.is_spread else _REPLICATE // 2
        draws, (u, weights) = self.value_draws(design[None], count)[:, 0], self._tilted(count)
        # The emulator's mean is smoother than the simulator, so it has too small a spread.
        [smoothed] = statistic_of(self.statistic, self._means(design[None], u), weights)
        missed = np.median(draws) - smoothed
        errors = self.objective.widening * (draws - np.median(draws))
        errors += sampling_error * self.rng.standard_t(_REPLICATES - 1, len(errors))
        # The k-th of n draws has k / (n + 1) below it, so these hold 95% though the draws are few.
        low, high = np.quantile(errors, [0.025, 0.975], method="weibull")
        return value + np.array([missed, low + min(missed, 0), high + max(missed, 0)])

    def risk(self, limit: Margin, design: Array, count: int) -> Array:
        """Return the probability that a design breaks a limit, and its 95% interval."""
        sample = FailureSample([limit], replace(self.inputs, design=design), count, self.rng)
        middle, low, high = np.quantile(sample.draws, [0.5, 0.025, 0.975])
        # A vague emulator fails somewhere in every draw, which is no sign that the simulator does.
        return np.array([middle, min(low, sample.weights @ (limit.margin(sample.x) < 0)), high])

    def objective_sd(self, designs: Array) -> Array:
        """Return the emulator's typical sd at each design."""
        x = self.points(designs, self._outcomes)
        flat = x.reshape(-1, len(self.inputs.space))
        sd = self.objective.excess(flat, 1) - self.objective.excess(flat, 0)
        return self.objective.scale * (sd * self.inputs.space.allows(flat)).reshape(
            x.shape[:2]
        ).mean(1)


def widened_scores(u: Array) -> Array:
    """Stretch normal scores, so that a few runs reach the tails where a limit may be broken."""
    return np.clip(_STRETCH * u, -_FARTHEST, _FARTHEST)


def statistic_of(
    which: Statistic, y: Array, weights: Array | None = None, *, smooth: bool = False
) -> Array:
    """Reduce the last axis, in which NaN is left out. A `smooth` probability has a slope."""
    is_known = np.asarray(~np.isnan(y).all(-1))
    y = np.where(is_known[..., None], y, 0)
    return np.where(is_known, _reduced(which, y, weights, smooth), np.nan)


def _reduced(which: Statistic, y: Array, weights: Array | None, smooth: bool) -> Array:
    shares = ~np.isnan(y) * (1.0 if weights is None else weights)

    def mean(values: Array) -> Array:
        return np.nansum(shares * values, axis=-1) / shares.sum(-1)

    variance = mean((y - mean(y)[..., None]) ** 2)
    match which.name:
        case "mean":
            return mean(y)
        case "variance":
            return variance
        case "sd":
            return np.sqrt(variance)
        case "median" | "quantile":
            p = 0.5 if which.name == "median" else which.at
            if weights is None:  # between two values, so that it has a slope
                return np.nanquantile(y, p, axis=-1)
            return np.quantile(np.nan_to_num(y), p, axis=-1, weights=shares, method="inverted_cdf")
    width = np.sqrt(variance)[..., None] * (_SMOOTHING if smooth else 1e-9) + 1e-300
    return mean(ndtr((y - which.at) / width * (1 if which.name == "above" else -1)))
