"""From the diagnostics of an emulator to a verdict, and a sentence on its likely cause."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from scipy import stats

from uqcore.analysis.validation.diagnostics import (
    error_distribution,
    mahalanobis_distribution,
    varying_cells,
)
from uqcore.analysis.validation.holdout import CAP, Holdout, hold_out, watched_cells
from uqcore.arrays import Array, Seed
from uqcore.emulators.base import Emulator

INVALID_RATE = 0.01
"""How often an emulator is called invalid for overconfidence, when its assumptions hold."""
SUSPECT_RATE = 0.05
"""The same for suspect, which only warns, and so may be wrong more often."""
NEGLIGIBLE = 1e-4
"""The error, over the spread, below which it does not matter what the intervals hold."""
_POOR_COVERAGE = 0.7  # never valid, unless so few runs are tested that it can be chance
_INVALID_SIZE, _SUSPECT_SIZE = 1.4, 1.2  # errors over their sd: 95% intervals hold 84% and 90%
_INVALID_ERROR, SUSPECT_ERROR = 0.9, 0.7  # over the spread: a fifth and a half is explained
_JOINT_QUANTILE, _JOINT_SIZE = 0.999, 3  # a gross Mahalanobis distance, as its F is only rough
_TOO_WIDE, _VISIBLE_SD = 0.25, 0.05  # errors over their sd, and that over the spread, to matter
_BLUNDER_RATE, _BLUNDER_SIZE = 1e-4, 0.5  # among all errors, and over the spread: never by chance
TOO_WIDE = (
    "Its intervals are wider than they need be, so results built on it err on the safe side. More "
    "runs would narrow them."
)
VAGUE = (
    "It explains little of the output's variation: the output is noisy, or changes too quickly for "
    "this many runs."
)


class Verdict(StrEnum):
    """Whether an emulator's error bars can be believed, from best to worst."""

    VALID = "valid"
    SUSPECT = "suspect"
    INVALID = "invalid"


@dataclass(frozen=True)
class Assessment:
    """Each `_quantile` is where a statistic falls among those of an emulator that is right."""

    verdict: Verdict
    cause: str
    relative_error: float
    """The root mean square error over the output's standard deviation."""
    rmse: float
    coverage: float
    """The share of the 95% intervals that held the run."""
    coverage_reference: tuple[float, ...]
    """Its 2.5%, 5%, ..., 97.5% points for an emulator that is right."""
    chi_squared: float
    """The sum over runs of squared standardised errors, averaged over an array's cells."""
    chi_squared_quantile: float
    capped_chi_squared: float
    """The mean of the squared standardised errors, each counted up to 9."""
    capped_chi_squared_quantile: float
    mahalanobis: float
    mahalanobis_quantile: float
    mahalanobis_size: int
    mahalanobis_dof: float


def assess(
    emulator: Emulator,
    x: Array,
    y: Array,
    *,
    rng: Seed = 0,
    seen: Array | None = None,
    exact: bool = False,
) -> Assessment:
    """Judge an emulator, scalar or array, by runs that it has not seen.

    `seen` is its training outputs, which steady the spread that `relative_error` is relative to.
    """
    every = y if seen is None else np.concatenate([seen, y])
    held = hold_out(emulator, x, y, watched_cells(every), rng=rng, exact=exact)
    return judge(held, spread(every), exact=exact)


def spread(y: Array) -> float:
    """Return the standard deviation over runs; for an array, its root mean square over cells."""
    y = y.reshape(len(y), -1)
    varying = varying_cells(y)
    return float(np.sqrt(np.nanvar(y[:, varying], axis=0).mean())) if varying.any() else 0.0


def judge(
    held: Holdout,
    scale: float,
    *,
    exact: bool = False,
    noisy: bool = False,
    names: Sequence[str] | None = None,
) -> Assessment:
    """Return the verdict on held-out runs of an output whose `spread` is `scale`.

    `exact` is for a plain Student-t process tested on fresh runs, whose Mahalanobis distance has
    a known distribution. For `noisy` runs a large error is no fault. `names` are the inputs'.
    """
    watched = np.isfinite(held.surprise)
    count, tested = max(1, watched.sum()), max(1.0, held.tested.sum())
    z = (held.observed - held.mean)[watched] / np.maximum(held.sd[watched], 1e-100 * scale)
    chi, capped = float(z @ z), float(np.minimum(held.surprise[watched] ** 2, CAP**2).sum())
    rmse = float(np.sqrt(held.squared.sum() / tested))
    # A sum of independent F variables is matched in variance by one with more degrees of freedom.
    dof = held.dof + (held.scores - 1) * max(held.dof - 4, 0)
    reference = np.quantile(held.simulated[2] / count, np.arange(1, 40) / 40)
    found = Assessment(
        Verdict.VALID,
        "",
        relative_error=rmse / scale if scale else 0.0,
        rmse=rmse,
        coverage=float(held.covered.sum() / tested) if held.tested.any() else 1.0,
        coverage_reference=tuple(reference.tolist()),
        chi_squared=float(chi * len(held.x) / count),
        chi_squared_quantile=float(np.mean(held.simulated[0] < chi)),
        capped_chi_squared=float(capped / count),
        capped_chi_squared_quantile=float(np.mean(held.simulated[1] < capped)),
        mahalanobis=held.distance,
        mahalanobis_quantile=float(mahalanobis_distribution(held.size, dof).cdf(held.distance)),
        mahalanobis_size=held.size,
        mahalanobis_dof=float(dof),
    )
    names = names or [f"x{i + 1}" for i in range(held.x.shape[1])]
    verdict, cause = _decide(found, held, scale, exact, noisy, names)
    return replace(found, verdict=verdict, cause=cause)


def _decide(
    a: Assessment, held: Holdout, scale: float, exact: bool, noisy: bool, names: Sequence[str]
) -> tuple[Verdict, str]:
    if a.relative_error < NEGLIGIBLE:
        return Verdict.VALID, "Its errors are negligible." if scale else "The output is constant."
    quantile = a.mahalanobis_quantile if exact else a.capped_chi_squared_quantile
    tail = _joint_tail(held) if exact else 1 - quantile
    # With many errors a slight misfit is significant, so it must also be large enough to matter.
    size = np.inf if exact else a.capped_chi_squared
    if (tail <= INVALID_RATE and size > _INVALID_SIZE**2) or _blunders(held, scale):
        return Verdict.INVALID, _overconfidence(held, names)
    if a.relative_error > SUSPECT_ERROR and not noisy:
        return Verdict.INVALID if a.relative_error > _INVALID_ERROR else Verdict.SUSPECT, VAGUE
    if tail <= SUSPECT_RATE and size > _SUSPECT_SIZE**2:
        return Verdict.SUSPECT, _overconfidence(held, names)
    if (
        a.mahalanobis_quantile > _JOINT_QUANTILE
        and a.mahalanobis > _JOINT_SIZE * a.mahalanobis_size
    ):
        return Verdict.SUSPECT, _overconfidence(held, names)
    if a.coverage < min(_POOR_COVERAGE, a.coverage_reference[0]):
        return Verdict.SUSPECT, _overconfidence(held, names)
    if quantile <= INVALID_RATE and (exact or size < _INVALID_SIZE**-2):
        too_wide = exact or a.capped_chi_squared < _TOO_WIDE**2
        matters = too_wide and np.nanmean(held.sd) > _VISIBLE_SD * scale
        return Verdict.SUSPECT if matters else Verdict.VALID, TOO_WIDE
    return Verdict.VALID, "On the whole, its errors are no larger than it predicts."


def _joint_tail(held: Holdout) -> float:
    """Return the chance of so large a Mahalanobis distance, allowing for estimated length scales.

    The F distribution holds for known length scales. Estimating d of them from n runs makes the
    distance larger, by a factor that simulation puts at up to (1 + 2 d / n)².
    """
    allowance = (1 + 2 * held.x.shape[1] / held.fitted) ** 2
    return float(mahalanobis_distribution(held.size, held.dof).sf(held.distance / allowance))


def _blunders(held: Holdout, scale: float) -> bool:
    """Say whether a run is both far beyond its interval and wrong by much of the spread."""
    z = abs(np.nan_to_num(held.surprise))
    far = z > error_distribution(held.dof).isf(_BLUNDER_RATE / z.size)
    error = np.where(far, held.observed - held.mean, 0)
    return bool((np.sqrt((error**2).mean(1)) > _BLUNDER_SIZE * scale).any())


def _overconfidence(held: Holdout, names: Sequence[str]) -> str:
    """Name the pattern in errors that are too large."""
    z = np.nan_to_num(held.surprise)
    sizes, m = (z**2).mean(1), len(z)
    ranks = stats.zscore(stats.rankdata(sizes)) if np.ptp(sizes) else np.zeros(m)
    columns = stats.rankdata(held.x, axis=0) - (m + 1) / 2
    trend = ranks @ columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-12)
    worst = int(abs(trend).argmax())
    # Spearman's test of the errors' sizes against each input, at 5% over them all.
    if abs(trend[worst]) > stats.norm.isf(0.025 / len(trend)):
        return (
            f"Its errors are too large at {'high' if trend[worst] > 0 else 'low'} values of "
            f"{names[worst]}, where the output probably varies faster than elsewhere."
        )
    # Without the worst tenth, the mean square is within half of its expected 1.
    if sizes.max() > CAP**2 and np.sort(sizes)[: -max(1, m // 10)].sum() < 1.5 * m:
        return (
            "A few runs lie far outside its intervals: the output probably has a local "
            "feature, such as a jump or a peak, that the design missed."
        )
    # The sign test, at 1%.
    if abs(np.sign(z.mean(1)).sum()) > 2.6 * np.sqrt(m):
        side = "low" if z.sum() > 0 else "high"
        return f"Its predictions are mostly too {side}, so it has missed a trend."
    # Late pivots are the runs that their neighbours should predict. Three times is a rule of thumb:
    # it only chooses the wording.
    early, late = (np.sum(half**2) for half in np.array_split(held.uncorrelated[:, 2], 2))
    if late > 3 * early:
        return (
            "Its errors are too large close to other runs: the output is probably rougher or "
            "noisier than it assumes."
        )
    return (
        "Its intervals are too narrow throughout: the runs are probably too few to show how "
        "much the output varies."
    )
