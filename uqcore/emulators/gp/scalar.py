"""Fit and restore the emulator of one number."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from uqcore.arrays import Array, Seed
from uqcore.emulators.base import ScalarEmulator, State
from uqcore.emulators.gp import options
from uqcore.emulators.gp.latent.field import Field
from uqcore.emulators.gp.mixture import MixedEmulator
from uqcore.emulators.gp.noise import with_varying_noise
from uqcore.emulators.gp.pool import PooledEmulator, constant_pool
from uqcore.emulators.gp.process.conditioned import Censoring, Process
from uqcore.emulators.gp.process.model import Structure
from uqcore.emulators.gp.process.posterior import ParameterPosterior
from uqcore.emulators.gp.selection import SEARCHED, Choices, is_hard, search, weigh
from uqcore.emulators.gp.training import Training
from uqcore.emulators.gp.trend import Mean
from uqcore.emulators.limits import UNLIMITED, signed_limits, valid_range
from uqcore.emulators.naming import Levels, Naming
from uqcore.emulators.predictions import FEWEST_DOF
from uqcore.emulators.regimes.fit import Smooth, fit_regimes
from uqcore.emulators.regimes.gate import Gate
from uqcore.emulators.regimes.split import SplitEmulator
from uqcore.errors import InputError, suggest

_FAINT = 0.005**2  # a smaller share of the variance is fine detail, unless noise is known of
_DRAWN = 16  # the members when Laplace's approximation or MCMC is asked for: each slows prediction
# Optimism is (1 + 2 g / n) ** power. These made 95% intervals hold 95% on test functions. The
# spread among many members covers a part of it.
_POWER_OF_MANY, _POWER_OF_FEW = 2.5, 3.3
_MOST_PLACES, _FEW_PLACES, _QUICK_PLACES = 8, 3, 2  # a prediction's time is in proportion
_SLIGHT = 0.03  # a structure with less weight is not worth the time that it takes to predict
_TAIL_RUNS = 8  # the larger leave-one-out errors are judged where about this many lie beyond
_TAIL_LEVELS = (0.7, 0.95)  # but still in the tail, and no farther out than the usual interval
_HALF_WEIGHT = 25  # the runs at which those errors get half of their say
_RATIO_LIMITS = (0.05, 20)  # so that freak errors, or none at all, cannot set the variance


def fit_scalar(
    x: ArrayLike,
    y: ArrayLike,
    *,
    rng: Seed = None,
    logarithmic: Sequence[int] = (),
    categorical: Sequence[int] = (),
    periods: Mapping[int, float] | None = None,
    names: Sequence[str] | None = None,
    levels: Levels | None = None,
    pool: str = "full",
    kernel: str = "auto",
    form: str = "auto",
    mean: Mean = "auto",
    length_scales: str = "auto",
    transform: str = "auto",
    noise: options.Noise = "auto",
    valid: ArrayLike | None = None,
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
        x,
        y,
        naming=Naming(names, levels or {}),
        mean=mean,
        transform=transform,
        periods=periods,
        **columns,
    )
    valid = valid_range(valid, runs.y)
    if not runs.span:
        return constant_pool(runs)
    if runs.conflicting and noise is False:
        raise InputError("Runs at the same point differ, so they cannot be fitted without noise.")
    choices = Choices(pool, kernel, form, noise)
    fit = partial(_smooth, choices=choices, method=length_scales, rng=np.random.default_rng(rng))
    if pool == "single":
        return fit(runs.within(tuple(valid))).pool()
    low, high = valid if transform == "none" else signed_limits(runs.y, valid)
    noisy = noise is True or runs.conflicting
    return fit_regimes(runs.within((float(low), float(high))), fit, noisy=noisy)


def _smooth(runs: Training, choices: Choices, method: str, rng: np.random.Generator) -> Smooth:
    found = search(runs, choices, rng)

    def pool() -> PooledEmulator:
        noise = max(posterior.noise for posterior in found)
        noticeable = choices.pool != "single" and noise > _FAINT * runs.scaled.var()
        varying = with_varying_noise(found, rng) if noticeable else []
        own = runs.with_noise_field(varying[0].runs.noise_field) if varying else runs
        emulator = _assemble(varying or found, own, choices.pool, method, rng)
        known = choices.noise != "auto" or runs.conflicting or varying
        if not known and emulator.noise_variance < _FAINT * runs.y.var():
            for member in emulator.members:
                member.noisy = False
        return emulator

    return Smooth(found, pool)


def restore_scalar(state: State) -> MixedEmulator:
    """Return the scalar emulator whose `state()` this is. It is factorised when first used."""
    if state["kind"] == "split":
        pieces = restore_scalar(state["inside"]), restore_scalar(state["beside"])
        return SplitEmulator(Gate.restore(state["gate"]), *pieces)
    training = dict(state["training"])
    names = training.pop("names")
    unknown = {names[j]: None for j in training["categorical"]} if names else {}
    runs = Training(naming=Naming(names, training.pop("levels", unknown)), **training)
    runs = runs.within(state.get("limits", UNLIMITED))
    if "index" in state:
        runs = runs.take(state["index"])
    if "loudness" in state:
        runs = runs.with_noise_field(Field.restore(state["loudness"]))
    members = []
    for stored in state["members"]:
        censoring = Censoring(**stored["censoring"]) if "censoring" in stored else None
        structure = Structure(**{"edges_stop": False} | stored["structure"])
        member = Process(runs, structure, stored["theta"], censoring)
        member.inflation, member.noisy = stored["inflation"], state["noisy"]
        members.append(member)
    return PooledEmulator(members, state["weights"], state["dof"])


def _check(option: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise InputError(f"There is no {option} {value!r}. {suggest(value, get_args(choices))}")


def _places(pool: str, found: Sequence[ParameterPosterior], n: int) -> int:
    """Return how many members a pool may have. They add less where errors are small anyway."""
    return {
        "single": 1,
        "quick": _QUICK_PLACES,
        "full": _MOST_PLACES if n <= SEARCHED and is_hard(found) else _FEW_PLACES,
    }[pool]


def _assemble(
    found: list[ParameterPosterior],
    runs: Training,
    pool: str,
    method: str,
    rng: np.random.Generator,
) -> PooledEmulator:
    """Share the pool's places among the structures, and fill them with parameters."""
    n, weights = len(runs.rows), weigh(found)
    drawn, places = method in ("laplace", "mcmc"), _places(pool, found, n)
    ranks = np.argsort(np.argsort(-weights))
    counts = _apportion(weights, _DRAWN) if drawn else (ranks < places) & (weights > _SLIGHT)
    power = _POWER_OF_MANY if drawn or places == _MOST_PLACES else _POWER_OF_FEW
    members, shares = [], []
    for posterior, weight, count in zip(found, weights, counts, strict=True):
        if not count:
            continue
        draw = posterior.laplace if method == "laplace" else posterior.mcmc
        thetas = draw(int(count), rng) if drawn else [posterior.at.theta]
        for theta in thetas:
            member = Process(runs, posterior.structure, theta)
            if pool != "single":
                member.inflation = _inflation(member, posterior.determined, power)
            members.append(member)
            shares.append(weight / len(thetas))
    dof: float = min(member.dof for member in members)
    dof = dof if pool == "single" else min(dof, _dof(n))
    return PooledEmulator(members, np.array(shares) / sum(shares), float(max(dof, FEWEST_DOF)))


def _dof(n: int) -> float:
    """Return a pool's degrees of freedom: few, as no simulator is a draw from any process.

    The formula is empirical. Fewer would put more of the variance in the far tails.
    """
    return 10 + n / 50


def _inflation(member: Process, determined: float, power: float) -> float:
    """Return the factor by which a member's variance understates its errors at new points.

    One part is the optimism of a fit with g well-determined parameters. Like Akaike's final
    prediction error it grows as 1 + 2 g / n, here to a `power`. The other is the size of the
    larger leave-one-out errors against their predicted size, which is trusted more as the runs
    grow.
    """
    n = len(member.points)
    optimism = (1 + 2 * determined / n) ** power
    mean, variance = member.leave_one_out()
    squares = (member.transform.forward(member.runs.scaled) - mean) ** 2 / variance
    level, dof = np.clip(1 - _TAIL_RUNS / n, *_TAIL_LEVELS), _dof(n)
    # That quantile of the square of a Student-t variable with unit variance.
    expected = special.stdtrit(dof, (1 + level) / 2) ** 2 * (1 - 2 / dof)
    ratio = np.clip(np.quantile(squares, level) / expected, *_RATIO_LIMITS)
    factor = float(optimism * ratio ** (n / (n + _HALF_WEIGHT)))
    if factor < 1 or n < _HALF_WEIGHT:
        return factor
    # Errors cannot grow much past the output's own spread, which this many runs have shown. Under
    # a skew, more variance would also drag the mean.
    unexplained = variance.mean() / max(member.z.var(), variance.mean())
    return float(factor / (1 + (factor - 1) * unexplained))


def _apportion(weights: Array, places: int) -> list[int]:
    """Give out places by highest averages, with divisors that favour variety."""
    counts = np.zeros(len(weights), int)
    for _ in range(places):
        counts[(weights / (1 + 2 * counts) ** 2).argmax()] += 1
    return counts.tolist()
