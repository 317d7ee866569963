"""The `uncertainty` stage."""
