"""The real system's outputs after whichever calibration a study has, for the later stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from uqcore.emulators.base import Emulator
from uqcore.stages.calibration.ensemble.fitting import fit_ensemble
from uqcore.stages.calibration.ensemble.members import members_of
from uqcore.stages.calibration.ensemble.predicting import linearised
from uqcore.stages.calibration.real import RealOutput, SampledOutput
from uqcore.stages.calibration.specimens.predicting import new_specimen
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.calibration.stored import restore
from uqcore.stages.job import Job
from uqcore.stages.observing.comparing import compare
from uqcore.stages.observing.posteriors import calibrator
from uqcore.stages.problem import Problem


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
    stage, fitted = problem.stage(Calibration), emulators(names)
    found: dict[str, RealOutput] = {}
    if stage.by_ensemble(problem):
        own = replace(job, name=stage.name, stream=None)
        fit = fit_ensemble(own, members_of(own), stage.errors_of(problem))
        for name in names:
            rows, scale = problem.observations[name], fit.scales[name]
            each = compare(job, name, fitted, rows, scale) if name in fitted else None
            found[name] = linearised(problem, fit, name, each.emulator if each else None)
        return found
    result = job.results[stage.name]
    if problem.space.per:
        return {name: new_specimen(job, result, name, fitted) for name in names}
    for name in names:
        compared, output, theta, errors = restore(job, result, name, fitted)
        common = problem.outputs[name], problem.space, len(output.sites), compared.emulator
        found[name] = SampledOutput(*common, compared.scale, output, theta, errors)
    return found
