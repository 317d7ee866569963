"""The errors that users see as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UqflowError(Exception):
    """The study could not finish. The command exits with status 1."""

    exit_status = 1


class InputError(UqflowError, ValueError):
    """A file or an argument of the user's is wrong. The command exits with status 2."""

    exit_status = 2


class SettingError(InputError):
    """A mistake at one key of the study file, such as `design.size`."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(key, reason)
        self.key, self.reason = key, reason

    def __str__(self) -> str:
        return f"{self.key}: {self.reason}"


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to `word`, or lists the choices."""
    known = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(str(word).lower(), known, n=1):
        return f"Did you mean '{known[near[0]]}'?"
    if not known:
        return "There is none to choose from."
    names = list(known.values())
    return f"Expected one of: {', '.join(names[:25])}{', ...' if len(names) > 25 else '.'}"
