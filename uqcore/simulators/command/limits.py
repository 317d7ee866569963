"""Trying the templates in a process of limited time and memory, before the study renders them.

Jinja's sandbox bounds neither: loops nest, text is repeated or padded, and macros call themselves.
"""

import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from uqcore.errors import SettingError
from uqcore.simulators.base import Inputs
from uqcore.simulators.command.templates import Delimiters, Renderer, is_plain

# For one text in one run. A loop over a million nodes of a mesh needs under half of each.
SECONDS, BYTES = 10.0, 10**9
_LONGEST_CODE = 10**7  # letters of a command or a variable: no program could be given so many
_TOO_LARGE = 3  # an exit status


def refuse_runaways(
    sources: Sequence[tuple[str, str]], runs: Sequence[Inputs], delimiters: Delimiters
) -> None:
    """Raise `SettingError` for a text, given with its key, that passes a limit in any run."""
    if tried := [(key, text) for key, text in sources if not is_plain(text, delimiters)]:
        _try(pickle.dumps((tried, runs, delimiters, SECONDS)))


@lru_cache(maxsize=8)  # a command loads its study several times
def _try(job: bytes) -> None:
    ended = subprocess.run([sys.executable, "-P", "-m", __name__], input=job, capture_output=True)
    needs = {-signal.SIGPROF: f"takes more than {SECONDS:g} s", _TOO_LARGE: "takes too much memory"}
    if ended.returncode in needs:
        raise SettingError(
            f"simulator.{ended.stdout.decode().splitlines()[-1]}",
            f"writing it for one run {needs[ended.returncode]}. Look for a huge loop, repetition "
            "or width in it, or let a script write so large a file.",
        )


def _render_all() -> None:
    """Name each text before it is rendered, so that the last name is of the one at fault."""
    sources, runs, delimiters, seconds = pickle.load(sys.stdin.buffer)
    with suppress(OSError, ValueError):  # there is no /proc, or there is a lower limit already
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + BYTES, used + BYTES))
    for inputs in runs:
        renderer = Renderer(inputs, 1, delimiters)
        for key, text in sources:
            sys.stdout.buffer.write(f"{key}\n".encode())
            sys.stdout.flush()
            signal.setitimer(signal.ITIMER_PROF, seconds)  # of CPU, so that load does not matter
            try:
                size = len(renderer.render(text))
            except MemoryError:
                sys.exit(_TOO_LARGE)
            except Exception:  # the study's own rendering meets this too, and explains it
                return
            if size > _LONGEST_CODE and not key.startswith("templates."):
                sys.exit(_TOO_LARGE)


if __name__ == "__main__":
    _render_all()
