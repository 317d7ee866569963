# Currin's function is steep at small x1, which a first design of 20 runs does not resolve.
# `refine` finds that edge and puts its runs there.
seed: 1
inputs:
  x1: {uniform: [0, 1], description: first argument of the function}
  x2: {uniform: [0, 1], description: second argument of the function}
simulator:
  python: model.py:simulate
outputs:
  y: {description: "Currin's test function, which has no unit"}
design: {size: 20}
validation: {size: 10}
refine: {target: 0.003, batch: 5, budget: 40}
