"""Write the reference pages and the JSON Schema from the code: `make reference`."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from uqcore.spec.schema import study_model
from uqflow.cli import app

Schema = dict[str, Any]
HERE = Path(__file__).parent

STUDY_FILE = """\
# The study file

A study is one YAML file. Paths are relative to it, and an unknown or repeated key is an error.
A duration is a number of seconds, or text such as `90s`, `1h 30m` or `1-12:00:00`.

A deterministic study runs `design`, `validation`, `emulator`, `uncertainty` and `sensitivity`
unless one is set to `false`, and `observations` adds `calibration`. Other stages are asked for
by name, with `{}` for their defaults. A stochastic study runs only the stages that it names and
those that they need.

Inputs, outputs and coordinates share one set of names, and outputs that name the same coordinate
have the same grid. `run`, `run_*`, `input`, `chain` and `draw` are reserved.

For completion and checks in an editor, save the [JSON Schema](study.schema.json) beside the study
(`uqflow schema > study.schema.json`) and start the file with
`# yaml-language-server: $schema=study.schema.json`.
"""

COMMANDS = """\
# Commands

| exit status | meaning |
|---|---|
| 0 | finished |
| 1 | could not finish; finished runs are kept |
| 2 | a mistake in the study file, a table or the command line |
| 3 | with `--strict`: finished, with any doubt but a suspect emulator |

`predict` prints the points, then `OUT_mean`, `OUT_sd`, `OUT_low` and `OUT_high` (95%) for each
output. Rows follow the points' order. An array gives one row per element within each point, with
its coordinates. In a `density` study, a column `OUT` among the points adds `OUT_logpdf`. Points
outside the design, and doubts about the result, are reported on standard error.
"""


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _objects(node: Schema, definitions: Schema) -> Iterator[tuple[str, Schema]]:
    """Yield the sections that a value can be or hold, each with the path that leads to it."""
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    if "properties" in node:
        yield "", node
    for option in (*node.get("anyOf", ()), *node.get("oneOf", ()), node.get("items")):
        yield from _objects(option, definitions) if option else ()
    if isinstance(values := node.get("additionalProperties"), dict):
        yield from ((f".NAME{path}", found) for path, found in _objects(values, definitions))


def _rows(section: Schema, definitions: Schema, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield each key with its default and its meaning."""
    for key, field in section["properties"].items():
        default = field.get("default")
        shown = "" if default in (None, [], {}, "") else f"`{json.dumps(default)}`".replace('"', "")
        shown = "required" if key in section.get("required", ()) else shown
        yield prefix + key, shown, _cell(field.get("description", ""))
        for path, inner in _objects(field, definitions):
            yield from _rows(inner, definitions, f"{prefix}{key}{path}.")


def _table(rows: Iterable[tuple[str, str, str]]) -> list[str]:
    """A key of several kinds of section has a row for each of its meanings."""
    distinct = list(dict.fromkeys(rows))
    keys = [key for key, *_ in distinct]
    distinct.sort(key=lambda row: keys.index(row[0]))
    lines = [f"| `{key}` | {default} | {meaning} |" for key, default, meaning in distinct]
    return ["| key | default | meaning |", "|---|---|---|", *lines]


def study_file_page(schema: Schema) -> str:
    definitions = schema["$defs"]
    sections = {key: list(_objects(f, definitions)) for key, f in schema["properties"].items()}
    plain = {key: schema["properties"][key] for key, found in sections.items() if not found}
    lines = [STUDY_FILE, *_table(_rows({"properties": plain}, definitions))]
    for key, found in sections.items():
        rows = [
            row
            for path, section in found
            for row in _rows(section, definitions, f"{path}.".lstrip("."))
        ]
        if found:
            lines += ["", f"## `{key}`", "", schema["properties"][key]["description"]]
            lines += ["", *_table(rows)] if rows else []
    return "\n".join(lines) + "\n"


def commands_page() -> str:
    lines = [COMMANDS.rstrip()]
    for name, command in get_command(app).commands.items():
        options = [p for p in command.params if p.param_type_name == "option"]
        words = [p.metavar for p in command.params if p not in options]
        lines += ["", f"## `{' '.join(['uqflow', name, *words])}`", "", _cell(command.help)]
        if options:
            lines += ["", "| option | meaning |", "|---|---|"]
            lines += [f"| `{p.opts[0]}` | {_cell(p.help)} |" for p in options]
    return "\n".join(lines) + "\n"


def pages() -> dict[str, str]:
    schema = study_model().model_json_schema()
    return {
        "study-file.md": study_file_page(schema),
        "commands.md": commands_page(),
        "study.schema.json": json.dumps(schema, indent=1) + "\n",
    }


if __name__ == "__main__":
    for file, text in pages().items():
        (HERE / file).write_text(text)
