"""The user's priors on an output's discrepancy and observation error."""

from dataclasses import replace

import numpy as np
from pydantic import PositiveFloat

from uqcore.arrays import Array
from uqcore.emulators.kernel_names import DiscrepancyKernel
from uqcore.errors import SettingError
from uqcore.inference.calibration.discrepancy import (
    ErrorPriors,
    Prior,
    between,
    default_length,
    default_size,
)
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.settings import Settings
from uqcore.stages.base import Problem
from uqcore.stages.checks import PositiveRange, check_names
from uqcore.stages.observing.observed import axes_of, axis_names, extent

Belief = PositiveFloat | PositiveRange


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

    def check(self, problem: Problem, name: str, kernel: DiscrepancyKernel | None) -> None:
        key, axes = f"calibration.priors.{name}", axis_names(problem, name)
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

    def apply(
        self, output: Likelihood, problem: Problem, name: str, kernel: DiscrepancyKernel | None
    ) -> Likelihood:
        """Give a likelihood with no discrepancy its kernel and these priors."""
        size = default_size(output.spread, in_logs=output.scale.is_logarithmic)
        errors = self.errors(output.priors, problem, name, kernel, output.sites.places, size)
        return replace(output, priors=errors)

    def errors(
        self,
        plain: ErrorPriors,
        problem: Problem,
        name: str,
        kernel: DiscrepancyKernel | None,
        places: Array,
        size: Prior,
    ) -> ErrorPriors:
        """Add these priors, and a discrepancy, to the `plain` ones of errors at some places.

        `size` is the default prior of the discrepancy's sd.
        """
        if self.noise:
            plain = replace(plain, noise=_prior(self.noise))
        if kernel is None:
            return plain
        axes, lengths = plain.axes, []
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
