"""The steps of an update: propose, simulate, compute and report."""
