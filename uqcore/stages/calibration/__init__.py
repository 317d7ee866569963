"""The `calibration` stage."""
