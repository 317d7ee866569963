"""The documented import of `fit_density`."""

from uqcore.emulators.slgp.fit import fit_density

__all__ = ["fit_density"]
