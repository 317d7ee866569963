"""How a long computation says how far it is. It is given a callback, and prints nothing."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

OnProgress = Callable[[str, float, float | None], None]
"""Called with what is being done, how much of it is done, and the total if that is known."""


def silent(what: str, done: float, total: float | None) -> None:
    """Tell nobody."""


def counting(items: Iterable[T], total: int, what: str, progress: OnProgress) -> Iterator[T]:
    """Yield the items, and report each as done when the next is asked for."""
    progress(what, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        progress(what, done, total)
