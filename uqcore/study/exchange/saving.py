"""Results in the forms that other tools read: tidy tables, netCDF and ArviZ's groups."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from uqcore.errors import UqflowError
from uqcore.store.files import scratch_name


def tidy(group: xr.Dataset) -> pd.DataFrame:
    """Return a row for each element of the variables, and a column for each dimension.

    A variable whose dimensions are among another's is repeated on that one's rows. Variables over
    unrelated dimensions get rows of their own, and what does not apply to a row is left blank.
    """
    shapes = {frozenset(variable.dims): variable.dims for variable in group.data_vars.values()}
    blocks = []
    for shape, dims in shapes.items():
        if not any(shape < other for other in shapes):
            part = group[[name for name, v in group.data_vars.items() if set(v.dims) <= shape]]
            if dims:
                blocks.append(part.to_dataframe(dim_order=dims).reset_index())
            else:
                blocks.append(pd.DataFrame([{k: v.item() for k, v in part.compute().items()}]))
    if not blocks:
        return pd.DataFrame([{k: v for k, v in group.attrs.items() if np.isscalar(v)}])
    return pd.concat(blocks, ignore_index=True)


def save_netcdf(groups: Mapping[str, xr.Dataset], path: Path) -> None:
    """Write the groups as one tree. The file appears only once it is whole."""
    tree = xr.DataTree.from_dict({name: _storable(group) for name, group in groups.items()})
    scratch = scratch_name(path)
    try:
        tree.to_netcdf(scratch, engine="netcdf4")
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _storable(group: xr.Dataset) -> xr.Dataset:
    group = group.compute().drop_encoding()
    text = {k: v.astype(str) for k, v in group.variables.items() if v.dtype.kind == "O"}
    group = group.assign(text).copy()
    parts: list[Any] = [group, *group.variables.values()]
    for part in parts:
        part.attrs = {key: _attribute(value) for key, value in part.attrs.items()}
    return group


def _attribute(value: Any) -> Any:
    """netCDF holds text and numbers. True and false become 1 and 0, and all else JSON."""
    if isinstance(value, bool):
        return int(value)
    return value if isinstance(value, str | int | float) else json.dumps(value)


def inference_data(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    """Return the first posterior among the groups, with the observations that led to it."""
    for name in groups:
        stage, _, rest = name.partition("/")
        if rest == "posterior" and "chain" in groups[name].dims:
            fits = {n.rpartition("/")[2]: groups[n] for n in groups if n.startswith(f"{stage}/")}
            observed = {
                output: (f"{output}_row", fit["observed"].values)
                for output, fit in fits.items()
                if "observed" in fit and fit["observed"].ndim == 1
            }
            parts = {"posterior": groups[name].compute(), "observed_data": xr.Dataset(observed)}
            return xr.DataTree.from_dict({key: part for key, part in parts.items() if part})
    raise UqflowError("This study has no posterior. It needs `calibration` or `abc`.")
