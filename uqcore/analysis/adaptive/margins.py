"""Emulated limits as an optimiser needs them."""

from dataclasses import dataclass, replace

import numpy as np

from uqcore.analysis.reliability.limits import EmulatedLimit
from uqcore.arrays import Array
from uqcore.emulators.gp.pool import PooledEmulator
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.emulators.limits import UNLIMITED


@dataclass(frozen=True)
class Margin(EmulatedLimit):
    widening: float = 1.0
    """The factor on the emulator's sd."""

    def excess(self, x: Array, caution: float) -> Array:
        return super().excess(x, self.widening * caution)

    def noise(self, x: Array) -> Array:
        """Return the sd of the runs' noise, in the units of the excess."""
        return np.sqrt(self.emulator.noise_at(x)) / self.scale


def continued(margin: Margin) -> Margin | None:
    """Carry an output that is cut off at a floor or a ceiling on past it, if it is such a one.

    The same points break the limit, and the excess has a slope that leads to them from the flat.
    """
    pool = margin.emulator
    if not (isinstance(pool, PooledEmulator) and pool.members[0].censoring):
        return None
    least, most = np.sort(margin.sign * (np.array(pool.limits) - margin.threshold))
    if not least <= 0 < most:
        return None
    members = []
    for old in pool.members:
        new = Process(old.runs.within(UNLIMITED), old.structure, old.theta, old.censoring)
        new.inflation, new.noisy = old.inflation, old.noisy
        members.append(new)
    return replace(margin, emulator=PooledEmulator(members, pool.weights, pool.dof))
