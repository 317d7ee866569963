"""Models on an UM-Bridge server."""

from uqcore.simulators.umbridge.simulator import BridgeSimulator

__all__ = ["BridgeSimulator"]
