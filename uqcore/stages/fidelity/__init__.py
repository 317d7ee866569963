"""The `fidelity` stage."""
