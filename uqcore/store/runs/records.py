"""The record of a finished run, and its form as one line of JSON."""

import base64
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqcore.arrays import Array
from uqcore.simulators.base import Inputs, Outcome
from uqcore.status import Status
from uqcore.store.runs.journals import checksum


@dataclass(frozen=True, slots=True)
class Point:
    """A run that is wanted. `key` is the digest of its inputs and seed."""

    key: str
    inputs: Inputs
    seed: int
    stage: str
    wave: int = 0


@dataclass(frozen=True, slots=True)
class Record:
    point: Point
    simulator: str
    revision: int
    """Of the records of one point and simulator, the highest revision counts."""
    outcome: Outcome
    status: Status
    """The outcome's status once checked against the outputs that the study then declared."""
    seconds: float = 0.0
    number: int = 0
    reading: str | None = None
    """The digest of how its files were read, or None if it has no files to read again."""
    started: float = 0.0
    """In seconds since 1970, by its host's clock; or 0, if that is not known."""
    host: str = ""
    environment: str = ""
    """Its name among the folder's `environments`."""

    def encode(self) -> bytes:
        point, outcome = self.point, self.outcome
        line = {
            "key": point.key,
            "simulator": self.simulator,
            "revision": self.revision,
            "status": self.status,
            "stage": point.stage,
            "wave": point.wave,
            "number": self.number,
            "seed": point.seed,
            "inputs": point.inputs,
            "seconds": self.seconds,
            "reading": self.reading,
            "started": self.started,
            "host": self.host,
            "environment": self.environment,
            "outcome": outcome.status,
            "message": outcome.message,
            "exit_code": outcome.exit_code,
            "written": outcome.written,
            "values": {name: _encode(value) for name, value in outcome.values.items()},
        }
        return json.dumps(line | {"check": checksum(line)}).encode() + b"\n"

    @classmethod
    def decode(cls, line: dict[str, Any]) -> "Record":
        values = {name: _decode(value) for name, value in line["values"].items()}
        return cls(
            Point(line["key"], line["inputs"], line["seed"], line["stage"], line["wave"]),
            line["simulator"],
            line["revision"],
            Outcome(
                Status(line["outcome"]), line["message"], values, line["written"], line["exit_code"]
            ),
            Status(line["status"]),
            line["seconds"],
            line["number"],
            line["reading"],
            line.get("started", 0.0),
            line.get("host", ""),
            line.get("environment", ""),
        )


def _encode(value: Array) -> object:
    array = np.asarray(value, "<f8")
    if not array.ndim:
        return float(array)
    return {"shape": array.shape, "base64": base64.b64encode(array.tobytes()).decode()}


def _decode(value: Any) -> Array:
    if isinstance(value, dict):
        return np.frombuffer(base64.b64decode(value["base64"]), "<f8").reshape(value["shape"])
    return np.array(value, float)
