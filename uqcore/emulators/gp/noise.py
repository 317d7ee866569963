"""Noise that varies with the inputs. Its log variance is a second process (Goldberg, 1998)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special, stats

from uqcore.arrays import Array
from uqcore.emulators.gp.latent.field import MOST_SITES, fit_field
from uqcore.emulators.gp.latent.propagation import Tilt
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.emulators.gp.process.posterior import Effort, ParameterPosterior
from uqcore.emulators.gp.selection import SEARCHED

_FEWEST_RUNS = 20  # the size of an error says little, so fewer cannot show a pattern in it
_FALSE_ALARMS = 0.05  # how often even noise is looked at more closely, which costs only time
_HIDDEN = 4  # a structure that sees this many times less noise than another is hiding some
# These bound the time: the turns of fitting the noise and the process, the other structures that
# then get that noise, and the runs of those fits.
_ROUNDS, _REFITTED, _MOST_REFITTED_RUNS = 2, 2, 1000
# How far the log variance may pass its most among the runs: to twice the sd. With many inputs, a
# plane that goes on into a corner with no runs would reach any size.
_HEADROOM = np.log(4)
_NODES, _WEIGHTS = special.roots_hermitenorm(15)  # which reach 6 sds each way
# Bounds on the share of a value's variance that one error removes. Its evidence is not log-concave,
# so the share could be negative. The least is a tenth of the site's shift, up to a half.
_SHIFT_PER_SHARE, _LEAST_AT_MOST, _MOST_REMOVED = 10, 0.5, 0.9


def with_varying_noise(
    found: Sequence[ParameterPosterior], rng: np.random.Generator
) -> list[ParameterPosterior]:
    """Refit the best structures with noise that varies. Return none unless the runs demand it.

    The noise is fitted to the leave-one-out errors, and the process to the runs weighted by that
    noise, in turn.
    """
    ranked = sorted(found, key=lambda posterior: -posterior.evidence)
    # A warp can pass strong noise off as fine detail, so the search starts where the noise is seen.
    greatest = max(posterior.noise for posterior in found)
    best = first = next(p for p in ranked if p.noise >= greatest / _HIDDEN)
    n, rival = len(best.runs.rows), ranked[0]
    if n < _FEWEST_RUNS or not best.structure.noisy or not _is_uneven(best):
        return []
    # These fits start near their modes, so they get few steps, and fewer where steps are costly.
    runs, effort = best.runs, Effort(tolerance=0.1, steps=15 if n <= SEARCHED else 5).for_runs(n)
    if n > _MOST_REFITTED_RUNS:
        runs = runs.subset(_MOST_REFITTED_RUNS, rng)
        best = rival = ParameterPosterior(best.structure, runs, best.groups, effort)
    some, field = rng.permutation(len(runs.rows))[:MOST_SITES], None
    for _ in range(_ROUNDS):
        errors, own = (part[some] for part in _errors(best))
        level = np.mean(errors**2 / best.runs.relative_noise[some])
        field, evidence = fit_field(runs.unit[some], _sizes(errors**2 / level, own / level), field)
        field = replace(field, ceiling=float(field.marginal(field.unit)[0].max() + _HEADROOM))
        best = ParameterPosterior(best.structure, runs.with_noise_field(field), best.groups, effort)
    # The field was fitted to these runs, so it is charged what its fit exceeds its evidence by.
    total = own / level + best.runs.relative_noise[some]
    charge = _log_density(errors**2 / level, total).sum() - evidence
    if best.evidence - charge < rival.evidence:
        return []
    others = [p for p in ranked if p is not first and p.noise >= greatest / _HIDDEN][:_REFITTED]
    return [best, *(ParameterPosterior(p.structure, best.runs, p.groups, effort) for p in others)]


def _errors(posterior: ParameterPosterior) -> tuple[Array, Array]:
    """Return the leave-one-out errors, and the variance that they would have without noise."""
    process = Process(posterior.runs, posterior.structure, posterior.at.theta)
    precisions = process.solved.precisions()
    own = (1 / precisions - process.diagonal).clip(0) * process.variance
    return process.solved.alpha / precisions, own


def _is_uneven(posterior: ParameterPosterior) -> bool:
    """Test the errors' sizes for a trend or a bend, along each input and along the output."""
    solved, runs = posterior.at.solved, posterior.runs
    precisions = solved.precisions()
    expected = posterior.model.transform(posterior.at.theta).forward(runs.scaled)
    along = np.column_stack([runs.unit, expected - solved.alpha / precisions])
    along = stats.rankdata(along, axis=0) / (len(along) + 1) - 0.5
    patterns = np.hstack([along, along**2])
    patterns -= patterns.mean(0)
    sizes = abs(solved.alpha) / np.sqrt(precisions)
    z = sizes @ patterns / (sizes.std() * np.linalg.norm(patterns, axis=0) + 1e-12)
    # Each z is about standard normal for even noise. The test is two-sided, after Bonferroni.
    return bool(abs(z).max() > -special.ndtri(_FALSE_ALARMS / 2 / len(z)))


def _log_density(squares: Array, variance: Array) -> Array:
    return -(np.log(variance) + squares / variance) / 2


def _sizes(squares: Array, own: Array) -> Tilt:
    """Return the evidence of errors that are N(0, own + exp(f)), by Gauss-Hermite quadrature."""

    def tilt(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        sd = np.sqrt(variance)
        noise = np.exp((mean[:, None] + sd[:, None] * _NODES).clip(-40, 40))  # lest it overflow
        logs = _log_density(squares[:, None], own[:, None] + noise)
        peak = logs.max(axis=1)
        weights = np.exp(logs - peak[:, None]) * _WEIGHTS / _WEIGHTS.sum()
        total = weights.sum(axis=1)
        shift, square = weights @ _NODES / total, weights @ _NODES**2 / total
        # A site moves a value by `shift` sds, which it cannot do while it tells nothing.
        least = np.minimum(abs(shift) * sd / _SHIFT_PER_SHARE, _LEAST_AT_MOST)
        removed = np.clip(1 - square + shift**2, least, _MOST_REMOVED)
        return peak + np.log(total), shift / sd, removed / variance

    return tilt
