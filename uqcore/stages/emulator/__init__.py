"""The `emulator` stage."""
