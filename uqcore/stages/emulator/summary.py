"""What was fitted, and what the fits noticed about the runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.candidates import needed_values
from uqcore.analysis.sensitivity.inert import inert_inputs
from uqcore.analysis.validation.diagnostics import varying_cells
from uqcore.analysis.validation.verdict import spread
from uqcore.arrays import Array, Seed
from uqcore.emulators.base import Emulator
from uqcore.emulators.multi.column import JointOutput
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.space import Space
from uqcore.stages.base import Problem
from uqcore.stages.summary import Summary, Table, counted, listing, number

_KINDS = {
    "principal": "principal components",
    "independent": "independent cells",
    "separable": "a separable process",
    "groups": "independent groups of cells",
    "coregional": "a linear model of coregionalisation",
    "index": "a process with its coordinates as inputs",
    "constant": "a constant",
}
_NOTICEABLE = 1e-3  # noise below this share of the spread is not worth a sentence
_MOST_DESCRIBED = 5


def describe(
    emulator: Emulator, x: Array, y: Array, names: Sequence[str], *, rng: Seed
) -> dict[str, Any]:
    """Return the facts of one fit, as attributes. An array's sds are root mean squares."""
    cells, form = y.reshape(len(y), -1), emulator.components()
    varying = varying_cells(y)
    missing, count = np.isnan(cells).all(0), max(1, varying.sum())
    noise = (form.basis**2).sum(0) @ [score.noise_variance for score in form.scores]
    inert = inert_inputs(emulator, x, rng=rng) if varying.any() else np.zeros(len(names), bool)
    facts: dict[str, Any] = {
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


def summarise_emulators(result: xr.DataTree, problem: Problem) -> Summary:
    gaps = result.attrs["unexplored"]
    facts = {name: result.attrs["outputs"][name] for name in problem.outputs}
    facts = {n: f | {"inert": [i for i in f["inert"] if i not in gaps]} for n, f in facts.items()}
    varying = {name: found for name, found in facts.items() if found["sd"]}
    findings, warnings = [], []
    if varying:
        subject = "The emulator of {} was" if len(varying) == 1 else "The emulators of {} were"
        findings.append(
            f"{subject.format(listing([*varying]))} fitted to {result.attrs['runs']} runs."
        )
    if constant := [name for name in facts if name not in varying]:
        verb = "is" if len(constant) == 1 else "are"
        warnings.append(f"{listing(constant)} {verb} constant: no input had an effect in any run.")
    arrays = [name for name in varying if problem.outputs[name].dims]
    findings += [_array(name, varying[name]) for name in arrays[:_MOST_DESCRIBED]]
    if joint := [name for name in varying if "kind" in varying[name] and name not in arrays]:
        kind = _KINDS[varying[joint[0]]["kind"]].replace("cells", "outputs")
        findings.append(f"{listing(joint)} are emulated jointly, by {kind}.")
    findings += _inert(varying, problem)
    (findings if problem.stochastic else warnings).extend(_noise(varying))
    header = ("Output", "Emulator", "Spread (sd)", "Noise (sd)", "Inert inputs")
    rows = [_row(name, found) for name, found in facts.items()]
    doubts = [f"{gap}, so the results leave out what that input may do." for gap in gaps.values()]
    return Summary(findings, warnings, doubts, tables=[Table("Emulators", header, rows)])


def _array(name: str, found: dict[str, Any]) -> str:
    text = f"{name} is emulated by {_KINDS[found['kind']]}"
    if found["kind"] == "principal":
        text = f"{name} is emulated by {counted(found['components'], 'principal component')}"
    if others := [_KINDS[kind] for kind in found["candidates"] if kind != found["kind"]]:
        text += f", which cross-validation preferred to {listing(others)}"
    text += "."
    if (share := found["residual_sd"] / found["sd"]) > 1e-6:
        text += (
            f" What the components leave out, {100 * share:.2g}% of its spread, is added to "
            "its uncertainty."
        )
    counts = ((found["constant_cells"], "constant"), (found["missing_cells"], "always missing"))
    if odd := [f"{n:,} {'is' if n == 1 else 'are'} {what}" for n, what in counts if n]:
        text += f" Of its cells, {listing(odd)}."
    return text


def _inert(varying: dict[str, Any], problem: Problem) -> list[str]:
    inert = [i for i in problem.space.names if all(i in f["inert"] for f in varying.values())]
    if not (inert and varying):
        return []
    verb = "is" if len(inert) == 1 else "are"
    what = next(iter(varying)) if len(varying) == 1 else "any output"
    return [f"{listing(inert)} {verb} inert: the runs show no effect on {what}."]


def _noise(varying: dict[str, Any]) -> list[str]:
    noisy = {n: f for n, f in varying.items() if f["noise_sd"] > _NOTICEABLE * f["sd"]}
    if len(noisy) > _MOST_DESCRIBED:
        return [f"The runs of {listing([*noisy])} show noise, which the emulators smooth."]
    return [
        f"The runs of {name} show noise, or detail too fine for them, with an sd of about "
        f"{found['noise_sd']:.2g} ({number(round(100 * found['noise_sd'] / found['sd'], 1))}% of "
        "its spread). The emulator smooths it, and its intervals include it."
        for name, found in noisy.items()
    ]


def _row(name: str, found: dict[str, Any]) -> list[str]:
    kind = _KINDS[found["kind"]] if "kind" in found else "a Gaussian process"
    if found.get("components", 0) > 1:
        kind += f", {found['components']} scores"
    noise = f"{found['noise_sd']:.2g}" if found["noise_sd"] else "none"
    inert = listing(found["inert"]) or "none"
    return [name, kind if found["sd"] else "a constant", number(found["sd"]), noise, inert]
