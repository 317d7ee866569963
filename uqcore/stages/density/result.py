"""What the `density` stage stores of one output."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.validation.density_checks import cross_validate
from uqcore.analysis.validation.verdict import Verdict
from uqcore.arrays import Array
from uqcore.emulators.base import Draws
from uqcore.emulators.packing import pack
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.emulators.slgp.distributions import atoms
from uqcore.emulators.slgp.fit import Inference
from uqcore.inference.abc.inverse import invert
from uqcore.sampling.convergence import field_rhat
from uqcore.sampling.populations import Coordinates, effective_size
from uqcore.space import Space
from uqcore.stages.averaging.statistics import Above, Below, Functional, describe, label, statistic
from uqcore.stages.observing.posteriors import marginals_of
from uqcore.stages.result import Group, Labels, labels, over, together
from uqcore.wording import exact

Event = float | Above | Below
_STEPS, _RESPONSES, _FEW_DRAWS = 25, 80, 100
_BAND = [0.025, 0.975]


class Densities(Group):
    """The root. `levels` are those of the categorical inputs, if there are any."""

    runs: int
    failed: int
    inference: Inference
    levels: dict[str, list[Any]] | None = None


class StoredDensity(Group):
    """An output's group. If it is `constant` it has a `value`, and otherwise a `DensityTest`."""

    numbers: Array = over("number")
    input: Labels | None = over("input", optional=True)
    state: Any
    constant: bool
    verdict: Verdict
    value: float | None = None


class DensityTest(Group):
    """What held-out runs showed. A score or a gain is a mean and its standard error."""

    pit: Array = over("held_out")
    log_score: tuple[float, float]
    gain_over_normal: tuple[float, float]
    gain_from_inputs: tuple[float, float]
    coverage: float
    points: int
    discrete: bool
    rhat: float | None = None
    clipped: float = 0.0
    """The share of the runs that are taken for a tail that was cut off."""


class Profiles(Group):
    """An output's law along each input, and at three of the runs. Ends are of 95% bands."""

    at: Array = over("input", "step")
    change: Array = over("input")
    response: Array = over("response")
    response_edge: Array = over("response")
    profile_density: Array = over("input", "step", "response")
    functional: Labels = over("functional")
    wording: Labels = over("functional")
    profile: Array = over("functional", "input", "step")
    profile_low: Array = over("functional", "input", "step")
    profile_high: Array = over("functional", "input", "step")
    probe_inputs: Array = over("probe", "input")
    probe_density: Array = over("probe", "response")
    probe_density_low: Array = over("probe", "response")
    probe_density_high: Array = over("probe", "response")
    probe_cdf: Array = over("probe", "response")
    probe_cdf_low: Array = over("probe", "response")
    probe_cdf_high: Array = over("probe", "response")


class Answer(Group):
    """`OUT/given_N`, beside the inputs' marginals. A chance is a mean and its 95% interval."""

    draws: Array = over("draw", "input")
    wording: str
    probability: list[float] | None = None
    density: list[float] | None = None
    runs_as_extreme: int
    effective_size: float


@dataclass(frozen=True)
class DensityRequest:
    """One output's runs, and what is asked of them."""

    space: Space
    x: Array
    y: Array
    fit: "partial[DensityEmulator]"
    functionals: Sequence[Functional]
    events: Sequence[Event]
    rng: np.random.Generator


def describe_density(request: DensityRequest) -> xr.DataTree:
    """Fit, validate and tabulate one output."""
    x, y, rng = request.x, request.y, request.rng
    emulator = request.fit(x, y, rng=rng)
    layout, numbers = pack(emulator.state())
    names = labels(request.space.names)
    if not np.ptp(y):
        flat = StoredDensity(
            numbers=numbers,
            input=names,
            state=layout,
            constant=True,
            verdict=Verdict.VALID,
            value=float(y[0]),
        )
        return xr.DataTree(flat.dataset())
    held = cross_validate(x, y, partial(request.fit, rng=rng, like=emulator, draws=40), rng)
    fit = StoredDensity(
        numbers=numbers, input=names, state=layout, constant=False, verdict=held.verdict()
    )
    sampled = request.fit.keywords["inference"] == "mcmc"
    test = DensityTest(
        pit=held.pit,
        log_score=held.average(held.log_score),
        gain_over_normal=held.average(held.log_score - held.normal_score),
        gain_from_inputs=held.average(held.log_score - held.blind_score),
        coverage=float(np.mean(np.abs(held.pit - 0.5) < 0.475)),
        points=len(np.unique(x, axis=0)),
        clipped=float(np.mean(emulator.response.clipped(y) != 0)),
        discrete=emulator.bins.lattice or bool(atoms(y).any()),
        rhat=field_rhat(emulator.chains(x[rng.integers(len(x), size=10)])) if sampled else None,
    )
    few = emulator.subset(np.arange(0, emulator.count, -(-emulator.count // _FEW_DRAWS)))
    stored = together(fit, test, _profiles(request, few))
    answers = {
        f"given_{i}": _answer(request, few, event) for i, event in enumerate(request.events, 1)
    }
    return xr.DataTree(stored, answers)


def _banded(name: str, draws: Array) -> dict[str, Array]:
    low, high = np.quantile(draws, _BAND, axis=0)
    return {name: draws.mean(0), f"{name}_low": low, f"{name}_high": high}


def _profiles(request: DensityRequest, emulator: DensityEmulator) -> Profiles:
    """Tabulate along each input with the others at their medians, and at three typical runs."""
    x, y, d = request.x, request.y, len(request.space)
    lines = np.tile(np.quantile(x, 0.5, axis=0, method="nearest"), (d, _STEPS, 1))
    for i, item in enumerate(request.space.inputs):
        line = (np.geomspace if item.logarithmic else np.linspace)(
            x[:, i].min(), x[:, i].max(), _STEPS
        )
        lines[i, :, i] = line.round() if item.discrete else line
    points, edges = lines.reshape(-1, d), _response_edges(emulator, y)
    values = [emulator.draws(statistic(each))(points) for each in request.functionals]
    below = emulator.over(points, lambda laws, _: laws.cdf(edges[:, None, None]).mean(1))
    maps = (np.diff(below, axis=0).T / np.diff(edges)).reshape(d, _STEPS, -1)
    change = (np.ptp(below.reshape(-1, d, _STEPS), axis=2)).max(0)
    leading = int(change.argmax())
    probes = x[np.argsort(x[:, leading])[(np.array([0.05, 0.5, 0.95]) * len(x)).astype(int)]]
    cdf = emulator.distributions(probes).cdf(edges[:, None, None]).transpose(1, 2, 0)
    return Profiles(
        at=np.einsum("isi->is", lines),
        change=change,
        response=(edges[1:] + edges[:-1]) / 2,
        response_edge=edges[1:],
        profile_density=maps,
        functional=labels(map(label, request.functionals)),
        wording=labels(describe(each, "{}") for each in request.functionals),
        probe_inputs=probes,
        **_banded("profile", np.stack(values, 1).reshape(emulator.count, -1, d, _STEPS)),
        **_banded("probe_density", np.diff(cdf) / np.diff(edges)),
        **_banded("probe_cdf", cdf[..., 1:]),
    )


def _response_edges(emulator: DensityEmulator, y: Array) -> Array:
    if emulator.bins.lattice:
        return emulator.response.shift + emulator.response.unit * emulator.bins.edges
    low, high = np.quantile(y, [0.005, 0.995]) if len(y) > 200 else (y.min(), y.max())
    margin = 0.1 * ((high - low) or np.ptp(y))
    start = max(low - margin, 0) if emulator.response.logarithm else low - margin
    return np.linspace(start, high + margin, _RESPONSES + 1)


def _answer(request: DensityRequest, emulator: DensityEmulator, event: Event) -> xr.DataTree:
    """Return the inputs' posterior, given one run's response."""
    likelihood: Draws
    if isinstance(event, Above | Below):
        likelihood = emulator.draws(statistic(event))
        wording = describe(event, "{}").removeprefix("probability that ")
        support = np.sum(
            request.y > event.above if isinstance(event, Above) else request.y <= event.below
        )
    else:

        def likelihood(x: Array) -> Array:
            return np.exp(emulator.log_likelihood(x, np.full(len(x), event)))

        wording = f"{{}} is {exact(event)}"
        support = min(np.sum(request.y <= event), np.sum(request.y >= event))
    posterior = invert(Coordinates(request.space), likelihood, request.rng)
    totals = posterior.weights.sum(1)
    chance = [float(totals.mean()), *np.quantile(totals, _BAND).tolist()]
    answer = Answer(
        draws=posterior.draws(2000, request.rng),
        wording=wording,
        probability=chance if isinstance(event, Above | Below) else None,
        density=None if isinstance(event, Above | Below) else chance,
        runs_as_extreme=int(support),
        effective_size=effective_size(posterior.weights.mean(0) / posterior.weights.max()),
    )
    return xr.DataTree(together(answer, marginals_of(posterior, answer.draws)))
