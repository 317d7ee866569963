"""Reading the messages of failed runs: what one comes down to, and which are alike."""

import re
from collections import Counter
from collections.abc import Iterable

_LONGEST_GIST = 300
_ALARM = r"error|fail|fatal|cannot|can't|unable|denied|unavailable|expired|exceed|reached"
_ALARM += r"|could not|not (found|available|granted)|\bno (valid |free )?licen|\bdown\b"
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # colours, and terminal codes
_LICENCE = r"licen[cs]|flex(lm|net)"


def gist(message: str) -> str:
    """Return the reason for a failure in one line, with the solver's own last words on it."""
    reason, *rest = _CONTROL.sub("", message).splitlines() or [""]
    start = next((i for i, line in enumerate(rest) if line in ("[stdout]", "[stderr]")), len(rest))
    printed = [line.strip() for line in rest[start:] if line.strip() and line[0] + line[-1] != "[]"]
    alarming = [line for line in printed if re.search(_ALARM, line, re.IGNORECASE)]
    telling = [line for line in alarming if _is_about_a_licence(line)] or alarming
    last = (telling or printed * ("[stderr]" in rest))[-1:]
    if not last or last[0] in reason:
        return reason[:_LONGEST_GIST]
    return f"{reason.rstrip('.')}: {last[0][:_LONGEST_GIST]}"


def kind_of(message: str) -> str:
    """Return what failures of one cause share, whatever their inputs, times and addresses."""
    return re.sub(r"0x[0-9a-f]+|[-+]?\d[\d.e+-]*", "#", gist(message))


def commonest(messages: Iterable[str]) -> tuple[str, int]:
    """Return the gist of the commonest kind of failure, and how many are of that kind."""
    kinds = [(kind_of(message), message) for message in messages]
    [(kind, count)] = Counter(kind for kind, _ in kinds).most_common(1)
    return gist(next(message for each, message in kinds if each == kind)), count


def lacks_licence(message: str) -> bool:
    return any(map(_is_about_a_licence, message.splitlines()))


def _is_about_a_licence(line: str) -> bool:
    return all(re.search(words, line, re.IGNORECASE) for words in (_LICENCE, _ALARM))
