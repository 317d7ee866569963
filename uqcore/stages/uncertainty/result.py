"""What the `uncertainty` stage stores of each output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqcore.analysis.uncertainty.closed_form import exact_mean
from uqcore.analysis.uncertainty.distributions import correlations, covariances, density
from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.analysis.uncertainty.plateaus import Plateau, flattened
from uqcore.analysis.uncertainty.propagation import Evaluations, moments, tails, with_scatter
from uqcore.arrays import Array
from uqcore.emulators.base import Emulator
from uqcore.space import Space
from uqcore.stages.result import Group
from uqcore.stages.shared.subjects import Subject, Variables, variables

_DIMS = {"quantile": ("quantile_level",), "exceedance": ("exceedance_threshold",)}
RESULTS = (
    *("mean", "sd", "mean_emulator_sd", "mean_sampling_sd", "emulator_share", "noise_share"),
    *("quantile", "quantile_level", "exceedance", "exceedance_threshold"),
    *("range", "inputs_range", "loadings", "loading_factor"),
)
DRAWS = 199


class Propagated(Group):
    """The root. `blurred` names the arrays that have a threshold at a floor or a ceiling."""

    method: str
    samples: int
    failed: int
    blurred: list[str] | None = None


@dataclass(frozen=True)
class OutputLaw:
    """One output's variables, and the values from which it is compared with the others."""

    subject: Subject
    found: Variables
    coords: dict[str, Any]
    best: Array
    drawn: Array

    def add(
        self,
        statistics: Mapping[str, Estimate | Array],
        limits: Sequence[float],
        rng: np.random.Generator,
    ) -> None:
        for name, values in statistics.items():
            if limits or name != "exceedance":
                self.found.update(self.subject.variables(name, values, *_DIMS.get(name, ())))
        self.coords["exceedance_threshold"] = limits
        if not self.subject.spec.dims and not self.subject.constant.all():
            self.coords["density_at"], curve = density(self.best, self.drawn, rng=rng)
            self.found.update(variables("density", curve, "density_at"))


@dataclass(frozen=True)
class Propagation:
    subject: Subject
    space: Space | None
    """The distribution of the samples, unless they are a posterior's."""
    samples: Sequence[Array]
    levels: Sequence[float]
    limits: Sequence[float]
    plateaus: Sequence[Plateau]
    rng: np.random.Generator

    def run(self) -> tuple[OutputLaw, Array, Array]:
        """Return the result, and the basis and scores for `loadings`."""
        rng, surrogate = self.rng, self.subject.surrogate(DRAWS, self.rng)
        scores = Evaluations.of(surrogate, self.samples)
        statistics = moments(surrogate, scores, self.subject.runs, rng=rng)
        outcome = surrogate, scores
        if self.plateaus:
            outcome = flattened(surrogate, scores, self.samples, self.plateaus, rng=rng)
        statistics |= tails(*outcome, self.subject.runs, self.levels, self.limits, rng=rng)
        if self.space and isinstance(emulator := self.subject.emulator, Emulator):
            statistics |= exact_mean(emulator, self.space)
        result = OutputLaw(self.subject, {}, {}, *with_scatter(*outcome, rng))
        result.add(statistics, self.limits, rng)
        return result, surrogate.basis, np.concatenate(scores.best)


def add_covariances(scalars: Sequence[OutputLaw], rng: np.random.Generator) -> None:
    best, drawn = (np.stack([getattr(s, key) for s in scalars], -1) for key in ("best", "drawn"))
    versions = covariances(best, drawn, rng=rng)
    for name, values in (("covariance", versions), ("correlation", correlations(versions))):
        estimate = Estimate.of(values)
        for row, result in enumerate(scalars):
            result.found.update(variables(name, estimate.at(row), "other_output"))
