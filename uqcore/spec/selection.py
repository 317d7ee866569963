"""Which stages a study runs."""

from dataclasses import replace

from uqcore.errors import SettingError, suggest
from uqcore.spec.schema import StudyFile, stage_kinds
from uqcore.stages.base import Stage
from uqcore.stages.problem import Problem, Trait

_OVER_THE_PRIOR = ("design", "validation", "emulator", "sensitivity")


def with_stages(problem: Problem, settings: StudyFile) -> Problem:
    """Add the stages that are named and the default ones, or those of `only`, and their needs."""
    kinds = stage_kinds()
    off = {name for name in kinds if getattr(settings, name) is False}
    named = {name: section for name in kinds if (section := getattr(settings, name))}
    if settings.only is None:
        asked = list(named)
        given = replace(problem, stages=named)
        wanted = {name for name in kinds.keys() - off if kinds[name].by_default(given)} | {*asked}
        if _with(problem, named, wanted).having(Trait.BY_RUNS_ALONE):
            wanted = {name for name in wanted if name in asked or name not in _OVER_THE_PRIOR}
    else:
        _check_only(settings.only, off)
        asked = settings.only
        wanted = {*asked, *_posteriors_used(problem, named, asked, off)}
    problem = _with_needs(problem, named, wanted, asked, off)
    if settings.only is not None:
        problem = _with_support(problem, named, off)
    if any(stage.reads_a_sample(problem) for stage in problem.stages.values()):
        wanted = {*problem.stages, *{"design"} - off} if problem.executable else {*problem.stages}
        problem = _with(problem, {**named, **problem.stages}, wanted)
    joining = {name for name in kinds.keys() - off if kinds[name].supports(problem)}
    problem = _with(problem, {**named, **problem.stages}, {*problem.stages, *joining})
    if not problem.stages:
        raise SettingError(
            "simulator",
            "this study has nothing to do. A stochastic one runs only the stages "
            "that it names, such as `density: {}`, `abc: {budget: 1000}` or `design: {size: 100}`",
        )
    left_out = {name: stage for name, stage in named.items() if name not in problem.stages}
    problem = replace(
        problem, unrun={n: s for n, s in left_out.items() if Trait.EMULATES in s.traits}
    )
    return _in_order(problem, {n: s.settled(problem) for n, s in problem.stages.items()})


def _in_order(problem: Problem, stages: dict[str, Stage]) -> Problem:
    """Keep the stages' order, but put each after those that it needs."""
    problem, ordered = replace(problem, stages=stages), dict[str, Stage]()

    def place(name: str) -> None:
        if name not in ordered:
            for need in stages[name].needs(problem):
                place(need)
            ordered[name] = stages[name]

    for name in stages:
        place(name)
    return replace(problem, stages=ordered)


def _with(problem: Problem, named: dict[str, Stage], wanted: set[str]) -> Problem:
    kinds = stage_kinds().items()
    return replace(problem, stages={n: named.get(n) or kind() for n, kind in kinds if n in wanted})


def _check_only(only: list[str], off: set[str]) -> None:
    for name in only:
        if name not in stage_kinds():
            raise SettingError(
                "only", f"there is no stage '{name}'. {suggest(name, stage_kinds())}"
            )
        if name in off:
            raise SettingError("only", f"`{name}` is listed here, and is also switched off")


def _posteriors_used(
    problem: Problem, named: dict[str, Stage], asked: list[str], off: set[str]
) -> set[str]:
    """Name the calibrations that the stages of `only` would use in the whole study."""
    kinds, given = stage_kinds(), replace(problem, stages=named)
    offered = {
        name
        for name, kind in kinds.items()
        if Trait.GIVES_POSTERIOR in kind.traits and name not in off
        if name in named or kind.by_default(given)
    }
    whole = _with(problem, named, {*asked, *offered})
    return offered & {
        need for name in asked for need in whole.stages[name].settled(whole).needs(whole)
    }


def _with_needs(
    problem: Problem, named: dict[str, Stage], wanted: set[str], asked: list[str], off: set[str]
) -> Problem:
    """Add what the stages need. One that was not asked for goes off with a stage that it needs."""
    while True:
        problem = _with(problem, named, wanted)
        stages = {name: stage.settled(problem) for name, stage in problem.stages.items()}
        unmet = [
            (n, need) for n in stages for need in stages[n].needs(problem) if need not in wanted
        ]
        if not unmet:
            return problem
        name, need = unmet[0]
        if need not in off:
            wanted = wanted | {need}
        elif name in asked:
            raise SettingError(f"{name}", f"this needs `{need}`, which is switched off")
        else:
            wanted, off = wanted - {name}, off | {name}


def _with_support(problem: Problem, named: dict[str, Stage], off: set[str]) -> Problem:
    """Under `only`, add the first runs that an emulator needs, and a test of it that needs none."""
    named, wanted = dict(named), set(problem.stages)
    for name, kind in stage_kinds().items():
        if Trait.ACCOMPANIES in kind.traits and kind.by_default(problem):
            wanted.add(name)
    starts_itself = problem.having(Trait.CHOOSES_FIRST_RUNS)
    if "design" in named or (problem.having(Trait.EMULATES) and not starts_itself):
        wanted.add("design")
    if "emulator" in wanted and "validation" not in wanted:
        test = named.get("validation") or stage_kinds()["validation"]()
        if "size" not in test.model_fields_set:
            test = test.model_copy(update={"size": 0})
        named["validation"] = test
        wanted.add("validation")
    return _with_needs(problem, named, wanted - off, list(problem.stages), off)
