"""A probability of failure is tested where it lies, on solvers as they are."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import report, summary

import uqcore
from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.limits import EmulatedLimit, System
from uqcore.analysis.reliability.probability import FailureSample
from uqcore.analysis.reliability.regions import Boundary
from uqcore.analysis.reliability.sampling import cover
from uqcore.analysis.reliability.starts import spread_scores
from uqcore.emulators.limits import UNLIMITED
from uqcore.emulators.predictions import StudentPrediction
from uqcore.inputs import Input
from uqcore.space import Space
from uqcore.stages.search.testing import widening

NORMAL = {"normal": {"mean": 0, "sd": 1}}
TAIL = stats.norm.sf


@pytest.fixture
def solve(tmp_path):
    def run(simulator, inputs, outputs=("y",), **settings):
        inputs = dict.fromkeys(inputs, NORMAL) if isinstance(inputs, str) else inputs
        study = uqcore.Study(
            inputs=inputs,
            simulator=simulator,
            outputs=outputs,
            reliability=settings,
            only=["reliability"],
            store=tmp_path / "study.uq",
        )
        return uqcore.run(study, workers=1, report=False)

    return run


def is_near(results, truth):
    """The search settles on an interval of a quarter of the probability, or at most twice that."""
    found = results["reliability"]
    return not found.attrs["doubts"] and abs(found["probability"] / truth - 1) < 0.25


class Exact:
    """An emulator that knows its function."""

    limits, noise_variance = UNLIMITED, 0.0

    def __init__(self, function):
        self.mean = function

    def predict(self, x):
        return StudentPrediction(self.mean(x), np.zeros(len(x)), 10)


def test_the_first_runs_reach_each_end_of_each_input():
    u = spread_scores(28, 12, np.random.default_rng(0), centred=True)

    assert (u.max(0) > 3.7).all() and (u.min(0) < -3.7).all()


def test_a_small_region_that_a_run_has_shown_is_not_lost_behind_a_large_one():
    """A slab, thin in two inputs, has 400 times the probability of a far half-space."""
    slab = TAIL(2.5) * (1 - 2 * TAIL(0.1)) ** 2
    truth, rng = slab + TAIL(5.2), np.random.default_rng(0)

    def away(u):
        return 1.0 * ~((u[:, 0] > 5.2) | ((u[:, 1] > 2.5) & (abs(u[:, 2:]) < 0.1).all(1)))

    u, weights = cover(away, 4, rng, np.array([[0, 2.7, 0, 0]])).sample(100_000, rng)

    terms = len(u) * weights * (away(u) == 0)
    assert abs(terms.mean() - truth) < 4 * stats.sem(terms) < truth


def test_a_pocket_in_front_does_not_take_over_the_importances():
    """The pocket has an eighth of the probability, and its edge runs across that of the rest."""

    def excess(x):
        pocket = 0.12 - np.hypot(x[:, 0] - 2.4, x[:, 1] - 1.2)
        return np.maximum(x[:, 0] - 3, pocket)

    rng, space = np.random.default_rng(0), Space(tuple(Input(n, stats.norm()) for n in "ab"))
    limit = EmulatedLimit(Exact(excess), 1, 0, 1)
    boundary = Boundary(FailureSample([limit], InputDistribution(space), 20_000, rng), rng)

    pocket = stats.ncx2.cdf(0.12**2, 2, 2.4**2 + 1.2**2)
    share = TAIL(3) / (TAIL(3) + pocket)
    main = boundary.regions()[0]
    assert main.point == pytest.approx([3, 0], abs=0.05)
    assert main.share == pytest.approx(share, abs=0.05)
    assert boundary.importance(rng)[0] > share - 0.05


def test_limits_that_must_all_be_broken_multiply():
    system = System([None] * 3, cuts=[[0, 1], [2]])
    each = np.array([[0.5], [0.2], [0.1]])

    assert system.combined(each) == pytest.approx(1 - (1 - 0.5 * 0.2) * 0.9)
    assert system.deciding(each)[:, 0] == pytest.approx([0.2 * 0.9, 0.5 * 0.9, 0.9])


@pytest.mark.parametrize("factor", [1, 3])
def test_the_errors_of_tests_widen_an_interval_as_much_as_they_exceed_it(factor):
    misses = factor * abs(np.random.default_rng(0).standard_normal(10_000)) / 2

    assert widening(misses) == pytest.approx(factor, rel=0.06)  # the cap takes 4% from the larger


@pytest.mark.slow
def test_a_failure_that_only_the_fine_mesh_has_is_found(solve):
    def simulate(a, b, c, mesh):
        return a + (mesh == "fine") * 12 * max(-c - 2.9, 0)

    meshes = {"mesh": {"fidelity": {"coarse": 1, "fine": 30}}}
    results = solve(simulate, dict.fromkeys("abc", NORMAL) | meshes, failure={"y": {"above": 4}})

    c = np.linspace(2.9, 9, 4000)
    truth = TAIL(4) + np.trapezoid(stats.norm.pdf(c) * TAIL(4 - 12 * (c - 2.9)), c)
    assert is_near(results, truth) and truth > 10 * TAIL(4)
    assert "and away from it" in summary(results, "reliability").assurances[0]


@pytest.mark.slow
def test_with_when_all_every_output_must_break_its_limit(solve):
    failure = {"first": {"above": 2}, "second": {"above": 2.2, "below": -2.2}}

    results = solve(
        lambda a, b: {"first": a, "second": b}, "ab", list(failure), failure=failure, when="all"
    )

    assert is_near(results, TAIL(2) * 2 * TAIL(2.2))
    assert "first above 2, together with second above 2.2 or second below" in report(results)


@pytest.mark.slow
@pytest.mark.parametrize("failure", [{}, {"y": {"above": 50}}], ids=["alone", "with a limit"])
def test_a_crash_can_be_the_failure(solve, failure):
    def simulate(a, b):
        assert a + b < 4.5, "no equilibrium"
        return a

    results = solve(simulate, "ab", failure=failure, crash="failure")

    assert is_near(results, TAIL(4.5 / 2**0.5))
    assert "a crash) is" in report(results)


@pytest.mark.slow
def test_an_output_that_is_flat_until_it_fails(solve):
    results = solve(lambda a, b: max(a + 0.5 * b - 3.9, 0), "ab", failure={"y": {"above": 0}})

    assert is_near(results, TAIL(3.9 / math.hypot(1, 0.5)))
    assert results["reliability"]["importance"].values == pytest.approx([0.8, 0.2], abs=0.1)


@pytest.mark.slow
def test_an_output_that_is_flat_in_every_run_gives_no_small_bound(solve):
    found = solve(lambda a, b: 0.0, "ab", failure={"y": {"above": 0}})["reliability"]

    assert "Every run gives 0 for y" in found.attrs["doubts"][0]
    assert found["probability_high"] > 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("threshold", "is_doubted"), [(1.5, False), (5, True)])
def test_a_table_whose_runs_are_far_from_the_limit_is_in_doubt(
    solve, tmp_path, threshold, is_doubted
):
    runs = pd.DataFrame(np.random.default_rng(0).standard_normal((50, 2)), columns=["a", "b"])
    runs.assign(y=runs["a"]).to_csv(file := tmp_path / "runs.csv", index=False)

    found = solve({"table": str(file)}, "ab", failure={"y": {"above": threshold}})["reliability"]

    assert ["No run is near" in doubt for doubt in found.attrs["doubts"]] == [True] * is_doubted
    assert found["probability_high"] > 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("size", "capacity", "is_doubted"), [(25, 3.5, True), (5000, 2, False)])
def test_an_answer_that_rests_on_the_end_of_a_sample_is_in_doubt(solve, size, capacity, is_doubted):
    sample = stats.norm.ppf((np.arange(size) + 0.5) / size).tolist()
    inputs = {"load": {"empirical": sample}, "flaw": NORMAL}

    results = solve(lambda load, flaw: load + flaw / 4, inputs, failure={"y": {"above": capacity}})

    found = results["reliability"]
    assert ["end of the sample" in doubt for doubt in found.attrs["doubts"]] == [True] * is_doubted
    assert found["probability_high"] > TAIL(capacity / math.hypot(1, 0.25))


@pytest.mark.slow
def test_a_search_that_the_budget_stops_before_its_test_is_not_vouched_for(solve):
    results = solve(lambda a, b: a + b, "ab", failure={"y": {"above": 4}}, budget=10)

    assert "passed its test" in results["reliability"].attrs["doubts"][0]
    assert not summary(results, "reliability").assurances


@pytest.mark.slow
def test_a_crash_far_from_the_other_failures_is_followed_to_its_edge(solve):
    def simulate(a, b, c):
        assert b + c > -3 * 2**0.5, "no equilibrium"
        return a

    results = solve(simulate, "abc", failure={"y": {"above": 3.5}}, crash="failure")

    assert is_near(results, TAIL(3) + TAIL(3.5))


@pytest.mark.slow
def test_crashes_that_no_run_has_shown_get_no_small_bound(solve):
    found = solve(lambda a, b: a, "ab", crash="failure", budget=20)["reliability"]

    assert any("No run has crashed" in doubt for doubt in found.attrs["doubts"])
    assert found["probability_high"] > 0.01


@pytest.mark.slow
def test_another_failure_gets_a_test_of_its_own(solve):
    def simulate(a, b):
        return a

    first = solve(simulate, "ab", failure={"y": {"above": 3}}).runs.sizes["run"]
    second = solve(simulate, "ab", failure={"y": {"below": -3}})

    assert (second.runs["y"].values[first:] < -3).any() and is_near(second, TAIL(3))
