"""The `sensitivity` stage."""
