"""Fit and restore the emulator of one number."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from uqcore.arrays import Array, Seed
from uqcore.emulators.base import ScalarEmulator, State
from uqcore.emulators.gp import options
from uqcore.emulators.gp.pool import PooledEmulator
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.emulators.gp.process.model import Model, Structure
from uqcore.emulators.gp.process.posterior import ParameterPosterior
from uqcore.emulators.gp.selection import SEARCHED, Choices, search, weigh
from uqcore.emulators.gp.training import Training
from uqcore.emulators.gp.trend import Mean
from uqcore.emulators.naming import Levels, Naming
from uqcore.errors import InputError, suggest

_FAINT = 0.005**2  # a smaller share of the variance is fine detail, unless noise is known of
_DRAWN = 16  # the members when Laplace's approximation or MCMC is asked for
# Optimism is factor * (1 + 2 g / n) ** power. These made 95% intervals hold 95% on test functions.
_DRAWN_FACTOR, _DRAWN_POWER, _MODE_POWER = 0.75, 2.4, 3.3
_TAIL_RUNS = 8  # the larger leave-one-out errors are judged where about this many lie beyond
_HALF_TRUST = 25  # the runs at which those errors get half of their say
_RATIO_LIMITS = (0.05, 20)  # so that a few freak errors cannot set the variance


def fit_scalar(
    x: ArrayLike,
    y: ArrayLike,
    *,
    rng: Seed = None,
    logarithmic: Sequence[int] = (),
    categorical: Sequence[int] = (),
    names: Sequence[str] | None = None,
    levels: Levels | None = None,
    pool: str = "full",
    kernel: str = "auto",
    form: str = "auto",
    mean: Mean = "auto",
    length_scales: str = "auto",
    transform: str = "auto",
    noise: options.Noise = "auto",
) -> ScalarEmulator:
    """Fit an emulator of one number. The options are those of `fit_emulator`."""
    _check("pool", pool, options.PoolName)
    _check("kernel", kernel, options.KernelName)
    _check("form", form, options.FormName)
    _check("mean", mean if isinstance(mean, str) else "auto", options.MeanName)
    _check("length_scales", length_scales, options.LengthScalesName)
    _check("transform", transform, options.TransformName)
    if noise != "auto" and not isinstance(noise, bool):
        raise InputError(f"Expected noise to be True, False or 'auto', not {noise!r}.")
    columns = {"logarithmic": logarithmic, "categorical": categorical}
    runs = Training(
        x, y, naming=Naming(names, levels or {}), mean=mean, transform=transform, **columns
    )
    if not runs.span:
        return _constant(runs)
    if runs.conflicting and noise is False:
        raise InputError("Runs at the same point differ, so they cannot be fitted without noise.")
    rng = np.random.default_rng(rng)
    found = search(runs, Choices(pool, kernel, form, noise), rng)
    emulator = _assemble(found, runs, pool, length_scales, rng)
    if noise == "auto" and not runs.conflicting and emulator.noise_variance < _FAINT * runs.y.var():
        for member in emulator.members:
            member.noisy = False
    return emulator


def restore_scalar(state: State) -> ScalarEmulator:
    """Return the scalar emulator whose `state()` this is. It is factorised when first used."""
    training = dict(state["training"])
    names = training.pop("names")
    unknown = {names[j]: None for j in training["categorical"]} if names else {}
    runs = Training(naming=Naming(names, training.pop("levels", unknown)), **training)
    members = [Process(runs, Structure(**m["structure"]), m["theta"]) for m in state["members"]]
    for member, stored in zip(members, state["members"], strict=True):
        member.inflation, member.noisy = stored["inflation"], state["noisy"]
    return PooledEmulator(members, state["weights"], state["dof"])


def _check(option: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise InputError(f"There is no {option} {value!r}. {suggest(value, get_args(choices))}")


def _constant(runs: Training) -> PooledEmulator:
    structure = Structure(form="radial")
    theta = Model(structure, runs.scaling.owners, runs.fixed_transform).centre
    return PooledEmulator(
        [Process(runs, structure, theta)], np.ones(1), max(len(runs.y) - 1.0, 3.0)
    )


def _places(pool: str, n: int) -> int:
    """Return how many members a pool may have: with more runs, each costs more and adds less."""
    return {"single": 1, "quick": 2, "full": 6 if n <= SEARCHED else 3}[pool]


def _assemble(
    found: list[ParameterPosterior],
    runs: Training,
    pool: str,
    method: str,
    rng: np.random.Generator,
) -> PooledEmulator:
    """Share the pool's places among the structures, and fill them with parameters."""
    n, weights = len(runs.rows), weigh(found)
    if method == "auto":
        method = "langevin" if pool == "full" and n <= SEARCHED else "mode"
    counts = _apportion(weights, _DRAWN if method in ("laplace", "mcmc") else _places(pool, n))
    members, shares = [], []
    for posterior, weight, count in zip(found, weights, counts, strict=True):
        if not count:
            continue
        drawn = method != "mode"
        draw = {
            "langevin": posterior.langevin,
            "laplace": posterior.laplace,
            "mcmc": posterior.mcmc,
        }
        thetas = draw[method](count, rng) if drawn else [posterior.at.theta]
        for theta in thetas:
            member = Process(runs, posterior.structure, theta)
            if pool != "single":
                member.inflation = _inflation(member, posterior.determined, drawn=drawn)
            members.append(member)
            shares.append(weight / len(thetas))
    dof: float = min(member.dof for member in members)
    dof = dof if pool == "single" else min(dof, _dof(n))
    return PooledEmulator(members, np.array(shares) / sum(shares), float(max(dof, 3)))


def _dof(n: int) -> float:
    """Return a pool's degrees of freedom: few, as no simulator is a draw from any process."""
    return 10 + n / 50


def _inflation(member: Process, determined: float, *, drawn: bool) -> float:
    """Return the factor by which a member's variance understates its errors at new points.

    One part is the optimism of a fit with g well-determined parameters. Like Akaike's final
    prediction error it grows as 1 + 2 g / n, here to a power that was set on test functions, and
    that is lower if the parameters are drawn. The other is the size of the larger leave-one-out
    errors against their predicted size, which is trusted more as the runs grow.
    """
    n = len(member.points)
    growth = 1 + 2 * determined / n
    optimism = max(1, _DRAWN_FACTOR * growth**_DRAWN_POWER) if drawn else growth**_MODE_POWER
    mean, variance = member.leave_one_out()
    squares = (member.transform.forward(member.runs.scaled) - mean) ** 2 / variance
    level, dof = np.clip(1 - _TAIL_RUNS / n, 0.7, 0.95), _dof(n)
    # That quantile of the square of a Student-t variable with unit variance.
    expected = special.stdtrit(dof, (1 + level) / 2) ** 2 * (1 - 2 / dof)
    ratio = np.clip(np.quantile(squares, level) / expected, *_RATIO_LIMITS)
    return float(optimism * ratio ** (n / (n + _HALF_TRUST)))


def _apportion(weights: Array, places: int) -> list[int]:
    """Give out places by highest averages, with divisors that favour variety."""
    counts = np.zeros(len(weights), int)
    for _ in range(places):
        counts[(weights / (1 + 2 * counts) ** 2).argmax()] += 1
    return counts.tolist()
