"""Simulators on which a smooth emulator and an even design would be confidently wrong."""

import numpy as np
import pytest
from scipy import stats
from studies import finish, summary

from uqcore import fit_emulator
from uqcore.analysis.uncertainty.propagation import Evaluations, moments
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.emulators.slgp.distributions import Statistic
from uqcore.emulators.slgp.fit import fit_density
from uqcore.inputs import Input
from uqcore.space import Space

U = "{uniform: [0, 1]}"
QUICK = "simulator: {python: model.py:f}\nemulator: {pool: quick}\nsensitivity: false\n"
RARE = f"inputs: {{a: {U}, c: {{categorical: {{ok: 0.99, bad: 0.01}}}}}}\noutputs: {{y: {{}}}}\n"


def holds(node, name, truth):
    return bool((node[f"{name}_low"] <= truth).all() and (truth <= node[f"{name}_high"]).all())


@pytest.mark.parametrize(
    ("law", "rare"),
    [("categorical: {ok: 0.99, bad: 0.01}", "'bad'"), ("scipy: {bernoulli: {p: 0.01}}", "1")],
)
def test_a_rare_level_is_run_and_counts(tmp_path, law, rare):
    text = f"inputs: {{a: {U}, c: {{{law}}}}}\noutputs: {{y: {{}}}}\n" + QUICK

    results = finish(tmp_path, text, model_py=f"def f(a, c): return a + 100 * (c == {rare})")

    assert results["uncertainty/y"]["mean"] == pytest.approx(1.5, abs=0.03)


def test_a_level_without_a_run_is_a_doubt_and_not_inert(tmp_path):
    table = "a,c,y\n" + "".join(f"{a},ok,{a * a}\n" for a in np.linspace(0, 1, 12))
    text = RARE + QUICK.replace("python: model.py:f", "table: runs.csv")

    results = finish(tmp_path, text, runs_csv=table)

    assert "No successful run has c at bad" in " ".join(results["uncertainty"].attrs["doubts"])
    assert results["uncertainty/y"]["mean_high"] == np.inf
    assert "inert" not in " ".join(summary(results, "emulator").findings)


@pytest.mark.parametrize("levels", [[1, 2], [1, 7, 3, 9, 2, 5]])
def test_a_space_that_is_run_in_full_is_valid_and_exact(tmp_path, levels):
    text = f"inputs: {{c: {{categorical: {levels}}}}}\noutputs: {{y: {{}}}}\n" + QUICK

    results = finish(tmp_path, text, model_py="def f(c): return c")

    assert results["validation/y"].attrs["verdict"] == "valid"
    assert results["uncertainty/y"]["mean"] == pytest.approx(np.mean(levels), rel=1e-3)


@pytest.mark.parametrize(("sign", "truth"), [(1, 0.245), (-1, 0.0)])
def test_a_plateau_does_not_exceed_its_own_value(tmp_path, sign, truth):
    text = f"inputs: {{a: {U}, b: {U}}}\noutputs: {{y: {{}}}}\n" + QUICK
    model = f"def f(a, b): return 5 + {sign} * max(0, a + b - 1.3) ** 2"

    found = finish(
        tmp_path, text + "uncertainty: {thresholds: {y: 5}}\ntails: false", model_py=model
    )

    node = found["uncertainty/y"]
    assert holds(node, "exceedance", truth) and node["exceedance_high"] < truth + 0.15
    assert node["quantile"].sel(quantile_level=0.5) == pytest.approx(5, abs=1e-6)


def test_a_threshold_on_an_arrays_plateau_is_a_doubt(tmp_path):
    text = f"inputs: {{a: {U}}}\noutputs: {{y: {{coords: {{t: [0, 1]}}}}}}\n" + QUICK
    model = "def f(a): return [max(0, a - 0.5) ** 2, a]"

    found = finish(tmp_path, text + "uncertainty: {thresholds: {y: 0}}", model_py=model)

    assert any("sit exactly" in doubt for doubt in found["uncertainty"].attrs["doubts"])


def test_what_joint_components_leave_out_stays_in_the_spread(tmp_path):
    text = f"inputs: {{a: {U}, b: {U}}}\noutputs: {{p: {{}}, q: {{}}, r: {{}}}}\n"
    text += QUICK.replace("quick", "quick, joint: [p, q, r], components: 1")
    model = "def f(a, b): return {'p': a, 'q': a + 0.1 * b, 'r': b + 0.3 * a}"

    found = finish(tmp_path, text, model_py=model)["uncertainty/r"]

    assert holds(found, "sd", np.sqrt(1.09 / 12)) and found["emulator_share"] > 0.2


@pytest.mark.slow
def test_the_spread_of_noisy_runs_has_an_interval_that_holds():
    """A right interval holds in fewer than 35 of 40 with probability 1.4%."""
    space, held = Space((Input("a", stats.uniform()),)), 0
    for rng in map(np.random.default_rng, range(40)):
        x = rng.random((40, 1))
        y = 0.5 * x[:, 0] + rng.normal(size=40)
        emulator = fit_emulator(x, y, rng=rng, noise=True, pool="single")
        surrogate = Surrogate.of(emulator, space, 79, rng=rng)
        scores = Evaluations.of(surrogate, [space.sample(64, rng=rng) for _ in range(8)])
        sd = moments(surrogate, scores, 40, rng=rng)["sd"]
        held += sd.low[0] < np.sqrt(1 + 0.25 / 12) < sd.high[0]
    assert held >= 35


def test_a_point_mass_is_at_most_its_value_and_not_above_it():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(600) < 0.7, 0, rng.gamma(2, 2, 600))
    laws = fit_density(rng.random((600, 1)), y, rng=0, inference="map").distributions(
        np.array([[0.5]])
    )

    assert laws.statistic(Statistic("above", 0)) == pytest.approx(np.mean(y > 0), abs=0.04)
    assert laws.cdf(0.0) + laws.sf(0.0) == pytest.approx(1, abs=1e-5)
    assert laws.cdf(-1e-3) < 0.01 and laws.quantile(0.5) == pytest.approx(0, abs=1e-12)


def test_the_error_of_fixing_a_correlated_input_can_exceed_the_variance(tmp_path):
    normal = "{normal: {mean: 0, sd: 1}}"
    text = f"inputs: {{a: {normal}, b: {normal}}}\ncorrelations: [[a, b, 0.9]]\n"
    text += "outputs: {y: {}}\nuncertainty: false\n" + QUICK.replace("sensitivity: false", "")

    found = finish(tmp_path, text, model_py="def f(a, b): return a - b")["sensitivity/y"]

    np.testing.assert_allclose(found["fixing_error"], 5, rtol=0.05)
