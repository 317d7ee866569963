"""Proposals of parameters whose density is known, so that every run can be weighted and kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from uqcore.arrays import Array, Indices, blocks
from uqcore.sampling.populations import (
    Coordinates,
    effective_size,
    informed,
    modes,
    moments,
    resample,
)

_CENTRES = 300  # kernels in a wave; every later weight costs a distance to each
_SHARES = [0.5, 0.3, 0.2]  # of the narrow, wide and widest kernels
_WIDE, _WIDEST = 2, 4  # the lengths of their steps, in sd over all the parameters together
SHRINKAGE = 0.8  # of steps that mostly leave the prior: gentle, to keep the longest that will do
_INSIDE = 0.05  # the least share of draws in the prior's support; fewer take too long to find
_LOG_RANGE = 300  # of a density's ratio, so that its square neither overflows nor vanishes
_COUNTED = 5000  # draws within it, which give that share, and so every weight, to 1.4%


@dataclass(frozen=True)
class Kernels:
    """An equal mixture of normal kernels, of which only the draws within the prior are run."""

    columns: Array  # (d,), the parameters that they cover; any others come from the prior
    centres: Array  # (m, d)
    shapes: Array  # (m,), each kernel's place in `roots`
    roots: Array  # (r, d, d), lower Cholesky factors of the covariances
    tries: Array
    """The number of draws behind each one that was run, as an array with no axis."""

    def step(self, chosen: Indices, rng: np.random.Generator) -> Array:
        """Return one draw from each chosen kernel."""
        v = rng.normal(size=(len(chosen), self.centres.shape[1]))
        for shape, root in enumerate(self.roots):
            v[self.shapes[chosen] == shape] @= root.T
        return self.centres[chosen] + v

    def over_prior(self, coordinates: Coordinates, v: Array) -> Array:
        """Return the density of the draws that were run, divided by the prior's.

        A kernel is left out at its own centre: it is there because that run came out well, and
        would lower the run's weight for it.
        """
        columns = self.columns.astype(int)
        total, origin, v = np.zeros(len(v)), self.centres[0], v[:, columns]
        log_prior = np.maximum(coordinates.subset(columns).log_prior(v), -2 * _LOG_RANGE)
        for shape, root in enumerate(self.roots):
            white = linalg.inv(root).T
            centres = (self.centres[self.shapes == shape] - origin) @ white
            log_height = -np.log(np.sqrt(2 * np.pi) * np.diag(root)).sum()
            for part in blocks(len(v), len(centres)):
                # log N(v; centre, L L') = log height - |L⁻¹(v - centre)|² / 2, (points, centres).
                squares = cdist((v[part] - origin) @ white, centres, "sqeuclidean")
                ratios = log_height - squares / 2 - log_prior[part, None]
                heights = np.exp(np.clip(ratios, -_LOG_RANGE, _LOG_RANGE))
                total[part] += (heights * (squares > 1e-16)).sum(1)
        return total * self.tries / len(self.centres)


def spread(v: Array, weights: Array) -> Array:
    """Return a root of a sample's covariance, drawn towards its diagonal if the sample is small."""
    d, size = v.shape[1], effective_size(weights)
    covariance = moments(v, weights + weights.sum() / (size * len(v)))[1]
    diagonal = np.diag(np.diag(covariance) + 1e-20)
    # The diagonal's share is about (d - 1) / (d + n), and never 0, so that the root exists.
    return linalg.cholesky(
        covariance + (diagonal - covariance) * (d - 0.99) / (d + size), lower=True
    )


def propose_near(
    coordinates: Coordinates,
    v: Array,
    weights: Array,
    count: int,
    rng: np.random.Generator,
    *,
    tails: bool,
) -> tuple[Array, Kernels]:
    """Draw `count` points from a smoothed copy of a weighted sample, and return that copy too.

    Runs in a posterior's tails are seldom accepted, so a good proposal has heavier tails than its
    target. Not all kernels are therefore as narrow as Silverman's rule for their mode. With
    `tails`, some are wider still and outlying points are favoured, which closes in more slowly.
    """
    whole = coordinates.from_unit(rng.random((count, v.shape[1])))
    columns = informed(coordinates, v, weights)
    coordinates, v = coordinates.subset(columns), v[:, columns]
    d, parts, weights = len(columns), modes(v), weights.copy()
    for rows in parts if tails else ():
        mean, covariance = moments(v[rows], weights[rows])
        # In proportion to its squared distance in sd, whose mean is 1, but the centre keeps some.
        weights[rows] *= 0.5 + ((v[rows] - mean) ** 2 / (np.diag(covariance) + 1e-300)).mean(1)
    chosen, shapes, roots = resample(weights, _CENTRES, rng), rng.choice(3, _CENTRES, p=_SHARES), []
    for mode, rows in enumerate(parts):
        # Silverman's factor on the sd: (4 / ((d + 2) n))^(1 / (d + 4)).
        narrow = (4 / (d + 2) / effective_size(weights[rows])) ** (1 / (d + 4))
        root = spread(v[rows], weights[rows])
        widths = (0, _WIDE, _WIDEST if tails else 0)
        roots += [max(narrow, width / np.sqrt(d)) * root for width in widths]
        shapes[np.isin(chosen, rows)] += 3 * mode
    kernels = Kernels(
        columns.astype(float), v[chosen], shapes.astype(float), np.array(roots), np.ones(())
    )
    whole[:, columns], kernels = _within_prior(coordinates, kernels, count, rng)
    return whole, kernels


def _within_prior(
    coordinates: Coordinates, kernels: Kernels, count: int, rng: np.random.Generator
) -> tuple[Array, Kernels]:
    """Draw until `count` points lie in the prior's support, and count the tries."""
    batch, kept, tried = max(count, 2 * _COUNTED), kernels.centres[:0], 0
    while len(kept) < max(count, _COUNTED):
        draws = kernels.step(rng.integers(_CENTRES, size=batch), rng)
        inside = np.isfinite(coordinates.log_prior(draws))
        if not tried and inside.mean() < _INSIDE:  # many inputs, all near their bounds
            kernels = replace(kernels, roots=SHRINKAGE * kernels.roots)
        else:
            kept, tried = np.vstack([kept, draws[inside]]), tried + batch
    return kept[:count], replace(kernels, tries=np.array(tried / len(kept)))


def importance(
    coordinates: Coordinates, v: Array, waves: Sequence[tuple[int, Kernels | None]]
) -> Array:
    """Return the weight of each point: the prior over the sum of size times density of all waves.

    A wave without kernels came from the prior. The weights of a set of runs add up to an estimate
    of its probability under the prior (Owen and Zhou, 2000; Cornuet and others, 2012).
    """
    flat = np.ones(len(v))
    return flat / sum(size * (k.over_prior(coordinates, v) if k else flat) for size, k in waves)
