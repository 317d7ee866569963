"""A study's results, as a program or a notebook sees them."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from uqcore.emulators.base import Emulator
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.errors import InputError, UqflowError, suggest
from uqcore.report.page import render_page
from uqcore.spec.source import Source, study_file
from uqcore.stages.doubts import doubts_of
from uqcore.stages.summary import Summary
from uqcore.store.folder import StudyFolder
from uqcore.store.overview import StageState, read_plan, result_names
from uqcore.store.results import open_result
from uqcore.study.exchange import saving
from uqcore.study.exchange.disclosure import shown_runs
from uqcore.study.exchange.predicting import predict_table
from uqcore.study.steps.computing import result_of
from uqcore.study.steps.reporting import page_of, section_of, write_report
from uqcore.study.study import Study, load_study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(Mapping[str, xr.Dataset]):
    """The groups of a study's results, such as `runs` or `sensitivity/peak`, as Datasets."""

    def __init__(self, folder: StudyFolder, file: Path | None = None) -> None:
        self.folder, self._file = folder, file or folder.path.with_suffix(".yaml")
        self._trees: dict[str, xr.DataTree] = {}
        self._own: dict[str, Summary] = {}

    @cached_property
    def study(self) -> Study:
        """The study, which is needed to word, draw and tabulate its results."""
        study = load_study(self._file) if self._file.is_file() else None
        if study is None or study.folder.path != self.folder.path:
            raise UqflowError(
                f"This needs the study that wrote {self.folder.path.name}. Give `open_study` its "
                "study file, or use the results that `uqcore.run` returns."
            )
        return study

    def _stages(self) -> list[str]:
        return sorted({*result_names(self.folder), *self._trees})

    def tree(self, stage: str) -> xr.DataTree:
        """Return all of one stage's result."""
        if stage not in (names := self._stages()):
            raise KeyError(f"The study has no result '{stage}'. {suggest(stage, names)}")
        if stage not in self._trees:
            if read_plan(self.folder)[0].get(stage) == StageState.FAILED:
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
        for stage in self._stages():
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

    def predict(
        self, points: pd.DataFrame | Mapping[str, Any], *, real: bool = False
    ) -> pd.DataFrame:
        """Return the table of `uqflow predict`. The columns of `points` are matched by name."""
        if not isinstance(points, pd.DataFrame):
            is_one = all(pd.api.types.is_scalar(value) for value in points.values())
            points = pd.DataFrame([points] if is_one else dict(points))
        return predict_table(self.study, points, real=real)

    def table(self, group: str) -> pd.DataFrame:
        """Return a group as a tidy table, with a column for each of its dimensions."""
        return saving.tidy(self[group])

    def figures(self, stage: str | None = None) -> list["Figure"]:
        """Return the report's figures of one stage, or of all, as matplotlib figures."""
        from uqcore.report.figures import draw

        if stage is not None:
            self.tree(stage)
        names = self._reported() if stage is None else [stage]
        return [draw(f) for name in names for f in section_of(self.study, name).summary.figures]

    def add_to_report(self, title: str, summary: Summary) -> Path:
        """Write the report with a section of your own, and return its path."""
        self._own[title] = summary
        with self.folder.writing():
            return write_report(self.study, self._reported(), {}, self._own)

    def to_netcdf(self, path: str | Path) -> None:
        """Save every group in one file, which `xarray.open_datatree` reads."""
        groups = dict(self)
        with suppress(UqflowError):  # a folder can be read with no study file
            groups["runs"] = shown_runs(self.study, self.runs)
        saving.save_netcdf(groups, Path(path))

    def save(self, path: str | Path) -> None:
        """Do as `uqflow save` does: write a `.html`, `.nc`, `.xlsx` or `.onnx` file."""
        from uqcore.study.exchange.handing_over import save

        save(self.study, self, self._own, Path(path))

    def to_arviz(self) -> xr.DataTree:
        """Return the posterior's draws and the observations, in the groups that ArviZ reads."""
        return saving.inference_data(self)

    def _reported(self) -> list[str]:
        return [n for n, state in read_plan(self.folder)[0].items() if state == StageState.DONE]

    def __repr__(self) -> str:
        findings = (f for n in self._reported() for f in self.tree(n).attrs["findings"][:1])
        doubts = doubts_of(*(self.tree(name).attrs for name in self._reported()))
        lines = [*(f"Do not rely on this yet: {doubt}" for doubt in doubts), *findings]
        return "\n  ".join([f"Results in {self.folder.path}", *lines])

    def _repr_html_(self) -> str | None:
        try:
            page = page_of(self.study, self._reported(), {}, self._own)
        except UqflowError:  # a notebook then shows the findings as text
            return None
        return render_page(page, "notebook.html.j2")


def results_of(study: Study) -> Results:
    """Return the results of an update, in memory, so that a later update cannot change them."""
    results = Results(study.folder)
    results.study = study
    results._trees = {name: result_of(study, name).load() for name in result_names(study.folder)}
    return results


def open_study(path: str | Path) -> Results:
    """Open a study folder, such as `study.uq`, or the folder of a study file."""
    file = study_file(Path(path).resolve())
    results = Results(Source(file).folder, file) if file.is_file() else Results(StudyFolder(file))
    if not results.folder.exists():
        raise InputError(f"{path}: there is no study folder here.")
    return results
