"""What becomes of a study's runs when its inputs, its seed or its outputs change."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from uqcore.simulators.base import Inputs
from uqcore.simulators.python.simulator import PythonSimulator
from uqcore.stages.nearby import NEARBY
from uqcore.status import Status
from uqcore.store.runs.records import Record
from uqcore.store.versions import definitions
from uqcore.study.steps.carrying import (
    carried_points,
    has_word_on_seeds,
    is_seeded_otherwise,
    named_defaults,
    obstacles,
)
from uqcore.study.steps.planning import unasked_records
from uqcore.study.study import Study
from uqcore.wording import counted, listing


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
    older = [record.point.inputs for record in records if record.simulator != study.version]
    if names := [name for name in named_defaults(study) if any(name not in at for at in older)]:
        values = _equations(study.defaults, names)
        said.append(f"Runs from before the function's edit are placed at its default, {values}.")
    reasons = obstacles(study, records)
    for reason, count in Counter(reasons).items():
        said += [f"{count:,} runs {reason}, so they are kept but not used."] * bool(reason)
    return " ".join([*said, *_remedies(study, list(compress(records, reasons)))]) or None


def _equations(values: Mapping[str, Any], names: Iterable[str]) -> str:
    return listing([f"{name} = {values[name]}" for name in names])


def _claim(study: Study) -> str:
    """Return what must be true of the runs from before `stochastic` was switched."""
    is_random = study.problem.stochastic
    return "each drew its own random numbers" if is_random else "the seed changes no result"


def _remedies(study: Study, unused: Sequence[Record]) -> Iterator[str]:
    """Say what the user may know of the runs that have no place, and how to declare it."""
    unknown = {name for record in unused for name in _unstated(study, record.point.inputs)}
    if fixed := sorted(unknown & study.problem.space.fixed.keys()):
        yield f"If they had {listing(fixed)} as now fixed, say so with `--changed reuse`."
    if varying := sorted(unknown - {*fixed}):
        yield (
            f"If you know the value that they had of {listing(varying)}, first run the study "
            "with that as `fixed`, and with `--changed reuse`."
        )
    if _awaits_word_on_seeds(study, unused):
        yield f"If {_claim(study)}, say so with `--changed reuse`."


def _unstated(study: Study, inputs: Inputs) -> set[str]:
    """Name the inputs of which a run has no value."""
    return study.settings.inputs.keys() - inputs.keys() - study.defaults.keys()


def _awaits_word_on_seeds(study: Study, records: Sequence[Record]) -> bool:
    """Runs that all had a function's default seed are no independent draws, whatever is said."""
    simulator = study.simulator
    has_default = isinstance(simulator, PythonSimulator) and "seed" in simulator.python.defaults
    if study.problem.stochastic and has_default:
        return False
    return not has_word_on_seeds(study) and any(
        is_seeded_otherwise(study, record) for record in records
    )


def just_fixed(study: Study, records: Collection[Record]) -> Inputs:
    """Return the fixed inputs of which no run has a value, not even the function's default."""
    fixed = study.problem.space.fixed.items()
    return {k: v for k, v in fixed if all(k in _unstated(study, r.point.inputs) for r in records)}


def vouch_for_inputs(study: Study, *, of_last_edit: bool) -> str | None:
    """Take the user's word that runs had the fixed inputs that were added since, and say so.

    A word on the last edit says nothing of runs that an earlier one had left without a place.
    """
    records = study.ledger.records.values()
    fixed = just_fixed(study, records) if of_last_edit else study.problem.space.fixed
    values = {name: value for name, value in fixed.items() if name not in study.defaults}
    if not (lacked := _complete(study, records, values)):
        return None
    return f"The runs without {listing(lacked)} are taken to have had {_equations(values, lacked)}."


def vouch_for_seeds(study: Study, *, of_last_edit: bool) -> str | None:
    """As `vouch_for_inputs`, for the runs from before `stochastic` was switched."""
    made = [record for record in study.ledger.records.values() if record.seconds]
    if of_last_edit and not all(is_seeded_otherwise(study, record) for record in made):
        return None
    if not _awaits_word_on_seeds(study, made):
        return None
    definitions.vouch_for_seeds(study.folder, study.identity, study.problem.stochastic)
    return f"Of the runs from before `stochastic` was switched, it is taken that {_claim(study)}."


def _complete(study: Study, records: Iterable[Record], values: Mapping[str, Any]) -> list[str]:
    """Record these values in the runs that lack them, and name those that any run lacked."""
    completed, lacked = [], set[str]()
    for record in records:
        if added := {name: values[name] for name in values if name not in record.point.inputs}:
            point = replace(record.point, inputs=record.point.inputs | added)
            completed.append(replace(record, point=point, revision=record.revision + 1))
            lacked |= added.keys()
    study.ledger.add(completed)
    return sorted(lacked)


def settle_inputs(study: Study) -> str | None:
    """Register the inputs, and return what to say about the earlier runs."""
    # The default that a run had is recorded while it is known, as an edit may give another.
    own = (r for r in study.ledger.records.values() if r.seconds and r.simulator == study.version)
    _complete(study, own, named_defaults(study))
    notice = unsettled_inputs(study)
    definitions.register_sampling(study.folder, _state(study))
    return notice
