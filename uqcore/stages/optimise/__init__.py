"""The `optimise` stage."""
