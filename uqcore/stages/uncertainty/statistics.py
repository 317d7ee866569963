"""An output's statistics on their way to the store, whether from an emulator or from runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from uqcore.analysis.uncertainty.distributions import correlations, covariances, density, extent
from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.analysis.uncertainty.unknowns import widened_difference
from uqcore.arrays import Array
from uqcore.stages.averaging.outputs import AnalysedOutput
from uqcore.stages.result import Variable, Variables
from uqcore.stages.uncertainty.result import THRESHOLD, Distribution

Statistics = dict[str, Estimate | Array]
"""Values by the names of `Distribution`, with an output's cells as the last axis."""


@dataclass(frozen=True)
class OutputStatistics:
    """One output in one scenario, and the values from which it is compared with other outputs."""

    output: AnalysedOutput
    statistics: Statistics
    best: Array
    drawn: Array
    coords: dict[str, Any]
    unbounded: bool = False
    """Whether the runs leave a gap, in which the output may be anything."""

    def variables(self) -> Variables:
        found: Variables = {}
        for name, values in self.statistics.items():
            stored = Distribution.variable(name)
            if THRESHOLD not in stored.dims or len(self.coords[THRESHOLD]):
                found |= self.output.variables(stored, values)
        return found


def estimate_of(statistics: Statistics, stored: Variable) -> Estimate:
    return cast(Estimate, statistics[stored.name])


def differences(
    paired: Mapping[str, Estimate],
    this: tuple[Statistics, Statistics],
    base: tuple[Statistics, Statistics],
) -> Statistics:
    """Name and widen `paired` differences, given each scenario's (plain, widened) statistics."""
    found: Statistics = {}
    for stored, of in (
        (Distribution.mean_difference, Distribution.mean),
        (Distribution.exceedance_difference, Distribution.exceedance),
    ):
        ours, theirs = ((estimate_of(a, of), estimate_of(b, of)) for a, b in (this, base))
        change = paired[of.name]
        if this is base:
            change = change.map(np.zeros_like)
        else:
            change = widened_difference(change, ours, theirs)
        if of is Distribution.exceedance:  # or its ends could be beyond what theirs allow
            new, old = ours[1], theirs[1]
            low = np.maximum(change.low, new.low - old.high)
            high = np.minimum(change.high, new.high - old.low)
            change = Estimate(change.value, low, high).map(lambda p: p.clip(-1, 1))
        found[stored.name] = change
    return found


def add_densities(scenarios: Sequence[OutputStatistics], rng: np.random.Generator) -> None:
    """Add a scalar's density in each scenario, on one grid."""
    output = scenarios[0].output
    if output.spec.dims or output.constant.all():
        return
    ends = np.array([extent(case.best, case.drawn) for case in scenarios])
    for case in scenarios:
        at, curve = density(case.best, case.drawn, (ends.min(), ends.max()), rng=rng)
        case.coords[Distribution.density.dims[0]] = at
        case.statistics[Distribution.density.name] = (
            curve.within(0, np.inf) if case.unbounded else curve
        )


def add_covariances(scalars: Sequence[OutputStatistics], rng: np.random.Generator) -> None:
    best, drawn = (np.stack([getattr(s, key) for s in scalars], -1) for key in ("best", "drawn"))
    versions = covariances(best, drawn, rng=rng)
    for stored, values, most in (
        (Distribution.covariance, versions, np.inf),
        (Distribution.correlation, correlations(versions), 1),
    ):
        estimate = Estimate.of(values)
        if scalars[0].unbounded:
            estimate = estimate.within(-most, most)
        for row, case in enumerate(scalars):
            case.statistics[stored.name] = estimate.at(row)
