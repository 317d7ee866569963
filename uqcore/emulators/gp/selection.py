"""Which structures to try, and how much weight the runs give each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from uqcore.arrays import Array
from uqcore.emulators.gp.process.model import Structure
from uqcore.emulators.gp.process.posterior import Effort, ParameterPosterior
from uqcore.emulators.gp.training import Training
from uqcore.errors import InputError

CANDIDATES = {
    "single": [Structure("matern52", "product")],
    "quick": [
        Structure("matern52", "radial"),
        Structure("cauchy", "radial", warped=True, skewed=True),
        Structure("matern52", "anova", warped=True, skewed=True),
    ],
    "full": [
        Structure("matern52", "radial"),
        Structure("gaussian", "product"),
        Structure("gaussian", "anova", alike=True),
        Structure("matern32", "product"),
        Structure("gaussian", "anova"),
        Structure("matern52", "anova"),
        Structure("matern52", "radial", "linear"),
        Structure("gaussian", "product", "linear", warped=True),
        Structure("matern52", "radial", skewed=True),
        Structure("cauchy", "radial", warped=True, skewed=True),
        Structure("matern52", "product", warped=True, skewed=True),
        Structure("gaussian", "anova", warped=True, skewed=True),
        Structure("matern52", "anova", warped=True, skewed=True),
    ],
}
ROUGH = [
    Structure("matern32", "radial", warped=True, skewed=True),
    Structure("matern12", "radial", warped=True, skewed=True),
    Structure("matern32", "radial", "linear", warped=True, skewed=True),
    Structure("matern32", "anova", warped=True, skewed=True),
]
"""What the full pool also tries on an output that is hard to predict, as most real ones are."""
SEARCHED = 200
"""Up to this many runs, every candidate is fitted to all of them: a step's time is cubic."""
DECISIVE = 3.0
"""The log Bayes factor at which the runs are taken to show a feature, such as noise: 20 to 1."""
_HARD = 0.01  # the leave-one-out error, over the output's sd, from which it may be rough
# What the quick pool also tries with categorical inputs, whose levels often just add a constant.
_OFFSETS = Structure("matern52", "radial", "linear")
_NOISY_START = {"nugget": np.array([-2.0])}  # a seventh of the variance, far from interpolation
_FEWEST_ROUGH = 20  # fewer runs cannot tell how rough an output is
_FEWEST_SKEWED = 8  # nor fewer than this how skewed
_MANY = 40  # inputs, beyond which the full pool is slow, and few structures are tried
_COSTLY = 50_000  # runs times inputs, beyond which only radial kernels predict quickly enough
_UNEXPLAINED = 0.01  # noise of this share of the variance is worth a search for quick variation

# The sizes and efforts of the rounds are empirical. More of either tends to give a slightly more
# accurate emulator for a slower fit. A round that only ranks structures can be the coarsest.
_FIRST_RUNS, _SECOND_RUNS, _LAST_RUNS = 100, 280, 2000
_POOLED = 500  # up to this many runs, the finalists are fitted to all and pooled
_ROUGH_EFFORT = Effort(tolerance=0.2, steps=15)
_FIRST_TOLERANCE, _SECOND_TOLERANCE = 0.3, 1.0
_STEPS, _FEWEST_STEPS = 20, 7
_COLD_START = 5  # more steps for the first round, which starts from the prior
_STEP_INPUTS = 70  # a round's steps times its inputs, since a step's time grows with them
_LONG_SEARCH = 20  # inputs, beyond which the search is long
_LONG_STEPS = 30  # with fewer, such a search can stop while it still takes signal for noise
_RIVAL_EFFORT = Effort(tolerance=1.0, steps=5)


@dataclass(frozen=True)
class Choices:
    """The options of `fit_emulator` that narrow the structures."""

    pool: str
    kernel: str
    form: str
    noise: str | bool


def structures(runs: Training, choices: Choices, listed: Sequence[Structure]) -> list[Structure]:
    """Return candidates with the user's choices imposed, without those that repeat."""
    n, d = runs.unit.shape
    imposed: dict[str, str | bool] = {"noisy": choices.noise is True or runs.conflicting}
    if choices.kernel != "auto":
        imposed["kernel"] = choices.kernel
    if choices.form != "auto":
        imposed["form"] = choices.form
    elif n * d > _COSTLY and choices.pool != "single":
        imposed["form"] = "radial"
    if runs.mean != "auto":
        name = imposed["mean"] = runs.mean if isinstance(runs.mean, str) else "own"
        if (q := runs.trend(name).size) >= n and q > 1:
            raise InputError(f"That mean has too many terms for {n} distinct runs.")
    elif n < 2 * (d + 1) + 4:  # two runs for each coefficient of a plane, and a few for the kernel
        imposed["mean"] = "constant"
    # Runs tied at a floor or a ceiling would make the likelihood of the skew unbounded. A few,
    # up to two or a twentieth, are outweighed by the others.
    tied = max((runs.scaled < 1e-9).sum(), (runs.scaled > 1 - 1e-9).sum())
    if runs.transform != "auto" or n < _FEWEST_SKEWED or tied > max(2, n / 20):
        imposed["skewed"] = False
    tried = (replace(s, **imposed) for s in listed)  # type: ignore[arg-type]
    return list(dict.fromkeys(tried))


def search(runs: Training, choices: Choices, rng: np.random.Generator) -> list[ParameterPosterior]:
    """Return the candidates at their modes. With many runs, only the best reach the end.

    All are tried on a sample, and the best few on a larger one. The winner's parameters are then
    set by up to 2,000 runs.
    """
    n, d = runs.unit.shape
    pool = "quick" if choices.pool == "full" and d > _MANY else choices.pool
    candidates = structures(runs, choices, CANDIDATES[pool])
    nothing: Mapping[str, Array] = {}
    everyone = [(structure, nothing) for structure in candidates]
    test_noise = choices.noise == "auto" and not runs.conflicting
    terms = max(runs.trend(structure.mean).size for structure in candidates)
    # Ten runs an input if that is affordable, and at least four; and two for each term of the mean.
    first = max(_FIRST_RUNS, min(10 * d, SEARCHED), 4 * d, 2 * terms)
    if n <= max(SEARCHED, first):
        found = _round(everyone, runs, Effort().for_runs(n), test_noise=test_noise)
        return found + _rough(found, choices) + _offsets(found, choices)
    steps = int(np.clip(_STEP_INPUTS / d, _FEWEST_STEPS, _STEPS))
    steps = _LONG_STEPS if d > _LONG_SEARCH else steps
    effort = Effort(_FIRST_TOLERANCE, steps + _COLD_START)
    found = _round(everyone, runs.subset(first, rng), effort, test_noise=test_noise)
    finalists = _finalists(found + _rough(found, choices))
    entries = [(posterior.structure, posterior.groups) for posterior in finalists]
    if n <= max(_POOLED, 2 * first):
        return _round(entries, runs, Effort(n / _POOLED, _STEPS), test_noise=test_noise)

    sample = runs.subset(max(_SECOND_RUNS, 3 * first // 2), rng)
    found = _round(entries, sample, Effort(_SECOND_TOLERANCE, steps), test_noise=False)
    winner = found[weigh(found).argmax()]
    if test_noise:
        winner = max(winner, _rival(winner, _RIVAL_EFFORT), key=_merit)
    sample = runs.subset(max(2 * first, _LAST_RUNS), rng)
    return [_finish(winner, candidates[:2], sample, thorough=choices.pool == "single")]


def is_hard(found: Sequence[ParameterPosterior]) -> bool:
    """Say whether even the best structure has errors that are a noticeable share of the spread."""
    best = max(found, key=_merit)
    return bool(best.left_out_error > _HARD * best.runs.scaled.std())


def _rough(found: Sequence[ParameterPosterior], choices: Choices) -> list[ParameterPosterior]:
    """Fit the rough structures, from the warps and the skew of the best so far."""
    best = max(found, key=_merit)
    runs, start = best.runs, {k: v for k, v in best.groups.items() if k in ("bend", "skew")}
    n, d = runs.unit.shape
    if choices.pool != "full" or n < _FEWEST_ROUGH or not is_hard(found):
        return []
    listed = structures(runs, choices, [s for s in ROUGH if s.form == "radial" or d <= _MANY])
    fresh = (replace(structure, noisy=best.structure.noisy) for structure in listed)
    tried = {posterior.structure for posterior in found}
    return [ParameterPosterior(s, runs, start, _ROUGH_EFFORT) for s in fresh if s not in tried]


def _offsets(found: Sequence[ParameterPosterior], choices: Choices) -> list[ParameterPosterior]:
    """Give the quick pool a linear trend for categorical inputs, once the noise is decided."""
    best = max(found, key=_merit)
    if choices.pool != "quick" or not best.runs.scaling.categorical:
        return []
    structure = replace(structures(best.runs, choices, [_OFFSETS])[0], noisy=best.structure.noisy)
    if structure in {posterior.structure for posterior in found}:
        return []
    return [ParameterPosterior(structure, best.runs, {}, Effort())]


def _finish(
    winner: ParameterPosterior, simple: Sequence[Structure], runs: Training, *, thorough: bool
) -> ParameterPosterior:
    """Carry the winner on to more runs, which may show that its noise was a quick variation."""
    (n, d), structure = runs.unit.shape, winner.structure
    # A tolerance of n / 40 stops once a step shrinks the errors by under 1/40. The plain process
    # promises the mode, so it goes on to 1/1000.
    effort = Effort(n / 1000, 30) if thorough else Effort(n / 40, _STEPS)
    found = ParameterPosterior(structure, runs, winner.groups, effort)
    if found.noise > _UNEXPLAINED * runs.scaled.var():
        # Start again from length scales of about twice the spacing of the runs, n^(-1/d): 0.7 is
        # about log 2.
        rates = np.full(runs.x.shape[1], np.log(n) / d - 0.7)
        start = {"rate": rates, "anova_rate": rates}
        short = [ParameterPosterior(replace(s, noisy=True), runs, start, effort) for s in simple]
        return max(found, *short, key=_merit)
    return found


def _finalists(found: Sequence[ParameterPosterior]) -> list[ParameterPosterior]:
    """Return the best two, and the best of each kernel: more runs may favour another."""
    ranked = [found[i] for i in np.argsort(-weigh(found), kind="stable")]
    kernels = [posterior.structure.kernel for posterior in ranked]
    leaders = {kernels.index(kernel) for kernel in kernels}
    return [posterior for i, posterior in enumerate(ranked) if i < 2 or i in leaders]


def _round(
    entries: Sequence[tuple[Structure, Mapping[str, Array]]],
    runs: Training,
    effort: Effort,
    *,
    test_noise: bool,
) -> list[ParameterPosterior]:
    """Fit each structure from its start. With `test_noise`, all get a nugget or none does."""
    found = [ParameterPosterior(structure, runs, start, effort) for structure, start in entries]
    if not test_noise:
        return found
    # The rival goes on from the best, which must go on too if the contest is to be fair.
    first = max(range(len(found)), key=lambda i: _merit(found[i]))
    best = ParameterPosterior(found[first].structure, runs, found[first].groups, effort)
    found[first] = best
    noisy = not best.structure.noisy
    afresh = ParameterPosterior(replace(entries[0][0], noisy=noisy), runs, _NOISY_START, effort)
    rivals = sorted([_rival(best, effort), afresh], key=_merit)
    if _merit(rivals[-1]) <= _merit(best):
        return found
    done = {posterior.structure: posterior for posterior in rivals}
    wanted = [(replace(structure, noisy=noisy), start) for structure, start in entries]
    return [done.get(s) or ParameterPosterior(s, runs, start, effort) for s, start in wanted]


def _merit(posterior: ParameterPosterior) -> float:
    return posterior.evidence - DECISIVE * posterior.structure.noisy


def _rival(posterior: ParameterPosterior, effort: Effort) -> ParameterPosterior:
    """Refit without the nugget, or with one that starts at a run's variance given the others."""
    structure = replace(posterior.structure, noisy=not posterior.structure.noisy)
    start = {"nugget": -np.log([np.median(posterior.at.solved.precisions())])}
    return ParameterPosterior(structure, posterior.runs, posterior.groups | start, effort)


def weigh(posteriors: Sequence[ParameterPosterior]) -> Array:
    """Return weights from the tempered evidence.

    Of a structure's g well-determined parameters, each costs it a half. The more the best one has
    fitted, the more of its lead may be luck, so the scores are divided by 1 + g / 2.
    """
    scores = np.array([posterior.evidence - posterior.determined / 2 for posterior in posteriors])
    luck = 1 + posteriors[int(scores.argmax())].determined / 2
    return special.softmax(scores / luck)
