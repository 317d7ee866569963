"""Where a study's runs leave its outputs unknown, for any stage that averages over the inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from uqcore.analysis.validation.extrapolation import Gap, Shortfall, effective_runs, find_gaps
from uqcore.arrays import Array, Mask
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import failure_model, knows_all
from uqcore.stages.result import Group
from uqcore.wording import listing, number, percent

PROBES = 512
"""How many points are enough to find a gap."""
_RUNS_PER_INPUT, _FEWEST_RUNS = 5, 10  # to close a gap: half the usual 10 per input of a new design


class Extrapolation(Group):
    """The shares of the inputs' distribution that lie beyond the runs, and where runs fail."""

    unsupported: float = 0.0
    failing: float = 0.0
    gap: str | None = None
    """How the runs fall short, in words."""
    gap_inputs: list[str] | None = None


@dataclass(frozen=True)
class ExtrapolationMap:
    """What the runs can say at each point of a random sample of the inputs."""

    beyond: Mask
    """The points in a gap that the runs leave."""
    failing: Array
    """The probability that a run at each point fails."""
    effective_runs: float
    """How many independent runs the successful ones are worth. Infinite if all points were run."""
    shares: Extrapolation
    in_regions: Mask | bool = field(default=False, kw_only=True)
    """The points in a region where runs fail. Between scattered failures, an emulator is sound."""
    counted: float = 0.0
    """The part of the failing share that is a rate among runs, and not a far tail."""

    @property
    def unknown(self) -> Array:
        """The probability that the output at each point is unknown.

        The runs give the failing share only roughly, so its standard error is added everywhere.
        """
        share = self.counted
        return np.maximum(
            self.beyond, self.failing + np.sqrt(share * (1 - share) / self.effective_runs)
        ).clip(0, 1)


def extrapolation_map(job: Job, points: Array) -> ExtrapolationMap:
    """Compare all of a job's runs, failed ones too, with a random sample of the inputs."""
    space = job.problem.space
    if knows_all(job.ok):
        return ExtrapolationMap(
            np.zeros(len(points), bool), np.zeros(len(points)), np.inf, Extrapolation()
        )
    job = job.with_alike
    gaps = find_gaps(
        space,
        np.unique(np.vstack([at.x for at in job.levels]), axis=0) if job.cheaper_runs else job.x,
        points,
    )
    beyond = np.any([np.zeros(len(points), bool), *(gap.beyond for gap in gaps)], axis=0)
    failing = (model := failure_model(job)).probability(points)
    shares = Extrapolation(
        unsupported=float(beyond.mean()),
        failing=float(failing.mean()),
        gap=_words(gaps[0], job) if gaps else None,
        gap_inputs=[space.names[j] for j in sorted({j for g in gaps for j in g.columns})] or None,
    )
    inside = np.any([region.holds(points) for region in model.regions], axis=0)
    counted = float(model.nearby.probability(points).mean())
    return ExtrapolationMap(
        beyond, failing, effective_runs(space, job.ok.x), shares, counted, in_regions=inside
    )


def prior_extrapolation(job: Job) -> Extrapolation:
    """Return how much of the inputs' own distribution lies beyond the runs."""
    return extrapolation_map(job, job.problem.space.sample(PROBES, rng=job.rng("probes"))).shares


def _words(gap: Gap, job: Job) -> str:
    inputs = [job.problem.space.inputs[j] for j in gap.columns]
    names, x = listing([item.name for item in inputs]), job.x[:, gap.columns]
    if gap.shortfall is Shortfall.LEVEL:
        return f"No run has some of the levels of {names}"
    if gap.shortfall is Shortfall.RANGE:
        low, high = (number(end, np.ptp(x)) for end in (x.min(), x.max()))
        return f"The runs have {names} only from {low} to {high}"
    if len(inputs) == 1:
        return f"The runs keep to a few values or stretches of {names}"
    if gap.shortfall is Shortfall.HOLE:
        return f"No run is near many of the combinations of {names}"
    return f"The runs never vary {names} freely of each other"


def gap_sentence(shares: Extrapolation) -> str:
    return (
        f"{shares.gap}, so they say nothing of {percent(shares.unsupported)} of the inputs' cases."
    )


def gap_advice(shares: Extrapolation, problem: Problem) -> str:
    """Say which runs would close the gap."""
    names = shares.gap_inputs or []
    count = max(_FEWEST_RUNS, _RUNS_PER_INPUT * len(names))
    runs = f"about {count} runs that spread {listing(names)} over "
    runs += "its whole range" if len(names) == 1 else "their whole ranges at once"
    if problem.executable:
        return f"Add {runs}, by raising `design.size`."
    return f"Add {runs}, or declare the inputs as the runs have them."


def gap_doubts(shares: Extrapolation, problem: Problem) -> Iterator[Doubt]:
    """Doubt a result that averages over a gap."""
    if shares.gap:
        yield Doubt(
            Kind.EXTRAPOLATION,
            f"{gap_sentence(shares)} Results over those cases are withheld, or given wide bounds.",
            gap_advice(shares, problem),
        )
