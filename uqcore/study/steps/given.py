"""Computing from the Datasets that a task is given.

What the tasks returned, unedited, leads to the study's own results. Anything else leads to a shelf
of its own beside them, which is named by the digest of what was given.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import xarray as xr

from uqcore.errors import InputError
from uqcore.settings import digest
from uqcore.store import results
from uqcore.store.overview import attributes
from uqcore.study.steps.computing import GIVEN, keep, result_of
from uqcore.study.steps.datasets import content_digest
from uqcore.study.steps.flat import flatten, unflatten
from uqcore.study.study import Study

_SHELF = "edited"  # the attribute that names the shelf of a result that is not the study's own


@dataclass(frozen=True)
class Basis:
    """What a task computes from."""

    study: Study
    """The study, on the shelf that holds the given results."""
    runs: xr.Dataset | None
    """The runs, if they are not simply those on that shelf."""
    stages: list[str]
    """The names of the given results."""


def basis_of(study: Study, datasets: Sequence[xr.Dataset]) -> Basis:
    given = {_kind(study, dataset): dataset for dataset in datasets}
    runs = given.pop("runs", None)
    homes = {name: _home(study, flat) for name, flat in given.items()}
    edits = {name: _edited(homes[name], name, flat) for name, flat in given.items()}
    home = next(iter(homes.values()), study)
    is_edited = any(tree is not None for tree in edits.values())
    is_mixed = len({each.shelf.path for each in homes.values()}) > 1
    if runs is not None:
        is_edited |= content_digest(runs) != runs.attrs.get("digest")
        is_mixed |= home is not study
    if not (is_edited or is_mixed):
        return Basis(home, runs, list(given))
    runs = result_of(home, "runs").to_dataset() if runs is None else runs
    trees = {n: result_of(homes[n], n) if tree is None else tree for n, tree in edits.items()}
    return Basis(_shelved(study, runs, trees), None, list(trees))


def opened(study: Study, name: str) -> xr.Dataset:
    """Return a stored result as a task does: flat, and opened lazily."""
    flat = flatten(results.open_result(study.shelf, name))
    if study.shelf is not study.folder:
        flat.attrs[_SHELF] = study.shelf.path.name
    return flat


def _kind(study: Study, dataset: xr.Dataset) -> str:
    """Return the stage whose result a Dataset is, or "runs"."""
    if not isinstance(dataset, xr.Dataset):
        raise InputError(f"A task takes Datasets of runs or results, not {type(dataset).__name__}.")
    kind = dataset.attrs.get("stage", "runs")
    if kind in ("runs", "points"):
        problem = study.problem
        for name in (*problem.space.keys, *problem.outputs, "run_status", "run_stage"):
            if name not in dataset:
                raise InputError(
                    f"This Dataset has no '{name}'. Pass on what `simulate` or a stage's task "
                    "returned, edited or not."
                )
    return kind


def _home(study: Study, flat: xr.Dataset) -> Study:
    return study.on_shelf(flat.attrs[_SHELF]) if _SHELF in flat.attrs else study


def _edited(home: Study, name: str, flat: xr.Dataset) -> xr.DataTree | None:
    """Return the result that a Dataset holds, or None if that is the stored one."""
    if attributes(home.shelf, name).get("digest") != flat.attrs.get("digest"):
        raise InputError(f"The Dataset of `{name}` has since been replaced in the store.")
    stored = result_of(home, name).load()
    flat = flat.copy()
    flat.attrs.pop(_SHELF, None)
    if flat.equals(flatten(stored)) and digest(flat.attrs) == digest(stored.attrs):
        return None
    edited = unflatten(flat.load(), stored)
    edited.attrs["digest"] = digest(edited.attrs, content_digest(flat))
    return edited


def _shelved(study: Study, runs: xr.Dataset, trees: dict[str, xr.DataTree]) -> Study:
    """Store what was given on its own shelf, and return the study on that shelf."""
    runs = runs.compute().assign_attrs(stage="runs", digest=content_digest(runs))
    digests = {name: tree.attrs["digest"] for name, tree in trees.items()}
    view = study.on_shelf(digest(study.layout, runs.attrs["digest"], digests))
    view.shelf.create()
    for name, tree in {"runs": xr.DataTree(runs), **trees}.items():
        if not attributes(view.shelf, name):
            marked = tree.copy()
            marked.attrs = {**tree.attrs, GIVEN: True}
            keep(view, name, marked)
    return view
