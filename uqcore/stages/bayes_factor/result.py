"""What the `bayes_factor` stage stores."""

from dataclasses import asdict
from enum import StrEnum
from typing import Any, get_args

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.kernel_names import DiscrepancyKernel
from uqcore.inference.bayes_factor.factor import VARIANTS, FactorEstimate, Test
from uqcore.inference.bayes_factor.local_factors import length_of
from uqcore.stages.observing.outliers import Outlier
from uqcore.stages.result import Group, Labels, labels, over

_ENOUGH_POWER = 0.5
_LN10 = np.log(10)


class Decision(StrEnum):
    """What the observations say of "the code is exact"."""

    REJECTED = "rejected"
    VALIDATED = "validated"
    UNDECIDED = "undecided"


class Screened(Group):
    """The root."""

    outliers: list[Outlier] | None = None


class Evidence(Group):
    """An output's group, which also holds its `OutputFit`. Factors above 0 favour a discrepancy."""

    log10_factor: float = over()
    log10_factor_error: float = over()
    log10_linearised: float = over()
    log10_threshold: float = over()
    type_one_error: float = over()
    power: float = over()
    length: Array = over("length")
    sd: Array = over("sd")
    log10_local: Array = over("length", "sd")
    kernel: Labels = over("kernel")
    variant: Labels = over("variant")
    log10_variants: Array = over("kernel", "variant")
    verdict: Decision
    method: str
    priors: dict[str, Any]
    detect: list[float]


def decide(value: float, error: float, threshold: float, power: float) -> Decision:
    """Compare log10 of the factor with its limit.

    A code is validated only on evidence for it, from a test that could have rejected it.
    """
    if value - 2 * error > threshold + 1e-6:
        return Decision.REJECTED
    if value + 2 * error < 0 and power >= _ENOUGH_POWER:
        return Decision.VALIDATED
    return Decision.UNDECIDED


def describe_factor(found: FactorEstimate, test: Test) -> Evidence:
    local, rates = found.local, found.rates
    value, error, threshold = (x / _LN10 for x in (found.log_factor, found.error, rates.threshold))
    return Evidence(
        log10_factor=value,
        log10_factor_error=error,
        log10_linearised=found.linearised / _LN10,
        log10_threshold=threshold,
        type_one_error=rates.type_one,
        power=rates.power,
        length=length_of(local.ranges[0], test.kernel),
        sd=np.sqrt(local.variances[0]),
        log10_local=local.observed / _LN10,
        kernel=labels(get_args(DiscrepancyKernel)),
        variant=labels(VARIANTS),
        log10_variants=found.variants / _LN10,
        verdict=decide(value, error, threshold, rates.power),
        method=found.method,
        priors=asdict(found.alternative),
        detect=list(test.sizes),
    )
