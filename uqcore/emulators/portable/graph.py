"""A record of array operations, made by passing a `Node` to code that was written for numpy.

Every node is a matrix. It has a row for each point, or is a constant. A column stands for numpy's
`(n,)`, and a constant vector is a row. Operations have the names and meanings that ONNX gives them.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from uqcore.arrays import Array, Mask
from uqcore.errors import UqflowError

Traced: TypeAlias = Any
"""A `Node`, where it passes through functions that are declared for arrays."""


class NotPortable(UqflowError):
    """The prediction takes a step for which a graph has no operation."""


_ELEMENTWISE = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.minimum: "Min",
    np.maximum: "Max",
    np.less: "Less",  # which gives 1 or 0
    np.absolute: "Abs",
    np.exp: "Exp",
    np.log: "Log",
    np.sqrt: "Sqrt",
    np.sin: "Sin",
    np.tanh: "Tanh",
}
# These are put in other terms, since not every runtime has them in double precision.
_REWRITTEN: dict[np.ufunc, Callable[..., Traced]] = {
    np.positive: lambda a: a,
    np.negative: lambda a: -1 * a,
    np.greater: lambda a, b: np.less(b, a),
    np.equal: lambda a, b: 1 - np.less(0, abs(a - b)),
    np.vecdot: lambda a, b: (a * b) @ np.ones(a.width),
    np.square: lambda a: a * a,
    np.expm1: lambda a: np.tanh(a / 2) * (np.exp(a) + 1),  # which keeps its digits near 0
    np.log10: lambda a: np.log(a) / np.log(10),
    np.cos: lambda a: np.sin(a + np.pi / 2),
    np.tan: lambda a: np.sin(a) / np.cos(a),
}


@dataclass(eq=False, repr=False)
class Node(NDArrayOperatorsMixin):
    """The result of one operation. It never changes: `a *= b` makes a new node."""

    graph: "Graph"
    number: int
    operation: str
    arguments: tuple["Node", ...]
    width: int
    value: Array | None = None
    """What it holds, if that is known. Any `arguments` are then another way to work it out."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **_: Any) -> Traced:  # type: ignore[override]
        if method == "__call__":
            if ufunc is np.power and np.isscalar(given[1]) and given[1] in (1, 2):
                return given[0] if given[1] == 1 else given[0] * given[0]
            if ufunc is np.matmul:
                right = given[1][:, None] if given[1].ndim == 1 else given[1]
                return self.graph.apply("MatMul", given[0], right)
            if ufunc in _REWRITTEN:
                return _REWRITTEN[ufunc](*given)
            if ufunc in _ELEMENTWISE:
                return self.graph.apply(_ELEMENTWISE[ufunc], *given)
        raise NotPortable(f"it uses `{ufunc.__name__}`")

    def __array_function__(self, function: Any, types: Any, given: Any, options: Any) -> Traced:
        if function not in _FUNCTIONS:
            raise NotPortable(f"it uses `{function.__name__}`")
        return _FUNCTIONS[function](*given, **options)

    def __bool__(self) -> bool:
        raise NotPortable("it branches on the inputs")

    def __getitem__(self, key: Any) -> Traced:
        """Take columns, or allow `[..., None]`, which a column has no need of."""
        rows, columns = key
        if rows not in (..., slice(None)):
            raise NotPortable("it indexes the points")
        if columns is None:
            return self
        return self.graph.apply("Gather", self, np.arange(self.width)[columns])

    @property
    def ndim(self) -> int:
        return 2

    @property
    def shape(self) -> tuple[None, int]:
        return None, self.width

    def clip(self, low: Any, high: Any) -> Traced:
        held: Traced = self
        held = held if np.all(np.isneginf(low)) else np.maximum(held, low)
        return held if np.all(np.isposinf(high)) else np.minimum(held, high)


@dataclass
class Graph:
    """Nodes in an order in which they can be worked out. Equal ones are made only once."""

    _made: dict[Hashable, Node] = field(default_factory=dict)

    def _node(self, key: Hashable, *fields: Any) -> Node:
        if key not in self._made:
            self._made[key] = Node(self, len(self._made), *fields)
        return self._made[key]

    def input(self, width: int) -> Node:
        return self._node("Input", "Input", (), width)

    def constant(self, values: Any) -> Node:
        if isinstance(values, Node):
            return values
        matrix = np.array(values, float, ndmin=2, order="C")
        key = matrix.shape, hashlib.sha256(matrix.data).digest()
        return self._node(key, "Constant", (), matrix.shape[1], matrix)

    def apply(self, operation: str, *given: Any, value: Array | None = None) -> Node:
        """Record an operation. Beside ONNX's there are two, which only the report works out.

        `Whitener` of A is L⁻ᵀ for A = L L', and comes with its `value`. `Quantile` takes p, a row
        of probabilities, and each part's weight, its quantiles at those, and the limits on which
        it piles up. It gives the mixture's p-quantile.
        """
        arguments = tuple(map(self.constant, given))
        widths = [argument.width for argument in arguments]
        special = {"MatMul": widths[-1], "Gather": widths[-1], "Concat": sum(widths), "Quantile": 1}
        key = operation, *(argument.number for argument in arguments)
        return self._node(key, operation, arguments, special.get(operation, max(widths)), value)


def _side_by_side(nodes: Sequence[Node], axis: int = -1) -> Node:
    nodes = [node for node in nodes if node.width]
    return nodes[0] if len(nodes) == 1 else nodes[0].graph.apply("Concat", *nodes)


def _where(columns: Mask, a: Node, b: Node) -> Traced:
    if isinstance(columns, Node):
        raise NotPortable("it branches on the inputs")
    return _side_by_side([a, b])[:, np.arange(a.width) + np.where(columns, 0, a.width)]


_FUNCTIONS: dict[Any, Callable[..., Traced]] = {
    np.clip: Node.clip,
    np.column_stack: _side_by_side,
    np.concatenate: _side_by_side,
    np.hstack: _side_by_side,
    np.ones_like: lambda a: 0 * a + 1,
    np.where: _where,
}


def needed(results: Sequence[Node], *, recipes: bool) -> list[Node]:
    """Return in order the nodes behind `results`: with `recipes`, those behind known values too."""
    found: dict[int, Node] = {}
    waiting = list(results)
    while waiting:
        if (node := waiting.pop()).number not in found:
            found[node.number] = node
            if recipes or node.value is None:
                waiting += node.arguments
    return [found[number] for number in sorted(found)]
