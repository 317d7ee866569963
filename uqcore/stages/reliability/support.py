"""What a probability of failure can rest on that neither the runs nor the inputs' data show."""

from collections.abc import Iterator, Sequence

import numpy as np

from uqcore.stages.base import Job
from uqcore.stages.randomness import knows_all
from uqcore.stages.reliability.estimate import Risk
from uqcore.stages.reliability.event import Event
from uqcore.stages.summary import number

_FAR = 0.15  # of the runs' range: about 0.7 sd beyond the largest of 40 runs


def unsupported(
    job: Job, event: Event, risks: Sequence[Risk], *, tested: bool
) -> Iterator[tuple[str, str]]:
    """Yield a cause and a remedy for each such thing. A search that was `tested` went far out."""
    ok, problem = job.ok, job.problem
    if knows_all(ok):
        return
    for limit in () if event.happened(event.values(job)).any() else event.on_outputs:
        values, subject = limit.values(ok), limit.subject(problem)
        nearest = values[limit.excess(ok).argmax()]
        if not np.ptp(values):
            yield (
                f"Every run gives {number(nearest)} for {subject}, so none shows how near it is "
                "to failing.",
                f"Add an output that goes on changing where {subject} is flat, such as a margin.",
            )
        elif not (tested and job.notes) and -limit.excess(ok).max() > _FAR * np.ptp(values):
            yield (
                f"No run is near the limit of {limit.words(problem)}: the nearest gives "
                f"{number(nearest)}. The probability rests on the emulator far beyond the runs.",
                "Add runs near the limit.",
            )
