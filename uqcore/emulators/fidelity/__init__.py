"""Emulators of a costly simulator that borrow from its cheaper versions."""
