"""Terms of a user's mean, written as arithmetic. They are parsed and never executed."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import InputError, suggest

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS = ("abs", "cos", "exp", "log", "log10", "sin", "sqrt", "tan", "tanh")
_LONGEST = 300


def evaluate_terms(terms: Sequence[str], names: Sequence[str], x: Array) -> Array:
    """Return the `(n, q)` values of terms such as `a * log(b)` at the columns called `names`."""
    columns = {"pi": np.float64(np.pi)} | dict(zip(names, x.T, strict=True))
    values = np.empty((len(x), len(terms)))
    for position, term in enumerate(terms):
        try:
            if len(term) > _LONGEST:
                raise ValueError(f"it is longer than {_LONGEST} characters.")
            tree = ast.parse(term.strip().replace("^", "**"), mode="eval")
            with np.errstate(all="ignore"):
                values[:, position] = _value(tree.body, columns)
        except (SyntaxError, ValueError, OverflowError) as error:
            reason = "it is not arithmetic." if isinstance(error, SyntaxError) else error
            raise InputError(f"The mean's term '{term[:60]}' cannot be read: {reason}") from None
    return values


def check_terms(terms: Sequence[str], names: Sequence[str]) -> None:
    """Raise an InputError unless each term is arithmetic on `names`."""
    evaluate_terms(terms, names, np.ones((1, len(names))))


def _value(node: ast.expr, columns: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name(id=name):
            if name not in columns:
                raise ValueError(f"there is no input '{name}'. {suggest(name, columns)}")
            return columns[name]
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_value(left, columns), _value(right, columns))
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand, columns))
        case ast.Call(ast.Name(id=name), [argument], []):
            if name not in _FUNCTIONS:
                raise ValueError(f"there is no function '{name}'. {suggest(name, _FUNCTIONS)}")
            return getattr(np, name)(_value(argument, columns))
    raise ValueError(f"use only inputs, numbers, + - * / ** and {', '.join(_FUNCTIONS)}.")
