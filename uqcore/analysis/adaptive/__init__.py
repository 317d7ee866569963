"""Choosing the next runs from the results of those so far."""
