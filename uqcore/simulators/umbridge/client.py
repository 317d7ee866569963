"""UM-Bridge's protocol, which is JSON over HTTP.

The package's own client hides the HTTP status, cannot read the NaN that its own server writes, and
puts the whole URL in its errors. No message here has a URL's login or query, or a config value.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit, urlunsplit

from pydantic import Field, JsonValue, model_validator

from uqcore.settings import Settings
from uqcore.simulators.base import Unavailable
from uqcore.simulators.outputs import Unreadable

_URL = r"^https?://\S+$"
_PROTOCOL = 1.0
_MODEL_STATUSES = (200, 400, 500)  # any other comes from a gateway or a login in front of the model
_NOT_THE_RUN = ("ModelNotFound", "UnsupportedFeature")  # the errors that no input can cause
_CONNECT_SECONDS = 30
# The Python server prints its lists, so its answers hold these words where JSON has others.
_PYTHON_WORDS = {"nan": "NaN", "inf": "Infinity", "None": "null"}


class Served(Settings):
    """A model on a server that is already running."""

    url: str = Field(pattern=_URL, repr=False)
    """The server, as `http://127.0.0.1:4242`."""
    model: str = "forward"
    """The model's name there."""
    config: dict[str, JsonValue] = Field({}, repr=False)
    """Sent with each run. A stochastic simulator's has `seed` too."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unquoted(cls, given: Any) -> Any:
        """Refuse here what the usual messages would quote."""
        if isinstance(given, str):
            raise ValueError("expected `{url: ..., model: ...}`")
        if isinstance(given, dict) and not isinstance(given.get("config", {}), dict):
            raise ValueError("its `config` must be keys with values")
        if isinstance(given, dict) and not _is_url(str(given.get("url", "http://absent"))):
            raise ValueError(
                "its `url` must be like http://127.0.0.1:4242, with any signs in a login %-encoded"
            )
        return given

    @property
    def address(self) -> str:
        """The URL as it may be shown."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"

    def seeded(self, seed: int) -> Self:
        return self.model_copy(update={"config": self.config | {"seed": seed}})

    def input_sizes(self, seconds: float | None) -> list[int]:
        """Return the length of each vector that the model takes, or raise `Unavailable`."""
        try:
            info = self._ask("Info", None, seconds)
            if info["protocolVersion"] != _PROTOCOL:
                raise Unreadable(f"it speaks protocol {info['protocolVersion']}, not {_PROTOCOL}")
            if self.model not in info["models"]:
                raise Unreadable(f"the server has only {', '.join(info['models']):.200}")
            return list(self._ask("InputSizes", {}, seconds)["inputSizes"])
        except Unreadable as reason:
            raise self.outage(str(reason)) from None
        except (KeyError, TypeError):
            raise self.outage("its answer is not UM-Bridge's") from None

    def evaluate(self, vectors: list[list[float]]) -> Any:
        """Return the model's vectors. Raise `Unreadable` if it fails, and else `Unavailable`."""
        if (output := self._ask("Evaluate", {"input": vectors}, None).get("output")) is None:
            raise self.outage("its answer is not UM-Bridge's")
        return output

    def outage(self, reason: str) -> Unavailable:
        return Unavailable(f"cannot use '{self.model}' at {self.address}: {reason}")

    def _ask(self, verb: str, body: Mapping[str, Any] | None, seconds: float | None) -> Any:
        import requests

        parts = urlsplit(self.url)
        try:
            response = requests.request(
                "GET" if body is None else "POST",
                urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{verb}")),
                json=None if body is None else {"name": self.model, "config": self.config, **body},
                timeout=(_CONNECT_SECONDS, seconds),
            )
        except (requests.RequestException, ValueError) as error:
            raise self.outage(f"no connection, or it was lost ({type(error).__name__})") from None
        if (status := response.status_code) not in _MODEL_STATUSES:
            raise self.outage(f"HTTP status {status}")
        answer = _parsed(response.text)
        if isinstance(fault := answer.get("error"), dict):
            reason = self._without_secrets(f"{fault.get('type')}: {fault.get('message')}")[:2000]
            raise self.outage(reason) if fault.get("type") in _NOT_THE_RUN else Unreadable(reason)
        if status == 500:
            raise Unreadable("the model raised an error. The server's log has it.")
        return answer

    def _without_secrets(self, text: str) -> str:
        """A server may quote the request in its error."""
        parts = urlsplit(self.url)
        in_url = [
            parts.username,
            parts.password,
            parts.query,
            *dict(parse_qsl(parts.query)).values(),
        ]
        secrets = {form for part in in_url if part for form in (part, unquote(part))}
        for value in _leaves(self.config):
            secrets |= {str(value), repr(value).strip("'"), json.dumps(value).strip('"')}
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "…", text)
        return text


def _is_url(text: str) -> bool:
    try:  # a bare / or ? in a password makes a port of its start, and a path of its end
        parts = urlsplit(text)
        return bool(re.match(_URL, text) and parts.hostname and parts.port != 0)
    except ValueError:
        return False


def _parsed(text: str) -> dict[str, Any]:
    if text.lstrip("{ ").startswith('"output"'):
        text = re.sub(rf"\b({'|'.join(_PYTHON_WORDS)})\b", lambda m: _PYTHON_WORDS[m[0]], text)
    try:
        answer = json.loads(text)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}


def _leaves(value: JsonValue) -> Iterator[JsonValue]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value
