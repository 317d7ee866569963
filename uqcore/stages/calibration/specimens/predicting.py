"""The real system in a new specimen."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.emulators.base import Emulator
from uqcore.inference.calibration.discrepancy import ErrorPriors
from uqcore.inference.calibration.real_system import STATISTICS, simulated, spaced
from uqcore.inference.observations.scales import Scale
from uqcore.stages.calibration.real import NewSpecimenOutput
from uqcore.stages.calibration.specimens.result import SpecimenOutput
from uqcore.stages.calibration.stored import grid_of
from uqcore.stages.job import Job
from uqcore.stages.observing.comparing import code_of, compare
from uqcore.stages.observing.observed import axes_of, prior_of
from uqcore.stages.observing.posteriors import stored_draws

_MOST_VALUES, _FEWEST_DRAWS = 2**22, 200  # of draws times cells; five lie beyond each end


def new_specimen(
    job: Job, result: xr.DataTree, name: str, fitted: Mapping[str, Emulator]
) -> NewSpecimenOutput:
    problem, node = job.problem, SpecimenOutput.read(result["outputs"][name])
    emulator = compare(job, name, fitted, node.kept(problem), node.scale).emulator
    theta = stored_draws(result, prior_of(problem))
    errors, at_knots = node.errors(theta[:, :0]), np.concatenate(node.discrepancy)
    priors = ErrorPriors(0.0, axes_of(problem, name), node.kernel)
    common = problem.outputs[name], problem.space, len(node.knot_at), emulator, node.scale
    return NewSpecimenOutput(*common, priors, theta, errors, node.knot_at, at_knots)


def predict_new_specimen(
    job: Job, result: xr.DataTree, fitted: Mapping[str, Emulator], controls: Array
) -> dict[str, dict[str, Array]]:
    """Return each output's statistics at these control settings, over its whole grid."""
    problem, values = job.problem, {}
    theta = stored_draws(result, prior_of(problem))
    for name, spec in problem.outputs.items():
        some = theta[spaced(len(theta), max(_FEWEST_DRAWS, _MOST_VALUES // spec.size))]
        code, tables = code_of(problem, name, fitted[name]), []
        real = (
            new_specimen(job, result, name, fitted) if name in result["outputs"].children else None
        )
        for setting in controls:
            x = code.inputs(some, setting[None])[:, 0]
            if real:
                found = real.emulated(x) if real.priors.kernel else real.simulated(x)
            else:
                cells = code.cells(np.tile(setting, (spec.size, 1)), grid_of(spec))
                found = simulated(code, some, cells)
            tables.append(found.statistics(real.scale if real else Scale()))
        values[name] = dict(zip(STATISTICS, np.stack(tables, axis=1), strict=True))
    return values
