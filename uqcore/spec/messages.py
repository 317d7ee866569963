"""Turning pydantic's list of errors into the one message that helps most."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from uqcore.errors import InputError, suggest
from uqcore.spec.source import Keys, Source

_WORDS = {
    "Input should be greater": "expected a number greater",
    "Input should be less": "expected a number less",
    "Input should be": "expected",
    "Value error, ": "",
    "a valid dictionary": "keys with values",
    "a valid tuple": "a list",
    "a valid ": "a ",
    "a integer": "a whole number",
    ", unable to parse string as an integer": "",
    ", unable to parse string as a number": "",
    "Tuple should have": "expected",
    "List should have": "expected",
    "Dictionary should have": "expected",
    " after validation": "",
}
_ELSEWHERE = {  # what other tools call a key, where spelling cannot lead to ours
    "gaussian": "normal",
    "constant": "fixed",
    "value": "fixed",
    "range": "uniform",
    "bounds": "uniform",
    "min": "low",
    "max": "high",
    "mu": "mean",
    "sigma": "sd",
    "end": "stop",
    "env": "environment",
    "regex": "pattern",
    "file": "from",
    "column": "key",
    "runs": "size",
    "samples": "size",
    "n": "size",
    "partition": "queue",
    "time": "walltime",
    "parameters": "inputs",
    "variables": "inputs",
}
_LAWS = {"triangular": "triang", "weibull": "weibull_min", "exponential": "expon"}
_LAWS |= {"gumbel": "gumbel_r", "beta": "beta", "gamma": "gamma", "poisson": "poisson"}


def explain(error: ValidationError, model: type[BaseModel], source: Source) -> InputError:
    """Describe the first mistake. Of a union's attempts, the one that got furthest speaks."""
    errors = [(_keys(details, source.data), details) for details in error.errors()]
    misspelt = [item for item in errors if item[1]["type"] == "extra_forbidden"]
    section = (misspelt or errors)[0][0][:1]
    errors = [item for item in errors if item[0][:1] == section]
    keys, details = max(errors, key=lambda item: (len(item[0]), _rank(item[1])))
    if details["type"] == "invalid_key":
        reason = f"{details['input']!r} is not a key. Write decimals with a point, not a comma."
        return source.error(keys[:-1], reason)
    if details["type"] == "extra_forbidden":
        hint = _instead_of(str(keys[-1]), list(_fields(model, keys[:-1])))
        return source.error(keys, f"unknown key. {hint}")
    if details["type"] == "missing":
        if isinstance(keys[-1], int):
            reason = f"too few values in {details['input']!r:.60}. Put commas between them."
            return source.error(keys[:-1], reason)
        return source.error(keys, "this key is required")
    same = [d for k, d in errors if k == keys and _rank(d) == _rank(details)]
    return source.error(keys, _reason(same, list(dict.fromkeys(_fields(model, keys)))))


def _instead_of(key: str, allowed: Sequence[str]) -> str:
    if key.partition(":")[0] in allowed:
        return "Put a space after the colon."
    if "formula" in allowed and ")" in key and "(" not in key:
        return "Put a formula that has a comma in quotes, and a list in square brackets."
    if key.endswith(")") and "(" not in key:
        return "Write a list in square brackets, as in [1, 2]."
    if (ours := _ELSEWHERE.get(key.lower())) in allowed:
        return f"Did you mean '{ours}'?"
    if "scipy" in allowed and (law := _LAWS.get(key.lower())):
        return f"Write it as `scipy: {{{law}: {{...}}}}`, with the parameters of scipy.stats.{law}."
    return suggest(key, allowed)


def _rank(details: ErrorDetails) -> int:
    kind = details["type"]
    if kind.endswith(("_type", "_parsing")) or kind == "literal_error":
        return 0
    return {"extra_forbidden": 3, "value_error": 2}.get(kind, 1)


def _reason(alternatives: list[ErrorDetails], allowed: Sequence[str]) -> str:
    first = alternatives[0]
    if first["type"] == "value_error":
        return first["msg"].removeprefix("Value error, ")
    expected = []
    for details in alternatives:
        text = re.sub(r" or instance of \w+", "", details["msg"])
        text = "the path of a file" if details["type"] == "path_type" else text
        for theirs, ours in _WORDS.items():
            text = text.replace(theirs, ours)
        expected.append(text.removeprefix("expected "))
    reason = f"expected {' or '.join(dict.fromkeys(expected))}"
    if first["type"] not in ("too_long", "too_short"):
        reason += ", not nothing" if first["input"] is None else f", not {first['input']!r:.60}"
    if allowed and any(details["type"] == "model_type" for details in alternatives):
        return f"{reason}. Its keys are: {', '.join(allowed)}."
    words = [d["ctx"]["expected"] for d in alternatives if d["type"] == "literal_error"]
    choices = "".join(words).split("'")[1::2]
    hint = suggest(first["input"], choices)
    return f"{reason}. {hint}" if hint.startswith("Did") else reason


def _keys(details: ErrorDetails, data: Any) -> Keys:
    """Return an error's place in the file, without the labels that pydantic gives to unions."""
    keys = []
    for key in details["loc"]:
        in_list = isinstance(data, list) and isinstance(key, int) and key < len(data)
        if in_list or (isinstance(data, dict) and key in data):
            keys.append(key)
            data = data[key]
    return [*keys, details["loc"][-1]] if details["type"] == "missing" else keys


def _fields(kind: Any, keys: Keys) -> Iterator[str]:
    """Yield the keys that are allowed at `keys` within a type."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = {field.alias or name: field for name, field in kind.model_fields.items()}
        if not keys:
            yield from fields
        elif keys[0] in fields:
            yield from _fields(fields[str(keys[0])].annotation, keys[1:])
    elif get_origin(kind) is list and not (keys and isinstance(keys[0], int)):
        yield from _fields(get_args(kind)[0], keys)  # one item may be written without its list
    elif get_origin(kind) in (dict, list):
        yield from _fields(get_args(kind)[-1], keys[1:]) if keys else ()
    else:
        for argument in get_args(kind):
            yield from _fields(argument, keys)
