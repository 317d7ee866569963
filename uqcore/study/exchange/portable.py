"""Gathering a study's emulators, for a file or a page that stands without the study."""

from uqcore.errors import InputError
from uqcore.stages.emulator.handover import UNTESTED, Handover
from uqcore.stages.emulator.stage import load_emulators
from uqcore.stages.validation.result import Judgement
from uqcore.study.steps.computing import result_of
from uqcore.study.steps.planning import job_for
from uqcore.study.study import Study


def handover_of(study: Study) -> Handover:
    stages = study.problem.stages
    if "emulator" not in stages:
        raise InputError(
            f"{study.path.name} has no `emulator` to save. A study that works from its runs alone, "
            "such as a calibration by an ensemble, or from a `density`, fits none. Its results "
            "can be saved as .nc or .xlsx."
        )
    result, runs = result_of(study, "emulator"), result_of(study, "runs").to_dataset().load()
    emulators = load_emulators(result)
    verdicts = dict.fromkeys(emulators, UNTESTED)
    if "validation" in stages:
        tested = result_of(study, "validation")
        verdicts |= {
            name: str(Judgement.read(tested[name].to_dataset()).verdict) for name in verdicts
        }
    job = job_for(study, stages["emulator"], runs)
    return Handover(emulators, job, verdicts, list(result.attrs["doubts"]))
