"""The `morris` stage."""
