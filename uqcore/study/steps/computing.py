"""Bringing one stage's result up to date."""

import json
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import xarray as xr

from uqcore.errors import UqflowError
from uqcore.report.runs import doubts_about
from uqcore.settings import digest
from uqcore.simulators.outputs import coordinate_units
from uqcore.spec.schema import stage_kinds
from uqcore.stages.base import Stage
from uqcore.stages.doubts import EVENTS, doubt_attributes, doubts_of
from uqcore.stages.job import Job, Mapper
from uqcore.stages.nearby import CARRIED, NEARBY
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.reading import digest_of_reads, noting
from uqcore.stages.search.predictions import TRACK_RECORD, summarise_record, track_record
from uqcore.stages.summary import Summary
from uqcore.stages.wrapping import wrapping_doubts
from uqcore.store import results
from uqcore.store.overview import attributes
from uqcore.study.exchange.disclosure import shown_runs
from uqcore.study.steps.costs import level_costs
from uqcore.study.steps.datasets import content_digest
from uqcore.study.steps.planning import job_for
from uqcore.study.study import Study

GIVEN = "given"
"""The attribute of a result that a user edited, and that is therefore taken as it is."""


def stage_of(study: Study, name: str) -> Stage:
    """Return a stage's settings: its defaults, if the study file does not run it."""
    stage = study.problem.stage(stage_kinds()[name])
    if name not in study.problem.stages:
        stage.check(study.problem)
    return stage


def result_of(study: Study, name: str) -> xr.DataTree:
    """Open a stored result, unless it was made for other inputs, outputs or another simulator."""
    stored = attributes(study.shelf, name)
    if not stored or stored.get("layout", study.layout) != study.layout:
        state = "is out of date" if stored else "has not been made"
        raise UqflowError(f"The result `{name}` {state}. Run the study first: uqflow run")
    tree = study.opened.get(name)
    if tree is None or digest(tree.attrs) != digest(
        {key: stored.get(str(key)) for key in tree.attrs}
    ):
        tree = study.opened[name] = results.open_result(study.shelf, name)
    return tree


def previous_result(study: Study, name: str) -> xr.DataTree | None:
    """Open a stored result, if there is one that `result_of` would give."""
    is_usable = attributes(study.shelf, name).get("layout") == study.layout
    return result_of(study, name) if is_usable else None


def full_job(
    study: Study, stage: Stage, runs: xr.Dataset | None = None, mapper: Mapper = map
) -> Job:
    """Return what a stage computes from. `runs` defaults to all of the study's."""
    if runs is None:
        runs = result_of(study, "runs").to_dataset()
    if stage.reads_a_sample(study.problem):
        aiming = [name for name, kind in stage_kinds().items() if Trait.SAMPLES not in kind.traits]
        runs = runs.isel(run=~np.isin(runs["run_stage"].values, [*aiming, *CARRIED]))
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


def _state(study: Study, stage: Stage, runs: str, read: Collection[str]) -> str:
    """Return the digest of all that a result depends on, given that of the runs."""
    return digest(
        stage.version,
        stage.model_dump(mode="json", exclude_defaults=True),
        digest_of_reads(study.problem, read),
        study.layout,
        runs,
        study.settings.model_dump(mode="json", include={"inputs", "outputs", "budget"}),
        level_costs(study),
        [attributes(study.shelf, need).get("digest") for need in stage.needs(study.problem)],
        [attributes(study.others[path].folder, "runs") for path in stage.other_studies()],
    )


def _is_unchanged(study: Study, stage: Stage, runs: str) -> bool:
    stored = attributes(study.shelf, stage.name)
    return stored.get("digest") == _state(study, stage, runs, stored.get("read", ()))


def is_current(study: Study, name: str, runs: str) -> bool:
    """Say whether a result, and all that it needs, is up to date for the runs of this digest."""
    stage = stage_of(study, name)
    needs = stage.needs(study.problem)
    return _is_unchanged(study, stage, runs) and all(is_current(study, n, runs) for n in needs)


def compute(study: Study, name: str, runs: xr.Dataset | None = None, mapper: Mapper = map) -> bool:
    """Bring a result up to date from the stored ones that it needs, and say if that took work.

    `runs` defaults to all of the study's.
    """
    stage = stage_of(study, name)
    with study.folder.writing():
        stored = attributes(study.shelf, name)
        seen = _runs_digest(study) if runs is None else content_digest(runs)
        if stored.get(GIVEN) or _is_unchanged(study, stage, seen):
            return False
        with study.board.working(name) as activity:
            job, read = full_job(study, stage, runs, mapper), set[str]()
            job = replace(job, problem=noting(job.problem, read), progress=activity.tell)
            result = stage.compute(replace(job, previous=previous_result(study, name)))
            if stage.question(study.problem):
                result.attrs[TRACK_RECORD] = track_record(job)
            summary = _summarise(stage, result, job.problem)
            made = result_of(study, "runs").to_dataset() if runs is None else runs
            made = made.isel(run=made["run_stage"].values != NEARBY)
            doubts = [
                *doubts_about(shown_runs(study, made), _seeking_crashes(study.problem)),
                *wrapping_doubts(study.problem, made),
                *(replace(doubt, stage=name) for doubt in stage.doubts(result, job.problem)),
                *doubts_of(*(need.attrs for need in job.results.values())),
            ]
            result.attrs |= {
                "stage": name,
                "digest": _state(study, stage, seen, read),
                "read": sorted(read),
                "layout": study.layout,
                "findings": list(summary.findings),
                "warnings": list(summary.warnings),
                **doubt_attributes(doubts),
            }
            keep(study, name, result)
        return True


def _seeking_crashes(problem: Problem) -> list[str]:
    questions = {name: stage.question(problem) for name, stage in problem.stages.items()}
    return [name for name, question in questions.items() if question and question.seeks_crashes]


def _runs_digest(study: Study) -> str:
    return attributes(study.shelf, "runs").get("digest") or result_of(study, "runs").attrs["digest"]


def keep(study: Study, name: str, result: xr.DataTree) -> None:
    """Store a result, and hold on to it as it would be read back, which spares the reading."""
    results.save(study.shelf, name, result)
    groups = {}
    for node in result.subtree:
        dataset = node.to_dataset()
        text = {k: v.astype(object) for k, v in dataset.variables.items() if v.dtype.kind == "U"}
        attrs = json.loads(json.dumps(dataset.attrs, default=lambda number: number.tolist()))
        groups[node.path] = dataset.assign(text).assign_attrs(attrs)
    study.opened[name] = xr.DataTree.from_dict(groups)


def _summarise(stage: Stage, result: xr.DataTree, problem: Problem) -> Summary:
    units, result = coordinate_units(problem.outputs), result.copy(deep=False)
    for node in result.subtree:
        for name in units.keys() & node.coords:
            node[name].attrs["units"] = units[name]
    summary = stage.summarise(result, problem).with_axes_in(units)
    assert not summary.doubts, f"The doubts of {stage.name} belong in its method `doubts`."
    is_sought = stage.question(problem) and Trait.DIAGNOSTIC not in stage.traits
    if is_sought and not (summary.assurances or summary.untested):  # no other's test counts for it
        summary += Summary(untested=[f"No fresh run has tested the result “{stage.title}”."])
    record = result.attrs.get(TRACK_RECORD, {})
    has_test, has_levels = bool(is_sought and summary.assurances), bool(problem.space.fidelity)
    return summary + summarise_record(record, has_test=has_test, has_levels=has_levels)


def summary_of(study: Study, name: str) -> Summary:
    """Describe a stored result, with the doubts of all that it is built on."""
    result = result_of(study, name).load()
    summary = _summarise(stage_of(study, name), result, study.problem)
    doubts = doubts_of(result.attrs)
    alerts = [(EVENTS[d.kind], d.cause) for d in doubts if d.stage == name and d.kind in EVENTS]
    return summary + Summary(doubts=list(map(str, doubts)), alerts=alerts)
