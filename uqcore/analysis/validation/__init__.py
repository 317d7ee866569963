"""Judging an emulator, a density or a design by runs."""
