"""The `emulator` section: fit an emulator of each output, store it, and predict with it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from uqcore.analysis.validation.diagnostics import varying_cells
from uqcore.arrays import Array
from uqcore.emulators.base import Emulator, ScalarEmulator, State
from uqcore.emulators.fidelity.wild import Level
from uqcore.emulators.gp.options import MOST_INPUTS, MOST_RUNS
from uqcore.emulators.gp.scalar import fit_scalar
from uqcore.emulators.gp.trend import check_terms
from uqcore.emulators.limits import UNLIMITED
from uqcore.emulators.multi.column import JointOutput
from uqcore.emulators.multi.fit import check_kind
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.emulators.packing import pack, unpack
from uqcore.emulators.restore import restore
from uqcore.emulators.slices import fit_with_nearby
from uqcore.errors import InputError, SettingError, UqflowError
from uqcore.simulators.outputs import Output
from uqcore.stages.averaging.extrapolation import prior_extrapolation
from uqcore.stages.base import Stage
from uqcore.stages.checks import check_capacity, check_names
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.emulator.predictions import prediction_table, warn_outside
from uqcore.stages.emulator.result import Fitted, describe, finest_errors, shown_inert, unexplored
from uqcore.stages.emulator.settings import EmulatorOptions
from uqcore.stages.emulator.summary import summarise_emulators
from uqcore.stages.fidelity.levels import mesh_check
from uqcore.stages.job import Job, Mesh
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import first_runs, knows_all, noise_setting
from uqcore.stages.summary import Summary

Values = Callable[[Job], Array]
"""What to emulate, of the runs at any level of fidelity."""
FEWEST_RUNS = 3
_KEPT = 8


class Emulation(EmulatorOptions, Stage):
    """The statistical stand-in for the simulator, fitted to every run that succeeded."""

    name = "emulator"
    capacity = MOST_RUNS
    title = "Emulator"
    version = 3
    usual = True
    traits = (Trait.EMULATES, Trait.DIAGNOSTIC)

    outputs: dict[str, EmulatorOptions] = {}
    """Settings that differ for an output, by its name."""
    joint: list[str] = []
    """Scalar outputs to emulate together, so that the correlation of their errors is modelled."""

    def needs(self, problem: Problem) -> tuple[str, ...]:
        first = ("validation",) if "validation" in problem.stages else first_runs(problem)
        return (*first, *mesh_check(problem))

    def of(self, name: str) -> EmulatorOptions:
        """Return the settings that apply to one output."""
        shared = {key: getattr(self, key) for key in EmulatorOptions.model_fields}
        own = self.outputs.get(name, EmulatorOptions()).model_dump(exclude_unset=True)
        return EmulatorOptions(**shared | own)

    def check(self, problem: Problem) -> None:
        if len(problem.space) > MOST_INPUTS:
            raise SettingError("inputs", f"an emulator can have at most {MOST_INPUTS} that vary.")
        check_capacity(problem, MOST_RUNS, "an emulator", ", or `emulator: false`")
        self.check_options(problem)

    def check_options(self, problem: Problem) -> None:
        check_names("emulator.outputs", self.outputs, problem.outputs)
        check_names("emulator.joint", self.joint, problem.outputs)
        if self.joint and not 2 <= len(set(self.joint)) == len(self.joint):
            raise SettingError("emulator.joint", "expected two or more different outputs.")
        if self.joint and problem.space.is_extrapolated:
            raise SettingError(
                "emulator.joint",
                "each output converges with the mesh at an order of its own, so they cannot be "
                "extrapolated jointly. Remove this, or each level's `size`.",
            )
        for name in self.joint:
            if problem.outputs[name].dims or name in self.outputs:
                raise SettingError(
                    "emulator.joint", f"'{name}' is an array, or has settings of its own."
                )
        for name, spec in problem.outputs.items():
            own, key = self.of(name), f"outputs.{name}." if name in self.outputs else ""
            if isinstance(own.mean, list):
                try:
                    check_terms(own.mean, problem.space.names)
                except InputError as error:
                    raise SettingError(f"emulator.{key}mean", f"{error}") from None
            if spec.dims or name in self.joint:
                size = spec.size if spec.dims else len(self.joint)
                try:
                    check_kind(own.kind, size, own.components, own.transform)
                except InputError as error:
                    raise SettingError(f"emulator.{key}kind", f"for '{name}', {error}") from None

    def compute(self, job: Job) -> xr.DataTree:
        ok, fitted = job.ok, fit_emulators(job)
        layouts: dict[str, object] = {}
        parts: list[Array] = []
        seen, names, facts = ok.with_alike.ok, job.problem.space.names, {}
        levels = [at.ok for at in seen.levels[::-1] if at.ok.size]
        for name in job.problem.outputs:
            emulator = fitted.pop(name)  # so that its factorisations are freed after use
            # A few costly runs may all lie on a plateau.
            at = next((at for at in levels if varying_cells(at.y(name)).any()), seen)
            facts[name] = describe(emulator, at.x, at.y(name), names, rng=job.rng("describe"))
            if isinstance(emulator, JointOutput) and emulator.index:
                layouts[name] = {"with": self.joint[0], "column": emulator.index}
                continue
            layout, numbers = pack(emulator.state())
            start = sum(map(len, parts))
            layouts[name] = {"start": start, "stop": start + len(numbers), "state": layout}
            parts.append(numbers)
        gaps = unexplored(job.problem.space, np.vstack([at.x for at in levels]))
        if any(found["inert"] for found in facts.values()):
            confounded, fine = prior_extrapolation(job).gap_inputs or (), finest_errors(job.problem)
            facts = {n: shown_inert(f, fine.get(n, np.inf), confounded) for n, f in facts.items()}
        root = Fitted(
            runs=ok.size + _nearby_runs(ok), outputs=facts, unexplored=gaps, emulators=layouts
        )
        return xr.DataTree(root.dataset().assign(numbers=("number", np.concatenate(parts))))

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        for gap in Fitted.read(result).unexplored.values():
            yield Doubt(
                Kind.EXTRAPOLATION,
                f"{gap}, so the results leave out what that input may do.",
                "Add runs that succeed at other values of each such input, or fix it.",
            )

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_emulators(result, problem)

    def predict(self, job: Job, result: xr.DataTree, points: pd.DataFrame) -> pd.DataFrame:
        x, fitted = job.problem.space.matrix(points), load_emulators(result)
        values, outside = {}, np.zeros(len(x), bool)
        for name in filter(fitted.__contains__, job.problem.outputs):
            p = fitted[name].predict(x)
            low, high = p.interval(0.95)
            values[name] = {"mean": p.mean, "sd": np.sqrt(p.variance), "low": low, "high": high}
            outside |= fitted[name].outside(x)
        warn_outside(outside)
        return prediction_table(job.problem, points, values)


class _Stored(Mapping[str, Emulator]):
    """Emulators that are read and rebuilt when used. Only the most recent are kept in memory."""

    def __init__(self, result: xr.DataTree) -> None:
        self._result, self._layouts = result, Fitted.read(result).emulators
        self._recent = lru_cache(_KEPT)(self._load)

    def __getitem__(self, name: str) -> Emulator:
        return self._recent(name)

    def _load(self, name: str) -> Emulator:
        entry = self._layouts[name]
        if "with" in entry:
            first = self[entry["with"]]
            assert isinstance(first, JointOutput)
            return JointOutput(first.whole, entry["column"])
        numbers = self._result.dataset["numbers"][entry["start"] : entry["stop"]].values
        return restore(unpack(entry["state"], numbers))

    def __contains__(self, name: object) -> bool:
        return name in self._layouts

    def __iter__(self) -> Iterator[str]:
        return iter(self._layouts)

    def __len__(self) -> int:
        return len(self._layouts)


def load_emulators(result: xr.DataTree) -> Mapping[str, Emulator]:
    """Return the emulator of each output from this stage's result."""
    return _Stored(result)


def emulators(job: Job) -> Mapping[str, Emulator]:
    """Return the stored emulators, for a stage that needs `emulator`."""
    return load_emulators(job.results["emulator"])


def fewest_runs(job: Job) -> int:
    """With cheaper runs to lean on, two at the last level can be fitted, and so three be tested."""
    leans = any(level.ok.size >= FEWEST_RUNS for level in job.levels[:-1])
    return max(0, FEWEST_RUNS - leans - sum(near.is_inside.sum() for near in job.nearby[-1:]))


def _nearby_runs(job: Job) -> int:
    return sum(replace(job, runs=near.runs).ok.size for near in job.nearby[-1:])


def require_runs(job: Job) -> Job:
    """Return the job's successful runs, or say why no emulator can be fitted to them."""
    ok = job.ok
    if ok.size < fewest_runs(ok) and not (ok.size == 2 and knows_all(ok)):
        raise UqflowError(
            f"An emulator needs at least {FEWEST_RUNS} successful runs, and there "
            f"{'is' if ok.size == 1 else 'are'} {ok.size} of {job.size}. Add runs, or mend those "
            "that failed."
        )
    if ok.size > MOST_RUNS:
        raise UqflowError(f"An emulator takes at most {MOST_RUNS:,} runs, not {ok.size:,}.")
    return ok


def fit_emulators(job: Job, names: Sequence[str] | None = None) -> dict[str, Emulator]:
    """Fit the outputs `names`, or all, to the job's successful runs, with the study's settings."""
    ok, joint = require_runs(job), job.problem.stage(Emulation).joint
    names = list(job.problem.outputs if names is None else names)
    alone = [name for name in names if name not in joint]
    fits = [_fit(ok, name, partial(Job.y, output=name)) for name in alone]
    if len(alone) < len(names):
        fits.append(_fit(ok, joint[0], lambda at: np.column_stack([at.y(name) for name in joint])))
    results = [restore(state) for state in job.each("fitting emulators", _fitted, fits)]
    fitted = dict(zip(alone, results, strict=False))
    if len(alone) < len(names):
        assert isinstance(results[-1], LinearEmulator)
        fitted |= {name: JointOutput(results[-1], index) for index, name in enumerate(joint)}
    return {name: fitted[name] for name in names}


def is_plain(problem: Problem, name: str) -> bool:
    """Say whether an output's emulator is one Student-t process."""
    settings = problem.stage(Emulation)
    own, alone = settings.of(name), not (problem.outputs[name].dims or name in settings.joint)
    untouched = own.length_scales in ("auto", "mode") and own.transform in ("auto", "none")
    return alone and untouched and own.pool == "single" and not problem.space.fidelity


def is_noisy(problem: Problem, name: str) -> bool:
    """Say whether an output's runs are known to scatter, so that a large error is no fault."""
    return problem.stochastic or problem.stage(Emulation).of(name).noise is True


def fit_number(
    ok: Job, name: str, values: Values, *, as_given: bool = False, **imposed: Any
) -> ScalarEmulator:
    """Fit one number of an output's runs quickly, for a stage that fits anew after every wave.

    With `as_given` it is on a scale of the caller's, to which the output's own does not apply.
    Options that are `imposed` take the place of the study's.
    """
    options = ok.problem.stage(Emulation).of(name).model_dump(exclude={"kind", "components"})
    if as_given:
        options |= {"transform": "none", "mean": "auto"}
    options["noise"] = noise_setting(ok, options["noise"])
    if options["pool"] == "full":
        options["pool"] = "quick"
    emulator = _fitter(ok, values)(rng=ok.rng("number", name), **options | imposed)
    assert isinstance(emulator, ScalarEmulator)
    return emulator


def fit_derived(job: Job, name: str, values: Values, *, on_grid: bool) -> Emulator:
    """Fit an output's runs on a scale of the caller's. With `on_grid`, it has the same cells."""
    ok, output = require_runs(job), job.problem.outputs[name]
    own = job.problem.stage(Emulation).of(name)
    options = own.model_dump(exclude={"kind", "components", "transform", "mean"})
    options["noise"] = noise_setting(ok, options["noise"])
    if output.dims and on_grid:
        options["coords"] = _coords(output)
    return _fitter(ok, values)(rng=ok.rng("derived", name), **options)


def _coords(output: Output) -> list[Array]:
    return [axis.labels if axis.names else axis.grid for axis in output.axes.values()]


def fit_crashes(job: Job) -> ScalarEmulator:
    """Fit a number that is 1 for a run that gave no result and else 0, and so has two plateaus."""
    job = job.with_alike
    crashed, rng = 1.0 * ~job.succeeded, job.rng("crashes")
    return fit_scalar(job.x, crashed, rng=rng, pool="quick", **_columns(job.problem))


def _fitter(ok: Job, values: Values) -> Callable[..., Emulator]:
    """Return a fit to the runs at every level, and those nearby, which lacks only its options."""
    own, nearby = [(level.ok.x, values(level.ok)) for level in ok.levels], list[Level]()
    for (_, y), near in zip(own, ok.nearby, strict=False):
        at = replace(ok, runs=near.runs)
        more = values(at)
        has_it = at.succeeded & ~np.isnan(more.reshape(at.size, *y.shape[1:] or [1])).all(1)
        nearby.append((np.hstack([at.x, near.offsets])[has_it], more[has_it]))
    held = ok.nearby[-1].held if ok.nearby else {}
    options, fidelity = _columns(ok.problem), ok.problem.space.fidelity
    if fidelity and fidelity.sizes and ok.mesh is not Mesh.FINEST:
        options |= {"sizes": fidelity.sizes, "certain": ok.mesh is Mesh.CERTAIN_LIMIT}
    return partial(fit_with_nearby, own, nearby, held, **options)


def _columns(problem: Problem) -> dict[str, Any]:
    inputs = problem.space.inputs
    return {
        "logarithmic": [i for i, item in enumerate(inputs) if item.logarithmic],
        "categorical": [i for i, item in enumerate(inputs) if item.levels],
        "periods": {i: item.period for i, item in enumerate(inputs) if item.period},
        "names": problem.space.names,
        "levels": {item.name: list(item.levels) for item in inputs if item.levels},
    }


def _fit(ok: Job, name: str, values: Values) -> tuple[str, Callable[[], Emulator]]:
    """Return an output's name, and its fit as a call that can be sent to a worker."""
    problem = ok.problem
    options = problem.stage(Emulation).of(name).model_dump()
    options["noise"] = noise_setting(ok, options["noise"])
    options["valid"] = problem.outputs[name].valid
    if values(ok).ndim == 1:
        del options["kind"], options["components"]
    else:
        options["coords"] = _coords(problem.outputs[name])
    if name in (joint := problem.stage(Emulation).joint):
        options["valid"] = tuple(np.array([problem.outputs[n].valid or UNLIMITED for n in joint]).T)
    return name, partial(_fitter(ok, values), rng=ok.rng("fit", name), **options)


def _fitted(item: tuple[str, Callable[[], Emulator]]) -> State:
    """Fit, and return the state, which travels from a worker as plain arrays."""
    name, fit = item
    try:
        return fit().state()
    except InputError as error:
        raise InputError(f"The emulator of '{name}' cannot be fitted. {error}") from None
