"""Declaring the variables that a stage stores for each output, over that output's coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.arrays import Array

Variables = dict[str, tuple[tuple[str, ...], Any]]
SCENARIO = "scenario"
_ENDS = ("", "_low", "_high")


@dataclass
class Stored:
    """One variable. If it is given an `Estimate`, it also has `_low` and `_high`."""

    dims: tuple[str, ...]
    per_cell: bool
    """Whether the output's own coordinates follow `dims`."""
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def renamed(self, name: str, **changes: Any) -> "Stored":
        return replace(self, name=name, **changes)

    def holding(self, values: Estimate | Any, *more: str) -> Variables:
        """Return it as a Dataset takes it, with the further dimensions `more`."""
        parts = values if isinstance(values, Estimate) else [values]
        named = zip(_ENDS, parts, strict=False)
        return {self.name + end: ((*self.dims, *more), part) for end, part in named}

    def within(self, node: xr.Dataset) -> bool:
        return self.name in node or f"{self.name}_low" in node

    def of(self, node: xr.Dataset) -> xr.DataArray:
        return node[self.name]

    def estimate(self, node: xr.Dataset) -> Estimate:
        return Estimate(*(node[self.name + end].values for end in _ENDS))

    def ends(self, node: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
        return node[f"{self.name}_low"], node[f"{self.name}_high"]

    def between(self, low: Array, high: Array) -> dict[str, Array]:
        """Name the two ends of a range, which has no value of its own."""
        return {f"{self.name}_low": low, f"{self.name}_high": high}


def per_cell(*dims: str) -> Stored:
    return Stored(dims, per_cell=True)


def per_output(*dims: str) -> Stored:
    return Stored(dims, per_cell=False)


class Layout:
    """A class whose attributes are the `Stored` variables of one output's group."""

    @classmethod
    def declared(cls) -> dict[str, Stored]:
        return {name: item for name, item in vars(cls).items() if isinstance(item, Stored)}

    @classmethod
    def find(cls, name: str) -> Stored:
        """Return a variable by its name, or by that of one of its ends."""
        return cls.declared()[name.removesuffix("_low").removesuffix("_high")].renamed(name)

    @classmethod
    def taken(cls) -> set[str]:
        """Return the names that an output's coordinates cannot have."""
        return {word for item in cls.declared().values() for word in (item.name, *item.dims)}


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
