import numpy as np
import pytest
from scipy import stats
from studies import finish, report, summary, write_study

from uqcore import fit_emulator, load_study
from uqcore.analysis.adaptive.refinement import ErrorMap, where_errors_are
from uqcore.designs import maximin_latin_hypercube, sobol
from uqcore.errors import InputError
from uqcore.inputs import Input
from uqcore.space import Space

SQUARE = Space((Input("a", stats.uniform()), Input("b", stats.uniform())))
POOL = sobol(1024, 2, rng=0)
STUDY = """
inputs: {a: {uniform: [0, 1]}, b: {uniform: [0, 1]}}
simulator: {python: model.py:f}
outputs: {y: {}}
emulator: {pool: quick}
uncertainty: false
sensitivity: false
"""
MODEL = "from math import *\ndef f(a, b): return sin(7 * a + 3 * b) * exp(b)"


def spike(x):
    return x[:, 1] + 1 / (1 + 150 * ((x - [0.7, 0.3]) ** 2).sum(1))


def error_map(x):
    return ErrorMap(fit_emulator(x, spike(x), rng=0, pool="quick"), SQUARE, x, spike(x), POOL)


def true_error(found):
    return np.sqrt(np.mean((found.emulator.mean(POOL) - spike(POOL)) ** 2))


def added(results):
    runs = results["runs"]
    return runs.isel(run=runs["run_stage"].values == "refine")


@pytest.mark.slow
def test_runs_gather_at_a_local_feature_and_beat_a_larger_even_design():
    x = maximin_latin_hypercube(20, 2, rng=0)
    for seed in range(6):
        offer = where_errors_are([error_map(x)], np.ones(1), 6, seed)
        x = np.vstack([x, offer.x[offer.best(6, x[:0], np.ones(len(offer.x), bool))]])
    near = np.linalg.norm(x[20:] - [0.7, 0.3], axis=1) < 0.25  # a fifth of the square
    assert near.mean() > 0.4
    assert true_error(error_map(x)) < true_error(error_map(maximin_latin_hypercube(80, 2, rng=0)))


def test_the_estimated_error_is_not_swayed_by_crowded_runs():
    x = np.vstack([sobol(32, 2, rng=1), [0.6, 0.2] + 0.2 * sobol(32, 2, rng=2)])
    found = error_map(x)
    assert 0.5 < found.rms_error() / true_error(found) < 3


@pytest.mark.slow
def test_refinement_stops_at_its_target_and_resumes_for_a_finer_one(tmp_path):
    coarse = finish(tmp_path, STUDY + "refine: {target: 0.01, batch: 3}", model_py=MODEL)
    count = added(coarse).sizes["run"]
    assert coarse["refine/y"].attrs["met"] and coarse["validation/y"].attrs["verdict"] == "valid"
    assert count < 40 and count % 3 == 0 and not summary(coarse, "refine").warnings

    fine = finish(tmp_path, STUDY + f"refine: {{target: 1e-7, batch: 3, budget: {count + 5}}}")
    assert np.bincount(added(fine)["run_wave"]).tolist()[-2:] == [3, 2]
    errors = fine["refine/y"]["error"].values
    assert errors[-1] < errors[0] and "Raise the budget" in report(fine)


@pytest.mark.slow
def test_arrays_and_numbers_are_refined_together_away_from_failures(tmp_path):
    text = STUDY.replace("{y: {}}", "{y: {}, z: {coords: {t: [1, 2, 3]}}}")
    model = """
    import numpy as np
    def f(a, b):
        assert a < 0.7
        return {"y": a, "z": np.sin(np.arange(3) * 4 * a + 3 * b)}
    """
    results = finish(
        tmp_path, text + "refine: {target: 1e-5, budget: 18, batch: 6}", model_py=model
    )
    assert added(results).sizes["run"] == 18 and results["refine"].attrs["failed"] <= 2
    errors = results["refine/z"]["error"].values
    assert errors[-1] < errors[0] / 2


@pytest.mark.slow
def test_it_leaves_a_later_stage_a_part_of_the_budget(tmp_path):
    text = STUDY + "budget: 42\nrefine: {target: 1e-7, batch: 6}\noptimise: {batch: 6}"
    stages = finish(tmp_path, text, model_py=MODEL)["runs"]["run_stage"].values.tolist()
    assert (stages.count("refine"), stages.count("optimise")) == (6, 6)


def test_it_ends_when_a_discrete_space_has_no_point_left(tmp_path):
    text = STUDY.replace("uniform: [0, 1]", "integer: [0, 3]")
    results = finish(tmp_path, text + "design: {size: 6}\nrefine: {target: 1e-9}", model_py=MODEL)
    assert results["runs"].sizes["run"] == 16
    assert "Every point" in summary(results, "refine").findings[1]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (STUDY + "refine: {target: {yy: 0.1}}", "Did you mean 'y'"),
        (STUDY.replace("python: model.py:f", "table: runs.csv") + "refine: {}", "no new runs"),
    ],
)
def test_refinement_that_cannot_work_is_refused(tmp_path, text, reason):
    with pytest.raises(InputError, match=reason):
        load_study(write_study(tmp_path, text, model_py=MODEL, runs_csv="a,b,y\n0,0,0\n"))
