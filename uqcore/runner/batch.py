"""What a runner is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from uqcore.simulators.base import Executable
from uqcore.simulators.outputs import Output
from uqcore.store.folder import StudyFolder
from uqcore.store.records import Point
from uqcore.watching import watcher


@dataclass(frozen=True)
class Setup:
    """What all the runs of a study share."""

    simulator: Executable
    outputs: Mapping[str, Output]
    folder: StudyFolder
    directory: Path
    """The study file's folder, which is the working directory."""
    definition: Mapping[str, str]
    version: str
    reading: str
    environment: Mapping[str, str] = field(default_factory=dict)
    alone: bool = False
    """Whether runs are now made one at a time, because the disk was short of room."""
    longest_idle: float = field(default_factory=lambda: watcher.LONGEST_IDLE)


class Order(NamedTuple):
    point: Point
    number: int
    revision: int
    is_check: bool = False
    """Whether it repeats a recorded run, to test the solver."""


@dataclass(frozen=True)
class Batch:
    """Runs to make one after another: a single one, unless they are cheap."""

    setup: Setup
    orders: Sequence[Order]
    turn: str
    journal: Path
    patience: int
    """After this many failures in a row the rest go back, as there may be an outage."""
