"""What the reader of a report, a saved file or a Prefect artifact is not shown.

A command's arguments, its environment, a cluster's setup, a URL's login and query and a served
model's config can hold a password or a token. They are left out of the study file as it is shown,
and out of the runs' messages, in which a solver or a shell may have repeated them.
"""

# os.path answers False, where pathlib raises, for text that cannot be a path.
# ruff: noqa: PTH110

import io
import os
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from ruamel.yaml import YAML
from tree_sitter import Node

from uqcore.simulators.base import NO_RESULT
from uqcore.simulators.command.shell import syntax
from uqcore.simulators.command.simulator import CommandSimulator
from uqcore.simulators.command.templates import literal_text
from uqcore.simulators.crashes import UNTRACED
from uqcore.study.study import Study

HIDDEN = "[hidden]"
_SHORTEST = 6  # letters of a secret: to hide shorter words would leave no message readable
_FRAGMENT = 12  # letters by which a long secret is known, where a message has cut or wrapped it
_WORD = re.compile(r"""[^\s'"]+""")
_PIECE = re.compile(r"""[^\s'"=:;,@&?#|<>(){}\[\]`$\\]+""")
_PROGRAM = re.compile(r"[\w./+-]+")
_VARIABLE = re.compile(r"\$\{?(\w+)")
_OPTION = re.compile(r"--[a-z-]+")
_PROSE = re.compile(rf"[A-Za-z][a-z]{{,{_FRAGMENT - 1}}}")
_URL = re.compile(r"(?P<scheme>\w+://)(?P<login>[^?#]*@)?(?P<place>[^?#]*)(?P<query>.*)")
_redactors = WeakKeyDictionary[Study, Callable[[str], str]]()


def shown_settings(study: Study) -> str:
    """Return the study file less all that can hold a secret."""
    return _written(study, _parted(study)[0])


def kept_settings(study: Study) -> str:
    """Return the study file for the audit trail, which needs the arguments that a report hides.

    The values of `environment` are left out wherever they recur, as are a URL's login and query.
    """
    kept = dict(study.source.data["simulator"])
    secrets = [
        value
        for value in sorted(_texts(kept.get("environment")), key=len, reverse=True)
        if len(value) >= _SHORTEST and not value.startswith(("$", "{{"))
        if not os.path.exists(study.directory / value)
    ]
    if environment := kept.get("environment"):
        kept["environment"] = dict.fromkeys(environment, HIDDEN)
    if served := kept.get("umbridge"):
        kept["umbridge"] = served | {"url": _parted(study)[0]["umbridge"]["url"]}
    return _written(study, kept, _hiding(set(), secrets))


def _written(study: Study, simulator: dict[str, Any], hide: Callable[[str], str] = str) -> str:
    """Return the study file with another `simulator` section, and less where it is run."""
    shown = {k: v for k, v in study.source.data.items() if k not in ("cluster", "store")}
    shown["simulator"] = simulator
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output, yaml.width = False, 100  # type: ignore[assignment]
    yaml.dump(_plain(shown, hide), text)
    return text.getvalue()


def shown_runs(study: Study, runs: xr.Dataset) -> xr.Dataset:
    """Return the runs with no secret in their messages."""
    messages = runs["run_message"]
    if not any(messages.values):
        return runs
    redacted = list(map(redactor(study), messages.values))
    return runs.assign(run_message=messages.copy(data=np.array(redacted, object)))


def redactor(study: Study) -> Callable[[str], str]:
    """Return a function that hides each word of a message that may hold a secret."""
    if study not in _redactors:
        _redactors[study] = _hiding(_secrets(study), _phrases(study))
    return _redactors[study]


def _hiding(secrets: set[str], phrases: list[str]) -> Callable[[str], str]:
    if not (secrets or phrases):
        return str

    @cache
    def shown(word: str) -> str:
        return HIDDEN if word != HIDDEN and any(secret in word for secret in secrets) else word

    def redacted(message: str) -> str:
        for phrase in phrases:
            message = message.replace(phrase, HIDDEN)
        return _WORD.sub(lambda word: shown(word[0]), message)

    return redacted


def _phrases(study: Study) -> list[str]:
    """Return whole values as a message may repeat them: with spaces, in a URL, or escaped."""
    given = study.source.data["simulator"]
    values = list(_texts(given.get("environment")))
    if isinstance(command := given.get("command"), list):
        values += _texts(command[1:])
    else:
        for each in _commands(_code(study)):
            if syntax.name_of(each) not in ("echo", "printf"):  # whose sentences are messages
                values += filter(None, map(syntax.literal, each.children_by_field_name("argument")))
    forms = set[str]()
    for value in (value for value in values if len(value) >= _SHORTEST):
        if not os.path.exists(study.directory / value):
            forms |= {quote(value, safe=""), quote_plus(value), repr(value)[1:-1]} - {value}
            forms |= {value} if " " in value.strip() else set()
    return sorted(forms, key=len, reverse=True)


def _parted(study: Study) -> tuple[dict[str, Any], list[str]]:
    """Return the `simulator` section as it is shown, and the texts that are left out of it."""
    shown: dict[str, Any] = dict(study.source.data["simulator"])
    private = list(_texts(shown.pop("environment", None)))
    if command := shown.get("command"):
        private += _texts(command)
        names = map(syntax.name_of, _commands(_code(study)))
        programs = dict.fromkeys(filter(_PROGRAM.fullmatch, names))
        shown["command"] = f"{', '.join(programs)} {HIDDEN}".strip()
    if isinstance(dakota := shown.get("dakota"), dict) and dakota.get("analysis_components"):
        private += _texts(dakota["analysis_components"])
        shown["dakota"] = dakota | {"analysis_components": HIDDEN}
    if served := shown.get("umbridge"):
        url = _URL.fullmatch(served["url"])
        assert url
        coded = f"{url['login'] or ''} {url['query']}"
        private += [coded, unquote(coded), unquote_plus(coded), *_texts(served.get("config"))]
        shown["umbridge"] = served | {"url": url["scheme"] + url["place"]}
        if config := served.get("config"):
            shown["umbridge"]["config"] = dict.fromkeys(config, HIDDEN)
    return shown, private


def _code(study: Study) -> str:
    """Return the command as shell code with no input in it. Of a list, that is its first word."""
    if not isinstance(simulator := study.simulator, CommandSimulator):
        return ""
    text = simulator.command if isinstance(simulator.command, str) else simulator.command[0]
    return literal_text(str(text), simulator.delimiters).replace("\0", "$input")


def _commands(code: str) -> list[Node]:
    """Return none of code that is not understood, where an argument might pass for a program."""
    root = syntax.parse(code)
    return [] if root.has_error else syntax.commands(root)


def _secrets(study: Study) -> set[str]:
    """Return the parts of the private texts by which a message would give them away."""
    setup = "\n".join(_texts(study.settings.cluster.setup))
    text = "\n".join([*_parted(study)[1], setup])
    text += "".join(f"\n{os.environ.get(name, '')}" for name in _VARIABLE.findall(text))
    # Runs are told apart by the two messages, which must therefore stay whole.
    public = {*_PIECE.findall(f"{shown_settings(study)} {NO_RESULT} {UNTRACED} export")}
    public |= {*_plain_words(_code(study)), *_plain_words(setup)}

    def is_secret(part: str) -> bool:
        known = part in public or _OPTION.fullmatch(part) or os.path.exists(study.directory / part)
        return len(part) >= _SHORTEST and not known

    pieces = set(filter(is_secret, _PIECE.findall(text)))
    pieces |= {piece[2:] for piece in pieces if re.match(r"-\w", piece)}  # as in -pPASSWORD
    # A password may have punctuation of its own, between pieces that are each too short.
    wholes = {whole for word in _WORD.findall(text) for whole in (word, word.partition("=")[2])}
    fragments = {
        piece[start : start + _FRAGMENT]
        for piece in pieces
        for start in range(max(len(piece) - _FRAGMENT, 0) + 1)
    }
    broken = (w for w in wholes if all(len(piece) < _SHORTEST for piece in _PIECE.findall(w)))
    return set(filter(is_secret, [*fragments, *broken]))


def _plain_words(code: str) -> Iterator[str]:
    """Yield the programs that shell code starts, and the words of sentences that it prints."""
    for command in _commands(code):
        yield (name := syntax.name_of(command))
        arguments = " ".join(map(syntax.text_of, command.children_by_field_name("argument")))
        words = [word.rstrip(".,:!") for word in _WORD.findall(arguments)]
        if name in ("echo", "printf") and len(words) > 1:
            yield from filter(_PROSE.fullmatch, words)
    for script in syntax.inner_scripts(syntax.parse(code)):
        yield from _plain_words("" if script.has_error else syntax.literal(script) or "")


def _texts(setting: object) -> Iterator[str]:
    """Yield every value in a setting, however deep, as text."""
    if isinstance(setting, dict | list):
        for item in setting.values() if isinstance(setting, dict) else setting:
            yield from _texts(item)
    elif setting is not None:
        yield str(setting)


def _plain(value: object, hide: Callable[[str], str]) -> object:
    """Pass each text through `hide`, and name the functions that a study from Python holds."""
    if isinstance(value, dict):
        return {key: _plain(item, hide) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, hide) for item in value]
    if isinstance(value, str):
        return hide(value)
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value
