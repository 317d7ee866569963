"""The documented import of `Statistic`."""

from uqcore.emulators.slgp.distributions import Statistic

__all__ = ["Statistic"]
