"""The `history_matching` section: rule out inputs, in waves of runs among those that are left."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import xarray as xr
from pydantic import Field, NonNegativeFloat

from uqcore.arrays import Array
from uqcore.emulators.base import Emulator
from uqcore.errors import SettingError
from uqcore.inference.calibration.sites import pool_replicates
from uqcore.inference.history_matching import Comparison, Match, Region, find_region, three_sigma
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand
from uqcore.stages.calibration.fitting import without_outliers
from uqcore.stages.checks import check_names
from uqcore.stages.doubts import Doubt
from uqcore.stages.emulator.stage import emulators
from uqcore.stages.history_matching.doubts import matching_doubts
from uqcore.stages.history_matching.question import JUDGED, Plausibility
from uqcore.stages.history_matching.result import Implausibilities, Matched, RuledOut, Volumes
from uqcore.stages.history_matching.summary import summarise
from uqcore.stages.job import Job
from uqcore.stages.observing import observed
from uqcore.stages.observing.comparing import Compared
from uqcore.stages.observing.outliers import outliers_record, summarise_outliers
from uqcore.stages.problem import Problem
from uqcore.stages.result import labels, tree
from uqcore.stages.summary import Summary

_FEWEST_SPARE = 4  # degrees of freedom from which replicates give an sd
_WELL_OUTSIDE = 0.25  # of the runs' range: an even design leaves less than this at its ends


class HistoryMatching(Stage):
    """Rule out the inputs that cannot match the observations, with waves of runs among the rest."""

    name = "history_matching"
    title = "History matching"
    soundness = "Some inputs can match the observations."
    version = 2

    discrepancy_sd: dict[str, NonNegativeFloat] = {}
    """By output, the sd by which the simulator may be wrong even at its best inputs: a share of
    the value, if its errors are relative. Default 0."""
    cutoff: float | None = Field(None, gt=0, le=1000)
    """Inputs whose largest standardised miss is above this are ruled out. By default it is 3 for
    one observation, and rises with their number so that the true inputs are as safe."""
    misses: int = Field(0, ge=0, le=100)
    """How many of each output's worst misses to ignore, beside any clear outliers."""
    waves: int = Field(4, ge=0, le=100)
    """The most waves of runs. They end sooner once the emulator no longer limits the region."""
    batch: int | None = Field(None, ge=1, le=1000)
    """The runs in a wave. By default 5 per input, and between 10 and 100."""
    samples: int = Field(2000, ge=200, le=100_000)
    """How many points sample the region and measure its volume."""

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator",)

    def takes_as_absolute(self, output: str) -> bool:
        return output in self.discrepancy_sd

    def check(self, problem: Problem) -> None:
        observed.check_observations(problem, self.name)
        observed.check_parameters(problem, self.name)
        observed.refuse_kinds(problem, self.name, "specimen")
        key = f"{self.name}.discrepancy_sd"
        check_names(key, self.discrepancy_sd, problem.observations, observed.UNOBSERVED)
        for name, rows in problem.observations.items():
            sites = pool_replicates(rows)
            if sites.estimated and sites.replicates()[1] < _FEWEST_SPARE:
                raise SettingError(
                    self.name,
                    f"the error of the observations of {name} must be known, and too "
                    f"few replicates show it. Give it as `sd: {{{name}: ...}}` in `observations`.",
                )

    def demand(self, problem: Problem) -> Demand:
        return Demand(self.waves * self._batch(problem))

    def _batch(self, problem: Problem) -> int:
        return self.batch or int(np.clip(5 * len(problem.space), 10, 100))

    def _search(self, job: Job, fitted: Mapping[str, Emulator]) -> tuple[Match, float, Region]:
        return self._match(job, without_outliers(job, fitted)[0])

    def _match(self, job: Job, compared: Mapping[str, Compared]) -> tuple[Match, float, Region]:
        outputs, rng = [], job.rng("region", job.size)
        for name, each in compared.items():
            output = each.likelihood(job.problem, rng)
            scatter, spare = output.sites.replicates()
            # An sd from few replicates is uncertain: this is the variance of the Student-t error.
            variance = output.sites.variance(np.sqrt([scatter / max(spare - 2, 1)]))[0]
            variance += self.discrepancy_sd.get(name, 0) ** 2 + (1e-7 * output.spread) ** 2
            variance += (output.sites.offsets**2).sum(1)
            outputs.append(
                Comparison(output.response, output.sites.values, variance, output.sites.side)
            )
        match = Match(observed.prior_of(job.problem), outputs, self.misses)
        cutoff = self.cutoff or three_sigma(sum(len(output.values) for output in outputs))
        return (
            match,
            cutoff,
            find_region(match, cutoff, self.samples, rng=rng, progress=job.progress),
        )

    def question(self, problem: Problem) -> Plausibility:
        return Plausibility(self._search, self._batch(problem), self.waves)

    def compute(self, job: Job) -> xr.DataTree:
        names = list(job.problem.observations)
        compared, outliers = without_outliers(job, emulators(job))
        match, cutoff, region = self._match(job, compared)
        best = region.theta[region.implausibility.argmin()]
        tried = match.prior.sample(1000, rng=job.rng("prior"))
        each = match.by_output(tried)
        final = {"volume": region.volume, "error": region.error, "runs": job.ok.size}
        kept = region.theta if region.volume else region.theta[:0]
        result = tree(
            Matched(
                empty=not region.volume,
                volume=region.volume,
                volume_low=region.volume * float(np.exp(-1.96 * region.error)),
                volume_high=min(region.volume * float(np.exp(1.96 * region.error)), 1.0),
                cutoff=cutoff,
                emulator_share=match.emulator_share(region.theta[:JUDGED], with_mesh=False),
                share_with_mesh=match.emulator_share(region.theta[:JUDGED]),
                failure_probability=observed.failure_probability(job, kept),
                runs_added=job.made,
                best_beyond_runs=_beyond_runs(job, match.prior.names, best),
                outliers=outliers_record(job.problem, outliers),
            ),
            waves=Volumes(
                **{key: np.array([n[key] for n in (*job.notes, final)]) for key in final}
            ),
            outputs=RuledOut(
                output=labels(names),
                ruled_out=(each > cutoff).mean(0),
                least=match.by_output(best[None])[0],
                slack=match.slack(best, cutoff),
            ),
            points=Implausibilities(
                input=labels(match.prior.names),
                theta=np.vstack([tried, region.theta[:1000]]),
                implausibility=np.append(each.max(1), region.implausibility[:1000]),
                best=best,
            ),
        )
        draws = {name: ("draw", kept[:, k]) for k, name in enumerate(match.prior.names)}
        result["region"] = xr.Dataset(draws)
        return result

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return matching_doubts(result)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        outliers = summarise_outliers(Matched.read(result).outliers)
        return summarise(result, problem, self.discrepancy_sd) + outliers


def _beyond_runs(job: Job, names: Sequence[str], point: Array) -> list[str]:
    """Return the inputs in which a point lies well outside the range of the runs."""
    x = job.ok.x[:, [job.problem.space.names.index(name) for name in names]]
    gaps = np.maximum(x.min(0) - point, point - x.max(0))
    return [names[j] for j in np.flatnonzero(gaps > _WELL_OUTSIDE * np.ptp(x, axis=0)).tolist()]
