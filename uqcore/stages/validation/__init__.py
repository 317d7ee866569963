"""The `validation` stage."""
