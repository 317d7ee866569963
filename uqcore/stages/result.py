"""Typed groups of a stage's result, in which each stored name is declared once."""

from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any, ClassVar, Self, cast, dataclass_transform

import xarray as xr


def over(*dims: str, optional: bool = False) -> Any:
    """Declare a variable with these dimensions. One that is over its own name is a coordinate."""
    if optional:
        return field(default=None, metadata={"dims": dims})
    return field(metadata={"dims": dims})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Group:
    """One group of a result, as a dataclass. Fields are attributes, unless declared with `over`.

    A field whose default is None is not stored while it is None. An enum is stored as its value.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False)(cls)

    def dataset(self) -> xr.Dataset:
        variables, attrs = {}, {}
        for item in fields(self):
            value = getattr(self, item.name)
            if value is None and item.default is None:
                continue
            if "dims" in item.metadata:
                variables[item.name] = (item.metadata["dims"], value)
            else:
                attrs[item.name] = value.value if isinstance(value, Enum) else value
        return xr.Dataset(variables, attrs=attrs)

    @classmethod
    def read(cls, node: xr.Dataset | xr.DataTree | xr.DataArray) -> Self:
        values = {}
        for item in fields(cls):
            if "dims" not in item.metadata and item.name in node.attrs:
                value = node.attrs[item.name]
                is_enum = isinstance(item.type, type) and issubclass(item.type, Enum)
                values[item.name] = cast(Any, item.type)(value) if is_enum else value
            elif "dims" in item.metadata and item.name in node.variables:
                array = node.variables[item.name].values
                values[item.name] = array if array.ndim else array.item()
        return cls(**values)


def together(*groups: Group) -> xr.Dataset:
    """Return one stored group that is declared in several parts."""
    parts = [group.dataset() for group in groups]
    return xr.merge(parts, compat="equals", join="exact", combine_attrs="no_conflicts")


def tree(root: Group, **children: Group) -> xr.DataTree:
    """Return a result that has one level of groups below its root."""
    groups = {"/": root} | children
    return xr.DataTree.from_dict({name: group.dataset() for name, group in groups.items()})
