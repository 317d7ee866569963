"""Approximate Bayesian computation, against posteriors that are known exactly."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import finish, report, summary, update, write_study

from uqcore import load_study, run
from uqcore.errors import InputError, UqflowError
from uqcore.inference.abc.adjustment import adjust
from uqcore.inference.abc.samplers import accept, propose_step
from uqcore.inputs import Input
from uqcore.runner.driver.threads import ThreadPool
from uqcore.sampling.populations import Coordinates, modes
from uqcore.space import Space
from uqcore.study.changes import settle_change
from uqcore.study.steps.proposing import propose
from uqcore.study.steps.simulating import simulate

MODEL = """
    import time

    import numpy as np

    def mean_of_ten(mu, seed):
        return {"y": np.random.default_rng(seed).normal(mu, 1, 10).mean()}

    def one(mu, seed):
        return {"y": np.random.default_rng(seed).normal(mu, 1)}

    def squared(mu, seed):
        return {"y": np.random.default_rng(seed).normal(mu**2, 0.2)}

    def coin(mu, seed):
        return {"y": np.random.default_rng(seed).binomial(10, mu)}

    def line(mu, load, seed=None):
        return {"y": mu * load + (0 if seed is None else np.random.default_rng(seed).normal())}

    def curve(mu, seed):
        return {"y": mu * np.arange(60) / 60 + np.random.default_rng(seed).normal(size=60)}

    def coast(mu, seed):
        return {"y": np.random.default_rng(seed).normal(mu * np.array([np.nan, 1, 1, np.nan]))}

    def mixed(mu, kind, seed):
        return {"y": np.random.default_rng(seed).normal(mu + 2 * (kind == "b"), 1)}

    def unreliable(mu, seed):
        if seed % 10 == 0:
            raise RuntimeError("diverged")
        return one(mu, seed)

    def slow_when_large(mu, seed):
        time.sleep(0.001 * (mu + 5))
        return one(mu, seed)

    def difference(mu, other, seed, **idle):
        return one(10 * (mu - other), seed)

    def doubled(y):
        return {"twice": 2 * np.mean(y)}

    def gap(simulated, observed):
        return abs(simulated[0] - observed[0])
"""


def text(abc, function="one", inputs="mu: {uniform: [-5, 5]}", y="{}", sd="{}", stochastic=True):
    return f"""
        inputs: {{{inputs}}}
        simulator: {{python: "model.py:{function}", stochastic: {stochastic}}}
        outputs: {{y: {y}}}
        observations: {{file: seen.csv, sd: {sd}}}
        abc: {{{abc}}}
        emulator: false
    """


def study(folder, *args, seen="y\n0\n", **kwargs):
    return load_study(write_study(folder, text(*args, **kwargs), model_py=MODEL, seen_csv=seen))


def abc_of(loaded):
    return run(loaded, report=False).tree("abc")


def posterior(folder, *args, **kwargs):
    return abc_of(study(folder, *args, **kwargs))["posterior"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "budget"),
    [
        ("rejection", 12_000),
        ("sequential", 4000),
        ("mcmc", 4000),
        ("slgp", 600),
    ],
)
def test_the_tolerance_adds_a_third_of_its_square_to_the_variance(tmp_path, method, budget):
    """The margin is over three standard errors, and excludes both 0.1 and 0.1 + 0.8^2."""
    settings = f"budget: {budget}, method: {method}, tolerance: 0.8, scale: false"

    result = abc_of(study(tmp_path, settings, "mean_of_ten"))

    mu = result["posterior/mu"]
    assert mu.dims == ("chain", "draw") and len(np.unique(mu)) >= 2000
    assert mu.var() == pytest.approx(1 / 10 + 0.8**2 / 3, rel=0.2 if method == "slgp" else 0.1)
    rate, error = result.attrs["evidence"]
    assert abs(rate - 0.16) < 3.5 * error


def test_chains_alone_follow_the_abc_posterior_under_a_normal_prior():
    coordinates, rng = Coordinates(Space((Input("mu", stats.norm()),))), np.random.default_rng(0)
    states = rng.normal(1, 1.5, (2000, 1))
    for _ in range(250):
        step = propose_step(coordinates, states, len(states), rng)
        distance = np.abs(rng.normal(step.v[:, 0]) - 1)
        moves = accept(coordinates, states, step.v, distance, 0.3, rng)
        states[moves] = step.v[moves]

    assert states.mean() == pytest.approx(0.49, abs=0.06)  # 1 if the prior were ignored
    assert states.var() == pytest.approx(0.51, abs=0.06)


def test_a_tolerance_of_zero_gives_the_exact_posterior_and_evidence(tmp_path):
    settings = "budget: 8000, method: rejection, tolerance: 0"
    coin = study(tmp_path, settings, "coin", "mu: {uniform: [0, 1]}", seen="y\n8\n")

    result = abc_of(coin)

    assert (
        stats.kstest(result["posterior/mu"].values.ravel(), stats.beta(9, 3).cdf).statistic < 0.06
    )
    assert result.attrs["evidence"][0] == pytest.approx(1 / 11, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("adjusted", "variance"), [(True, 0.1), (False, 0.1 + 4 / 3)])
def test_regression_removes_the_blur_of_a_wide_tolerance(tmp_path, adjusted, variance):
    settings = f"budget: 3000, method: rejection, tolerance: 2, scale: false, adjust: {adjusted}"

    assert posterior(tmp_path, settings, "mean_of_ten")["mu"].var() == pytest.approx(variance, 0.15)


@pytest.mark.slow
def test_each_mode_is_adjusted_on_its_own(tmp_path):
    settings = "budget: 3000, method: rejection, tolerance: 2, scale: false, adjust: true"

    mu = posterior(tmp_path, settings, "squared", seen="y\n9\n")["mu"].values

    assert np.mean(mu > 0) == pytest.approx(0.5, abs=0.08)
    assert np.abs(mu).std() == pytest.approx(0.2 / 6, rel=0.2)  # 0.2 without adjustment


@pytest.mark.parametrize(("gap", "count"), [(0, 1), (12, 2)])
def test_modes_are_found_only_where_there_are_some(gap, count):
    v = np.random.default_rng(0).standard_t(8, (600, 4))
    v[:200, 2] += gap

    assert len(modes(v)) == count


def test_many_useless_summaries_do_not_narrow_the_posterior():
    rng = np.random.default_rng(0)
    v, coordinates = rng.normal(size=(120, 1)), Coordinates(Space((Input("mu", stats.norm()),)))

    adjusted, _ = adjust(coordinates, v, rng.normal(size=(120, 100)), np.ones(120))

    assert adjusted.std() == pytest.approx(v.std(), rel=0.1)  # least squares leaves 0.4 of it


@pytest.mark.slow
def test_adjusted_draws_stay_within_the_prior(tmp_path):
    mu = posterior(tmp_path, "budget: 3000", inputs="mu: {uniform: [0, 10]}", seen="y\n-0.5\n")[
        "mu"
    ]

    assert mu.min() >= 0
    assert mu.mean() == pytest.approx(stats.truncnorm(0.5, 20, -0.5).mean(), abs=0.1)


@pytest.mark.slow
def test_replicates_and_controls_each_take_a_run(tmp_path):
    inputs = "mu: {normal: {mean: 0, sd: 3}}, load: {uniform: [0, 3], control: true}"
    seen = "load,y\n1,0.5\n2,2.5\n2,1.5\n"
    loaded = study(tmp_path, "budget: 6000", "line", inputs, seen=seen)

    results = run(loaded, report=False)

    assert results.runs.sizes["run"] == 6000
    assert results.runs["load"].values[:3].tolist() == [1, 2, 2]
    mu, precision = results["abc/posterior"]["mu"], 9 + 1 / 9
    assert mu.mean() == pytest.approx(8.5 / precision, abs=0.08)
    assert mu.var() == pytest.approx(1 / precision, rel=0.35)


@pytest.mark.slow
def test_a_deterministic_simulator_gets_the_measurement_error(tmp_path):
    inputs = "mu: {uniform: [-5, 5]}, load: {fixed: 1}"
    settings = {"sd": "{y: 0.5}", "stochastic": False, "seen": "y\n1\n1.2\n0.6\n1.2\n"}

    mu = posterior(tmp_path, "budget: 3000", "line", inputs, **settings)["mu"]

    assert mu.mean() == pytest.approx(1, abs=0.06) and mu.std() == pytest.approx(0.25, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("function", "sd"), [("line", 0.01), ("one", 0.59)])
def test_replicates_count_by_their_precision(tmp_path, function, sd):
    """A plain mean gives 0.14 for `line`, and a weighted one alone 1 for the noisy `one`."""
    noisy, seen = function == "one", "y,e\n0.5,0.01\n0.8,0.3\n0.7,0.3\n"
    inputs = "mu: {uniform: [-3, 3]}" + ", load: {fixed: 1}" * (not noisy)

    drawn = posterior(
        tmp_path, "budget: 3000", function, inputs, sd="{y: e}", stochastic=noisy, seen=seen
    )

    assert drawn["mu"].mean() == pytest.approx(0.66 if noisy else 0.5, abs=sd / 2)
    assert drawn["mu"].std() == pytest.approx(sd, rel=0.25)


@pytest.mark.slow
def test_only_measurements_on_masked_cells_are_left_out(tmp_path):
    y = f"{{coords: {{t: {[k / 3 for k in range(4)]}}}}}"
    seen = "t,y\n0.3333333,1\n1,9\n0.6666667,2\n"
    loaded = study(tmp_path, "budget: 1000", "coast", y=y, seen=seen)

    result = abc_of(loaded)

    said = loaded.problem.stages["abc"].summarise(result, loaded.problem)
    assert any(text.startswith("1 observation of y lies where") for text in said.warnings)
    assert result["posterior/mu"].mean() == pytest.approx(1.5, abs=0.25)
    with pytest.raises(UqflowError, match="gives no value of y where it was observed"):
        posterior(tmp_path, "budget: 1000", "coast", y=y, seen="t,y\n1,9\n")


@pytest.mark.slow
def test_too_few_whole_data_sets_are_blamed_on_the_failed_runs(tmp_path):
    settings, seen = text("budget: 800", "unreliable"), "y\n" + "0\n1\n" * 10

    with pytest.raises(UqflowError, match="takes 20 runs, and one failed run voids it"):
        finish(tmp_path, settings, model_py=MODEL, seen_csv=seen)


@pytest.mark.slow
def test_waves_aimed_at_other_observations_raise_a_doubt_until_they_are_made_up_for(tmp_path):
    def said(budget, seen):
        settings = text(f"budget: {budget}", "mean_of_ten")
        return summary(finish(tmp_path, settings, model_py=MODEL, seen_csv=f"y\n{seen}\n"), "abc")

    first, nudged, moved, raised = said(200, -3), said(200, -3.01), said(200, 3), said(360, 3)

    assert "have changed" not in " ".join([*first.warnings, *raised.warnings])
    assert "have changed" in " ".join(nudged.warnings)
    assert "Raise `abc.budget` by 160" in " ".join(moved.doubts)
    assert not (first.doubts or nudged.doubts or raised.doubts)


@pytest.mark.slow
def test_a_curve_is_compared_by_coordinate_whatever_the_order_of_rows(tmp_path):
    t = np.random.default_rng(0).permutation(60)[:40]
    seen = pd.DataFrame({"t": t, "y": 2 * t / 60}).to_csv(index=False)
    y = "{coords: {t: {start: 0, stop: 59}}}"

    mu = posterior(tmp_path, "budget: 3000", "curve", y=y, seen=seen)["mu"]

    assert mu.mean() == pytest.approx(2, abs=0.1)
    assert mu.std() == pytest.approx(1 / np.linalg.norm(t / 60), rel=0.25)


@pytest.mark.slow
def test_a_categorical_input_gets_its_probabilities(tmp_path):
    inputs = "mu: {normal: {mean: 0, sd: 1}}, kind: {categorical: [a, b]}"

    drawn = posterior(tmp_path, "budget: 5000", "mixed", inputs, seen="y\n2\n")

    assert drawn["kind"].attrs["levels"] == ["a", "b"]
    assert (drawn["kind"] == 1).mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.07)


@pytest.mark.slow
def test_many_idle_inputs_do_not_ruin_the_weights(tmp_path):
    names = ["mu", "other", *(f"idle{i}" for i in range(28))]
    inputs = ", ".join(f"{name}: {{uniform: [0, 1]}}" for name in names)

    drawn = posterior(tmp_path, "budget: 2000", "difference", inputs)

    assert drawn.attrs["effective_size"] > 150
    assert (drawn["mu"] - drawn["other"]).std() == pytest.approx(0.096, rel=0.3)
    assert drawn["idle0"].std() == pytest.approx(12**-0.5, rel=0.15)


@pytest.mark.slow
def test_an_observation_out_of_reach_is_named(tmp_path):
    loaded = study(tmp_path, "budget: 500", seen="y\n100\n")

    doubts = loaded.problem.stages["abc"].doubts(abc_of(loaded), loaded.problem)

    assert any("does not reproduce the observed y" in doubt.cause for doubt in doubts)


def test_tolerance_summaries_and_distance_change_with_no_new_run(tmp_path):
    files = {"model_py": MODEL, "seen_csv": "y\n0\n"}
    first = finish(tmp_path, text("budget: 100, tolerance: 2, scale: false"), **files)
    seeds, distance = first.runs["run_seed"].values, first["abc"]["distance"].values
    settings = "budget: 100, tolerance: 3, summaries: 'model.py:doubled', distance: 'model.py:gap'"

    second = finish(tmp_path, text(settings), **files)

    assert second.computed == ["abc"]
    np.testing.assert_array_equal(second.runs["run_seed"], seeds)
    np.testing.assert_allclose(second["abc"]["distance"], 2 * distance)
    assert second["abc"].attrs["accepted"] == np.sum(distance <= 1.5)


@pytest.mark.parametrize("method", ["sequential", "mcmc"])
def test_failed_runs_and_an_unreachable_tolerance_end_within_the_budget(tmp_path, method):
    settings = text(f"budget: 120, tolerance: 1e-9, method: {method}", "unreliable")

    results = finish(tmp_path, settings, model_py=MODEL, seen_csv="y\n0\n")

    said, failed = summary(results, "abc"), int((results.runs["run_status"] == "failed").sum())
    assert results.runs.sizes["run"] == 120 and failed > 0
    assert "without reaching the tolerance of 1e-9" in said.doubts[0]
    assert any(warning.startswith(f"{failed} of 120 runs failed") for warning in said.warnings)
    assert abs(results["abc/posterior"]["mu"].mean()) < 1


@pytest.mark.slow
def test_an_interruption_does_not_favour_the_quick_runs(tmp_path):
    settings, files = (
        text("budget: 100", "slow_when_large"),
        {"model_py": MODEL, "seen_csv": "y\n0\n"},
    )
    whole = finish(tmp_path / "whole", settings, **files)
    path = write_study(tmp_path / "broken", settings, **files)
    broken = load_study(path)
    with broken.folder.writing():
        settle_change(broken)
        points = propose(broken, "abc", [])
        simulate(broken, points, ThreadPool)
        quick = [point for point in propose(broken, "abc", points) if point.inputs["mu"] < 0]
        assert simulate(broken, points + quick, ThreadPool).sizes["run"] > len(points)

    resumed = update(path, workers=1)

    np.testing.assert_array_equal(resumed["abc/posterior"]["mu"], whole["abc/posterior"]["mu"])


def table_study(prior, abc=""):
    return f"""
        inputs: {{mu: {prior}}}
        simulator: {{table: runs.csv, stochastic: true}}
        outputs: {{y: {{}}}}
        observations: {{file: seen.csv}}
        abc: {{{abc}}}
        emulator: false
    """


def table(law, n=1500):
    rng = np.random.default_rng(0)
    mu = law.rvs(n, random_state=rng)
    return pd.DataFrame({"mu": mu, "y": rng.normal(mu)}).to_csv(index=False)


def test_rivals_get_the_bayes_factor_of_their_marginal_likelihoods(tmp_path):
    wide = table_study("{normal: {mean: 0, sd: 6}}").replace("runs.csv", "wide.csv")
    far = table_study("{normal: {mean: 90, sd: 1}}").replace("runs.csv", "far.csv")
    files = {"wide_yaml": wide, "far_yaml": far, "seen_csv": "y\n0\n"}
    laws = {"runs_csv": stats.norm(), "wide_csv": stats.norm(0, 6), "far_csv": stats.norm(90)}
    files |= {name: table(law) for name, law in laws.items()}
    ours = table_study("{normal: {mean: 0, sd: 1}}", "rivals: [wide.yaml, far.yaml]")

    results = finish(tmp_path, ours, **files)

    wide, far = (results["abc/rivals"].sel(rival=name) for name in ("wide.yaml", "far.yaml"))
    assert abs(wide["log10_factor"] - np.log10(37 / 2) / 2) < 3 * wide["log10_factor_error"] < 0.5
    assert far["bound"] == 1 and far["log10_factor"] > 1
    assert "favour this simulator over far.yaml by a factor of at least" in report(results)


@pytest.mark.parametrize("method", ["rejection", "slgp"])
@pytest.mark.slow
def test_only_the_emulator_undoes_a_design_that_is_not_the_prior(tmp_path, method):
    settings = table_study("{uniform: [-4, 4]}", f"method: {method}, tolerance: 0.5, scale: false")
    runs = table(stats.beta(3, 1, -4, 8), 800)

    results = finish(tmp_path, settings, runs_csv=runs, seen_csv="y\n0\n")

    right = method == "slgp"
    assert (abs(results["abc/posterior"]["mu"].mean()) < 0.25) == right
    assert any("not spread as the priors" in d for d in summary(results, "abc").doubts) != right


@pytest.mark.parametrize(
    ("settings", "seen", "message"),
    [
        ("", "y\n0\n", "how many runs"),
        ("budget: 100", "y\n0\n1\n2\n", "at least 120 runs"),
        ("budget: 100, distance: euclidian", "y\n0\n", "Did you mean 'euclidean'"),
        ("budget: 100, summaries: 'model.py:gap'", "y\n0\n", "called with the observed outputs"),
        ("budget: 100, distance: 'model.py:doubled'", "y\n0\n", "simulated and the observed"),
        ("budget: 100, method: slgp, adjust: true", "y\n0\n", "no accepted runs"),
    ],
)
def test_what_cannot_work_is_refused_before_any_run(tmp_path, settings, seen, message):
    with pytest.raises(InputError, match=message):
        study(tmp_path, settings, seen=seen)
