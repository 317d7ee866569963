"""The distributions that a density emulator predicts, and their statistics."""

from uqcore.emulators.slgp.laws import Bins, Laws, Statistic, atoms

__all__ = ["Bins", "Laws", "Statistic", "atoms"]
