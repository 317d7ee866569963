"""What the inputs' uncertainty does to an output."""
