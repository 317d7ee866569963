"""The choices of the `emulator` section, for all outputs or for one."""

from pydantic import Field

from uqcore.emulators.gp.options import (
    FormName,
    KernelName,
    LengthScalesName,
    MeanName,
    Noise,
    PoolName,
    TransformName,
)
from uqcore.emulators.multi.fit import MOST_COMPONENTS, KindName
from uqcore.settings import Settings


class EmulatorOptions(Settings):
    """How to emulate an output. The runs decide each setting that is left at `auto`."""

    pool: PoolName = "full"
    """`full` averages over many processes, and `quick` over a few. `single` is the plain Student-t
    process, whose diagnostics are exact: there `auto` means a product Matérn 5/2 kernel, a constant
    mean, no transform, and length scales at their posterior mode."""
    kernel: KernelName = "auto"
    """How smooth the output is taken to be: `gaussian` is the smoothest, `matern32` the least."""
    form: FormName = "auto"
    """How the kernel combines the inputs. `anova` is a sum of main effects and interactions."""
    mean: MeanName | list[str] = "auto"
    """The trend in the inputs, or your own terms, such as `[load, "log(k) * load**2"]`. A constant
    term is always included."""
    length_scales: LengthScalesName = "auto"
    """Whether they are set at their posterior mode, or averaged over by Laplace's approximation or
    by MCMC."""
    transform: TransformName = "auto"
    """The scale on which the output is modelled. For an array, `log` and `sqrt` need
    `kind: independent`."""
    noise: Noise = "auto"
    """`true` if the runs are noisy, and the amount is then estimated; `false` to interpolate."""
    kind: KindName = "auto"
    """For an array, or numbers emulated jointly: `principal` components, `independent` cells, one
    `separable` process, independent `groups` of correlated cells, a `coregional` model, or the
    coordinates as an extra `index` input. `auto` chooses by cross-validation."""
    components: int | None = Field(default=None, ge=1, le=MOST_COMPONENTS)
    """How many components of an array to emulate. By default, cross-validation decides."""
