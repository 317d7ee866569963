"""Typed groups of a stage's result, in which each stored name is declared once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from inspect import get_annotations
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast, dataclass_transform

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.arrays import Array

Labels = NDArray[np.object_]
Variables = dict[str, tuple[tuple[str, ...], Any]]
SCENARIO = "scenario"
ENDS = ("", "_low", "_high")

if TYPE_CHECKING:
    _AnyField = Any  # so that a `Variable` can declare a field of any type
else:
    _AnyField = object


def labels(names: Iterable[str]) -> Labels:
    """Return names as a result holds them."""
    return np.array(list(names), object)


@dataclass
class Variable(_AnyField):  # type: ignore[misc]
    """One stored variable. If it is given an `Estimate`, it also has `_low` and `_high`."""

    dims: tuple[str, ...]
    per_cell: bool
    optional: bool
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def renamed(self, name: str, **changes: Any) -> "Variable":
        return replace(self, name=name, **changes)

    def holding(self, values: Estimate | Any, *more: str) -> Variables:
        """Return it as a Dataset takes it, with the further dimensions `more`."""
        parts = values if isinstance(values, Estimate) else [values]
        named = zip(ENDS, parts, strict=False)
        return {self.name + end: ((*self.dims, *more), part) for end, part in named}

    def within(self, node: xr.Dataset) -> bool:
        return self.name in node or f"{self.name}_low" in node

    def of(self, node: xr.Dataset) -> xr.DataArray:
        return node[self.name]

    def estimate(self, node: xr.Dataset) -> Estimate:
        return Estimate(*(node[self.name + end].values for end in ENDS))

    def ends(self, node: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
        return node[f"{self.name}_low"], node[f"{self.name}_high"]

    def between(self, low: Array, high: Array) -> dict[str, Array]:
        """Name the two ends of a range, which has no value of its own."""
        return {f"{self.name}_low": low, f"{self.name}_high": high}


def over(*dims: str, per_cell: bool = False, optional: bool = False) -> Variable:
    """Declare a variable with these dimensions. One that is over its own name is a coordinate.

    With `per_cell`, an output's own coordinates follow them.
    """
    return Variable(dims, per_cell, optional)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Group:
    """One group of a result, as a dataclass. Fields are attributes, unless declared with `over`.

    A field whose default is None is not stored while it is None. An enum is stored as its value.
    A variable with no annotation is no field. It is written and read by itself, with its
    coordinates, which suits a group whose variables and dimensions depend on the output.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _variables: ClassVar[dict[str, Variable]] = {}

    def __init_subclass__(cls) -> None:
        own = {name: item for name, item in vars(cls).items() if isinstance(item, Variable)}
        parents = [base for base in cls.__bases__ if issubclass(base, Group)]
        cls._variables = {n: item for base in parents for n, item in base._variables.items()} | own
        for name in own.keys() & get_annotations(cls):
            setattr(cls, name, field(default=None) if own[name].optional else field())
        dataclass(frozen=True, kw_only=True, eq=False)(cls)

    @classmethod
    def variable(cls, name: str) -> Variable:
        """Return a variable by its name, or by that of one of its ends."""
        return cls._variables[name.removesuffix("_low").removesuffix("_high")].renamed(name)

    @classmethod
    def taken_names(cls) -> set[str]:
        """Return the names that an output's coordinates cannot have."""
        return {word for item in cls._variables.values() for word in (item.name, *item.dims)}

    def dataset(self) -> xr.Dataset:
        variables: Variables = {}
        attrs = {}
        for item in fields(self):
            value = getattr(self, item.name)
            if value is None and item.default is None:
                continue
            if item.name in self._variables:
                variables |= self._variables[item.name].holding(value)
            else:
                attrs[item.name] = value.value if isinstance(value, Enum) else value
        return xr.Dataset(variables, attrs=attrs)

    @classmethod
    def read(cls, node: xr.Dataset | xr.DataTree | xr.DataArray) -> Self:
        values = {}
        for item in fields(cls):
            if item.name not in cls._variables and item.name in node.attrs:
                value = node.attrs[item.name]
                is_enum = isinstance(item.type, type) and issubclass(item.type, Enum)
                values[item.name] = cast(Any, item.type)(value) if is_enum else value
            elif item.name in cls._variables and item.name in node.variables:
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


def by_scenario(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Join an output's groups along `scenario`. A study without scenarios has one, named ''."""
    if "" in datasets:
        return datasets[""]
    names = xr.DataArray(np.array(list(datasets), object), dims=SCENARIO)
    return xr.concat(
        list(datasets.values()), names, "all", "minimal", compat="override", join="exact"
    )


def each_scenario(node: xr.Dataset, scenarios: Mapping[str, object]) -> dict[str, xr.Dataset]:
    """Invert `by_scenario`."""
    return {name: node.sel({SCENARIO: name}, drop=True) for name in scenarios} or {"": node}
