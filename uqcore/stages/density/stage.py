"""The `density` section: emulate the whole distribution of a random output."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BeforeValidator, Field

from uqcore.arrays import Array
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.kernel_names import DensityKernel, spelt
from uqcore.emulators.naming import Naming
from uqcore.emulators.packing import unpack
from uqcore.emulators.slgp.density import DensityEmulator, restore_density
from uqcore.emulators.slgp.fit import FEWEST_RUNS, MOST_RUNS, Inference, fit_density
from uqcore.errors import SettingError, UqflowError
from uqcore.stages.averaging.statistics import Functional, label, statistic
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand, Purpose, allowed, room
from uqcore.stages.checks import check_capacity, check_names
from uqcore.stages.density.doubts import density_doubts
from uqcore.stages.density.result import (
    Densities,
    DensityRequest,
    Event,
    StoredDensity,
    describe_density,
)
from uqcore.stages.density.summary import summarise_density
from uqcore.stages.doubts import Doubt
from uqcore.stages.emulator.predictions import prediction_table, warn_outside
from uqcore.stages.job import Job, Wave
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import first_runs, require_stochastic
from uqcore.stages.summary import Summary

FEWEST = 2 * FEWEST_RUNS  # so that some can be held out
Functionals = Annotated[
    list[Functional],
    BeforeValidator(
        lambda given: given if isinstance(given, list) else [given],
        json_schema_input_type=Functional | list[Functional],
    ),
]


class Density(Stage):
    """An emulator of the distribution of each random output, as a function of the inputs.

    Unless `design` sets a size, the study makes 300 runs plus 200 per input, up to 3,000.
    """

    name = "density"
    capacity = MOST_RUNS
    title = "Output distribution"
    version = 3
    adaptive = False
    traits = (Trait.EMULATES,)

    outputs: list[str] | None = Field(None, min_length=1)
    """The outputs to emulate. By default, all that are single numbers."""
    functionals: dict[str, Functionals] = {}
    """For an output, more numbers to draw in the report and to add to `uqflow predict`, each with
    its 95% band: `mean`, `median`, `variance`, `sd`, `{quantile: p}`, and the probabilities
    `{above: y}` and `{below: y}`."""
    given: dict[str, Event | list[Event]] = {}
    """The inverse question: which inputs lie behind an output's value, or behind one `{above: y}`
    or `{below: y}`? Each entry is a question of its own."""
    kernel: Annotated[DensityKernel, BeforeValidator(partial(spelt, offered=DensityKernel))] = (
        "matern52"
    )
    """How smoothly the log density changes with the inputs and the output."""
    inference: Inference = "mcmc"
    """`laplace` is quicker and overstates thin tails. `map` is quickest and gives no bands."""
    draws: int = Field(400, ge=40, le=4000, multiple_of=4)
    """The number of posterior draws behind the bands."""

    def names(self, problem: Problem) -> list[str]:
        """Return the outputs that get a density."""
        return self.outputs or [name for name, spec in problem.outputs.items() if not spec.dims]

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return first_runs(problem)

    def check(self, problem: Problem) -> None:
        require_stochastic(problem, self.name)
        scalars = [name for name, spec in problem.outputs.items() if not spec.dims]
        if not scalars:
            raise SettingError(
                "density", "every output is an array. Add one that is a single number."
            )
        for key, names, choices in (
            ("outputs", self.outputs or (), scalars),
            ("functionals", self.functionals, self.names(problem)),
            ("given", self.given, self.names(problem)),
        ):
            fault = "'{}' is not an output with a density, which must be a single number"
            check_names(f"density.{key}", names, choices, fault)
        for name in self.names(problem):
            if problem.outputs[name].period:
                reason = "a `density` cannot wrap. Leave this output out of `density.outputs`"
                raise SettingError(f"outputs.{name}.period", reason)
        runs = allowed(problem, Purpose.SPREAD) + self.most_runs(problem)
        runs = min(runs, problem.budget or runs)
        if problem.executable and not FEWEST <= runs <= MOST_RUNS:
            raise SettingError(
                "density",
                f"this needs {FEWEST} to {MOST_RUNS:,} runs, and `design` and `budget` "
                f"allow {runs:,}",
            )
        check_capacity(problem, MOST_RUNS, "a density")

    def demand(self, problem: Problem) -> Demand:
        return Demand(min(300 + 200 * len(problem.space), 3000), Purpose.TOP_UP)

    def propose(self, job: Job) -> Wave | None:
        space, count = job.problem.space, room(self, job)
        if count <= 0 or not self.most_runs(job.problem):
            return None
        u = maximin_latin_hypercube(count, len(space), rng=job.rng(job.size))
        return Wave(space.from_unit(u))

    def fitter(self, job: Job) -> "partial[DensityEmulator]":
        """Return `fit_density` with this study's settings, once there are runs enough for it."""
        if job.ok.size < FEWEST:
            raise UqflowError(
                f"A density needs at least {FEWEST} successful runs, and there are {job.ok.size}."
            )
        inputs = job.problem.space.inputs
        return partial(
            fit_density,
            logarithmic=[i for i, item in enumerate(inputs) if item.logarithmic],
            categorical=[i for i, item in enumerate(inputs) if item.levels],
            kernel=self.kernel,
            inference=self.inference,
            draws=self.draws,
        )

    def compute(self, job: Job) -> xr.DataTree:
        fit, ok, names = self.fitter(job), job.ok, self.names(job.problem)
        x, requests = ok.x, []
        for name in names:
            given = self.given.get(name, [])
            events = given if isinstance(given, list) else [given]
            shown = list(dict.fromkeys(["mean", "sd", *self.functionals.get(name, [])]))
            requests.append(
                DensityRequest(job.problem.space, x, ok.y(name), fit, shown, events, job.rng(name))
            )
        children = dict(
            zip(names, job.each("fitting densities", describe_density, requests), strict=True)
        )
        levels = {item.name: list(item.levels) for item in job.problem.space.inputs if item.levels}
        root = Densities(
            runs=ok.size, failed=job.size - ok.size, inference=self.inference, levels=levels or None
        )
        return xr.DataTree(root.dataset(), children)

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return density_doubts(result)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_density(result, problem)

    def predict(self, job: Job, result: xr.DataTree, points: pd.DataFrame) -> pd.DataFrame:
        x, fitted = job.problem.space.matrix(points), load_densities(result)
        values = {name: self._columns(name, each, x, points) for name, each in fitted.items()}
        warn_outside(next(iter(fitted.values())).outside(x))
        return prediction_table(job.problem, points, values)

    def _columns(
        self, name: str, emulator: DensityEmulator, x: Array, points: pd.DataFrame
    ) -> dict[str, Array]:
        distinct, back = np.unique(x, axis=0, return_inverse=True)
        p = emulator.predict(distinct)
        low, high = p.interval(0.95)
        columns = {"mean": p.mean, "sd": np.sqrt(p.variance), "low": low, "high": high}
        for functional in self.functionals.get(name, []):
            draws, title = emulator.draws(statistic(functional))(distinct), label(functional)
            columns.setdefault(title, draws.mean(0))
            band = np.quantile(draws, [0.025, 0.975], axis=0)
            columns |= {f"{title}_low": band[0], f"{title}_high": band[1]}
        columns = {title: column[back.ravel()] for title, column in columns.items()}
        if name in points:
            y = points[name].to_numpy(float)
            columns["logpdf"] = emulator.log_score(x, y)
        return columns


def density_fitter(job: Job) -> "partial[DensityEmulator]":
    """Return `fit_density` with the study's settings, for a stage that follows `density`."""
    return job.problem.stage(Density).fitter(job)


def density_outputs(problem: Problem) -> list[str]:
    """Return the outputs that get a density in this study."""
    return problem.stage(Density).names(problem)


def load_densities(result: xr.DataTree) -> dict[str, DensityEmulator]:
    """Return the density emulator of each output from this stage's result."""
    levels, found = Densities.read(result).levels or {}, {}
    for name, node in result.children.items():
        stored = StoredDensity.read(node)
        found[name] = emulator = restore_density(unpack(stored.state, stored.numbers))
        if stored.input is not None:
            coded = compress(stored.input, emulator.box.levels)
            naming = Naming(stored.input.tolist(), {each: levels.get(each) for each in coded})
            found[name] = replace(emulator, naming=naming)
    return found
