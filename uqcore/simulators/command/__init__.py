"""A simulator that is a program: its input files, its script and its output files."""
