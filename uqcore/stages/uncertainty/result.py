"""What the `uncertainty` stage stores."""

from uqcore.stages.result import Group
from uqcore.stages.shared.layout import Layout, per_cell, per_output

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


class Distribution(Layout):
    """An output's distribution. With scenarios, each variable is first over `scenario`."""

    mean = per_cell()
    sd = per_cell()
    quantile = per_cell(LEVEL)
    exceedance = per_cell(THRESHOLD)
    range = per_cell()
    density = per_output("density_at")
    covariance = per_output(OTHER)
    correlation = per_output(OTHER)

    # From an emulator.
    inputs_range = per_cell()
    emulator_share = per_cell()
    noise_share = per_cell()
    mean_emulator_sd = per_cell()
    mean_sampling_sd = per_cell()
    loadings = per_cell("loading_factor")

    # A scenario less the first one.
    mean_difference = per_cell()
    exceedance_difference = per_cell(THRESHOLD)

    # Before calibration, by the emulator's mean.
    prior_mean = per_cell()
    prior_range = per_cell()
    prior_density = per_output("prior_step")
    prior_density_at = per_output("prior_step")

    # With each control held in turn, where no scenario sets it. Of an array, its average.
    control_at = per_output(CONTROL, "control_step")
    control_mean = per_output(CONTROL, "control_step")
    control_range = per_output(CONTROL, "control_step")
    control_exceedance = per_output(CONTROL, "control_step", THRESHOLD)
