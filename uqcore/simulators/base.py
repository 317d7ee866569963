"""What the runner needs of a simulator."""

import errno
import os
from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from uqcore.arrays import Array
from uqcore.errors import SettingError
from uqcore.settings import Duration, Settings
from uqcore.simulators.crashes import CrashRule
from uqcore.simulators.outputs import Output
from uqcore.simulators.python import packages
from uqcore.status import Status
from uqcore.watching.watcher import LONGEST_IDLE

if TYPE_CHECKING:
    from uqcore.space import Space

Inputs = dict[str, float | int | str | bool | list[float]]
NO_RESULT = "no result"
"""The message of a run from elsewhere that has not been made yet."""
FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


class Interrupted(Exception):
    """The machine, not the solver, ended a run or kept it from starting, as a full disk does."""


class Killed(Interrupted):
    """A run was ended from outside. If that keeps happening, the run itself may be the cause."""


class Unavailable(Interrupted):
    """A server that makes the runs does not answer, and may do so again later."""


class DiskFull(Interrupted):
    """A run may have lacked room, which it might have with fewer runs beside it."""


class Edited(Interrupted):
    """A file of the simulator is no longer what the study started with."""

    def __str__(self) -> str:
        return f"the simulator's {self.args[0]} changed while the study was running"


@dataclass(frozen=True)
class Outcome:
    """How a run ended."""

    status: Status
    message: str = ""
    values: dict[str, Array] = field(default_factory=dict)
    """Every number or array that the run gave, declared as an output or not."""
    written: Inputs = field(default_factory=dict)
    """The inputs that reached the solver rounded, at the values that it saw."""
    exit_code: int | None = None
    started: Collection[str] = field(default=(), compare=False)
    """The words by which it was seen to start programs. They are not stored."""


@dataclass(frozen=True)
class Run:
    """One call of a simulator. `folder` is its own, and is made only by those who need it."""

    inputs: Inputs
    seed: int
    number: int
    folder: Path
    untraced: str = ""
    """The reason, if its processes must not be traced."""
    longest_idle: float = LONGEST_IDLE


def missing_extra(module: str, extra: str) -> str | None:
    return None if find_spec(module) else f"This simulator needs: pip install 'uqflow[{extra}]'"


class Simulator(Settings):
    """The settings that every kind of simulator has."""

    stochastic: bool = False
    """Whether the result is random. The function or template then also receives `seed`."""

    missing: list[float] | None = None
    """Values that mean "no result", such as `[-9999]`. By default, those of the usual codes that
    stand apart from an output's other values."""

    @abstractmethod
    def check(self, names: Collection[str], outputs: Mapping[str, Output]) -> None:
        """Raise `SettingError` if it cannot work with these inputs and outputs."""

    def cautions(self, names: Collection[str]) -> list[str]:
        """Return a sentence on each likely mistake that may yet be meant, and is not refused."""
        return []

    def tracked_files(self) -> list[Path]:
        """Return the files and folders whose edit changes it, with what its scripts import."""
        tracked = getattr(self, "_tracked", {}).values()
        return [path for file in tracked for path in (file.path, *file.imported)]

    def rehearse(self, space: "Space") -> None:
        """Raise `SettingError` if typical values of the inputs cannot be passed on."""

    def _check_keys(self, outputs: Mapping[str, Output], kind: str, allowed: set[str]) -> None:
        for name, output in outputs.items():
            if extra := sorted(set(output.source) - allowed):
                raise SettingError(
                    f"outputs.{name}.{extra[0]}", f"does not apply to a {kind} simulator"
                )


class Executable(Simulator):
    """A simulator that can make new runs."""

    fresh_process: ClassVar[bool] = False
    """Whether no process may make two runs."""
    watches_itself: ClassVar[bool] = False
    """Whether `execute` traces the programs that it starts. If not, the runner does."""
    times_itself: ClassVar[bool] = False
    """Whether `execute` enforces the timeout, as it alone knows when the work starts."""
    is_served: ClassVar[bool] = False
    """Whether a server makes the runs. It may be another solver at each start of the study."""

    timeout: Duration | None = None
    """A run that takes longer is ended, with every process that it started."""
    retries: int = Field(3, ge=0, le=100)
    """How often a run is started again after it was killed from outside."""
    outage: Duration = 3600.0
    """How long the study waits and tries again, once even a run that used to work fails."""
    success: CrashRule = Field(default_factory=CrashRule)
    """When a run counts as a success."""

    @abstractmethod
    def definition(self) -> dict[str, str]:
        """Return a digest of each part that decides a run's result, by the part's name."""

    @abstractmethod
    def execute(self, run: Run, outputs: Mapping[str, Output]) -> Outcome:
        """Make one run, or raise `Interrupted`. The caller isolates it and enforces the timeout."""

    def lacks(self) -> str | None:
        """Return a sentence on what this machine lacks to make any run."""
        return None

    def warm_up(self) -> None:
        """Do, once per runner process, the imports that every run needs."""

    def software(self, also: Collection[str]) -> dict[str, str]:
        """Return, by label, the version or hash of what it uses in this runner process.

        `also` has the labels of what earlier runs used, which may be loaded only by a run.
        """
        return packages.in_use(also)

    def run_variables(self) -> dict[str, str]:
        """Return the environment variables by which a run finds its programs."""
        return dict(os.environ)

    def reading(self, outputs: Mapping[str, Output]) -> str:
        """Return digests, between spaces, of the steps by which files become a run's outcome."""
        return ""

    def reread(self, run: Run, outputs: Mapping[str, Output], before: Outcome) -> Outcome | None:
        """Read a finished run's files again, or return None if they were not kept."""
        return before

    def may_be_cut(self, run: Run, outputs: Mapping[str, Output]) -> bool:
        """Say whether a full disk may have cut short a file that a good run was read from."""
        return False

    def tidy(self, run: Run, status: Status) -> None:
        """Remove what need not be kept of a run, once its record is safe."""

    def _arguments(self, names: Collection[str]) -> list[str]:
        """Return the names of all that a run is given."""
        if self.stochastic and "seed" in names:
            raise SettingError("inputs.seed", "a stochastic simulator is given its own `seed`")
        return [*names, "seed"] if self.stochastic else [*names]

    def _given(self, run: Run) -> Inputs:
        return run.inputs | {"seed": run.seed} if self.stochastic else run.inputs
