"""Reading a finished study from Python, with no study file and no Prefect."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import xarray as xr

from uqcore.emulators.base import Emulator
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.errors import InputError, suggest
from uqcore.store.folder import StudyFolder
from uqcore.store.overview import read_plan, result_names
from uqcore.store.results import open_result


class Results(Mapping[str, xr.Dataset]):
    """The groups of a study's results, such as `runs` or `sensitivity/peak`, as Datasets."""

    def __init__(self, folder: StudyFolder) -> None:
        self.folder = folder
        self._trees: dict[str, xr.DataTree] = {}

    def tree(self, stage: str) -> xr.DataTree:
        """Return all of one stage's result."""
        if stage not in (names := result_names(self.folder)):
            raise KeyError(f"The study has no result '{stage}'. {suggest(stage, names)}")
        if stage not in self._trees:
            if read_plan(self.folder)[0].get(stage) == "failed":
                warnings.warn(f"`{stage}` last failed: this is an older result.", stacklevel=3)
            self._trees[stage] = open_result(self.folder, stage)
        return self._trees[stage]

    def __getitem__(self, group: str) -> xr.Dataset:
        stage, _, rest = group.partition("/")
        groups = {node.path[1:]: node for node in self.tree(stage).subtree}
        if rest not in groups:
            raise KeyError(f"'{stage}' has no group '{rest}'. {suggest(rest, groups)}")
        return groups[rest].to_dataset()

    def __iter__(self) -> Iterator[str]:
        for stage in result_names(self.folder):
            yield from (f"{stage}{node.path}".rstrip("/") for node in self.tree(stage).subtree)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def runs(self) -> xr.Dataset:
        return self["runs"]

    @cached_property
    def emulators(self) -> Mapping[str, Emulator]:
        """The fitted emulator of each output. Its columns are the varying inputs, in order."""
        from uqcore.stages.emulator.stage import load_emulators

        return load_emulators(self.tree("emulator"))

    @cached_property
    def densities(self) -> Mapping[str, DensityEmulator]:
        """The fitted density of each output of a stochastic simulator."""
        from uqcore.stages.density.stage import load_densities

        return load_densities(self.tree("density"))


def open_study(path: str | Path) -> Results:
    """Open a study folder, such as `study.uq`."""
    folder = StudyFolder(Path(path).resolve())
    if not folder.exists():
        raise InputError(f"{path}: there is no study folder here.")
    return Results(folder)
