"""The `density` stage."""

from uqcore.stages.density.stage import load_densities

__all__ = ["load_densities"]
