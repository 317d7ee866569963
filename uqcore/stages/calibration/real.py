"""The observed outputs of the real system, for the stages that build on a calibration."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from uqcore.arrays import Array, Indices
from uqcore.emulators.base import Emulator
from uqcore.inference.calibration.corrections import Team, corrections
from uqcore.inference.calibration.discrepancy import ErrorPriors, Errors
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.real_system import Gaussians, teams_of
from uqcore.inference.observations.scales import Scale
from uqcore.inference.specimens.readings import KNOT_JITTER
from uqcore.simulators.outputs import Output
from uqcore.space import Space
from uqcore.stages.calibration.ensemble.fitting import EnsembleFit
from uqcore.stages.calibration.stored import grid_of

_WORK = 3e10  # multiplications for one output in one scenario, which take a few seconds
_KERNEL = 200  # multiplications that take as long as one value of a kernel
_FEWEST_TEAMS, _MOST_TEAMS = (
    8,
    128,
)  # with the most, an sd is within about 3% of the whole mixture's
_FEWEST_POINTS = 256  # six lie beyond each end of a 95% range
_MOST_VALUES = 2**23  # of points times cells


@dataclass(frozen=True)
class RealOutput(ABC):
    """Its points `(n, d)` take their calibrated inputs from the posterior. Values are `(n, k)`.

    Its emulator, and the distributions that it returns, are on its `scale`.
    """

    spec: Output
    space: Space
    sites: int
    emulator: Emulator | None
    scale: Scale

    @abstractmethod
    def _teams(self, theta: Array, *, emulated: bool) -> Iterator[Team]:
        """Group values of the calibrated inputs by the errors that go with them."""

    def _corrections(self, x: Array, *, emulated: bool) -> tuple[Array, Array]:
        teams = self._teams(x[:, self.space.parameters], emulated=emulated)
        return corrections(teams, x[:, self.space.controls], grid_of(self.spec))

    def of_runs(self, x: Array, y: Array) -> Gaussians:
        """Return the real system where the simulator gave `y`."""
        shifts, variances = self._corrections(x, emulated=False)
        return Gaussians(self.scale(y) + shifts, variances)

    def simulated(self, x: Array) -> Gaussians:
        """Return the simulator alone, by its emulator."""
        assert self.emulator
        found = self.emulator.predict(x)
        parts = (part.reshape(len(x), -1) for part in (found.mean, found.variance))
        return Gaussians(*(part[:, : self.spec.size] for part in parts))

    def emulated(self, x: Array) -> Gaussians:
        """Return the real system where no run was made."""
        found = self._corrected(x)
        return Gaussians(found.means, found.variances + self.simulated(x).variances)

    def _corrected(self, x: Array) -> Gaussians:
        assert self.emulator
        parts, (shifts, variances) = self.emulator.components(), self._corrections(x, emulated=True)
        for score, column in zip(parts.scores, parts.basis[: self.spec.size].T, strict=True):
            shifts += np.outer(score.mean(x), column)
        return Gaussians(parts.centre[: self.spec.size] + shifts, variances)

    def values(self, given: Gaussians, z: Array) -> Array:
        """Return the values at `(n,)` normal scores. Each cell alone has its right distribution."""
        y = self.scale.invert(given.means + np.sqrt(given.variances) * z[:, None])
        return y.clip(*self.spec.valid) if self.spec.valid else y

    @property
    def _cost(self) -> int:
        """That of one setting of the controls, for one team."""
        return self.spec.size * self.sites * (self.sites + _KERNEL)

    def affordable(self, x: Array) -> int:
        """Return how many points like these can be worked out in a few seconds."""
        most = _MOST_VALUES // self.spec.size
        if self.spec.dims and np.ptp(x[:, self.space.controls], axis=0).any():
            most = min(most, int(_WORK / self._cost))
        return max(_FEWEST_POINTS, most)


def _nearest(drawn: Array, theta: Array) -> Indices:
    """Return the posterior's draw that is nearest to each θ."""
    rng, sd = np.random.default_rng(0), drawn.std(0).clip(np.finfo(float).tiny)
    # A tiny further coordinate breaks the ties between draws of whole numbers.
    known, wanted = (
        np.column_stack([each / sd, 1e-6 * rng.random(len(each))]) for each in (drawn, theta)
    )
    return np.asarray(KDTree(known).query(wanted)[1])


@dataclass(frozen=True)
class SampledOutput(RealOutput):
    """After `method: emulator`. A point takes the errors that were drawn with the nearest θ."""

    likelihood: Likelihood
    theta: Array
    errors: Errors

    def _teams(self, theta: Array, *, emulated: bool) -> Iterator[Team]:
        errors = self.errors[_nearest(self.theta, theta)]
        count = int(np.clip(_WORK / (self._cost + self.sites**3), _FEWEST_TEAMS, _MOST_TEAMS))
        return teams_of(self.likelihood, theta, errors, count, emulated=emulated)

    def emulated(self, x: Array) -> Gaussians:
        """The observations correct the emulator's error too, so that is in the correction."""
        return self._corrected(x)


@dataclass(frozen=True)
class LinearisedOutput(RealOutput):
    """After `method: ensemble`, whose misses come from its linear model and from no emulator."""

    fit: EnsembleFit
    position: int

    def _teams(self, theta: Array, *, emulated: bool) -> Iterator[Team]:
        z = self.fit.features.of(theta)
        return self.fit.posterior.teams(self.position, z, np.random.default_rng(0))


@dataclass(frozen=True)
class NewSpecimenOutput(RealOutput):
    """With specimens. A point takes the discrepancy at the `knots` that was drawn with it."""

    priors: ErrorPriors
    theta: Array
    errors: Errors
    knots: Array
    at_knots: Array

    def _teams(self, theta: Array, *, emulated: bool) -> Iterator[Team]:
        drawn = _nearest(self.theta, theta)
        order = np.lexsort([self.errors.sd[drawn], *self.errors.lengths[drawn].T])

        def covariances(errors: Errors, places: Array) -> tuple[Array, Array]:
            cross = self.priors.covariance(self.knots, places, errors)[0]
            return cross, np.full(len(places), errors.sd[0] ** 2)

        for rows in np.array_split(order, min(_MOST_TEAMS, len(theta))):
            errors = self.errors[drawn[rows[[len(rows) // 2]]]]
            matrix, variances = covariances(errors, self.knots)
            lower = np.linalg.cholesky(matrix + np.diag(KNOT_JITTER * variances + 1e-300))
            inverse = np.asarray(np.linalg.inv(lower), float)
            yield Team(rows, self.at_knots[drawn[rows]], inverse, partial(covariances, errors))
