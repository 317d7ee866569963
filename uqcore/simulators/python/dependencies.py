"""Which of the user's code a function or script depends on, found without running any of it.

A module's top-level statements are split in two. Those that only define a name count if the name
is used; all the others count always, since they may have effects.
"""

import ast
import hashlib
import os
import sys
import sysconfig
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from uqcore.settings import digest, file_digest

EVERYTHING = "*"
LIBRARIES = {"site-packages", "dist-packages"}
_NEVER_LOCAL = {*sys.builtin_module_names, "uqcore", "uqflow", "__main__"}
_LOOKS_UP_NAMES = {"globals", "locals", "vars", "eval", "exec", "modules", "__globals__"}
_IMPORTS_BY_NAME = {"import_module", "__import__", "spec_from_file_location", "run_path", "exec"}
_PLAIN_DECORATORS = {"cache", "lru_cache", "dataclass", "njit", "jit", "staticmethod", "property"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_UNSAID = {"ctx", "kind", "type_comment"}


@dataclass
class Module:
    """A source file, and the statements of it that are needed so far."""

    name: str
    path: Path
    source: bytes
    body: list[ast.stmt]
    local: bool
    """Whether it was found in the study's folders, rather than installed."""
    definers: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    needed: set[int] = field(default_factory=set)
    asked: set[str] = field(default_factory=set)


class Code:
    """The modules that one file draws on.

    These are the ones in the folders `roots`, in the file's own package, and in packages that are
    being worked on: installed as editable, or on PYTHONPATH. Other libraries are left out.
    """

    def __init__(self, name: str, path: Path, roots: list[Path], entry: str | None) -> None:
        """Follow the name `entry` of the module, or with None, the whole file as a script."""
        self.roots, self.entry = list(roots), entry
        self.modules: dict[str, Module] = {}
        self.binaries: dict[str, Path] = {}
        self.main = self._read(name, path, local=bool(roots))
        self._pending = [(self.main, entry or EVERYTHING)]
        self._import(name.rpartition(".")[0], "")
        while self._pending:
            while self._pending:
                self._need(*self._pending.pop())
            for child, module in self.modules.items():  # reached as an attribute of its package
                parent = self.modules.get(child.rpartition(".")[0])
                if parent and EVERYTHING in parent.asked - module.asked:
                    self._pending.append((module, EVERYTHING))

    def digest(self) -> str:
        """Return a hash that ignores comments, docstrings, layout and unused definitions."""
        parts = {
            "" if module is self.main else name: [
                _fingerprint(module.body[i]) for i in sorted(module.needed)
            ]
            for name, module in self.modules.items()
            if module.needed
        }
        return digest(self.entry, parts, {n: file_digest(p) for n, p in self.binaries.items()})

    def _read(self, name: str, path: Path, *, local: bool) -> Module:
        source = path.read_bytes()
        try:
            with warnings.catch_warnings(action="ignore"):
                body = ast.parse(source, path.name).body
        except SyntaxError as error:
            raise ValueError(f"{path.name}, line {error.lineno}: {error.msg}") from None
        script = self.entry is None and not self.modules
        module = Module(name, path, source, list(_statements(body, script)), local)
        for i, statement in enumerate(module.body):
            for key in (EVERYTHING, *(_only_defines(statement) or [""])):
                module.definers[key].append(i)
        self.modules[name] = module
        return module

    def _need(self, module: Module, name: str) -> None:
        """Take in the statements that define a name. With "", those that importing runs."""
        if name in module.asked:
            return
        module.asked.add(name)
        self._need(module, "")
        for i in set(module.definers[name]) - module.needed:
            module.needed.add(i)
            self._follow(module, module.body[i])
        for statement in () if name else module.body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._follow_import(module, statement, used=False)

    def _follow(self, module: Module, statement: ast.stmt) -> None:
        nodes = list(ast.walk(statement))
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        words = names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        self._pending += [(module, name) for name in names]
        if {"sys", "path"} <= words or "addsitedir" in words:
            self._extend_roots(module)
        if words & _LOOKS_UP_NAMES:
            self._pending.append((module, EVERYTHING))
        if words & _IMPORTS_BY_NAME:
            for path in sorted(module.path.parent.glob("*.py")):
                self._import(".".join([*module.name.split(".")[:-1], path.stem]), EVERYTHING)
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._follow_import(module, node, used=True)

    def _extend_roots(self, module: Module) -> None:
        """Take the folders that a module which edits `sys.path` may mean."""
        here = module.path.parent
        nodes = [node for statement in module.body for node in ast.walk(statement)]
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        places = [base / text for base in (here, here.parent) for text in [*texts, "."]]
        roots = [place for place in places if os.path.isdir(place) and place not in self.roots]  # noqa: PTH112
        if roots:
            self.roots += roots
            for node in nodes:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    self._follow_import(module, node, used=False)

    def _follow_import(self, module: Module, node: ast.Import | ast.ImportFrom, used: bool) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                parts = alias.name.split(".")
                for end in range(len(parts)):
                    self._import(".".join(parts[: end + 1]), EVERYTHING if used else "")
            return
        package = module.name.split(".") + [""] * (module.path.name == "__init__.py")
        base = ".".join(filter(None, [*package[: -node.level], node.module or ""]))
        for alias in node.names:
            self._import(base, alias.name if used else "")
            self._import(f"{base}.{alias.name}".lstrip("."), EVERYTHING if used else "")

    def _import(self, name: str, wanted: str) -> None:
        if not name or name.partition(".")[0] in _NEVER_LOCAL:
            return
        self._import(name.rpartition(".")[0], "")
        if name not in self.modules:
            local = find_module(name, self.roots)
            path = local or self._installed(name)
            if path and path.suffix != ".py":
                self.binaries[name] = path
            elif path and path != self.main.path:  # fair.py means the library by `import fair`
                self._read(name, path, local=bool(local))
        if name in self.modules:
            self._pending += [(self.modules[name], wanted), (self.modules[name], "__getattr__")]

    def _installed(self, name: str) -> Path | None:
        top = name.partition(".")[0]
        path = None if top in sys.stdlib_module_names else find_installed(name)
        if path is None or (top == self.main.name.partition(".")[0] and not self.main.local):
            return path
        ours = LIBRARIES.isdisjoint(path.parts) and not path.is_relative_to(_STANDARD_LIBRARY)
        return path if ours else None


def find_installed(name: str) -> Path | None:
    """Return the file of a module that Python can import, without importing its package."""
    top, _, rest = name.partition(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec and not rest:
        return Path(spec.origin) if spec.origin and spec.has_location else None
    return find_module(rest, [Path(p) for p in (spec and spec.submodule_search_locations) or ()])


def find_module(name: str, roots: list[Path]) -> Path | None:
    """Return the file that `import name` would read from one of these folders."""
    stem = name.replace(".", "/")
    endings = ("/__init__.py", *EXTENSION_SUFFIXES, ".py")
    return next((p for r in roots for e in endings if (p := r / f"{stem}{e}").is_file()), None)


def _statements(body: list[ast.stmt], script: bool) -> Iterator[ast.stmt]:
    """Yield the statements that run on import, with one name to each import."""
    for node in body:
        if isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
        elif not script and isinstance(node, ast.If) and _is_main_guard(node.test):
            yield from node.orelse
        elif not _is_docstring(node):
            yield node


def _is_main_guard(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and ast.unparse(test) == "__name__ == '__main__'"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _only_defines(node: ast.stmt) -> set[str] | None:
    """Return the names that a statement binds, or None if it may do more than that."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        name = node.names[0].asname or node.names[0].name.partition(".")[0]
        return None if name == "*" else {name}
    if isinstance(node, _DEFINITIONS):
        makers = [d.func if isinstance(d, ast.Call) else d for d in node.decorator_list]
        plain = all(ast.unparse(maker).rpartition(".")[2] in _PLAIN_DECORATORS for maker in makers)
        if isinstance(node, ast.ClassDef):
            inert = all(_is_docstring(s) or _only_defines(s) is not None for s in node.body)
            return {node.name} if plain and inert and not node.bases + node.keywords else None
        return {node.name} if plain and not _acts(node.args) else None
    if isinstance(node, ast.Assign | ast.AnnAssign) and not _acts(node):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = {target.id for target in targets if isinstance(target, ast.Name)}
        return names if len(names) == len(targets) and "__all__" not in names else None
    return None


def _acts(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node))


def meaning_of(source: bytes) -> str:
    """Return a hash of Python code that ignores comments, docstrings and layout."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _fingerprint(ast.parse(source))[:20]
    except (SyntaxError, ValueError):
        return hashlib.sha256(source).hexdigest()[:20]


def _fingerprint(statement: ast.AST) -> str:
    """Hash a syntax tree, leaving out what differs between versions of Python."""
    words: list[str] = []
    stack: list[object] = [statement]
    while stack:  # generated formulas nest too deeply for recursion
        item = stack.pop()
        if isinstance(item, ast.JoinedStr):
            item = [part for part in item.values if getattr(part, "value", None) != ""]
        if isinstance(item, ast.Constant):
            words.append(ascii(item.value))
        elif isinstance(item, ast.AST):
            fields = {k: v for k, v in ast.iter_fields(item) if k not in _UNSAID}
            said = sorted(k for k, v in fields.items() if v is not None and v != [])
            words.append(f"{type(item).__name__}({','.join(said)})")
            stack += [fields[key] for key in said]
        elif isinstance(item, list):
            parts = [part for part in item if not _is_docstring(part)]
            words.append(f"[{len(parts)}]")
            stack += parts
        else:
            words.append(ascii(item))
    return hashlib.sha256(" ".join(words).encode()).hexdigest()
