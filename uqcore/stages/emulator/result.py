"""What the `emulator` stage stores."""

from collections.abc import Collection, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from uqcore.analysis.adaptive.candidates import needed_values
from uqcore.analysis.sensitivity.inert import slight_effects
from uqcore.analysis.validation.diagnostics import varying_cells
from uqcore.analysis.validation.verdict import spread
from uqcore.arrays import Array, Seed
from uqcore.emulators.base import Emulator
from uqcore.emulators.multi.column import JointOutput
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.space import Space
from uqcore.stages.problem import Problem
from uqcore.stages.reading import query
from uqcore.stages.result import Group
from uqcore.wording import listing


class Facts(TypedDict):
    """What one fit noticed. The last four are for outputs that are emulated together."""

    sd: float
    noise_sd: float
    inert: list[str]
    inert_effects: NotRequired[list[float]]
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
    slight = slight_effects(emulator, x, rng=rng) if varying.any() else {}
    facts: Facts = {
        "sd": spread(y),
        "noise_sd": float(np.sqrt(noise / count)),
        "inert": [names[j] for j in slight],
        "inert_effects": list(slight.values()),
        "constant_cells": int((~varying & ~missing).sum()),
        "missing_cells": int(missing.sum()),
    }
    whole = emulator.whole if isinstance(emulator, JointOutput) else emulator
    if isinstance(whole, LinearEmulator):
        facts |= {"kind": whole.method, "components": len(whole.form.scores)}
        facts["candidates"] = dict(whole.candidates)
        facts["residual_sd"] = float(np.sqrt(np.vdot(form.residual, form.residual) / count))
    return facts


@query()
def finest_errors(problem: Problem) -> dict[str, float]:
    """Return the least sd of each output's observations. More of the same then refit nothing."""
    rows = problem.observations.items()
    return {name: float(np.nan_to_num(each.sd).min(initial=np.inf)) for name, each in rows}


def shown_inert(facts: Facts, finest: float, confounded: Collection[str]) -> Facts:
    """Keep as inert only the inputs that the runs vary freely, and that no observation could feel.

    An effect of a quarter of an observation's error adds 3% to it. An unknown error may be tiny.
    """
    limit = finest / 4
    effects = zip(facts["inert"], facts.get("inert_effects", ()), strict=False)
    kept = {name: most for name, most in effects if most < limit and name not in confounded}
    return facts | {"inert": list(kept), "inert_effects": list(kept.values())}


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
