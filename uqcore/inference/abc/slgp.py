"""SLGP-ABC: learn the distribution of the distance as a function of the parameters.

The probability of coming within the tolerance is then known at every parameter, with its
uncertainty, from runs placed anywhere (Gautier, Ginsbourger and Pirot, 2021).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.emulators.slgp.distributions import Statistic
from uqcore.emulators.slgp.fit import fit_density
from uqcore.inference.abc.inverse import ROUND, WeightedPosterior, invert
from uqcore.inference.abc.lookahead import choose_points, squared_error
from uqcore.sampling.populations import Coordinates, resample

_POINTS, _CANDIDATES = 16, 48  # for a wave, which costs a loss for each pair of them
_REFERENCES = 400  # draws of the posterior, over which the error is averaged to about 5%
_GUIDING = 512  # points in a round of the rough posterior that guides a wave
_JITTER = 0.1  # of the candidates' sd: small, so that a run still serves the point chosen
_MOST_COUNTED = 100  # distinct distances, each seen 4 times on average, that are counted
_FAILED = 1.5  # over the greatest distance: clear of the rest, without taking much of the scale


def usual_tolerance(distance: Array) -> float:
    """Return the distance of the 2 sqrt(n)-th nearest data set: 45 of 500."""
    finite = np.sort(distance[np.isfinite(distance)])
    return float(finite[: int(2 * np.sqrt(len(distance)))][-1])


def _scale(distance: Array) -> Callable[[Array], Array]:
    """Return the increasing function of the distance that is emulated.

    Distances with few values are counted. Others go through a logarithm, which spends the
    resolution on the small ones. A failed data set is somewhat further away than any other.
    """
    finite = distance[np.isfinite(distance)]
    values = np.unique(finite)
    if len(values) <= min(_MOST_COUNTED, len(finite) / 4):
        edges = np.append(values, np.inf)
        return lambda d: np.searchsorted(edges, d * (1 + 1e-12), "right").astype(float) - 1
    offset = usual_tolerance(distance) or values[1]
    far = _FAILED * values[-1] + offset
    return lambda d: np.log((np.minimum(d, far) + offset) / (far + offset))


@dataclass(frozen=True)
class DistanceField:
    """An emulator of the distance, as a function of the parameters."""

    coordinates: Coordinates
    emulator: DensityEmulator
    scale: Callable[[Array], Array]

    @classmethod
    def fit(
        cls, coordinates: Coordinates, v: Array, distance: Array, rng: np.random.Generator
    ) -> Self:
        scale = _scale(distance)
        inputs = coordinates.space.inputs
        emulator = fit_density(
            coordinates.physical(v),
            scale(distance),
            rng=rng,
            logarithmic=[i for i, item in enumerate(inputs) if item.logarithmic],
            categorical=[i for i, item in enumerate(inputs) if item.levels],
        )
        return cls(coordinates, emulator, scale)

    def posterior(
        self, tolerance: float, rng: np.random.Generator, size: int = ROUND
    ) -> WeightedPosterior:
        """Return the ABC posterior under each draw of the emulator."""
        within = Statistic("below", float(self.scale(np.array(tolerance))))
        return invert(self.coordinates, self.emulator.draws(within), rng, size=size)

    def next_parameters(self, tolerance: float, count: int, rng: np.random.Generator) -> Array:
        """Return the parameters whose runs should most reduce the error in the posterior.

        The error is the squared Hellinger distance between its versions. Candidates come from
        where they disagree, and a quarter from the prior.
        """
        posterior = self.posterior(tolerance, rng, _GUIDING)
        shares = posterior.weights / posterior.weights.sum(1, keepdims=True)
        d, points = posterior.v.shape[1], min(count, _POINTS)
        uncertain = posterior.v[resample(shares.std(0), 3 * _CANDIDATES // 4, rng)]
        anywhere = self.coordinates.from_unit(rng.random((_CANDIDATES // 4, d)))
        candidates = np.vstack([uncertain, anywhere])
        references = resample(shares.mean(0), _REFERENCES, rng)
        chosen = choose_points(
            self.emulator,
            self.coordinates.physical(candidates),
            squared_error(np.sqrt(shares[:, references] / shares.mean(0)[references])),
            count=points,
            replicates=-(-count // points),
            rng=rng,
        )
        # Scattered runs tell the emulator as much as replicates, and show it more of the space.
        jitter = _JITTER * candidates.std(0) * rng.normal(size=(count, d))
        centres = candidates[np.resize(chosen, count)]
        return self.coordinates.reflect(centres + jitter, centres)
