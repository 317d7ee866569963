"""Approximate Bayesian computation, for simulators that have no likelihood."""
