"""The study file's way to name a Python function of the user's: `model.py:simulate`."""

import ast
import inspect
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, reduce
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from pathlib import Path
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationInfo
from pydantic_core import core_schema

from uqcore.errors import suggest
from uqcore.settings import digest, file_digest, locate
from uqcore.simulators.python.dependencies import (
    LIBRARIES,
    Code,
    Module,
    find_installed,
    find_module,
)
from uqcore.simulators.python.imports import Snapshot, Sources, snapshot
from uqcore.simulators.python.objects import Reachable

_PLAIN = (bool, int, float, str)


@dataclass(frozen=True)
class UserFunction:
    """A function, with the code it had when the study was loaded. It is imported on first use.

    As a pydantic field it is read from "file.py:name" or "package.module:name", and dumped to
    JSON as `digest`.
    """

    text: str
    digest: str
    """Covers the local code that the function can reach, wherever its folder is."""
    module: str = field(repr=False)
    name: str = field(repr=False)
    roots: tuple[Path, ...] = field(repr=False)
    sources: Sources = field(repr=False)
    parameters: tuple[tuple[str, bool], ...] | None = field(repr=False)
    """Each keyword that it takes (`**` for any) and whether it must be given; None if unknown."""
    files: tuple[Path, ...] = field(default=(), repr=False, kw_only=True)
    """Those that `digest` covers, installed and compiled ones too."""
    defaults: Mapping[str, Any] = field(
        default_factory=dict, repr=False, compare=False, kw_only=True
    )
    """The default of each keyword that has a plain one."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.load()(*args, **kwargs)

    def __str__(self) -> str:
        return self.text

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_loaded"}

    def load(self) -> Callable[..., Any]:
        """Return the function itself, which runs the user's module the first time."""
        modules, function = self._loaded
        modules.activate()
        return function

    @cached_property
    def _loaded(self) -> tuple[Snapshot, Any]:
        modules = snapshot(self.roots, self.sources)
        return modules, reduce(getattr, self.name.split("."), modules.load(self.module))

    def mismatch(self, keywords: Collection[str]) -> str | None:
        """Say why a call with these keywords cannot work, if its source shows that."""
        if self.parameters is None:
            return None
        takes = dict(self.parameters)
        for name in keywords:
            if name not in takes and "**" not in takes:
                spare = [other for other in takes if other not in keywords]
                hint = suggest(name, spare) if spare else "Add it to the function."
                return f"{self} has no parameter '{name}'. {hint}"
        for name, required in takes.items():
            if required and name not in keywords:
                hint = "Set `stochastic: true`." if name == "seed" else "Add it to `inputs`."
                return f"{self} needs '{name}', which is not given. {hint}"
        return None

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(
            lambda function, info: function.digest if info.mode_is_json() else function.text,
            info_arg=True,
        )
        return core_schema.with_info_plain_validator_function(_read, serialization=dump)

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: core_schema.CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {"type": "string", "pattern": "^.+:.+$"}


@dataclass(frozen=True)
class GivenFunction(UserFunction):
    """A function that was given as an object. It travels to the runners, and is never stored."""

    pickled: bytes = field(repr=False)
    texts: frozenset[str] = field(repr=False)
    """The strings that it reaches, some of which may name its data files."""

    def load(self) -> Callable[..., Any]:
        return self._loaded

    @cached_property
    def _loaded(self) -> Any:
        sys.path += [str(root) for root in self.roots if str(root) not in sys.path]
        return pickle.loads(self.pickled)


def _of_object(function: Callable[..., Any]) -> GivenFunction:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        reach = Reachable(function)
        pickled = reach.pickled()
    except (TypeError, ValueError, RecursionError, pickle.PicklingError) as error:
        raise ValueError(
            f"{name} uses a value that cannot be sent to the process that makes a run ({error}). "
            "Make such things as open files and connections inside the function."
        ) from None
    roots = tuple(Path(entry).absolute() for entry in sys.path)
    texts = frozenset(reach.texts)
    keywords = _keywords(function)
    listed = inspect.signature(function).parameters.values() if keywords else ()
    defaults = {each.name: each.default for each in listed if type(each.default) in _PLAIN}
    return GivenFunction(
        name, reach.digest, "", name, roots, (), keywords, pickled, texts, defaults=defaults
    )


def _keywords(function: Callable[..., Any]) -> tuple[tuple[str, bool], ...] | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some compiled functions do not say
        return None
    return tuple(
        ("**", False) if p.kind is p.VAR_KEYWORD else (p.name, p.default is p.empty)
        for p in parameters
        if p.kind is not p.VAR_POSITIONAL
    )


def _read(text: Any, info: ValidationInfo) -> UserFunction:
    if isinstance(text, UserFunction):
        return text
    if callable(text):
        return _of_object(text)
    place, _, name = text.rpartition(":") if isinstance(text, str) else ("", "", "")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"expected a file and a function, such as model.py:simulate, not '{text}'")
    folder = locate(Path(), info)
    if place.endswith(".py") or not all(part.isidentifier() for part in place.split(".")):
        path = locate(Path(place), info)
        if not path.is_file():
            raise ValueError(f"'{place}' is a folder, not a Python file")
        module, root = _module_name(path, folder)
        roots = list(dict.fromkeys([root, path.parent, folder]))
    elif found := find_module(place, [folder]):
        module, path, roots = place, found, [folder]
    elif found := find_installed(place):
        module, path, roots = place, found, []
    else:
        beside = [path.name for path in folder.glob("*.py")]
        raise ValueError(f"there is no module '{place}'. {suggest(place + '.py', beside)}")
    if path.name.endswith(tuple(EXTENSION_SUFFIXES)):
        content = digest(name, file_digest(path))
        return UserFunction(text, content, module, name, tuple(roots), (), None, files=(path,))
    code = Code(module, path, roots, name.partition(".")[0])
    _check_defined(code.main, name.partition(".")[0], place)
    sources = tuple((m.name, m.path, m.source) for m in code.modules.values() if m.local)
    content, args = digest(name, code.digest()), _arguments(code.main, name)
    parameters, defaults = (_parameters(args), _defaults(args, code.main)) if args else (None, {})
    files = (*(m.path for m in code.modules.values()), *code.binaries.values())
    return UserFunction(
        text,
        content,
        module,
        name,
        tuple(roots),
        sources,
        parameters,
        files=files,
        defaults=defaults,
    )


def _module_name(path: Path, folder: Path) -> tuple[str, Path]:
    """Return the name to import a file by, which hides no library, and the folder it starts at."""
    parts, root = [path.stem.replace(".", "_")], path.parent
    while root != folder and (root / "__init__.py").is_file() and root.name.isidentifier():
        parts, root = [root.name, *parts], root.parent
    others = [entry for entry in sys.path if Path(entry).name in LIBRARIES]
    if parts[0] in sys.stdlib_module_names or PathFinder.find_spec(parts[0], others):
        return f"_study_{parts[-1]}", path.parent
    return ".".join(parts), root


def _bindings(module: Module) -> list[tuple[str, ast.AST]]:
    """List the names that a module's top level may bind, with the node that does it."""
    found: list[tuple[str, ast.AST]] = []
    stack: list[ast.AST] = list(module.body)
    while stack:
        node = stack.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found.append((node.name, node))
        elif isinstance(node, ast.alias):
            found.append((node.asname or node.name.partition(".")[0], node))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.append((node.id, node))
        else:
            stack += ast.iter_child_nodes(node)
    return found


def _check_defined(module: Module, name: str, place: str) -> None:
    bindings = _bindings(module)
    if {name, "*", "__getattr__"}.isdisjoint(dict(bindings)) and b"globals()" not in module.source:
        functions = sorted(bound for bound, node in bindings if isinstance(node, ast.FunctionDef))
        raise ValueError(f"{place} has no function '{name}'. {suggest(name, functions)}")


def _arguments(module: Module, name: str) -> ast.arguments | None:
    nodes = [node for bound, node in _bindings(module) if bound == name]
    if len(nodes) != 1 or not isinstance(nodes[0], ast.FunctionDef) or nodes[0].decorator_list:
        return None
    return nodes[0].args


def _constants(module: Module) -> dict[str, ast.expr | None]:
    """Return what is assigned to each name that the module's top level binds just once."""
    counts = Counter(name for name, _ in _bindings(module))
    found: dict[str, ast.expr | None] = {}
    for node in module.body if "*" not in counts else ():
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found |= {each.id: node.value for each in targets if isinstance(each, ast.Name)}
    return {name: value for name, value in found.items() if counts[name] == 1}


def _defaults(args: ast.arguments, module: Module) -> dict[str, Any]:
    found, pairs = {}, zip(args.args[::-1], args.defaults[::-1], strict=False)
    constants = _constants(module)
    for arg, node in (*pairs, *zip(args.kwonlyargs, args.kw_defaults, strict=True)):
        literal = constants.get(node.id) if isinstance(node, ast.Name) else node
        with suppress(ValueError, TypeError):  # it is worked out, or there is none
            found[arg.arg] = ast.literal_eval(literal)  # type: ignore[arg-type]
    return {name: value for name, value in found.items() if type(value) in _PLAIN}


def _parameters(args: ast.arguments) -> tuple[tuple[str, bool], ...]:
    required = len(args.args) - len(args.defaults)
    return (
        *((arg.arg, i < required) for i, arg in enumerate(args.args)),
        *((arg.arg, d is None) for arg, d in zip(args.kwonlyargs, args.kw_defaults, strict=True)),
        *([("**", False)] if args.kwarg else []),
    )
