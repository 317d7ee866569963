"""The scripts and programs that a command names, which are part of the simulator."""

# os.path answers False, where pathlib raises, for text that cannot be a path.
# ruff: noqa: PTH111, PTH113

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

from uqcore.simulators.command.shell.syntax import commands, parse, text_of
from uqcore.simulators.python.dependencies import find_module
from uqcore.watching.programs import INTERPRETER, UTILITIES

LAST_ON_PATH = str(Path(sys.executable).parent)
"""With this, `python` is found even if uqflow's environment was not activated."""
_SCRIPTS = {".py", ".sh", ".bash", ".r", ".jl", ".m", ".pl", ".rb", ".js", ".jar", ".tcl", ".lua"}
_LAUNCHERS = re.compile(rf"{INTERPRETER.pattern}|env|uv|conda|micromamba|mpirun|mpiexec|srun")
_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_WRAPPERS = {"time", "timeout", "nice", "nohup", "setsid", "stdbuf", "taskset", "xargs", "flock"}
_LARGEST_SCRIPT = 1_000_000
_BEFORE_A_PROGRAM = {"", ";", "&&", "||", "|", "&", "(", "\n", "exec", "time", "then", "do"}


@dataclass(frozen=True)
class Word:
    """A word of a command that is the same in every run, and the word before it."""

    text: str
    before: str

    @property
    def is_program(self) -> bool:
        return self.before in _BEFORE_A_PROGRAM

    def is_code(self, path: Path) -> bool:
        """Say whether this file, which the word names, is surely read and not written."""
        given = self.is_program or self.before in ("<", ".", "source")
        script = path.suffix.lower() in _SCRIPTS or _LAUNCHERS.fullmatch(self.before)
        return os.path.isfile(path) and bool(given or script or _is_executable(path))


def _is_executable(path: Path) -> bool:
    """Go by content too, as some file systems mark every file as executable."""
    if not os.access(path, os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe"))


def words_of(command: str | list[str]) -> list[Word]:
    """Split a command, in which zero bytes stand for inputs, leaving out where output goes."""
    if isinstance(command, str):
        lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars="();<>|&\n")
        lexer.whitespace, lexer.whitespace_split = " \t\r", True
        command = list(lexer)
    pairs = zip(command, ["", *command], strict=False)
    return [Word(text, last) for text, last in pairs if "\0" not in text and ">" not in last]


def local_code(words: list[Word], folder: Path) -> list[str]:
    """Return the relative paths of what the command runs from the study's folder."""
    names = {word.text for word in words if word.is_code(folder / word.text)}
    for top in (word.text.partition(".")[0] for word in words if word.before == "-m"):
        names |= {
            name
            for name in (f"{top}.py", top)
            if find_module(top, [folder]) and (folder / name).exists()
        }
    return sorted({os.path.normpath(name) for name in names if not Path(name).is_absolute()})


def own_programs(words: list[Word], folder: Path, variables: Mapping[str, str]) -> list[Path]:
    """Return the programs that the command finds elsewhere, but for launchers and utilities."""
    found = started_programs(words, folder, variables)
    return [program for program in found if not _LAUNCHERS.fullmatch(program.name)]


def started_programs(words: list[Word], folder: Path, variables: Mapping[str, str]) -> list[Path]:
    """Return the programs that the command finds elsewhere, but for the system's utilities."""
    found = []
    for word in words:
        text = Template(word.text).safe_substitute(variables)
        path = Path(os.path.expanduser(text))
        if path.is_absolute():
            place = path if word.is_code(path) else None
        else:
            place = None if "/" in text or os.path.isfile(folder / path) else which(text, variables)
        if place and not (is_of_system(place) and place.name in UTILITIES | _WRAPPERS):
            found.append(place)
    return found


def is_of_system(program: Path) -> bool:
    return str(program.parent) in _SYSTEM


def called_by(script: Path) -> list[Word]:
    """Return the programs that a file names, if it is a shell script."""
    if not script.is_file() or script.stat().st_size > _LARGEST_SCRIPT:
        return []
    code = script.read_text(errors="replace")
    if script.suffix not in (".sh", ".bash") and not re.match(r"#!.*\b(ba|da|k|z)?sh\b", code):
        return []
    words = []
    for command in commands(parse(code)):
        parts = (n for n in command.named_children if n.type != "variable_assignment")
        name, *rest = [text_of(node).strip("'\"") for node in parts] or [""]
        starts_another = name in {*_WRAPPERS, "exec"} or _LAUNCHERS.fullmatch(Path(name).name)
        words += [Word(text, "") for text in ([name, *rest] if starts_another else [name])]
    return [word for word in words if word.text and "\0" not in word.text]


def variables_of(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a run's shell will have, as far as they are the same in each."""
    variables = {name: value for name, value in os.environ.items() if name != "PWD"}
    for name, value in environment.items():
        variables[name] = Template(value).safe_substitute(variables).replace("\0", "$")
    return variables


def which(program: str, variables: Mapping[str, str]) -> Path | None:
    places = [*filter(os.path.isabs, variables.get("PATH", "").split(os.pathsep)), LAST_ON_PATH]
    found = shutil.which(program, path=os.pathsep.join(places))
    return Path(found).absolute() if found else None
