"""What the runs cannot show: gaps, failures, rare events, slight effects and rounding."""

from itertools import product

import numpy as np
import pytest
from scipy import stats
from studies import finish, report, summary

from uqcore import fit_emulator
from uqcore.analysis.sensitivity.inert import slight_effects
from uqcore.analysis.uncertainty import unknowns
from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.analysis.validation.extrapolation import effective_runs, find_gaps
from uqcore.analysis.validation.rounding import only_rounding
from uqcore.designs import latin_hypercube
from uqcore.inputs import Input
from uqcore.space import Space
from uqcore.stages.doubts import Kind, doubt_attributes, doubts_of
from uqcore.stages.emulator.result import shown_inert
from uqflow.terminal import doubts

U = "{uniform: [0, 1]}"
QUICK = "emulator: {pool: single}\n"
RNG = np.random.default_rng(0)
EVEN = latin_hypercube(40, 4, rng=0)
DESIGNS = {
    "even": (EVEN, False),
    "few": (latin_hypercube(6, 4, rng=0), False),
    "three levels": (np.array(list(product([0.02, 0.5, 0.98], repeat=4))), False),
    "optimised": (np.vstack([EVEN[:16], 0.9 + 0.01 * RNG.random((60, 4))]), False),
    "far tail": (np.vstack([EVEN, stats.norm.cdf(RNG.normal([5, 4, 0, 0], 1, (60, 4)))]), False),
    "budget": (RNG.dirichlet(np.ones(4), 40), True),
    "star": (np.vstack([np.full(4, 0.5), 0.5 + 0.49 * np.eye(4), 0.5 - 0.49 * np.eye(4)]), True),
    "curved": (np.column_stack([EVEN[:, :3], np.exp(-3 * EVEN[:, 0] * EVEN[:, 1])]), True),
    "half of one": (EVEN * [1, 0.6, 1, 1], True),
    "two levels": (np.array(list(product([0.02, 0.98], repeat=4))), True),
}


def holds(node, name, truth):
    return bool((node[f"{name}_low"] <= truth).all() and (truth <= node[f"{name}_high"]).all())


def cube(law):
    return Space(tuple(Input(name, law) for name in "abcd"))


@pytest.mark.parametrize("law", [stats.uniform(3, 5), stats.norm()], ids=["uniform", "normal"])
@pytest.mark.parametrize("design", DESIGNS)
def test_only_designs_that_leave_a_gap_are_said_to(design, law):
    (u, untidy), space = DESIGNS[design], cube(law)

    assert bool(find_gaps(space, space.from_unit(u), space.sample(512, rng=1))) == untidy


def test_a_cluster_of_runs_independent_runs_little():
    space = cube(stats.uniform())

    assert effective_runs(space, EVEN) > 36
    assert effective_runs(space, DESIGNS["optimised"][0]) < 38


def test_results_over_a_gap_are_withheld_and_the_doubt_is_grave(tmp_path):
    """In the runs b = a², so y = a + b cannot be told from a + a², nor from a + 9 b - 8 a²."""
    rows = "".join(f"{a},{a * a},{a + a * a}\n" for a in np.linspace(0, 1, 14))
    text = f"inputs: {{a: {U}, b: {U}}}\nsimulator: {{table: runs.csv}}\noutputs: {{y: {{}}}}\n"
    text += (
        QUICK + "uncertainty: {thresholds: {y: 1.5}, samples: 1024}\nsensitivity: {samples: 128}"
    )

    results = finish(tmp_path, text, runs_csv="a,b,y\n" + rows)

    law, shares = results["uncertainty/y"], results["sensitivity/y"]
    assert results["validation/y"].attrs["verdict"] != "valid"
    assert holds(law, "mean", np.array(1)) and holds(law, "mean", np.array(7 / 3))
    assert holds(law, "exceedance", 0.125) and holds(law, "exceedance", 0.6)
    assert holds(shares, "total", 0) and holds(shares, "total", 1)
    assert not shares["negligible"].any() and not results["emulator"].attrs["outputs"]["y"]["inert"]
    assert "spread a and b" in summary(results, "uncertainty").doubts[0]
    assert "cannot give the distribution of y" in report(results)
    assert doubts(results.folder, grave=True)


def test_a_suspect_emulator_travels_but_is_not_grave(tmp_path):
    text = f"inputs: {{a: {U}}}\nsimulator: {{table: runs.csv}}\noutputs: {{y: {{}}}}\n" + QUICK
    text += "uncertainty: {samples: 1024}\nsensitivity: false"

    results = finish(tmp_path, text, runs_csv="a,y\n0,0\n0.5,0.25\n1,1\n")

    assert "suspect" in results["uncertainty"].attrs["doubts"][0]
    assert "suspect" in report(results)
    assert doubts(results.folder) and not doubts(results.folder, grave=True)
    built_on_it = results["uncertainty"].attrs
    [doubt] = doubts_of(built_on_it)
    assert (doubt.kind, doubt.stage) == (Kind.SUSPECT_EMULATOR, "validation")
    assert built_on_it["doubts"] == built_on_it["reservations"] == [f"{doubt.cause} {doubt.remedy}"]
    assert f"What to do next.</b> {doubt.remedy}" in report(results)


def test_a_result_that_has_only_sentences_keeps_its_doubts():
    released = {"doubts": ["It is invalid.", "It is suspect."], "reservations": ["It is suspect."]}

    passed_on = doubt_attributes(doubts_of(released))

    assert {name: passed_on[name] for name in released} == released


@pytest.mark.parametrize("method", ["emulator", "monte_carlo"])
def test_failed_runs_may_have_had_any_value(tmp_path, method):
    """Where it crashes, in 30% of cases, the output could as well have been 0 or 9 as a."""
    text = f"inputs: {{a: {U}}}\nsimulator: {{python: model.py:f}}\noutputs: {{y: {{}}}}\n"
    text += QUICK + "only: [uncertainty]\n"
    text += f"uncertainty: {{method: {method}, samples: 256, thresholds: {{y: [0.5, 5]}}}}\n"
    text += "design: {size: 30}" if method == "emulator" else ""

    results = finish(tmp_path, text, model_py="def f(a): return a if a > 0.3 else 1 / 0")

    law = results["uncertainty/y"]
    assert holds(law, "exceedance", np.array([0.51, 0])) and holds(law, "exceedance", [0.79, 0.3])
    # At most the failing 0.3, its error of 0.1, and the 0.16 that 21 runs cannot rule out.
    assert law["exceedance_high"][1] < 0.6 and law["exceedance_low"][0] > 0.35
    median = law.sel(quantile_level=0.5)
    assert holds(median, "quantile", 0.79) and median["quantile_high"] < 0.95
    assert law["quantile_high"][-1] == np.inf and holds(law, "mean", 0.5)


def test_unknown_values_widen_moments_to_their_extremes():
    y, unknown = np.array([[1.0], [2], [3], [4]]), np.array([0, 0, 0, 1.0])
    exact = [Estimate(v, v, v) for v in (y.mean(0), y.std(0))]

    mean, sd = unknowns.bounded_moments(*exact, y, unknown, (0, 10))

    assert [mean.low, mean.high] == pytest.approx([1.5, 4])
    assert sd.low == pytest.approx(np.std([1, 2, 3, 2])) and sd.high >= np.std([1, 2, 3, 10])


def test_an_input_is_inert_only_if_no_cell_and_no_observation_feels_it():
    x = latin_hypercube(30, 3, rng=0)
    y = 1000 * x[:, 0] + 2 * x[:, 1]
    slight = slight_effects(fit_emulator(x, y, rng=0, pool="single"), x, rng=0)
    facts = {"inert": ["b", "c"], "inert_effects": [slight[1], slight[2]]}
    both = fit_emulator(x, np.column_stack([y, x[:, 1]]), rng=0, pool="single", kind="independent")

    assert shown_inert(facts, np.inf, ())["inert"] == ["b", "c"]
    assert shown_inert(facts, 1.0, ())["inert"] == ["c"]
    assert list(slight_effects(both, x, rng=0)) == [2]


def test_rounding_is_told_from_small_units():
    a, b = 100 * np.random.default_rng(0).random((2, 40))
    left = (a + b) / 7 - a / 7 - b / 7
    noise = [left, left / (a + b), 340 * (a * b) / a / b]
    real = [1e-20 * a, 1e-15 * (a - b), 1e9 + a / 100, np.round(a / 30), 1e-18 * (a - b).clip(0)]

    assert only_rounding(np.column_stack(noise), 200).all()
    assert not only_rounding(np.column_stack(real), 2e11).any()


def test_a_balance_that_is_zero_but_for_rounding_is_constant(tmp_path):
    text = f"inputs: {{a: {U}, b: {U}}}\nsimulator: {{python: model.py:f}}\n"
    text += QUICK + "outputs: {lost: {}}\nuncertainty: false"

    results = finish(tmp_path, text, model_py="def f(a, b): return (a + b) * 70 - a * 70 - b * 70")

    assert results["runs"]["lost"].std() > 0
    assert results["sensitivity/lost"]["constant"] and not results["sensitivity"].attrs["doubts"]
