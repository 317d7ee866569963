"""Tables as people save them, and a simulator that is a table of runs."""
