"""Rare inputs can decide a spread, so a default study tries them and follows up a surprise."""

import numpy as np
import pytest
from scipy import integrate, stats
from studies import finish, report, summary, update, write_study

import uqcore
from uqcore.analysis.adaptive.tails import weighted_scores
from uqcore.inputs import Input
from uqcore.space import Space
from uqcore.stages.search.scouts import edge_scouts, ends_of
from uqcore.study.steps import planning

STUDY = """
inputs: {a: {normal: {mean: 0, sd: 1}}, b: {normal: {mean: 0, sd: 1}}, c: {uniform: [0, 1]}}
simulator: {python: 'model.py:f'}
outputs: {y: {}}
sensitivity: false
"""
SMOOTH = "def f(a, b, c):\n    return a + 0.3 * c + 0.1 * b * b\n"
STARVED = "import math\ndef f(a, b, c):\n    return a + 15 * math.tanh(3 * max(-b - 2.7, 0))\n"


def starved_sd():
    def moment(power):
        def term(b):
            return (15 * np.tanh(3 * (b - 2.7))) ** power * stats.norm.pdf(b)

        return integrate.quad(term, 2.7, 9)[0]

    return np.sqrt(1 + moment(2) - moment(1) ** 2)


def holds(results, truth):
    return results["uncertainty/y"]["sd_low"] <= truth <= results["uncertainty/y"]["sd_high"]


@pytest.mark.parametrize("d", [1, 3, 20])
def test_weighted_scores_weigh_a_tail_rightly(d):
    """Four standard errors are passed once in 16,000 times."""
    u, weights = weighted_scores(30_000, d, np.random.default_rng(0))

    terms = len(u) * weights * (u[:, -1] > 3)

    assert abs(terms.mean() - stats.norm.sf(3)) < 4 * stats.sem(terms)
    assert np.mean(u[:, -1] > 3) > 2 * stats.norm.sf(3)


def test_scouts_reach_each_end_that_is_allowed_and_correlated_inputs_follow():
    inputs = (Input("a", stats.norm()), Input("b", stats.norm()))
    space = Space(inputs, correlation=np.array([[1, 0.8], [0.8, 1]]))
    ends = [end for end in ends_of(space, 3.3) if not end.is_reached(space, np.array([[3.2, 2.7]]))]

    scouts = edge_scouts(space, ends, np.zeros((1, 2)), lambda x: x[:, 1] < 3)

    against = 3.3 * np.sqrt(0.1) * np.array([1, -1])  # a - b has the variance 0.4
    wanted = [[-3.3, -3.3 * 0.8], [-3.3 * 0.8, -3.3], -against, against]
    np.testing.assert_allclose(sorted(scouts.tolist()), wanted, rtol=1e-6)


@pytest.mark.slow
def test_a_change_of_regime_in_a_tail_is_found_and_followed_up(tmp_path):
    results = finish(tmp_path / "tested", STUDY, model_py=STARVED)
    blind = finish(tmp_path / "blind", STUDY + "tails: false", model_py=STARVED)

    assert holds(results, starved_sd()) and not holds(blind, starved_sd())
    assert "With b at -3.3" in summary(results, "tails").findings[1]
    assert "You can rely" not in report(blind) and "extreme values of a, b" in report(blind)
    assert update(results.study.path).computed == []


@pytest.mark.slow
def test_a_smooth_study_takes_one_run_at_each_end_and_says_what_was_tested(tmp_path):
    results = finish(tmp_path, STUDY, model_py=SMOOTH)

    assert np.sum(results.runs["run_stage"].values == "tails") <= 6
    assert results.runs.sizes["run"] <= 10 * 3 + 10
    assert abs(results.runs["a"]).max() == pytest.approx(3.3)
    assert "You can rely on this study" in (page := report(results))
    assert "fresh runs at extreme inputs" in page


@pytest.mark.slow
def test_an_array_is_followed_up_through_its_extremes(tmp_path):
    text = STUDY.replace("y: {}", "y: {coords: {t: [0, 1, 2]}}") + "tails: {budget: 12}"
    model = STARVED.replace("return a + 15", "return [a, a + c, a + 15").replace("0))", "0))]")

    results = finish(tmp_path, text, model_py=model)

    assert "the largest y was" in summary(results, "tails").findings[1]
    assert results["uncertainty/y"]["sd_high"].values[2] > starved_sd()


@pytest.mark.slow
def test_a_crash_at_a_rare_input_costs_the_answer_little(tmp_path):
    model = "def f(a, b, c):\n    assert a < 3, 'diverged'\n    return a + b\n"

    results = finish(tmp_path, STUDY, model_py=model)

    found = results["uncertainty/y"]
    assert results.runs["a"].max() > 3 and not results["uncertainty"].attrs["doubts"]
    assert holds(results, 2**0.5) and found["sd_high"] < 1.1 * found["sd_low"]


@pytest.mark.slow
def test_a_study_from_before_this_stage_makes_no_run_until_it_is_asked(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("uqcore.study.steps.proposing.EDITION", "other")
        made = finish(tmp_path, STUDY + "tails: false", model_py=SMOOTH).runs.sizes["run"]

    upgraded = finish(tmp_path, STUDY)

    assert upgraded.runs.sizes["run"] == made
    assert "Add `tails: {}`" in upgraded["uncertainty"].attrs["doubts"][0]
    asked = finish(tmp_path, STUDY + "tails: {}")
    assert asked.runs.sizes["run"] > made and not asked["uncertainty"].attrs["doubts"]


@pytest.mark.parametrize(
    ("more", "is_on"),
    [
        ("", True),
        ("only: [uncertainty]", True),
        ("budget: 40", True),
        ("budget: 39", False),
        ("design: {size: 50}", False),
        ("design: {size: 50}\ntails: {}", True),
        ("uncertainty: {method: monte_carlo}", False),
    ],
)
def test_it_joins_an_emulated_average_whose_runs_the_study_chooses(tmp_path, more, is_on):
    study = uqcore.load_study(write_study(tmp_path, STUDY + more, model_py=SMOOTH))

    assert ("tails" in [stage.name for stage in planning.proposers(study)]) == is_on


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "rare"),
    [
        ("constraints: [b > -3]", "-b"),
        ("correlations: [[a, b, 0.9]]", "(a - b) / 0.2 ** 0.5"),
        ("scenarios: {shut: {c: 0}, open: {c: 1}}", "-b * c"),
    ],
    ids=["cut short", "against a correlation", "in one scenario"],
)
def test_ends_are_tried_as_the_study_has_them(tmp_path, more, rare):
    text = STUDY.replace("[0, 1]}", f"[0, 1], control: {'scenarios' in more}}}") + more
    usual = "a + 50 * c" if "scenarios" in more else "a"
    model = f"def f(a, b, c):\n    return {usual} + 40 * max({rare} - 2.5, 0)"

    results = finish(tmp_path, text, model_py=model)

    assert len(summary(results, "tails").findings) == 2  # the second names the surprise
    assert results["uncertainty/y"]["sd"].max() > 1.1  # which is 1 without it


@pytest.mark.slow
def test_ends_that_the_budget_leaves_untried_are_a_doubt(tmp_path):
    results = finish(tmp_path, STUDY + "tails: {budget: 2}", model_py=SMOOTH)

    assert "Raise `tails.budget`" in results["uncertainty"].attrs["doubts"][0]
