"""The names of the correlation functions, and which of them each kind of model offers.

`exponential` and `matern12` are one function, exp(-h). A study file may use either name.
"""

from typing import Literal, get_args

ProcessKernel = Literal["gaussian", "power_exponential", "matern32", "matern52"]
DensityKernel = Literal["gaussian", "matern52", "matern32", "matern12"]
DiscrepancyKernel = Literal["matern52", "gaussian", "exponential"]

SMOOTHNESS = {"exponential": 0.5, "matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
"""The order ν of each Matérn kernel, whose spectrum is Student's t with 2ν degrees of freedom."""


def spelt(name: object, offered: object) -> object:
    """Return a kernel's name as one of the Literals above spells it."""
    if isinstance(name, str) and name in SMOOTHNESS:
        same = (each for each in get_args(offered) if SMOOTHNESS.get(each) == SMOOTHNESS[name])
        return next(same, name)
    return name
