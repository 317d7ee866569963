"""What the `sensitivity` stage stores. Its root is an `Extrapolation`."""

from uqcore.stages.shared.layout import Layout, Stored, per_cell, per_output

INPUT, OTHER, GROUP, DECISION = "input", "other_input", "input_group", "decision"
_SURFACE = ("surface_pair", "surface_axis")


class Sensitivities(Layout):
    """One output's group. With scenarios, each variable is first over `scenario`."""

    # For independent inputs, and then for dependent ones. See `grouped` and `aggregated` too.
    first = per_cell(INPUT)
    total = per_cell(INPUT)
    shapley = per_cell(INPUT)
    explained = per_cell(INPUT)
    fixing_error = per_cell(INPUT)

    negligible = per_output(INPUT)
    derivative = per_cell(INPUT)
    derivative_at = per_output(INPUT)
    output_variance = per_cell()
    noise_share = per_output()
    effect = per_output(INPUT, "effect_step")
    effect_at = per_output(INPUT, "effect_step")
    interaction = per_output(INPUT, OTHER)
    interaction_surface = per_output(_SURFACE[0], "surface_row", "surface_column")
    surface_input = per_output(*_SURFACE)
    surface_at = per_output(*_SURFACE, "surface_row")

    share_difference = per_output(INPUT)
    """The total index or the Shapley effect, less that in the first scenario."""
    prior_share = per_output(INPUT)
    """Before calibration: rough total indices, scaled to add up to 1."""

    @classmethod
    def taken(cls) -> set[str]:
        indices = [cls.first, cls.total, cls.shapley, cls.explained, cls.fixing_error]
        indices += map(grouped, [*indices])
        return super().taken() | {GROUP, *(s.name for s in [*indices, *map(aggregated, indices)])}


class Worth(Layout):
    """The group `decision`: the expected losses, and what learning the inputs would save."""

    loss = per_output(DECISION)
    evpi = per_output()
    evppi = per_output(INPUT)


def grouped(index: Stored) -> Stored:
    """Return an index of the study's groups of inputs."""
    return index.renamed(f"group_{index.name}", dims=(GROUP,))


def aggregated(index: Stored) -> Stored:
    """Return an array's index over all of its cells."""
    return index.renamed(f"aggregated_{index.name}", per_cell=False)
