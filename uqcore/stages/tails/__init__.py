"""The `tails` stage: runs at rare inputs, which can decide an output's spread."""
