"""What becomes of a study's runs when its inputs, its seed or its outputs change."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

from uqcore.simulators.base import Inputs
from uqcore.simulators.python.simulator import PythonSimulator
from uqcore.stages.nearby import NEARBY
from uqcore.stages.summary import counted, listing
from uqcore.status import Status
from uqcore.store import definitions
from uqcore.store.records import Record
from uqcore.study.steps.carrying import carried_points, is_seeded_otherwise, obstacles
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
    for reason, count in Counter(obstacles(study, records)).items():
        said += [f"{count:,} runs {reason}, so they are kept but not used."] * bool(reason)
    return " ".join([*said, *_remedies(study, records)]) or None


def _remedies(study: Study, records: Sequence[Record]) -> Iterator[str]:
    """Say what the user may know of the runs that have no place, and how to declare it."""
    unused = list(compress(records, obstacles(study, records)))
    unknown = {name for record in unused for name in _unstated(study, record.point.inputs)}
    if fixed := sorted(unknown & study.problem.space.fixed.keys()):
        yield f"If they had {listing(fixed)} as now fixed, say so with `--changed reuse`."
    if varying := sorted(unknown - {*fixed}):
        yield (
            f"If you know the value that they had of {listing(varying)}, first run the study "
            "with that as `fixed`, and with `--changed reuse`."
        )
    if _awaits_word_on_seeds(study, unused):
        is_random = study.problem.stochastic
        claim = "each drew its own random numbers" if is_random else "the seed changes no result"
        yield f"If {claim}, say so with `--changed reuse`."


def _unstated(study: Study, inputs: Inputs) -> set[str]:
    """Name the inputs of which a run has no value."""
    return study.settings.inputs.keys() - inputs.keys() - study.defaults.keys()


def _awaits_word_on_seeds(study: Study, records: Sequence[Record]) -> bool:
    """Runs that all had a function's default seed are no independent draws, whatever is said."""
    simulator = study.simulator
    has_default = isinstance(simulator, PythonSimulator) and "seed" in simulator.python.defaults
    if study.problem.stochastic and has_default:
        return False
    return any(is_seeded_otherwise(study, record) for record in records)


def vouch_for_seeds(study: Study) -> None:
    """Take the user's word that the runs from before `stochastic` was switched still hold."""
    if _awaits_word_on_seeds(study, unasked_records(study)):
        definitions.vouch_for_seeds(study.folder, study.identity, study.problem.stochastic)


def settle_inputs(study: Study, *, is_vouched_for: bool) -> str | None:
    """Register the inputs, and return what to say about the earlier runs.

    If the user vouches for them, runs are taken to have had each fixed input that was added.
    """
    completed = []
    for record in unasked_records(study) if is_vouched_for else ():
        point, fixed = record.point, study.problem.space.fixed
        if added := {name: fixed[name] for name in _unstated(study, point.inputs) & fixed.keys()}:
            point = replace(point, inputs=point.inputs | added)
            completed.append(replace(record, point=point, revision=record.revision + 1))
    study.ledger.add(completed)
    notice = unsettled_inputs(study)
    definitions.register_sampling(study.folder, _state(study))
    return notice
