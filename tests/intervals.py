"""Whether intervals hold the truth 95% of the time: neither less nor more."""

import numpy as np
from scipy import stats

FALSE_ALARMS = 1e-3
WRONG_WIDTHS = (0.5, 2)


def is_calibrated(value, low, high, truth, *, width=1):
    """Test independent experiments, along the first axis, with their intervals scaled by `width`.

    Right intervals fail at the rate `FALSE_ALARMS`, over all the columns together. With 200
    experiments, the share that hold the truth must be from about 89% to 99%.
    """
    held = (value + width * (low - value) <= truth) & (truth <= value + width * (high - value))
    least, most = stats.binom.interval(1 - FALSE_ALARMS / held[0].size, len(held), 0.95)
    return bool(np.all((least <= held.sum(0)) & (held.sum(0) <= most)))


def assert_calibrated(value, low, high, truth):
    """The intervals pass, and would not at half or twice their width."""
    assert is_calibrated(value, low, high, truth)
    assert not any(is_calibrated(value, low, high, truth, width=w) for w in WRONG_WIDTHS)
