"""The `scenarios` section: named settings of the controls."""

from collections.abc import Mapping

import numpy as np

from uqcore.errors import SettingError, suggest
from uqcore.inputs import Input, Value
from uqcore.space import Space


def read_scenarios(
    given: Mapping[str, Mapping[str, Value]], space: Space
) -> dict[str, dict[str, Value]]:
    """Return each scenario's settings, typed as their inputs are."""
    controls = {space.inputs[i].name: i for i in space.controls}
    scenarios: dict[str, dict[str, Value]] = {name: {} for name in given}
    for scenario, settings in given.items():
        for name, value in settings.items():
            key = f"scenarios.{scenario}.{name}"
            if name in space.names and name not in controls:
                raise SettingError(key, "a scenario sets only inputs that have `control: true`")
            if name not in controls:
                raise SettingError(key, f"there is no such control. {suggest(name, controls)}")
            column = controls[name]
            if space.correlation is not None and np.count_nonzero(space.correlation[column]) > 1:
                raise SettingError(key, "a control that is set cannot be correlated with others")
            scenarios[scenario][name] = _setting(key, space.inputs[column], value)
    return scenarios


def _setting(key: str, item: Input, value: Value) -> Value:
    if item.levels:
        if value not in item.levels:
            raise SettingError(key, f"no level '{value}'. {suggest(value, map(str, item.levels))}")
        return value
    low, high = item.distribution.support()
    slack = 1e-12 * abs(value) if isinstance(value, float) else 0  # an end may have been rounded
    if isinstance(value, str) or not low - slack <= value <= high + slack:
        raise SettingError(key, f"expected a number from {low:g} to {high:g}, not {value!r}")
    if item.typed(value) != value:
        raise SettingError(key, f"expected a whole number, not {value}")
    return item.typed(value)
