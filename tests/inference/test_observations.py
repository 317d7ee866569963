"""The model of an observation, against exact densities and known truths."""

import numpy as np
import pytest
from scipy import stats

from uqcore import fit_emulator
from uqcore.inference.calibration.discrepancy import Axes, ErrorPriors, between
from uqcore.inference.calibration.interpolation import Cells
from uqcore.inference.calibration.likelihood import Likelihood, affordable
from uqcore.inference.calibration.response import EmulatedCode, respond
from uqcore.inference.calibration.sites import pool_replicates
from uqcore.inference.ensemble.bounds import EDGE, within_box
from uqcore.inference.ensemble.wild import are_wild
from uqcore.inference.observations.censoring import filtered, stretches
from uqcore.inference.observations.outliers import Misses, screened
from uqcore.inference.observations.rows import Observed
from uqcore.inference.observations.scales import Scale


def rows_at(time, y, sd, **more):
    return Observed.of(y, np.full(len(y), sd), np.empty((len(y), 0)), time[:, None], **more)


def test_a_scale_makes_an_error_with_both_parts_even():
    scale, y = Scale(0.5), np.array([-40.0, -0.1, 0, 0.3, 900])

    np.testing.assert_allclose(scale.invert(scale(y)), y)
    moved = scale(y + 1e-6 * (0.5 + abs(y))) - scale(y)
    np.testing.assert_allclose(moved, 1e-6, rtol=1e-4)


@pytest.mark.parametrize("kernel", [None, "matern52"])
@pytest.mark.parametrize("sd", [0.1, np.nan])
@pytest.mark.parametrize("size", [12, 90])
def test_tied_errors_have_their_exact_likelihood(kernel, sd, size):
    rng, grid, time = np.random.default_rng(0), np.linspace(0, 1, 15), np.linspace(0, 1, size)
    x, gauge = rng.uniform(1, 3, (9, 1)), np.where(np.arange(size) % 3, "a", "b")
    emulator = fit_emulator(x, np.sin(3 * x * grid), pool="single", components=3, rng=0)
    code = EmulatedCode(emulator.components(), Cells([grid]), [], [0])
    ties = {"series": gauge, "position": time / 0.2, "instrument": gauge, "shared_sd": 0.3}
    y = np.sin(6 * time) + 0.1 * rng.normal(size=size)
    sites = pool_replicates(rows_at(time, y, sd, **ties))
    sizes = (between(0.01, 0.3), [between(0.1, 1)]) if kernel else ()
    axes, noise = Axes(np.zeros(1, bool), np.zeros(1, bool)), between(0.05, 0.2)
    priors = affordable(ErrorPriors(noise if np.isnan(sd) else 0.0, axes, kernel, *sizes), sites)
    response = respond(code, code.cells(sites.controls, sites.coords), x, rng)
    output, theta = Likelihood(sites, response, priors, 1.0), np.array([[1.9], [2.0], [2.2]])
    errors = output.errors(rng.normal(size=(3, priors.size)), np.zeros((3, len(output.dof))))

    found, parts = output(theta, errors), output.moments(theta, errors)

    same, exact = gauge[:, None] == gauge, []
    for k, noise in enumerate(errors.noise if np.isnan(sd) else [sd] * 3):
        own = same * (noise**2 * np.exp(-abs(time[:, None] - time) / 0.2) + 0.3**2)
        covariance = own + parts.emulator[k] + parts.discrepancy[k] + parts.fixed
        np.testing.assert_allclose(parts.covariance()[k], covariance, atol=1e-9)
        exact.append(stats.multivariate_normal(parts.mean[k], covariance).logpdf(y))
    np.testing.assert_allclose(found - size / 2 * np.log(2 * np.pi), exact, atol=0.01)


def test_correlated_limits_have_their_joint_probability():
    """Mendell and Elston's error is a few percent here. Taken as independent, it is ninetyfold."""
    time = np.arange(10.0)
    covariance = np.exp(-(((time[:, None] - time) / 8) ** 2)) + 0.1 * np.eye(10)
    side, values = np.append(0, -np.ones(9)), np.append(0.5, np.zeros(9))
    given = covariance[1:, 1:] - np.outer(covariance[0, 1:], covariance[0, 1:]) / 1.1
    exact = stats.multivariate_normal(covariance[0, 1:] * 0.5 / 1.1, given, seed=0).logcdf(
        values[1:]
    )

    def found(lead):
        columns = covariance[None, :, :lead]
        return filtered(np.zeros((1, 10)), np.full((1, 10), 1.1), columns, values, side)[0].sum()

    assert abs(found(10) - exact) < 0.1 and found(1) < exact - 3


def test_many_limits_along_a_series_are_not_counted_as_independent():
    """The exact value is by quadrature of the Markov chain. Apart, the limits would give -44."""
    time, rho, edge = np.arange(120.0), np.exp(-0.1), 0.5
    covariance, side = rho ** abs(time[:, None] - time), -np.ones(120)
    step = 0.01
    grid = np.arange(edge - step / 2, -6, -step)
    kernel = step * stats.norm.pdf(grid[:, None], rho * grid, np.sqrt(1 - rho**2))
    exact = np.log(step * np.sum(np.linalg.matrix_power(kernel, 119) @ stats.norm.pdf(grid)))

    total = 0.0
    for each in stretches(time[:, None], side, np.zeros(120, int), time):
        k, columns = len(each.sites), covariance[np.ix_(each.sites, each.sites)][None]
        logs = filtered(np.zeros((1, k)), np.ones((1, k)), columns, np.full(k, edge), side[:k])[0]
        total += logs[0, each.own].sum()

    assert abs(total - exact) < abs(120 * stats.norm.logcdf(edge) - exact) / 10


def named(y, side=0.0):
    """Screen readings of a straight line, whose error has the sd 1."""
    time = np.linspace(0, 1, len(y))
    covariance = 100**2 * (1 + np.outer(time, time)) + np.eye(len(y))
    rows = rows_at(time, y, 1.0, side=side)
    misses = Misses(np.arange(len(y)), y[None], covariance[None], time, rows.side)
    return screened({"y": rows}, lambda _: None, lambda *_: [misses])[1]["y"]


@pytest.mark.parametrize("size", [6, 20, 100])
def test_sound_readings_are_seldom_named(size):
    rng = np.random.default_rng(size)

    alarms = sum(bool(len(named(rng.standard_normal(size)).rows)) for _ in range(300))

    assert alarms <= stats.binom.isf(1e-3, 300, 0.01)


@pytest.mark.parametrize(
    ("rows", "is_systematic"), [([0], False), ([3, 17, 29], False), ([11, 12], True)]
)
def test_outliers_are_named_though_they_mask_each_other(rows, is_systematic):
    y = np.random.default_rng(0).standard_normal(30)
    y[rows] += 50

    found = named(y)

    assert found.rows.tolist() == rows and found.are_systematic == is_systematic


@pytest.mark.parametrize(("side", "rows"), [(-1, [7]), (1, [20])])
def test_a_limit_is_an_outlier_only_on_the_side_that_it_rules_out(side, rows):
    y, sides = np.random.default_rng(0).standard_normal(30), np.zeros(30)
    y[[7, 20]], sides[[7, 20]] = (-50, 50), side

    assert named(y, sides).rows.tolist() == rows


def test_sound_limits_are_seldom_named():
    readings = np.random.default_rng(0).standard_normal((300, 30)) + np.linspace(5, -5, 30)

    alarms = sum(bool(len(named(y.clip(0), -1.0 * (y < 0)).rows)) for y in readings)

    assert alarms <= stats.binom.isf(1e-3, 300, 0.01)


def test_limits_that_a_wrong_model_breaks_are_kept_or_systematic():
    y, side = np.random.default_rng(0).standard_normal(30), -1.0 * (np.arange(30) >= 20)

    found = named(np.where(side, -30, y), side)

    assert found.are_systematic or not len(found.rows)


def test_a_wrong_model_has_no_outliers():
    time = np.linspace(0, 1, 30)

    assert not len(named(200 * time**2 + np.random.default_rng(0).standard_normal(30)).rows)


def test_draws_within_a_box_are_those_that_rejection_keeps():
    """The bound is four standard errors of 1,000 independent draws."""
    rng, mean = np.random.default_rng(0), np.array([1.9, -1.5, 0])
    covariance = np.array([[0.3, -0.28, 0], [-0.28, 0.3, 0], [0, 0, 9]])
    free = rng.multivariate_normal(mean, covariance, 400_000)
    kept, precision = free[(abs(free) < EDGE).all(1)], np.linalg.inv(covariance)

    x = within_box(precision, precision @ mean, free[:200], 4000, rng)

    assert (abs(x.mean(0) - kept.mean(0)) < 4 * kept.std(0) / 1000**0.5).all()
    assert np.std(x[:, 0] + x[:, 1]) == pytest.approx(np.std(kept[:, :2].sum(1)), rel=4 / 2000**0.5)


def test_members_that_span_decades_are_not_wild_and_one_that_blew_up_is():
    rng = np.random.default_rng(0)
    wide, plain = np.exp(4 * rng.standard_normal((60, 5))), rng.standard_normal((60, 5))
    plain[7] *= 1e6

    assert not are_wild(wide, np.ones(5)).any()
    assert np.flatnonzero(are_wild(plain, np.ones(5))).tolist() == [7]
