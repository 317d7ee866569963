"""The values that an output cannot pass: those that the user gave, and those that the runs show."""

import numpy as np
from numpy.typing import ArrayLike

from uqcore.arrays import Array, Mask
from uqcore.errors import InputError

Limits = tuple[float, float]
UNLIMITED: Limits = (-np.inf, np.inf)

# An output spans decades if its runs do, and a quarter of them are small beside the largest. An
# output that is about to change sign has only its last run or two so near to zero.
_DECADES = 100  # the largest run over the least
_SMALL, _SMALL_RUNS = 30, 0.25  # small is the largest run over 30, and this share must be
_BELOW_LEAST = 1e-3  # such an output is kept above this share of its least run, and so above 0


def valid_range(valid: ArrayLike | None, y: Array) -> Array:
    """Return the user's low and high, for `(n,)` runs or for each column of `(n, k)`."""
    try:
        low, high = np.asarray(UNLIMITED if valid is None else valid, dtype=float)
        ends = np.array([np.broadcast_to(end, y.shape[1:]) for end in (low, high)])
    except (TypeError, ValueError):
        raise InputError(f"Expected valid to be a pair, low and high, not {valid!r}.") from None
    if np.isnan(ends).any() or (y < low).any() or (y > high).any():
        raise InputError(f"Expected every output to be within valid, which is {valid!r}.")
    return ends


def signed_limits(y: Array, valid: Array) -> tuple[Array, Array]:
    """Narrow `valid`, for each column of `y`, so that one that spans decades keeps its sign."""
    return np.fmax(valid[0], _positive(y)), np.fmin(valid[1], -_positive(-y))


def _positive(y: Array) -> Array:
    least, most = y.min(0), y.max(0)
    crowded = (y < most / _SMALL).mean(0) >= _SMALL_RUNS
    return np.where(
        (least >= 0) & (least < most / _DECADES) & crowded, _BELOW_LEAST * least, -np.inf
    )


def fewest_tied(runs: int) -> float:
    """Return how many runs at one end make it a floor or a ceiling: 3, and 2% of all.

    That is a convention. Fewer would take the ties of a rounded output for a limit.
    """
    return max(3, runs / 50)


def tied(y: Array, value: Array) -> Mask:
    """Flag the columns of `y` that vary, but are at `value` in enough runs."""
    count = (y == value).sum(0)
    return (count >= fewest_tied(len(y))) & (count < len(y))


def cell_limits(y: Array, valid: Array) -> Array:
    """Return the `(2, k)` limits of the cells of `(n, k)` runs, with their floors and ceilings."""
    (low, high), least, most = signed_limits(y, valid), y.min(0), y.max(0)
    return np.array([np.where(tied(y, least), least, low), np.where(tied(y, most), most, high)])
