"""The `observations` section."""
