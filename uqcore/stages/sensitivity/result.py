"""What the `sensitivity` stage stores. Its root is an `Extrapolation`."""

from uqcore.stages.result import Group, Variable, over

INPUT, OTHER, GROUP, DECISION = "input", "other_input", "input_group", "decision"
_SURFACE = ("surface_pair", "surface_axis")


class Sensitivities(Group):
    """One output's group. With scenarios, each variable is first over `scenario`."""

    # For independent inputs, and then for dependent ones. See `grouped` and `aggregated` too.
    first = over(INPUT, per_cell=True)
    total = over(INPUT, per_cell=True)
    shapley = over(INPUT, per_cell=True)
    explained = over(INPUT, per_cell=True)
    fixing_error = over(INPUT, per_cell=True)

    negligible = over(INPUT)
    derivative = over(INPUT, per_cell=True)
    derivative_at = over(INPUT)
    output_variance = over(per_cell=True)
    noise_share = over()
    effect = over(INPUT, "effect_step")
    effect_at = over(INPUT, "effect_step")
    interaction = over(INPUT, OTHER)
    interaction_surface = over(_SURFACE[0], "surface_row", "surface_column")
    surface_input = over(*_SURFACE)
    surface_at = over(*_SURFACE, "surface_row")

    share_difference = over(INPUT)
    """The total index or the Shapley effect, less that in the first scenario."""
    prior_share = over(INPUT)
    """Before calibration: rough total indices, scaled to add up to 1."""

    @classmethod
    def taken_names(cls) -> set[str]:
        indices = [cls.first, cls.total, cls.shapley, cls.explained, cls.fixing_error]
        indices += map(grouped, [*indices])
        return super().taken_names() | {
            GROUP,
            *(s.name for s in [*indices, *map(aggregated, indices)]),
        }


class Worth(Group):
    """The group `decision`: the expected losses, and what learning the inputs would save."""

    loss = over(DECISION)
    evpi = over()
    evppi = over(INPUT)


def grouped(index: Variable) -> Variable:
    """Return an index of the study's groups of inputs."""
    return index.renamed(f"group_{index.name}", dims=(GROUP,))


def aggregated(index: Variable) -> Variable:
    """Return an array's index over all of its cells."""
    return index.renamed(f"aggregated_{index.name}", per_cell=False)
