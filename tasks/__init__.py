"""The Prefect tasks of a study. Each takes the study, then the Datasets that it needs."""

from uqflow.clusters.workers import workers_for
from uqflow.tasks.analysis import report, stage_task
from uqflow.tasks.simulation import design, propose, simulate

describe_design = stage_task("design", "describe design")
morris = stage_task("morris", "screen")
validate = stage_task("validation", "validate")
refine = stage_task("refine", "assess refinement")
history_matching = stage_task("history_matching", "history match")
emulate = stage_task("emulator", "emulate")
density = stage_task("density", "density")
calibrate = stage_task("calibration", "calibrate")
abc = stage_task("abc", "abc")
optimise = stage_task("optimise", "optimise")
bayes_factor = stage_task("bayes_factor", "bayes factor")
uncertainty = stage_task("uncertainty", "uncertainty")
sensitivity = stage_task("sensitivity", "sensitivity")

__all__ = ["design", "propose", "report", "simulate", "workers_for"]
