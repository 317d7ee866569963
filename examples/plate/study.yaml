# A two-dimensional field: the temperature of a plate that a chip heats, on 48 by 32 cells.
# The cells of the bolt hole are missing in every run, and stay blank in the report's maps.
seed: 1

inputs:
  conductivity: {uniform: [60, 200], unit: W/m/K, description: thermal conductivity of the plate}
  convection: {loguniform: [5, 40], unit: W/m²/K, description: heat transfer to the air}
  contact: {loguniform: [500, 10000], unit: W/m²/K, description: heat transfer to the heat sink}
  power: {normal: {mean: 15, sd: 1}, unit: W, description: heat from the chip}
  chip_y: {uniform: [20, 60], unit: mm, description: position of the chip}

simulator:
  python: plate.py:simulate

outputs:
  temperature:
    unit: °C
    description: the plate's temperature, which has no value in its bolt hole
    coords:
      x: {start: 1.25, stop: 118.75, step: 2.5}
      y: {start: 1.25, stop: 78.75, step: 2.5}
    coord_units: {x: mm, y: mm}
  hottest: {unit: °C, description: highest temperature of the plate}
