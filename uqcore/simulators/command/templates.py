"""Writing inputs into a solver's deck and command, and noting any that were rounded on the way."""

import math
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from jinja2 import (
    Environment,
    StrictUndefined,
    Template,
    TemplateAssertionError,
    TemplateError,
    meta,
    nodes,
    pass_context,
)
from jinja2.sandbox import SandboxedEnvironment

from uqcore.errors import SettingError, suggest
from uqcore.simulators.base import Inputs
from uqcore.simulators.command.shell.quoting import stand_in
from uqcore.simulators.spelling import Typed, spell
from uqcore.simulators.values.numerals import number

Delimiters = tuple[str, str]
MIN_DIGITS = 3
_MOST_DIGITS = 4300  # of a whole number: Python writes none that is longer
_MATHS = ("pi", "sqrt", "exp", "log", "log10", "sin", "cos", "tan", "radians", "floor", "ceil")
_PERCENT = re.compile(r"%%|%(?:\((\w+)\))?([-+ #0]*\d*(?:\.\d+)?[a-zA-Z])")
_SPECIAL = re.compile(r"""[\\"`]|\$(?![A-Za-z_]|\{\w+\})""")


class _Traced(float):
    """An input that remembers each value that it was written as."""

    def __init__(self, value: float) -> None:
        self.seen: list[float] = []

    def note(self, text: str) -> str:
        if (value := number(text.strip())) is not None:
            self.seen.append(value)
        return text

    def as_written(self) -> float:
        return min(self.seen, key=lambda seen: abs(seen - self), default=float(self))

    def __str__(self) -> str:
        return self.note(spell(float(self)))

    def __format__(self, spec: str) -> str:
        return self.note(format(float(self), spec)) if spec else str(self)

    def __round__(self, digits: Any = None) -> Any:
        rounded = round(float(self), digits)
        self.seen.append(float(rounded))
        return rounded


def width(value: object, columns: int) -> str:
    """Right-justify a value in a fixed field, with as many digits as fit."""
    if isinstance(value, Typed) and len(value.text) <= columns:
        return value.text.rjust(columns)
    if not isinstance(value, float):
        if len(spell(value)) > columns:
            raise ValueError(f"'{value}' does not fit in {columns} columns")
        return spell(value).rjust(columns)
    exact = float(value)
    texts = [spell(exact)]
    for digits in range(min(columns, 24)):
        mantissa, _, power = f"{exact:#.{digits}e}".partition("e")
        fixed = f"{exact:#.{digits}f}"
        texts += [fixed, re.sub(r"^(-?)0\.(?=\d)", r"\1.", fixed), f"{mantissa}e{int(power or 0)}"]
    fitting = [text for text in texts if len(text) <= columns]
    best = min(fitting, key=lambda text: abs(float(text) - exact), default=None)
    if best is None or not abs(float(best) - exact) <= 5 * 10**-MIN_DIGITS * abs(exact):
        raise ValueError(f"{exact!r} does not fit in {columns} columns with {MIN_DIGITS} digits")
    return (value.note(best) if isinstance(value, _Traced) else best).rjust(columns)


def _percent(text: Any, values: Any) -> Any:
    """Apply `%`, noting how it writes each input."""
    result = text % values
    if isinstance(text, str):
        ordered = iter(values if isinstance(values, tuple) else (values,))
        for key, spec in (field for field in _PERCENT.findall(text) if field[1]):
            if isinstance(value := values[key] if key else next(ordered, None), _Traced):
                value.note(f"%{spec}" % float(value))
    return result


def _power(base: Any, exponent: Any) -> Any:
    """Apply `**`, which for whole numbers has no limit of its own."""
    whole = isinstance(base, int) and isinstance(exponent, int)
    if whole and abs(base) > 1 and exponent > _MOST_DIGITS / math.log10(abs(base)):
        raise OverflowError(f"a power has more than {_MOST_DIGITS:,} digits")
    return base**exponent


class _Environment(SandboxedEnvironment):
    """Only a sandboxed environment lets operators be intercepted."""

    intercepted_binops = frozenset({"%", "**"})


@lru_cache(maxsize=8)
def _environment(delimiters: Delimiters, newline: Any = "\n") -> Environment:
    start, end = delimiters
    left, right = ("{", "}") if delimiters == ("{{", "}}") else delimiters
    environment = _Environment(
        f"{left}%", f"%{right}", start, end, f"{left}#", f"#{right}",
        undefined=StrictUndefined, keep_trailing_newline=True, newline_sequence=newline,
        # With these two, nothing is worked out while a template is compiled, where no limit holds.
        optimized=False, finalize=pass_context(lambda _, value: spell(value)),
    )  # fmt: skip
    environment.binop_table |= {"%": _percent, "**": _power}
    environment.filters["width"] = width
    environment.filters["format"] = lambda text, *args, **named: _percent(str(text), named or args)
    environment.globals.update({name: getattr(math, name) for name in _MATHS})
    return environment


@lru_cache(maxsize=64)
def _compiled(source: str, delimiters: Delimiters) -> Template:
    return _environment(delimiters, "\r\n" if "\r\n" in source else "\n").from_string(source)


def check_template(key: str, source: str, delimiters: Delimiters, names: Collection[str]) -> None:
    """Raise `InputError` for bad syntax, or a variable that is not among `names`."""
    try:
        _compiled(source, delimiters)
        tree = _environment(delimiters).parse(source)
    except TemplateError as error:
        hint = "If the text has braces of its own, choose other `delimiters`."
        if isinstance(error, TemplateAssertionError):
            hint = "The filter for a fixed field is `width(N)`."
        reason = f"line {getattr(error, 'lineno', 1)}: {str(error.message).rstrip('.')}"
        raise SettingError(f"{key}", f"{reason}. {hint}") from None
    if list(meta.find_referenced_templates(tree)):
        raise SettingError(
            f"{key}", "a template cannot include another. List each under `templates`."
        )
    for constant in tree.find_all(nodes.Const):
        constant.value = None  # or Jinja would work out every constant expression in what follows
    for name in sorted(meta.find_undeclared_variables(tree) - set(names)):
        hint = "Set `stochastic: true`." if name == "seed" else suggest(name, names)
        raise SettingError(f"{key}", f"'{name}' is not an input. {hint}")


def variables(source: str, delimiters: Delimiters) -> set[str]:
    return {node.name for node in _environment(delimiters).parse(source).find_all(nodes.Name)}


def is_plain(source: str, delimiters: Delimiters) -> bool:
    """Say whether a template only puts values in place, and so cannot take long."""
    plain = nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const, nodes.Getitem
    tree = _environment(delimiters).parse(source)
    return all(isinstance(node, plain) for node in tree.find_all(nodes.Node))


def literal_text(source: str, delimiters: Delimiters) -> str:
    """Return a template with a zero byte in place of each expression."""
    tokens = _environment(delimiters).lex(source)
    return "".join(
        t if kind == "data" else "\0" * (kind == "variable_end") for _, kind, t in tokens
    )


@lru_cache(maxsize=64)
def _used_in_full(source: str, delimiters: Delimiters) -> set[str]:
    """Return the variables that a template uses other than by formatting or comparing them."""
    tree = _environment(delimiters).parse(source)
    direct: list[nodes.Node | None] = []
    for node in tree.find_all((nodes.Filter, nodes.Mod, nodes.Call, nodes.Compare)):
        if isinstance(node, nodes.Filter) and node.name in ("width", "round", "format"):
            direct += [node.node, *node.args]
        elif isinstance(node, nodes.Mod) and isinstance(node.left, nodes.Const):
            direct += getattr(node.right, "items", [node.right])
        elif isinstance(node, nodes.Call) and getattr(node.node, "attr", "") == "format":
            direct += node.args
        elif isinstance(node, nodes.Compare):
            direct += [node.expr, *(operand.expr for operand in node.ops)]
    passed = set(map(id, direct))
    return {node.name for node in tree.find_all(nodes.Name) if id(node) not in passed}


class Renderer:
    """Renders the templates of one run. Shell code has placeholders for its `values`."""

    def __init__(self, inputs: Inputs, run: int, delimiters: Delimiters) -> None:
        self.values: list[str] = []
        self._delimiters = delimiters
        self._traced = {
            n: _Traced(v)
            for n, v in inputs.items()
            if isinstance(v, float) and not isinstance(v, Typed)
        }
        self._lists = {
            n: list(map(_Traced, v))
            for n, v in inputs.items()
            if isinstance(v, list) and isinstance(v[0], float)
        }
        self._variables = {**inputs, **self._traced, **self._lists, "run": run, "input": inputs}
        self._in_full: set[str] = set()

    def render(self, source: str) -> str:
        self._in_full |= _used_in_full(source, self._delimiters)
        return _compiled(source, self._delimiters).render(self._variables)

    def shell(self, source: str) -> str:
        """Render code for the shell."""

        def mark(value: object) -> str:
            self.values.append(spell(value))
            return stand_in(len(self.values) - 1, self.values[-1])

        self._in_full |= _used_in_full(source, self._delimiters)
        template = _environment(self._delimiters).overlay(finalize=mark).from_string(source)
        return template.render(self._variables)

    def word(self, source: str) -> str:
        """Render one word for the shell, in which only `$NAME` and `${NAME}` are expanded."""
        return '"' + _SPECIAL.sub(r"\\\g<0>", self.shell(source)) + '"'

    def written(self) -> Inputs:
        """Return the inputs that were only ever written rounded, at the closest such value."""
        closest = {
            name: value.as_written()
            for name, value in self._traced.items()
            if value.seen and name not in self._in_full
        }
        lists = {name: [v.as_written() for v in values] for name, values in self._lists.items()}
        asked: Inputs = {**self._traced, **self._lists}  # type: ignore[dict-item]
        return {name: seen for name, seen in (closest | lists).items() if seen != asked[name]}
