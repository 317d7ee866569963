"""Bringing one stage's result up to date."""

from collections.abc import Mapping
from dataclasses import replace

import xarray as xr

from uqcore.errors import InputError, UqflowError
from uqcore.settings import digest
from uqcore.spec.schema import stage_kinds
from uqcore.stages.base import Job, Mapper, Stage
from uqcore.stages.summary import Summary
from uqcore.store import results
from uqcore.store.overview import attributes
from uqcore.study.datasets import content_digest
from uqcore.study.planning import job_for, state_digest
from uqcore.study.study import Study


def stage_of(study: Study, name: str) -> Stage:
    """Return a stage's settings: its defaults, if the study file does not run it."""
    stage = study.problem.stage(stage_kinds()[name])
    if name not in study.problem.stages:
        stage.check(study.problem)
    return stage


def result_of(study: Study, name: str) -> xr.DataTree:
    """Open a stored result, unless it was made for other inputs, outputs or another simulator."""
    stored = attributes(study.folder, name)
    if not stored or stored.get("layout", study.layout) != study.layout:
        state = "is out of date" if stored else "has not been made"
        raise UqflowError(f"The result `{name}` {state}. Run the study first: uqflow run")
    tree = study.opened.get(name)
    if tree is None or any(tree.attrs[key] != stored.get(str(key)) for key in tree.attrs):
        tree = study.opened[name] = results.open_result(study.folder, name)
    return tree


def full_job(
    study: Study, stage: Stage, runs: xr.Dataset | None = None, mapper: Mapper = map
) -> Job:
    """Return what a stage computes from. `runs` defaults to all of the study's."""
    if runs is None:
        runs = result_of(study, "runs").to_dataset()
    others = {
        path.name: job_for(
            other := study.others[path],
            other.problem.stages[stage.name],
            result_of(other, "runs").to_dataset().load(),
        )
        for path in stage.other_studies()
    }
    needed = {name: result_of(study, name).load() for name in stage.needs(study.problem)}
    return replace(job_for(study, stage, runs.load(), mapper), results=needed, others=others)


def _state(study: Study, stage: Stage, runs: str) -> str:
    """Return the digest of all that a result depends on, given that of the runs."""
    return digest(
        stage.version,
        state_digest(study, stage, runs),
        [item.unit for item in study.problem.space.inputs],
        [output.unit for output in study.problem.outputs.values()],
        [attributes(study.folder, need).get("digest") for need in stage.needs(study.problem)],
        [attributes(study.others[path].folder, "runs") for path in stage.other_studies()],
    )


def is_current(study: Study, name: str, runs: str) -> bool:
    """Say whether a result, and all that it needs, is up to date for the runs of this digest."""
    stage = stage_of(study, name)
    return attributes(study.folder, name).get("digest") == _state(study, stage, runs) and all(
        is_current(study, need, runs) for need in stage.needs(study.problem)
    )


def compute(
    study: Study, name: str, given: Mapping[str, xr.Dataset], mapper: Mapper = map
) -> tuple[xr.DataTree, bool]:
    """Return a stage's result, and whether it had to be computed.

    `given` holds the runs and the results that it needs, by name. Those left out are the
    stored ones.
    """
    stage = stage_of(study, name)
    with study.folder.writing():
        needed = {need: result_of(study, need).attrs for need in stage.needs(study.problem)}
        for need in needed.keys() & given.keys():
            if given[need].attrs["digest"] != needed[need]["digest"]:
                raise InputError(f"The Dataset of `{need}` has since been replaced in the store.")
        runs = given.get("runs")
        seen = result_of(study, "runs").attrs["digest"] if runs is None else content_digest(runs)
        state, stored = _state(study, stage, seen), attributes(study.folder, name)
        if stored.get("digest") == state:
            return result_of(study, name), False
        job = full_job(study, stage, runs, mapper)
        if stored.get("layout") == study.layout:
            job = replace(job, previous=result_of(study, name))
        result = stage.compute(job)
        summary = stage.summarise(result, study.problem)
        inherited = [doubt for attrs in needed.values() for doubt in attrs["doubts"]]
        result.attrs |= {
            "stage": name,
            "digest": state,
            "layout": study.layout,
            "findings": list(summary.findings),
            "warnings": list(summary.warnings),
            "doubts": list(dict.fromkeys([*summary.doubts, *inherited])),
        }
        results.save(study.folder, name, result)
        return result_of(study, name), True


def summary_of(study: Study, name: str) -> Summary:
    """Describe a stored result, with the doubts of all that it is built on."""
    result = result_of(study, name).load()
    summary = stage_of(study, name).summarise(result, study.problem)
    return replace(summary, doubts=result.attrs["doubts"])


def flatten(result: xr.DataTree) -> xr.Dataset:
    """Return a result as one lazy Dataset, in which `peak/first` is named `peak_first`."""
    variables: dict[str, xr.Variable] = {}
    axes: dict[str, tuple[int, bytes]] = {}
    coords: dict[str, xr.Variable] = {}
    for node in result.subtree:
        prefix = "".join(f"{part}_" for part in node.path.split("/") if part)
        dataset, names = node.to_dataset(), {}
        for dim, size in dataset.sizes.items():
            axis = (size, repr(dataset[dim].values.tolist()).encode())
            names[dim] = str(dim) if axes.setdefault(str(dim), axis) == axis else f"{prefix}{dim}"
        for name, variable in dataset.variables.items():
            renamed = variable.to_base_variable().copy(deep=False)
            renamed.dims = tuple(names[dim] for dim in variable.dims)
            if name in names:
                coords[names[name]] = renamed
            else:
                variables[f"{prefix}{name}"] = renamed
    variables = {f"{name}_" * (name in axes) or name: v for name, v in variables.items()}
    return xr.Dataset(variables, coords, result.attrs)
