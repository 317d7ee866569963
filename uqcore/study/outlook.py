"""About how many runs and rounds a study's search has yet to take."""

from collections import Counter
from dataclasses import dataclass, replace
from math import ceil

from uqcore.stages.problem import Problem
from uqcore.study.steps.planning import existing_points, turns
from uqcore.study.steps.proposing import settled
from uqcore.study.study import Study
from uqcore.wording import counted

# Both as on the problems of benchmarks/search/rounds.py, whose log run times have an sd of 0.7.
_OVERSHOOT = 1.25  # runs for each worker that a hurry has started by the time that it settles
_RUNS_IN_A_ROUND = 2.0  # that one worker could make while a round waits for its slowest
_ASKED_AGAIN = 0.25  # of its usual runs, that a question takes: see benchmarks/trust/changes.py


@dataclass(frozen=True)
class Outlook:
    """For a smooth simulator. A rough one takes more, up to the budget."""

    runs: int
    rounds: int
    hurried_runs: int
    hurried_rounds: int
    """The rounds that would take as long."""
    workers: int

    def __str__(self) -> str:
        return (
            f"about {counted(self.runs, 'run')} in {counted(self.rounds, 'round')}; or with "
            f"`hurry` on {self.workers:,} workers, about {self.hurried_runs:,} in the time of "
            f"{self.hurried_rounds:,}. Rough outputs take more."
        )


def outlook(study: Study) -> Outlook | None:
    """Return None if the study has no search, or that is settled."""
    problem, workers = replace(study.problem, hurry=False), study.settings.cluster.slots or 1
    before, runs, names = len(existing_points(study)), 0, list[str]()
    ends: dict[str, int] = {}
    made = Counter(record.point.stage for record in study.ledger.records.values())
    closed = settled(study) if made else set()
    for stage in (stage for stages in turns(study) for stage in stages if stage.name not in closed):
        if not (question := stage.question(problem)):
            before += stage.most_runs(problem) * (not names)
            continue
        first = max(0, question.lacks(problem, before, 0))
        usual = question.usual_runs(problem)  # of which earlier runs can spare up to half
        own = min(max(usual - min(before, usual // 2), first), stage.most_runs(problem))
        if made[stage.name]:
            own = max(own - made[stage.name], ceil(_ASKED_AGAIN * usual))
        start = max((ends.get(name, 0) for name in question.waits_for(problem)), default=0)
        batch = question.batch(problem, before + own // 2)
        ends[stage.name] = start + (first > 0) + ceil(max(0, own - first) / batch)
        runs, names = runs + own, [*names, stage.name]
    if not names:
        return None
    runs = min(runs, _most(problem, names, before))
    rounds = max(ends.values())
    loads = max(rounds, ceil(runs / workers))  # a round with more runs than workers takes several
    hurried = runs + round(_OVERSHOOT * (workers - 1))
    hurried = min(hurried, _most(replace(problem, hurry=True), names, before))
    hurried_loads = min(loads, ceil(hurried / workers / min(workers, _RUNS_IN_A_ROUND)) + 1)
    return Outlook(runs, rounds, hurried, ceil(rounds * hurried_loads / max(loads, 1)), workers)


def _most(problem: Problem, names: list[str], before: int) -> int:
    asked = sum(problem.stages[name].most_runs(problem) for name in names)
    return asked if problem.budget is None else min(asked, max(0, problem.budget - before))
