"""Whether a stage that once wanted no more runs would still say so."""

from collections.abc import Collection

import xarray as xr

from uqcore.settings import digest
from uqcore.stages.base import Stage
from uqcore.stages.reading import digest_of_reads
from uqcore.store.waves import Closure
from uqcore.study import migration
from uqcore.study.steps.datasets import content_digest, without_carried
from uqcore.study.study import Study


def closure_at(
    study: Study, stage: Stage, runs: xr.Dataset, read: Collection[str], round: int | None = None
) -> Closure:
    """Return the closure of a stage that had these runs, and `read` this of the study."""
    problem, fidelity = study.problem, study.problem.space.fidelity
    own = stage.model_dump(mode="json", exclude_defaults=True)
    limits = problem.budget, stage.most_runs(problem), fidelity and fidelity.costs
    seen = content_digest(without_carried(problem, runs))
    state = own, digest_of_reads(problem, read), study.layout, seen, limits
    return Closure(digest(*state), round, sorted(read))


def holds(study: Study, stage: Stage, closure: Closure, runs: xr.Dataset) -> bool:
    """Say whether a closure was made with these runs, and with the study as it is now."""
    if closure.read is None:
        seen = content_digest(without_carried(study.problem, runs))
        return closure.digest == migration.closure_digest(study, stage, seen)
    return closure.digest == closure_at(study, stage, runs, closure.read).digest
