"""How each part of a command ended.

A shell reports only the status of the last part, so `solver | tee log` succeeds when the solver
is killed. Each simple command is therefore called through a function that notes a bad status.
"""

import re
import shlex
import signal
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path, PurePath

from tree_sitter import Node

from uqcore.simulators.command.shell.programs import UTILITIES
from uqcore.simulators.command.shell.syntax import (
    Edit,
    ancestors,
    commands,
    descendants,
    edited,
    inner_scripts,
    literal,
    name_of,
    parse,
    text_of,
)

NOTES = "uqflow-parts"
# The heading claims a block of the disk, so that notes can be added when it is full.
PROLOGUE = f'export UQFLOW_PARTS="$PWD/{NOTES}"; echo "status role program" >"$UQFLOW_PARTS"'
# In bash, `time` is a keyword, which "$@" cannot stand for.
_FUNCTION = """\
uqflow_part() {
  uqflow_role=$1; shift
  if [ "$1" = time ]; then shift; time "$@" && return; else "$@" && return; fi
  set -- "$?" "$uqflow_role" "$1"
  printf '%s %s %s\\n' "$@" >>"${UQFLOW_PARTS:-/dev/null}"
  return "$1"
}
"""
# Inside a function, these would act on the function.
_OF_THE_SHELL = {"set", "shift", "return", "break", "continue", "exit", "exec", "trap", "getopts"}
_OF_THE_SHELL |= {".", "source", "local", ":", ""}
_STOPS_READING = re.compile(
    r"\|\s*(head\b|read\b|e?grep\b[^|]* -\w*[mql]|sed\b[^|]*[\d/; ]q\b|[gm]?awk\b[^|]*\bexit\b)"
)
_SIGNALLED = {128 + number for number in signal.Signals} - {128 + signal.SIGPIPE}
_BROKEN_PIPE = (1, 120)  # the statuses of programs that, like Python, catch it themselves
_TIMED_OUT = 124  # from `timeout`


class Role(StrEnum):
    ALONE = "alone"
    """Its status is the command's to use or ignore, as for `rm old` or a `grep`."""
    FEEDS = "feeds"
    """A pipe hides its status."""
    CUT = "cut"
    """It feeds a program that may stop reading."""


@dataclass(frozen=True)
class CrashedPart:
    """A part of a command that ended with a status other than 0."""

    status: int
    role: Role
    program: str

    @property
    def crashed(self) -> bool:
        if self.status in _SIGNALLED or (self.program, self.status) == ("timeout", _TIMED_OUT):
            return True
        if self.role == Role.ALONE or self.status == 128 + signal.SIGPIPE:
            return False
        return self.role == Role.FEEDS or self.status not in _BROKEN_PIPE


def crashed_parts(folder: Path) -> list[CrashedPart]:
    """Return the parts of the run in this folder that crashed or were ended, earliest first."""
    if not (folder / NOTES).exists():
        return []
    notes = (folder / NOTES).read_text(errors="replace")
    found = re.findall(rf"^(\d+) ({'|'.join(Role)}) (.*)$", notes, re.MULTILINE)
    parts = (CrashedPart(int(status), Role(role), program) for status, role, program in found)
    return [part for part in parts if part.crashed]


def watched(code: str) -> str:
    """Return code that does the same, and notes how its parts end."""
    root = parse(code)
    functions = {
        text_of(node.child_by_field_name("name"))
        for node in descendants(root)
        if node.type == "function_definition"
    }
    # A command that stops a helper of its own needs the helper's id, and has not crashed.
    stops_helpers = re.search(r"\b(p?kill|killall)\b", code)
    edits: list[Edit] = []
    for command in commands(root):
        name = command.child_by_field_name("name")
        if name is None or command.has_error:
            continue
        if text_of(name) == "exec" and _role(command) != Role.ALONE:  # it ends only its own part
            edits.append((name.start_byte, name.end_byte, f"uqflow_part {_role(command)}"))
        if text_of(name) in _OF_THE_SHELL | functions:
            continue
        if stops_helpers and (text_of(name) == "wait" or _in_background(command)):
            continue
        edits.append((name.start_byte, name.start_byte, f"uqflow_part {_role(command)} "))
    for script in inner_scripts(root):
        if inner := literal(script):
            edits.append((script.start_byte, script.end_byte, shlex.quote(watched(inner))))
    return _FUNCTION + edited(code, edits)


def _next_token(node: Node) -> str:
    return node.next_sibling.type if node.next_sibling else ""


def _in_background(command: Node) -> bool:
    return any(_next_token(node) == "&" for node in ancestors(command))


def _role(command: Node) -> Role:
    if PurePath(name_of(command)).name in UTILITIES:
        return Role.ALONE
    for node in ancestors(command):
        if (rest := _piped_to(node)) is not None:
            return Role.CUT if _STOPS_READING.search(rest) else Role.FEEDS
        if not _passes_status_up(node):
            break
    return Role.ALONE


def _piped_to(node: Node) -> str | None:
    """Return the rest of the pipeline, from its `|` on, if the node writes into one."""
    if _next_token(node) == "|":
        outermost = [above for above in ancestors(node) if above.type == "pipeline"][-1]
        return (outermost.text or b"")[node.end_byte - outermost.start_byte :].decode("latin-1")
    if _next_token(node) == "heredoc_redirect" and node.next_sibling:
        pipelines = (child for child in node.next_sibling.children if child.type == "pipeline")
        return next(map(text_of, pipelines), None)
    return None


def _passes_status_up(node: Node) -> bool:
    """Say whether a failure of this node is a failure of the construct around it."""
    match node.parent and node.parent.type:
        case "redirected_statement" | "pipeline":
            return True
        case "list":
            return _next_token(node) != "||"
        case "subshell" | "compound_statement" | "do_group" | "for_statement":
            return node.next_named_sibling is None
    return False
