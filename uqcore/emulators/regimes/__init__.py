"""Outputs with jumps and plateaus: smooth pieces, and gates that say where each holds."""
