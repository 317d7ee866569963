"""Reading the target and the candidates of `next_experiment`, as observations are read."""

from dataclasses import replace

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.errors import InputError, SettingError, suggest
from uqcore.inference.experiments.plan import Plan, planned
from uqcore.inference.observations.rows import Observed, numbered
from uqcore.simulators.tables.columns import FileTable, spellings
from uqcore.simulators.tables.layouts import check_fixed
from uqcore.simulators.tables.reader import read_table
from uqcore.simulators.values.accounts import Account, account_of
from uqcore.spec.observations.errors import ErrorColumns, split_sd
from uqcore.spec.observations.places import PlaceReader
from uqcore.spec.observations.settings import ObservationFile
from uqcore.stages.checks import check_names
from uqcore.stages.next_experiment.candidates import MOST_READINGS, searched
from uqcore.stages.next_experiment.stage import NextExperiment
from uqcore.stages.observing.observed import axis_names
from uqcore.stages.problem import Problem

_COLUMNS = ("output", "sd", "cost", "experiment")


def read_plan(
    stage: NextExperiment, problem: Problem, files: list[ObservationFile], accounts: list[Account]
) -> Plan:
    """Dates are read as in the first of the observations' `files` that says how."""
    said = {
        key: next(filter(None, (getattr(file, key) for file in files)), None)
        for key in ("date_format", "zone")
    }
    check_names("next_experiment.sd", stage.sd, problem.outputs)
    plan = Plan(stage.target, _Reader(problem, at=stage.at, **said).target(stage.target))
    if stage.candidates:
        reader = _Reader(problem, file=stage.candidates, **said)
        plan = reader.candidates(plan)
        accounts.append(account_of(reader.table))
    else:
        plan = searched(
            plan, problem, list(stage.sd or problem.observations), stage.by_runs(problem)
        )
    rows = dict(plan.rows)
    for name, given in stage.sd.items():
        key, unit = f"next_experiment.sd.{name}", problem.outputs[name].unit
        parts = split_sd(key, given, unit) if isinstance(given, str) else (0.0, given)
        if not parts or np.isnan(parts).any():
            raise SettingError(key, f"expected a number, `10%` or `2% + 0.01`, not '{given:.40}'")
        if name in rows:
            stated = ~np.isnan(rows[name].sd)
            share, sd = map(np.where, [stated] * 2, (rows[name].relative, rows[name].sd), parts)
            rows[name] = replace(rows[name], relative=share, sd=sd)
    return replace(plan, rows=rows)


class _Reader(PlaceReader):
    section = "next_experiment"

    def __init__(self, problem: Problem, **settings: object) -> None:
        super().__init__(ObservationFile.model_construct(None, **settings), problem.space, {})
        self.problem = problem

    def target(self, name: str) -> Observed | None:
        problem, key = self.problem, "next_experiment.at"
        unknowns = [self.space.inputs[i].name for i in self.space.parameters]
        if not name:
            raise SettingError("next_experiment", "name the `target`: an output, or an input.")
        if name in self.space.arrays:
            reason = f"'{name}' has several elements. Name one, as in '{name}[0]'."
            raise SettingError("next_experiment.target", reason)
        fault = "'{}' is no output, nor an input that can be calibrated"
        check_names("next_experiment.target", [name], [*problem.outputs, *unknowns], fault)
        if name in unknowns:
            if self.file.at:
                raise SettingError(key, f"the target {name} is an input, which has no place.")
            return None
        axes = axis_names(problem, name)
        check_names(key, self.file.at, axes, f"'{{}}' is no control, nor a coordinate of {name}")
        for axis in (axis for axis in axes if axis not in self.file.at):
            reason = f"say at which {axis} the target {name} is wanted: `at: {{{axis}: VALUE}}`."
            raise SettingError(key, reason)
        self.table = FileTable.of(key, name, [""])
        return self._rows(name, np.arange(1))

    def _rows(self, name: str, rows: Indices) -> Observed:
        found = planned(*self._places(self.problem.outputs[name], rows, rows, {}))
        for row in rows[~self.space.subset(self.space.controls).allows(found.controls)][:1]:
            where = "" if self.file.at else f", row {self.table.rows[row]}"
            raise InputError(f"{self.table.name}{where}: these controls break the `constraints`.")
        return found

    def candidates(self, plan: Plan) -> Plan:
        outputs = self.problem.outputs
        axes = {axis for name in outputs for axis in axis_names(self.problem, name)}
        self.table = table = read_table(self.file.file, {*axes, *_COLUMNS, *self.space.fixed})
        if not 0 < len(table) <= MOST_READINGS:
            raise InputError(f"{table.name} has {len(table):,} rows: give 1 to {MOST_READINGS:,}.")
        for name, value in self.space.fixed.items():
            check_fixed(table, name, value)
        if (per := self.space.per) not in ("", *_COLUMNS) and table.find(per) is not None:
            raise InputError(
                f"{table.name}: each candidate tests a new {per}, so it cannot have the column "
                f"'{per}'. Use `experiment` to group the readings of one."
            )
        for title in self.space.subset(self.space.parameters).keys:
            if title not in _COLUMNS and table.find(title) is not None:
                raise InputError(
                    f"{table.name}: column '{title}' is no control or coordinate, so a candidate "
                    "cannot set it. Remove it, or give that input `control: true`."
                )
        measured, every = self._outputs(), np.arange(len(table))
        names, candidate = numbered(
            self._names("experiment", every)
            if self._is_given("experiment")
            else np.array([f"row {line}" for line in table.rows], object)
        )
        found, owners = {}, {}
        for name in dict.fromkeys(measured):
            rows = np.flatnonzero(np.array(measured) == name)
            found[name], owners[name] = self._with_sd(name, rows), candidate[rows]
        if self._is_given("cost"):
            unit = self.table.unit(self.table.require("cost")).strip("-")
            plan = replace(plan, costs=self._costs(candidate), cost_unit=unit)
        self._check_spelling()
        return replace(plan, rows=found, candidate=owners, names=names.tolist())

    def _outputs(self) -> list[str]:
        table, outputs = self.table, list(self.problem.outputs)
        if len(outputs) == 1 and not self._is_given("output"):
            return outputs * len(table)
        column, found = table.require("output"), []
        known = {spellings(name)[1]: name for name in outputs}
        for row in range(len(table)):
            text = table.text(row, column)
            if not (name := text if text in outputs else known.get(spellings(text)[1])):
                hint = suggest(text, outputs)
                raise InputError(f"{table.place(row, column)}: no output {text[:40]!r}. {hint}")
            found.append(name)
        return found

    def _with_sd(self, name: str, rows: Indices) -> Observed:
        found, output = self._rows(name, rows), self.problem.outputs[name]
        if not self._is_given("sd"):
            return found
        beside = self.table.find("output") or 0  # which has no unit to lend
        share, sd = ErrorColumns(self.table, rows, beside, name, output, None).cells("sd")
        return replace(found, relative=share, sd=np.where(np.isnan(share), np.nan, sd))

    def _costs(self, candidate: Indices) -> Array:
        table, column = self.table, self.table.require("cost")
        each = np.nan_to_num(table.numbers(column, gaps=True))
        totals = np.bincount(candidate, each)
        for row in np.flatnonzero((each < 0) | (totals[candidate] <= 0))[:1]:
            raise InputError(f"{table.place(row, column)}: a candidate's cost must be above 0")
        if len(totals) < len(each):
            table.notes.append("An experiment costs the sum of its rows.")
        return np.asarray(totals, float)

    def _check_spelling(self) -> None:
        """Refuse to pass over a column that was probably meant to be one of the optional ones."""
        lacking = [title for title in _COLUMNS if not self._is_given(title)]
        for column, title in enumerate(self.table.header):
            hint = suggest(spellings(title)[2], lacking)
            if column not in self.table.used and hint.startswith("Did"):
                raise InputError(
                    f"{self.table.name}: column '{title}' is not known. {hint} If not, remove it."
                )
