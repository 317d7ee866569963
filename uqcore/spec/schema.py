"""The study file as one pydantic model, with a section for each stage in `uqcore.stages`."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    Tag,
    create_model,
)

import uqcore.stages
from uqcore.errors import suggest
from uqcore.settings import Settings
from uqcore.simulators.command.simulator import CommandSimulator
from uqcore.simulators.fmu import FmuSimulator
from uqcore.simulators.outputs import Output
from uqcore.simulators.python.simulator import PythonSimulator
from uqcore.simulators.tables.simulator import TableSimulator
from uqcore.simulators.umbridge import BridgeSimulator
from uqcore.spec.cluster import Cluster
from uqcore.spec.inputs.correlations import Correlation, from_matrix
from uqcore.spec.inputs.settings import InputSettings
from uqcore.spec.observations.settings import ObservationFile
from uqcore.stages.base import Stage

MAX_INPUTS = 300
MAX_OUTPUTS = 1_000
MAX_RUNS = 1_000_000

_KINDS: dict[str, type[Settings]] = {
    "python": PythonSimulator,
    "command": CommandSimulator,
    "table": TableSimulator,
    "fmu": FmuSimulator,
    "umbridge": BridgeSimulator,
}


def _kind(simulator: Any) -> str:
    given = simulator if isinstance(simulator, dict) else getattr(simulator, "__dict__", {})
    kinds = [kind for kind in _KINDS if kind in given]
    if len(kinds) == 1:
        return f"<{kinds[0]}>"
    known = {key for model in _KINDS.values() for key in model.model_fields}
    for key in given:
        if key not in known:
            raise ValueError(f"unknown key '{key}'. {suggest(key, known)}")
    raise ValueError("expected exactly one of the keys python, command, table, fmu and umbridge")


def _one_kind(simulator: Any) -> Any:
    _kind(simulator)
    return simulator


def _empty(section: Any) -> Any:
    return {} if section is None else section


def _switch(section: Any) -> Any:
    if section is True or section in (None, "yes", "on"):
        return {}
    return False if section in ("no", "off") else section


AnySimulator = Annotated[
    Annotated[PythonSimulator, Tag("<python>")]
    | Annotated[CommandSimulator, Tag("<command>")]
    | Annotated[TableSimulator, Tag("<table>")]
    | Annotated[FmuSimulator, Tag("<fmu>")]
    | Annotated[BridgeSimulator, Tag("<umbridge>")],
    Discriminator(_kind),
    BeforeValidator(_one_kind),
]


class StudyFile(Settings):
    """A uqflow study. Paths are relative to this file."""

    seed: int = Field(0, ge=0)
    """Every random choice derives from it."""
    store: str | None = None
    """The study folder. By default, the study file's name with `.uq`, beside it."""
    budget: int | None = Field(None, ge=0, le=MAX_RUNS)
    """The most runs that all stages together may ask for. Imported runs do not count."""
    hurry: bool = False
    """Keep every worker busy during a search, at the price of more runs. Which runs are made then
    depends on the order in which they end."""
    only: list[str] | None = Field(None, min_length=1)
    """Run these stages and what they need, and no others. An emulator is then cross-validated,
    unless `validation` is listed or has a `size`."""
    inputs: dict[str, InputSettings] = Field(min_length=1, max_length=MAX_INPUTS)
    """The simulator's inputs, by name."""
    correlations: Annotated[
        list[Correlation],
        BeforeValidator(from_matrix, json_schema_input_type=list[Correlation] | str),
    ] = []
    """Dependence between inputs, as `[first, second, correlation]`. It is the correlation of their
    normal scores (a Gaussian copula), which for normal inputs is that of their values. Or a file
    that holds their matrix, under the inputs' names."""
    constraints: list[str] = Field([], max_length=100)
    """Conditions on the inputs, such as `silt < sand`. Their distribution is conditioned on these,
    and no point that breaks one is run."""
    scenarios: dict[str, dict[str, StrictBool | StrictInt | StrictStr | float]] = Field(
        {}, max_length=20
    )
    """Named settings of the controls. Results over the inputs are given for each."""
    simulator: AnySimulator
    """What makes a run: one of `python`, `command`, `table`, `fmu` and `umbridge`."""
    outputs: dict[str, Annotated[Output, BeforeValidator(_empty)]] = Field(
        min_length=1, max_length=MAX_OUTPUTS
    )
    """The simulator's results, by name."""
    observations: Annotated[
        list[ObservationFile],
        BeforeValidator(
            lambda given: given if isinstance(given, list) else [given],
            json_schema_input_type=ObservationFile | list[ObservationFile],
        ),
    ] = []
    """Measurements of the real system: one file, or a list of them."""
    cluster: Annotated[Cluster, BeforeValidator(_empty)] = Field(
        default_factory=lambda: Cluster.model_validate({})
    )
    """Where runs are made."""


# The order in which stages have the budget and make their runs, which study folders rely on. A new
# stage need not be listed: it comes after these, and after all that it needs.
_ORDER = (
    *("design", "morris", "validation", "refine", "emulator", "tails", "density", "fidelity"),
    *("history_matching", "calibration", "abc", "optimise", "reliability", "bayes_factor"),
    *("uncertainty", "sensitivity"),
)


@cache
def stage_kinds() -> dict[str, type[Stage]]:
    """Return every stage by name. Those that are not in `_ORDER` come last."""
    found = {}
    for file in Path(uqcore.stages.__file__).parent.glob("*/stage.py"):
        for item in vars(import_module(f"uqcore.stages.{file.parent.name}.stage")).values():
            if isinstance(item, type) and issubclass(item, Stage) and "name" in vars(item):
                found[item.name] = item
    return dict(
        sorted(found.items(), key=lambda item: ((*_ORDER, item[0]).index(item[0]), item[0]))
    )


@cache
def study_model() -> type[StudyFile]:
    sections: dict[str, Any] = {
        name: (
            Annotated[
                kind | Literal[False], BeforeValidator(_switch, json_schema_input_type=kind | bool)
            ],
            Field(None, description=(kind.__doc__ or "").partition("\n")[0]),
        )
        for name, kind in stage_kinds().items()
    }
    return create_model("Study", __base__=StudyFile, __doc__=StudyFile.__doc__, **sections)
