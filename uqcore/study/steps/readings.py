"""What `uqflow check` and the report say of how a study's files and runs were read."""

from contextlib import suppress

from uqcore.simulators.values.accounts import Account
from uqcore.simulators.values.units import conversion, decode_unit, unit_key
from uqcore.status import Status
from uqcore.store.runs.records import Record
from uqcore.study.steps.datasets import outcomes_of, possible_codes
from uqcore.study.steps.planning import planned_points
from uqcore.study.study import Study


def accounts_of(study: Study) -> list[Account]:
    """Say how each file was read. This is plain information, and no cause for concern."""
    problem, (rows, tables), records = study.problem, study.tabled, _records(study)
    if tables:  # whose runs come first
        failed = [outcome.status != Status.OK for outcome in outcomes_of(problem, records)]
        tables = [account.with_failures(failed[: len(rows)]) for account in tables]
    staged = [account for stage in problem.stages.values() for account in stage.accounts()]
    return [*tables, *problem.accounts, *staged, *_conversions(study, records)]


def cautions_of(study: Study) -> list[str]:
    """Say what may be a mistake in the study file, or in what was made of the runs."""
    return [*study.cautions, *suspicions_of(study)]


def suspicions_of(study: Study) -> list[str]:
    """Say which results may be codes for a failure, and may be real."""
    study.ledger.refresh()
    return possible_codes(study.problem, _records(study))


def _records(study: Study) -> list[Record]:
    points, records = planned_points(study), study.ledger.records
    return [records[point.key] for point in points if point.key in records]


def _conversions(study: Study, records: list[Record]) -> list[Account]:
    """Say which outputs the solver wrote in another unit, going by one of its runs."""
    made = (record for record in records if record.status == Status.OK and not study.tabled[0])
    values = next((record.outcome.values for record in made), {})
    found = []
    for name, output in study.problem.outputs.items():
        with suppress(KeyError, ValueError):  # no unit, or one that has failed the runs
            if said := conversion(decode_unit(values[unit_key(name)]), output.unit).said:
                found.append(Account(output.from_ or "the solver's output", (f"'{name}' {said}",)))
    return found
