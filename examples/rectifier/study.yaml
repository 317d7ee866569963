# The ripple of a 50 Hz bridge rectifier under component tolerances, simulated by ngspice
# (`apt install ngspice`). It shows a template, outputs from patterns and from a file, and
# valid ranges: for a negative capacitance, ngspice aborts or prints nonsense, yet exits with 0.
seed: 1
inputs:
  amplitude:  {uniform: [15.3, 18.7], unit: V, description: peak voltage of the supply}
  cap:        {uniform: [1.76e-3, 2.64e-3], unit: F, description: smoothing capacitor of 2200 µF}
  load:       {normal: {mean: 100, sd: 2}, unit: ohm, description: resistance of the load}
  esr:        {lognormal: {mean: 0.05, sd: 0.015}, unit: ohm, description: capacitor's series resistance}
  saturation: {loguniform: [3e-9, 3e-8], unit: A, description: diodes' saturation current}

simulator:
  command: ngspice -b circuit.cir
  templates: {circuit.cir: circuit.cir.j2}
  timeout: 1m

outputs:
  ripple:
    from: stdout
    pattern: '^ripple\s*=\s*(\S+)'
    unit: V
    valid: [0.01, 5]
    description: swing of the voltage across the load
  mean_voltage:
    from: stdout
    pattern: '^mean_voltage\s*=\s*(\S+)'
    unit: V
    valid: [5, 20]
    description: mean voltage across the load
  voltage:      # ngspice chooses its own time steps, which are interpolated onto this grid
    description: voltage across the load. Time is in seconds
    from: waveform.dat
    key: 2
    coord_keys: {time: 1}
    coords: {time: {start: 0.18, stop: 0.19, step: 0.0002}}
    coord_units: {time: s}
    unit: V
