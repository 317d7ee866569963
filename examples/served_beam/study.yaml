# A model behind UM-Bridge: the deflection of a cantilever along its length.
# Needs `pip install 'uqflow[umbridge]'`. First start `python server.py` in another terminal.
seed: 1

inputs:                                       # in the order of the model's vector
  load: {normal: {mean: 2, sd: 0.2}, unit: kN, description: force at the tip}
  stiffness: {uniform: [800, 1200], unit: kN m², description: bending stiffness}

simulator:
  umbridge: {url: 'http://127.0.0.1:4242', model: forward}
  files: [server.py]
  timeout: 1m

outputs:
  deflection:
    unit: mm
    coords: {x: [0.5, 1, 1.5, 2]}
    coord_units: {x: m}
    description: deflection at a distance x from the wall
