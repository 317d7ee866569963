"""Specimens with values of their own, against quadrature and known truths."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import softmax
from studies import finish, report, summary, update

from uqcore.inference.specimens.population import CENTRE_SD, Population
from uqcore.inputs import Input
from uqcore.space import Space

STUDY = """
inputs:
  stiffness: {normal: {mean: 10, sd: 2}, per: coupon}
  offset: {normal: {mean: 0, sd: 1}}
simulator: {python: 'model.py:f'}
outputs: {force: {coords: {strain: {start: 0, stop: 1, step: 0.25}}}, top: {}}
observations: {file: seen.csv, sd: {force: 0.5}}
sensitivity: false
"""
MODEL = """
import numpy as np
def f(stiffness, offset):
    return {"force": offset + stiffness * np.linspace(0, 1, 5), "top": stiffness}
"""
EXACT, STRAINS = "calibration: {discrepancy: none}\n", np.linspace(0, 1, 5)


def coupons(count, gap=0.0):
    rng = np.random.default_rng(0)
    stiffness = rng.normal(11, 1, count)
    return stiffness, rng.normal(0.3 + stiffness[:, None] * STRAINS + gap, 0.5)


def study(folder, y, more=EXACT):
    table = pd.DataFrame(y, [f"c{k}" for k in range(len(y))], pd.Index(STRAINS, name="strain"))
    text = table.rename_axis("coupon").stack().rename("force").to_csv()
    return finish(folder, STUDY + more, model_py=MODEL, seen_csv=text)


def exact_moments(y):
    """Return the means and sds of the offset, the first stiffness and a new one."""
    count, spreads = len(y), np.linspace(0.005, 8, 400)
    own = np.kron(np.eye(count, count + 1), STRAINS[:, None])
    design, misses = np.column_stack([np.ones(y.size), own]), (y - 10 * STRAINS).ravel()
    wanted, logs, means, variances = [0, 1, -1], [], [], []
    for spread in spreads:
        prior = np.pad(2 + spread**2 * np.eye(count + 1), (1, 0))
        prior[0, 0] = 1
        total = design @ prior @ design.T + 0.25 * np.eye(y.size)
        gain = np.linalg.solve(total, design @ prior[:, wanted])
        logs.append(
            stats.multivariate_normal(cov=total).logpdf(misses)
            + stats.t.logpdf(spread, 3, scale=2 / 6**0.5)
        )
        means.append(misses @ gain + [0, 10, 10])
        variances.append(prior.diagonal()[wanted] - (design @ prior[:, wanted] * gain).sum(0))
    weights = softmax(logs)
    mean = weights @ means
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def test_before_any_data_a_specimen_has_the_stated_variance():
    """The spreads' mean square is summed over their scores, which misses 0.01% of it beyond 7."""
    population = Population(Space(tuple(Input(name, stats.norm(), per="s") for name in "abc")))
    z = np.linspace(-7, 7, 1401)
    root = population.root(np.outer(z, np.ones(population.size)))

    spreads = softmax(-(z**2) / 2) @ (root**2).sum(2)

    np.testing.assert_allclose(spreads + CENTRE_SD**2, 1, rtol=1e-3)


@pytest.mark.slow
def test_each_value_and_a_new_specimen_have_their_exact_posterior(tmp_path):
    y = coupons(10)[1]
    mean, sd = exact_moments(y)
    more = EXACT + "reliability: {failure: {top: {above: 12}}}"

    results = study(tmp_path, y, more)

    posterior, new = results["calibration/posterior"], results["uncertainty/top"]
    draws = posterior["offset"], posterior["stiffness"].sel(coupon="c0")
    found = np.array([*((each.mean(), each.std()) for each in draws), (new["mean"], new["sd"])]).T
    assert posterior["stiffness"].dims == ("chain", "draw", "coupon")
    assert (abs(found[0] - mean) < 0.25 * sd).all() and (abs(found[1] / sd - 1) < 0.15).all()
    chance = results["reliability"]["probability"]
    assert chance == pytest.approx(stats.norm.sf(12, mean[2], sd[2]), rel=0.25)
    assert not results["calibration"].attrs["doubts"] and ">c9<" in report(results)
    assert update(results.study.path).computed == []


@pytest.mark.slow
def test_many_specimens_cost_no_more_runs_and_a_slip_in_one_is_named(tmp_path):
    stiffness, y = coupons(60)
    y[7, 3] *= 10

    many, few = study(tmp_path / "many", y), study(tmp_path / "few", y[:2])

    assert many.runs.sizes["run"] == few.runs.sizes["run"]
    assert [each["origin"] for each in many["calibration"].attrs["outliers"]] == [
        "seen.csv, row 40"
    ]
    draws = many["calibration/posterior"]["stiffness"]
    assert (abs(draws.mean(("chain", "draw")) - stiffness) < 4 * draws.std(("chain", "draw"))).all()
    assert "so few specimens" in " ".join(summary(few, "calibration").warnings)


@pytest.mark.slow
def test_a_wrong_limit_in_one_specimen_is_named(tmp_path):
    y = coupons(8)[1]
    cells = np.where(y < 1, "<1", y)
    cells[2, 3] = "<1"

    found = study(tmp_path, cells)["calibration"].attrs

    assert [each["origin"] for each in found["outliers"]] == ["seen.csv, row 15"]
    assert not found["doubts"]


@pytest.mark.slow
def test_what_the_model_misses_in_every_specimen_is_a_discrepancy_or_a_doubt(tmp_path):
    gap = 2 * np.sin(np.pi * STRAINS)
    stiffness, y = coupons(20, gap)

    results, exact = study(tmp_path / "gp", y, ""), study(tmp_path / "none", y)

    truth = 0.3 + stiffness.mean() * STRAINS + gap
    predicted = results.predict({"none": [0]}, real=True)["force_mean"]
    for found in (results["uncertainty/force"]["mean"], predicted):
        np.testing.assert_allclose(found, truth, atol=4 * 0.5 / 20**0.5)
    assert exact["calibration"].attrs["doubts"] and not results["calibration"].attrs["doubts"]


@pytest.mark.slow
def test_the_theophylline_example_agrees_with_fits_of_the_model_to_each_subject(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "theophylline"
    copy = shutil.copytree(example, tmp_path / "copy", ignore=shutil.ignore_patterns("*.uq"))
    model, fits = runpy.run_path(copy / "model.py"), []

    def misses(logs, rows):
        curve = model["simulate"](rows["dose"].iloc[0], *np.exp(logs))["conc"]
        return np.interp(rows["time"], model["HOURS"], curve) - rows["conc"]

    for _, rows in pd.read_csv(copy / "theophylline.csv").groupby("subject"):
        fits.append(optimize.least_squares(misses, [0.4, -3.2, -0.75], args=(rows,)))

    results = update(copy / "study.yaml")

    centre, chains = np.log(results["calibration/population"]["centre"]), ("chain", "draw")
    assert (abs(centre.mean(chains) - np.mean([f.x for f in fits], 0)) < centre.std(chains)).all()
    noise, squares = results["calibration/outputs/conc"]["noise_sd"], 2 * sum(f.cost for f in fits)
    assert abs(noise.mean() - np.sqrt(squares / (132 - 36))) < noise.std()
    assert "the 12 observed" in report(results) and not results["uncertainty"].attrs["doubts"]


@pytest.mark.slow
def test_a_population_may_be_wider_than_was_stated(tmp_path):
    stiffness = 10 + 8 * stats.norm.ppf((np.arange(12) + 0.5) / 12)

    results = study(tmp_path, stiffness[:, None] * STRAINS)

    low, high = results["calibration/population"]["spread"].quantile([0.025, 0.975])
    assert low < stiffness.std(ddof=1) < high


@pytest.mark.slow
@pytest.mark.parametrize("are_limits", [False, True])
def test_one_reading_of_each_specimen_needs_a_stated_error(tmp_path, are_limits):
    cells = [f"{'>' * are_limits}{y}" for y in coupons(12)[1][:, -1]]
    table = pd.DataFrame({"coupon": range(12), "top": cells}).to_csv(index=False)
    text = STUDY.replace(", sd: {force: 0.5}", ", sd: {top: 0.5}" * are_limits) + EXACT

    results = finish(tmp_path, text, model_py=MODEL, seen_csv=table)

    assert ("cannot be told" in " ".join(results["calibration"].attrs["doubts"])) != are_limits
