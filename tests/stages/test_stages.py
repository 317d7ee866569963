"""What every stage shares: the budget, typed results and progress."""

from enum import StrEnum

import numpy as np
import pytest
from studies import finish, write_study

from uqcore import load_study
from uqcore.stages.base import Stage
from uqcore.stages.job import Job
from uqcore.stages.result import Group, over
from uqcore.study.steps.computing import full_job

STUDY = """
inputs: {a: {uniform: [0, 1]}, b: {uniform: [0, 1]}}
simulator: {python: 'model.py:f'}
outputs: {y: {}}
emulator: {pool: single}
"""
OBSERVED = "observations: {file: y.csv, sd: {y: 0.1}}\n"
FILES = {"model_py": "def f(a, b):\n    return {'y': a + b * b}\n", "y_csv": "y\n1\n"}


@pytest.mark.parametrize(
    ("more", "allowed"),
    [
        ("", {"design": 16, "validation": 10, "tails": 28}),
        ("tails: false", {"design": 20, "validation": 10}),
        ("design: {size: 20}", {"design": 20, "validation": 10}),
        ("budget: 18", {"design": 12, "validation": 10}),
        ("budget: 18\nrefine: {}", {"design": 8, "validation": 6, "refine": 18}),
        (OBSERVED, {"design": 20, "validation": 10, "calibration": 12}),
        (OBSERVED + "budget: 30", {"design": 16, "validation": 10, "calibration": 12}),
        (OBSERVED + "validation: false", {"design": 20}),
        (
            OBSERVED + "refine: {budget: 7}",
            {"design": 20, "validation": 10, "refine": 7, "calibration": 7},
        ),
    ],
)
def test_demands_give_way_to_each_other(tmp_path, more, allowed):
    problem = load_study(write_study(tmp_path, STUDY + more, **FILES)).problem

    most = {name: stage.most_runs(problem) for name, stage in problem.stages.items()}

    assert {name: runs for name, runs in most.items() if runs} == allowed


@pytest.mark.slow
def test_a_calibration_and_its_emulator_say_how_far_they_are(tmp_path):
    quick = "calibration: {discrepancy: none, ess: 100, particles: 200, chains: 4}"
    results, told = finish(tmp_path, STUDY + OBSERVED + quick, **FILES), []
    problem, done = results.study.problem, {}

    for name in ("emulator", "calibration"):
        job = Job(problem, name, results.runs.load(), done, progress=lambda *a: told.append(a))
        done[name] = problem.stages[name].compute(job)

    assert told[:2] == [("fitting emulators", 0, 1), ("fitting emulators", 1, 1)]
    for what in ("closing in on the best values", "sampling, of the most that is allowed"):
        counts = [count for said, count, _ in told if said == what]
        assert len(counts) > 1
        assert (np.diff(counts) >= 0).all()


def test_a_stage_that_only_reads_runs_is_not_given_aimed_ones(tmp_path):
    class Reader(Stage):
        name, title = "reader", "Reader"
        compute = summarise = lambda *given: None

    aimed = "design: {size: 6}\noptimise: {minimise: y, budget: 2}\nonly: [design, optimise]"
    results = finish(tmp_path, STUDY + aimed, **FILES)

    job = full_job(results.study, Reader())

    assert set(results.runs["run_stage"].values) == {"design", "optimise"}
    assert list(job.runs["run_stage"].values) == ["design"] * 6


class Side(StrEnum):
    LEFT = "left"


class Toy(Group):
    step: np.ndarray = over("step")
    total: float = over()
    side: Side
    asked: float | None
    extra: int | None = None


def test_a_group_is_stored_as_plain_values_and_read_back_typed():
    stored = Toy(step=np.arange(3), total=2.5, side=Side.LEFT, asked=None).dataset()

    found = Toy.read(stored)

    assert (list(stored.coords), list(stored.data_vars)) == (["step"], ["total"])
    assert stored.attrs == {"side": "left", "asked": None}
    assert type(stored.attrs["side"]) is str
    assert found.side is Side.LEFT
    assert (found.total, found.extra) == (2.5, None)
