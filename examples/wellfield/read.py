"""Reads MODFLOW's table of heads: one steady row, six of the pumping test, then the new well."""

import numpy as np


def heads(folder):
    table = np.loadtxt(folder / "heads.out", delimiter=",", skiprows=1)
    wells, wetland = table[:7, 1:-1], table[:, -1]
    return {"head": wells.T, "drawdown": wetland[0] - wetland[-1]}
