# Twelve people each took one dose of theophylline. Each has rates of their own. What peak would a
# thirteenth reach on 6 mg/kg, and how likely is it to pass 15 mg/L?
inputs:
  dose: {uniform: [3, 6], control: true, unit: mg/kg, description: dose by mouth}
  absorption:
    lognormal: {mu: 0.4, sigma: 0.8}
    per: subject
    unit: 1/h
    description: rate of uptake from the gut
  clearance:
    lognormal: {mu: -3.2, sigma: 0.4}
    per: subject
    unit: L/h/kg
    description: blood that is cleared of the drug
  volume:
    lognormal: {mu: -0.75, sigma: 0.25}
    per: subject
    unit: L/kg
    description: volume that the drug spreads through
simulator: {python: model.py:simulate}
outputs:
  conc:
    unit: mg/L
    coords: {time: {start: 0, stop: 25, step: 0.25}}
    coord_units: {time: h}
    description: concentration in the blood, at a time after the dose
  peak: {unit: mg/L, description: highest concentration in the blood}
observations: {file: theophylline.csv}
scenarios:
  high_dose: {dose: 6}
uncertainty: {thresholds: {peak: 15}}
sensitivity: false
