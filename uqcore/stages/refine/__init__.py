"""The `refine` stage."""
