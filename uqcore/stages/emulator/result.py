"""What the `emulator` stage stores."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from uqcore.analysis.adaptive.candidates import needed_values
from uqcore.analysis.sensitivity.inert import inert_inputs
from uqcore.analysis.validation.diagnostics import varying_cells
from uqcore.analysis.validation.verdict import spread
from uqcore.arrays import Array, Seed
from uqcore.emulators.base import Emulator
from uqcore.emulators.multi.column import JointOutput
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.space import Space
from uqcore.stages.result import Group
from uqcore.stages.summary import listing


class Facts(TypedDict):
    """What one fit noticed. The last four are for outputs that are emulated together."""

    sd: float
    noise_sd: float
    inert: list[str]
    constant_cells: int
    missing_cells: int
    kind: NotRequired[str]
    components: NotRequired[int]
    candidates: NotRequired[dict[str, float]]
    residual_sd: NotRequired[float]


class Fitted(Group):
    """The root, beside `numbers`, which is read in parts: `emulators` says where each one is."""

    runs: int
    outputs: dict[str, Facts]
    unexplored: dict[str, str]
    emulators: dict[str, Any]


def describe(emulator: Emulator, x: Array, y: Array, names: Sequence[str], *, rng: Seed) -> Facts:
    """Return the facts of one fit, as attributes. An array's sds are root mean squares."""
    cells, form = y.reshape(len(y), -1), emulator.components()
    varying = varying_cells(y)
    missing, count = np.isnan(cells).all(0), max(1, varying.sum())
    noise = (form.basis**2).sum(0) @ [score.noise_variance for score in form.scores]
    inert = inert_inputs(emulator, x, rng=rng) if varying.any() else np.zeros(len(names), bool)
    facts: Facts = {
        "sd": spread(y),
        "noise_sd": float(np.sqrt(noise / count)),
        "inert": [name for name, flag in zip(names, inert, strict=True) if flag],
        "constant_cells": int((~varying & ~missing).sum()),
        "missing_cells": int(missing.sum()),
    }
    whole = emulator.whole if isinstance(emulator, JointOutput) else emulator
    if isinstance(whole, LinearEmulator):
        facts |= {"kind": whole.method, "components": len(whole.form.scores)}
        facts["candidates"] = dict(whole.candidates)
        facts["residual_sd"] = float(np.sqrt(np.vdot(form.residual, form.residual) / count))
    return facts


def unexplored(space: Space, x: Array) -> dict[str, str]:
    """Say, by input, what the runs `x` cannot show the effect of."""
    found = {}
    for item, column in zip(space.inputs, x.T, strict=True):
        missing = [v for v in needed_values(item) if item.levels and v not in column]
        if missing:
            levels = listing([str(item.typed(value)) for value in missing])
            found[item.name] = f"No successful run has {item.name} at {levels}"
        elif not np.ptp(column):
            found[item.name] = f"Every successful run has {item.name} at {item.typed(column[0])}"
    return found
