"""A `map` that starts at once in this thread, and gives items to workers only if that pays.

It never waits for a worker to arrive, and does again itself whatever a worker fails to do.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle

WORTH_SECONDS = 8.0  # about twice what a worker takes to start and to import SciPy


def share(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    ask: Callable[[int], None],
    offer: Callable[[Callable[[], bytes]], Future[Any] | None],
) -> list[Any]:
    """Return `function` of each item. This thread takes from the front, and workers from the back.

    `ask` is told how many workers could be used. `offer` starts a pickled call on an idle one,
    or returns None.
    """
    waiting = deque(range(len(items)))
    results: dict[int, Any] = {}
    given: dict[int, Future[Any]] = {}
    taking, over, began = threading.Lock(), threading.Event(), time.monotonic()

    def pays() -> bool:
        each = (time.monotonic() - began) / (len(results) + 1)
        return bool(given) or each * len(waiting) > WORTH_SECONDS

    def last() -> bytes:
        return cloudpickle.dumps(partial(function, items[waiting[-1]]))

    def hand_out() -> None:
        with suppress(Exception):  # with no cluster to be had, this thread's caller does it all
            while not over.wait(0.1) and waiting:
                while pays():
                    ask(len(waiting) + sum(not future.done() for future in given.values()))
                    with taking:
                        if not (waiting and (future := offer(last))):
                            break
                        given[waiting.pop()] = future
        ask(0)

    if len(items) > 1:
        threading.Thread(target=hand_out, daemon=True).start()
    try:
        while True:
            with taking:
                if not waiting:
                    break
                index = waiting.popleft()
            results[index] = function(items[index])
    finally:
        over.set()
    for index, future in given.items():
        try:
            results[index] = future.result()
        except Exception:
            results[index] = function(items[index])
    return [results[index] for index in range(len(items))]
