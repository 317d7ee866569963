"""What goes into a run's folder, and the script that starts the solver there."""

# os.path answers False, where pathlib raises, for text that cannot be a path.
# ruff: noqa: PTH111, PTH113

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

from jinja2 import TemplateError
from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from uqcore.errors import InputError, suggest
from uqcore.settings import File, Settings, digest, locate
from uqcore.simulators.base import Inputs, Run
from uqcore.simulators.command.dakota import DakotaSetting
from uqcore.simulators.command.programs import (
    LAST_ON_PATH,
    Word,
    local_code,
    own_programs,
    variables_of,
    which,
    words_of,
)
from uqcore.simulators.command.templates import (
    Renderer,
    check_template,
    literal_text,
    spell,
    variables,
)
from uqcore.simulators.outputs import Output, RunFile, Unreadable
from uqcore.simulators.tracking import Tracked, track

SCRIPT, EXIT_STATUS, INPUTS = "uqflow-run.sh", "uqflow-exit-status", "inputs.json"
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Deck(Settings):
    """The settings that decide what a solver is given."""

    command: Text | Annotated[list[Text | int | float], Field(min_length=1)]
    """A line for `sh`, or a list of words, run in the run's folder. It may hold `{{ input }}`.
    A script or program of the study's folder that it names is linked into the run's."""
    templates: dict[RunFile, File] = {}
    """The Jinja template of each file to write there. `inputs.json` is always written."""
    delimiters: tuple[Text, Text] = ("{{", "}}")
    """What surrounds an input. With `['<<', '>>']`, a statement is `<<% ... %>>`."""
    files: list[File] = []
    """Files and folders to copy there."""
    links: list[File] = []
    """Large files and folders to link there. The solver must not change them."""
    environment: dict[Variable, str | bool | int | float] = {}
    """Environment variables to set. They may hold `{{ input }}` and `$OTHER`."""
    track: list[Text] | None = None
    """Programs on PATH, and other files, whose change is a change of the simulator. By default,
    the programs that the command names, except interpreters and those in /bin or /usr/bin."""
    dakota: DakotaSetting | None = None
    """`standard` or `aprepro`, to call the command as a Dakota analysis driver."""

    _folder: Path = PrivateAttr()
    _order: list[str] = PrivateAttr()
    _texts: dict[str, str] = PrivateAttr()
    _words: list[Word] = PrivateAttr()
    _linked: dict[str, Path] = PrivateAttr()
    _tracked: dict[str, Tracked] = PrivateAttr()

    @model_validator(mode="after")
    def _take_stock(self, info: ValidationInfo) -> Self:
        """Read the templates and hash the rest, once, when the study is loaded."""
        if hasattr(self, "_tracked"):
            return self
        self._folder = locate(Path(), info)
        self._order = (info.context or {}).get("inputs", [])
        self._texts = {name: _template_text(path) for name, path in self.templates.items()}
        self._words = self._split_command()
        self._linked = {path.name: path for path in self.links}
        taken = [*self._written(), *(path.name for path in self.links), SCRIPT, "stdout", "stderr"]
        if twice := [name for name in taken if taken.count(name) > 1]:
            raise ValueError(f"two files in the run's folder would be called '{twice[0]}'")
        if inside := [name for name in self.templates if name.split("/")[0] in self._linked]:
            raise ValueError(f"'{inside[0]}' is in a linked folder: list that under `files`")
        for name in local_code(self._words, self._folder):
            if {name, name.split("/")[0]}.isdisjoint([*taken, ".."]):
                self._linked[name] = self._folder / name
        parts = [(f"file {path.name}", path) for path in self.files]
        parts += [(f"file {name}", path) for name, path in self._linked.items()]
        parts += [(f"program {path.name}", path) for path in self._programs()]
        self._tracked = track(parts, self._folder)
        return self

    def _written(self) -> list[str]:
        return [*self.templates, *(path.name for path in self.files)]

    def _split_command(self) -> list[Word]:
        try:
            if isinstance(self.command, str):
                return words_of(literal_text(self.command, self.delimiters))
            return words_of([literal_text(str(word), self.delimiters) for word in self.command])
        except (TemplateError, ValueError):  # `check` reports the first, and the shell the second
            return []

    def _variables(self) -> dict[str, str]:
        try:
            texts = {
                n: literal_text(spell(v), self.delimiters) for n, v in self.environment.items()
            }
        except TemplateError:  # which `check` reports
            texts = {}
        return variables_of(texts)

    def _programs(self) -> list[Path]:
        if self.track is None:
            words = [word for word in self._words if word.text not in self._written()]
            return own_programs(words, self._folder, self._variables())
        paths = []
        for name in self.track:
            local = self._folder / os.path.expanduser(name)
            if not (path := local if local.exists() else which(name, self._variables())):
                raise ValueError(f"track: '{name}' is neither a file nor a program on PATH")
            paths.append(path)
        return paths

    def _commands(self) -> list[str]:
        return [self.command] if isinstance(self.command, str) else list(map(spell, self.command))

    def definition(self) -> dict[str, str]:
        parts = {"the command": digest(self.command, self.dakota and self.dakota.model_dump())}
        if self.dakota:  # a driver may read its parameters by position
            parts["the list of inputs"] = digest(self._order)
        if self.environment:
            parts["the environment"] = digest(self.environment)
        parts |= {f"template {n}": digest(t, self.delimiters) for n, t in self._texts.items()}
        return parts | {label: file.digest() for label, file in self._tracked.items()}

    def _sources(self) -> list[tuple[str, str]]:
        """Return each text that is rendered, with its key in the study file."""
        sources = [("command", text) for text in self._commands()]
        sources += [(f"templates.{name}", text) for name, text in self._texts.items()]
        return sources + [(f"environment.{n}", spell(v)) for n, v in self.environment.items()]

    def unused(self, names: Collection[str]) -> list[str]:
        """Return the inputs that are only in `inputs.json`, if nothing seems to read that."""
        texts = [text for _, text in self._sources()]
        used = {name for text in texts for name in variables(text, self.delimiters)}
        if self.dakota or "input" in used or used.issuperset(names):
            return []
        files = (file.mentions(INPUTS) for file in self._tracked.values())
        is_read = any(INPUTS in text for text in texts) or any(files)
        return [] if is_read else [name for name in names if name not in used]

    def check_deck(self, names: Collection[str]) -> None:
        """Raise `InputError` for a template or a program that no run could use."""
        for key, text in self._sources():
            check_template(f"simulator.{key}", text, self.delimiters, [*names, "run", "input"])
        for word in self._words:
            path, name = self._folder / word.text, os.path.normpath(word.text)
            if name.startswith("../") and word.is_code(path):
                raise InputError(
                    f"simulator.command: it runs in a folder of its own, so it would not find "
                    f"'{name}'. List that under `links`, and call it ./{path.name}"
                )
            if word.is_program and name in self._linked and not os.access(path, os.X_OK):
                raise InputError(f"simulator.command: '{name}' is not executable. Use chmod +x.")
        first = next(iter(self._words), Word("", ""))
        here = {*self._linked, *self._written()}
        name = os.path.normpath(first.text)
        if (
            first.is_program
            and first.text[:2] == "./"
            and here.isdisjoint({name, name.split("/")[0]})
        ):
            beside = [path.name for path in self._folder.iterdir()]
            raise InputError(f"simulator.command: there is no '{name}'. {suggest(name, beside)}")

    def missing_program(self) -> str | None:
        """Return the command's first word, if it is a program that this machine does not have."""
        first = next(iter(self._words), None)
        if not first or not first.is_program or "PATH" in self.environment:
            return None
        here = {name.split("/")[0] for name in (*self._linked, *self._written())}
        if os.path.normpath(first.text).split("/")[0] in here or set(first.text) & set("=$`*(\n"):
            return None
        name = os.path.expanduser(first.text)
        shell = subprocess.run(["/bin/sh", "-c", 'command -v "$0"', name], capture_output=True)
        return first.text if shell.returncode and not which(name, self._variables()) else None

    def render(self, inputs: Inputs, number: int) -> tuple[dict[str, str], Inputs]:
        """Return the text of each file to write, and the inputs that they hold rounded."""
        renderer, texts, name = Renderer(inputs, number, self.delimiters), {}, ""
        try:
            for name, text in self._texts.items():
                texts[name] = renderer.render(text)
            name = "the command"
            texts[SCRIPT] = self._script(renderer)
        except Exception as error:  # a template's expressions can raise anything
            raise Unreadable(f"cannot write {name}: {error}") from None
        return texts, renderer.written()

    def write_deck(self, run: Run, inputs: Inputs, outputs: Mapping[str, Output]) -> Inputs:
        """Fill the run's empty folder, and return the inputs that were written rounded."""
        texts, written = self.render(inputs, run.number)
        if self.dakota:
            ordered = {name: inputs[name] for name in self._order} | inputs | written
            parameters = self.dakota.parameters(ordered, outputs, run.number)
            texts[self.dakota.parameters_file] = parameters
        if INPUTS not in (*self._written(), *self._linked):
            texts[INPUTS] = json.dumps(inputs | written) + "\n"
        self._place(run.folder, texts)
        return written

    def _place(self, folder: Path, texts: Mapping[str, str]) -> None:
        for path in self.files:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)  # a copy may be read-only
            (folder / name).write_bytes(text.encode(errors="surrogateescape"))
        programs = {os.path.normpath(word.text) for word in self._words if word.is_program}
        for name in programs & {*self._written()} | {SCRIPT}:
            (folder / name).chmod((folder / name).stat().st_mode | 0o111)
        for name, path in self._linked.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(path)

    def make_portable(self, folder: Path) -> None:
        """Replace the links to the command's own scripts by copies, with their modules."""
        for name, path in self._linked.items():
            if path in self.links:
                continue
            (folder / name).unlink()
            (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / name)
            beside = path.resolve().parent
            for module in (module.resolve() for module in self._tracked[f"file {name}"].imported):
                if module.is_relative_to(beside):
                    copy = (folder / name).parent / module.relative_to(beside)
                    if not copy.exists():
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy(module, copy)

    def _script(self, renderer: Renderer) -> str:
        """Return the script that makes a run, here or wherever its folder is taken."""
        exports = [f"export {n}={renderer.word(spell(v))}" for n, v in self.environment.items()]
        if isinstance(self.command, str):
            line = renderer.shell(self.command.strip())
        else:
            line = shlex.join(map(renderer.render, self._commands()))
        if self.dakota:
            exports += [f"export {n}={shlex.quote(v)}" for n, v in self.dakota.environment.items()]
            line += " " + shlex.join(self.dakota.environment.values())
        return "\n".join(
            [
                "#!/bin/sh",
                'cd "$(dirname "$0")" || exit 126',
                "exec </dev/null >stdout 2>stderr",
                *(f"{name}={shlex.quote(value)}" for name, value in renderer.held.items()),
                *exports,
                f'export PATH="$PWD:$PATH":{shlex.quote(LAST_ON_PATH)}',
                f"rm -f {EXIT_STATUS}",
                f"(\n{line}\n)",
                f'status=$?; echo "$status" >{EXIT_STATUS}; exit "$status"\n',
            ]
        )

    def check_written(self, folder: Path, name: str) -> None:
        """Refuse an old result that came along in a copied folder, and was not written again."""
        top, _, rest = name.partition("/")
        originals = [path / rest for path in self.files if rest and path.name == top]
        with suppress(OSError):
            if any(p.stat().st_mtime_ns == (folder / name).stat().st_mtime_ns for p in originals):
                raise Unreadable(f"the solver did not write {name}: it is the study's own copy")

    def left_behind(self, folder: Path) -> str:
        """Point out a file that the command names, and that only the study's folder has."""
        for name in (word.text for word in self._words):
            if os.path.isfile(self._folder / name) and not (folder / name).exists():
                return f"'{name}' is not in the run's folder. If it is read, list it under `files`."
        return ""


def _template_text(path: Path) -> str:
    if not path.is_file():
        raise ValueError(f"the template '{path.name}' is a folder")
    return path.read_bytes().decode("utf-8-sig", errors="surrogateescape")
