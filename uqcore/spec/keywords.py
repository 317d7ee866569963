"""A study that is given as Python keywords, turned into what a study file would say."""

import os
from collections.abc import Mapping
from math import log
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from uqcore.errors import InputError
from uqcore.spec.source import Keys, Source


class Keywords(Source):
    """Paths are relative to `directory`. With no file to go by, `path` is the study folder."""

    def __init__(self, sections: Mapping[str, Any], directory: Path) -> None:
        self.directory, self.data = directory, _plain(sections)
        simulator, outputs = self.data.get("simulator"), self.data.get("outputs")
        if callable(simulator):
            self.data["simulator"] = simulator = {"python": simulator}
        if isinstance(outputs, list):
            self.data["outputs"] = {str(name): {} for name in outputs}
        function = simulator.get("python") if isinstance(simulator, dict) else None
        name = getattr(function, "__name__", "")
        self.data["store"] = (
            self.data.get("store") or f"{name if name.isidentifier() else 'model'}.uq"
        )
        self.path = self.folder.path

    def again(self) -> "Keywords":
        return Keywords(self.data, self.directory)

    def error(self, keys: Keys, reason: str) -> InputError:
        return InputError(f"{'.'.join(map(str, keys))}: {reason}" if keys else reason)


def _plain(value: Any) -> Any:
    """Return a copy made of YAML's types. Functions stay as they are."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(getattr(value, "dist", None), stats.rv_continuous | stats.rv_discrete):
        return _distribution(value)
    if hasattr(value, "__array__"):
        if (array := np.asarray(value)).dtype.kind == "M":
            return array.astype("datetime64[us]").tolist()
        return np.asarray(value).tolist()
    return value


def _distribution(law: Any) -> dict[str, Any]:
    """Describe a frozen `scipy.stats` distribution, by the study file's own name if it has one."""
    family = law.dist
    namesake: Any = getattr(stats, str(family.name), None)
    if family.__class__ is not namesake.__class__:
        raise InputError(
            "inputs: only the named distributions of scipy.stats can be used. For another, give "
            "a sample of it, as in {'empirical': law.rvs(10_000, random_state=0)}."
        )
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = _plain(dict(zip(names, law.args, strict=False)) | law.kwds)
    loc, scale = given.get("loc", 0), given.get("scale", 1)
    if family.name == "norm":
        return {"normal": {"mean": loc, "sd": scale}}
    if family.name == "uniform":
        return {"uniform": [loc, loc + scale]}
    if family.name == "lognorm" and loc == 0 and scale > 0:
        return {"lognormal": {"mu": log(scale), "sigma": given["s"]}}
    return {"scipy": {family.name: given}}
