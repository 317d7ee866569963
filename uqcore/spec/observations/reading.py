"""Reading the tables of the `observations` section."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqcore.arrays import Indices, Mask
from uqcore.errors import InputError, SettingError, suggest
from uqcore.inference.observations.rows import Observed
from uqcore.simulators.outputs import Output
from uqcore.simulators.tables.layouts import (
    check_fixed,
    is_template,
    spread_titles,
)
from uqcore.simulators.tables.reader import read_table
from uqcore.simulators.values.accounts import Account, account_of
from uqcore.space import Space
from uqcore.spec.observations.errors import ErrorColumns, in_series, word_scale
from uqcore.spec.observations.limits import flag_columns, with_limits
from uqcore.spec.observations.places import PlaceReader
from uqcore.spec.observations.settings import ObservationFile

_LABEL = re.compile(
    r"|un(named|titled).*|(.*[ _])?(id|index|row|no\.?|number|run|rep|replicate)", re.I
)
_BY_OUTPUT = ("sd", "bias", "correlated", "shared", "censored")


def read_observations(
    files: Sequence[ObservationFile],
    space: Space,
    outputs: Mapping[str, Output],
    accounts: list[Account] | None = None,
    absolute: Collection[str] = (),
) -> dict[str, Observed]:
    """Return the measurements of each output that has any, in the order of files and rows.

    How each file was read is added to `accounts`. An unknown error of an `absolute` output is so.
    """
    parts = defaultdict(list)
    spellings: dict[str, str] = {}
    readers = [_Reader(file, space, outputs, spellings) for file in files]
    for reader in readers:
        for name, observed in reader.read().items():
            parts[name].append(observed)
    found = {name: Observed.joined(parts[name]) for name in outputs if name in parts}
    for name, rows in found.items():
        if name in absolute or outputs[name].period:
            found[name] = replace(rows, is_held_plain=np.ones(len(rows), bool))
    for reader in readers:
        reader.check_spare_columns([name for name in outputs if name not in parts])
        for name in filter(reader.units.__contains__, found):
            reader.table.notes.extend(word_scale(name, found[name]))
        if accounts is not None:
            accounts.append(account_of(reader.table, gaps=reader.gaps))
    for name in parts:
        _check_alike(name, outputs[name], [reader for reader in readers if name in reader.units])
    return found


def _check_alike(name: str, output: Output, readers: Sequence["_Reader"]) -> None:
    """Refuse an output's files if they differ in what the study leaves to them."""
    units = sorted({unit for reader in readers for unit in reader.units[name]} - {""})
    if len(units) > 1 and not output.unit:
        reason = f"it was observed in {' and in '.join(units)}. Give its `unit`."
        raise SettingError(f"outputs.{name}", reason)
    zones = sorted({reader.file.zone for reader in readers if reader.file.zone})
    if len(zones) > 1 and any(axis.clock and not axis.zone for axis in output.axes.values()):
        raise SettingError(
            f"outputs.{name}.coords",
            f"its dates may be in {' or in '.join(zones)}. Write them as in 2024-03-01 00:00Z.",
        )


class _Reader(PlaceReader):
    """Reads one file, and remembers which of its columns were used."""

    def __init__(
        self,
        file: ObservationFile,
        space: Space,
        outputs: Mapping[str, Output],
        spellings: dict[str, str],
    ) -> None:
        super().__init__(file, space, spellings)
        self.outputs = outputs
        settings = [item.name for item in self.controls]
        settings += [dim for output in outputs.values() for dim in output.dims]
        settings += filter(None, [space.per])
        for key, choices, kind in (
            ("columns", [*outputs, *settings], "an output, a control input or a coordinate"),
            *((key, list(outputs), "an output") for key in _BY_OUTPUT),
            ("at", settings, "a control input or a coordinate"),
        ):
            for name in getattr(file, key):
                if name not in choices:
                    hint = suggest(name, choices)
                    raise SettingError(f"observations.{key}", f"'{name}' is not {kind}. {hint}")
        named = [*file.sd.values(), *file.bias.values(), *file.censored.values()]
        named += [title for each in file.shared.values() for title in (each.sd, each.by) if title]
        errors = [title for title in named if isinstance(title, str)]
        titles = {*map(self._title, [*outputs, *settings]), *errors, *space.fixed}
        names = [n for output in outputs.values() for a in output.axes.values() for n in a.names]
        positions = {name: at for name, at in file.columns.items() if isinstance(at, int)}
        width = max(positions.values(), default=0)
        table = read_table(file.file, titles, sheet=file.sheet, hints=names, width=width)
        self.table = table.renamed(positions)
        if space.per and not self._is_given(space.per):
            raise InputError(
                f"{table.name} has no column '{self._title(space.per)}' to name each reading's "
                f"{space.per}. If each {space.per} has a column of its own, stack them: one row "
                f"for each reading, under the titles {', '.join(self._layout())}. For a file of "
                f"one {space.per}, add `at: {{{space.per}: NAME}}` to `observations`. "
                f"{self._renaming(space.per)}"
            )
        self.ignored = {self.table.find(title) for title in file.ignore}
        self.used = {self.table.find(title) for title in titles} | self.ignored
        self.timing = replace(self.timing, ignored=self.ignored)
        self.gaps: dict[str, Mask] = {}
        self.units: dict[str, set[str]] = {}
        titled = {n: self._title(n) for n in outputs if not is_template(self._title(n))}
        self.flags = flag_columns(self.table, titled, file.censored, self.used)

    def _layout(self) -> list[str]:
        name, output = next(iter(self.outputs.items()))
        return [self.space.per, *(item.name for item in self.controls), *output.dims, name]

    def _renaming(self, name: str) -> str:
        if name in self.file.columns:
            return ""
        return f"If it has another title, add `columns: {{{name}: TITLE}}` to `observations`."

    def read(self) -> dict[str, Observed]:
        for name, value in self.space.fixed.items():
            if self.table.find(name) not in self.ignored:
                check_fixed(self.table, name, value)
        found = {name: self._output(name, output) for name, output in self.outputs.items()}
        if all(observed is None for observed in found.values()):
            self.check_spare_columns(list(self.outputs))
            self.table.require(self._title(next(iter(self.outputs))))
        measured = {name: o for name, o in found.items() if o is not None and o.values.size}
        if not measured:
            raise InputError(f"{self.table.name} holds no measurement")
        is_dated = any(axis.clock for n in measured for axis in self.outputs[n].axes.values())
        for key in (key for key in ("zone", "over") if getattr(self.file, key) and not is_dated):
            reason = (
                f"no output in {self.table.name} has `coords` that are dates, or that count time"
            )
            raise SettingError(f"observations.{key}", reason)
        return measured

    def _output(self, name: str, output: Output) -> Observed | None:
        table, title = self.table, self._title(name)
        column = None if is_template(title) else table.find(title)
        columns, texts = [] if column is None else [column], dict[str, list[str]]()
        if column is None and output.dims:
            rowwise = [dim for dim in output.dims if self._is_given(dim)]
            columns, texts = spread_titles(table, title, output, rowwise)
        if not columns and any(name in getattr(self.file, k) for k in ("columns", *_BY_OUTPUT)):
            table.require(title, self._renaming(name))
        if self.ignored.issuperset(columns):
            return None
        self.used.update(columns)
        limited = [with_limits(table, c, self.flags.get(name)) for c in columns]
        values = np.column_stack(
            [
                table.conversion(c, output.unit)(
                    plain.measured(c, self.file.missing, "observations")
                )
                for c, (plain, _) in zip(columns, limited, strict=True)
            ]
        )
        copies = np.column_stack([table.copies.get(c, np.zeros(len(table), bool)) for c in columns])
        rows, cells = np.nonzero(~np.isnan(values) & ~copies)
        self.gaps[name] = np.asarray(np.isnan(values).all(axis=1))
        self.units[name] = set(map(table.unit, columns))
        if output.unit and "" in self.units[name]:
            said = name if column is None else table.header[column]
            table.notes.append(
                f"'{said}' has no unit in brackets, so it is taken as {output.unit}."
            )
        controls, coords, spans = self._places(output, rows, cells, texts)
        side = np.column_stack([side for _, side in limited])[rows, cells]
        if count := np.count_nonzero(side):
            table.notes.append(f"Of the values of '{name}', {count:,} are limits, not readings.")
        lines = np.asarray(table.rows)[rows].tolist()
        titles = [f", column '{table.header[c]}'" if len(columns) > 1 else "" for c in columns]
        found = Observed.of(
            values[rows, cells],
            np.full(len(rows), np.nan),
            controls,
            coords,
            spans=spans,
            side=side,
            specimen=self._names(self.space.per, rows) if self.space.per else "",
            is_certain=self.file.outliers == "keep",
            origin=[f"{table.name}, row {n}{titles[c]}" for n, c in zip(lines, cells, strict=True)],
        )
        errors = ErrorColumns(table, rows, columns[0], name, output, self.file.missing)
        if name in self.file.sd:
            found = errors.with_sd(found, self.file.sd[name])
        if shared := self.file.shared.get(name):
            sizes = errors.with_sd(found, shared.sd).sd
            if np.isnan(sizes).any():
                raise SettingError(f"observations.shared.{name}.sd", "its size must be given.")
            found = replace(found, shared_sd=sizes, instrument=self._instruments(found, name, rows))
        if length := self.file.correlated.get(name):
            axes = {item.name: None for item in self.controls} | output.axes
            found = in_series(found, f"observations.correlated.{name}", length, axes, self._source)
        return replace(found, values=found.values - errors.bias(self.file.bias.get(name, 0.0)))

    def _instruments(self, found: Observed, name: str, rows: Indices) -> NDArray[Any]:
        by, dims = self.file.shared[name].by, self.outputs[name].dims
        if by in dims:
            return np.array(list(map(str, found.coords[:, dims.index(by)])), object)
        return self._names(by, rows) if by else np.full(len(rows), self._source, object)

    @property
    def _source(self) -> str:
        return f"{self.table.name} {self.file.sheet or ''}"

    def check_spare_columns(self, unmeasured: list[str]) -> None:
        """Refuse to pass over a column of numbers that was probably meant to be used."""
        table = self.table
        for column, title in enumerate(table.header):
            if column in self.used or column in table.used or _LABEL.fullmatch(title):
                continue
            remedy = "To leave it out, list it under `ignore`."
            if title in self.space.names:
                raise InputError(
                    f"{table.name}: column '{title}' is an input that would be calibrated. If it "
                    f"was set in the experiments, give it `control: true`. {remedy}"
                )
            if unmeasured and np.isfinite(table.loose_numbers(column)).any():
                raise InputError(
                    f"{table.name}: column '{title}' matches no output. "
                    f"{suggest(title, unmeasured)} Say which it holds with `columns: "
                    f"{{OUTPUT: {title}}}`. {remedy}"
                )
