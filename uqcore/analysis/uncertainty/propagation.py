"""The distribution of an emulated output under uncertain inputs (Oakley and O'Hagan, 2002)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from uqcore.analysis.uncertainty.integration import Estimate, Integral, quantiles
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.arrays import Array, blocks

RANGE = (0.025, 0.975)
NONE_SEEN = 3.7  # -log(0.025): with no event in n points, the probability is below this over n
_SORTED = 2**28  # about how many numbers may be sorted for the quantiles of all cells
_FEWEST_POINTS = 128  # in a sample of a large field: three lie beyond each end of a 95% range
_FEWEST_DRAWS = 39  # the least whose extremes are a 95% interval
_FEWEST_MIXED = 8  # draws at each point, in the mixture that widens a range
_SINGLE_PRECISION = 1000  # cells, beyond which it is worth halving the time to sort them


@dataclass(frozen=True)
class Evaluations:
    """Scores of the emulator's mean on several samples, and of its draws on the first."""

    best: Array  # (samples, n, r)
    drawn: Array  # (count, n, r)
    relative_noise: Array | None = None  # (samples, n)

    @classmethod
    def of(cls, surrogate: Surrogate, samples: Sequence[Array]) -> "Evaluations":
        best = np.concatenate([surrogate.best(x) for x in samples])
        relative_noise = (
            np.array([*map(surrogate.relative_noise, samples)])
            if surrogate.relative_noise
            else None
        )
        return cls(best, surrogate.draws(samples[0]), relative_noise)

    def scatter(self) -> Array:
        """Return the factor on the scatter's sd at each point of each sample."""
        return (
            np.ones(self.best.shape[:2])
            if self.relative_noise is None
            else np.sqrt(self.relative_noise)
        )


def with_scatter(
    surrogate: Surrogate, scores: Evaluations, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the first cell of new runs at the points: by the emulator's mean, and by its draws."""
    sd = np.sqrt(surrogate.noise[0] + surrogate.residual[0]) * scores.scatter()
    shift = surrogate.centre[0] + sd * rng.normal(size=scores.best.shape[:2])
    best, drawn = scores.best @ surrogate.basis[0], scores.drawn @ surrogate.basis[0]
    return surrogate.held(best + shift, slice(1)), surrogate.held(drawn + shift[0], slice(1))


def moments(
    surrogate: Surrogate, scores: Evaluations, runs: int, *, rng: np.random.Generator
) -> dict[str, Estimate | Array]:
    """Return each cell's `mean` and `sd`, with the sources of their uncertainty.

    The variance of a new run is Var m(X) + E v(X) + noise, for the emulator's mean m and variance
    v: `emulator_share` and `noise_share` are the shares of the last two. The patterns that the
    emulator leaves out count in v, and their average is known only from the `runs`.
    """
    centre = scores.best.mean((0, 1))
    best, drawn = scores.best - centre, scores.drawn - centre
    first = Integral(scores.best.mean(1), scores.drawn.mean(1))
    second = Integral(surrogate.product(best, best), _variance(surrogate, drawn, best[:1]))
    noise = surrogate.noise * np.mean(scores.scatter() ** 2)
    unseen, scatter = np.sqrt(surrogate.residual / runs), surrogate.residual + noise
    means = np.column_stack([first.versions(rng), np.append(0, rng.normal(size=len(drawn)))])
    basis = np.column_stack([surrogate.basis, unseen])
    mean = [Estimate.of(basis[b] @ means.T) for b in blocks(len(basis), len(means))]
    factors = np.append(1, _scatter_factors(runs, len(drawn), rng))
    sd = [
        Estimate.of(np.sqrt(variance.clip(0) + scatter[b, None] * factors))
        for b, variance in surrogate.unpack(second.versions(rng, expected=True))
    ]
    gaps = drawn - best[0]
    sources = np.stack([second.replicates.mean(0), surrogate.product(gaps, gaps).mean(0)])
    inputs, emulator = np.concatenate([part for _, part in surrogate.unpack(sources)]).clip(0).T
    whole = (inputs + emulator + scatter).clip(np.finfo(float).tiny)
    return {
        "mean": Estimate.joined(mean).map(lambda shift: surrogate.held(surrogate.centre + shift)),
        "sd": Estimate.joined(sd),
        "mean_emulator_sd": np.sqrt(surrogate.variance(first.shifts) + unseen**2),
        "mean_sampling_sd": np.sqrt(surrogate.variance(first.replicates) / len(best)),
        "emulator_share": (emulator + surrogate.residual) / whole,
        "noise_share": noise / whole,
    }


def _scatter_factors(runs: int, count: int, rng: np.random.Generator) -> Array:
    """Draw the scatter's true variance over its estimate, as if half the runs went to the fit."""
    dof = max(3, runs // 2)  # the least at which the ratio has a mean
    return dof / rng.chisquare(dof, count)


def _variance(surrogate: Surrogate, drawn: Array, best: Array) -> Array:
    """Return each draw's mean square, about a centre moved as far as the draw's mean has."""
    drawn = drawn - (drawn - best).mean(1, keepdims=True)
    return surrogate.product(drawn, drawn)


def tails(
    surrogate: Surrogate,
    scores: Evaluations,
    runs: int,
    levels: Sequence[float],
    thresholds: Sequence[float],
    *,
    rng: np.random.Generator,
) -> dict[str, Estimate | Array]:
    """Return each cell's `quantile` at `levels`, its `exceedance` of `thresholds`, and 95% ranges.

    `inputs_range` is that of the emulator's mean, and so comes from the inputs alone. `range`
    holds a new run, with the emulator's uncertainty and the noise too. These are not linear in
    the scores, so each cell is sorted, and a large field gets fewer points and draws.
    """
    limits = surrogate.offsets(thresholds)
    seed, probabilities = rng.integers(2**63), [*levels, *RANGE]
    found, exceeded, ranges, inner = [], [], [], []

    def versions(best: Array, drawn: Array) -> Estimate:
        integral = Integral(best.swapaxes(0, 1), drawn.swapaxes(0, 1))
        same = np.random.default_rng(seed)  # so that neighbouring cells' intervals are alike
        return Estimate.of(np.moveaxis(integral.versions(same, expected=True), 0, -1))

    for block, (smooth, best, drawn, mixed) in _cells(surrogate, scores, runs, rng):
        at_best, at_drawn = (quantiles(y, probabilities, offset=0.5) for y in (best, drawn))
        found.append(versions(at_best[..., :-2], at_drawn[..., :-2]))
        above = ((y[:, :, None] > limits[block, None, :, None]).mean(-1) for y in (best, drawn))
        exceeded.append(versions(*above))
        widening = quantiles(mixed, RANGE, offset=0.5) - at_best[:, 0, -2:]
        ranges.append(at_best[..., -2:].mean(1) + widening)
        inner.append(quantiles(smooth, RANGE, offset=0.5).mean(1))
    exceedance = Estimate.joined(exceeded).map(lambda p: p.T.clip(0, 1))
    unseen = np.where(surrogate.basis.any(1), NONE_SEEN / best[0].size, 0)  # if no point got there
    (low, high), (inputs_low, inputs_high) = (np.concatenate(e).T for e in (ranges, inner))
    return {
        "quantile": Estimate.joined(found).map(lambda q: surrogate.held(surrogate.centre + q.T)),
        "exceedance": exceedance._replace(
            low=np.minimum(exceedance.low, 1 - unseen), high=np.maximum(exceedance.high, unseen)
        ),
        "range_low": surrogate.held(surrogate.centre + low),
        "range_high": surrogate.held(surrogate.centre + high),
        "inputs_range_low": surrogate.held(surrogate.centre + inputs_low),
        "inputs_range_high": surrogate.held(surrogate.centre + inputs_high),
    }


def paired_differences(
    surrogate: Surrogate,
    this: Evaluations,
    base: Evaluations,
    runs: int,
    thresholds: Sequence[float],
    *,
    rng: np.random.Generator,
) -> dict[str, Estimate]:
    """Return the change in each cell's `mean` and `exceedance` from `base` to `this`.

    Both have the same drawn functions, scatter and random inputs, so the errors in common cancel.
    """
    seed, parts = rng.integers(2**63), []
    limits = surrogate.offsets(thresholds)

    def averages(y: Array, block: slice) -> Array:
        """Return `(versions, cells, 1 + thresholds)` from `(cells, versions, n)` values."""
        above = (y[:, :, None] > limits[block, None, :, None]).mean(-1)
        return np.concatenate([y.mean(-1, keepdims=True), above], axis=-1).swapaxes(0, 1)

    ours, theirs = (
        _cells(surrogate, each, runs, np.random.default_rng(seed)) for each in (this, base)
    )
    for (block, one), (_, other) in zip(ours, theirs, strict=True):
        changes = (averages(one[i], block) - averages(other[i], block) for i in (1, 2))
        versions = Integral(*changes).versions(np.random.default_rng(seed), expected=True)
        parts.append(Estimate.of(np.moveaxis(versions, 0, -1)))
    found = Estimate.joined(parts).map(np.transpose)
    # The patterns that the emulator leaves out may differ too, as in `moments`.
    unseen, (value, low, high) = 1.96 * np.sqrt(2 * surrogate.residual / runs), found.at(0)
    mean = Estimate(
        value, value - np.hypot(value - low, unseen), value + np.hypot(high - value, unseen)
    )
    return {"mean": mean, "exceedance": found.at(slice(1, None))}


def _cells(
    surrogate: Surrogate, scores: Evaluations, runs: int, rng: np.random.Generator
) -> Iterator[tuple[slice, tuple[Array, ...]]]:
    """Yield blocks of cells, less their centre, with four kinds of values at the points.

    They are the emulator's mean; and with scatter added, the mean, each draw, and their mixture.
    """
    k, (samples, n, r), count = len(surrogate.basis), scores.best.shape, len(scores.drawn)
    n = min(n, max(_FEWEST_POINTS, 2 ** int(np.log2(_SORTED / (2 * samples * k)))))
    count = min(count, max(_FEWEST_DRAWS, _SORTED // (n * k)))
    noise = rng.permuted(np.tile(ndtri((np.arange(n) + 0.5) / n), (samples, 1)), axis=1)[..., None]
    noise *= scores.scatter()[:, :n, None]
    best = np.concatenate([scores.best[:, :n], noise], axis=-1)
    sizes = np.sqrt(_scatter_factors(runs, count, rng))[:, None, None]
    drawn = np.concatenate([scores.drawn[:count, :n], sizes / sizes.mean() * noise[0]], axis=-1)
    picks = (np.arange(n) + np.arange(max(_FEWEST_MIXED, count // k))[:, None]) % count
    mixed = drawn[picks, np.arange(n)].reshape(-1, drawn.shape[-1])
    # The scatter is one more score, so that cells are (k, r + 1) @ (r + 1, points).
    basis = np.column_stack([surrogate.basis, np.sqrt(surrogate.residual + surrogate.noise)])
    is_single = k > _SINGLE_PRECISION and 1e-20 < np.abs(basis).max() < 1e20
    precision: Any = np.float32 if is_single else np.float64
    parts = [part.astype(precision) for part in (best * [*[1] * r, 0], best, drawn, mixed)]
    for block in blocks(k, n * count, elements=2**21):
        rows = basis[block].astype(precision)
        values = tuple(np.tensordot(rows, part, (1, -1)) for part in parts)
        if surrogate.limits is not None:
            ends = surrogate.limits[:, block] - surrogate.centre[block]
            for y in values:
                np.clip(y.T, *ends.astype(precision), out=y.T)
        yield block, values
