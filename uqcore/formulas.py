"""Formulas and conditions in a study file. They are parsed, and never executed as code.

A formula is worked out for n points at once. Each name stands for an `(n, 1)` column, or for
`(n, k)` if it is an array.
"""

import ast
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqcore.arrays import Array, Mask
from uqcore.errors import suggest

Columns = Mapping[str, NDArray[Any]]
_MOST_LETTERS, _MOST_PARTS = 2000, 400
_CONSTANTS = {"pi": np.pi}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_ROUNDINGS = ("round", "floor", "ceil")
_FUNCTIONS = (
    *("abs", "sqrt", "exp", "log", "log10", "log2", "sin", "cos", "tan", "arcsin", "arccos"),
    *("arctan", "sinh", "cosh", "tanh", "radians", "degrees", *_ROUNDINGS),
)
# Of one array, these run over its cells that have a value. Of several things, across them.
_REDUCTIONS: dict[str, Any] = {
    "max": np.ma.max,
    "min": np.ma.min,
    "mean": np.ma.mean,
    "sum": np.ma.sum,
}


@dataclass(frozen=True)
class Formula:
    """Arithmetic on names. One that is not a plain word goes between `backticks`."""

    text: str

    @cached_property
    def _tree(self) -> ast.expr:
        quoted: dict[str, str] = {}

        def plain(match: re.Match[str]) -> str:
            if match[1] is None:
                return "**" if match[0] == "^" else match[0]
            quoted[word := f"__{len(quoted)}"] = match[1]
            return word

        if len(self.text) > _MOST_LETTERS:
            raise ValueError(f"a formula may have {_MOST_LETTERS:,} characters")
        try:
            source = re.sub(r"""`([^`]*)`|'[^']*'|"[^"]*"|\^""", plain, self.text.strip())
            tree = ast.parse(source.replace("\n", " "), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ValueError(
                f"'{self.text:.80}' cannot be read as a formula. Put any name that is not a plain "
                "word, or that Python reserves, between `backticks`, and a formula that has a "
                "comma in quotes."
            ) from None
        if len(nodes := list(ast.walk(tree))) > _MOST_PARTS:
            raise ValueError("this formula is too long")
        for node in nodes:
            if isinstance(node, ast.Name):
                node.id = quoted.get(node.id, node.id)
        return tree

    @cached_property
    def names(self) -> set[str]:
        nodes = list(ast.walk(self._tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}

    @cached_property
    def reads(self) -> set[str]:
        """Its `names`, but with cells such as `k[0]` for an array of which it takes only those."""
        nodes = list(ast.walk(self._tree))
        cells = {node.value: _cell(node) for node in nodes if isinstance(node, ast.Subscript)}
        named = (node for node in nodes if isinstance(node, ast.Name) and node.id in self.names)
        return {cells.get(node) or node.id for node in named}

    def __call__(self, columns: Columns) -> NDArray[Any]:
        """Return its `(n, 1)` or `(n, k)` values. Any mistake in it is a `ValueError`."""
        values = np.asarray(self.value(columns))
        [rows] = np.broadcast_shapes(*{column.shape[:1] for column in columns.values()})
        return np.broadcast_to(values, (rows, values.shape[1] if values.ndim else 1))

    def value(self, columns: Columns) -> Any:
        """Return its value in whatever shape the arithmetic gives. The columns may be traced."""
        try:
            with np.errstate(all="ignore"):
                return _value(self._tree, columns)
        except (TypeError, OverflowError):
            raise ValueError(f"'{self.text:.80}' does arithmetic on what is no number") from None

    def holds(self, columns: Columns) -> Mask:
        """Flag the points at which a condition is true, in every cell if it is of an array."""
        if (values := self(columns)).dtype != bool:
            raise ValueError(f"'{self.text:.80}' is not a comparison, such as a < b")
        return np.asarray(values.all(axis=1))

    def excesses(self, columns: Columns) -> list[Array]:
        """Return by how much each inequality of a plain comparison is broken."""
        if not isinstance(tree := self._tree, ast.Compare):
            return []
        signs = {ast.Lt: 1, ast.LtE: 1, ast.Gt: -1, ast.GtE: -1}
        with np.errstate(all="ignore"):
            sides = pairwise(_value(side, columns) for side in (tree.left, *tree.comparators))
            return [
                signs[type(op)] * (left - right)
                for op, (left, right) in zip(tree.ops, sides, strict=True)
                if type(op) in signs
            ]

    def unreduced(self) -> set[str]:
        """Return the names whose shape its value takes."""
        return _unreduced(self._tree)

    def is_whole(self, whole: Collection[str]) -> bool:
        """Say whether it gives whole numbers, if the names `whole` are."""
        return _is_whole(self._tree, whole)


def _value(node: ast.expr, columns: Columns) -> Any:
    def of(*parts: ast.expr) -> list[Any]:
        return [_value(part, columns) for part in parts]

    match node:
        case ast.Constant(str() | bool() as constant):
            return np.array(constant, bool if isinstance(constant, bool) else object)
        case ast.Constant(int() | float() as number):
            return np.float64(number)
        case ast.Name(name) if name in columns:
            return columns[name]
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Name(name):
            raise ValueError(f"'{name}' is not known here. {suggest(name, columns)}")
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](*map(_real, of(left, right)))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](*of(operand))
        case ast.BoolOp(op, values):
            return reduce(_OPERATORS[type(op)], of(*values))
        case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
            pairs = zip(ops, pairwise(of(left, *others)), strict=True)
            return reduce(np.logical_and, (_OPERATORS[type(op)](*pair) for op, pair in pairs))
        case ast.IfExp(test, body, otherwise):
            return np.where(*of(test, body, otherwise))
        case ast.Subscript() if (cell := _cell(node)) and cell in columns:
            return columns[cell]
        case ast.Subscript(ast.Name() as array, index) if (at := _position(index)) is not None:
            cells = np.atleast_2d(*of(array))
            if not -cells.shape[1] <= at < cells.shape[1]:
                raise ValueError(f"'{array.id}' has no cell {at}: they are counted from 0")
            return cells[:, [at]]
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            return getattr(np, name)(*of(argument))
        case ast.Call(ast.Name(name), [argument], []) if name in _REDUCTIONS:
            cells = np.atleast_2d(*of(argument)).astype(float)
            masked = np.ma.masked_where(np.isnan(cells), cells)
            return _REDUCTIONS[name](masked, axis=1, keepdims=True).filled(np.nan)
        case ast.Call(ast.Name(name), [_, *_] as arguments, []) if name in _REDUCTIONS:
            return getattr(np, name)(np.broadcast_arrays(*of(*arguments)), axis=0)
        case ast.Call(ast.Name(name)) if name not in (*_FUNCTIONS, *_REDUCTIONS):
            hint = suggest(name, [*_FUNCTIONS, *_REDUCTIONS])
            raise ValueError(f"there is no function '{name}'. {hint}")
    raise ValueError(f"'{ast.unparse(node):.80}' is not arithmetic that a formula can hold")


def _real(value: Any) -> Any:
    """Return numbers and truths as floats. A traced column holds floats already."""
    known = np.isscalar(value) or isinstance(value, np.ndarray)
    return np.asarray(value, float) if known else value


def _position(index: ast.expr) -> int | None:
    text = ast.unparse(index)
    return int(text) if re.fullmatch(r"-?\d{1,9}", text) else None


def _cell(node: ast.Subscript) -> str:
    """Return the name that a cell has as an input, or nothing if it is counted from the end."""
    at = _position(node.slice)
    return "" if at is None or at < 0 else f"{getattr(node.value, 'id', '')}[{at}]"


def _unreduced(node: ast.AST) -> set[str]:
    match node:
        case ast.Name(name):
            return {name}
        case ast.Subscript():
            return set()
        case ast.Call(ast.Name(name), [_]) if name in _REDUCTIONS:
            return set()
        case ast.Call(args=arguments):
            return set().union(*map(_unreduced, arguments))
    return set().union(*map(_unreduced, ast.iter_child_nodes(node)))


def _is_whole(node: ast.expr, whole: Collection[str]) -> bool:
    match node:
        case ast.Constant(int()):
            return True
        case ast.Name(name) | ast.Subscript(ast.Name(name)):
            return name in whole
        case ast.Call(ast.Name(name)) if name in _ROUNDINGS:
            return True
        case ast.Call(ast.Name("abs" | "max" | "min" | "sum"), parts):
            return all(_is_whole(part, whole) for part in parts)
        case ast.UnaryOp(_, operand):
            return _is_whole(operand, whole)
        case ast.BinOp(left, ast.Pow(), ast.Constant(int())):
            return _is_whole(left, whole)
        case ast.BinOp(_, ast.Div() | ast.Pow()):
            return False
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return _is_whole(left, whole) and _is_whole(right, whole)
    return False
