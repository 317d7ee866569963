"""Rebuild a stored emulator."""

from uqcore.emulators.base import Emulator, State
from uqcore.emulators.gp.scalar import restore_scalar
from uqcore.emulators.multi.column import JointOutput
from uqcore.emulators.multi.linear import restore_linear


def restore(state: State) -> Emulator:
    """Return the emulator whose `state()` this is."""
    if state["kind"] == "linear":
        return restore_linear(state, restore_scalar)
    if state["kind"] == "column":
        return JointOutput(restore_linear(state["whole"], restore_scalar), state["index"])
    return restore_scalar(state)
