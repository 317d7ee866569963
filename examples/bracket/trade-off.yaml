# The same cantilever under its design load. What does each kilogram buy in stiffness? A section
# more than six times as deep as it is wide would twist aside.
seed: 1
only: [optimise]

inputs:
  depth: {uniform: [60, 120], unit: mm, description: depth of the section}
  width: {uniform: [10, 30], unit: mm, description: width of the section}
  load: {fixed: 2000, unit: N}
  modulus: {fixed: 210000, unit: MPa}
  mesh: {fixed: fine, description: "fineness of the mesh, whose own error is not allowed for"}
constraints: [depth <= 6 * width]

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
  mass: {formula: 7.85e-6 * volume, unit: kg, description: mass of the cantilever}

optimise:
  minimise: [mass, sag]
  subject_to: {sag: {below: 8}}
