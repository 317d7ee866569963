"""Timing a request from when the server starts on it, which the protocol does not tell.

Servers take requests in the order of their arrival, and by default one at a time. So a request has
surely started once the one before it, or any later one, has been answered. A study's workers share
that knowledge through a folder with a numbered ticket for each request.
"""

import os
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from uqcore.simulators.base import Unavailable

T = TypeVar("T")

PATIENCE = 5
"""How many timeouts a server may stay silent. It works on at a request that was given up."""
_ANSWERED = ".answered"
_POLL = 0.2
_FORGOTTEN = 90.0  # seconds after which a ticket that nobody waits behind is of an earlier start


class Blocked(Exception):
    """The server may still be busy with a request that was given up."""


def timed(request: Callable[[], T], timeout: float, folder: Path) -> T:
    """Return the answer. Raise `TimeoutError` or `Blocked`, which leave the ticket in the queue."""
    ticket, answer = _take_ticket(folder), Future[T]()

    def send() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=send, daemon=True).start()
    _wait(answer, ticket, timeout)
    with suppress(FileNotFoundError):
        if isinstance(answer.exception(), Unavailable):  # which shows nothing about the queue
            ticket.unlink()
        else:
            ticket.rename(ticket.with_suffix(_ANSWERED))
    return answer.result()


def _take_ticket(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    others = sorted(folder.glob("[0-9]*"))
    number = int(others[-1].name.partition("-")[0]) + 1 if others else 0
    ticket = folder / f"{number:09d}-{secrets.token_hex(4)}"
    ticket.touch()
    now = ticket.stat().st_mtime  # by the file server's clock
    superseded = [other for other in others if other.suffix == _ANSWERED][:-1]
    for other in others:
        with suppress(FileNotFoundError):
            if other in superseded or (
                not other.suffix and now - other.stat().st_mtime > _FORGOTTEN
            ):
                other.unlink()
    return ticket


def _wait(answer: "Future[T]", ticket: Path, timeout: float) -> None:
    working = silence = 0.0
    rivals: set[Path] | None = None
    last = time.monotonic()
    while not wait([answer], _POLL).done:
        now = time.monotonic()
        passed, last = min(now - last, 10 * _POLL), now  # any more was a suspension
        tickets = set(ticket.parent.glob("[0-9]*"))
        answered = max((other.stem for other in tickets if other.suffix), default="")
        ahead = [other for other in tickets if answered < other.stem < ticket.name]
        # Requests that were sent at about the same time may have arrived in another order.
        rivals = {other for other in tickets if not other.suffix} if rivals is None else rivals
        if rivals - tickets:
            working, silence, rivals = 0.0, 0.0, rivals & tickets
        working, silence = 0.0 if ahead else working + passed, silence + passed
        if working > timeout:
            raise TimeoutError
        if ahead and silence > PATIENCE * timeout:
            raise Blocked
        for held in (ticket, *ahead):
            with suppress(FileNotFoundError):
                os.utime(held)
