"""What a study with specimens may not have."""

import numpy as np

from uqcore.errors import SettingError
from uqcore.inference.observations.rows import numbered
from uqcore.stages.observing.observed import prior_of
from uqcore.stages.problem import Problem

_MOST_SPECIMENS, _MOST_OWN_INPUTS = 5000, 10
_MOST_READINGS, _MOST_EACH = 100_000, 500  # of an output; a specimen's cost their square


def check_specimens(problem: Problem) -> None:
    prior, per = prior_of(problem), problem.space.per
    is_own = np.array([bool(item.per) for item in prior.inputs])
    key = f"inputs.{prior.names[is_own.argmax()]}.per"
    for item in (item for item in prior.inputs if item.levels):
        raise SettingError(key, f"with specimens, the categorical '{item.name}' cannot be learnt.")
    if is_own.sum() > _MOST_OWN_INPUTS:
        raise SettingError(key, f"at most {_MOST_OWN_INPUTS} inputs can differ by specimen.")
    if prior.correlation is not None and prior.correlation[np.ix_(is_own, ~is_own)].any():
        raise SettingError("correlations", "an input with `per` cannot be tied to one without.")
    names = {name for rows in problem.observations.values() for name in rows.specimen}
    if len(names) > _MOST_SPECIMENS:
        reason = f"'{per}' names {len(names):,} specimens, and the limit is {_MOST_SPECIMENS:,}."
        raise SettingError(key, reason)
    for name, rows in problem.observations.items():
        if len(rows) > _MOST_READINGS or np.bincount(numbered(rows.specimen)[1]).max() > _MOST_EACH:
            raise SettingError(
                key,
                f"{name} may have {_MOST_EACH} readings of one specimen, and {_MOST_READINGS:,} in "
                "all. Average or thin them.",
            )
        if 0 < np.isnan(rows.sd).sum() < len(rows):
            reason = f"with specimens, give it for all the observations of {name}, or for none."
            raise SettingError("observations.sd", reason)
