"""The stored result of `optimise`, when it has several aims."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.fronts.hypervolume import is_efficient, knee
from uqcore.arrays import Array, Indices, Mask
from uqcore.space import Space
from uqcore.stages.optimise.aims import Aim
from uqcore.stages.optimise.result import Kept, Searched, nearest_miss
from uqcore.stages.optimise.searches import Optimiser
from uqcore.stages.optimise.trust import UNSURE
from uqcore.stages.result import ENDS, Group, labels, over, tree
from uqcore.wording import percent

DESIGN = "design"
_SKETCHY = 0.1  # by judgement: with so much of the hypervolume open, the front's shape is not known


class TradeOff(Searched):
    """The root."""

    knee: int = 0
    """The position of that design on the front."""
    room: float = 0.0
    """The share of the front's hypervolume that further runs may add."""

    @property
    def unsettled(self) -> str | None:
        if self.room <= _SKETCHY:
            return None
        share = percent(min(self.room, 1))
        return f"The front is not settled: more runs may add {share} to what it covers."


class KeptAlong(Group):
    """`limits`: as `Kept`, for each design of the front."""

    value: Array = over(DESIGN, "limit")
    value_low: Array = over(DESIGN, "limit")
    value_high: Array = over(DESIGN, "limit")


class Tried(Group):
    """`progress`: the objectives of each run that gave a result, if they are not random."""

    run: Indices = over("run")
    result: Array = over("run", "objective")
    feasible: Mask = over("run")


@dataclass(frozen=True)
class Front:
    """Designs that keep the limits. A last axis of 3 is an estimate and its interval."""

    x: Array  # (n, d)
    values: Array  # (n, m, 3), as the study names them
    kept: Array  # (n, limits, 3)
    merits: Array  # (n, m), on the scales of the search, where lower is better

    def stored(
        self, space: Space, aims: Sequence[Aim], about: dict[str, Any], **children: Group
    ) -> xr.DataTree:
        """Return the result, with the efficient designs from the best in the first aim on."""
        rows = np.flatnonzero(is_efficient(self.values[..., 0] * [aim.sign for aim in aims]))
        rows = rows[np.argsort(aims[0].sign * self.values[rows, 0, 0], kind="stable")]
        value, low, high = np.moveaxis(self.kept[rows], -1, 0)
        limits = KeptAlong(value=value, value_low=low, value_high=high)
        result = tree(TradeOff(knee=knee(self.merits[rows]), **about), limits=limits, **children)
        result["front"] = _dataset(space, aims, self.x[rows], self.values[rows])
        return result


def no_front(space: Space, aims: Sequence[Aim], about: dict[str, Any], kept: Kept) -> xr.DataTree:
    """Return the result when no design keeps the limits, and `kept` is of the nearest."""
    result = tree(TradeOff(**about), limits=kept)
    result["front"] = _dataset(space, aims, np.zeros((0, len(space))), np.zeros((0, len(aims), 3)))
    return result


def front_of_statistics(
    search: Optimiser,
    space: Space,
    x: Array,
    risks: Array,
    estimates: Callable[[Array], tuple[Array, Array]],
    about: dict[str, Any],
) -> xr.DataTree:
    """Return the result for designs whose risks of breaking each limit are `(n, limits, 3)`.

    Those that keep the limits over their whole intervals make the front, or if none does, those
    that probably keep them. `estimates` gives the `values` and `merits` of one.
    """
    middle, _, highest = np.moveaxis(risks, -1, 0) / search.allowed
    if not (is_kept := (highest <= 1).all(1)).any():
        is_kept = (middle <= 1).all(1)
    if not is_kept.any():
        row = middle.max(1).argmin()
        about = about | nearest_miss(space, x[row], middle[row] - 1)
        return no_front(space, search.aims, about, Kept.of_risks(risks[row]))
    values, merits = map(np.array, zip(*map(estimates, x[is_kept]), strict=True))
    front = Front(x[is_kept], values, 1 - risks[is_kept][..., [0, 2, 1]], merits)
    unsure = bool(np.any(highest[is_kept] > UNSURE))
    return front.stored(space, search.aims, about | {"unsure": unsure})


def _dataset(space: Space, aims: Sequence[Aim], x: Array, values: Array) -> xr.Dataset:
    """An input is stored as in `runs`, so a categorical one by the names of its levels."""
    variables: dict[str, Any] = {
        aim.name + end: (DESIGN, values[:, k, j])
        for k, aim in enumerate(aims)
        for j, end in enumerate(ENDS)
    }
    for item, column in zip(space.inputs, x.T, strict=True):
        if not item.array:
            typed = [item.typed(each) for each in column]
            is_text = item.levels and isinstance(item.levels[0], str)
            variables[item.name] = DESIGN, labels(map(str, typed)) if is_text else np.array(typed)
    for name, columns in space.arrays.items():
        variables[name] = (DESIGN, f"{name}_index"), x[:, columns]
    return xr.Dataset(variables, {DESIGN: np.arange(len(x))})


def objectives_of(front: xr.Dataset, aims: Sequence[Aim]) -> Array:
    """Return the stored `values` of a `Front`."""
    each = [[front[aim.name + end].values for end in ENDS] for aim in aims]
    return np.moveaxis(np.array(each, float), -1, 0)
