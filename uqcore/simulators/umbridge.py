"""A simulator that is a model on an UM-Bridge server."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, JsonValue, PrivateAttr, ValidationInfo, model_validator

from uqcore.errors import SettingError
from uqcore.settings import File, Settings, digest, locate
from uqcore.simulators.base import Executable, Interrupted, Killed, Outcome, Run, missing_extra
from uqcore.simulators.outputs import Output
from uqcore.simulators.tracking import Tracked, track, unchanged

if TYPE_CHECKING:
    from uqcore.space import Space

_ANSWER = "umbridge/answer"  # the name under which a record holds all that the model returned


class Served(Settings):
    """A model on a server that is already running."""

    url: str = Field(pattern=r"^https?://\S+$")
    """The server, as `http://127.0.0.1:4242`."""
    model: str = "forward"
    """The model's name there."""
    config: dict[str, JsonValue] = {}
    """Sent with each run. A stochastic simulator's has `seed` too."""


class BridgeSimulator(Executable):
    """A model behind HTTP. Its vectors have no names, so inputs and outputs go in their order."""

    umbridge: Served
    """`{url, model}`. It needs `pip install 'uqflow[umbridge]'`."""
    files: list[File] = []
    """Files or folders whose edit is a change of the simulator, such as the server's code."""

    _tracked: dict[str, Tracked] = PrivateAttr()
    _order: list[str] = PrivateAttr()

    @model_validator(mode="after")
    def _take_stock(self, info: ValidationInfo) -> Self:
        if not hasattr(self, "_tracked"):
            self._tracked = track([(f"file {p.name}", p) for p in self.files], locate(Path(), info))
            self._order = (info.context or {}).get("inputs", [])
        return self

    def check(self, names: Collection[str], outputs: Mapping[str, Output]) -> None:
        self._check_keys(outputs, "UM-Bridge", allowed={"columns"})

    def rehearse(self, space: "Space") -> None:
        for name, [value] in space.columns(space.sample(1, rng=0)).items():
            if isinstance(value, str):
                raise SettingError(f"inputs.{name}", "UM-Bridge takes only numbers. Use `config`.")

    def lacks(self) -> str | None:
        return missing_extra("umbridge", "umbridge")

    def definition(self) -> dict[str, str]:
        return {label: file.digest() for label, file in self._tracked.items()} | {
            "the served model": digest(self.umbridge.model_dump()),
            "the order of the inputs": digest(self._order),
        }

    def warm_up(self) -> None:
        import umbridge  # noqa: F401

    def execute(self, run: Run, outputs: Mapping[str, Output]) -> Outcome:
        """The client has no timeout of its own, and the runner's ends it."""
        import requests
        import umbridge

        served, url = self.umbridge, self.umbridge.url.rstrip("/")
        config = served.config | ({"seed": run.seed} if self.stochastic else {})
        try:
            model = umbridge.HTTPModel(url, served.model)
            sizes = model.get_input_sizes(config)
        except Exception as error:  # the client raises nothing narrower
            raise Interrupted(f"cannot use '{served.model}' at {url}: {error!s:.300}") from None
        x = np.hstack([run.inputs[name] for name in self._order]).astype(float)
        if len(x) != sum(sizes):
            return Outcome("failed", f"the model takes {sum(sizes)} numbers, and gets {len(x)}")
        with unchanged(self._tracked):
            try:
                answer = model([v.tolist() for v in np.split(x, np.cumsum(sizes)[:-1])], config)
                values = {_ANSWER: np.hstack(answer).astype(float)}
            except requests.ConnectionError as error:
                raise Killed(f"the server at {url} went away during the run") from error
            except requests.JSONDecodeError:
                return Outcome("failed", "the model raised an error. The server's log has it.")
            except Exception as error:
                return Outcome("failed", f"{error!s:.2000}")
        return self.reread(run, outputs, Outcome("ok", values=values))

    def reading(self, outputs: Mapping[str, Output]) -> str:
        return digest([(name, output.size) for name, output in outputs.items()])

    def reread(self, run: Run, outputs: Mapping[str, Output], before: Outcome) -> Outcome:
        if (answer := before.values.get(_ANSWER)) is None:
            return before
        ends = np.cumsum([output.size for output in outputs.values()])
        if len(answer) != ends[-1]:
            reason = f"the model gave {len(answer)} numbers, and the outputs have {ends[-1]}"
            return replace(before, status="failed", message=reason)
        values = dict(zip(outputs, np.split(answer, ends[:-1]), strict=True))
        return Outcome("ok", values=values | {_ANSWER: answer})
