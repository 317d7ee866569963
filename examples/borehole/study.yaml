# Which of eight inputs decide the flow through a borehole, which can be fixed, and which is
# worth measuring before choosing whether to seal it? 80 runs in all.
seed: 1
inputs:
  rw: {uniform: [0.05, 0.15]}      # radius of the borehole, m
  r:  {uniform: [100, 50000]}      # radius of influence, m
  Tu: {uniform: [63070, 115600]}   # transmissivity of the upper aquifer, m²/yr
  Hu: {uniform: [990, 1110]}       # its head, m
  Tl: {uniform: [63.1, 116]}       # transmissivity of the lower aquifer, m²/yr
  Hl: {uniform: [700, 820]}        # its head, m
  L:  {uniform: [1120, 1680]}      # length of the borehole, m
  Kw: {uniform: [9855, 12045]}     # its hydraulic conductivity, m/yr
simulator:
  python: model.py:simulate
outputs:
  flow: {unit: m³/yr}
design: {size: 60}
tails: {}
validation: {size: 20}
uncertainty:
  thresholds: {flow: 150}
sensitivity:
  groups: {borehole: [rw, L, Kw], aquifers: [r, Tu, Hu, Tl, Hl]}
  loss: model.py:loss
