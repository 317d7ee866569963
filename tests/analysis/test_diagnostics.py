import numpy as np
import pytest
from scipy import linalg, stats

from uqcore import fit_emulator
from uqcore.analysis.validation.diagnostics import (
    mahalanobis_distribution,
    square_root,
    uncorrelate,
)
from uqcore.analysis.validation.holdout import folds
from uqcore.analysis.validation.verdict import assess


@pytest.mark.parametrize(
    ("size", "dof", "sd", "quartiles"),
    [(25, 17, 12.403, [16.530, 22.343, 30.382]), (30, 47, 10.230, [22.713, 28.491, 35.605])],
)
def test_the_mahalanobis_law_has_its_known_moments_and_quartiles(size, dof, sd, quartiles):
    law = mahalanobis_distribution(size, dof)

    assert law.mean() == pytest.approx(size)
    assert law.std() == pytest.approx(sd, abs=1e-3)
    assert law.ppf([0.25, 0.5, 0.75]) == pytest.approx(quartiles, abs=1e-3)


@pytest.mark.parametrize(("inflation", "uniform"), [(1.0, True), (0.5, False), (2.0, False)])
def test_distances_follow_the_law_only_under_the_true_covariance(inflation, uniform):
    dof, covariance = 12, linalg.toeplitz(0.6 ** np.arange(5))
    errors = stats.multivariate_t(shape=covariance * (dof - 2) / dof, df=dof).rvs(600, 7)
    root = square_root(inflation * covariance)

    distances = [np.sum(uncorrelate(error, root).pivoted ** 2) for error in errors]

    assert (stats.kstest(distances, mahalanobis_distribution(5, dof).cdf).pvalue > 1e-3) == uniform


def test_each_decomposition_matches_its_definition():
    rng = np.random.default_rng(0)
    half, error = rng.normal(size=(6, 9)), rng.normal(size=6)
    covariance = half @ half.T

    found = uncorrelate(error, square_root(covariance))

    values, vectors = linalg.eigh(covariance)
    factor, pivots, *_ = linalg.lapack.dpstrf(covariance, lower=True)
    assert abs(found.eigen) == pytest.approx(abs(error @ vectors / np.sqrt(values))[::-1])
    assert found.cholesky == pytest.approx(linalg.solve(np.linalg.cholesky(covariance), error))
    assert found.pivots.tolist() == (pivots - 1).tolist()
    assert found.pivoted == pytest.approx(linalg.solve(np.tril(factor), error[pivots - 1]))


def wavy(x):
    return np.sin(9 * x[:, 0]) * np.cos(6 * x[:, 1]) + x[:, 2]


def series(x):
    t = np.linspace(0, 1, 30)
    return np.outer(wavy(x), t) + np.outer(np.sin(8 * x[:, 2]) * x[:, 0], np.sin(5 * t))


def own_verdicts(function, factor, count, exact):
    """Judge an emulator by runs that are drawn from itself, with `factor` times its sd."""
    rng = np.random.default_rng(1)
    x, new = rng.random((70, 3)), rng.random((30, 3))
    emulator = fit_emulator(x, function(x), rng=0, pool="single")
    form, mean = emulator.components(), emulator.mean(new)
    laws = [
        stats.multivariate_t(shape=s.joint(new)[1] * (s.dof - 2) / s.dof, df=s.dof, seed=rng)
        for s in form.scores
    ]
    verdicts = []
    for _ in range(count):
        error = np.column_stack([law.rvs() for law in laws]) @ form.basis.T
        error += rng.normal(size=(30, form.residual.shape[1])) @ form.residual.T
        y = mean + factor * error.reshape(mean.shape)
        verdicts.append(assess(emulator, new, y, rng=rng, seen=function(x), exact=exact).verdict)
    return np.array(verdicts)


@pytest.mark.slow
def test_an_emulator_that_is_right_is_invalid_one_time_in_a_hundred():
    verdicts = own_verdicts(wavy, 1.0, 800, exact=False)

    # For a rate of 1%, the count leaves these limits with probability 0.001.
    assert 1 <= np.sum(verdicts == "invalid") <= 18
    assert np.mean(verdicts == "valid") > 0.9


@pytest.mark.slow
def test_fits_to_draws_from_the_assumed_process_are_seldom_invalid():
    rng, found = np.random.default_rng(5), []
    for _ in range(200):
        x = rng.random((78, 6))
        h = np.sqrt(5) / 2 * abs(x[:, None] - x)
        y = np.linalg.cholesky(((1 + h + h * h / 3) * np.exp(-h)).prod(-1)) @ rng.normal(size=78)
        emulator = fit_emulator(x[:60], y[:60], rng=0, pool="single")
        found.append(assess(emulator, x[60:], y[60:], seen=y[:60], exact=True))

    # In 800 other draws the rate was 1.5%, and 9% by the bare F law. At 1.5%, the count is over the
    # limit of 9 with probability 0.001; at 9%, it is within it with probability 0.012.
    limit = stats.binom.isf(0.0015, 200, 0.015)
    assert sum(each.verdict == "invalid" for each in found) <= limit
    assert sum(each.mahalanobis_quantile > 0.99 for each in found) > limit


@pytest.mark.parametrize(("function", "exact"), [(wavy, True), (wavy, False), (series, False)])
def test_half_the_right_sd_is_caught_and_the_right_sd_is_not(function, exact):
    assert np.mean(own_verdicts(function, 2.0, 25, exact) == "invalid") >= 0.8
    assert np.mean(own_verdicts(function, 1.0, 25, exact) == "valid") >= 0.8


def test_intervals_that_are_too_wide_are_never_invalid():
    assert set(own_verdicts(wavy, 0.3, 5, exact=True)) == {"suspect"}
    assert set(own_verdicts(wavy, 0.4, 5, exact=False)) == {"valid"}


def test_the_cause_names_the_input_along_which_errors_grow():
    rng = np.random.default_rng(2)
    x, new = rng.random((70, 3)), rng.random((60, 3))
    emulator = fit_emulator(x, wavy(x), rng=0, pool="single")
    p = emulator.predict(new)

    y = p.mean + np.sqrt(p.variance) * rng.normal(size=60) * 8 * new[:, 1] ** 2
    found = assess(emulator, new, y)

    assert found.verdict == "invalid"
    assert "high values of x2" in found.cause


def test_an_emulator_that_explains_nothing_is_invalid():
    rng = np.random.default_rng(3)
    x, y = rng.random((90, 2)), rng.normal(size=90)

    found = assess(fit_emulator(x[:50], y[:50], rng=0, pool="quick"), x[50:], y[50:])

    assert found.verdict == "invalid"
    assert found.relative_error > 0.9


@pytest.mark.parametrize("change", [lambda y: y + 1e6, lambda y: y * 1e-12])
def test_the_diagnostics_do_not_depend_on_units(change):
    x = np.random.default_rng(4).random((70, 3))

    def diagnosed(y):
        found = assess(fit_emulator(x[:50], y[:50], rng=0, pool="single"), x[50:], y[50:])
        return found.relative_error, found.mahalanobis, found.chi_squared, found.coverage

    assert diagnosed(change(wavy(x))) == pytest.approx(diagnosed(wavy(x)), rel=1e-2)


def test_folds_keep_replicates_together_and_stop_when_enough_is_tested():
    rng = np.random.default_rng(0)
    twice = np.array(folds(np.repeat(rng.random((50, 2)), 2, axis=0), rng=0))
    many = np.array(folds(rng.random((5000, 2)), rng=0))

    assert (twice.sum(0) == 1).all()
    assert (twice[:, ::2] == twice[:, 1::2]).all()
    assert len(many) == 1
    assert 150 <= many.sum() <= 300
