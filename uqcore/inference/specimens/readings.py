"""One output's readings of many specimens, and what the emulator says of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.inference.calibration.discrepancy import ErrorPriors, Errors
from uqcore.inference.calibration.response import EmulatedCode, Readout
from uqcore.inference.calibration.sites import Sites
from uqcore.space_filling import farthest

_KNOTS = 24  # about one for each of the shortest lengths that the default prior allows
KNOT_JITTER = 1e-6  # of the discrepancy's variance, since close knots are nearly dependent


@dataclass(frozen=True)
class SpecimenReadings:
    """Each of the `sites` is one row. They are in the order of their specimens."""

    sites: Sites
    specimen: Indices  # (m,)
    is_out: Mask  # (m,), for an outlier, which is predicted but not fitted
    code: EmulatedCode
    priors: ErrorPriors
    spread: float

    @cached_property
    def cells(self) -> Readout:
        return self.code.cells(self.sites.controls, self.sites.coords, self.sites.spans)

    @cached_property
    def starts(self) -> Indices:
        """The first row of each specimen that has any."""
        return np.unique(self.specimen, return_index=True)[1]

    @cached_property
    def groups(self) -> list[Indices]:
        return np.split(np.arange(len(self.specimen)), self.starts[1:])

    @cached_property
    def runs(self) -> tuple[Indices, Indices]:
        """The distinct pairs of a specimen and a setting of the controls, and that of each row."""
        pairs = np.column_stack([self.specimen, self.cells.setting])
        return np.unique(pairs, axis=0, return_inverse=True)

    def inputs(self, theta: Array) -> Array:
        """Return the simulator's inputs in each of the `runs`, for `(n, specimens, d)` values."""
        specimen, setting = self.runs[0].T
        x = np.empty((len(theta), len(specimen), self.code.width))
        x[:, :, self.code.controls] = self.cells.settings[setting]
        x[:, :, self.code.parameters] = theta[:, specimen]
        return x

    def combine(self, scores: list[Array]) -> Array:
        """Carry each of the emulator's scores, `(n, runs)`, to the rows."""
        pairs = zip(scores, self.cells.basis.T, strict=True)
        return np.sum([score[:, self.runs[1]] * column for score, column in pairs], axis=0)

    def mean(self, theta: Array) -> Array:
        x = self.inputs(theta)
        flat, scores = x.reshape(-1, x.shape[2]), self.code.components.scores
        return self.cells.centre + self.combine([s.mean(flat).reshape(x.shape[:2]) for s in scores])

    @cached_property
    def places(self) -> tuple[Array, Indices]:
        """The distinct places, and that of each row."""
        return np.unique(self.sites.places, axis=0, return_inverse=True)

    @cached_property
    def knots(self) -> Array:
        """The places whose discrepancy gives that at all others, by kriging."""
        places = self.places[0]
        if self.priors.kernel is None or len(places) <= _KNOTS:
            return places[: _KNOTS * bool(self.priors.kernel)]
        return places[farthest(self.priors.axes.scaled(places), _KNOTS, np.zeros((0, 0)))]

    def knot_root(self, errors: Errors) -> Array:
        """Return L, for the discrepancy's `(n, knots, knots)` covariance L L'."""
        covariance = self.priors.covariance(self.knots, self.knots, errors)
        jitter = KNOT_JITTER * errors.sd[:, None, None] ** 2 + 1e-300
        return np.asarray(np.linalg.cholesky(covariance + jitter * np.eye(len(self.knots))), float)

    def basis(self, errors: Errors) -> Array:
        """Return `(n, places, knots)` patterns of the discrepancy, whose weights are N(0, 1)."""
        cross = self.priors.covariance(self.places[0], self.knots, errors)
        return cross @ np.linalg.inv(self.knot_root(errors)).mT
