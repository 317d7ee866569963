# A steel cantilever, solved by CalculiX (Debian's calculix-ccx). Will either stock depth sag too
# far, and what is the lightest depth that does so once in ten thousand times?
seed: 1
only: [optimise, reliability, uncertainty]

inputs:
  depth: {uniform: [60, 120], control: true, unit: mm, description: depth of the section}
  load: {scipy: {gumbel_r: {loc: 2000, scale: 200}}, unit: N, description: force at the tip}
  modulus: {lognormal: {mean: 210000, sd: 10000}, unit: MPa, description: Young's modulus}
  width: {normal: {mean: 20, sd: 0.5}, unit: mm, description: width of the section}
  mesh:                 # with each cell's length, results are for a mesh of size 0
    fidelity:
      coarse: {cost: 1, size: 50}
      medium: {cost: 4, size: 25}
      fine: {cost: 16, size: 12.5}
scenarios: {stock 70: {depth: 70}, stock 80: {depth: 80}}

simulator:
  command: ccx bracket
  templates: {bracket.inp: bracket.inp.j2}
  timeout: 5m
outputs:
  sag:
    from: bracket.dat
    pattern: 'displacements.*\s+\d+\s+\S+\s+(\S+)'
    unit: mm
    description: deflection of the tip
  volume:
    from: bracket.dat
    pattern: 'total volume.*\s+(\S+)'
    unit: mm³
    description: volume of steel

design: {size: 10}
reliability:
  failure: {sag: {above: 8}}
optimise:
  minimise: volume
  subject_to: {sag: {below: 8, probability: 0.9999}}
  budget: 12
