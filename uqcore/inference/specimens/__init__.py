"""Calibration where each specimen has its own value of some inputs, drawn from a population.

The emulator keeps the simulator's inputs, and is evaluated once for each specimen. A linear model
of each specimen's readings makes the posterior normal given a few unknowns. Markov chains move
in the coordinates in which that normal distribution is standard, and are corrected by the
emulator itself (Parno and Marzouk, 2018). So a step costs time linear in the specimens.
"""
