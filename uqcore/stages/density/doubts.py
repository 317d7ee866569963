"""When an emulated distribution cannot be trusted."""

from collections.abc import Iterator

import xarray as xr

from uqcore.analysis.validation.verdict import Verdict
from uqcore.sampling.convergence import FIELD_RHAT_LIMIT
from uqcore.stages.density.result import DensityTest, StoredDensity
from uqcore.stages.doubts import Doubt, Kind
from uqcore.wording import decimals, whole_percent

_MOSTLY_CLIPPED = 0.6  # 95% bands hold about 95% of the time at 0.3, and 90% at 0.73


def density_doubts(result: xr.DataTree) -> Iterator[Doubt]:
    for name, node in result.children.items():
        fit = StoredDensity.read(node)
        if fit.value is not None:  # a constant, which has no test
            continue
        if fit.verdict is not Verdict.VALID:
            yield Doubt(
                Kind.INVALID_DENSITY if fit.verdict is Verdict.INVALID else Kind.SUSPECT_EMULATOR,
                f"The emulated distribution of {name} is {fit.verdict}: held-out runs do not "
                "follow it.",
                "Make runs at more points, or try `density: {kernel: matern32}`.",
            )
        test = DensityTest.read(node)
        if test.clipped > _MOSTLY_CLIPPED:
            yield Doubt(
                Kind.SUSPECT_EMULATOR,
                f"{whole_percent(test.clipped)} of the runs of {name} are clipped, so its bands "
                "rest on an assumed tail and may be somewhat too narrow.",
                f"Have the simulator return {name} before it is clipped.",
            )
        rhat = test.rhat
        if rhat is not None and rhat > FIELD_RHAT_LIMIT:
            yield Doubt(
                Kind.NOT_CONVERGED,
                f"The chains for the density of {name} have not converged "
                f"(R-hat {decimals(rhat, 2)}).",
                "Raise `density.draws`.",
            )
