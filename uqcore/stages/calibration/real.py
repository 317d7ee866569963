"""The observed outputs of the real system, for the stages that build on a calibration."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from uqcore.arrays import Array
from uqcore.emulators.base import Emulator
from uqcore.inference.calibration.corrections import Team, corrections
from uqcore.inference.calibration.discrepancy import Errors
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.real_system import Gaussians, teams_of
from uqcore.simulators.outputs import Output
from uqcore.space import Space
from uqcore.stages.base import Job, Problem
from uqcore.stages.calibration.ensemble.members import members_of
from uqcore.stages.calibration.ensemble.waves import EnsembleFit, fit_ensemble
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.calibration.stored import grid_of, restore
from uqcore.stages.observing.posteriors import calibrator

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
    """Its points `(n, d)` take their calibrated inputs from the posterior. Values are `(n, k)`."""

    spec: Output
    space: Space
    sites: int
    emulator: Emulator | None

    @abstractmethod
    def _teams(self, theta: Array, *, emulated: bool) -> Iterator[Team]:
        """Group values of the calibrated inputs by the errors that go with them."""

    def _corrections(self, x: Array, *, emulated: bool) -> tuple[Array, Array]:
        teams = self._teams(x[:, self.space.parameters], emulated=emulated)
        return corrections(teams, x[:, self.space.controls], grid_of(self.spec))

    def of_runs(self, x: Array, y: Array) -> Gaussians:
        """Return the real system where the simulator gave `y`."""
        shifts, variances = self._corrections(x, emulated=False)
        return Gaussians(y + shifts, variances)

    def simulated(self, x: Array) -> Gaussians:
        """Return the simulator alone, by its emulator."""
        assert self.emulator
        found = self.emulator.predict(x)
        return Gaussians(found.mean.reshape(len(x), -1), found.variance.reshape(len(x), -1))

    def emulated(self, x: Array) -> Gaussians:
        """Return the real system where no run was made."""
        assert self.emulator
        parts, (shifts, variances) = self.emulator.components(), self._corrections(x, emulated=True)
        for score, column in zip(parts.scores, parts.basis.T, strict=True):
            shifts += np.outer(score.mean(x), column)
        return Gaussians(parts.centre + shifts, variances)

    def values(self, given: Gaussians, z: Array) -> Array:
        """Return the values at `(n,)` normal scores. Each cell alone has its right distribution."""
        y = given.means + np.sqrt(given.variances) * z[:, None]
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


@dataclass(frozen=True)
class _Sampled(RealOutput):
    """After `method: emulator`. A point takes the errors that were drawn with the nearest θ."""

    likelihood: Likelihood
    theta: Array
    errors: Errors

    def _teams(self, theta: Array, *, emulated: bool) -> Iterator[Team]:
        rng, sd = np.random.default_rng(0), self.theta.std(0).clip(np.finfo(float).tiny)
        # A tiny further coordinate breaks the ties between draws of whole numbers.
        known, wanted = (
            np.column_stack([each / sd, 1e-6 * rng.random(len(each))])
            for each in (self.theta, theta)
        )
        errors = self.errors[KDTree(known).query(wanted)[1]]
        count = int(np.clip(_WORK / (self._cost + self.sites**3), _FEWEST_TEAMS, _MOST_TEAMS))
        return teams_of(self.likelihood, theta, errors, count, emulated=emulated)


@dataclass(frozen=True)
class _Linearised(RealOutput):
    """After `method: ensemble`, whose misses come from its linear model and from no emulator."""

    fit: EnsembleFit
    position: int

    def _teams(self, theta: Array, *, emulated: bool) -> Iterator[Team]:
        z = self.fit.prior.marginal_scores(theta)
        return self.fit.posterior.teams(self.position, z, np.random.default_rng(0))

    def emulated(self, x: Array) -> Gaussians:
        found = super().emulated(x)
        return Gaussians(found.means, found.variances + self.simulated(x).variances)


def with_discrepancy(problem: Problem) -> list[str]:
    """Name the outputs in which the study's posterior lets the real system differ."""
    if calibrator(problem) != Calibration.name:
        return []
    return [
        name for name in problem.observations if problem.stage(Calibration).kind(name) != "none"
    ]


def real_outputs(
    job: Job, names: Sequence[str], emulators: Callable[[list[str]], Mapping[str, Emulator]]
) -> dict[str, RealOutput]:
    """Return those of `names` that have a discrepancy, for a stage that needs the calibration."""
    problem = job.problem
    if not (names := [name for name in with_discrepancy(problem) if name in names]):
        return {}
    stage, space, fitted = problem.stage(Calibration), problem.space, emulators(names)
    found: dict[str, RealOutput] = {}
    if stage.by_ensemble(problem):
        own = replace(job, name=stage.name, stream=None)
        fit = fit_ensemble(own, members_of(own), partial(stage.errors_of, problem))
        for name in names:
            common = problem.outputs[name], space, len(fit.posterior.observed), fitted.get(name)
            found[name] = _Linearised(*common, fit, list(problem.observations).index(name))
        return found
    for name in names:
        output, theta, errors = restore(job, job.results[stage.name], name, fitted[name])
        common = problem.outputs[name], space, len(output.sites), fitted[name]
        found[name] = _Sampled(*common, output, theta, errors)
    return found
