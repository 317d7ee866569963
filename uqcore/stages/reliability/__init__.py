"""The `reliability` stage."""
