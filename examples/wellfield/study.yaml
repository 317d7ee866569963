# An aquifer in MODFLOW 6 (conda-forge's modflow6). Heads from a pumping test calibrate its
# conductivity, and the posterior says how far a new well would draw down the wetland.
# Five sites are open for another monitoring well, to be read in a repeat of the test.
seed: 1
budget: 400

inputs:
  k:
    lognormal: {mu: 2.3, sigma: 0.6}
    at: zones.csv
    correlation: {exponential: 1000}
    unit: m/d
    description: hydraulic conductivity of each zone
  storage: {lognormal: {mean: 1e-3, sd: 4e-4}, unit: 1/m, description: specific storage}
  rate: {uniform: [1500, 2500], control: true, unit: m³/d, description: pumping rate}
scenarios: {low: {rate: 1500}, high: {rate: 2500}}

simulator:
  command: mf6
  files: [mfsim.nam, model]
  templates: {flow.npf: flow.npf.j2, flow.sto: flow.sto.j2, flow.wel: flow.wel.j2}
  parser: read.py:heads
outputs:
  head:
    coords:
      well: [MW-1, MW-2, MW-3, MW-4, MW-5, MW-6, MW-7, MW-8,
             NEW-north, NEW-east, NEW-middle, NEW-south, NEW-west]
      date: {start: 2021-01-01, stop: 2021-04-01, step: 15d}
    unit: m
    description: water level in each well
  drawdown: {unit: m, description: fall of the head at the wetland}

observations: {file: heads.csv, sd: {head: 0.05}, at: {rate: 1500}}
calibration: {discrepancy: none}
uncertainty: {outputs: [drawdown], thresholds: {drawdown: 2}}
next_experiment: {candidates: sites.csv, target: drawdown, at: {rate: 2500}, choose: 2}
