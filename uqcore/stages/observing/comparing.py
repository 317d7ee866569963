"""An output's observations and its emulator, on the scale on which the two are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from uqcore.arrays import Array, Mask
from uqcore.emulators.base import Emulator
from uqcore.errors import UqflowError
from uqcore.inference.calibration.discrepancy import ErrorPriors, default_size
from uqcore.inference.calibration.interpolation import Cells
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.posterior import SNAPSHOTS
from uqcore.inference.calibration.response import EmulatedCode, respond
from uqcore.inference.calibration.sites import pool_replicates
from uqcore.inference.observations.rows import Observed
from uqcore.inference.observations.scales import Scale, scale_of
from uqcore.stages.emulator.stage import Emulation, fit_derived
from uqcore.stages.job import Job
from uqcore.stages.observing.observed import axes_of, cells_of, prior_of
from uqcore.stages.problem import Problem


def code_of(
    problem: Problem, name: str, emulator: Emulator, cells: Cells | None = None
) -> EmulatedCode:
    space, cells = problem.space, cells or cells_of(problem, name)
    return EmulatedCode(emulator.components(), cells, space.controls, space.parameters)


@dataclass(frozen=True)
class Compared:
    """Its `rows`, and all that its `emulator` gives, are on its `scale`."""

    name: str
    scale: Scale
    rows: Observed
    emulator: Emulator
    """Any cells after the grid's are the means over the observed periods."""
    code: EmulatedCode

    @property
    def is_given(self) -> Mask:
        """Flag the rows at which the simulator gives a value."""
        missing = np.isnan(centre := self.code.components.centre)
        return ~np.isnan(
            self.code.layout.weights(self.rows.coords, self.rows.spans, missing) @ centre
        )

    def without(self, out: Mask) -> "Compared":
        return replace(self, rows=self.rows.take(~out))

    def likelihood(
        self, problem: Problem, rng: np.random.Generator, *, around: Array | None = None
    ) -> Likelihood:
        """Return that with no discrepancy, and the default prior of the noise.

        Rows where the simulator never gives a value are left out. `around` holds the parameters
        near which it must be accurate: by default, draws from their prior.
        """
        if not len(sites := pool_replicates(self.given_rows())):
            raise UqflowError(f"The simulator gives no value of {self.name} where it was observed.")
        theta = prior_of(problem).sample(SNAPSHOTS, rng=rng)
        near = theta if around is None else rng.permutation(around)[:SNAPSHOTS]
        code = self.code if around is None else self.code.near(near)
        response = respond(code, code.cells(sites.controls, sites.coords, sites.spans), near, rng)
        means = response.mean(theta)
        varies = np.ptp(means) > 1e-14 * np.abs(means).max()
        spread = float(means.std() if varies else np.abs(sites.values - means).max()) or 1.0
        noise = default_size(spread, in_logs=self.scale.is_logarithmic) if sites.estimated else 0.0
        priors = ErrorPriors(noise, axes_of(problem, self.name))
        return Likelihood(sites, response, priors, spread, self.scale)

    def given_rows(self) -> Observed:
        return self.rows.take(self.is_given)


def compare(
    job: Job, name: str, fitted: Mapping[str, Emulator], rows: Observed, scale: Scale
) -> Compared:
    """An error that is small beside an output's spread may be large beside its least values. So
    logarithms get an emulator of their own. That of a mean is not the mean of those of its parts,
    so each observed period becomes a further cell."""
    problem, cells = job.problem, cells_of(job.problem, name)
    if not scale.is_logarithmic:
        return Compared(name, scale, rows, fitted[name], code_of(problem, name, fitted[name]))
    periods = np.unique(np.hstack([rows.coords, rows.spans])[rows.spans.any(1)], axis=0)
    missing = np.isnan(fitted[name].components().centre)

    def values(at: Job) -> Array:
        if not len(periods):
            return scale(at.y(name))
        middles, spans = np.hsplit(periods, 2)
        means = cells.weights(middles, spans, missing) @ at.y(name).T
        return scale(np.hstack([at.y(name), means.T]))

    shared = replace(job, stream=Emulation.name)
    emulator = fit_derived(shared, name, values, on_grid=not len(periods))
    layout = replace(cells, periods=periods) if len(periods) else cells
    return Compared(
        name, scale, scale.rows(rows), emulator, code_of(problem, name, emulator, layout)
    )


def scale_given_runs(job: Job, name: str) -> Scale:
    """Return the scale that an output's readings ask for, with a knee that suits its runs too."""
    rows = job.problem.observations[name]
    if not ((scale := scale_of(rows)).is_logarithmic and job.ok.size):
        return scale
    y = job.ok.y(name).reshape(job.ok.size, job.problem.outputs[name].size)
    weights = cells_of(job.problem, name).weights(rows.coords, None, np.isnan(y.sum(0)))
    y = y[:, np.unique(weights.indices)]
    return scale_of(rows, reaches_zero=bool(np.ptp(np.sign(np.nan_to_num(y)), axis=0).any()))
