"""Calibration with `per`: each specimen's own inputs, and their population."""
