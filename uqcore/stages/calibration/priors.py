"""The user's priors on an output's discrepancy and observation error."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from pydantic import PositiveFloat

from uqcore.emulators.kernel_names import DiscrepancyKernel
from uqcore.errors import SettingError
from uqcore.inference.calibration.discrepancy import (
    ErrorPriors,
    Prior,
    between,
    default_length,
    default_size,
)
from uqcore.inference.calibration.sites import Sites
from uqcore.inference.observations.scales import Scale
from uqcore.settings import Settings
from uqcore.stages.checks import PositiveRange, check_names
from uqcore.stages.observing.observed import axes_of, axis_names, extent
from uqcore.stages.problem import Problem

Belief = PositiveFloat | PositiveRange
ErrorsOf = Callable[[str, Sites, float, Scale], ErrorPriors]
"""The priors of an output's errors, given its name, its sites, and its spread on its scale."""


class OutputPriors(Settings):
    """What is known of an output's errors. A number is taken as known, and `[low, high]` is the
    95% interval of a lognormal prior."""

    sd: Belief | None = None
    """The size of the discrepancy, in the output's units, or as a share if its errors are
    relative. By default it is half-Cauchy, with median a tenth of the simulator's spread."""
    length: dict[str, Belief] = {}
    """The discrepancy's correlation length along each control and coordinate, in its own units
    (of the logarithm, for a log-scaled control). By default, from a twentieth of the observed
    span to twice that span; for `ar1`, from half the spacing of the observations."""
    noise: Belief | None = None
    """The observation error, where `observations` gives no `sd`. The default is that of `sd`."""

    def check(
        self, problem: Problem, name: str, kernel: DiscrepancyKernel | None, section: str
    ) -> None:
        key, axes = f"{section}.{name}", axis_names(problem, name)
        if kernel is None and (self.sd or self.length):
            raise SettingError(
                key, f"`sd` and `length` describe a discrepancy, and {name} has none."
            )
        if self.noise and not np.isnan(problem.observations[name].sd).any():
            raise SettingError(f"{key}.noise", f"every observation of {name} already has its sd.")
        check_names(f"{key}.length", self.length, axes, "'{}' is no control or coordinate")
        for k in axes_of(problem, name).named:
            if axes[k] in self.length:
                raise SettingError(
                    f"{key}.length", f"'{axes[k]}' holds names, which have no distance."
                )

    def errors(
        self,
        problem: Problem,
        name: str,
        kernel: DiscrepancyKernel | None,
        sites: Sites,
        spread: float,
        scale: Scale,
    ) -> ErrorPriors:
        """Return these priors, with defaults that suit the simulator's `spread` on a scale."""
        size = default_size(spread, in_logs=scale.is_logarithmic)
        noise = _prior(self.noise) if self.noise else size
        plain = ErrorPriors(noise if sites.estimated else 0.0, axes_of(problem, name))
        if kernel is None:
            return plain
        axes, places, lengths = plain.axes, sites.places, []
        spans, whole = axes.spans(places), axes.spans(extent(problem, name))
        for k, axis in enumerate(axis_names(problem, name)):
            if axis in self.length:
                lengths.append(_prior(self.length[axis]))
            elif spans[k] > 0:
                lengths.append(default_length(kernel, axes.warp(places)[:, k], spans[k]))
            else:  # observations at one value say nothing of this length
                lengths.append(float(whole[k]) / 3 or 1.0)
        sd = _prior(self.sd) if self.sd else size
        return replace(plain, kernel=kernel, sd=sd, lengths=lengths)


def _prior(belief: float | tuple[float, float]) -> Prior:
    return between(*belief) if isinstance(belief, tuple) else belief


def noise_only(problem: Problem) -> ErrorsOf:
    """Return the default priors, with no discrepancy."""

    def errors(name: str, sites: Sites, spread: float, scale: Scale) -> ErrorPriors:
        return OutputPriors().errors(problem, name, None, sites, spread, scale)

    return errors
