"""What a process is called, as the author of a script would name it."""

from __future__ import annotations

import re
from collections.abc import Sequence

UTILITIES = frozenset(
    """[ awk basename bc cat cd chmod cmp column comm command cp cut date dc dd diff dirname du echo
    egrep expr false fgrep file find fold gawk grep gunzip gzip head hostname install join kill ln
    ls mawk mkdir mktemp mv nl nproc od paste printf pwd read readlink realpath rev rg rm rmdir sed
    seq sleep sort split stat sync tac tail tar tee test touch tr true uname uniq unzip wait wc
    which xz yes zcat zgrep zip""".split()  # noqa: SIM905
)
"""The system's tools for files and text. None is a solver, and some answer "no" with a status."""
PROBES = UTILITIES | frozenset(
    """curl df free getent git hostid id killall ldd lmstat lmutil lscpu lsof module nc nvidia-smi
    pgrep pidof ping pkill printenv ps timeout top wget whoami""".split()  # noqa: SIM905
)
"""With them, the programs by which a script asks about its machine."""
_ASKS_ABOUT_ITSELF = re.compile(r"-[vVh]|--?(version|help)")
SHELL = re.compile(r"(ba|z|da|k|t?c)?sh")
INTERPRETER = re.compile(
    rf"(python|perl|ruby|node|julia|java|lua|tclsh|Rscript|octave|{SHELL.pattern})[\d.]*"
)
_SHELL_CODE_FOLLOWS = re.compile(r"-[a-z]*c")
_CODE_FOLLOWS = ("-c", "-e", "-E")


def base_name(word: str) -> str:
    return word.rpartition("/")[2]


def is_probe(program: str, arguments: Sequence[str]) -> bool:
    """Say whether a process is plainly no solver at work, so that a script may let it fail."""
    only_asks = len(arguments) == 2 and _ASKS_ABOUT_ITSELF.fullmatch(arguments[1])
    return program in PROBES or bool(only_asks)


def program_of(arguments: Sequence[str], caller: str = "") -> str:
    """Return the name of the program, or of the script that an interpreter runs.

    The code of `sh -c` belongs to the `caller`.
    """
    name = base_name(arguments[0])
    for word in arguments[1:] if INTERPRETER.fullmatch(name) else ():
        if not word.startswith("-"):
            return base_name(word)
        if SHELL.fullmatch(name):
            if _SHELL_CODE_FOLLOWS.fullmatch(word):
                return caller or name
        elif word in _CODE_FOLLOWS:
            break
    return name
