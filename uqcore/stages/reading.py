"""Noting what a stage reads of a study, so that its result is redone exactly when that changes.

Every result depends on its own settings, the inputs, the outputs and the runs. What else it depends
on is seen as it is computed: the observations, the scenarios and the other stages.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass, replace
from enum import Enum
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from uqcore.settings import Settings, digest

if TYPE_CHECKING:
    from uqcore.stages.problem import Problem

Query = TypeVar("Query", bound=Callable[..., Any])
_SECTIONS = ("observations", "scenarios", "stages", "unrun")
_QUERIES: dict[str, tuple[Callable[..., Any], type[Enum] | None]] = {}


class _Noted(Mapping[str, Any]):
    """A section of a problem. Each way of reading it adds an entry to `read`."""

    def __init__(self, problem: "Problem", section: str, read: set[str]) -> None:
        self.problem, self._section, self.read = problem, section, read
        self._items: Mapping[str, Any] = getattr(problem, section)

    def __getitem__(self, name: str) -> Any:
        self.read.add(f"item {self._section} {name}")
        return self._items[name]

    def __contains__(self, name: object) -> bool:
        self.read.add(f"has {self._section} {name}")
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        self.read.add(f"names {self._section} ")
        return iter(self._items)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        """What a worker reads cannot be seen, so all of it counts."""
        return dict, (dict(self.items()),)


def noting(problem: "Problem", read: set[str]) -> "Problem":
    """Return the same problem, which adds to `read` whatever is read of it."""
    sections: dict[str, Any] = {name: _Noted(problem, name, read) for name in _SECTIONS}
    return replace(problem, **sections)


def query(of: type[Enum] | None = None) -> Callable[[Query], Query]:
    """Mark a function of a problem, and maybe of one member of an enum, that surveys the stages.

    A stage that calls it then depends on its answer, and not on every stage's settings.
    """

    def mark(function: Query) -> Query:
        _QUERIES[function.__name__] = function, of

        @wraps(function)
        def noted(problem: "Problem", *member: Enum) -> Any:
            if isinstance(stages := problem.stages, _Noted):
                stages.read.add(f"query {function.__name__} {''.join(m.name for m in member)}")
                problem = stages.problem
            return function(problem, *member)

        return cast(Query, noted)

    return mark


def digest_of_reads(problem: "Problem", read: Iterable[str]) -> str:
    """Return a digest of what these readings give in a problem."""
    return digest([(entry, _plain(_answer(problem, entry))) for entry in sorted(read)])


def _answer(problem: "Problem", entry: str) -> object:
    kind, where, name = entry.split(" ", 2)
    if kind == "query":
        function, of = _QUERIES.get(where, (lambda _: None, None))
        return function(problem, of[name]) if of else function(problem)
    section = getattr(problem, where)
    return {"item": section.get(name), "has": name in section, "names": list(section)}[kind]


def _plain(value: Any) -> object:
    """Return settings, observations and the like as JSON-like data."""
    if isinstance(value, Settings):
        return value.model_dump(mode="json", exclude_defaults=True)
    if is_dataclass(value):
        return _plain(vars(value))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Enum):
        return value.name
    return value.tolist() if isinstance(value, np.ndarray) else value
