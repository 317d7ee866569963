"""A simulator that is a Python function."""

import traceback
from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any, Self

import numpy as np
from pydantic import PrivateAttr, ValidationInfo, model_validator

from uqcore.arrays import Array
from uqcore.errors import SettingError
from uqcore.settings import File, locate
from uqcore.simulators.base import FULL_DISK, DiskFull, Executable, Killed, Outcome, Run
from uqcore.simulators.crashes import KILLS
from uqcore.simulators.outputs import UNNAMED, Output, Unreadable
from uqcore.simulators.python import packages
from uqcore.simulators.python.caches import watch_caches
from uqcore.simulators.python.functions import GivenFunction, UserFunction
from uqcore.simulators.python.reads import Reads, named_files, watching_import
from uqcore.simulators.tracking import Tracked, track, unchanged
from uqcore.simulators.values.coordinates import Along, Coordinate
from uqcore.status import Status


class PythonSimulator(Executable):
    """A Python function that takes the inputs by name and returns `{output: number or array}`."""

    python: UserFunction
    """The function, as `model.py:simulate` or `package.module:simulate`."""
    files: list[File] = []
    """Further files or folders whose edit is a change of the simulator. Those that it reads from
    the study's folder count without being listed."""
    untracked: list[str] = []
    """Files in the study's folder that it reads, and whose edit is no change of the simulator."""

    _tracked: dict[str, Tracked] = PrivateAttr()
    _folder: Path = PrivateAttr()

    @model_validator(mode="after")
    def _take_stock(self, info: ValidationInfo) -> Self:
        if not hasattr(self, "_tracked"):
            self._folder = locate(Path(), info)
            self._tracked = track([(f"file {p.name}", p) for p in self.files], self._folder)
        return self

    def check(self, names: Collection[str], outputs: Mapping[str, Output]) -> None:
        self._check_keys(outputs, "python", allowed={"columns"})
        if reason := self.python.mismatch(self._arguments(names)):
            raise SettingError("simulator.python", f"{reason}")

    def definition(self) -> dict[str, str]:
        files = {label: file.digest() for label, file in self._tracked.items()}
        return {"the function": self.python.digest} | files

    def named_files(self) -> list[str]:
        """Return the files of the study's folder that the code may name."""
        texts = self.python.texts if isinstance(self.python, GivenFunction) else ()
        return named_files((source for _, _, source in self.python.sources), texts, self._folder)

    def warm_up(self) -> None:
        watch_caches(self.python.module.partition(".")[0])
        with watching_import(Reads(self._folder, self.named_files())):
            self.python.load()

    def software(self, also: Collection[str]) -> dict[str, str]:
        imports = (packages.imported_by(source) for _, _, source in self.python.sources)
        return packages.in_use(also, set().union(*imports))

    def execute(self, run: Run, outputs: Mapping[str, Output]) -> Outcome:
        if not self.files:
            return self._call(run, outputs)
        with unchanged(self._tracked):
            return self._call(run, outputs)

    def _call(self, run: Run, outputs: Mapping[str, Output]) -> Outcome:
        given = {k: np.array(v) if isinstance(v, list) else v for k, v in self._given(run).items()}
        try:
            return Outcome(Status.OK, values=numbers_of(self.python(**given), outputs))
        except Unreadable as reason:
            return Outcome(Status.FAILED, str(reason))
        except (Exception, SystemExit) as error:
            return Outcome(Status.FAILED, explain(error))


def explain(error: BaseException) -> str:
    """Return one line and the user's part of the traceback, or raise if the machine is at fault."""
    reason = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":")[:300]
    if isinstance(error, OSError) and error.errno in FULL_DISK:
        raise DiskFull(reason) from error
    if isinstance(error, CalledProcessError) and -error.returncode in KILLS:
        raise Killed(reason) from error
    frames = error.__traceback__
    while frames and _is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return f"{reason}\n{''.join(traceback.format_exception(type(error), error, frames))[-8000:]}"


def _is_ours(filename: str) -> bool:
    return "importlib" in filename or Path(filename).is_relative_to(Path(__file__).parents[1])


def numbers_of(result: Any, outputs: Mapping[str, Output]) -> dict[str, Array]:
    """Return a copy of every number and array in what a function returned, by name."""
    if result is None:
        raise Unreadable("the function returned nothing: expected {output: number or array}")
    values: dict[str, Array] = {}
    axes = {dim: axis for output in outputs.values() for dim, axis in output.axes.items()}
    for name, value in _named(result, outputs).items():
        if axes and (axis := axes.get(str(name).rpartition(".")[2])) and name not in outputs:
            values |= _coordinate(str(name), value, axis)
            continue
        if type(value) is float:
            values[str(name)] = np.array(value)
            continue
        if hasattr(value, "dims") and hasattr(value, "coords"):  # an xarray DataArray
            if name in outputs and set(value.dims) == set(outputs[name].dims):
                value = value.transpose(*outputs[name].dims)
            for dim in (dim for dim in value.dims if dim in value.coords):
                values |= _coordinate(f"{name}.{dim}", value[dim], axes.get(dim))
        elif name in outputs and outputs[name].dims:
            value, labels = _labelled(value, outputs[name])
            for dim, given in labels.items():
                values |= _coordinate(f"{name}.{dim}", given, axes[dim])
        if (array := _array(value)) is not None:
            values[str(name)] = array
        elif name in outputs or name == UNNAMED:
            raise Unreadable(f"'{name}' is not a real number or an array of them: {value!r:.80}")
    return values


def _labelled(value: Any, output: Output) -> tuple[Any, dict[str, Any]]:
    """Split a mapping by name, or a pandas Series or DataFrame, into its numbers and its labels."""
    if isinstance(value, Mapping) and any(output.named):
        place = output.named.index(True)
        try:
            stacked = np.stack(list(value.values()), axis=place)
        except ValueError:
            return value, {}
        return stacked, {output.dims[place]: list(map(str, value))}
    if not hasattr(value, "iloc") or value.ndim != len(output.dims):
        return value, {}
    has_names = [i.dtype.kind == "O" and i.inferred_type == "string" for i in value.axes]
    if any(output.named) and has_names == list(output.named[::-1]) != list(output.named):
        value = value.T
    indices = zip(output.axes.items(), value.axes, strict=True)
    return value, {
        dim: index
        for (dim, axis), index in indices
        if axis.kind is not Along.NUMBERS and index.dtype.kind not in "biuf"
    }


def _coordinate(key: str, value: Any, axis: Coordinate | None) -> dict[str, Array]:
    if axis is None or (axis.kind is Along.NUMBERS and not axis.clock):
        return {} if (array := _array(value)) is None else {key: array}
    try:
        return {key: axis.encode(value)}
    except ValueError as reason:
        raise Unreadable(f"the run's '{key}' holds {reason}") from None


def _named(result: Any, outputs: Mapping[str, Output]) -> Mapping[Any, Any]:
    if isinstance(result, Mapping):
        return result
    if hasattr(result, "_asdict"):
        return result._asdict()
    if is_dataclass(result):
        return vars(result)
    if hasattr(result, "keys") and any(name in result for name in outputs):  # from pandas
        return dict(result.items())
    return {UNNAMED: result}


def _array(value: Any) -> Array | None:
    try:
        array = np.asanyarray(value)
        if value is None or array.dtype.kind not in "biufO":
            return None
        return np.asarray(np.ma.filled(array.astype(float), np.nan))
    except (TypeError, ValueError, OverflowError):
        return None
