"""A simulator that is a model on an UM-Bridge server."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import PrivateAttr, ValidationInfo, model_validator

from uqcore.errors import SettingError
from uqcore.settings import File, digest, locate
from uqcore.simulators.base import Executable, Interrupted, Outcome, Run, missing_extra
from uqcore.simulators.outputs import Output, Unreadable
from uqcore.simulators.tracking import Tracked, track, unchanged
from uqcore.simulators.umbridge.client import Served
from uqcore.simulators.umbridge.tickets import PATIENCE, Blocked, timed
from uqcore.status import Status

if TYPE_CHECKING:
    from uqcore.space import Space

_ANSWER = "umbridge/answer"  # the name under which a record holds all that the model returned
_TICKETS = ".umbridge"  # among the runs' folders, which all workers see
_LEAST_WAIT = 60.0  # seconds for the sizes, as a load balancer may first start a model to ask it


class BridgeSimulator(Executable):
    """A model behind HTTP. Its vectors have no names, so inputs and outputs go in their order."""

    times_itself = True
    is_served = True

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
        return missing_extra("requests", "umbridge")

    def definition(self) -> dict[str, str]:
        return {label: file.digest() for label, file in self._tracked.items()} | {
            "the served model": digest(self.umbridge.model_dump()),
            "the order of the inputs": digest(self._order),
        }

    def warm_up(self) -> None:
        import requests  # noqa: F401

    def software(self, also: Collection[str]) -> dict[str, str]:
        return {}  # the client's packages decide no result

    def execute(self, run: Run, outputs: Mapping[str, Output]) -> Outcome:
        served = self.umbridge.seeded(run.seed) if self.stochastic else self.umbridge
        # Even this question can queue behind other runs, so no run is held to account for it.
        sizes = served.input_sizes(self.timeout and max(_LEAST_WAIT, PATIENCE * self.timeout))
        x = np.hstack([run.inputs[name] for name in self._order]).astype(float)
        if len(x) != sum(sizes):
            return Outcome(
                Status.FAILED, f"the model takes {sum(sizes)} numbers, and gets {len(x)}"
            )
        request = partial(served.evaluate, [v.tolist() for v in np.split(x, np.cumsum(sizes)[:-1])])
        with unchanged(self._tracked):
            try:
                tickets = run.folder.parent / _TICKETS
                vectors = timed(request, self.timeout, tickets) if self.timeout else request()
            except Unreadable as reason:
                return Outcome(Status.FAILED, str(reason))
            except TimeoutError:
                return Outcome(Status.TIMEOUT, f"not done after {self.timeout:g} s")
            except Blocked:  # no outage to wait out, as each try would only lengthen its queue
                stuck = "it seems stuck on a run that timed out. Restart it"
                raise Interrupted(str(served.outage(stuck))) from None
        try:  # a server in C++ writes NaN as null
            answer = np.hstack([np.array(vector, float) for vector in vectors])
        except (TypeError, ValueError):
            return Outcome(Status.FAILED, "the model's answer is not vectors of numbers")
        return self.reread(run, outputs, Outcome(Status.OK, values={_ANSWER: answer}))

    def reading(self, outputs: Mapping[str, Output]) -> str:
        return digest([(name, output.size) for name, output in outputs.items()])

    def reread(self, run: Run, outputs: Mapping[str, Output], before: Outcome) -> Outcome:
        if (answer := before.values.get(_ANSWER)) is None:
            return before
        ends = np.cumsum([output.size for output in outputs.values()])
        if len(answer) != ends[-1]:
            reason = f"the model gave {len(answer)} numbers, and the outputs have {ends[-1]}"
            return replace(before, status=Status.FAILED, message=reason)
        values = dict(zip(outputs, np.split(answer, ends[:-1]), strict=True))
        return Outcome(Status.OK, values=values | {_ANSWER: answer})
