"""The files by which Dakota talks to an analysis driver: parameters in, results out."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer

from uqcore.arrays import Array
from uqcore.settings import Settings
from uqcore.simulators.base import Inputs
from uqcore.simulators.command.parsers import locate_file, read_text
from uqcore.simulators.outputs import Output, RunFile, Unreadable
from uqcore.simulators.spelling import Typed
from uqcore.simulators.values.numerals import number

Format = Literal["standard", "aprepro", "json"]

TOKEN = re.compile(r"(?<!\$)\{(PARAMETERS|RESULTS)\}")
"""Stands for a file's name in a command. After a dollar sign, it is the shell's own variable."""

# Some drivers cut the lines by position.
_MARGIN, _APREPRO_MARGIN, _WIDTH = " " * 21, " " * 20, 22
_APREPRO = {
    "variables": "DAKOTA_VARS",
    "functions": "DAKOTA_FNS",
    "derivative_variables": "DAKOTA_DER_VARS",
    "analysis_components": "DAKOTA_AN_COMPS",
    "eval_id": "DAKOTA_EVAL_ID",
    "metadata": "DAKOTA_METADATA",
}


class Dakota(Settings):
    """Calls the command as a Dakota analysis driver: `COMMAND PARAMETERS RESULTS`."""

    format: Format = "standard"
    """The form of the parameters file. `dakota: aprepro` is short for this setting. The results
    file may be standard or JSON with any of them."""
    parameters_file: RunFile = "params.in"
    """Its name in the run's folder."""
    results_file: RunFile = "results.out"
    """The file in which the driver writes the outputs, in the order of the study file."""
    analysis_components: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = []
    """Words to pass on to the driver."""
    order: list[str] | None = None
    """Every input, in the order of the parameters file. By default, that of `inputs`."""
    verbatim: bool = False
    """Whether to leave out the two file names that are otherwise added to the command."""
    file_tag: bool = False
    """Whether both names end in the run's number, as in `params.in.17`."""

    @model_serializer(mode="wrap")
    def _without_unused_switches(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The dump is part of what names a study's runs, which a switch left off must not alter."""
        return {key: value for key, value in dump(self).items() if value is not False}

    def files(self, evaluation: int) -> dict[str, str]:
        """Return the names of a run's two files, by the tokens that stand for them."""
        tag = f".{evaluation}" if self.file_tag else ""
        return {"PARAMETERS": self.parameters_file + tag, "RESULTS": self.results_file + tag}

    def parameters(
        self, inputs: Inputs, outputs: Mapping[str, Output], evaluation: int, driver: str
    ) -> str:
        """Return the parameters file, which asks for every output's value and no derivative."""
        inputs = dict(pair for item in inputs.items() for pair in _variables(*item))
        reals = [(i, name) for i, name in enumerate(inputs, 1) if isinstance(inputs[name], float)]
        words = self.analysis_components
        if self.format == "json":
            content = {
                "analysis_components": [{"component": word, "driver": driver} for word in words],
                "derivative_variables": [i for i, _ in reals],
                "eval_id": str(evaluation),
                "metadata": [],
                "responses": [{"active_set": 1, "label": name} for name in _labels(outputs)],
                "variables": [{"label": n, "value": _plain(v)} for n, v in inputs.items()],
            }
            return json.dumps(content, indent=4, ensure_ascii=False)
        blocks: dict[str, list[tuple[str, object]]] = {
            "variables": list(inputs.items()),
            "functions": [(f"ASV_{i}:{name}", 1) for i, name in enumerate(_labels(outputs), 1)],
            "derivative_variables": [(f"DVV_{k}:{n}", i) for k, (i, n) in enumerate(reals, 1)],
            "analysis_components": [(f"AC_{i}:{driver}", word) for i, word in enumerate(words, 1)],
        }
        lines = []
        for title, entries in blocks.items():
            lines.append(self._count(title, len(entries)))
            lines += [self._line(label, value) for label, value in entries]
        return "".join([*lines, self._count("eval_id", evaluation), self._count("metadata", 0)])

    def _count(self, title: str, count: int) -> str:
        return self._line(_APREPRO[title] if self.format == "aprepro" else title, count)

    def _line(self, label: str, value: object) -> str:
        if isinstance(value, Typed) and number(value.text) is not None:
            text = value.text
        elif isinstance(value, float):  # Dakota's 16 digits, or the 17 that some numbers need
            text = f"{value:.15e}" if float(f"{value:.15e}") == value else f"{value:.16e}"
        else:
            text = str(int(value) if isinstance(value, int) else value)
        if self.format == "standard":
            return f"{_MARGIN}{text:>{_WIDTH}} {label}\n"
        # Dakota pads the opening quote to the whole width, and the text follows it.
        padded = '"'.rjust(_WIDTH) + f'{text}"' if isinstance(value, str) else text.rjust(_WIDTH)
        return f"{_APREPRO_MARGIN}{{ {label:<15} = {padded} }}\n"

    def results_path(self, folder: Path) -> Path:
        """Return the results file in a run's folder, which tells its own tag."""
        if not self.file_tag:
            return locate_file(folder, self.results_file)
        parameters = folder / self.parameters_file
        for path in sorted(parameters.parent.glob("*.*")):
            if path.stem == parameters.name and path.suffix[1:].isdecimal():
                return locate_file(folder, self.results_file + path.suffix)
        return locate_file(folder, f"{self.results_file}.[0-9]*")  # the driver removed the other

    def results(self, folder: Path, outputs: Mapping[str, Output]) -> dict[str, Array]:
        """Read the results file, which is JSON if it starts as that does."""
        try:
            text = read_text(self.results_path(folder))
            read = _from_json if text.lstrip().startswith("{") else _from_standard
            values = read(text, _labels(outputs))
        except Unreadable as reason:
            raise Unreadable(f"{self.results_file}: {reason}") from None
        ends = np.cumsum([output.size for output in outputs.values()])
        return dict(zip(outputs, np.split(np.array(values), ends[:-1]), strict=False))


def _variables(name: str, value: Any) -> list[tuple[str, Any]]:
    """A vector becomes the variables NAME_1, NAME_2 and so on."""
    if isinstance(value, list):
        return [(f"{name}_{i}", element) for i, element in enumerate(value, 1)]
    return [(name, value)]


def _plain(value: object) -> object:
    """Dakota has no type for true and false."""
    return int(value) if isinstance(value, bool) else value


def _labels(outputs: Mapping[str, Output]) -> list[str]:
    return [
        f"{name}_{cell + 1}" if output.dims else name
        for name, output in outputs.items()
        for cell in range(output.size)
    ]


def _from_json(text: str, wanted: list[str]) -> list[float]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None
    if content.get("fail") in (True, "true"):  # Dakota's code reads the one, its manual the other
        raise Unreadable("the driver reported a failure")
    values, functions = [], content.get("functions")
    for label in wanted:
        if not isinstance(functions, dict) or label not in functions:
            raise Unreadable(f"it has no '{label}' under `functions`")
        if (value := number(str(functions[label]).strip())) is None:  # "NaN" comes as text
            raise Unreadable(f"'{label}' is not a number: {functions[label]!r:.40}")
        values.append(value)
    return values


def _from_standard(text: str, wanted: list[str]) -> list[float]:
    """Read by label if every output has its own there, or else in order."""
    if text.lstrip()[:4].lower() == "fail":
        raise Unreadable(f"the driver reported a failure: {text.strip().splitlines()[0]:.200}")
    values: list[float] = []
    labels: list[str] = []
    for word in re.split(r"(?<!\S)\[", text, maxsplit=1)[0].split():  # derivatives follow in [ ]
        if (value := number(word)) is not None:
            values.append(value)
            labels.append("")
        elif labels and not labels[-1] and not re.match(r"[*\d+.-]", word):
            labels[-1] = word
        else:
            raise Unreadable(f"'{word:.40}' is not a number")
    by_label = dict(zip(labels, values, strict=True))
    if by_label.keys() >= set(wanted):
        return [by_label[label] for label in wanted]
    if len(values) != len(wanted):
        raise Unreadable(f"it holds {len(values)} numbers, not {len(wanted)}")
    return values


def _expand(value: object) -> object:
    return {} if value is True else {"format": value} if isinstance(value, str) else value


DakotaSetting = Annotated[
    Dakota, BeforeValidator(_expand, json_schema_input_type=Dakota | Format | Literal[True])
]
