"""A simulator that is a Functional Mock-up Unit, of FMI 2 or 3, run through FMPy."""

import shutil
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from xml.etree import ElementTree

import numpy as np
from pydantic import PositiveFloat, PrivateAttr, ValidationInfo, model_validator

from uqcore.arrays import Array
from uqcore.errors import SettingError, suggest
from uqcore.settings import File, digest, locate
from uqcore.simulators.base import Executable, Outcome, Run, Status, missing_extra
from uqcore.simulators.command.parsers import reduced
from uqcore.simulators.outputs import Output, Unreadable
from uqcore.simulators.python.simulator import explain
from uqcore.simulators.tracking import Tracked, track, unchanged
from uqcore.simulators.units import conversion, encode_unit, unit_key

if TYPE_CHECKING:
    from uqcore.space import Space

_DESCRIPTION = "modelDescription.xml"
_STEPS = 500  # in a run, where neither the study nor the model gives a step
_MOST_SPARE = 20  # outputs of the model that are recorded in case the study wants them later
_SERIES = "fmu/"  # starts the name under which a record holds a variable's whole series


class FmuSimulator(Executable):
    """A model whose parameters the inputs set by name, and whose variables are the outputs."""

    fresh_process = True  # many models cannot be reset, or loaded often by one process

    fmu: File
    """The `.fmu` file, or a folder with its content. It needs `pip install 'uqflow[fmu]'`."""
    stop: float | None = None
    """When a run ends. By default at the outputs' last time, or else when the model says."""
    step: PositiveFloat | None = None
    """The step between communication points. By default the model's own, or a 500th of the run,
    and shortened to divide the outputs' spacing."""
    tolerance: PositiveFloat | None = None
    """The solver's relative tolerance. By default the model's own."""

    _tracked: dict[str, Tracked] = PrivateAttr()
    _variables: dict[str, dict[str, str]] = PrivateAttr()
    _experiment: dict[str, str] = PrivateAttr()

    @model_validator(mode="after")
    def _take_stock(self, info: ValidationInfo) -> Self:
        if not hasattr(self, "_tracked"):
            self._tracked = track([("FMU", self.fmu)], locate(Path(), info))
            self._variables, self._experiment = _describe(self.fmu)
        return self

    def check(self, names: Collection[str], outputs: Mapping[str, Output]) -> None:
        self._check_keys(outputs, "mock-up unit", allowed={"key", "reduce", "columns"})
        settable = [n for n, v in self._variables.items() if v.get("causality") == "parameter"]
        for name in self._arguments(names):
            if name not in settable:
                what = (
                    "is not a settable parameter" if name in self._variables else "is no variable"
                )
                raise SettingError(
                    f"inputs.{name}", f"'{name}' {what} of the FMU. {suggest(name, settable)}"
                )
        for name, output in outputs.items():
            if (variable := _variable(name, output)) not in self._variables:
                hint = suggest(variable, self._variables)
                raise SettingError(f"outputs.{name}", f"the FMU has no '{variable}'. {hint}")
            if any(axis.names or axis.clock for axis in list(output.axes.values())[:1]):
                raise SettingError(f"outputs.{name}.coords", "the first must be the model's time")
        start, stop, _ = self._times(outputs)
        if stop <= start:
            raise SettingError("simulator.stop", f"a run must end after its start, {start:g}")

    def rehearse(self, space: "Space") -> None:
        for item in space.inputs:
            name = item.array or item.name
            variable = self._variables[name]
            if not (item.discrete or variable["type"].startswith(("Real", "Float"))):
                reason = (
                    f"the FMU's parameter is of type {variable['type']}, and this is continuous"
                )
                raise SettingError(f"inputs.{name}", reason)
            try:
                way = conversion(item.unit, variable.get("unit", "")) if item.unit else None
            except ValueError:
                way = None
            if item.unit and (way is None or way(np.array(1.0)) != 1):
                raise SettingError(f"inputs.{name}.unit", f"the FMU takes it in {variable['unit']}")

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

    def _times(self, outputs: Mapping[str, Output]) -> tuple[float, float, float]:
        """Return a run's start, its end and its step."""
        grids = [
            np.sort(output.grids[output.dims[0]]) for output in outputs.values() if output.dims
        ]
        start = float(self._experiment.get("startTime", 0))
        usual = float(self._experiment.get("stopTime", start + 1))
        stop = float(max((grid[-1] for grid in grids), default=usual))
        stop = stop if self.stop is None else self.stop
        step = float(self._experiment.get("stepSize", 0)) or (stop - start) / _STEPS
        spacing = min((np.diff(grid).min() for grid in grids if len(grid) > 1), default=step)
        return start, stop, self.step or (step and float(spacing / ceil(spacing / step - 1e-9)))

    def execute(self, run: Run, outputs: Mapping[str, Output]) -> Outcome:
        import fmpy

        start, stop, step = self._times(outputs)
        spare = [n for n, v in self._variables.items() if v.get("causality") == "output"]
        wanted = {*spare[:_MOST_SPARE], *(_variable(*pair) for pair in outputs.items())}
        with unchanged(self._tracked):
            try:
                model = self.fmu if self.fmu.is_dir() else fmpy.extract(self.fmu, run.folder)
                result = fmpy.simulate_fmu(
                    str(model),
                    start_time=start,
                    stop_time=stop,
                    output_interval=step,
                    relative_tolerance=self.tolerance,
                    start_values=self._given(run),
                    output=sorted(wanted),
                    remote_platform=None,
                )
            except Exception as error:  # FMPy raises nothing narrower
                return Outcome("failed", explain(error))
        if (end := result["time"][-1]) < stop - 1e-6 * (stop - start):
            return Outcome("failed", f"the model stopped at time {end:g}, before {stop:g}")
        numeric = (name for name in result.dtype.names if result[name].dtype.kind in "biuf")
        series = {_SERIES + name: np.array(result[name], float) for name in numeric}
        outcome = self.reread(run, outputs, Outcome("ok", values=series))
        return outcome or Outcome("failed", "an output's variable does not hold numbers")

    def reading(self, outputs: Mapping[str, Output]) -> str:
        each = (digest(name, o.source, o.dims)[:10] for name, o in outputs.items())
        return " ".join([digest(self._times(outputs)[1]), *sorted(each)])

    def reread(self, run: Run, outputs: Mapping[str, Output], before: Outcome) -> Outcome | None:
        values = {key: value for key, value in before.values.items() if key.startswith(_SERIES)}
        if not values:
            return before
        time, (start, stop, _) = values[f"{_SERIES}time"], self._times(outputs)
        if abs(time[-1] - stop) > 1e-6 * (stop - start):
            return None
        for name, output in outputs.items():
            if (series := values.get(_SERIES + _variable(name, output))) is None:
                return None
            try:
                values |= self._output(name, output, time, series)
            except Unreadable as reason:
                return replace(before, status="failed", message=f"'{name}': {reason}")
        return Outcome("ok", values=values)

    def _output(self, name: str, output: Output, time: Array, series: Array) -> dict[str, Array]:
        unit = self._variables[_variable(name, output)].get("unit", "")
        values = {unit_key(name): encode_unit(unit)} if unit else {}
        if output.dims:
            return values | {name: series, f"{name}.{output.dims[0]}": time}
        if series.ndim > 1 and not output.reduce:
            raise Unreadable("it is an array. Give the output `coords` or `reduce`.")
        return values | {name: reduced(series.ravel(), output.reduce or "last", self.missing)}

    def tidy(self, run: Run, status: Status) -> None:
        shutil.rmtree(run.folder, ignore_errors=True)


def _variable(name: str, output: Output) -> str:
    return name if output.key is None else str(output.key)


def _describe(fmu: Path) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    """Return each variable's attributes, and the default experiment's. This needs no FMPy."""
    try:
        folder: Any = fmu if fmu.is_dir() else zipfile.Path(fmu)
        root = ElementTree.fromstring((folder / _DESCRIPTION).read_bytes())
    except (OSError, KeyError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise ValueError(f"{fmu.name} is not an FMU: {error}") from None
    if not (version := root.get("fmiVersion", "")).startswith(("2.", "3.")):
        raise ValueError(f"{fmu.name} is of FMI {version}. Export it for FMI 2 or 3.")
    units: dict[str | None, str] = {}
    for declared in root.iterfind("TypeDefinitions/*"):
        for part in declared.iterfind(".[@unit]"), declared.iterfind("*[@unit]"):
            units |= {declared.get("name"): each.attrib["unit"] for each in part}
    variables = {}
    for element in root.iterfind("ModelVariables/*[@name]"):
        typed = next(iter(element), element) if element.tag == "ScalarVariable" else element
        given = {"type": typed.tag} | typed.attrib | element.attrib
        unit = units.get(given.get("declaredType"), "")
        variables[given["name"]] = {"unit": unit} | given
    experiment = root.find("DefaultExperiment")
    return variables, {} if experiment is None else dict(experiment.attrib)
