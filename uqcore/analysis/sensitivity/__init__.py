"""Which inputs matter to an output."""
