"""The Prefect tasks of a study. Each takes the study, then the Datasets that it needs.

Every stage has a task of its own name, such as `sensitivity`. A few also go by a verb.
"""

from uqflow.tasks.analysis import BY_STAGE, StageTask, report
from uqflow.tasks.progress import workers_for
from uqflow.tasks.simulation import design, hurry, propose, simulate

describe_design = BY_STAGE["design"]
validate = BY_STAGE["validation"]
emulate = BY_STAGE["emulator"]
calibrate = BY_STAGE["calibration"]

__all__ = [
    "calibrate",
    "design",
    "emulate",
    "hurry",
    "propose",
    "report",
    "simulate",
    "validate",
    "workers_for",
]


def __getattr__(name: str) -> StageTask:
    if name not in BY_STAGE:
        raise AttributeError(f"module 'uqflow.tasks' has no attribute {name!r}")
    return BY_STAGE[name]
