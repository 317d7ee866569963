"""Importance sampling of a rare region of standard normal scores, whatever its shape.

Particles start from normal distributions of several widths, so that a region is found even if no
slope leads to it. If few lie in the region, they descend to it by subset simulation.
Normals with unit covariance are then centred on their clusters, and sampled anew.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import logsumexp

from uqcore.arrays import Array
from uqcore.sampling.populations import systematic
from uqcore.sampling.subsets import descend

Remoteness = Callable[[Array], Array]
"""Of `(n, d)` scores: 0 in the region, and positive outside it."""

_WIDTHS = (1.0, 1.5, 2.0, 3.0)  # at the last, a half-space of probability 1e-8 holds 3% of draws
_SCOUTS = 600  # of each width, so that about 18 land in that half-space
_PARTICLES = 120  # few, as they only place the mixture: the estimate comes from fresh draws
_STEPS = 10  # of each particle at a level; more part the copies further, at more evaluations
_SHORTEST, _LONGEST = 0.15, 0.8  # steps are drawn between these, to suit thin regions and wide ones
_KEPT_SHARE = 0.1  # at each level, as is usual in subset simulation
_MOST_LEVELS = 12  # which reach a probability of 1e-12, the last that inputs' quantiles resolve
_ENOUGH = 10  # particles in the region, with which the descent ends
_CLUSTERS = 12  # at most: more follow a curved region better, but each places its mean worse
_PILOT = 1500  # draws in each of two rounds that re-centre the mixture: over 100 a cluster
_DEFENCE = 0.05  # the share of draws from the inputs' own distribution, which bounds every weight
_ANCHORS, _ANCHORED = 8, 0.4  # and their share of the first pilot: each then gets 75 draws or more
_STILL_ANCHORED = 0.1  # in the end, for a part that is so thin that the pilots missed it
_BEHIND = 0.7  # of an anchor's distance: points farther than this in its direction are its own
_COMMON = 0.1  # a region that holds more than this needs no more than plain sampling
_CAPPED = 0.98  # the quantile at which a pilot's weights are cut
_REMEMBERED = 0.2  # the share of the mixture before, which keeps a region that a pilot missed


@dataclass(frozen=True)
class Centres:
    """A mixture of normal distributions with unit covariance."""

    means: Array  # (k, d)
    shares: Array  # (k,)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return draws, and weights whose sum over any region estimates its probability."""
        u = self.means[systematic(self.shares, count, rng)]
        u = u + rng.standard_normal(u.shape)
        # q(u) / φ(u) = Σ_k s_k exp(u'm_k - |m_k|² / 2)
        exponents = u @ self.means.T - (self.means**2).sum(1) / 2
        return u, np.exp(-logsumexp(exponents, b=self.shares, axis=1)) / count

    def on_the_way(self) -> "Centres":
        """Return a mixture that also covers the lesser and greater tails in these directions."""
        # Even steps out to each centre, and one just beyond, as far as the curves are drawn.
        steps = np.array([0, 0.25, 0.5, 0.75, 1, 1.2])
        means = np.vstack([step * self.means for step in steps])
        return Centres(means, np.tile(self.shares, len(steps)) / len(steps))


def cover(
    remoteness: Remoteness, d: int, rng: np.random.Generator, known: Array | None = None
) -> Centres:
    """Return a mixture that covers the region. If none is found, it covers the nearest approach.

    The scores `known` are likely to lie in the region.
    """
    u = np.vstack([width * rng.standard_normal((_SCOUTS, d)) for width in _WIDTHS])
    away = remoteness(u)
    if np.mean(away[:_SCOUTS] == 0) > _COMMON:
        return Centres(np.zeros((1, d)), np.ones(1))
    inside = u[away == 0]
    if known is not None and len(known):
        inside = np.vstack([inside, known[remoteness(known) == 0]])
    centres = _anchored(_around(_descend(remoteness, u, away, rng), rng), inside, _ANCHORED)
    for _ in range(2):
        u, weights = centres.sample(_PILOT, rng)
        if not (weights := weights * (remoteness(u) == 0)).any():
            break
        # Softened weights keep a minor region, and keep one lucky draw from taking every place.
        weights = np.minimum(weights, np.quantile(weights[weights > 0], _CAPPED))
        centres = _around(u[systematic(weights / weights.sum(), _PILOT, rng)], rng, centres)
    return _anchored(centres, inside, _STILL_ANCHORED)


def _anchored(centres: Centres, inside: Array, share: float) -> Centres:
    """Add centres at the likeliest points in the region, each in a direction of its own.

    A small part near the origin can hold more probability than a large one far out, which gets
    nearly all of the particles and so of the clusters.
    """
    anchors: list[Array] = []
    while len(inside) and len(anchors) < _ANCHORS:
        anchors.append(nearest := inside[np.argmin((inside**2).sum(1))])
        inside = inside[inside @ nearest < _BEHIND * nearest @ nearest]
    if not anchors:
        return centres
    shares = np.append((1 - share) * centres.shares, [share / len(anchors)] * len(anchors))
    return Centres(np.vstack([centres.means, *anchors]), shares)


def _descend(remoteness: Remoteness, u: Array, away: Array, rng: np.random.Generator) -> Array:
    """Return particles in the region, or else as near it as they came."""
    found, wander = u[:0], partial(_wander, remoteness, rng=rng)
    subsets = descend(u, away, wander, goal=0, kept=_KEPT_SHARE, count=_PARTICLES, rng=rng)
    for subset in islice(subsets, _MOST_LEVELS + 1):
        if inside := np.count_nonzero(subset.values == 0):
            found = np.vstack(
                [found, replace(subset, level=0).narrowed(_PARTICLES, wander, rng)[0]]
            )
        if inside >= _ENOUGH:
            break
    return found if len(found) else subset.z


def _wander(
    remoteness: Remoteness, u: Array, away: Array, level: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Take Crank-Nicolson steps that stay within a level. They draw wide particles inwards."""
    for _ in range(_STEPS):
        length = np.exp(rng.uniform(np.log(_SHORTEST), np.log(_LONGEST), (len(u), 1)))
        # u' = sqrt(1 - s²) u + s z leaves N(0, I) unchanged, so only the level can refuse it.
        moved = np.sqrt(1 - length**2) * u + length * rng.standard_normal(u.shape)
        taken = (there := remoteness(moved)) <= level
        u, away = np.where(taken[:, None], moved, u), np.where(taken, there, away)
    return u, away


def _around(u: Array, rng: np.random.Generator, before: Centres | None = None) -> Centres:
    """Centre a mixture on the clusters of some points, keeping a fifth of an earlier one."""
    d, distinct = u.shape[1], len(np.unique(u, axis=0))
    # A cluster's mean is off by sqrt(d / size), which multiplies the variance by exp(d / size).
    count = int(np.clip(distinct // (2 * d), 1, _CLUSTERS))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster gets no share
        means, owners = kmeans2(u, count, minit="++", rng=rng)
    # The square root gives a minor region more draws than its share.
    shares = np.sqrt(np.bincount(owners, minlength=count))
    rest = before or Centres(np.zeros((1, d)), np.ones(1))
    kept = _DEFENCE if before is None else _REMEMBERED
    shares = np.append((1 - kept) * shares / shares.sum(), kept * rest.shares)
    return Centres(np.vstack([means, rest.means])[shares > 0], shares[shares > 0])
