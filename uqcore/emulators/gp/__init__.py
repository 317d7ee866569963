"""The emulator of one number: a pool of Student-t processes."""
