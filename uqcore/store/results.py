"""Saving and opening the groups of `results.zarr`."""

import os
import secrets
import shutil
import weakref
from pathlib import Path

import numpy as np
import xarray as xr
from zarr.storage import LocalStore

from uqcore.store.files import scratch_name, sync, write_json
from uqcore.store.folder import StudyFolder


def save(folder: StudyFolder, name: str, result: xr.DataTree) -> None:
    """Write a group beside the store and then switch to it, so that none is ever partial."""
    new, old, target = scratch_name(folder.results), scratch_name(folder.results), folder.results
    try:
        for node in result.subtree:
            dataset = node.to_dataset().drop_encoding()
            text = {
                k: v.astype(object) for k, v in dataset.variables.items() if v.dtype.kind == "U"
            }
            dataset = dataset.assign(text).assign_attrs(children=list(node.children))
            dataset.attrs["variables"] = list(dataset.data_vars)
            dataset.to_zarr(new, group=node.path, mode="a", consolidated=False, zarr_format=3)
        for path in new.rglob("*"):
            sync(path)
        if not (target / "zarr.json").exists():
            write_json(target / "zarr.json", {"zarr_format": 3, "node_type": "group"})
        if (target / name).exists():
            (target / name).rename(old)
        new.rename(target / name)
        sync(target)
    finally:
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def open_result(folder: StudyFolder, name: str) -> xr.DataTree:
    """Open a group lazily, with its children and variables in the order they were saved."""

    def node(path: Path) -> xr.DataTree:
        dataset, children = _group(path)
        return xr.DataTree(dataset, {child: node(path / child) for child in children})

    return node(folder.results / name)


def _group(place: Path | LocalStore) -> tuple[xr.Dataset, list[str]]:
    """Return one group, and the names of its children."""
    dataset = xr.open_zarr(place, consolidated=False, chunks=None, decode_timedelta=False)
    text = {
        k: xr.Variable(v.dims, np.asarray(v.values, object), v.attrs)
        for k, v in dataset.variables.items()
        if v.dtype.kind == "T"
    }
    dataset = dataset.assign(text)
    children, order = dataset.attrs.pop("children"), dataset.attrs.pop("variables")
    return dataset[[*order, *dataset.coords]], children


def remove(folder: StudyFolder, name: str) -> None:
    old = scratch_name(folder.results)
    (folder.results / name).rename(old)
    shutil.rmtree(old)


def hold(folder: StudyFolder, name: str) -> xr.Dataset:
    """Open a group that has no children lazily, in a way that outlasts its being replaced.

    It is read through hard links to its files, which go once no Dataset reads from them.
    """
    links = folder.held / f"{os.getpid()}-{secrets.token_hex(4)}"
    shutil.copytree(folder.results / name, links, copy_function=os.link)
    store = LocalStore(links, read_only=True)
    weakref.finalize(store, shutil.rmtree, links, ignore_errors=True)
    return _group(store)[0]
