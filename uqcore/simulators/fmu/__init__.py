"""Functional Mock-up Units of FMI 2 and 3, for Co-Simulation or Model Exchange."""

from uqcore.simulators.fmu.simulator import FmuSimulator

__all__ = ["FmuSimulator"]
