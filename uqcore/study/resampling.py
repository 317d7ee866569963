"""Noticing that the inputs or the seed have changed, so that a new design would be made."""

from dataclasses import replace

from uqcore.simulators.base import Inputs
from uqcore.status import Status
from uqcore.store import definitions
from uqcore.store.records import Record
from uqcore.study.steps.datasets import point_key
from uqcore.study.steps.planning import IMPORTED, existing_points
from uqcore.study.study import Study


def left_behind(study: Study) -> list[Record]:
    """Return the successful runs that a new design would not use, unless that was settled."""
    known = definitions.samplings(study.folder)
    if not known or study.sampling in known or not study.problem.executable:
        return []
    used = {point.key for point in existing_points(study)}
    return [
        r for key, r in study.ledger.records.items() if r.status == Status.OK and key not in used
    ]


def unsettled_inputs(study: Study) -> str | None:
    """Return a sentence, if a change of the inputs is about to leave runs unused."""
    count = len(left_behind(study))
    return f"The inputs or the seed have changed since {count} runs were made." if count else None


def settle_inputs(study: Study, *, is_vouched_for: bool) -> str | None:
    """Register the inputs, and return what to say about the earlier runs."""
    if (notice := unsettled_inputs(study)) and is_vouched_for:
        count = carry_over(study, left_behind(study))
        notice += f" {count} lie within the new ranges, and are reused."
    definitions.register_sampling(study.folder, study.sampling)
    return notice


def carry_over(study: Study, records: list[Record]) -> int:
    """File the runs that lie within the inputs' ranges as imported ones, and return how many."""
    kept = {}
    for record in records:
        point = record.point
        if _is_within(study, inputs := {**study.problem.space.fixed, **point.inputs}):
            if inputs.keys() != point.inputs.keys():  # its folder goes by its old key
                point, record = (
                    replace(point, key=point_key(inputs, point.seed)),
                    replace(record, reading=None),
                )
            point = replace(point, inputs=inputs, stage=IMPORTED, wave=0)
            revision = study.ledger.revision(point.key) + 1
            kept[point.key] = replace(record, point=point, revision=revision)
    study.ledger.add(list(kept.values()))
    return len(kept)


def _is_within(study: Study, inputs: Inputs) -> bool:
    space = study.problem.space
    if inputs.keys() != study.settings.inputs.keys():
        return False
    for item in {item.array or item.name: item for item in space.inputs}.values():
        value, (low, high) = inputs[item.array or item.name], item.distribution.support()
        if item.array or isinstance(value, list):
            if not isinstance(value, list) or len(value) != len(space.arrays.get(item.array, ())):
                return False
            if not low <= min(value) <= max(value) <= high:
                return False
        elif item.levels:
            if value not in item.levels:
                return False
        elif isinstance(value, str) or not low <= value <= high or item.typed(value) != value:
            return False
    return all(inputs[name] == value for name, value in space.fixed.items()) and space.agrees(
        inputs
    )
