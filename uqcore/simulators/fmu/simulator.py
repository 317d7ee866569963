"""A simulator that is a Functional Mock-up Unit: its settings, their checks and its records."""

import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import astuple, replace
from difflib import get_close_matches
from math import isclose
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import PositiveFloat, PrivateAttr, ValidationInfo, model_validator

from uqcore.arrays import Array
from uqcore.errors import SettingError, suggest
from uqcore.formulas import Formula
from uqcore.settings import File, digest, locate
from uqcore.simulators.base import Executable, Outcome, Run, missing_extra
from uqcore.simulators.fmu.description import Description, Variable, describe
from uqcore.simulators.fmu.running import simulate
from uqcore.simulators.fmu.timeline import ROUNDING, Timeline, plan, times_of
from uqcore.simulators.outputs import Output, Unreadable
from uqcore.simulators.python.simulator import explain
from uqcore.simulators.tracking import Tracked, track, unchanged
from uqcore.status import Status

if TYPE_CHECKING:
    from uqcore.space import Space

_MOST_SPARE = 20  # outputs of the model that are recorded in case the study wants them later
_SERIES = "fmu/"  # starts the name under which a record holds a variable's whole series
_PROBES = 400  # typical points, at which the inputs are tried against their variables
_MOST_BREACHES = 0.02  # of those, outside `min` and `max`. A far tail costs only its own runs


class FmuSimulator(Executable):
    """A model whose parameters the inputs set by name, and whose variables are the outputs."""

    fresh_process = True  # many models cannot be reset, or loaded often by one process

    fmu: File
    """The `.fmu` file, or a folder with its content. It needs `pip install 'uqflow[fmu]'`."""
    stop: float | None = None
    """When a run ends. By default at the outputs' last time, or else when the model says."""
    step: PositiveFloat | None = None
    """The step between communication points. By default the model's own, or a 500th of the time to
    `stop` or to the model's own end."""
    tolerance: PositiveFloat | None = None
    """The solver's relative tolerance. By default the model's own."""

    _tracked: dict[str, Tracked] = PrivateAttr()
    _model: Description = PrivateAttr()
    _units: dict[str, str] = PrivateAttr()
    _formulas: list[str] = PrivateAttr()
    _on_outputs: list[str] = PrivateAttr([])

    @model_validator(mode="after")
    def _take_stock(self, info: ValidationInfo) -> Self:
        if not hasattr(self, "_tracked"):
            self._tracked = track([("FMU", self.fmu)], locate(Path(), info))
            self._model = describe(self.fmu)
            inputs = (info.data or {}).get("inputs", {})  # a `Space` has no fixed input's unit
            self._units = {name: settings.unit for name, settings in inputs.items()}
            outputs = (info.context or {}).get("outputs")  # as written, and not yet checked
            written = outputs.values() if isinstance(outputs, dict) else ()
            self._formulas = [
                o["formula"] for o in written if isinstance(o, dict) and o.get("formula")
            ]
        return self

    def check(self, names: Collection[str], outputs: Mapping[str, Output]) -> None:
        self._check_keys(outputs, "mock-up unit", allowed={"key", "reduce", "columns"})
        if "seed" in set(self._arguments(names)) - set(names):
            self._target("seed")
        timeline = self._timeline(outputs)
        for name, output in outputs.items():
            self._check_output(name, output, timeline)
        self._on_outputs = list(self._output_cautions(outputs, timeline))

    def _output_cautions(self, outputs: Mapping[str, Output], timeline: Timeline) -> Iterator[str]:
        usual_stop = self._model.experiment.get("stopTime", timeline.stop)
        for name, output in outputs.items():
            between = times_of(output)[~timeline.sampled(times_of(output))]
            if len(between) and (self._model.co_simulation or self.step):
                yield (
                    f"'{name}' is interpolated at time {between[0]:g}, as the FMU is sampled every "
                    f"{timeline.sampling:g}. `simulator.step` sets that."
                )
            if not output.dims and self.stop is None and not isclose(timeline.stop, usual_stop):
                yield (
                    f"'{name}' is of a run to time {timeline.stop:g}, the last of another output, "
                    f"not to the FMU's own {usual_stop:g}. `simulator.stop` settles that."
                )

    def _check_output(self, name: str, output: Output, timeline: Timeline) -> None:
        key, variables = f"outputs.{name}", self._model.variables
        if (wanted := _variable(name, output)) not in variables:
            raise SettingError(key, f"the FMU has no '{wanted}'. {suggest(wanted, variables)}")
        if not (variable := variables[wanted]).numeric:
            raise SettingError(key, f"the FMU's '{wanted}' is a {variable.type}, not a number")
        if variable.size > 1 and not (output.dims or output.reduce):
            raise SettingError(key, "it is an array. Give the output `coords` or `reduce`.")
        if any(axis.names or axis.clock for axis in list(output.axes.values())[:1]):
            raise SettingError(f"{key}.coords", "the first must be the model's time")
        times, slack = times_of(output), ROUNDING * (timeline.stop - timeline.start)
        if ((times < timeline.start - slack) | (times > timeline.stop + slack)).any():
            reason = f"a run lasts only from time {timeline.start:g} to {timeline.stop:g}"
            raise SettingError(f"{key}.coords", reason)
        try:
            variable.conversion(output.unit)
        except ValueError as reason:
            raise SettingError(f"{key}.unit", f"the FMU's '{wanted}' {reason}") from None

    def rehearse(self, space: "Space") -> None:
        typical = space.columns(space.sample(_PROBES, rng=0))
        if space.fidelity:
            typical[space.fidelity.name] = list(space.fidelity.levels)
        formulas = [*space.derived.values(), *map(Formula, self._formulas)]
        operands = {name for formula in formulas for name in formula.names}
        setters: dict[str, str] = {}
        for name, values in typical.items():
            if name in operands and name not in self._model.variables:
                continue
            key, variable = f"inputs.{name}", self._target(name)
            if (first := setters.setdefault(variable.name, name)) != name:
                raise SettingError(key, f"it is the same variable of the FMU as '{first}'")
            if not _is_same_unit(variable, self._units.get(name, "")):
                raise SettingError(f"{key}.unit", f"the FMU takes it in {variable.unit}")
            try:
                found = [variable.breach(variable.start_value(value)) for value in values]
            except ValueError as reason:
                raise SettingError(key, str(reason)) from None
            if len(breaches := list(filter(None, found))) > _MOST_BREACHES * len(values):
                raise SettingError(key, f"{breaches[0]}. Keep the input within that.")

    def _settable(self) -> list[str]:
        return [name for name, variable in self._model.variables.items() if variable.settable]

    def _target(self, name: str) -> Variable:
        if variable := self._model.target(name):
            return variable
        known = name in self._model.variables
        what = "is not a settable parameter, input or start value" if known else "is no variable"
        hint = suggest(name, self._settable())
        raise SettingError(f"inputs.{name}", f"'{name}' {what} of the FMU. {hint}")

    def cautions(self, names: Collection[str]) -> list[str]:
        found, unset = [], [name for name in self._settable() if name not in names]
        for name in names:
            if (variable := self._model.target(name)) and variable.guess:
                found.append(
                    f"The FMU takes '{name}' only as a first guess, and then works it out."
                )
            elif not variable and (near := get_close_matches(name, unset, n=1, cutoff=0.8)):
                found.append(
                    f"'{name}' only feeds a formula. It does not set the FMU's '{near[0]}'."
                )
        return [*found, *self._on_outputs]

    def lacks(self) -> str | None:
        if reason := missing_extra("fmpy", "fmu"):
            return reason
        import fmpy

        if fmpy.platform not in fmpy.supported_platforms(str(self.fmu)):
            return f"{self.fmu.name} has no binary for {fmpy.platform}. Export or build one."
        return None

    def definition(self) -> dict[str, str]:
        files = {label: file.digest() for label, file in self._tracked.items()}
        return files | {"its settings": digest(self.stop, self.step, self.tolerance)}

    def warm_up(self) -> None:
        import fmpy.simulation  # noqa: F401

    def _timeline(self, outputs: Mapping[str, Output]) -> Timeline:
        return plan(self._model, outputs, self.stop, self.step)

    def _start_values(self, run: Run) -> dict[str, Any]:
        """Return what a run sets, by variable, or raise `Unreadable`."""
        values = {}
        for name, given in self._given(run).items():
            if variable := self._model.target(name):
                try:
                    values[variable.name] = value = variable.start_value(given)
                    if name in run.inputs and (breach := variable.breach(value)):
                        raise ValueError(breach)
                except ValueError as reason:
                    raise Unreadable(f"'{name}': {reason}") from None
        return values

    def execute(self, run: Run, outputs: Mapping[str, Output]) -> Outcome:
        import fmpy

        variables, timeline = self._model.variables, self._timeline(outputs)
        spare = dict.fromkeys(v.name for v in variables.values() if v.causality == "output")
        wanted = (variables[_variable(*pair)].name for pair in outputs.items())
        recorded = {*list(spare)[:_MOST_SPARE], *wanted}
        with unchanged(self._tracked):
            try:
                values = self._start_values(run)
                folder = self.fmu if self.fmu.is_dir() else fmpy.extract(self.fmu, run.folder)
                result = simulate(Path(folder), timeline, self.tolerance, values, recorded)
            except Unreadable as reason:
                return Outcome(Status.FAILED, str(reason))
            except OSError as error:
                return Outcome(Status.FAILED, explain(error))
        series = {_SERIES + name: samples for name, samples in result.items()}
        return self.reread(run, outputs, Outcome(Status.OK, values=series))

    def reading(self, outputs: Mapping[str, Output]) -> str:
        each = (
            digest(n, o.source, o.dims, o.unit, times_of(o).tolist()) for n, o in outputs.items()
        )
        return " ".join([digest(astuple(self._timeline(outputs))), *sorted(each)])

    def reread(self, run: Run, outputs: Mapping[str, Output], before: Outcome) -> Outcome:
        """A run whose samples are not those that a new one would take fails, and keeps them."""
        kept = {key: value for key, value in before.values.items() if key.startswith(_SERIES)}
        if not kept:
            return before
        timeline, values = self._timeline(outputs), dict(kept)
        try:
            self._start_values(run)
            self._check_samples(kept[f"{_SERIES}time"], timeline, outputs)
            for name, output in outputs.items():
                values |= self._output(name, output, kept, timeline)
        except Unreadable as reason:
            return replace(before, status=Status.FAILED, message=str(reason))
        return Outcome(Status.OK, values=values)

    def _check_samples(self, time: Array, now: Timeline, outputs: Mapping[str, Output]) -> None:
        """Refuse a run that ended elsewhere, or whose step was shortened to fit its outputs."""
        if not np.isclose(time, now.end, rtol=0, atol=ROUNDING * now.step).any():
            raise Unreadable(f"it was run to time {time[-1]:g}, and runs now end at {now.end:g}")
        # In Model Exchange the step alters no solution, only the samples that are reduced.
        reduces = any(output.reduce not in (None, "first", "last") for output in outputs.values())
        if self.step or not (self._model.co_simulation or reduces):  # `definition` covers `step`
            return
        regular = now.regular(time)
        has_gaps = (np.diff(time[regular]) > (1 + 2 * ROUNDING) * now.step).any()
        if has_gaps or (self._model.co_simulation and not regular.all()):
            old = np.median(np.diff(np.unique(time)))
            reason = f"it was run in steps of {old:.6g}, and runs now take steps of {now.step:.6g}."
            if not self._model.internal_step:  # or its values lag behind their times
                reason += f" To keep it, use `simulator.step: {old:.12g}` and `--changed reuse`."
            raise Unreadable(reason)

    def _output(
        self, name: str, output: Output, kept: Mapping[str, Array], timeline: Timeline
    ) -> dict[str, Array]:
        variable = self._model.variables[_variable(name, output)]
        if (series := kept.get(_SERIES + variable.name)) is None:
            raise Unreadable(f"'{name}': the run did not record the FMU's '{variable.name}'")
        continuous, convert = variable.continuous, variable.conversion(output.unit)
        time, series = timeline.until_stop(kept[f"{_SERIES}time"], series, continuous=continuous)
        if output.dims and continuous:
            return {name: convert(series), f"{name}.{output.dims[0]}": timeline.distinct(time)}
        if output.dims:
            return {name: convert(timeline.held(times_of(output), time, series))}
        try:
            how = output.reduce or "last"
            value = timeline.reduce(how, time, series, self.missing, continuous=continuous)
        except Unreadable as reason:
            raise Unreadable(f"'{name}': {reason}") from None
        return {name: convert(value)}

    def tidy(self, run: Run, status: Status) -> None:
        shutil.rmtree(run.folder, ignore_errors=True)


def _variable(name: str, output: Output) -> str:
    return name if output.key is None else str(output.key)


def _is_same_unit(variable: Variable, unit: str) -> bool:
    try:
        way = variable.conversion(unit)
    except ValueError:
        return False
    return (way.factor, way.offset) == (1, 0)
