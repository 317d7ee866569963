"""A search answers for the simulator. This says when the real system would answer otherwise."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtr

from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.arrays import Array
from uqcore.inference.calibration.real_system import Gaussians
from uqcore.stages.calibration.forecasting import real_outputs
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.job import Job
from uqcore.stages.observing.posteriors import at_draws, stored_draws
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.limits import Limit
from uqcore.wording import number, probability, rough

_POINTS = 4000
_FACTOR = 1.5  # on a probability: a change of less is within the error of a fit to 1,000 draws


class Discrepancies:
    """For the `compute` of a stage that needs the calibration, and analyses these `outputs`.

    Each method returns a sentence if the discrepancy matters. The stage stores those, and hands
    them to `discrepancy_doubts`.
    """

    def __init__(self, job: Job, belief: Belief, outputs: Sequence[str]) -> None:
        self._job, is_calibrated = job, Calibration.name in job.results
        self._real = real_outputs(job, outputs if is_calibrated else [], belief.emulators)

    def of_limit(self, limit: Limit, inputs: InputDistribution, at_stake: float) -> list[str]:
        """`at_stake` is the probability of failure that was found, or that a design may have."""
        if limit.output not in self._real:
            return []
        both, scale = self._both(limit.output, inputs), self._real[limit.output].scale
        level = scale(np.array(limit.level(self._job.problem))).item()
        simulator, real = (_chances(each, limit.sign, level) for each in both)
        larger, smaller = np.maximum(simulator, real), np.minimum(simulator, real)
        if not np.any((larger > _FACTOR * smaller) & (_FACTOR * larger > at_stake)):
            return []
        where = ", where it is likeliest," if self._real[limit.output].spec.dims else ""
        chance = f"near {probability(real[0])}"
        if real[0] < 1 / _POINTS:
            chance = "that is too small for the posterior's draws to show"
        return [f"With it, {limit.words(self._job.problem)}{where} has a probability {chance}."]

    def of_objective(self, output: str, inputs: InputDistribution, tolerance: float) -> list[str]:
        """`tolerance` is the change in the mean or sd, in the output's units, that would matter."""
        if output not in self._real:
            return []
        moments = (each.moments(self._real[output].scale) for each in self._both(output, inputs))
        simulator, real = (np.append(mean.mean(), sd) for mean, sd in moments)
        if abs(real - simulator).max() <= tolerance:
            return []
        return [f"With it, {output} is {number(*real)} on average, with an sd of {rough(real[1])}."]

    def _both(self, output: str, inputs: InputDistribution) -> tuple[Gaussians, Gaussians]:
        """Return the simulator and the real system at the posterior's own draws."""
        real, space, rng = self._real[output], inputs.space, self._job.rng("discrepancy")
        x = inputs.points(rng.standard_normal((_POINTS, inputs.dimension)))
        draws = stored_draws(self._job.results[Calibration.name], space.subset(space.parameters))
        x = at_draws(space, x, draws, rng)
        x = x[allowed] if (allowed := space.allows(x)).any() else x
        x = x[: real.affordable(x)]
        return real.simulated(x), real.emulated(x)


def _chances(values: Gaussians, sign: float, threshold: float) -> Array:
    """Return the probability of breaking a limit in the worst cell: by the draws, and if normal.

    The second still tells two distributions apart far beyond the draws.
    """

    def beyond(mean: Array, sd: Array) -> Array:
        return ndtr(sign * (mean - threshold) / np.maximum(sd, 1e-100))

    by_draws = beyond(values.means, np.sqrt(values.variances)).mean(0)
    return np.nanmax([by_draws, beyond(values.means.mean(0), values.sd)], axis=1)


def discrepancy_doubts(sentences: Sequence[str] | None) -> Iterator[Doubt]:
    if sentences:
        yield Doubt(
            Kind.UNSUITED_METHOD,
            "This answer is the calibrated simulator's, and the discrepancy from the real system "
            f"changes it. {' '.join(sentences)}",
            "Read the real system's figures from `uncertainty`, with `thresholds` and `scenarios`. "
            "If the simulator is known to be exact, set `calibration.discrepancy: none`.",
        )
