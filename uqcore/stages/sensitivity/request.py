"""Working out the sensitivities of one output, in every scenario."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from uqcore.analysis.sensitivity.effects import derivatives, grid, interaction_surface, main_effect
from uqcore.analysis.sensitivity.given_draws import GivenDraws, marginals
from uqcore.analysis.sensitivity.shapley import shapley_effects
from uqcore.analysis.sensitivity.shares import Shares
from uqcore.analysis.sensitivity.sobol import (
    fixable,
    interaction_indices,
    likely_pairs,
    relative_error,
    rough_totals,
    sobol_indices,
)
from uqcore.analysis.uncertainty.integration import Estimate, Sampler
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.analysis.uncertainty.unknowns import widened_difference
from uqcore.arrays import Array, Indices, blocks
from uqcore.inputs import Held
from uqcore.space import Space
from uqcore.stages.averaging.outputs import AnalysedOutput
from uqcore.stages.averaging.scenarios import ScenarioSample
from uqcore.stages.result import Variable, Variables, by_scenario, labels
from uqcore.stages.sensitivity.result import GROUP, INPUT, OTHER, Sensitivities, aggregated, grouped

_STEPS, _SURFACE_STEPS, _SURFACES = 21, 9, 3
_COSTLY = 10  # scalar emulators, from which curves and pairs are worked out more coarsely
_VISIBLE = 0.05  # the share of the variance from which a surface, or a brief curve, shows something
_BRIEF_STEPS = 5
_VAGUE = 0.15  # an emulator's error over the sd, from which its indices are unsure by about 0.05
_Indices = list[tuple[Variable, Shares]]


@dataclass(frozen=True)
class SensitivityRequest:
    """The work on one output, in a form that can be sent to a worker."""

    output: AnalysedOutput
    scenarios: Mapping[str, ScenarioSample]
    size: int
    least_size: int
    """The size of a sample where the emulator's own error would hide the gain from more."""
    rarity: float
    """How many times `size` the indices themselves need."""
    draws: int
    groups: Mapping[str, Sequence[int]]
    pairs: int
    curves: int
    brief: bool
    """Whether only the large effects are worked out, for an output that is never drawn."""
    at: Mapping[str, float]
    negligible: float
    rng: np.random.Generator

    def run(self) -> xr.Dataset:
        output, names = self.output, labels(self.output.space.names)
        surrogate = output.surrogate(self.draws, self.rng)
        coords = {INPUT: names, OTHER: names, GROUP: labels(list(self.groups))}
        groups, rankings = {}, []
        for name, case in self.scenarios.items():
            work = replace(self, rng=deepcopy(self.rng))  # the same numbers, so errors cancel
            found, ranking = work._in_scenario(surrogate, case)
            rankings.append(ranking.at(slice(len(names))))
            if name:
                found |= Sensitivities.share_difference.holding(_change(rankings[-1], rankings[0]))
            groups[name] = output.dataset(found, coords)
        return by_scenario(groups)

    def _in_scenario(self, surrogate: Surrogate, case: ScenarioSample) -> tuple[Variables, Shares]:
        """Return the variables, and the shares by which the inputs are ranked."""
        output, space, d = self.output, case.space, len(case.space)
        surrogate = replace(surrogate, residual=surrogate.residual + self._unknown(surrogate, case))
        sets = [*([i] for i in range(d)), *self.groups.values()]
        rough = rough_totals(surrogate, space, rng=self.rng)
        vague = relative_error(surrogate, case.samples[0][:32]) > _VAGUE
        size = min(self.size, self.least_size) if vague else self.size
        sampler = Sampler(size, np.argsort(-rough, kind="stable"), self.rng)
        found: Variables = {}
        if case.prior is None and not space.constraints:
            larger = replace(sampler, size=size * 2 ** int(np.log2(self.rarity)))
            indices = self._of_distributions(surrogate, space, sets, larger, rough)

            def curve(i: int, p: Array, share: float) -> Estimate:
                inner = sampler.thinned(32 if share > self.negligible else 128)
                return main_effect(surrogate, space, i, p, inner)
        else:
            if not space.constraints:
                before = rough_totals(surrogate, space, rng=self.rng, size=512)
                found |= Sensitivities.prior_share.holding(before)
            space = marginals(space, np.concatenate(case.samples))
            draws = GivenDraws.of(surrogate, space, case.samples, self.rng)
            indices = _of_draws(draws, sets, calibrated=case.prior is not None)

            def curve(i: int, p: Array, share: float) -> Estimate:
                return draws.main_effect(i, space.inputs[i].quantile(p))

        gap = bool(case.extrapolation.beyond.any())
        if gap:
            indices = [
                (s, x.unknown(np.inf if s is Sensitivities.fixing_error else 1)) for s, x in indices
            ]
        alone, in_all = (shares.overall.at(slice(d)) for _, shares in indices[-2:])
        free = np.array([not isinstance(item.distribution, Held) for item in case.space.inputs])
        found |= self._indices(indices) | self._local(surrogate, space, case)
        found |= Sensitivities.negligible.holding(fixable(in_all.high, self.negligible) & free)
        if output.emulator:
            found |= self._curves(curve, space, np.maximum(alone.value, in_all.value), gap)
        if output.emulator and len(indices) == 2 and d > 1 and self.pairs:
            found |= self._interactions(surrogate, space, alone, in_all, sampler, gap)
        return found, indices[1 if len(indices) == 2 else 0][1]

    def _unknown(self, surrogate: Surrogate, case: ScenarioSample) -> Array:
        """Return the variance that no run shows, which the intervals let any input have.

        In a region where runs fail, the output may be at either end of its range.
        """
        x, where = case.samples[0], case.extrapolation
        variance = self.output.unseen(x)
        if share := np.mean(where.failing * where.in_regions):
            scores = surrogate.best(x)[0]
            for cells in blocks(len(variance), len(x)):
                y = scores @ surrogate.basis[cells].T
                variance[cells] += share * np.square(y - y.mean(0)).max(0)
        return variance

    def _of_distributions(
        self,
        surrogate: Surrogate,
        space: Space,
        sets: Sequence[Sequence[int]],
        sampler: Sampler,
        rough: Array,
    ) -> _Indices:
        first, total = sobol_indices(surrogate, space, sets, sampler, rough)
        if space.correlation is None:
            return [(Sensitivities.first, first), (Sensitivities.total, total)]
        shapley = shapley_effects(surrogate, space, sets, replace(sampler, size=2 * sampler.size))
        return _dependent(shapley, first, total)

    def _indices(self, indices: _Indices) -> Variables:
        found: Variables = {}
        d = len(self.output.space)
        for index, shares in indices:
            kinds = [(index, slice(d)), (grouped(index), slice(d, None))]
            for stored, rows in kinds[: 2 if self.groups else 1]:
                found |= self.output.variables(stored, shares.cells.at(rows))
                if self.output.spec.dims:
                    found |= aggregated(stored).holding(shares.overall.at(rows))
        return found

    def _local(self, surrogate: Surrogate, space: Space, case: ScenarioSample) -> Variables:
        """Return the slopes, what the indices are shares of, and the noise left aside."""
        output, medians = self.output, space.quantiles(np.full(len(space), 0.5))
        point = np.array([self.at.get(*pair) for pair in zip(space.names, medians, strict=True)])
        slopes = derivatives(surrogate, output.space, point)
        if case.extrapolation.beyond.any():
            slopes = slopes.within(-np.inf, np.inf)
        variance = surrogate.variance(surrogate.best(np.concatenate(case.samples)[::4])[0])
        noise = surrogate.noise.sum()
        return {
            **output.variables(Sensitivities.derivative, slopes),
            **Sensitivities.derivative_at.holding(point),
            **output.variables(Sensitivities.output_variance, variance),
            **Sensitivities.noise_share.holding(noise / (noise + variance.sum()) if noise else 0.0),
        }

    def _curves(
        self, curve: Callable[[int, Array, float], Estimate], space: Space, shares: Array, gap: bool
    ) -> Variables:
        steps = _STEPS if self.output.cost < _COSTLY else _STEPS // 2 + 1
        steps = max(_BRIEF_STEPS if self.brief else steps, *(len(i.levels) for i in space.inputs))
        grids = [grid(item, steps) for item in space.inputs]
        curves = np.full((3, len(space), steps), np.nan)
        for i in np.argsort(-shares, kind="stable")[: self.curves]:
            if shares[i] >= _VISIBLE or not self.brief:
                found = curve(i, grids[i], shares[i])
                curves[:, i] = found.within(-np.inf, np.inf) if gap else found
        at = space.quantiles(np.transpose(grids)).T
        return Sensitivities.effect.holding(Estimate(*curves)) | Sensitivities.effect_at.holding(at)

    def _interactions(
        self,
        surrogate: Surrogate,
        space: Space,
        first: Estimate,
        total: Estimate,
        sampler: Sampler,
        gap: bool,
    ) -> Variables:
        """A pair that is not examined has no value, but its inputs' own indices bound it."""
        pairs = likely_pairs(first.value, total.value, self.pairs)
        if self.brief:
            pairs = pairs[(total.value - first.value)[pairs].min(1) >= _VISIBLE]
        spare = (total.high - first.low).clip(0)
        bound = np.minimum.outer(spare, spare)
        matrix = np.stack([np.full_like(bound, np.nan), np.zeros_like(bound), bound])
        found: Variables = {}
        if len(pairs) and not gap:
            fewer = sampler.thinned(2 if self.output.cost < _COSTLY else 4)
            indices = interaction_indices(surrogate, space, pairs, fewer)
            matrix[:, pairs[:, 0], pairs[:, 1]] = matrix[:, pairs[:, 1], pairs[:, 0]] = indices
            strongest = np.argsort(-indices.value)[:_SURFACES]
            clear = (indices.value >= _VISIBLE) | (indices.low >= self.negligible)
            drawn = pairs[strongest[clear[strongest]]]
            if len(drawn) and "" in self.scenarios and not (self.brief or self.output.spec.dims):
                found = _surfaces(surrogate, space, drawn, sampler.thinned(128))
        matrix[:, np.eye(len(spare), dtype=bool)] = np.nan
        return Sensitivities.interaction.holding(Estimate(*matrix)) | found


def _dependent(shapley: Shares, explained: Shares, fixing: Shares) -> _Indices:
    stored = Sensitivities.shapley, Sensitivities.explained, Sensitivities.fixing_error
    return list(zip(stored, (shapley, explained, fixing), strict=True))


def _of_draws(draws: GivenDraws, sets: Sequence[Sequence[int]], *, calibrated: bool) -> _Indices:
    fixing = draws.fixing_errors(sets)
    rough = fixing.overall.value[: len(draws.space)]
    shapley, explained, left = draws.shares(sets, rough / (rough.sum() or 1))
    ranking, *others = _dependent(shapley, explained, fixing)
    # So that a study has `first` and `total` whether or not it has observations yet.
    sobol = [(Sensitivities.first, explained), (Sensitivities.total, left)] if calibrated else []
    return [ranking, *sobol, *others]


def _change(shares: Shares, base: Shares) -> Estimate:
    change = Estimate.of(shares.versions - base.versions)
    if shares is base:
        return change
    ours, theirs = ((Estimate.of(each.versions), each.overall) for each in (shares, base))
    return widened_difference(change, ours, theirs).map(lambda share: share.clip(-1, 1))


def _surfaces(surrogate: Surrogate, space: Space, pairs: Indices, sampler: Sampler) -> Variables:
    surfaces, at = [], []
    for pair in pairs:
        p = np.array([grid(space.inputs[i], _SURFACE_STEPS) for i in pair])
        surfaces.append(interaction_surface(surrogate, space, pair, p, sampler))
        at.append(space.subset(pair).quantiles(p.T).T)
    return {
        **Sensitivities.interaction_surface.holding(Estimate(*np.swapaxes(surfaces, 0, 1))),
        **Sensitivities.surface_input.holding(labels(space.names)[pairs]),
        **Sensitivities.surface_at.holding(np.array(at)),
    }
