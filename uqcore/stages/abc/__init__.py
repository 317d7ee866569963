"""The `abc` stage."""
