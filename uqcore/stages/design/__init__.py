"""The `design` stage."""
