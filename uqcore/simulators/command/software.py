"""The programs that a command would start on this machine, and its Python scripts' packages."""

import re
import subprocess
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from uqcore.simulators.command.shell.programs import which
from uqcore.simulators.python.packages import Installed, imported_by
from uqcore.simulators.tracking import Tracked

PROGRAM = "program "
_PYTHON = re.compile(r"python[\d.]*")
_LONGEST_START = 60.0  # seconds for an interpreter, on a slow file system


def found_software(
    programs: Sequence[Path],
    files: Iterable[Path],
    variables: Mapping[str, str],
    also: Collection[str],
) -> dict[str, str]:
    """Return the hash of each program, and the versions of what the scripts in `files` import."""
    found = {PROGRAM + path.name: Tracked(path).original for path in programs}
    scripts = [path for path in files if path.suffix == ".py" and path.is_file()]
    named = (path for path in programs if _PYTHON.fullmatch(path.name))
    if scripts and (python := next(named, None) or which("python3", variables)):
        if (packages := _installed_for(python, tuple(variables.items()))).is_outdated():
            packages = Installed(packages.places)
        modules = {name for script in scripts for name in imported_by(script.read_bytes())}
        found |= packages.versions({*packages.with_required(packages.providing(modules)), *also})
    return found


@cache
def _installed_for(python: Path, variables: tuple[tuple[str, str], ...]) -> Installed:
    """Ask the interpreter, which need not be uqflow's."""
    command = [str(python), "-c", "import sys; print('\\n'.join(sys.path[1:]))"]
    try:
        said = subprocess.check_output(
            command, env=dict(variables), text=True, timeout=_LONGEST_START
        )
    except (OSError, subprocess.SubprocessError):  # each run meets the error again, and records it
        said = ""
    return Installed(said.splitlines())
