"""A study, the loop that brings it up to date, and its results."""
