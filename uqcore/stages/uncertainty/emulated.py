"""Carrying samples of the inputs through one output's emulator, in every scenario."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np

from uqcore.analysis.sensitivity.effects import grid
from uqcore.analysis.uncertainty import unknowns
from uqcore.analysis.uncertainty.closed_form import exact_mean
from uqcore.analysis.uncertainty.distributions import density, extent
from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.analysis.uncertainty.propagation import (
    RANGE,
    Evaluations,
    moments,
    paired_differences,
    tails,
    with_scatter,
)
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.arrays import Array, blocks
from uqcore.emulators.base import Emulator
from uqcore.stages.averaging.outputs import AnalysedOutput
from uqcore.stages.averaging.scenarios import ScenarioSample
from uqcore.stages.calibration.real import RealOutput
from uqcore.stages.uncertainty.real import RealSample, even_scores
from uqcore.stages.uncertainty.result import THRESHOLD, Distribution
from uqcore.stages.uncertainty.sample_ends import with_sample_ends
from uqcore.stages.uncertainty.statistics import (
    OutputStatistics,
    Statistics,
    add_densities,
    differences,
    estimate_of,
)

_UNREACHED = 1e-4  # a probability that the samples cannot tell from 0
_CONTROL_STEPS, _CONTROL_POINTS = 9, 256


@dataclass(frozen=True)
class Propagation:
    """The work on one output, in a form that can be sent to a worker."""

    output: AnalysedOutput
    scenarios: Mapping[str, ScenarioSample]
    levels: Sequence[float]
    limits: Sequence[float]
    controls: Sequence[int]
    """The columns to draw the output against."""
    draws: int
    rng: np.random.Generator
    real: RealOutput | None = None
    """If the output was observed, the figures are of the real system."""

    def run(self) -> tuple[list[OutputStatistics], Array, list[Array]]:
        """Return each scenario's result, and the basis and each one's scores for `loadings`."""
        output, surrogate = self.output, self.output.surrogate(self.draws, self.rng)
        by_case, scores, done, reals = [], [], [], []
        for name, case in self.scenarios.items():
            rng = deepcopy(self.rng)  # every scenario has the same draws, so errors cancel
            values = Evaluations.of(surrogate, case.samples)
            plain = moments(surrogate, values, output.runs, rng=rng)
            plain |= tails(surrogate, values, output.runs, self.levels, self.limits, rng=rng)
            if not (name or case.prior is not None) and isinstance(output.emulator, Emulator):
                plain |= exact_mean(output.emulator, case.space)
            if self.real:
                reals.append(self._real(self.real, case, rng))
                plain |= reals[-1].statistics(self.levels)
            found = self._widened(plain, surrogate, values, case)
            if case.prior is None:
                found |= self._beyond_samples(found, surrogate, case)
            done.append((values, (plain, found)))
            if name:
                if reals:
                    paired = reals[-1].less(reals[0])
                else:
                    paired = paired_differences(
                        surrogate, values, done[0][0], output.runs, self.limits, rng=rng
                    )
                found |= differences(paired, done[-1][1], done[0][1])
            if case.prior is not None:
                found |= self._before(surrogate, case.prior)
            if self.controls and output.emulator:
                found |= self._by_control(surrogate.average(), case)
            scattered = reals[-1].scattered() if reals else with_scatter(surrogate, values, rng)
            gap = case.extrapolation.beyond.any()
            by_case.append(
                OutputStatistics(output, found, *scattered, {THRESHOLD: self.limits}, bool(gap))
            )
            scores.append(np.concatenate(values.best))
        add_densities(by_case, rng)
        return by_case, surrogate.basis, scores

    def _real(self, real: RealOutput, case: ScenarioSample, rng: np.random.Generator) -> RealSample:
        return RealSample.of(real, case.samples, self.limits, self.draws, int(rng.integers(2**63)))

    def _beyond_samples(
        self, found: Statistics, surrogate: Surrogate, case: ScenarioSample
    ) -> Statistics:
        x = np.concatenate(case.samples[:2])

        def response(moved: Array) -> Callable[[slice], Array]:
            return partial(_cells, surrogate, surrogate.best(moved)[0])

        asked = self.levels, self.limits, self.output.valid
        return with_sample_ends(found, case.space, x, response, *asked)

    def _widened(
        self, plain: Statistics, surrogate: Surrogate, values: Evaluations, case: ScenarioSample
    ) -> Statistics:
        """Allow for what the runs cannot show: rare events, gaps, and where they fail."""
        output, extrapolation = self.output, case.extrapolation
        mean, sd, quantile, chance = (
            estimate_of(plain, each)
            for each in (
                Distribution.mean,
                Distribution.sd,
                Distribution.quantile,
                Distribution.exceedance,
            )
        )
        mean, sd = unknowns.with_unseen(mean, sd, output.unseen(case.samples[0]))
        if output.rare is not None and not self.real:
            mean = mean.map(surrogate.held)
        limits, valid = np.array(self.limits)[:, None], output.valid
        if output.left_out and not self.real:
            sample = _cells(surrogate, np.concatenate(values.best), slice(None))[:, 0]
            quantile = output.left_out.quantiles(quantile).map(surrogate.held)
            chance = output.left_out.exceedances(chance, self.limits, sample)
        never = ((output.highest <= limits) | (chance.value < _UNREACHED)) & (limits < valid[1])
        always = ((output.level > limits) | (chance.value > 1 - _UNREACHED)) & (limits >= valid[0])
        if output.functional:
            never, always = chance.value < _UNREACHED, chance.value > 1 - _UNREACHED
        # At given controls the real system is one number, and has no corner for runs to miss.
        if not self.real or np.ptp(case.samples[0][:, output.space.controls], axis=0).any():
            chance = unknowns.bounded_by_runs(chance, never, always, extrapolation.effective_runs)
        found = plain | {
            Distribution.mean.name: mean,
            Distribution.sd.name: sd,
            Distribution.quantile.name: quantile,
            Distribution.exceedance.name: chance,
        }
        unknown, gap = extrapolation.unknown, extrapolation.beyond.any()
        if not unknown.any():
            return found
        parts = []
        for cells in blocks(len(surrogate.basis), len(unknown), elements=2**21):
            y = np.nan_to_num(_cells(surrogate, values.best[0, : len(unknown)], cells))
            ends, at = valid if gap else unknowns.plausible(y, valid), (..., cells)
            parts.append(
                (
                    *unknowns.bounded_moments(mean.at(at), sd.at(at), y, unknown, ends),
                    unknowns.bounded_quantiles(quantile.at(at), y, unknown, self.levels, valid),
                    unknowns.bounded_exceedance(chance.at(at), y, unknown, self.limits),
                )
            )
        for i, stored in enumerate(
            (Distribution.mean, Distribution.sd, Distribution.quantile, Distribution.exceedance)
        ):
            found[stored.name] = Estimate(*np.concatenate([part[i] for part in parts], axis=-1))
        if extrapolation.beyond.mean() > RANGE[0]:
            found |= Distribution.range.between(
                *(np.full(len(surrogate.basis), end) for end in valid)
            )
        return found

    def _before(self, surrogate: Surrogate, x: Array) -> Statistics:
        """Describe the output at a sample of the prior, which is drawn behind the forecast."""
        scores, parts = surrogate.best(x)[0], []
        for cells in blocks(len(surrogate.basis), len(x), elements=2**21):
            y = _cells(surrogate, scores, cells)
            parts.append([y.mean(0), *np.quantile(y, RANGE, axis=0)])
        mean, low, high = np.concatenate(parts, axis=-1)
        found: Statistics = {
            Distribution.prior_mean.name: mean,
            **Distribution.prior_range.between(low, high),
        }
        if not self.output.spec.dims and self.output.emulator:
            rows = y.reshape(2, -1)
            at, curve = density(rows, rows[:1], extent(rows, rows), rng=self.rng)
            found |= {
                Distribution.prior_density_at.name: at,
                Distribution.prior_density.name: curve.value,
            }
        return found

    def _by_control(self, scalar: Surrogate, case: ScenarioSample) -> Statistics:
        """Describe the output with each control held in turn, over the inputs and the draws."""
        inputs, held = self.output.space.inputs, []
        steps = max(_CONTROL_STEPS, *(len(inputs[j].levels) for j in self.controls))
        at = np.array([inputs[j].quantile(grid(inputs[j], steps)) for j in self.controls])
        for column, settings in zip(self.controls, at, strict=True):
            for setting in settings:
                held.append(case.samples[0][:_CONTROL_POINTS].copy())
                held[-1][:, column] = setting
        if self.real and not self.output.spec.dims:
            z = np.tile(even_scores(len(held[0]), self.rng), len(held))
            values = np.split(self.real.values(self.real.emulated(np.vstack(held)), z), len(held))
        else:
            values = [_cells(scalar, scalar.draws(x).reshape(-1, 1), slice(None)) for x in held]
        rows = [[y.mean(), *np.quantile(y, RANGE), *(y > self.limits).mean(0)] for y in values]
        table = np.reshape(rows, (*at.shape, -1))
        found: Statistics = {
            Distribution.control_at.name: at,
            Distribution.control_mean.name: table[..., 0],
        }
        found |= Distribution.control_range.between(table[..., 1], table[..., 2])
        if not self.output.spec.dims:
            found[Distribution.control_exceedance.name] = table[..., 3:]
        return found


def _cells(surrogate: Surrogate, scores: Array, cells: slice) -> Array:
    """Return the `(n, cells)` values that `(n, r)` scores stand for."""
    return surrogate.held(surrogate.centre[cells] + scores @ surrogate.basis[cells].T, cells)
