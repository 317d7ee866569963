"""`uqflow save`: a study's results in one file, of the kind that the file's name says."""

import warnings
from collections.abc import Iterator, Mapping
from glob import glob
from importlib.util import find_spec
from pathlib import Path

import xarray as xr

from uqcore.errors import InputError, UqflowError
from uqcore.report.page import render_page
from uqcore.stages.summary import Summary
from uqcore.store.files import atomic
from uqcore.store.overview import StageState, read_plan
from uqcore.study.exchange.disclosure import shown_runs
from uqcore.study.exchange.portable import handover_of
from uqcore.study.exchange.predicting import is_behind
from uqcore.study.exchange.saving import save_netcdf
from uqcore.study.steps.computing import result_of
from uqcore.study.steps.reporting import page_of
from uqcore.study.study import Study


def save(
    study: Study, groups: Mapping[str, xr.Dataset], own: Mapping[str, Summary], path: Path
) -> None:
    """Write the file whole or not at all, and warn of any reason not to rely on it."""
    kind = path.suffix.lower()
    if kind not in (".html", ".nc", ".xlsx", ".onnx") or path.is_dir():
        raise InputError(
            f"Cannot save '{path}'. Name a file that ends in .html (the report, without its "
            "sliders), .nc (all results), .xlsx (their tables) or .onnx (the emulator)."
        )
    if path.exists() and any(map(path.samefile, _files_named(study.source.data, study.directory))):
        raise InputError(f"'{path}' is named in {study.path.name}, so save under another name.")
    runs = result_of(study, "runs").to_dataset().load()
    states, stages = read_plan(study.folder)[0], study.problem.stages
    wanted = [name for name in stages if kind != ".onnx" or name == "emulator"]
    done = [name for name in wanted if states.get(name) == StageState.DONE]
    cautions = [f"`{name}` did not finish in the last run." for name in wanted if name not in done]
    if is_behind(study, done, runs):
        cautions.append(
            "The study's settings, runs or observations have changed since these results were "
            "computed. Update them with: uqflow run"
        )
    doubts = [doubt for name in done for doubt in result_of(study, name).attrs["doubts"]]
    if kind == ".html":
        behind = {"Not up to date": Summary(doubts=cautions)} if cautions else {}
        html = render_page(page_of(study, done, {}, {**own, **behind}))
        with atomic(path) as file:
            file.write(html.encode(errors="replace"))
    elif kind == ".nc":
        path.parent.mkdir(parents=True, exist_ok=True)
        save_netcdf({**groups, "runs": shown_runs(study, groups["runs"])}, path)
    elif kind == ".xlsx":
        from uqcore.study.exchange.workbook import save_workbook

        page = page_of(study, done, {}, {})
        save_workbook(page, shown_runs(study, runs), study.problem, cautions, path)
    else:
        handover = handover_of(study)
        if not (find_spec("onnx") and find_spec("onnxruntime")):
            raise UqflowError("Saving an emulator needs: pip install 'uqflow[onnx]'")
        from uqcore.study.exchange.onnx_model import save_onnx

        handover.doubts.extend(cautions)
        save_onnx(handover, study.name, path)
    for message in dict.fromkeys([*doubts, *cautions]):
        warnings.warn(message, stacklevel=3)


def _files_named(setting: object, directory: Path) -> Iterator[Path]:
    """Yield the files that any text in the study file names, such as its table of runs."""
    if isinstance(setting, dict | list):
        for item in setting.values() if isinstance(setting, dict) else setting:
            yield from _files_named(item, directory)
    elif isinstance(setting, str | Path):
        yield from (directory / found for found in glob(str(setting), root_dir=directory))  # noqa: PTH207
