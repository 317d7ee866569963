"""Reading shell code as a tree, and making small edits to it."""

import re
import shlex
from collections.abc import Iterable, Iterator
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

Edit = tuple[int, int, str]
"""The bytes to replace, from and to, and the text to put there."""

_SHELL = re.compile(r"(.*/)?(ba|da)?sh")
_LINE_END = re.compile(rb"[ \t]*(#[^\n]*)?\n")
_CODE_FOLLOWS = re.compile(r"-[a-z]*c")


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _encoded(code: str) -> bytes:
    return code.encode(errors="surrogateescape")


def parse(code: str) -> Node:
    content, parser = _encoded(code), Parser(_language())
    # After a pipeline of three, the grammar can take the next line for further arguments. A
    # semicolon in place of the line's end settles that, and leaves every position as it was.
    while (
        missed := _missed_line_end(root := parser.parse(content).root_node, content)
    ) is not None:
        start, end = missed
        content = content[:start] + b";".ljust(end - start) + content[end:]
    return root


def _missed_line_end(root: Node, content: bytes) -> tuple[int, int] | None:
    """Return the place of a line's end, with any comment before it, that lies within a command."""
    for command in commands(root):
        words = [child for child in command.children if child.type != "comment"]
        for word in words[:-1]:
            if found := _LINE_END.match(content, word.end_byte):
                return found.span()
    return None


def text_of(node: Node | None) -> str:
    return ((node and node.text) or b"").decode(errors="surrogateescape")


def descendants(node: Node) -> Iterator[Node]:
    """Yield a node and all below it, in the order of the code."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


def ancestors(node: Node | None) -> Iterator[Node]:
    """Yield a node and all above it."""
    while node is not None:
        yield node
        node = node.parent


def commands(root: Node) -> list[Node]:
    """Return the simple commands: those that are a name and its arguments."""
    return [node for node in descendants(root) if node.type == "command"]


def name_of(command: Node) -> str:
    return text_of(command.child_by_field_name("name"))


def inner_scripts(root: Node) -> Iterator[Node]:
    """Yield the arguments that are code for another shell, as in `sh -c CODE`."""
    for command in commands(root):
        words = command.named_children
        for shell, option, code in zip(words, words[1:], words[2:], strict=False):
            if _SHELL.fullmatch(text_of(shell)) and _CODE_FOLLOWS.fullmatch(text_of(option)):
                yield code


def literal(word: Node) -> str | None:
    """Return what a word stands for, or None if the shell would expand some of it."""
    leaves = (node for node in descendants(word) if not node.children)
    if any(set(text_of(leaf)) & set("$`") for leaf in leaves if leaf.type != "raw_string"):
        return None
    return "".join(shlex.split(text_of(word)))


def edited(code: str, edits: Iterable[Edit]) -> str:
    """Apply edits that do not overlap."""
    content = _encoded(code)
    for start, end, text in sorted(edits, reverse=True):
        content = content[:start] + _encoded(text) + content[end:]
    return content.decode(errors="surrogateescape")
