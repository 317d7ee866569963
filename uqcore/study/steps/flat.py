"""A result as the one flat Dataset that tasks pass, in which `peak/first` is `peak_first`."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import xarray as xr

from uqcore.errors import InputError


class _Naming(NamedTuple):
    """The flat names of one group's dimensions and variables, by their own."""

    node: xr.DataTree
    dims: dict[Hashable, str]
    variables: dict[Hashable, str]


def _namings(result: xr.DataTree) -> Iterator[_Naming]:
    """Groups share a dimension if it has the same name and labels. Otherwise it gets a prefix."""
    axes: dict[Hashable, str] = {}
    taken = {dim for node in result.subtree for dim in node.dims}
    for node in result.subtree:
        prefix = "".join(f"{part}_" for part in node.path.split("/") if part)
        dims, variables = {}, {}
        for dim in node.dataset.sizes:
            labels = repr(node.dataset[dim].values.tolist())
            dims[dim] = str(dim) if axes.setdefault(dim, labels) == labels else f"{prefix}{dim}"
        for name in node.dataset.variables:
            flat = f"{prefix}{name}"
            variables[name] = dims.get(name) or (f"{flat}_" if flat in taken else flat)
        yield _Naming(node, dims, variables)


def _renamed(variable: xr.Variable, dims: dict[Hashable, Hashable]) -> xr.Variable:
    renamed = variable.to_base_variable().copy(deep=False)
    renamed.dims = tuple(dims.get(dim, dim) for dim in variable.dims)
    return renamed


def flatten(result: xr.DataTree) -> xr.Dataset:
    """Return a result as one Dataset, which is as lazy as the result is."""
    variables = {
        flat: _renamed(naming.node.dataset.variables[name], {**naming.dims})
        for naming in _namings(result)
        for name, flat in naming.variables.items()
    }
    return xr.Dataset(variables, attrs=dict(result.attrs))


def unflatten(flat: xr.Dataset, like: xr.DataTree) -> xr.DataTree:
    """Invert `flatten`, for an edited copy of the result `like`."""
    groups = {}
    for node, dims, names in _namings(like):
        if lost := [name for name in names.values() if name not in flat.variables]:
            raise InputError(f"The Dataset of `{like.attrs['stage']}` has lost '{lost[0]}'.")
        back: dict[Hashable, Hashable] = {theirs: ours for ours, theirs in dims.items()}
        variables = {ours: _renamed(flat.variables[theirs], back) for ours, theirs in names.items()}
        groups[node.path] = xr.Dataset(variables, attrs=dict(node.attrs))
    groups["/"].attrs |= flat.attrs
    return xr.DataTree.from_dict(groups)
