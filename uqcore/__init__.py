"""Studies, emulators and analyses, with no Prefect and no Dask."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uqcore.emulators.fit import fit_emulator
    from uqcore.stages.summary import Summary
    from uqcore.study.results import Results, open_study
    from uqcore.study.running import run
    from uqcore.study.study import Study, load_study

__version__ = "0.1.0"
__all__ = ["Results", "Study", "Summary", "fit_emulator", "load_study", "open_study", "run"]

_HOMES = {
    "Results": "uqcore.study.results",
    "Study": "uqcore.study.study",
    "Summary": "uqcore.stages.summary",
    "fit_emulator": "uqcore.emulators.fit",
    "load_study": "uqcore.study.study",
    "open_study": "uqcore.study.results",
    "run": "uqcore.study.running",
}


def __getattr__(name: str) -> object:
    # SciPy and xarray take seconds to import, which quick commands and runners must not pay.
    if name not in _HOMES:
        raise AttributeError(f"module 'uqcore' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
