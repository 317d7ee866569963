"""The choices that a scalar fit offers. `fit_emulator` explains them."""

from typing import Literal

from uqcore.emulators.kernel_names import ProcessKernel

PoolName = Literal["full", "quick", "single"]
KernelName = Literal["auto", ProcessKernel]
FormName = Literal["auto", "product", "radial", "anova"]
MeanName = Literal["auto", "constant", "linear", "quadratic"]
LengthScalesName = Literal["auto", "mode", "laplace", "mcmc"]
TransformName = Literal["auto", "none", "log", "sqrt"]
Noise = Literal["auto"] | bool

MOST_RUNS = 10_000  # each member holds an n by n matrix, which is then 800 MB
MOST_INPUTS = 200  # a search solves for up to five parameters of each, at a cubic cost
MOST_COORDINATES = 400  # a categorical input counts once for each level
