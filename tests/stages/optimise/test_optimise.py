import numpy as np
import pytest
from scipy import stats
from studies import finish, report, summary, write_study

from uqcore import Study, fit_emulator, load_study
from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.adaptive.objectives import NoisyOptimum, Objective, optimum_at, rivals
from uqcore.analysis.adaptive.optimisation import Domain, expected_improvement
from uqcore.analysis.validation.failures import fit_failures
from uqcore.designs import sobol
from uqcore.errors import InputError

STUDY = """
inputs: {a: {uniform: [0, 1]}, b: {uniform: [-2, 2]}}
simulator: {python: model.py:f}
outputs: {y: {}}
emulator: {pool: quick}
validation: false
uncertainty: false
sensitivity: false
"""
RANDOM = """
inputs: {a: {uniform: [0, 1]}}
simulator: {python: model.py:f, stochastic: true}
outputs: {y: {}}
"""
BOWL = "from math import *\ndef f(a, b): return 3 - exp(-9 * (a - 0.3) ** 2 - (b - a) ** 2)"


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (2, 0.5), (-1, 3)])
def test_expected_improvement_is_its_integral(mean, sd):
    exact = stats.norm(mean, sd).expect(lambda y: 0.5 - y, ub=0.5)
    assert expected_improvement(np.array(mean), np.array(sd**2), 0.5) == pytest.approx(exact, 1e-4)


def test_a_batch_does_not_take_twins_or_points_that_fail():
    """Of two twins one is taken, and none if the other is under way."""
    runs = np.array([[0.0], [0.1], [0.2], [0.3], [1.0]])
    emulator = fit_emulator(runs, np.sin(9 * runs[:, 0]), pool="single", rng=0)
    x = np.array([[0.6], [0.6001], [0.9], [0.65]])
    offer = Acquisition(x, [emulator], lambda fields: fields[0].variance)
    usable = np.array([True, True, True, False])

    first, second = offer.best(2, x[:0], usable)
    assert (first in (0, 1), second) == (True, 2)
    assert offer.best(1, x[:1], usable).tolist() == [2]


def test_correlations_do_not_narrow_the_search(tmp_path):
    text = STUDY + "correlations: [[a, b, 0.9]]\noptimise: {budget: 8}"
    model = "def f(a, b): return (a - 0.9) ** 2 + (b + 1.6) ** 2"

    found = finish(tmp_path, text, model_py=model)["optimise"]

    np.testing.assert_allclose(found["location"], [0.9, -1.6], atol=0.02)


def test_the_minimum_is_found_and_the_search_ends_early(tmp_path):
    results = finish(tmp_path, STUDY + "optimise: {tolerance: 0.001}", model_py=BOWL)
    found = results["optimise"]
    np.testing.assert_allclose(found["location"], 0.3, atol=0.02)
    assert float(found["value"]) == pytest.approx(2, abs=1e-3)
    assert float(found["best_run_value"]) == results["runs"]["y"].min() < 2.001
    assert found.attrs["added"] < 40 and "It brings y down to" in report(results)
    assert "was tested by 4 fresh runs" in summary(results, "optimise").assurances[0]
    assert "noise" not in found.attrs and not found.attrs["doubts"]


@pytest.mark.slow
def test_a_maximum_over_integers_and_levels_at_the_end_of_a_range(tmp_path):
    inputs = "b: {integer: [0, 20]}, c: {categorical: [p, q, r]}"
    text = STUDY.replace("b: {uniform: [-2, 2]}", inputs) + "optimise: {maximise: y, budget: 12}"
    model = "def f(a, b, c): return a - ((b - 13) / 9) ** 2 + (c == 'q')"
    results = finish(tmp_path, text, model_py=model)
    assert results["optimise"]["location"].values.tolist() == [1, 13, 1]
    said = summary(results, "optimise")
    assert "b = 13 and c = q" in said.findings[0] and "searched for a," in said.warnings[0]


def test_a_small_discrete_space_gives_its_exact_optimum(tmp_path):
    text = STUDY.replace("{uniform: [0, 1]}, b: {uniform: [-2, 2]}", "{integer: [0, 5]}")
    results = finish(tmp_path, text + "optimise: {}", model_py="def f(a): return (a - 2) ** 2")
    said = summary(results, "optimise").findings[0]
    assert said == "The best choice found is a = 2. It brings y down to 0."


def test_a_constant_output_has_no_optimum(tmp_path):
    results = finish(tmp_path, STUDY + "optimise: {}", model_py="def f(a, b): return 0.1")
    assert list(summary(results, "optimise").findings) == [
        "No inputs are best: y is 0.1 everywhere."
    ]


@pytest.mark.slow
def test_the_optimum_is_not_placed_where_runs_fail(tmp_path):
    model = "def f(a, b):\n    assert a < 0.6\n    return b * b - a"
    found = finish(tmp_path, STUDY + "optimise: {budget: 16}", model_py=model)["optimise"]
    assert float(found["location"][0]) == pytest.approx(0.6, abs=0.015)


def test_a_table_gives_an_optimum_whose_interval_holds_the_truth(tmp_path):
    x = sobol(32, 2, rng=0) * [1, 4] - [0, 2]
    rows = "".join(f"{a},{b},{3 - np.exp(-9 * (a - 0.3) ** 2 - (b - a) ** 2)}\n" for a, b in x)
    text = STUDY.replace("python: model.py:f", "table: runs.csv") + "optimise: {}"
    found = finish(tmp_path, text, runs_csv="a,b,y\n" + rows)["optimise"]
    assert ((found["location_low"] <= 0.3) & (found["location_high"] >= 0.3)).all()
    assert (found["location_high"] - found["location_low"] < [0.3, 1.2]).all()


@pytest.mark.slow
def test_each_statistic_of_a_random_output_has_its_own_optimum(tmp_path):
    model = """
    import numpy as np
    def f(a, seed):
        noise = np.random.default_rng(seed).normal()
        return 6 * (a - 0.25) ** 2 + (0.1 + 6 * (a - 0.75) ** 2) * noise
    """
    held = []
    for statistic, best in (("mean", 0.25), ("variance", 0.75), ("{quantile: 0.9}", 0.53)):
        text = RANDOM + f"optimise: {{statistic: {statistic}, budget: 240, batch: 60}}"
        (folder := tmp_path / str(best)).mkdir()
        found = (results := finish(folder, text, model_py=model))["optimise"]
        assert float(found["location"][0]) == pytest.approx(best, abs=0.13)
        assert "Around the optimum" in report(results)
        held.append(bool(found["location_low"] < best < found["location_high"]))
    # Of three 95% intervals, one misses in 14% of seeds, and two or more in 0.7%.
    assert sum(held) >= 2


@pytest.mark.slow
def test_the_intervals_of_a_random_simulator_hold_at_a_sharp_optimum(tmp_path):
    """Runs on the flanks alone round the tip off, and then 3 in 4 of each statement miss."""
    model = """
    import numpy as np
    def f(a, b, seed):
        return 3 * abs(a - 0.6) + 3 * abs(b - 0.3) + np.random.default_rng(seed).normal(0, 0.3)
    """
    text = RANDOM.replace("[0, 1]}}", "[0, 1]}, b: {uniform: [0, 1]}}")
    text += "optimise: {budget: 200, batch: 70}\nonly: [optimise]\n"
    held = []
    for seed in range(6):
        (folder := tmp_path / str(seed)).mkdir()
        results = finish(folder, text + f"seed: {seed}", model_py=model)
        found = results["optimise"]
        truth = 3 * abs(found["location"].values - [0.6, 0.3]).sum()
        held.append([found["value_low"] < truth < found["value_high"], truth < found["regret"]])
        last = results.table("runs")[["a", "b"]].tail(30).to_numpy()
        assert (last == last[0]).all()
        is_tested = "The optimum was tested by 30 fresh runs" in report(results)
        assert is_tested == (last[0] == found["location"].values).all()
    # Of six 95% statements, three or more miss once in 450 times.
    assert np.all(np.sum(held, axis=0) >= 4)


@pytest.mark.slow
def test_a_design_that_was_tested_against_a_limit_is_kept_whatever_the_batch(tmp_path):
    """On a slope, any step towards the limit is surely better, but it is worth next to nothing."""
    model = """
    import numpy as np
    def f(a, seed):
        return dict(zip("yg", a + 0.1 * np.random.default_rng(seed).normal(size=2)))
    """
    text = RANDOM.replace("{y: {}}", "{y: {}, g: {}}") + "only: [optimise]\n"
    text += "optimise: {maximise: y, budget: 120, batch: 500, subject_to: "
    text += "{g: {below: 0.7, probability: 0.9}}}"
    kept = []
    for seed in range(4):
        (folder := tmp_path / str(seed)).mkdir()
        results = finish(folder, text + f"\nseed: {seed}", model_py=model)
        [a], last = results["optimise"]["location"].values, results.table("runs")["a"].tail(18)
        assert last.nunique() == 1 and stats.norm.cdf(0.7, a, 0.1) > 0.9
        kept.append(last.iloc[0] == a)
    # Unlucky runs there rightly tell against about one in six, and three of four once in 60 times.
    assert sum(kept) >= 2


def test_a_noisy_optimum_has_a_regret_unless_no_draw_has_its_minimum_elsewhere():
    x, value = np.zeros(1), stats.norm.ppf(np.arange(0.5, 10_000) / 10_000)
    here, borne = np.zeros((len(value), 1)), np.array([0, 3])
    beside = NoisyOptimum(x, value, here + 0.01, value - 1e-6, borne)
    assert beside.ends == pytest.approx([-1.96, 3], abs=0.01)
    assert beside.regret == pytest.approx(3 + 1.96, abs=0.01)
    assert NoisyOptimum(x, value, here, value, borne).regret == 0


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (STUDY + "optimise: {minimise: y, maximise: y}", "named twice"),
        (STUDY + "optimise: {maximise: Y}", "Did you mean 'y'"),
        (STUDY + "optimise: {statistic: median}", "random simulator"),
        (STUDY.replace("{y: {}}", "{y: {}, z: {}}") + "optimise: {}", "which output"),
        (STUDY.replace("{y: {}}", "{y: {coords: {t: [1, 2]}}}") + "optimise: {}", "an array"),
        (RANDOM + "optimise: {budget: 5}", "at least 20 runs"),
    ],
)
def test_searches_that_cannot_work_are_refused(tmp_path, text, reason):
    model = "def f(a, b=0, seed=0): return a"
    with pytest.raises(InputError, match=reason):
        load_study(write_study(tmp_path, text, model_py=model))


@pytest.mark.slow
def test_the_optimum_is_the_one_beneath_noise_that_nobody_declared(tmp_path):
    model = """
    from random import Random
    def f(a, b):
        return 4 * (a - 0.3) ** 2 + (b - 0.5) ** 2 / 4 + Random(repr((a, b))).gauss(0, 0.1)
    """

    results = finish(tmp_path, STUDY + "optimise: {}", model_py=model)

    found = results["optimise"]
    a, b = found["location"].values
    beneath = 4 * (a - 0.3) ** 2 + (b - 0.5) ** 2 / 4
    # Both are 95% statements. The luckiest run is the wrong answer, and must fail the first.
    assert found["best_run_value"] < found["value_low"] <= beneath <= found["value_high"]
    assert beneath <= found["regret"] < 0.1
    assert found.attrs["noise"]["y"] == pytest.approx(0.1, rel=0.4)  # 3 sd, from 30 runs
    assert "The runs show noise" in report(results)


def test_the_regret_adds_up_the_errors_of_twenty_slopes():
    """With f = |A x|² / 2 + g'A x and g ~ N(0, s² I), the regret at 0 is s² χ²(20) / 2."""
    d, s, rng = 20, 0.02, np.random.default_rng(0)
    turn = stats.ortho_group.rvs(d, random_state=rng) * np.geomspace(1, 4, d)[:, None]
    slopes = s * rng.standard_normal((600, d))

    class Tilted(Objective):
        def moments(self, x):
            squares = ((x @ turn.T) ** 2).sum(1)
            return squares / 2, s**2 * squares

        def draws(self, x):
            return self.moments(x)[0] + slopes @ turn @ x.T

    space = Study(
        inputs={f"x{i}": {"uniform": [-1, 1]} for i in range(d)},
        simulator=lambda **x: 0.0,
        outputs=["y"],
    ).problem.space
    runs, best = space.sample(30, rng=rng), np.zeros(d)
    domain = Domain(space, fit_failures(space, runs, np.zeros(30, bool), repeatable=True))

    regret = optimum_at(best, Tilted(), domain, runs, rng).regret

    exact = np.quantile((slopes**2).sum(1) / 2, 0.95)
    sampled = -Tilted().draws(rivals(Tilted(), domain, best[None], rng)).min(1)
    # Steps in the ratio 0.4 get at least 0.82 of a parabola's gain. A sample of points does not.
    assert np.quantile(sampled, 0.95) < 0.82 * exact < regret <= exact


def test_an_optimum_that_its_budget_left_unsettled_is_in_doubt(tmp_path):
    text = STUDY + "design: {size: 6}\noptimise: {budget: 2}"
    model = "from math import *\ndef f(a, b): return sin(11 * a) * cos(3 * b) + a"

    said = summary(finish(tmp_path, text, model_py=model), "optimise")

    assert "The optimum is not settled" in " ".join(said.doubts) and not said.assurances


@pytest.mark.slow
def test_a_failed_test_is_a_doubt_until_later_runs_have_followed_it_up(tmp_path):
    """A test of the bowl's bottom meets the edge of a well, whose own bottom is -0.2697."""
    model = """
        from math import exp
        def f(a, b):
            well = exp(-((a - 0.45) ** 2 + (b - 0.5) ** 2) / 0.008)
            return (a - 0.3) ** 2 + (b - 0.6) ** 2 - 0.3 * well
    """
    text = STUDY.replace("-2, 2", "0, 1") + "seed: 1\nonly: [optimise]\noptimise: {tolerance: 0.05"

    short = finish(tmp_path, text + ", budget: 18}", model_py=model)["optimise"].load()
    longer = finish(tmp_path, text + ", budget: 26}", model_py=model)["optimise"]

    assert "far from its prediction" in short.attrs["doubts"][0]
    assert short["value"] != pytest.approx(-0.2697, abs=0.01)
    assert not longer.attrs.get("tests") and not longer.attrs["doubts"]
    assert longer["value"] == pytest.approx(-0.2697, abs=0.002)
