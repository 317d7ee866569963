"""Whether a stage that once wanted no more runs would still say so."""

from collections.abc import Collection

import xarray as xr

from uqcore.settings import Settings, digest
from uqcore.stages.base import Stage
from uqcore.stages.reading import digest_of_reads
from uqcore.stages.shared.populations import calibrator
from uqcore.stages.shared.randomness import stand_in
from uqcore.store.waves import Closure
from uqcore.study.steps.datasets import content_digest
from uqcore.study.study import Study


def closure_at(
    study: Study, stage: Stage, runs: xr.Dataset, read: Collection[str], round: int | None = None
) -> Closure:
    """Return the closure of a stage that had these runs, and `read` this of the study."""
    problem, fidelity = study.problem, study.problem.space.fidelity
    own = stage.model_dump(mode="json", exclude_defaults=True)
    limits = problem.budget, stage.most_runs(problem), fidelity and fidelity.costs
    state = own, digest_of_reads(problem, read), study.layout, content_digest(runs), limits
    return Closure(digest(*state), round, sorted(read))


def holds(study: Study, stage: Stage, closure: Closure, runs: xr.Dataset) -> bool:
    """Say whether a closure was made with these runs, and with the study as it is now."""
    if closure.read is None:
        return closure.digest == _in_format_1(study, stage, runs)
    return closure.digest == closure_at(study, stage, runs, closure.read).digest


def _in_format_1(study: Study, stage: Stage, runs: xr.Dataset) -> str:
    """Return the digest of a closure that does not list what was read, as each stage declared it.

    By this, an upgrade spends no run on a finished study.
    """
    problem = study.problem
    posterior = [name for name in stage.needs(problem) if name == calibrator(problem)]
    followed = {
        "density": ["design"],
        "calibration": ["emulator", "refine"] if stage.needs(problem) else [],
        "optimise": [stand_in(problem), *posterior],
        "reliability": ["emulator", *posterior],
    } | {name: ["emulator"] for name in ("validation", "refine", "history_matching")}
    others = (problem.stages.get(name, Settings()) for name in followed.get(stage.name, ()))
    observing = ("history_matching", "calibration", "abc", "optimise", "reliability")
    observed = problem.observations if stage.name in observing else {}
    scenarios = problem.scenarios if stage.name in ("reliability", "uncertainty") else {}
    state = digest(
        [each.model_dump(mode="json", exclude_defaults=True) for each in (stage, *others)],
        [
            (name, [part.tolist() for part in vars(data).values()])
            for name, data in observed.items()
        ],
        study.layout,
        content_digest(runs),
        *scenarios.items(),
    )
    return digest(state, (problem.budget, stage.most_runs(problem)))
