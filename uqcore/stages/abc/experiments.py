"""How runs are matched with the observations, and turned into summaries.

A simulated *data set* repeats the whole experiment at one value of the parameters. It takes one run
for each setting of the controls and, for a stochastic simulator, for each replicate.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.errors import SettingError, UqflowError
from uqcore.inference.observations.rows import Observed, repeats
from uqcore.settings import digest
from uqcore.simulators.python.functions import UserFunction
from uqcore.stages.job import Job
from uqcore.stages.observing.observed import cells_of
from uqcore.stages.problem import Problem

Summaries = Literal["auto", "mean"] | UserFunction
Measurements = Mapping[str, Array]
"""For each observed output, `(data sets, m)` values in the order of the observations."""

_DECILES_FROM = 30


def _groups(observed: Observed) -> Indices:
    """Number the distinct places in sorted order."""
    places = observed.controls, observed.coords, observed.spans
    padded = np.column_stack([np.zeros(len(observed.values)), *places])
    return np.unique(padded, axis=0, return_inverse=True)[1].ravel()


@dataclass(frozen=True)
class Experiment:
    """The observations, as something that the simulator can repeat."""

    problem: Problem
    masked: Mapping[str, Mask] = field(default_factory=dict)
    """By output, the measurements to leave out. They do not change the runs of a data set."""

    @classmethod
    def of(cls, job: Job) -> "Experiment":
        """Return the experiment without the measurements at cells that no run gives a value."""
        masked = {}
        for name, observed in job.problem.observations.items():
            if not job.problem.outputs[name].dims or not job.ok.size:
                continue
            missing = np.asarray(np.isnan(job.y(name)).all(0))
            weights = cells_of(job.problem, name).weights(observed.coords, observed.spans, missing)
            masked[name] = abs(weights) @ missing.astype(float) > 0
            if masked[name].all():
                raise UqflowError(f"The simulator gives no value of {name} where it was observed.")
        return cls(job.problem, masked)

    def _kept(self, name: str) -> Mask | slice:
        return ~self.masked[name] if name in self.masked else slice(None)

    @cached_property
    def observations(self) -> dict[str, Observed]:
        return {
            name: observed.take(self._kept(name))
            for name, observed in self.problem.observations.items()
        }

    @cached_property
    def aim(self) -> float:
        """A digest of the observations, in whatever order, that a wave's notes can hold."""
        rows = {
            name: sorted(np.nan_to_num(np.column_stack(list(vars(observed).values()))).tolist())
            for name, observed in self.problem.observations.items()
        }
        return float(int(digest(rows)[:12], 16))

    @cached_property
    def groups(self) -> dict[str, Indices]:
        """For each measurement, a number that its replicates share."""
        return {name: _groups(observed) for name, observed in self.observations.items()}

    @cached_property
    def _plan(self) -> tuple[Array, dict[str, Indices]]:
        observed = self.problem.observations
        keys = np.vstack(
            [
                np.column_stack([o.controls, repeats(_groups(o)) * self.problem.stochastic])
                for o in observed.values()
            ]
        )
        runs, slots = np.unique(keys, axis=0, return_inverse=True)
        ends = np.cumsum([len(o.values) for o in observed.values()])[:-1]
        return runs[:, :-1], dict(zip(observed, np.split(slots.ravel(), ends), strict=True))

    @property
    def settings(self) -> Array:
        """The controls of each run of a data set."""
        return self._plan[0]

    @property
    def cost(self) -> int:
        """The number of runs in a data set."""
        return len(self.settings)

    @property
    def observed(self) -> Measurements:
        return {name: o.values[None] for name, o in self.observations.items()}

    def points(self, parameters: Array) -> Array:
        """Return the runs of these data sets, data set after data set."""
        space = self.problem.space
        x = np.empty((len(parameters), self.cost, len(space)))
        x[..., space.parameters], x[..., space.controls] = parameters[:, None], self.settings
        return x.reshape(-1, len(space))

    def measure(self, job: Job, runs: Indices, rng: np.random.Generator) -> Measurements:
        """Return what instruments would read in `(data sets, cost)` runs, with their stated sd."""
        measured = {}
        for name, observed in self.observations.items():
            spec, slots = self.problem.outputs[name], self._plan[1][name][self._kept(name)]
            y, values = job.y(name).reshape(job.size, spec.size), np.empty((len(runs), len(slots)))
            missing = np.asarray(np.isnan(y[runs.ravel()]).all(0))
            weights = cells_of(self.problem, name).weights(observed.coords, observed.spans, missing)
            for slot in np.unique(slots):
                values[:, slots == slot] = (weights[slots == slot] @ y[runs[:, slot]].T).T
            if np.isfinite(observed.sd).any():
                values += np.nan_to_num(observed.sd) * rng.spawn(1)[0].normal(size=values.shape)
            measured[name] = values
        return measured

    def names(self, summaries: Summaries) -> list[str]:
        """Return a name for each summary."""
        if not isinstance(summaries, UserFunction):
            return [name for name, _ in self._usual(self.observed, summaries)]
        value = self._call(summaries, self.observed, 0)
        parts = value if isinstance(value, Mapping) else {"summary": value}
        return [
            str(name) if np.size(part) == 1 else f"{name} {i + 1}"
            for name, part in parts.items()
            for i in range(np.size(part))
        ]

    def summarise(self, measured: Measurements, summaries: Summaries) -> Array:
        """Return `(data sets, k)` summaries, which are NaN for a data set with a failed run."""
        if not isinstance(summaries, UserFunction):
            return np.column_stack([values for _, values in self._usual(measured, summaries)])
        whole = np.all([np.isfinite(values).all(1) for values in measured.values()], axis=0)
        table = np.full((len(whole), len(self.names(summaries))), np.nan)
        for row in np.flatnonzero(whole).tolist():
            value = self._call(summaries, measured, row)
            parts = value.values() if isinstance(value, Mapping) else [value]
            try:
                table[row] = np.concatenate(list(map(np.ravel, parts))).reshape(table.shape[1])
            except (TypeError, ValueError):
                raise SettingError(
                    "abc.summaries",
                    f"{summaries} must return the same count of numbers every "
                    f"time, as a list, an array or a dict, and it returned {value!r:.80}",
                ) from None
        return table

    def _usual(self, measured: Measurements, kind: str) -> list[tuple[str, Array]]:
        """Take single measurements as they are, and replicates by order-free statistics."""
        columns = []
        for name, groups in self.groups.items():
            for rows in np.split(np.argsort(groups), np.cumsum(np.bincount(groups))[:-1]):
                label, values = self._label(name, rows[0]), measured[name][:, rows]
                sd = self.observations[name].sd[rows]
                if unequal := np.ptp(sd) > 0:
                    mean = np.average(values, axis=1, weights=(sd.min() / sd) ** 2)
                    columns.append((f"weighted mean {label}", mean))
                # The simulator's own noise, which may outweigh the errors, is alike in each row.
                if not unequal or self.problem.stochastic:
                    columns.append((f"mean {label}" if len(rows) > 1 else label, values.mean(1)))
                if kind == "auto" and len(rows) > 1:
                    columns.append((f"sd of {label}", values.std(1, ddof=1)))
                if kind == "auto" and len(rows) >= _DECILES_FROM:
                    deciles = zip((10, 50, 90), np.percentile(values, [10, 50, 90], 1), strict=True)
                    columns += [(f"{p}% point of {label}", decile) for p, decile in deciles]
        return columns

    def _label(self, name: str, row: int) -> str:
        observed, space = self.observations[name], self.problem.space
        keys = [*(space.names[i] for i in space.controls), *self.problem.outputs[name].dims]
        values = [*observed.controls[row], *observed.coords[row]]
        spell = {dim: axis.worded for dim, axis in self.problem.outputs[name].axes.items()}
        pairs = zip(keys, values, strict=True)
        place = ", ".join(f"{key} {spell.get(key, '{:g}'.format)(value)}" for key, value in pairs)
        return f"{name} at {place}" if place else name

    @cached_property
    def _arrangements(self) -> dict[str, Indices]:
        """The measurements of each output, in the shape that a user's function receives."""
        arrangements = {}
        for name, observed in self.observations.items():
            spec, rows = self.problem.outputs[name], np.arange(len(observed.values))
            arrangements[name] = rows if len(rows) > 1 else rows.reshape(())
            if spec.dims and len(rows) % spec.size == 0 and not observed.controls.size:
                nearest = [
                    np.abs(at[:, None] - grid).argmin(1)
                    for at, grid in zip(observed.coords.T, spec.grids.values(), strict=True)
                ]
                cells = np.ravel_multi_index(nearest, spec.shape)
                if (np.bincount(cells, minlength=spec.size) == len(rows) // spec.size).all():
                    whole = np.lexsort((cells, repeats(cells))).reshape(-1, *spec.shape)
                    arrangements[name] = whole if len(whole) > 1 else whole[0]
        return arrangements

    def _call(self, function: UserFunction, measured: Measurements, row: int) -> Any:
        data = {name: measured[name][row][at] for name, at in self._arrangements.items()}
        try:
            return function(**data)
        except Exception as error:
            raise SettingError(
                "abc.summaries",
                f"{function}, called with the observed outputs "
                f"({', '.join(data)}) as keywords, raised {type(error).__name__}: {error}",
            ) from error
