"""A drug's concentration in the blood after one oral dose: one compartment, first-order rates."""

import numpy as np
from scipy.special import exprel

HOURS = np.arange(0, 25.1, 0.25)


def simulate(dose, absorption, clearance, volume):
    # c = dose ka / V (exp(-k t) - exp(-ka t)) / (ka - k), written so that ka may equal k.
    k = clearance / volume
    shape = HOURS * np.exp(-k * HOURS) * exprel(-(absorption - k) * HOURS)
    conc = dose * absorption / volume * shape
    return {"conc": conc, "peak": conc.max()}
