# Which of eight inputs decide the flow through a borehole, which can be fixed, and which is
# worth measuring before choosing whether to seal it? 80 runs in all.
seed: 1
inputs:
  rw: {uniform: [0.05, 0.15], unit: m, description: radius of the borehole}
  r:  {uniform: [100, 50000], unit: m, description: radius of influence}
  Tu: {uniform: [63070, 115600], unit: m²/yr, description: transmissivity of the upper aquifer}
  Hu: {uniform: [990, 1110], unit: m, description: head of the upper aquifer}
  Tl: {uniform: [63.1, 116], unit: m²/yr, description: transmissivity of the lower aquifer}
  Hl: {uniform: [700, 820], unit: m, description: head of the lower aquifer}
  L:  {uniform: [1120, 1680], unit: m, description: length of the borehole}
  Kw: {uniform: [9855, 12045], unit: m/yr, description: conductivity of the borehole}
simulator:
  python: model.py:simulate
outputs:
  flow: {unit: m³/yr, description: flow of water through the borehole}
design: {size: 60}
tails: {}
validation: {size: 20}
uncertainty:
  thresholds: {flow: 150}
sensitivity:
  groups: {borehole: [rw, L, Kw], aquifers: [r, Tu, Hu, Tl, Hl]}
  loss: model.py:loss
  loss_unit: k€
