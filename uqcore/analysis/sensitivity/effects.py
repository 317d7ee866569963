"""How an output changes with its inputs: on average, in pairs, and at one point."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from uqcore.analysis.sensitivity.conditioning import Sample
from uqcore.analysis.uncertainty.integration import Estimate, Sampler
from uqcore.analysis.uncertainty.surrogate import Functions, Surrogate
from uqcore.arrays import Array, blocks
from uqcore.inputs import Input
from uqcore.space import Space

_SHOWN = np.array([0.005, 0.995])  # of an input; its far tails would take most of a plot
_STEPS = 200  # differences across an input's bulk: local, yet clear of the emulator's rounding


def grid(item: Input, size: int) -> Array:
    """Return `size` probabilities that span an input. A discrete one repeats some values."""
    if item.levels:
        return item.probability(np.minimum(np.arange(size), len(item.levels) - 1.0))
    low, high = item.quantile(_SHOWN)
    values = np.geomspace(low, high, size) if item.logarithmic else np.linspace(low, high, size)
    return np.clip(item.probability(values.round() if item.integer else values), 1e-9, 1 - 1e-9)


def _conditional_means(f: Functions, base: Sample, columns: Sequence[int], p: Array) -> Array:
    """Return `(count, m)` means of a scalar, given each of m rows of probabilities of `columns`."""
    n, means = len(base.x), []
    for block in blocks(len(p), n, elements=2**12):
        z = ndtri(p[block])
        tiled = Sample(base.space, np.tile(base.z, (len(z), 1)), np.tile(base.x, (len(z), 1)))
        values = f(tiled.given(columns, np.repeat(z, n, axis=0)))
        means.append(values.reshape(len(values), len(z), n).mean(-1))
    return np.concatenate(means, axis=1)


def main_effect(
    surrogate: Surrogate, space: Space, column: int, p: Array, sampler: Sampler
) -> Estimate:
    """Return E[Y | X_i] - E[Y] of the average over cells, at the input's quantiles `p`.

    Both terms use the same points, so all that does not interact with the input cancels.
    """

    def curve(f: Functions, u: Array) -> Array:
        base = Sample.of(space, u[0])
        return _conditional_means(f, base, [column], p[:, None]) - f(base.x).mean(1)

    return Estimate.of(sampler.integrate(curve, surrogate.average()).T)


def interaction_surface(
    surrogate: Surrogate, space: Space, pair: Sequence[int], p: Array, sampler: Sampler
) -> Estimate:
    """Return E[Y | X_i, X_j] less both main effects and the mean, on the `(2, m)` quantiles `p`."""
    mesh = np.stack(np.meshgrid(*p, indexing="ij"), axis=-1)

    def surface(f: Functions, u: Array) -> Array:
        base = Sample.of(space, u[0])
        both = _conditional_means(f, base, pair, mesh.reshape(-1, 2)).reshape(-1, *mesh.shape[:2])
        one, other = (_conditional_means(f, base, [pair[k]], p[k, :, None]) for k in range(2))
        return both - one[:, :, None] - other[:, None, :] + f(base.x).mean(1)[..., None]

    return Estimate.of(np.moveaxis(sampler.integrate(surface, surrogate.average()), 0, -1))


def derivatives(surrogate: Surrogate, space: Space, point: Array) -> Estimate:
    """Return the `(d, k)` slopes at a point, by central differences. A category has none: NaN."""
    steps = np.array([_step(item, at) for item, at in zip(space.inputs, point, strict=True)])
    x = np.concatenate([point + np.diag(steps), point - np.diag(steps)])
    up, down = np.split(np.concatenate([surrogate.best(x), surrogate.draws(x)]), 2, axis=1)
    slopes = (up - down) / np.where(steps > 0, 2 * steps, np.nan)[:, None]
    flat = slopes.transpose(2, 1, 0).reshape(slopes.shape[2], -1)
    parts = [
        Estimate.of((surrogate.basis[block] @ flat).reshape(-1, len(space), len(slopes)))
        for block in blocks(len(surrogate.basis), flat.shape[1], elements=2**21)
    ]
    return Estimate.joined(parts).map(np.transpose)


def _step(item: Input, at: float) -> float:
    if item.levels:
        return 0.0
    step = float(np.ptp(item.quantile(np.array([0.1, 0.9]))) or item.distribution.std()) / _STEPS
    return min(step, at / _STEPS) if item.logarithmic else step
