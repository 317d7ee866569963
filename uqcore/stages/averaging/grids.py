"""Words and maps for the results that the uncertainty and sensitivity stages have per cell."""

from collections.abc import Hashable, Mapping, Sequence
from math import isinf

import numpy as np
import xarray as xr

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.angles import nearest
from uqcore.simulators.values.dates import spell_date
from uqcore.stages.result import Group, over
from uqcore.stages.summary import Heatmap, Panel
from uqcore.wording import amount, coordinate, estimate, listing, number, with_unit

SHOWN = 6
"""How many outputs get sentences and figures of their own."""
CONSTANT = over(per_cell=True).renamed("constant")
"""Whether every run gave a cell the same value."""


class About(Group):
    """The attributes of an analysed output. A random one's `quantity` is a feature of its law."""

    unit: str
    cells: int
    quantity: str | None = None
    turn: list[float] | None = None
    """If it wraps, the middle and the length of the turn in which the simulator gives it."""


def usual(node: xr.Dataset, value: float) -> float:
    """Return a value of an output as its simulator would give it: a heading of -14 as 346."""
    turn = About.read(node).turn
    return float(nearest(value, *turn)) if turn else value


def quantity(name: str, node: xr.Dataset) -> str:
    """Name what was analysed: an output, or a feature of a random output's distribution."""
    feature = About.read(node).quantity
    return f"the {feature}" if feature else name


def axis_label(name: str, node: xr.Dataset) -> str:
    about = About.read(node)
    return with_unit(about.quantity or name, about.unit)


def worded(found: Estimate, scale: float | None = None) -> str:
    """Format one value with its interval. One that has no bound at all is withheld."""
    value, low, high = map(float, found)
    if isinf(low) and isinf(high):
        return "unknown"
    if isinf(low) or isinf(high):
        return f"at most {number(high)}" if isinf(low) else f"at least {number(low)}"
    return estimate(value, low, high, scale=scale)


def in_scenario(name: str) -> str:
    return f" in scenario {name}" if name else ""


def place(cell: xr.Dataset | xr.DataArray, dims: Sequence[Hashable]) -> str:
    spelt = (amount(_spelt(cell[d].values[()]), cell[d].attrs.get("units", "")) for d in dims)
    return ", ".join(f"{dim} = {at}" for dim, at in zip(dims, spelt, strict=True))


def peak(node: xr.Dataset, size: xr.DataArray) -> tuple[xr.Dataset, str]:
    """Return a scalar as it is, or the cell of an array where `size` is largest, with its place."""
    if not size.dims:
        return node, ""
    cell = node.isel(size.argmax(...))
    return cell, place(cell, size.dims)


def _spelt(value: object) -> str:
    if isinstance(value, np.datetime64):
        return spell_date(value)
    return coordinate(float(value)) if isinstance(value, np.number | float) else str(value)


def oriented(across: Hashable, up: Hashable) -> tuple[Hashable, Hashable]:
    """Return a map's horizontal and vertical coordinates, swapped if their names call for it."""
    return (up, across) if str(up).lower() in ("x", "lon", "longitude") else (across, up)


def maps(
    layers: Mapping[str, xr.DataArray],
    weight: xr.DataArray,
    limits: tuple[float, float] | None = None,
) -> tuple[list[Panel], str]:
    """Return a map of each layer, and a caption. Further axes are cut where `weight` peaks."""
    *cut, down, across = weight.dims
    across, down = oriented(across, down)
    if weight[across].dtype.kind in "OTU":  # names are easier to read down the side
        across, down = down, across
    peak = {dim: at for dim, at in weight.argmax(...).items() if dim in cut}  # type: ignore[union-attr]
    panels = []
    for title, layer in layers.items():
        plane = layer.isel(peak).sortby([across, down]).transpose(across, down)
        image = Heatmap(plane[across].values, plane[down].values, plane.values, limits=limits)
        panels.append(Panel([image], str(across), str(down), title))
    where = f" The maps are cut at {place(weight.isel(peak), cut)}." if cut else ""
    blank = any(layer.isnull().any() for layer in layers.values())
    return panels, (f"Cells with no value are blank.{where}" if blank else where).strip()


def constant_finding(nodes: Mapping[str, xr.Dataset]) -> list[str]:
    """Say which outputs, or parts of them, were the same in every run."""
    whole, parts = [], []
    for name, node in nodes.items():
        if count := int(CONSTANT.of(node).sum()):
            if count == About.read(node).cells:
                whole.append(name)
            else:
                parts.append(f"{name} in {count:,} of its {About.read(node).cells:,} cells")
    if not (names := [*whole, *parts]):
        return []
    return [f"Constant over all the runs, and so sensitive to no input: {listing(names)}."]
