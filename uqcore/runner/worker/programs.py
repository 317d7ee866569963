"""The programs that runs were seen to start, as parts of their environment."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from uqcore.runner.batch import Setup
from uqcore.simulators.command.shell.programs import Word, is_of_system, started_programs, which
from uqcore.simulators.command.software import PROGRAM
from uqcore.simulators.tracking import Tracked
from uqcore.watching.programs import PROBES, SHELL

_ABSENT = "absent"


def labels_of(words: Iterable[str], setup: Setup, known: Collection[str], began: float) -> set[str]:
    """Label what a run started, by its name if that finds it and else by its path.

    Left out are the system's tools, the study's own files, and what the run itself made.
    """
    variables, labels = setup.simulator.run_variables(), set()
    for word in words:
        if PROGRAM + Path(word).name in known or PROGRAM + word in known:
            continue
        with suppress(OSError):  # it has gone
            for path in started_programs([Word(word, "")], setup.directory, variables):
                is_tool = is_of_system(path) and (path.name in PROBES or SHELL.fullmatch(path.name))
                if is_tool or path.stat().st_ctime > began:
                    continue
                if which(path.name, variables) == path:
                    labels.add(PROGRAM + path.name)
                elif not any(map(path.is_relative_to, (setup.directory, setup.folder.path))):
                    labels.add(PROGRAM + str(path))
    return labels


def programs_here(labels: Iterable[str], setup: Setup) -> dict[str, str]:
    """Return the hash of each program among these labels, as this worker finds it."""
    found = {}
    for label in (label for label in labels if label.startswith(PROGRAM)):
        name = label.removeprefix(PROGRAM)
        path = Path(name) if "/" in name else which(name, setup.simulator.run_variables())
        found[label] = _ABSENT
        with suppress(OSError):  # a program may be run but not read
            found[label] = (path and Tracked(path).original) or _ABSENT
    return found
