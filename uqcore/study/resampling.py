"""What becomes of a study's runs when its inputs, its seed or its outputs change."""

from collections import Counter
from dataclasses import replace

from uqcore.simulators.base import Inputs
from uqcore.stages.nearby import NEARBY
from uqcore.stages.summary import counted, listing
from uqcore.status import Status
from uqcore.store import definitions
from uqcore.study.steps.carrying import carried_points, obstacle
from uqcore.study.steps.planning import unasked_records
from uqcore.study.study import Study


def _state(study: Study) -> str:
    return " ".join([study.sampling, *study.late_outputs])


def unsettled_inputs(study: Study) -> str | None:
    """Say what becomes of the earlier runs, if the study has not yet been run as it now stands."""
    known = definitions.samplings(study.folder)
    if not known or _state(study) in known:
        return None
    records = [record for record in unasked_records(study) if record.status == Status.OK]
    stages = Counter(point.stage for point in carried_points(study, records))
    said = []
    if stages:
        said.append(f"The study has changed, and goes on from {counted(stages.total(), 'run')}.")
    if study.late_outputs:
        said.append(f"Those that lack {listing(study.late_outputs)} serve the other outputs.")
    elif stages[NEARBY]:
        said.append(f"{stages[NEARBY]:,} are at other inputs, and serve its emulators alone.")
    for reason, count in Counter(obstacle(study, record) for record in records).items():
        said += [f"{count:,} runs {reason}, so they are kept but not used."] * bool(reason)
    if unknown := sorted({name for r in records for name in _unstated(study, r.point.inputs)}):
        said.append(f"If they had {listing(unknown)} as now fixed, say so with `--changed reuse`.")
    return " ".join(said) or None


def _unstated(study: Study, inputs: Inputs) -> set[str]:
    """Name the fixed inputs of which a run has no value."""
    return study.problem.space.fixed.keys() - inputs.keys() - study.defaults.keys()


def settle_inputs(study: Study, *, is_vouched_for: bool) -> str | None:
    """Register the inputs, and return what to say about the earlier runs.

    If the user vouches for them, runs are taken to have had each fixed input that was added.
    """
    completed = []
    for record in unasked_records(study) if is_vouched_for else ():
        point, fixed = record.point, study.problem.space.fixed
        if added := {name: fixed[name] for name in _unstated(study, point.inputs)}:
            point = replace(point, inputs=point.inputs | added)
            completed.append(replace(record, point=point, revision=record.revision + 1))
    study.ledger.add(completed)
    notice = unsettled_inputs(study)
    definitions.register_sampling(study.folder, _state(study))
    return notice
