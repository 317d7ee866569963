"""Probabilities of failure against exact ones.

A sampled value is allowed four of its own standard errors, which it passes once in 16,000 times.
"""

import numpy as np
import pytest
from intervals import assert_calibrated
from scipy import stats
from studies import report, summary

import uqcore
from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.limits import EmulatedLimit
from uqcore.analysis.reliability.probability import FailureSample, probability_of
from uqcore.errors import InputError
from uqcore.inputs import Input
from uqcore.space import Space

NORMAL = {"normal": {"mean": 0, "sd": 1}}
TAIL = stats.norm.sf


@pytest.fixture
def solve(tmp_path):
    def run(simulator, inputs, failure, outputs=("y",), settings=None, **sections):
        study = uqcore.Study(
            inputs=dict.fromkeys(inputs, NORMAL) if isinstance(inputs, str) else inputs,
            simulator=simulator,
            outputs=outputs,
            reliability={"failure": failure, **(settings or {})},
            store=tmp_path / "study.uq",
            **{"only": ["reliability"]} | sections,
        )
        return uqcore.run(study, report=False)

    return run


def holds(found, truth):
    """A right interval misses for one seed in 20. Its two parts' coverage is tested apart."""
    low, high = found["probability_low"].values, found["probability_high"].values
    return np.all((low <= truth) & (truth <= high * (1 + 1e-12)))  # a sum of weights is rounded


def normals(d):
    normal = stats.norm()
    return InputDistribution(Space(tuple(Input(f"u{i}", normal) for i in range(d))))


@pytest.mark.parametrize(
    ("d", "region", "truth"),
    [
        (40, lambda u: u.sum(1) > 5.6 * 40**0.5, TAIL(5.6)),
        (3, lambda u: (u[:, 0] > 5) | (u[:, 1] < -4.5), TAIL(5) + TAIL(4.5)),
        (2, lambda u: (u**2).sum(1) > 25, np.exp(-12.5)),
        (4, lambda u: (u > 2).all(1), TAIL(2) ** 4),
    ],
    ids=["plane", "two sides", "ring", "corner"],
)
def test_a_rare_region_is_sampled_whatever_its_shape(d, region, truth):
    found, error = probability_of(region, normals(d), 20_000, np.random.default_rng(0))

    assert abs(found - truth) < 4 * error < truth / 2


@pytest.mark.slow
def test_the_sampling_error_is_calibrated():
    inputs, rng = normals(2), np.random.default_rng(0)

    found = [probability_of(lambda u: u[:, 0] > 3, inputs, 1000, rng) for _ in range(200)]

    value, error = np.transpose(found)
    assert_calibrated(value, value - 1.96 * error, value + 1.96 * error, TAIL(3))


def test_the_emulators_error_is_calibrated_on_functions_drawn_from_it():
    """The ends are themselves sampled, which raises the false alarms to a few in 1,000."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 4, (30, 2))
    emulator = uqcore.fit_emulator(x, x[:, 0] + np.sin(1.5 * x[:, 1]), rng=0, pool="single")

    sample = FailureSample([EmulatedLimit(emulator, 1, 3, 1)], normals(2), 2000, rng)

    truths = (emulator.draws(200, rng=rng)(sample.x) > 3) @ sample.weights
    assert_calibrated(*np.quantile(sample.emulator_draws, [0.5, 0.025, 0.975]), truths)


@pytest.mark.slow
def test_two_limits_with_an_inert_input_and_a_series(solve):
    results = solve(
        lambda a, b, idle: {"stress": 100 + 10 * a * np.array([0.5, 1, 0.2]), "gap": 9 + 2 * b},
        {"a": NORMAL, "b": NORMAL, "idle": {"uniform": [0, 1]}},
        {"stress": {"above": 140}, "gap": {"below": 0}},
        {"stress": {"coords": {"t": [0, 1, 2]}, "unit": "MPa"}, "gap": {}},
    )

    found, truth = results["reliability"], TAIL(4) + TAIL(4.5)
    assert found.attrs["converged"] and holds(found, truth) and not holds(found, TAIL(4) / 2)
    assert found["index"] == pytest.approx(stats.norm.isf(truth), abs=0.03)
    assert found["design_point"].values == pytest.approx([4, 0, 0.5], abs=0.1)
    assert found["importance"].values == pytest.approx(
        [TAIL(4) / truth, TAIL(4.5) / truth, 0], abs=0.03
    )
    assert results["reliability/regions"]["distance"].values == pytest.approx([4, 4.5], abs=0.05)
    assert set(results.runs["run_stage"].values) == {"reliability"}
    assert "the largest stress above 140 MPa or gap below 0" in report(results)


@pytest.mark.slow
def test_scenarios_are_side_by_side_and_an_average_over_a_control_says_so(solve):
    inputs = {"load": NORMAL, "strength": {"uniform": [-9, 5], "control": True}}
    problem = lambda load, strength: load - strength, inputs, {"y": {"above": 0}}
    scenarios = {"weak": {"strength": -9}, "fair": {"strength": 3}, "good": {"strength": 5}}

    results = solve(*problem, scenarios=scenarios)

    assert results["reliability"]["scenario"].values.tolist() == list(scenarios)
    assert holds(results["reliability"], np.array([1, TAIL(3), TAIL(5)]))
    assert results["reliability/differences"]["difference"].values == pytest.approx(-1, abs=0.01)
    assert "weak" in report(results)
    said = summary(solve(*problem), "reliability")
    assert "averages over the control strength" in said.findings[0]
    assert "against each control" in said.figures[1].title


@pytest.mark.slow
def test_where_the_solver_crashes_is_bounded_both_ways(solve):
    def simulate(a, b):
        assert b < 2, "diverged"
        return a

    found = solve(simulate, "ab", {"y": {"above": 3.5}})["reliability"]

    assert found["probability_low"] < TAIL(3.5) and found["probability_high"] > TAIL(2)
    assert "crashes" in found.attrs["doubts"][0]


@pytest.mark.slow
def test_a_search_that_has_not_settled_says_so(solve):
    results = solve(
        lambda a, b: a + np.sin(4 * b), "ab", {"y": {"above": 4}}, settings={"budget": 12}
    )

    assert results.runs.sizes["run"] == 12
    assert not results["reliability"].attrs["converged"]
    assert "has not settled" in results["reliability"].attrs["doubts"][0]


@pytest.mark.slow
def test_the_slope_leads_to_a_minor_region_and_the_major_one_is_found(solve):
    def margin(a, b):
        return min(5 - a, 20 - 20 * (b / 3.5) ** 5)

    found = solve(margin, "ab", {"y": {"below": 0}})["reliability"]

    assert holds(found, TAIL(3.5) + TAIL(5))


@pytest.mark.slow
def test_correlated_inputs_with_other_tails(solve):
    inputs = {name: {"lognormal": {"mu": 0, "sigma": 0.2}} for name in "ab"}

    results = solve(lambda a, b: a * b, inputs, {"y": {"above": 7}}, correlations=[["a", "b", 0.6]])

    assert holds(results["reliability"], TAIL(np.log(7) / (0.2 * 3.2**0.5)))
    assert results["reliability"]["importance"].values == pytest.approx([0.5, 0.5], abs=0.05)


@pytest.mark.slow
def test_a_calibrated_study_uses_its_posterior(solve, tmp_path):
    """y = a + b is seen as 1 ± 0.5, so it is N(8/9, 2/9), and a and b are anticorrelated.

    From 1,000 effective draws, the index of 3 is known to a standard error of 0.075.
    """
    (tmp_path / "seen.csv").write_text("y\n1\n")

    results = solve(
        lambda a, b: a + b,
        "ab",
        {"y": {"above": 8 / 9 + 3 * (2 / 9) ** 0.5}},
        observations={"file": tmp_path / "seen.csv", "sd": {"y": 0.5}},
        calibration={"discrepancy": "none"},
        design={"size": 12},
    )

    found = results["reliability"]
    assert found["index"] == pytest.approx(3, abs=0.3)
    ends = stats.norm.isf([found["probability_low"], found["probability_high"]])
    assert ends[0] - ends[1] > 3 * 0.075  # it is 3.9 standard errors, but for the error of its ends
    assert not summary(results, "reliability").doubts


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2])
def test_failures_beyond_the_draws_of_a_curved_posterior_are_in_doubt(tmp_path, seed):
    """The truth is 4.7e-5, and a mixture of normals round this ring gives twenty times that."""
    (tmp_path / "seen.csv").write_text("c\n0.1\n")

    def ring(a, b):
        return {"y": np.sin(2 * a) + b * b / 2 + a, "c": (a - 0.5) ** 2 + (b - 0.3) ** 2}

    study = uqcore.Study(
        inputs={"a": {"uniform": [-1, 3]}, "b": {"uniform": [0, 2]}},
        simulator=ring,
        outputs=["y", "c"],
        seed=seed,
        emulator={"pool": "quick"},
        observations={"file": tmp_path / "seen.csv", "sd": {"c": 0.1}},
        calibration={"discrepancy": "none"},
        reliability={"failure": {"y": {"above": 2.2}}},
        only=["reliability"],
        store=tmp_path / "study.uq",
    )

    results = uqcore.run(study, report=False)

    assert results["reliability"].attrs["converged"]
    assert "assumed tails" in " ".join(summary(results, "reliability").doubts)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"reliability": {}}, "say what fails"),
        ({"reliability": {"failure": {"z": {"above": 1}}}}, "no output 'z'"),
        ({"reliability": {"failure": {"y": {"above": 1, "below": 2}}}}, "everything fails"),
        ({"scenarios": {"low": {"a": 1}}}, "control: true"),
        ({"scenarios": {"low": {"c": 7}}}, "from 0 to 1"),
    ],
)
def test_mistakes_are_refused(sections, message):
    inputs = {"a": NORMAL, "c": {"uniform": [0, 1], "control": True}}

    with pytest.raises(InputError, match=message):
        uqcore.Study(inputs=inputs, simulator=lambda a, c: a, outputs=["y"], **sections)
