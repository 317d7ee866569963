"""What a probability of failure can rest on that neither the runs nor the inputs' data show."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from uqcore.analysis.uncertainty.propagation import NONE_SEEN
from uqcore.analysis.validation.extrapolation import effective_runs
from uqcore.stages.job import Job
from uqcore.stages.randomness import knows_all
from uqcore.stages.reliability.estimate import Risk
from uqcore.stages.reliability.event import Event
from uqcore.stages.uncertainty.sample_ends import other_ends
from uqcore.wording import listing, number, probability

_FAR = 0.15  # of the runs' range: about 0.7 sd beyond the largest of 40 runs
_PLAIN = 100_000  # points, of which some lie beyond the end of a sample of up to 100,000 values
_DECIDES = 1.0  # of the probability: if longer ends would add more, the answer is mostly theirs


@dataclass(frozen=True)
class Unsupported:
    """Probability that the interval's high end must allow for, and why, if that is a doubt."""

    probability: float
    cause: str = ""
    remedy: str = ""


def unsupported(job: Job, event: Event, risk: Risk, *, tested: bool) -> list[Unsupported]:
    """A search that was `tested` has been far out, however little the outputs moved there."""
    return [*_beyond_the_runs(job, event, tested), *_beyond_a_sample(job, risk)]


def _beyond_the_runs(job: Job, event: Event, tested: bool) -> Iterator[Unsupported]:
    ok, problem = job.ok, job.problem
    if knows_all(ok) or event.happened(event.values(job), problem).any():
        return
    unseen = NONE_SEEN / effective_runs(problem.space, job.with_alike.ok.x)
    if event.counts_crashes:
        yield Unsupported(
            unseen,
            "No run has crashed or failed, so none shows how near the solver is to crashing.",
            "Put a limit on an output that grows as the solver nears its end, in place of `crash`.",
        )
        return
    for limit in event.on_outputs:
        values, subject, excess = limit.values(ok), limit.subject(problem), limit.excess(ok)
        nearest = number(values[excess.argmax()])
        if not (np.ptp(values) or excess.max() > 0):
            cause = (
                f"Every run gives {nearest} for {subject}, so none shows how near it is to failing."
            )
            remedy = (
                f"Add an output that goes on changing where {subject} is flat, such as a margin."
            )
        elif not tested and -excess.max() > _FAR * np.ptp(values):
            cause = (
                f"No run is near the limit of {limit.words(problem)}: the nearest gives {nearest}. "
                "The probability rests on the emulator far beyond the runs."
            )
            remedy = "Add runs near the limit."
        else:
            continue
        yield Unsupported(unseen, cause, remedy)
        return


def _beyond_a_sample(job: Job, risk: Risk) -> Iterator[Unsupported]:
    """An `empirical` input stops at its record, which the real quantity will one day pass."""
    inputs, system = risk.sample.inputs, risk.sample.system
    if not (names := [item.name for item in inputs.space.inputs if item.sample is not None]):
        return
    x = inputs.points(job.rng("sample ends").standard_normal((_PLAIN, inputs.dimension)))
    x = x[inputs.space.allows(x)]
    longer = other_ends(inputs.space, x)[0]
    moved = (longer != x).any(1)
    added = np.sum((system.margin(longer[moved]) < 0) & (system.margin(x[moved]) >= 0)) / len(x)
    if added <= _DECIDES * risk.probability:
        yield Unsupported(float(added))
        return
    yield Unsupported(
        float(added),
        f"The probability rests on the end of the sample of {listing(names)}. A new value may pass "
        f"the record, which would add up to {probability(added)}.",
        f"Give {listing(names)} a distribution with tails, fitted to the sample.",
    )
