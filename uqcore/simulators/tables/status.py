"""Which runs of a table failed, by the table's own account."""

from collections.abc import Mapping, Sequence

from uqcore.errors import InputError
from uqcore.simulators.base import Outcome
from uqcore.simulators.tables.columns import FileTable

_GOOD = {"ok", "okay", "success", "successful", "succeeded", "done", "finished", "complete"}
_GOOD |= {"completed", "converged", "passed", "pass", "good", "valid", "normal", "true", "yes"}
_BAD = ("fail", "err", "crash", "diverg", "abort", "kill", "cancel", "time", "not", "false")
_YES, _NO = {"true", "yes", "y", "1"}, {"false", "no", "n", "0"}
# Titles of columns that tell, with the words that mean success under each.
_TELLING = dict.fromkeys(("run_status", "status", "job_status", "state"), _GOOD)
_TELLING |= dict.fromkeys(("success", "succeeded", "converged", "ok"), _GOOD | _YES)
_TELLING |= dict.fromkeys(("crashed", "diverged", "failed"), _NO)
_TELLING |= {title: {"0"} for title in ("exit_code", "exit_status", "return_code", "returncode")}

Succeeded = Mapping[str, Sequence[str | int | bool]]


def declared_failures(table: FileTable, succeeded: Succeeded | None) -> dict[int, Outcome]:
    """Return the outcome of each row that is marked with anything but a word for success."""
    failures, message = {}, table.find("run_message")
    for column, good in _status_columns(table, succeeded).items():
        for row, word in enumerate(_words(table, column)):
            if word not in good:
                said = "" if message is None else table.text(row, message)
                marked = f"{table.place(row, column)}: marked as '{table.text(row, column):.40}'"
                timed_out = word.replace("_", "").replace(" ", "") in ("timeout", "timedout")
                failures[row] = Outcome("timeout" if timed_out else "failed", said or marked)
    return failures


def _words(table: FileTable, column: int) -> list[str]:
    return [table.text(row, column).lower().removesuffix(".0") for row in range(len(table))]


def _status_columns(table: FileTable, succeeded: Succeeded | None) -> dict[int, set[str]]:
    """Return the columns that tell of failure, each with its words for success."""
    if succeeded is not None:
        return {table.require(t): {str(w).lower() for w in good} for t, good in succeeded.items()}
    found = {}
    for title, good in _TELLING.items():
        is_ours = title == "run_status"
        column = table.find(title)
        if column is None or (not is_ours and column in map(table.find, table.expected)):
            continue
        words = _words(table, column)
        unknown = {word for word in words if word and word not in good}
        if title == "state" and not any(word.startswith(_BAD) for word in unknown):
            continue  # of something other than the run
        # What `failed` may be the run, or the structure in it.
        is_clear = good & set(words) or all(word.startswith(_BAD) for word in unknown)
        if is_clear and not (title == "failed" and unknown):
            found[column] = good | {""}
        elif is_ours or title == "failed" or (title == "status" and len(unknown) > 1):
            row = next(row for row, word in enumerate(words) if word in unknown)
            raise InputError(
                f"{table.place(row, column)}: '{table.text(row, column):.40}' may or may not mean "
                f"that the run failed. Give the simulator `succeeded: {{{table.header[column]}: "
                "[WORD]}`, or `succeeded: {}` to ignore it. In a file to import, write `ok`."
            )
    return found
