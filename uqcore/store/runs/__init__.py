"""The records of runs, and the journals that hold them."""
