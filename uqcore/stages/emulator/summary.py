"""What was fitted, and what the fits noticed about the runs."""

from math import inf

import xarray as xr

from uqcore.stages.emulator.result import Facts, Fitted, finest_errors, shown_inert
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Summary, Table
from uqcore.wording import counted, listing, percent, rough

_KINDS = {
    "principal": "principal components",
    "independent": "separate emulators of the cells",
    "separable": "a separable process",
    "groups": "independent groups of cells",
    "coregional": "a linear model of coregionalisation",
    "index": "a process with its coordinates as inputs",
    "constant": "a constant",
}
_NOTICEABLE = 1e-3  # noise or a remainder below this share of the spread is not worth a sentence
_MOST_DESCRIBED = 5


def summarise_emulators(result: xr.DataTree, problem: Problem) -> Summary:
    fitted = Fitted.read(result)
    gaps = fitted.unexplored
    facts = {name: fitted.outputs[name] for name in problem.outputs}
    facts = {n: shown_inert(f, finest_errors(problem).get(n, inf), gaps) for n, f in facts.items()}
    varying = {name: found for name, found in facts.items() if found["sd"]}
    findings, warnings = [], []
    if varying:
        subject = "The emulator of {} was" if len(varying) == 1 else "The emulators of {} were"
        runs = f"{fitted.runs} runs"
        if fidelity := problem.space.fidelity:
            runs += f" at the level {fidelity.levels[-1]}, and to those at the cheaper levels"
        findings.append(f"{subject.format(listing([*varying]))} fitted to {runs}.")
    if constant := [name for name in facts if name not in varying]:
        verb = "is" if len(constant) == 1 else "are"
        warnings.append(
            f"{listing(constant)} {verb} constant: no input had an effect beyond rounding."
        )
    arrays = [name for name in varying if problem.outputs[name].dims]
    findings += [_array(name, varying[name]) for name in arrays[:_MOST_DESCRIBED]]
    if joint := [name for name in varying if "kind" in varying[name] and name not in arrays]:
        kind = _KINDS[varying[joint[0]]["kind"]].replace("cells", "outputs")
        findings.append(f"{listing(joint)} are emulated jointly, by {kind}.")
    findings += _inert(varying, problem)
    (findings if problem.stochastic else warnings).extend(_noise(varying))
    header = "Output", "Emulator", "Noise (sd)"
    rows = [_row(name, found) for name, found in facts.items()]
    units = [problem.outputs[name].unit for name in facts]
    return Summary(findings, warnings, tables=[Table("Emulators", header, rows, units)])


def _array(name: str, found: Facts) -> str:
    text = f"{name} is emulated by {_KINDS[found['kind']]}"
    if found["kind"] == "principal":
        text = f"{name} is emulated by {counted(found['components'], 'principal component')}"
    if others := [_KINDS[kind] for kind in found["candidates"] if kind != found["kind"]]:
        text += f", which did better in a cross-validation than {listing(others)}"
    text += "."
    if (share := found["residual_sd"] / found["sd"]) > _NOTICEABLE:
        text += (
            f" What the components leave out, {percent(share)} of its spread, is added to its "
            "uncertainty."
        )
    counts = ((found["constant_cells"], "constant"), (found["missing_cells"], "always missing"))
    if odd := [f"{n:,} {'is' if n == 1 else 'are'} {what}" for n, what in counts if n]:
        text += f" Of its cells, {listing(odd)}."
    return text


def _inert(varying: dict[str, Facts], problem: Problem) -> list[str]:
    inert = [i for i in problem.space.names if all(i in f["inert"] for f in varying.values())]
    if not (inert and varying):
        return []
    verb = "has" if len(inert) == 1 else "have"
    what = next(iter(varying)) if len(varying) == 1 else "any output"
    return [f"{listing(inert)} {verb} next to no effect on {what}: under 1% of its spread."]


def _noise(varying: dict[str, Facts]) -> list[str]:
    noisy = {n: f for n, f in varying.items() if f["noise_sd"] > _NOTICEABLE * f["sd"]}
    if len(noisy) > _MOST_DESCRIBED:
        return [f"The runs of {listing([*noisy])} show noise, which the emulators smooth."]
    return [
        f"The runs of {name} show noise, or detail too fine for them, with an sd of about "
        f"{rough(found['noise_sd'])} ({percent(found['noise_sd'] / found['sd'])} of its spread). "
        "The emulator smooths it, and its intervals include it."
        for name, found in noisy.items()
    ]


def _row(name: str, found: Facts) -> list[str]:
    kind = _KINDS[found["kind"]] if "kind" in found else "a Gaussian process"
    if found.get("components", 0) > 1:
        kind += f" ({found['components']})"
    noise = rough(found["noise_sd"]) if found["noise_sd"] else "none"
    return [name, kind if found["sd"] else "a constant", noise]
