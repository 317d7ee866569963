"""Dakota lists variables by their type, whatever the order of its input file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from uqcore.errors import SettingError, suggest

if TYPE_CHECKING:
    from uqcore.space import Space

# Dakota's order of uncertain types, by scipy's names where it has them; then its state variables.
_TYPES = [
    *("norm", "lognorm", "uniform", "loguniform", "triang", "expon", "beta", "gamma"),
    *("gumbel_r", "invweibull", "weibull_min", "histogram"),
    *("poisson", "binom", "nbinom", "geom", "hypergeom", "randint"),
    *("set of int", "set of str", "set of float"),
    *("fixed float", "fixed int", "fixed str"),
]
_SAME = {"truncnorm": "norm", "set of bool": "set of int", "fixed bool": "fixed int"}


def check_order(order: Sequence[str], names: Sequence[str]) -> None:
    """Refuse a stated order that is not of every input, once."""
    for name in order:
        if name not in names:
            raise SettingError(
                "simulator.dakota.order", f"'{name}' is not an input. {suggest(name, names)}"
            )
    for name in names:
        if order.count(name) != 1:
            raise SettingError("simulator.dakota.order", f"list '{name}' once, like every input")


def refuse_doubt(names: Sequence[str], space: "Space") -> None:
    """Refuse inputs that Dakota may have given to the driver in another order."""
    types = {name: f"fixed {type(value).__name__}" for name, value in space.fixed.items()}
    types |= dict.fromkeys(space.derived, "formula")
    for item in space.inputs:
        family = getattr(getattr(item.distribution, "dist", None), "name", "histogram")
        kind = f"set of {type(item.levels[0]).__name__}" if item.levels else family
        types[item.array or item.name] = kind
    types = {name: _SAME.get(kind, kind) for name, kind in types.items()}
    if len(set(types.values())) == 1:
        return
    hint = ""
    if set(types.values()) <= set(_TYPES):
        likely = sorted(names, key=lambda name: _TYPES.index(types[name]))
        if likely == list(names):
            return
        hint = f" Without design variables, that is [{', '.join(likely)}]."
    raise SettingError(
        "simulator.dakota",
        "Dakota orders variables by type, so the driver may expect these inputs "
        "in another order. Give the order of a parameters file that Dakota wrote, as "
        f"`dakota: {{order: [...]}}`.{hint}",
    )
