"""When a history match cannot be trusted."""

from collections.abc import Iterator

import xarray as xr

from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.history_matching.result import Matched, RuledOut
from uqcore.stages.observing.observed import failure_doubts
from uqcore.stages.observing.outliers import outlier_doubts
from uqcore.wording import listing, number


def matching_doubts(result: xr.DataTree) -> Iterator[Doubt]:
    found, outputs = Matched.read(result), RuledOut.read(result["outputs"])
    yield from outlier_doubts(found.outliers)
    if found.empty:
        names = list(outputs.output[outputs.least > found.cutoff])
        yield Doubt(
            Kind.MISFIT,
            f"The region is empty: the simulator cannot reach the observations of {listing(names)} "
            "with any inputs that the priors allow. The least implausibility is "
            f"{number(float(outputs.least.max()))}, against a cutoff of {number(found.cutoff)}.",
            "Check the units and the inputs' ranges, or allow a `discrepancy_sd`.",
        )
    else:
        yield from failure_doubts(found.failure_probability, "the region not ruled out")
