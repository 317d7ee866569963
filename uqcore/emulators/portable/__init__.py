"""An emulator's prediction as a graph of array operations, which runs without Python."""
