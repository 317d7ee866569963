"""Which runs of a table failed, by the table's own account."""

import re
from collections.abc import Mapping, Sequence

from uqcore.errors import InputError
from uqcore.simulators.base import Outcome
from uqcore.simulators.tables.columns import FileTable, spellings
from uqcore.status import Status

_GOOD = {"ok", "okay", "success", "successful", "succeeded", "done", "finished", "complete"}
_GOOD |= {"completed", "converged", "passed", "pass", "good", "valid", "normal", "true", "yes"}
_BAD = ("fail", "err", "crash", "diverg", "abort", "kill", "cancel", "time", "not", "false")
_YES, _NO = {"true", "t", "yes", "y", "1"}, {"false", "f", "no", "n", "0"}
# The titles of columns that tell, once any `_AFFIX` is taken off.
_AFFIX = re.compile(r"^((is|has|run|job|sim|simulation|solver|model)_?)+|_?flag$")
_STATUS = re.compile(r"status|state")
_SUCCESS = re.compile(r"success(ful)?|succeeded|converged|completed|finished|ok")
_FAILURE = re.compile(r"crash(ed)?|diverged|aborted|not_converged|timed_out|err(or)?|fail(ed|ure)?")
_EXIT_CODE = re.compile(r"(exit|return|err(or)?)_?(code|status)|ierr")
_OF_THE_DESIGN = re.compile(r"((is|has)_)?(fail(ed|ure)?|error)")  # may be a result, not a crash
_FLAG = re.compile(r"flag|exit|rc|valid|convergence")  # whose few values have no one meaning
_REMARK = re.compile(r"result|outcome|termination|error|(err(or)?_?)?(message|msg)")
_CRASH = re.compile(r"\b(fail|error|crash|diverg|abort)")
_MOST_FLAGS = 5  # different values; a column with more is a quantity

Succeeded = Mapping[str, Sequence[str | int | bool]]


def declared_failures(table: FileTable, succeeded: Succeeded | None) -> dict[int, Outcome]:
    """Return the outcome of each row that is marked with anything but a word for success."""
    failures, message = {}, table.find("run_message")
    for column, good in _status_columns(table, succeeded).items():
        table.used.add(column)
        table.notes.append(f"'{table.header[column]}' tells which runs failed.")
        for row, word in enumerate(_words(table, column)):
            if word not in good:
                said = "" if message is None else table.text(row, message)
                marked = f"{table.place(row, column)}: marked as '{table.text(row, column):.40}'"
                timed_out = word.replace("_", "").replace(" ", "") in ("timeout", "timedout")
                failures[row] = Outcome(
                    Status.TIMEOUT if timed_out else Status.FAILED, said or marked
                )
    return failures


def _word(cell: object) -> str:
    return str(cell).lower().removesuffix(".0").strip(".")


def _words(table: FileTable, column: int) -> list[str]:
    return [_word(table.text(row, column)) for row in range(len(table))]


def _status_columns(table: FileTable, succeeded: Succeeded | None) -> dict[int, set[str]]:
    """Return the columns that tell of failure, each with its words for success."""
    if succeeded is not None:
        return {table.require(t): set(map(_word, good)) for t, good in succeeded.items()}
    found, taken = {}, {table.find(name) for name in table.expected if name != "run_status"}
    for column, title in enumerate(spellings(title)[2] for title in table.header):
        stem = _AFFIX.sub("", title) or title.rpartition("_")[2]
        kinds = (_STATUS, _GOOD), (_SUCCESS, _GOOD | _YES), (_FAILURE, _NO), (_EXIT_CODE, {"0"})
        good = next((words for kind, words in kinds if kind.fullmatch(stem)), None)
        if column in taken or not (good or _FLAG.fullmatch(stem) or _REMARK.fullmatch(stem)):
            continue
        words = _words(table, column)
        if good is None or (title == "error" and set(words) - _YES - _NO - {""}):
            is_flag = _FLAG.fullmatch(stem) and 1 < len(set(words) - {""}) <= _MOST_FLAGS
            for row in (row for row, word in enumerate(words) if is_flag or _CRASH.search(word)):
                raise _unclear(table, row, column)
            continue
        unknown = {word for word in words if word and word not in good}
        is_bad = [word.startswith(_BAD) for word in unknown]
        if stem == "state" and not any(is_bad):
            continue  # of something other than the run
        is_unsure = bool(unknown and _OF_THE_DESIGN.fullmatch(title))
        is_telling = stem == "status" or _SUCCESS.fullmatch(stem)
        if not is_unsure and (good & set(words) or all(is_bad)):
            found[column] = good | {""}
        elif is_unsure or title == "run_status" or (is_telling and len(unknown) > 1):
            raise _unclear(table, next(r for r, w in enumerate(words) if w in unknown), column)
    return found


def _unclear(table: FileTable, row: int, column: int) -> InputError:
    return InputError(
        f"{table.place(row, column)}: '{table.text(row, column):.40}' may or may not mean "
        f"that the run failed. Give the simulator `succeeded: {{{table.header[column]}: "
        "[WORD]}`, or `succeeded: {}` to ignore it. In a file to import, write `ok`."
    )
