"""The files by which Dakota talks to an analysis driver: parameters in, results out."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from uqcore.arrays import Array
from uqcore.settings import Settings
from uqcore.simulators.base import Inputs
from uqcore.simulators.command.parsers import locate_file, read_text
from uqcore.simulators.numerals import number
from uqcore.simulators.outputs import Output, RunFile, Unreadable
from uqcore.simulators.spelling import Typed

Format = Literal["standard", "aprepro"]

_MARGIN = " " * 20  # before each APREPRO line, which drivers cut by position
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
    """The form of the parameters file. `dakota: aprepro` is short for this setting."""
    parameters_file: RunFile = "params.in"
    """Its name in the run's folder."""
    results_file: RunFile = "results.out"
    """The file in which the driver writes the outputs, in the order of the study file."""
    analysis_components: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = []
    """Words to pass on to the driver."""
    order: list[str] | None = None
    """Every input, in the order of the parameters file. By default, that of `inputs`."""

    @property
    def environment(self) -> dict[str, str]:
        return {
            "DAKOTA_PARAMETERS_FILE": self.parameters_file,
            "DAKOTA_RESULTS_FILE": self.results_file,
        }

    def parameters(self, inputs: Inputs, outputs: Mapping[str, Output], evaluation: int) -> str:
        """Return the parameters file, which asks for every output's value and no derivative."""
        inputs = dict(pair for item in inputs.items() for pair in _variables(*item))
        reals = [(i, name) for i, name in enumerate(inputs, 1) if isinstance(inputs[name], float)]
        blocks: dict[str, list[tuple[str, object]]] = {
            "variables": list(inputs.items()),
            "functions": [(f"ASV_{i}:{name}", 1) for i, name in enumerate(_labels(outputs), 1)],
            "derivative_variables": [(f"DVV_{k}:{n}", i) for k, (i, n) in enumerate(reals, 1)],
            "analysis_components": [
                (f"AC_{i}:driver", word) for i, word in enumerate(self.analysis_components, 1)
            ],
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
            return f"{text:>22} {label}\n"
        quoted = f'"{text}"' if isinstance(value, str) else text
        return f"{_MARGIN}{{ {label:<15} = {quoted:>22} }}\n"

    def results(self, folder: Path, outputs: Mapping[str, Output]) -> dict[str, Array]:
        """Read the results file: by label if every output has its own there, or else in order."""
        try:
            values, labels = _entries(read_text(locate_file(folder, self.results_file)))
            wanted = _labels(outputs)
            by_label = dict(zip(labels, values, strict=True))
            if by_label.keys() >= set(wanted):
                values = [by_label[label] for label in wanted]
            elif len(values) != len(wanted):
                raise Unreadable(f"it holds {len(values)} numbers, not {len(wanted)}")
        except Unreadable as reason:
            raise Unreadable(f"{self.results_file}: {reason}") from None
        ends = np.cumsum([output.size for output in outputs.values()])
        return dict(zip(outputs, np.split(np.array(values), ends[:-1]), strict=False))


def _variables(name: str, value: Any) -> list[tuple[str, Any]]:
    """A vector becomes the variables NAME_1, NAME_2 and so on."""
    if isinstance(value, list):
        return [(f"{name}_{i}", element) for i, element in enumerate(value, 1)]
    return [(name, value)]


def _labels(outputs: Mapping[str, Output]) -> list[str]:
    return [
        f"{name}_{cell + 1}" if output.dims else name
        for name, output in outputs.items()
        for cell in range(output.size)
    ]


def _entries(text: str) -> tuple[list[float], list[str]]:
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
    return values, labels


def _expand(value: object) -> object:
    return {} if value is True else {"format": value} if isinstance(value, str) else value


DakotaSetting = Annotated[
    Dakota, BeforeValidator(_expand, json_schema_input_type=Dakota | Format | Literal[True])
]
