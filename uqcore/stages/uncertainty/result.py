"""What the `uncertainty` stage stores."""

from uqcore.stages.result import Group, over

LEVEL, THRESHOLD, OTHER, CONTROL = (
    "quantile_level",
    "exceedance_threshold",
    "other_output",
    "control_input",
)


class Propagated(Group):
    """The root, with an `Extrapolation`. `blurred` arrays have a threshold at a floor or cap."""

    method: str
    samples: int
    failed: int
    blurred: list[str] | None = None
    real: list[str] | None = None
    """The outputs whose figures include a calibration's discrepancy."""


class Distribution(Group):
    """An output's distribution. With scenarios, each variable is first over `scenario`."""

    mean = over(per_cell=True)
    sd = over(per_cell=True)
    quantile = over(LEVEL, per_cell=True)
    exceedance = over(THRESHOLD, per_cell=True)
    range = over(per_cell=True)
    density = over("density_at")
    covariance = over(OTHER)
    correlation = over(OTHER)

    # From an emulator.
    inputs_range = over(per_cell=True)
    emulator_share = over(per_cell=True)
    noise_share = over(per_cell=True)
    mean_emulator_sd = over(per_cell=True)
    mean_sampling_sd = over(per_cell=True)
    loadings = over("loading_factor", per_cell=True)

    # A scenario less the first one.
    mean_difference = over(per_cell=True)
    exceedance_difference = over(THRESHOLD, per_cell=True)

    # Before calibration, by the emulator's mean.
    prior_mean = over(per_cell=True)
    prior_range = over(per_cell=True)
    prior_density = over("prior_step")
    prior_density_at = over("prior_step")

    # With each control held in turn, where no scenario sets it. Of an array, its average.
    control_at = over(CONTROL, "control_step")
    control_mean = over(CONTROL, "control_step")
    control_range = over(CONTROL, "control_step")
    control_exceedance = over(CONTROL, "control_step", THRESHOLD)
