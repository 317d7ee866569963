"""The distribution of an output's mean, where the emulator gives it with no sampling."""

import numpy as np
from scipy import special

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.arrays import Array
from uqcore.emulators.base import Emulator
from uqcore.emulators.gp.pool import PooledEmulator
from uqcore.emulators.gp.process.kernels import Kernel
from uqcore.space import Space

_SCORES = np.linspace(-7, 7, 701)  # as far as quantiles resolve, in steps far below a length scale


def exact_mean(emulator: Emulator, space: Space) -> dict[str, Estimate | Array]:
    """Return the mean's entries of `moments`, or nothing if they have no closed form.

    The average M of a process is Student-t (Haylock and O'Hagan, 1996). With t = E k(X, runs),
    u = E k(X, X') and a constant trend β,

        E M = β + t'A⁻¹(z - β)      Var M = σ² (u - t'A⁻¹t + (1 - 1'A⁻¹t)² / 1'A⁻¹1).

    For independent continuous inputs and a kernel that is a product over them, t and u are
    products of one-dimensional integrals, which the trapezoid rule over normal scores gives.
    """
    if not isinstance(emulator, PooledEmulator) or not _has_closed_form(emulator, space):
        return {}
    (process,), runs = emulator.members, emulator.runs
    weights = special.softmax(-(_SCORES**2) / 2)
    x = space.quantiles(np.tile(special.ndtr(_SCORES)[:, None], len(space)))
    nodes, shares = process.coordinates(runs.scaling(x)), process.kernel.shares
    t, u = np.ones(len(process.points)), 1.0
    for j in range(len(space)):
        factor = Kernel(process.kernel.family, False, None if shares is None else shares[[j]])
        t *= weights @ factor(nodes[:, [j]], process.points[:, [j]])
        u *= weights @ factor(nodes[:, [j]], nodes[:, [j]]) @ weights
    solved = process.solved
    white = solved.whiten(t[:, None].copy())[:, 0]
    gap = solved.r_inverse[0] - white @ solved.q
    share = max(u - white @ white + gap @ gap, 0) + process.jitter
    mean = np.array([runs.low + runs.span * (solved.beta[0] + t @ solved.alpha)])
    sd = np.array([runs.span * np.sqrt(process.variance * process.inflation * share)])
    half = sd * np.sqrt(1 - 2 / emulator.dof) * special.stdtrit(emulator.dof, 0.975)
    return {
        "mean": Estimate(mean, mean - half, mean + half),
        "mean_emulator_sd": sd,
        "mean_sampling_sd": np.zeros(1),
    }


def _has_closed_form(emulator: PooledEmulator, space: Space) -> bool:
    process = emulator.members[0]
    return (
        len(emulator.members) == 1
        and space.correlation is None
        and not space.constraints
        and not any(item.discrete or item.period for item in space.inputs)
        and (process.structure.form != "radial" or process.structure.kernel == "gaussian")
        and process.transform.linear
        and process.trend.size == 1
    )
