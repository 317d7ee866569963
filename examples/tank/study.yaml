# A Functional Mock-up Unit: a tank that fills from a pipe and drains through an orifice.
# Needs `pip install 'uqflow[fmu]'`. This FMU comes as source, so first run `sh build.sh`.
seed: 1

inputs:                                       # parameters of the model, by name
  inflow: {uniform: [0.015, 0.025], unit: m³/s, description: flow from the pipe}
  orifice: {normal: {mean: 0.005, sd: 0.0002}, unit: m², description: area of the drain}

simulator:
  fmu: tank.fmu
  timeout: 1m

outputs:
  level:
    unit: m
    coords: {time: {start: 20, stop: 400, step: 20}}
    coord_units: {time: s}
    description: level of the water
  highest: {key: level, reduce: max, unit: cm, description: highest level of the water}
