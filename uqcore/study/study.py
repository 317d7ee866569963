"""A study: what it says, and where its runs and results are."""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import xarray as xr

from uqcore.errors import InputError
from uqcore.inputs import Value
from uqcore.report.sections import Section
from uqcore.runner.lanes import Lane, Lanes
from uqcore.settings import digest, file_digest
from uqcore.simulators.base import Executable, Inputs, Outcome
from uqcore.simulators.python.simulator import PythonSimulator
from uqcore.simulators.tables.simulator import TableSimulator, read_runs
from uqcore.simulators.values.accounts import Account
from uqcore.spec.cluster import Cluster, available_cores, available_memory
from uqcore.spec.inputs.positions import PositionFile
from uqcore.spec.keywords import Keywords
from uqcore.spec.loading import read_study
from uqcore.spec.source import Source, study_file
from uqcore.status import Status
from uqcore.store.runs.ledger import Ledger
from uqcore.store.versions import data_files, definitions, environments
from uqcore.study.board import Board
from uqcore.study.late_outputs import find_late
from uqcore.study.migration import narrow_definition


def name_of(path: Path) -> str:
    """Return a study's name: that of its file, or of its folder if the file is `study.yaml`."""
    return path.parent.resolve().name if path.stem == "study" else path.stem


class Study:
    """A checked study. The keywords are the study file's sections; `load_study` reads a file.

    An input may also be a frozen `scipy.stats` distribution, `simulator` any function, and
    `outputs` a list of names. Paths are relative to the working directory.
    """

    def __init__(self, source: Source | None = None, /, **sections: Any) -> None:
        if not isinstance(source, Source | None):
            raise TypeError("Study takes keywords. Read a study file with `uqcore.load_study`.")
        self.source = source = source or Keywords(sections, Path.cwd())
        self.settings, self.problem = read_study(source)
        self.simulator, self.directory = self.settings.simulator, source.directory
        self.path = source.path.parent.resolve() / source.path.name
        self.name = name_of(self.path)
        self.folder = source.folder
        self.shelf = self.folder
        """Where results and the report go: the study folder, unless Datasets were edited."""
        self.start = datetime.now(UTC).isoformat()
        """When it was loaded."""
        self.board = Board(self.folder)
        self.retry: set[str] = set()
        """The keys of failed runs to make again."""
        self.opened: dict[str, xr.DataTree] = {}
        self.drawn: dict[tuple[str, str], Section] = {}
        self._ledger: Ledger | None = None
        self._late: dict[str, list[str]] = {}
        self._moves: list[tuple[str | None, int | None, bool]] = []
        self.others: dict[Path, Study] = {}
        """The studies that its stages name in `Stage.other_studies`."""
        self.is_other = isinstance(source, _Named)
        """Whether it is one of another study's `others`."""
        if not self.is_other:
            self._load_others()

    def _load_others(self) -> None:
        for stage in self.problem.stages.values():
            for path in stage.other_studies():
                self.others[path] = other = Study(_Named(path))
                other.board = self.board
                if stage.name not in other.problem.stages:
                    raise InputError(
                        f"{path}: {self.source.path} needs it to have the section `{stage.name}`."
                    )
        folders = [each.folder.path for each in self.family]
        if shared := [folder for folder in folders if folders.count(folder) > 1]:
            raise InputError(
                f"{self.source.path}: two of the studies that it runs have one folder, {shared[0]}."
            )

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    @property
    def family(self) -> list["Study"]:
        """This study, and the others whose runs it reads."""
        return [self, *self.others.values()]

    def again(self) -> "Study":
        """Return this study with its files, and the values its functions use, as they are now."""
        fresh = Study(self.source.again())
        for move in self._moves:
            fresh.move(*move)
        return fresh

    def on_shelf(self, name: str) -> "Study":
        """Return this study with the results of one set of edited Datasets in place of its own."""
        view = copy(self)
        view.shelf, view.opened = self.folder.beside(name), {}
        return view

    def as_of_now(self, without: Collection[str] = ()) -> "Study":
        """Return this study with records that stay as they are, less some, for another thread."""
        view = copy(self)
        view._ledger = ledger = copy(self.ledger)
        ledger.records = {key: each for key, each in ledger.records.items() if key not in without}
        return view

    def _needs(self) -> dict[Value | None, tuple[Cluster, float | None]]:
        """Return the cluster and the timeout of each level, if any has needs of its own."""
        cluster, timeout = self.settings.cluster, getattr(self.simulator, "timeout", None)
        fidelity = self.problem.space.fidelity
        given = self.settings.inputs[fidelity.name].fidelity if fidelity else None
        levels = given.items() if isinstance(given, dict) else ()
        if not any(own.cores or own.memory or own.timeout for _, own in levels):
            return {None: (cluster, timeout)}
        return {
            level: (cluster.sized(own.cores, own.memory), own.timeout or timeout)
            for level, own in levels
        }

    @property
    def lanes(self) -> Lanes:
        """What its runs need, and what they may use of this machine if they differ in that."""
        lanes = [
            Lane(level, cluster.cores, cluster.memory, timeout, cluster.environment)
            for level, (cluster, timeout) in reversed(self._needs().items())
        ]
        cluster, fidelity = self.settings.cluster, self.problem.space.fidelity
        if not (fidelity and lanes[1:]):
            return Lanes(lanes)
        if cluster.kind != "local":
            return Lanes(lanes, fidelity.name)
        asked = cluster.workers or 0  # usual runs, which may be more than the machine holds
        cores = max(available_cores(), asked * cluster.cores)
        memory = max(available_memory(), asked * (cluster.memory or 0))
        return Lanes(lanes, fidelity.name, cores, memory)

    @property
    def slots(self) -> int | None:
        """The most runs at once, which are the smallest, or None if only the scheduler knows."""
        return max(cluster.slots or 0 for cluster, _ in self._needs().values()) or None

    def move(
        self, cluster: str | None = None, workers: int | None = None, hurry: bool = False
    ) -> None:
        """Make runs otherwise than the file says, as `--cluster`, `--workers` and `--hurry` do."""
        if hurry:
            self.problem = replace(self.problem, hurry=True)
        moved = self.settings.cluster.overridden(cluster, workers)
        self.settings = self.settings.model_copy(update={"cluster": moved})
        self._moves.append((cluster, workers, hurry))
        for other in self.others.values():
            other.move(cluster, workers, hurry)

    @cached_property
    def definition(self) -> dict[str, str]:
        """A digest of each part of the simulator, by the part's name."""
        if not isinstance(self.simulator, Executable):
            return {"table": ""}
        parts = self.simulator.definition() | environments.present_part(self.folder)
        if isinstance(self.simulator, PythonSimulator):
            untracked = self.simulator.untracked
            return data_files.with_data(self.folder, parts, self.directory, untracked)
        return parts

    def turn_to(self, solver: str | None = None) -> None:
        """Become the study of the solver in a named environment, or in the present one."""
        if solver is not None:
            environments.make_present(self.folder, solver)
        for derived in ("definition", "version"):
            vars(self).pop(derived, None)

    @cached_property
    def cautions(self) -> list[str]:
        """What is probably a mistake in the study file, but may be meant."""
        return self.simulator.cautions(list(self.settings.inputs))

    @cached_property
    def tabled(self) -> tuple[list[tuple[Inputs, int | None, Outcome]], list[Account]]:
        """The runs of a table simulator, and how they were read."""
        if not isinstance(self.simulator, TableSimulator):
            return [], []
        files = self.simulator.source
        rows = read_runs(files, self.problem.space, self.problem.simulated)
        made = sum(outcome.status == Status.OK for _, _, outcome in rows)
        for stage in self.problem.stages.values():
            if made > stage.capacity:
                raise self.source.error(
                    ["simulator", "table"],
                    f"it has {made:,} runs, and `{stage.name}` takes at most {stage.capacity:,}. "
                    f"Keep a part of them, or set `{stage.name}: false`.",
                )
        return rows, files.accounts

    @cached_property
    def version(self) -> str:
        """The digest of the simulator as it stands, which each record that it makes carries."""
        return digest(self.definition)

    @property
    def identity(self) -> str:
        """The name under which this simulator's runs are filed."""
        return definitions.identity(self.folder, self.definition, partial(narrow_definition, self))

    @property
    def ledger(self) -> Ledger:
        if self._ledger is None or self._ledger.simulator != self.identity:
            self._ledger = Ledger(self.folder, self.identity)
            self._ledger.refresh()
        return self._ledger

    @property
    def late_outputs(self) -> list[str]:
        """The outputs that some of the runs cannot give, as they were declared later."""
        ledger = self.ledger
        if ledger.simulator not in self._late:
            self._late[ledger.simulator] = find_late(self)
        return self._late[ledger.simulator]

    @cached_property
    def defaults(self) -> dict[str, Value]:
        """The values that the simulator itself gives to inputs that a run leaves out."""
        given = (
            self.simulator.python.defaults if isinstance(self.simulator, PythonSimulator) else {}
        )
        return {name: value for name, value in given.items() if name != "seed"}

    @cached_property
    def sampling(self) -> str:
        """A digest of all that decides the points and their seeds, whatever the inputs' order."""
        undeciding = {"control", "unit", "period", "per"}
        inputs = {
            name: spec.model_dump(mode="json", exclude=undeciding, exclude_defaults=True)
            for name, spec in self.settings.inputs.items()
        }
        for name, spec in self.settings.inputs.items():
            if isinstance(spec.at, PositionFile):  # to name the columns in use changes nothing
                inputs[name]["at"] = file_digest(spec.at.file)
            if spec.correlation and spec.positions and spec.positions.is_part:
                inputs[name]["positions"] = sorted(spec.places)
        if fidelity := self.problem.space.fidelity:  # whose costs and needs decide no point
            inputs[fidelity.name] = {"fidelity": fidelity.levels}
        correlations = self.settings.model_dump(mode="json", include={"correlations"})
        constraints = sorted("".join(text.split()) for text in self.settings.constraints)
        return digest(
            self.settings.seed, inputs, correlations, self.problem.stochastic, *constraints
        )

    @property
    def layout(self) -> str:
        """A digest of the simulator, inputs and grids to which a result's arrays refer."""
        space = self.problem.space
        grids = [
            (
                name,
                [(dim, grid.tolist()) for dim, grid in output.grids.items()],
                *output.wording,
                *filter(None, [output.formula, output.period]),
            )
            for name, output in self.problem.outputs.items()
        ]
        return digest(self.identity, self.sampling, space.names, space.controls, grids)


class _Named(Source):
    """The file of a study that another one names. Those that it names in turn are not followed."""


def load_study(path: str | Path) -> Study:
    """Read and check a study file, or raise `InputError`. Nothing is run or written."""
    return Study(Source(study_file(Path(path))))


def current(study: Study | str | Path) -> Study:
    """Return a study as it now stands, from an earlier reading of it or from its file."""
    return study.again() if isinstance(study, Study) else load_study(study)
