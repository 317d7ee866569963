"""The samplers against known posteriors, and the likelihood's fast paths against a dense one."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from uqcore import fit_emulator
from uqcore.inference.calibration.discrepancy import Axes, ErrorPriors, between
from uqcore.inference.calibration.interpolation import Cells, interpolation
from uqcore.inference.calibration.likelihood import Likelihood, affordable
from uqcore.inference.calibration.real_system import leave_one_out
from uqcore.inference.calibration.response import EmulatedCode, respond
from uqcore.inference.calibration.sites import pool_replicates
from uqcore.inference.observations.rows import Observed
from uqcore.sampling.chains import run_chains
from uqcore.sampling.convergence import diagnose
from uqcore.sampling.tempering import Target, temper, weigh

PLAIN = Axes(np.array([False]), np.array([False]))


def test_narrow_modes_of_unequal_weight_are_found_and_weighed():
    centres, widths = np.array([[-1.0, 0.5], [1.0, -0.5], [0.5, 1.5]]), np.array([0.01, 0.05, 0.02])

    def log_likelihood(z):
        return logsumexp(stats.norm.logpdf(z[:, None, :2], centres, widths[:, None]).sum(2), axis=1)

    target = Target(log_likelihood, 4, passive=1)
    particles = temper(target, 1000, rng=0)
    chains = run_chains(target, particles, chains=8, ess=1000, most_evaluations=100_000, rng=1)
    sample = weigh(target, particles, 4000, rng=2)

    masses = stats.norm.pdf(centres, 0, np.hypot(1, widths)[:, None]).prod(1)
    z = chains.z.reshape(-1, 4)
    nearest = np.linalg.norm(z[:, None, :2] - centres, axis=2).argmin(1)
    assert chains.converged
    assert np.bincount(nearest) / len(z) == pytest.approx(masses / masses.sum(), abs=0.04)
    assert z[:, 2:].std(0) == pytest.approx(1, abs=0.07)
    assert abs(sample.log_evidence - np.log(masses.sum())) < 4 * sample.error < 0.1


def test_chains_in_different_places_are_not_called_mixed():
    draws = np.random.default_rng(0).normal(size=(4, 500, 3))
    draws[0, :, 1] += 1
    draws[:, :, 2] = 5

    rhat, ess = diagnose(draws)

    assert (rhat < 1.01).tolist() == [True, False, True]
    assert (ess > 1000).tolist() == [True, False, True]


def series(sd, kernel, size=90):
    """Return the likelihood of a series with replicates, and the rows behind it."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 15)
    x = rng.uniform(1, 3, (9, 1))
    code = EmulatedCode(
        fit_emulator(
            x, np.sin(3 * x * grid), pool="single", kind="principal", components=3, rng=0
        ).components(),
        Cells([grid]),
        [],
        [0],
    )
    time = np.append(*[rng.random(size)] * 2)[: size + 20]
    y = np.sin(6 * time) + 0.1 * rng.normal(size=len(time))
    sites = pool_replicates(
        Observed.of(y, np.broadcast_to(sd, y.shape), np.empty((len(y), 0)), time[:, None])
    )
    response = respond(code, code.cells(sites.controls, sites.coords), x, rng)
    noise, sizes = (
        between(0.05, 0.2) if sites.estimated else 0.0,
        (between(0.01, 0.3), [between(0.1, 1)]) if kernel else (),
    )
    output = Likelihood(sites, response, ErrorPriors(noise, PLAIN, kernel, *sizes), 1.0)
    return replace(output, priors=affordable(output.priors, sites)), time, y


@pytest.mark.parametrize("kernel", [None, "matern52", "exponential"])
@pytest.mark.parametrize(
    "sd",
    [np.nan, np.linspace(0.05, 0.2, 110), np.tile([0.1, np.nan], 55)],
    ids=["unknown", "stated", "mixed"],
)
def test_pooling_and_rotating_leave_the_likelihood_of_the_rows_unchanged(sd, kernel):
    (output, time, y), rng = series(sd, kernel), np.random.default_rng(1)
    theta = rng.uniform(1.9, 2.1, (6, 1))
    errors = output.errors(rng.normal(size=(6, output.priors.size)), rng.normal(size=(6, 3)))

    cells, dense = output.response.code.cells(np.empty((110, 0)), time[:, None]), []
    means, variances = output.response.code.joint(theta, cells.settings)
    for k in range(6):
        covariance = cells.basis * variances[k].ravel() * errors.inflation[k] @ cells.basis.T
        covariance += (
            cells.residual @ cells.residual.T
            + output.priors.covariance(time[:, None], time[:, None], errors)[k]
        )
        covariance += np.eye(110) * np.where(np.isnan(sd), errors.noise[k], sd) ** 2
        dense.append(
            stats.multivariate_normal.logpdf(
                y, cells.centre + cells.basis @ means[k, :, 0], covariance
            )
        )

    assert np.ptp(output(theta, errors) - dense) < 1e-4 < np.ptp(dense)


def test_leaving_a_site_out_equals_conditioning_on_the_others():
    output = series(0.1, "matern52", size=25)[0]
    theta, errors = np.array([[2.0]]), output.errors(np.zeros((1, 2)), np.zeros((1, 3)))
    moments = output.moments(theta, errors)
    covariance, residual = moments.covariance()[0], output.sites.values - moments.mean[0]

    found = leave_one_out(output, theta, errors)

    expected = covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], residual[1:])
    assert found.corrected[0] == pytest.approx(moments.mean[0, 0] + expected)


def test_anchors_reproduce_the_emulator_at_many_settings():
    rng = np.random.default_rng(0)
    x, settings = rng.random((40, 3)), rng.random((300, 2))
    emulator = fit_emulator(
        x, np.sin(3 * x[:, 0] * x[:, 2]) + x[:, 1] ** 2 * x[:, 2], pool="single", rng=0
    )
    code = EmulatedCode(emulator.components(), Cells([]), [0, 1], [2])
    cells = code.cells(settings, np.empty((300, 0)))

    response = respond(code, cells, rng.uniform(0.4, 0.6, (64, 1)), rng)

    exact = emulator.predict(np.c_[settings, np.full(300, 0.47)])
    mean, variance = response.marginals(np.array([[0.47]]))
    assert len(response.anchors) <= 32
    assert np.abs((mean[0] - exact.mean) / np.sqrt(exact.variance)).max() < 0.5
    assert np.median(variance[0] / exact.variance) == pytest.approx(1, abs=0.4)


def test_interpolation_is_cubic_but_keeps_clear_of_missing_cells():
    first, second = np.array([4.0, 3, 2, 1, 0]), np.arange(6.0)
    field, missing = np.add.outer(first**3, 2 * second), np.zeros((5, 6), bool)
    missing[:, 5] = True
    field[missing] = np.nan
    coords = np.array([[2.5, 0.3], [0.2, 4.0], [1.5, 3.5], [1.0, 4.5]])

    values = interpolation([first, second], coords, missing.ravel()) @ field.ravel()

    assert values == pytest.approx([2.5**3 + 0.6, 0.2**3 + 8, 4.5 + 7, np.nan], nan_ok=True)
