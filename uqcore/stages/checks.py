"""The refusals that several stages share."""

from collections.abc import Collection, Iterable
from typing import Annotated

from pydantic import AfterValidator

from uqcore.errors import SettingError, suggest
from uqcore.settings import Range
from uqcore.stages.base import Stage
from uqcore.stages.problem import Problem
from uqcore.wording import listing


def _positive(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] <= 0:
        raise ValueError(f"expected [low, high] with low above 0, not {list(pair)}")
    return pair


PositiveRange = Annotated[Range, AfterValidator(_positive)]


def check_names(
    key: str, names: Iterable[str], choices: Collection[str], fault: str = "there is no output '{}'"
) -> None:
    """Refuse a name that is not among `choices`, and offer the nearest."""
    for name in names:
        if name not in choices:
            raise SettingError(key, f"{fault.format(name)}. {suggest(name, choices)}")


def check_capacity(problem: Problem, most: int, what: str, remedy: str = "") -> None:
    """Refuse a study whose stages together may make more runs than `what` can be fitted to."""
    asked = _asked(problem, problem.stages.values())
    if sum(asked.values()) > most and (problem.budget is None or problem.budget > most):
        raise SettingError(
            max(asked, key=asked.__getitem__),
            f"{what} takes at most {most:,} runs, and the "
            f"study may make {_worded(asked)}. Ask for fewer, or set a `budget`{remedy}.",
        )


def check_room(problem: Problem, stage: Stage, fewest: int) -> None:
    """Refuse a `budget` of which the earlier stages may leave fewer runs than a stage needs."""
    asked = _asked(problem, problem.before(stage))
    if problem.budget is not None and problem.budget - sum(asked.values()) < fewest:
        earlier = f", after up to {_worded(asked)}. Raise it, or limit those" if asked else ""
        raise SettingError("budget", f"`{stage.name}` needs at least {fewest:,} runs{earlier}.")


def _asked(problem: Problem, stages: Iterable[Stage]) -> dict[str, int]:
    return {s.name: runs for s in stages if problem.executable and (runs := s.most_runs(problem))}


def _worded(asked: dict[str, int]) -> str:
    return listing([f"{runs:,} for `{name}`" for name, runs in asked.items()])


def refuse_sizes(problem: Problem, key: str, method: str) -> None:
    """A method that needs no emulator has only the finest mesh's runs to go by."""
    if (fidelity := problem.space.fidelity) and fidelity.sizes:
        raise SettingError(
            key,
            f"{method} uses the runs of {fidelity.levels[-1]} as they are, and cannot extrapolate "
            f"them to size 0. Use an emulator, or remove each `size` from `{fidelity.name}`.",
        )
