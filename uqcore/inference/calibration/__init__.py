"""Calibration through an emulator, with a discrepancy (Kennedy and O'Hagan, 2001)."""
