"""Fit an emulator of the whole distribution of a random output."""

from uqcore.emulators.slgp.fit import fit_density

__all__ = ["fit_density"]
