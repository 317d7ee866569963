"""When an emulator cannot be trusted."""

from collections.abc import Iterator

import xarray as xr

from uqcore.analysis.validation.verdict import Verdict
from uqcore.stages.averaging.extrapolation import Extrapolation, gap_advice
from uqcore.stages.budget import Purpose, demands
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.problem import Problem
from uqcore.stages.validation.examination import Scheme
from uqcore.stages.validation.result import Tested, assessment
from uqcore.wording import listing

UNTESTED = "There are too few runs to test the emulator, so it is suspect."
_KINDS = {Verdict.INVALID: Kind.INVALID_EMULATOR, Verdict.SUSPECT: Kind.SUSPECT_EMULATOR}


def validation_doubts(result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
    method = Tested.read(result).method
    if method is Scheme.NONE:
        yield Doubt(Kind.SUSPECT_EMULATOR, UNTESTED, _more_runs(problem))
    if method in (Scheme.NONE, Scheme.EXHAUSTIVE):
        return
    found = {name: assessment(result.children[name]) for name in problem.outputs}
    extrapolation = Extrapolation.read(result)
    for verdict, kind in _KINDS.items():
        names = [name for name, each in found.items() if each.verdict is verdict]
        if not names:
            continue
        if len(names) == 1:
            cause = f"The emulator of {names[0]} is {verdict}. {found[names[0]].cause}"
        elif len(causes := {found[name].cause for name in names}) == 1:
            cause = f"The emulators of {listing(names)} are {verdict}, each alike. {causes.pop()}"
        else:
            cause = f"The emulators of {listing(names)} are {verdict}: see their validation."
        remedy = gap_advice(extrapolation, problem) if extrapolation.gap else _more_runs(problem)
        yield Doubt(kind, cause, remedy)


def _more_runs(problem: Problem) -> str:
    if not problem.executable:
        return "Add runs to the table."
    if demands(problem, Purpose.REFINE):
        return "Make more runs: raise `refine.budget`, or lower `refine.target`."
    return "Make more runs: raise `design.size`, or add `refine: {}`."
