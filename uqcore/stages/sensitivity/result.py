"""The sensitivity results of one output, laid out as a Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from uqcore.analysis.sensitivity.effects import derivatives, grid, interaction_surface, main_effect
from uqcore.analysis.sensitivity.shapley import shapley_effects
from uqcore.analysis.sensitivity.shares import Shares
from uqcore.analysis.sensitivity.sobol import (
    fixable,
    interaction_indices,
    likely_pairs,
    rough_totals,
    sobol_indices,
)
from uqcore.analysis.uncertainty.integration import Estimate, Sampler
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.arrays import Array, Indices
from uqcore.space import Space
from uqcore.stages.base import labels
from uqcore.stages.shared.subjects import Subject, Variables, variables

_INDICES = ("first", "total", "shapley", "explained", "fixing_error")
RESULTS = (
    *(scope + of + i for scope in ("", "aggregated_") for of in ("", "group_") for i in _INDICES),
    *("input_group", "other_input", "interaction", "negligible", "derivative", "derivative_at"),
    *("effect", "effect_at", "effect_step", "output_variance", "noise_share"),
    *("interaction_surface", "surface_pair", "surface_input", "surface_axis", "surface_at"),
    *("surface_row", "surface_column"),
)
_SURFACE_DIMS = ("surface_row", "surface_column")
_DRAWS, _STEPS, _SURFACE_STEPS, _SURFACES = 199, 21, 13, 3
_COSTLY = 10  # scalar emulators, from which curves and pairs are worked out more coarsely


@dataclass(frozen=True)
class SensitivityRequest:
    """The work on one output, in a form that can be sent to a worker."""

    subject: Subject
    space: Space
    size: int
    groups: Mapping[str, Sequence[int]]
    pairs: int
    curves: int
    surfaces: bool
    point: Array
    negligible: float
    rng: np.random.Generator

    def run(self) -> xr.Dataset:
        subject, space = self.subject, self.space
        surrogate = subject.surrogate(_DRAWS if subject.spec.size < 5000 else 79, self.rng)
        rough = rough_totals(surrogate, space, rng=self.rng)
        sampler = Sampler(self.size, np.argsort(-rough, kind="stable"), self.rng)
        sets = [*([i] for i in range(len(space))), *self.groups.values()]
        first, total = sobol_indices(surrogate, space, sets, sampler, rough)
        if space.correlation is None:
            indices = {"first": first, "total": total}
        else:
            shapley = shapley_effects(surrogate, space, sets, replace(sampler, size=2 * self.size))
            indices = {"shapley": shapley, "explained": first, "fixing_error": total}
        alone, in_all = (shares.overall.at(slice(len(space))) for shares in (first, total))
        found = self._indices(indices)
        found["negligible"] = ("input",), fixable(in_all.high, self.negligible)
        found |= subject.variables("derivative", derivatives(surrogate, space, self.point), "input")
        found["derivative_at"] = ("input",), self.point
        found |= self._variance(surrogate)
        if subject.emulator:
            found |= self._curves(surrogate, np.maximum(alone.value, in_all.value), sampler)
        if subject.emulator and space.correlation is None and len(space) > 1 and self.pairs:
            found |= self._interactions(surrogate, alone, in_all, sampler)
        names = labels(space.names)
        coords = {"input": names, "other_input": names, "input_group": labels(list(self.groups))}
        return subject.dataset(found, coords)

    def _indices(self, indices: Mapping[str, Shares]) -> Variables:
        found: Variables = {}
        d = len(self.space)
        kinds = [("", "input", slice(d)), ("group_", "input_group", slice(d, None))]
        for name, shares in indices.items():
            for prefix, dim, rows in kinds[: 2 if self.groups else 1]:
                found |= self.subject.variables(prefix + name, shares.cells.at(rows), dim)
                if self.subject.spec.dims:
                    found |= variables(f"aggregated_{prefix}{name}", shares.overall.at(rows), dim)
        return found

    def _variance(self, surrogate: Surrogate) -> Variables:
        """Return roughly what the indices are shares of, and the noise that they leave aside."""
        variance = surrogate.variance(surrogate.best(self.space.sample(1024, rng=self.rng))[0])
        noise = surrogate.noise.sum()
        share = noise / (noise + variance.sum()) if noise else 0.0
        return self.subject.variables("output_variance", variance) | {"noise_share": ((), share)}

    def _curves(self, surrogate: Surrogate, shares: Array, sampler: Sampler) -> Variables:
        inputs = self.space.inputs
        steps = _STEPS if self.subject.cost < _COSTLY else _STEPS // 2 + 1
        steps = max(steps, *(len(item.levels) for item in inputs))
        grids, curves = [grid(item, steps) for item in inputs], np.empty((3, len(inputs), steps))
        curves.fill(np.nan)
        for i in np.argsort(-shares, kind="stable")[: self.curves]:
            inner = sampler.thinned(32 if shares[i] > self.negligible else 128)
            curves[:, i] = main_effect(surrogate, self.space, i, grids[i], inner)
        at = self.space.quantiles(np.transpose(grids)).T
        dims = ("input", "effect_step")
        return variables("effect", Estimate(*curves), *dims) | {"effect_at": (dims, at)}

    def _interactions(
        self, surrogate: Surrogate, first: Estimate, total: Estimate, sampler: Sampler
    ) -> Variables:
        """A pair that is not examined has no value, but its inputs' own indices bound it."""
        pairs = likely_pairs(first.value, total.value, self.pairs)
        fewer = sampler.thinned(2 if self.subject.cost < _COSTLY else 4)
        indices = interaction_indices(surrogate, self.space, pairs, fewer)
        spare = (total.high - first.low).clip(0)
        bound = np.minimum.outer(spare, spare)
        matrix = np.stack([np.full_like(bound, np.nan), np.zeros_like(bound), bound])
        (i, j), own = pairs.T, np.arange(len(spare))
        matrix[:, i, j] = matrix[:, j, i] = indices
        matrix[:, own, own] = np.nan
        found = variables("interaction", Estimate(*matrix), "input", "other_input")
        if not self.surfaces:
            return found
        strongest = np.argsort(-indices.value)[:_SURFACES]
        drawn = pairs[strongest[indices.value[strongest] >= self.negligible]]
        return found | (
            self._surfaces(surrogate, drawn, sampler.thinned(128)) if len(drawn) else {}
        )

    def _surfaces(self, surrogate: Surrogate, pairs: Indices, sampler: Sampler) -> Variables:
        surfaces, at = [], []
        for pair in pairs:
            p = np.array([grid(self.space.inputs[i], _SURFACE_STEPS) for i in pair])
            surfaces.append(interaction_surface(surrogate, self.space, pair, p, sampler))
            at.append(self.space.subset(pair).quantiles(p.T).T)
        stacked = Estimate(*np.swapaxes(surfaces, 0, 1))
        return {
            **variables("interaction_surface", stacked, "surface_pair", *_SURFACE_DIMS),
            "surface_input": (("surface_pair", "surface_axis"), labels(self.space.names)[pairs]),
            "surface_at": (("surface_pair", "surface_axis", "surface_row"), np.array(at)),
        }
