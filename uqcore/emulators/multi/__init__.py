"""Emulators of series, fields and several numbers at once."""
