"""A simulator that is a Python function, and the code that it depends on."""
