"""The mathematics of one process, against dense formulas and finite differences."""

from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

from uqcore.emulators.fit import fit_emulator
from uqcore.emulators.gp.process.kernels import FAMILIES, Kernel
from uqcore.emulators.gp.process.likelihood import MarginalLikelihood
from uqcore.emulators.gp.process.model import Model, Structure
from uqcore.emulators.gp.process.posterior import Effort, ParameterPosterior
from uqcore.emulators.gp.process.transforms import Transform

FORMULAS = {
    "gaussian": lambda h: np.exp(-(h**2) / 2),
    "cauchy": lambda h: 1 / (1 + h**2),
    "power_exponential": lambda h: np.exp(-(h**1.9)),
    "matern12": lambda h: np.exp(-h),
    "matern32": lambda h: (1 + h) * np.exp(-h),
    "matern52": lambda h: (1 + h + h**2 / 3) * np.exp(-h),
}


def design(n, d, seed=0):
    return qmc.LatinHypercube(d, rng=seed).random(n)


def wavy(x):
    return np.sin(7 * x[:, 0]) * (1 + x[:, 1]) + np.cos(5 * x[:, 1])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("m", "d"), [(5, 3), (70, 30)])
def test_kernels_match_their_formulas_in_every_form(family, m, d):
    rng, k = np.random.default_rng(0), FORMULAS[family]
    a, shares = rng.random((2, m, d)), rng.random(d)
    gaps = np.abs(a[:, :, None] - a[:, None])
    forms = {
        (True, None): k(np.linalg.norm(gaps, axis=-1)),
        (False, None): k(gaps).prod(-1),
        (False, "anova"): (1 - shares + shares * k(gaps)).prod(-1),
    }
    for (radial, anova), expected in forms.items():
        kernel = Kernel(FAMILIES[family], radial, shares if anova else None)
        np.testing.assert_allclose(kernel.within(a), expected, rtol=1e-9)
        np.testing.assert_allclose(kernel(a[0, :2], a[0]), expected[0, :2], rtol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_random_scale_of_a_family_gives_back_its_correlation(family):
    rng, h = np.random.default_rng(1), np.array([0.2, 1.0, 2.5])
    scales = FAMILIES[family].scale(rng.random(100_000), rng)

    mixed = np.exp(-(np.outer(scales, h) ** 2) / 2).mean(0)

    np.testing.assert_allclose(mixed, FORMULAS[family](h), atol=0.005)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("form", ["product", "radial", "anova"])
def test_the_gradient_matches_finite_differences(family, form):
    x = design(130, 3) - 0.5
    y = (wavy(x) - wavy(x).min()) / np.ptp(wavy(x))
    structure = Structure(family, form, warped=True, skewed=True, noisy=True)
    model = Model(structure, np.array([0, 1, 1]), Transform())
    theta = model.centre + np.random.default_rng(2).uniform(0.2, 1.5, len(model.centre))

    def at(theta):
        return MarginalLikelihood(model, theta, x, np.column_stack([np.ones(130), x[:, 0]]), y)

    steps = 1e-5 * np.eye(len(theta))
    numeric = [(at(theta + step).cost - at(theta - step).cost) / 2e-5 for step in steps]
    np.testing.assert_allclose(at(theta).derivatives[0], numeric, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [Transform(3.0), Transform(-2.0), Transform(4.0, 0, True), Transform(4.0, 0.5, True)],
)
def test_transforms_invert_beyond_the_runs_too(transform):
    y = np.linspace(0 if transform.bounded else -5, 100, 1001)
    inside = np.linspace(0.01, 0.99, 9)
    slope = (transform.forward(inside + 1e-7) - transform.forward(inside - 1e-7)) / 2e-7

    np.testing.assert_allclose(transform.inverse(transform.forward(y)), y, atol=1e-9)
    np.testing.assert_allclose(transform.slope(inside), slope, rtol=1e-6)


def dense(process, x, y, new):
    """Return the textbook mean and covariance for a linear mean, at the process's parameters."""
    points = process.coordinates(process.runs.scaling(np.vstack([x, new])))
    k, n = FORMULAS["matern52"](np.abs(points[:, None] - points)).prod(-1), len(x)
    a, t = k[:n, :n], k[:n, n:]
    solve = partial(np.linalg.solve, a)  # an explicit inverse loses the digits that are compared
    basis, h = (np.column_stack([np.ones(len(rows)), rows]) for rows in (x, new))
    w = np.linalg.inv(basis.T @ solve(basis))
    beta = w @ basis.T @ solve(y)
    residual, gap = y - basis @ beta, h - t.T @ solve(basis)
    variance = residual @ solve(residual) / (n - 3 - 2)
    covariance = variance * (k[n:, n:] - t.T @ solve(t) + gap @ w @ gap.T)
    return h @ beta + t.T @ solve(residual), covariance


def test_the_plain_process_is_the_textbook_student_t_process():
    x, new = design(20, 2), design(6, 2, seed=1)
    emulator = fit_emulator(x, wavy(x), pool="single", mean="linear", noise=False)
    mean, covariance = dense(emulator.members[0], x, wavy(x), new)
    law = stats.t(17, mean, np.sqrt(covariance.diagonal() * 15 / 17))

    assert emulator.dof == 17
    np.testing.assert_allclose(emulator.joint(new)[0], mean, atol=1e-7)
    np.testing.assert_allclose(emulator.joint(new)[1], covariance, atol=1e-7)
    np.testing.assert_allclose(emulator.predict(new).interval(0.9), law.interval(0.9), atol=1e-6)


def test_leave_one_out_matches_leaving_each_run_out():
    x, y = design(20, 2), wavy(design(20, 2))
    emulator = fit_emulator(x, y, pool="single", mean="linear", noise=False)
    left_out = emulator.leave_one_out()

    for i in range(20):
        mean, covariance = dense(emulator.members[0], np.delete(x, i, 0), np.delete(y, i), x[[i]])
        assert left_out.mean[i] == pytest.approx(mean[0], abs=1e-7)
        assert left_out.variance[i] == pytest.approx(covariance[0, 0], rel=1e-5)


@pytest.fixture(scope="module")
def one_length_scale():
    """A posterior of one parameter, and its mass, mean and sd by quadrature."""
    x = design(14, 1)
    runs = fit_emulator(x, np.sin(14 * x[:, 0]), pool="single").runs
    posterior, grid = (
        ParameterPosterior(Structure("matern32"), runs, {}, Effort()),
        np.linspace(-5, 5, 401),
    )
    costs = [
        MarginalLikelihood(
            posterior.model, np.array([t]), runs.unit, posterior.basis, runs.scaled
        ).cost
        for t in grid
    ]
    prior = stats.norm(posterior.model.centre[0], posterior.precision[0, 0] ** -0.5)
    mass = np.exp(-np.array(costs)) * prior.pdf(grid) * (grid[1] - grid[0])
    mean = mass @ grid / mass.sum()
    return posterior, grid[mass.argmax()], mean, np.sqrt(mass @ (grid - mean) ** 2 / mass.sum())


def test_the_search_finds_the_mode(one_length_scale):
    posterior, mode, _, sd = one_length_scale
    assert posterior.at.theta[0] == pytest.approx(mode, abs=0.15 * sd)


@pytest.mark.parametrize(("method", "slack"), [("mcmc", 0.2), ("laplace", 0.7)])
def test_draws_of_a_length_scale_follow_its_posterior(one_length_scale, method, slack):
    posterior, _, mean, sd = one_length_scale

    draws = np.ravel(getattr(posterior, method)(200, np.random.default_rng(3)))

    assert draws.mean() == pytest.approx(mean, abs=slack * sd)
    assert draws.std() == pytest.approx(sd, rel=slack)


@pytest.mark.parametrize("shares", [None, np.array([0.9, 1e-4, 0.5, 0.2])])
@pytest.mark.parametrize("scales", [[1e-3, 1, 3.9, 3.9], [1, 3.9, 30, 900], [9, 9, 9, 9]])
def test_many_matern_correlations_at_once_are_those_of_the_formula(shares, scales):
    a = np.random.default_rng(0).uniform(-1, 1, (300, 4)) * scales
    h, w = abs(a[:, None] - a[:50]), 1 if shares is None else shares

    found = Kernel(FAMILIES["matern52"], False, shares)(a, a[:50])

    formula = (1 - w + w * (1 + h + h * h / 3) * np.exp(-h)).prod(axis=2)
    np.testing.assert_allclose(found, formula, rtol=0, atol=1e-14)
