"""The study file's way to choose one number that describes a random output."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

from uqcore.emulators.slgp.distributions import Statistic
from uqcore.settings import Settings
from uqcore.wording import exact


class Quantile(Settings):
    """A quantile of the output, such as `{quantile: 0.95}`."""

    quantile: float = Field(gt=0, lt=1)
    """The probability that a run gives at most this value."""


class Above(Settings):
    """The probability that the output exceeds a threshold, such as `{above: 30}`."""

    above: float
    """The threshold."""


class Below(Settings):
    """The probability that the output is at most a threshold, such as `{below: -15}`."""

    below: float
    """The threshold."""


def _kind(value: object) -> str:
    """Tell the forms apart by their key, so that a mistake is explained for the right one."""
    if isinstance(value, Settings):
        return type(value).__name__
    keys = [key for key in ("above", "below") if isinstance(value, dict) and key in value]
    return keys[0].title() if keys else "Quantile" if isinstance(value, dict) else "Name"


Functional = Annotated[
    Annotated[Literal["mean", "median", "variance", "sd"], Tag("Name")]
    | Annotated[Quantile, Tag("Quantile")]
    | Annotated[Above, Tag("Above")]
    | Annotated[Below, Tag("Below")],
    Discriminator(_kind),
]
"""A setting: `mean`, `median`, `variance`, `sd`, `{quantile: p}`, `{above: y}` or `{below: y}`."""


def statistic(functional: Functional) -> Statistic:
    """Return what `DensityEmulator.draws` takes."""
    match functional:
        case Quantile(quantile=level):
            return Statistic("quantile", level)
        case Above(above=threshold):
            return Statistic("above", threshold)
        case Below(below=threshold):
            return Statistic("below", threshold)
        case _:
            return Statistic(functional)


def describe(functional: Functional, output: str) -> str:
    """Name it for a sentence, as in `95% quantile of depth`."""
    match functional:
        case Quantile(quantile=level):
            return f"{exact(100 * level)}% quantile of {output}"
        case Above(above=threshold):
            return f"probability that {output} exceeds {exact(threshold)}"
        case Below(below=threshold):
            return f"probability that {output} is at most {exact(threshold)}"
        case _:
            return f"{functional} of {output}"


def label(functional: Functional) -> str:
    """Name it for a column, as in `quantile_0.95`."""
    which = statistic(functional)
    return which.name if isinstance(functional, str) else f"{which.name}_{which.at:g}"
