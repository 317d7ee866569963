# The smallest use of `refine`: 5 + x + cos(x) from four runs, with one run added at a time until
# the emulator's error is 0.1% of the output's standard deviation.
seed: 1
inputs:
  x: {uniform: [-5, 5], unit: rad, description: argument of the function}
simulator:
  python: model.py:simulate
outputs:
  y: {description: the value of 5 + x + cos(x)}
design: {size: 4}
validation: {size: 5}
refine: {target: 0.001, batch: 1}
