"""Reading values as people and solvers write them: numbers, units, times and coordinates."""
