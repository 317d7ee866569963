# A starter study: how far does a cantilever beam bend?
#
#   uqflow check study.yaml    checks this file and prints the plan
#   uqflow run study.yaml      runs it, and writes study.uq/report.html

seed: 1

# What is uncertain. Other kinds: loguniform, integer, categorical.
inputs:
  load:    {normal: {mean: 1000, sd: 100}}          # N
  length:  {uniform: [1.9, 2.1]}                    # m
  modulus: {lognormal: {mean: 2.1e11, sd: 1e10}}    # Pa
  inertia: {fixed: 8e-6}                            # m^4

# What makes a run. For an executable, use instead:
#   command: ./solver case.in
#   templates: {case.in: case.in.j2}    # with {{ load }} where the value goes
#   files: [solver]
# For runs that exist already:
#   table: runs.csv
simulator:
  python: model.py:simulate
  timeout: 10m

# What it returns. A series is `{coords: {time: {start: 0, stop: 10, step: 0.5}}}`.
outputs:
  deflection: {unit: mm}

# The rest is optional. A study takes about 13 runs per input, and more if rare inputs surprise it.
# budget: 60

# With measurements, the inputs are calibrated too:
# observations: {file: measured.csv, sd: {deflection: 0.05}}
