"""A loaded study."""

from functools import cached_property
from pathlib import Path

import xarray as xr

from uqcore.settings import digest
from uqcore.simulators.base import Executable
from uqcore.spec.schema import StudyFile
from uqcore.spec.source import Source
from uqcore.stages.base import Problem
from uqcore.store import definitions
from uqcore.store.ledger import Ledger


def name_of(path: Path) -> str:
    """Return a study's name: that of its file, or of its folder if the file is `study.yaml`."""
    return path.parent.resolve().name if path.stem == "study" else path.stem


class Study:
    """What a study file says, and the folder that holds its runs and results."""

    def __init__(self, source: Source, settings: StudyFile, problem: Problem) -> None:
        self.path = path = source.path.parent.resolve() / source.path.name
        self.written, self.settings, self.problem = source.data, settings, problem
        self.folder = source.folder
        self.name = name_of(path)
        self.simulator = settings.simulator
        self.others: dict[Path, Study] = {}
        """The studies that its stages name in `Stage.other_studies`."""
        self.retry: set[str] = set()
        """The keys of failed runs to make again."""
        self.opened: dict[str, xr.DataTree] = {}
        self._ledger: Ledger | None = None

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    def move(self, cluster: str | None = None, workers: int | None = None) -> None:
        """Make runs elsewhere than the file says, as `--cluster` and `--workers` do."""
        moved = self.settings.cluster.overridden(cluster, workers)
        self.settings = self.settings.model_copy(update={"cluster": moved})
        for other in self.others.values():
            other.move(cluster, workers)

    @cached_property
    def definition(self) -> dict[str, str]:
        """A digest of each part of the simulator, by the part's name."""
        if not isinstance(self.simulator, Executable):
            return {"table": ""}
        return self.simulator.definition()

    @cached_property
    def cautions(self) -> list[str]:
        """What is probably a mistake in the study file, but may be meant."""
        return self.simulator.cautions(list(self.settings.inputs))

    @cached_property
    def version(self) -> str:
        """The digest of the simulator as it stands, which each record that it makes carries."""
        return digest(self.definition)

    @property
    def identity(self) -> str:
        """The name under which this simulator's runs are filed."""
        return definitions.identity(self.folder, self.definition)

    @property
    def ledger(self) -> Ledger:
        if self._ledger is None or self._ledger.simulator != self.identity:
            self._ledger = Ledger(self.folder, self.identity)
            self._ledger.refresh()
        return self._ledger

    @cached_property
    def sampling(self) -> str:
        """A digest of all that decides the points and their seeds, whatever the inputs' order."""
        inputs = {
            name: spec.model_dump(mode="json", exclude={"control", "unit"}, exclude_defaults=True)
            for name, spec in self.settings.inputs.items()
        }
        correlations = self.settings.model_dump(mode="json", include={"correlations"})
        return digest(self.settings.seed, inputs, correlations, self.problem.stochastic)

    @property
    def layout(self) -> str:
        """A digest of the simulator, inputs and grids to which a result's arrays refer."""
        space = self.problem.space
        grids = [
            (name, [(dim, grid.tolist()) for dim, grid in output.grids.items()])
            for name, output in self.problem.outputs.items()
        ]
        return digest(self.identity, self.sampling, space.names, space.controls, grids)
