# How deep is the source of a contaminant? The aquifer's geology is unknown, so each run draws a
# new one, and there is no likelihood. SLGP-ABC learns the distribution of the misfit at every
# depth from 500 runs. observed.csv is one run of the solver itself, with the source at 3.6 m.
inputs:
  depth: {uniform: [0, 10], unit: m, description: depth of the source}

simulator:
  python: aquifer.py:simulate
  stochastic: true

outputs:
  concentration:
    unit: mg/L
    description: contaminant in a well. A screen is a depth at which it is sampled
    coords:
      screen: [1, 3, 5, 7, 9]
      day: {start: 4, stop: 40, step: 4}
    coord_units: {screen: m}

observations:
  file: observed.csv

abc:
  budget: 500
  method: slgp
  distance: aquifer.py:misfit
