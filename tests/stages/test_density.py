"""The logistic Gaussian process and the `density` stage, against known distributions."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import finish, report, summary, write_study

from uqcore import load_study
from uqcore.analysis.validation.density_checks import DensityScores, cross_validate
from uqcore.emulators.packing import pack, unpack
from uqcore.emulators.slgp.density import restore_density
from uqcore.emulators.slgp.distributions import Bins, Distributions, Statistic
from uqcore.emulators.slgp.fit import fit_density
from uqcore.emulators.slgp.fourier import Fourier
from uqcore.emulators.slgp.location_scale import RunSites, fit_trend, unclip, with_intercept
from uqcore.emulators.slgp.logistic import Counts, LogisticField, cosines
from uqcore.errors import InputError
from uqcore.inference.abc.lookahead import choose_points, squared_error
from uqcore.sampling.hamiltonian import hamiltonian
from uqcore.stages.density.stage import load_densities
from uqcore.study.exchange.predicting import predict_table


def varying(x):
    return stats.norm(np.sin(4 * x[:, 0]), 0.2 + 0.4 * x[:, 0])


@pytest.fixture(scope="module")
def runs():
    rng = np.random.default_rng(1)
    x = rng.random((400, 1))
    return x, varying(x).rvs(random_state=rng)


@pytest.fixture(scope="module")
def fitted(runs):
    return fit_density(*runs, rng=0)


@pytest.mark.parametrize(
    ("kernel", "correlation"),
    [
        ("gaussian", lambda r: np.exp(-(r**2) / 2)),
        ("matern12", lambda r: np.exp(-r)),
        ("matern52", lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)),
    ],
)
def test_fourier_features_reproduce_their_kernel(kernel, correlation):
    fourier = Fourier.draw(2, kernel, rng=0, count=4096).at(np.log([0.3, 0.6]))
    u = np.random.default_rng(0).random((20, 2))

    waves = fourier(u)[:, 2:]

    r = np.linalg.norm((u - u[0]) / [0.3, 0.6], axis=1)
    np.testing.assert_allclose(waves @ waves[0], correlation(r), atol=0.02)


def test_laplace_covariance_inverts_the_numerical_hessian():
    rng = np.random.default_rng(0)
    sums = cosines(16, np.arange(1, 5))[rng.integers(16, size=30)]
    rows, columns = np.nonzero(np.ones((3, 4)))
    counts = Counts(np.zeros(16), np.ones(30), sums)
    field = LogisticField(counts, rng.normal(size=(30, 3)), rows, columns, rng.uniform(0.5, 1, 12))

    mode = field.mode(tolerance=1e-8)

    up, down = (field.log_density(mode.weights + h * np.eye(12))[1] for h in (0.01, -0.01))
    np.testing.assert_allclose((down - up) / 0.02 @ mode.root @ mode.root.T, np.eye(12), atol=0.01)
    np.testing.assert_allclose(up + down, 0, atol=0.01)


def test_hamiltonian_draws_follow_a_skewed_law_that_its_normal_guide_misses():
    def log_gamma(z):
        return (2 * z - np.exp(z)).sum(1), 2 - np.exp(z)

    mode, sd = np.log([2.0]), 0.5**0.5
    z = hamiltonian(log_gamma, mode, np.array([[sd]]), 1500, rng=np.random.default_rng(0))

    assert stats.kstest(z.ravel()[::4], stats.loggamma(2).cdf).pvalue > 1e-3
    assert stats.kstest(z.ravel()[::4], stats.norm(mode[0], sd).cdf).pvalue < 1e-3


@pytest.mark.parametrize("logarithm", [False, True])
def test_density_cdf_quantiles_and_moments_agree(logarithm):
    bins = Bins.around(np.random.default_rng(0).normal(size=50))
    mass = np.exp(bins.base) / np.exp(bins.base).sum()
    laws = Distributions(bins, mass[None, None], np.ones((1, 1)), np.full((1, 1), 0.3), logarithm)
    y = np.linspace(-5, 40, 200_001)
    density, step = np.exp(laws.logpdf(y[:, None, None]))[:, 0, 0], y[1] - y[0]
    p = np.array([1e-6, 0.3, 0.999])[:, None, None]

    np.testing.assert_allclose(
        np.cumsum(density) * step, laws.cdf(y[:, None, None]).ravel(), atol=1e-3
    )
    np.testing.assert_allclose(laws.cdf(laws.quantile(p)), p, rtol=1e-6)
    np.testing.assert_allclose(laws.sf(laws.quantile(p)), 1 - p, rtol=1e-6)
    mean = density @ y * step
    np.testing.assert_allclose(
        np.ravel(laws.moments()), [mean, density @ (y - mean) ** 2 * step], rtol=0.02
    )


def test_bands_hold_the_true_functionals(fitted):
    """Errors along a curve are far from independent, so coverage is averaged over four data sets.

    One fit's coverage has mean 0.95 and an sd of up to 0.08, so 0.8 is nearly four standard errors
    below: a false alarm about once in 500, allowing for the skew.
    """
    fits = [fitted]
    for seed in (2, 3, 4):
        rng = np.random.default_rng(seed)
        at = rng.random((400, 1))
        fits.append(fit_density(at, varying(at).rvs(random_state=rng), rng=0))
    x = np.linspace(0.03, 0.97, 30)[:, None]
    law = varying(x)
    truths = {
        Statistic("mean"): law.mean(),
        Statistic("median"): law.median(),
        Statistic("variance"): law.var(),
        Statistic("quantile", 0.9): law.ppf(0.9),
    }
    for which, truth in truths.items():
        draws = np.stack([fit.draws(which)(x) for fit in fits], axis=1)
        low, high = np.quantile(draws, [0.025, 0.975], axis=0)
        assert np.mean((low < truth) & (truth < high)) > 0.8, which
        assert np.mean(abs(truth - (low + high) / 2) < (high - low) / 8) < 0.8  # a quarter as wide
        assert np.median(high[0] - low[0]) < 0.35
    np.testing.assert_allclose(
        fitted.draws(Statistic("above", 0.5))(x).mean(0), law.sf(0.5), atol=0.12
    )


def test_samples_and_intervals_follow_the_predictive_law(fitted):
    x = np.full((20, 1), 0.6)
    p = fitted.predict(x[:1])

    sample = fitted.sample(x, rng=0).ravel()

    np.testing.assert_allclose(
        np.quantile(sample, [0.025, 0.975]), np.ravel(p.interval()), atol=0.07
    )
    assert sample.var() == pytest.approx(p.variance[0], rel=0.1)


def test_a_response_far_beyond_the_runs_has_a_finite_and_falling_log_density(fitted):
    scores = fitted.log_score(np.full((4, 1), 0.5), np.array([1.0, 10.0, 1e3, -1e9]))

    assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()


@pytest.mark.parametrize(("factor", "shift"), [(1e-12, 0), (1, -1e9)])
def test_units_do_not_matter(runs, fitted, factor, shift):
    x, y = runs
    other = fit_density(1e9 * x, factor * y + shift, rng=0)

    mean = (other.predict(1e9 * x[:20]).mean - shift) / factor

    np.testing.assert_allclose(mean, fitted.predict(x[:20]).mean, atol=0.02)


def test_noise_far_below_the_trend_is_resolved():
    rng = np.random.default_rng(0)
    x = rng.random((600, 2))
    law = stats.norm(100 * np.sin(3 * x[:, 0]) + 50 * x[:, 1], 0.3)
    y = law.rvs(random_state=rng)

    emulator = fit_density(x[:300], y[:300], rng=0, inference="laplace", kernel="gaussian")

    assert emulator.log_score(x[300:], y[300:]).mean() > law.logpdf(y)[300:].mean() - 0.2


def test_a_yes_or_no_output_gets_its_probability():
    rng = np.random.default_rng(0)
    x = rng.random((600, 1))
    emulator = fit_density(x, rng.random(600) < x[:, 0], rng=0)

    p = emulator.predict(np.array([[0.2], [0.8]]))

    np.testing.assert_allclose(p.mean, [0.2, 0.8], atol=0.08)
    np.testing.assert_allclose(p.variance, 0.16, atol=0.05)
    np.testing.assert_array_equal(p.interval(), [[0, 0], [1, 1]])


def test_a_field_that_splits_in_two_is_far_from_any_normal_law():
    rng = np.random.default_rng(5)
    x = rng.random((3500, 1))
    gap = 1.5 * x[:, 0]
    y = rng.normal(rng.choice([-1, 1], len(x)) * gap, 0.25)
    true = np.log((stats.norm.pdf(y, gap, 0.25) + stats.norm.pdf(y, -gap, 0.25)) / 2)[1500:].mean()
    normal = stats.norm.logpdf(y, 0, np.hypot(gap, 0.25))[1500:].mean()

    score = fit_density(x[:1500], y[:1500], rng=0, draws=40).log_score(x[1500:], y[1500:]).mean()

    assert (score - normal) / (true - normal) > 0.85


def test_swiss_temperatures_match_the_published_score(public_data):
    days = pd.read_csv(public_data / "swiss_temperature/daily.csv")
    x, y = days[["latitude", "longitude", "altitude"]].to_numpy(), days["t_mean"].to_numpy()
    held = (days["canton"] == "BE").to_numpy()

    assert fit_density(x[~held], y[~held], rng=0).log_score(x[held], y[held]).mean() > -3.400


@pytest.mark.parametrize(("shrink", "verdict"), [(1.0, "valid"), (0.5, "invalid")])
def test_validation_catches_an_overconfident_emulator(runs, fitted, shrink, verdict):
    fit = partial(fit_density, rng=0, like=fitted, inference="map")

    def refit(x, y):
        return fit(x, varying(x).mean() + shrink * (y - varying(x).mean()))

    assert cross_validate(*runs, refit, np.random.default_rng(0)).verdict() == verdict


def test_imaginary_batches_go_where_the_target_is(fitted):
    candidates = np.linspace(0, 1, 11)[:, None]
    for place in (0.1, 0.9):
        loss = squared_error(fitted.draws(Statistic("mean"))(np.array([[place]])))

        chosen = choose_points(fitted, candidates, loss, count=2, replicates=20, rng=0)

        assert np.abs(candidates[chosen[0]] - place) < 0.15


TABLE = """
    inputs:
      a: {uniform: [0, 1]}
      kind: {categorical: [low, high]}
    simulator: {table: runs.csv, stochastic: true}
    outputs: {y: {}, flat: {}}
    density:
      functionals: {y: [{above: 1}]}
      given: {y: {above: 2}}
"""


def table():
    rng = np.random.default_rng(0)
    a, high = rng.random(400), rng.random(400) < 0.5
    columns = {"a": a, "kind": np.where(high, "high", "low"), "y": rng.normal(a + high, 0.3)}
    return pd.DataFrame(columns | {"flat": 3.0}).to_csv(index=False)


@pytest.mark.slow
def test_a_table_gives_predictions_and_answers_the_inverse_question(tmp_path):
    points = "a,kind,y\n0.5,high,1.5\n0.5,low,1000\n"
    results = finish(tmp_path, TABLE, runs_csv=table(), points_csv=points)

    predicted = predict_table(results.study, tmp_path / "points.csv")

    np.testing.assert_allclose(predicted["y_mean"], [1.5, 0.5], atol=0.08)
    np.testing.assert_allclose(predicted["y_sd"], 0.3, atol=0.04)
    np.testing.assert_allclose(predicted["y_above_1"], [0.952, 0.048], atol=0.04)
    np.testing.assert_allclose(predicted[["flat_mean", "flat_low"]], 3)
    assert predicted["y_logpdf"][0] == pytest.approx(stats.norm.logpdf(0, 0, 0.3), abs=0.15)
    assert -np.inf < predicted["y_logpdf"][1] < -100
    a = np.linspace(0, 1, 1001)
    likelihood = stats.norm.sf(2, a + 1, 0.3)
    answer = results["density/y/given_1"]
    assert answer.attrs["probability"][1] < likelihood.mean() / 2 < answer.attrs["probability"][2]
    assert answer["draws"][:, 0].mean() == pytest.approx(
        a @ likelihood / likelihood.sum(), abs=0.05
    )
    assert results["density/y"].attrs["verdict"] == "valid"
    assert load_densities(results.tree("density"))["y"].count == 400
    assert "flat is constant: every run gave 3." in summary(results, "density").findings
    assert "The distribution of y" in report(results)


MODEL = """
    import numpy as np

    def simulate(a, seed):
        return {"y": np.random.default_rng(seed).gamma(3, a), "curve": [a, a]}
"""
STUDY = """
    inputs: {a: {loguniform: [0.1, 10]}}
    simulator: {python: model.py:simulate, stochastic: true}
    outputs: {y: {}, curve: {coords: {t: [0, 1]}}}
"""


def test_the_default_design_is_topped_up_within_the_budget(tmp_path):
    text = STUDY + "    budget: 60\n    density: {inference: laplace}"

    results = finish(tmp_path, text, model_py=MODEL)

    assert results.runs.sizes["run"] == 60
    low, high = load_densities(results.tree("density"))["y"].predict(np.ones((1, 1))).interval()
    assert 0 < low < 1.5 and 5 < high < 12


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("density: {outputs: [curve]}", "single number"),
        ("density: {given: {z: 1}}", "'z' is not an output"),
        ("density: {functionals: {y: [{quantile: 95}]}}", "less than 1"),
        ("density: {}\n    design: {size: 5}", "needs 20 to"),
    ],
)
def test_what_cannot_work_is_refused_before_any_run(tmp_path, section, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(tmp_path, f"{STUDY}    {section}", model_py=MODEL))


@pytest.mark.slow
def test_an_output_that_is_often_exactly_zero_keeps_that_probability():
    rng = np.random.default_rng(0)
    x = rng.random((400, 1))
    y = np.maximum(0, rng.normal(x[:, 0] - 0.5, 0.5))
    emulator = fit_density(x, y, rng=0, draws=40)

    p = emulator.predict(np.array([[0.15], [0.85]]))

    np.testing.assert_allclose(p.cdf(1e-4), stats.norm.cdf([0.7, -0.7]), atol=0.08)
    assert (p.cdf(-1e-3) < 1e-3).all()
    refit = partial(fit_density, rng=0, like=emulator, inference="map")
    assert cross_validate(x, y, refit, rng).verdict() == "valid"


@pytest.mark.slow
def test_small_noise_is_resolved_between_a_floor_and_a_ceiling():
    rng = np.random.default_rng(0)
    x = rng.random((500, 1))
    y = np.clip(rng.normal(100 * (x[:, 0] - 0.1), 1), 0, 70)
    emulator = restore_density(fit_density(x, y, rng=0, draws=40).state())

    p = emulator.predict(np.array([[0.02], [0.3], [0.6], [0.95]]))

    np.testing.assert_allclose(p.mean, [0, 20, 50, 70], atol=0.3)
    np.testing.assert_allclose(np.sqrt(p.variance), [0, 1, 1, 0], atol=0.15)
    np.testing.assert_allclose(p.logpdf(np.array([0, 20, 50, 70])), [0, -0.92, -0.92, 0], atol=0.2)
    np.testing.assert_array_equal(np.array(p.interval())[:, [0, 3]], [[0, 70], [0, 70]])
    refit = partial(fit_density, rng=0, like=emulator, inference="map")
    assert cross_validate(x, y, refit, rng).verdict() == "valid"


@pytest.mark.slow
def test_imputations_together_know_a_clipped_mean_as_well_as_a_tobit_fit_does():
    """Of 400 standard normal runs 70% are clipped, so the mean's error is 0.09, not 0.05."""
    rng, cut, sites = (
        np.random.default_rng(0),
        0.524,
        RunSites(np.zeros((1, 1)), np.zeros(400, int)),
    )
    y, tuning = (
        np.maximum(cut, rng.normal(size=400)),
        (Fourier.draw(1, "gaussian", rng=0, count=2), 0),
    )
    start = fit_trend(sites.of(y > cut), y[y > cut], tuning, tuning)

    trends, *_ = unclip(sites, y, -1.0 * (y == cut), start, tune=True, rng=rng)

    at = with_intercept(trends[0].mean.tuning[0], sites.u)[0]
    means = np.array([trend.mean.sample(200, rng) @ at for trend in trends])
    assert means.std() == pytest.approx(0.09, rel=0.35) and means.std() > 1.2 * means[-1].std()
    assert abs(means.mean()) < 4 * 0.09


@pytest.mark.slow
def test_a_large_count_that_reaches_zero_keeps_its_spread():
    rng = np.random.default_rng(0)
    x, new = rng.random((500, 1)), np.array([0.03, 0.1, 0.3, 0.9])

    p = fit_density(x, rng.poisson(200 * x[:, 0] ** 2), rng=0, draws=40).predict(new[:, None])

    np.testing.assert_allclose(np.sqrt(p.variance), np.sqrt(200) * new, rtol=0.25)
    assert p.logpdf(0.0)[0] == pytest.approx(stats.poisson.logpmf(0, 200 * 0.03**2), abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e6])
def test_zeros_that_are_no_tail_stay_apart_and_score_their_log_probability(unit):
    rng = np.random.default_rng(0)
    x = rng.random((500, 1))
    y = unit * (rng.random(500) < 0.7) * rng.normal(20 + 100 * x[:, 0], 1)

    emulator = fit_density(x, y, rng=0, draws=40)

    assert not emulator.trend
    assert np.exp(emulator.log_score(x, 0 * y)).mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("logarithm", [False, True])
def test_a_clipped_law_is_that_of_clipped_draws(logarithm):
    bins = Bins.around(np.random.default_rng(0).normal(size=500))
    mass = np.exp(bins.base) / np.exp(bins.base).sum()
    parts = bins, mass[None, None], np.ones((1, 1)), np.ones((1, 1)), logarithm
    y = np.clip(
        Distributions(*parts).quantile(np.arange(0.5, 20_000)[:, None, None] / 20_000), 0.8, 2.5
    )
    low, high, at = np.mean(y == 0.8), np.mean(y == 2.5), np.array([0, 0.8, 2.5, 3])[:, None, None]

    laws = Distributions(*parts, floor=0.8, ceiling=2.5)

    np.testing.assert_allclose(np.ravel(laws.moments()), [y.mean(), y.var()], rtol=2e-3)
    np.testing.assert_allclose(np.exp(laws.logpdf(at)).ravel(), [0, low, high, 0], atol=1e-4)
    np.testing.assert_allclose(laws.cdf(at).ravel(), [0, low, 1, 1], atol=1e-4)
    np.testing.assert_allclose(laws.sf(at), 1 - laws.cdf(at), atol=1e-9)


@pytest.mark.parametrize(("sd", "verdict"), [(1, "valid"), (3, "suspect")])
def test_validation_catches_an_inflated_sd_behind_right_quantiles(sd, verdict):
    errors, unused = np.random.default_rng(0).normal(size=500), np.zeros((3, 500))

    held = DensityScores(
        np.arange(500), *unused, stats.norm.cdf(errors), errors**2, np.full(500, sd**2)
    )

    assert held.verdict() == verdict


def test_small_counts_keep_their_spread_beside_large_ones():
    """About 120 runs inform the lowest rate, 0.14, whose sd they give to 12%."""
    rng, at = np.random.default_rng(3), np.array([[0.2], [0.5], [0.9]])
    x = rng.random((600, 1))
    emulator = fit_density(x, rng.poisson(np.exp(5 * x[:, 0] - 3)), rng=0, draws=40)

    for each in (emulator, restore_density(unpack(*pack(emulator.state())))):
        sd = np.sqrt(each.predict(at).variance)
        assert sd == pytest.approx(np.exp((5 * at[:, 0] - 3) / 2), rel=0.25)


def test_a_very_skewed_lognormal_has_the_sd_that_its_logarithms_imply():
    """The sample's own error in sigma is large, so the reference is the exact model's fit."""
    rng = np.random.default_rng(4)
    x, logs = rng.random((1000, 1)), rng.normal(0, 2, 1000)
    emulator = fit_density(x, np.exp(logs + 2 * x[:, 0]), rng=0, draws=40)

    sd = np.sqrt(emulator.predict(np.array([[0.5]])).variance)
    assert sd == pytest.approx(
        stats.lognorm(logs.std(), 0, np.exp(1 + logs.mean())).std(), rel=0.25
    )
