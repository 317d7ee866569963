"""Starting a run's script under its watcher, here or wherever its folder is exported to."""

import io
import json
import os
import pickle
import zipapp
from functools import cache
from pathlib import Path

from uqcore import watching
from uqcore.simulators.base import Killed, Run
from uqcore.watching.endings import Judge
from uqcore.watching.notes import EXIT_STATUS, NOTES, WATCHED
from uqcore.watching.watcher import NAMES, Watcher

_ARCHIVE = "uqflow-watch.pyz"
_CAN_WATCH = "import ctypes, sys; sys.exit(sys.version_info < (3, 9))"
PROLOGUE = f"""\
uqflow_mode=$1; set --
if [ "$uqflow_mode" != {WATCHED} ] && [ -f {_ARCHIVE} ] && python3 -I -c '{_CAN_WATCH}' 2>/dev/null
then exec python3 -I {_ARCHIVE}; fi
rm -f {EXIT_STATUS} {NOTES}"""
EPILOGUE = f"""\
status=$?; [ "$uqflow_mode" = {WATCHED} ] || echo "$status" >{EXIT_STATUS}; exit "$status"
"""


def run_script(run: Run, judge: Judge) -> tuple[int, set[str]]:
    """Return the exit code of the run's script and the programs that it started, once all end."""
    ours, theirs = os.pipe()
    if not (pid := os.fork()):
        try:
            answer: tuple[int, set[str]] | Exception
            try:
                watcher = Watcher(run.folder, judge, run.longest_idle)
                answer = watcher.run(run.untraced), watcher.started
            except Exception as error:
                answer = error
            os.write(theirs, pickle.dumps(answer))
        finally:
            os._exit(0)
    os.close(theirs)
    with os.fdopen(ours, "rb") as pipe:
        said = pipe.read()
    os.waitpid(pid, 0)
    if not said:
        raise Killed("the run's watcher was killed")
    if isinstance(answer := pickle.loads(said), Exception):
        raise answer
    return answer


def export_watcher(folder: Path, judge: Judge) -> None:
    (folder / _ARCHIVE).write_bytes(_archive())
    names = {name: sorted(values) for name, values in vars(judge).items()}
    (folder / NAMES).write_text(json.dumps(names))


@cache
def _archive() -> bytes:
    package, archive = Path(watching.__file__).parent, io.BytesIO()
    zipapp.create_archive(
        package.parent,
        archive,
        main=f"{package.name}.watcher:exported",
        filter=lambda path: path.parts[0] == package.name and path.suffix == ".py",
        compressed=True,
    )
    return archive.getvalue()
