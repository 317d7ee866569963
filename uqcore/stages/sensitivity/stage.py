"""The `sensitivity` section: which inputs matter, where and when."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.uncertainty.integration import replicate_size
from uqcore.errors import SettingError
from uqcore.simulators.python.functions import UserFunction
from uqcore.space import Space
from uqcore.stages.averaging.extrapolation import PROBES, Extrapolation, gap_doubts
from uqcore.stages.averaging.grids import SHOWN
from uqcore.stages.averaging.outputs import FEW_DRAWS, Analysis, draws_for, load
from uqcore.stages.averaging.scenarios import scenario_samples, worst_extrapolation
from uqcore.stages.checks import check_names
from uqcore.stages.doubts import Doubt
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.result import by_scenario
from uqcore.stages.sensitivity.decisions import check_loss, decide, wanted
from uqcore.stages.sensitivity.request import SensitivityRequest
from uqcore.stages.sensitivity.result import DECISION, Sensitivities
from uqcore.stages.sensitivity.summary import summarise_sensitivity
from uqcore.stages.summary import Summary
from uqcore.wording import number


class Sensitivity(Analysis):
    """Each input's share of the variance of each output, and how the output changes with it."""

    name = "sensitivity"
    title = "Sensitivity"
    version = 3

    groups: dict[str, Annotated[list[str], Field(min_length=1)]] = Field({}, max_length=100)
    """Named sets of inputs, each of which gets indices as a whole."""
    interactions: int = Field(10, ge=0, le=200)
    """How many pairs of inputs get an interaction index, the likeliest to interact first."""
    curves: int = Field(12, ge=0, le=200)
    """How many inputs get a main-effect curve, the most important first."""
    at: dict[str, float] = {}
    """The point of the local derivatives. An input that is left out is at its median."""
    negligible: float = Field(0.01, gt=0, lt=1)
    """Inputs can be fixed if together they account for less than this share of the variance."""
    loss: UserFunction | None = None
    """`file.py:name` of a function that takes outputs and inputs by name, and returns
    `{decision: loss}`. It gives the expected value of learning each input before deciding."""
    loss_unit: str = Field("", exclude=True)  # so that it is in no digest
    """The unit of those losses, for the report."""
    samples: int | None = Field(None, ge=128, le=2**17)
    """How many points of the emulator each index is averaged over. By default, about 8,192.
    An array of r components gets at most 262,144 / r, to bound the memory."""

    def check(self, problem: Problem) -> None:
        self.check_outputs(problem, Sensitivities.taken_names())
        inputs = {item.name: item for item in problem.space.inputs}
        mentioned = {f"groups.{name}": group for name, group in self.groups.items()}
        for key, names in (mentioned | {"at": list(self.at)}).items():
            choices = [*inputs] if key == "at" else [*inputs, *problem.space.arrays]
            check_names(f"sensitivity.{key}", names, choices, "'{}' is no varying input")
        for name, value in self.at.items():
            low, high = inputs[name].quantile(np.array([0.0, 1.0]))
            if inputs[name].levels:
                raise SettingError(
                    f"sensitivity.at.{name}", "a categorical input has no derivative"
                )
            if not low - 1e-9 * (high - low) <= value <= high + 1e-9 * (high - low):
                raise SettingError(
                    f"sensitivity.at.{name}",
                    f"expected {number(low, high - low)} to {number(high, high - low)}",
                )
        if self.loss:
            check_loss(self.loss, self.available(problem), problem)

    def _groups(self, space: Space) -> dict[str, list[int]]:
        """Return the columns of each group. A vector or field is one, and may be part of others."""
        columns = {name: [i] for i, name in enumerate(space.names)} | space.arrays
        named = {
            k: sorted({i for name in v for i in columns[name]}) for k, v in self.groups.items()
        }
        return space.arrays | named

    def compute(self, job: Job) -> xr.DataTree:
        space, analysed = job.problem.space, self.analysed(job, self.chosen(job.problem))
        effort = (load(analysed, job.problem) * max(1, len(space) / 20)) ** -0.6
        samples = self.samples or max(1024, 8192 * effort)
        cases = scenario_samples(job, PROBES, posterior=self.forecasts)
        asked = self.model_fields_set & {"curves", "interactions"}
        requests = [
            SensitivityRequest(
                output,
                cases,
                size=replicate_size(min(samples, max(1024, 2**18 / max(1, output.cost)))),
                least_size=replicate_size(self.samples or 2048),
                rarity=1.0 if self.samples or index >= SHOWN else output.rarity,
                draws=draws_for(analysed) if output.spec.size < 5000 else FEW_DRAWS,
                groups=self._groups(space),
                pairs=self.interactions,
                curves=self.curves,
                brief=index >= SHOWN and not asked,
                at=self.at,
                negligible=self.negligible,
                rng=job.rng("output", output.name),
            )
            for index, output in enumerate(analysed)
        ]
        groups = job.each("sensitivity of outputs", SensitivityRequest.run, requests)
        nodes = dict(zip(self.chosen(job.problem), groups, strict=True))
        if self.loss:
            job.progress("value of information", 0, None)
            needed = self.analysed(job, wanted(self.loss, self.available(job.problem)))
            nodes[DECISION] = by_scenario(
                {n: decide(self.loss, needed, case, job.rng("loss")) for n, case in cases.items()}
            )
        return xr.DataTree.from_dict({"/": worst_extrapolation(cases).dataset(), **nodes})

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return gap_doubts(Extrapolation.read(result), problem)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_sensitivity(
            result, problem, self.negligible, self.groups, self.loss_unit, posterior=self.forecasts
        )
