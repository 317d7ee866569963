"""The estimators, on functions whose answers are known and with no emulator in between."""

import numpy as np
import pytest
from intervals import assert_calibrated
from scipy import stats

from uqcore.analysis.sensitivity.effects import derivatives, grid, interaction_surface, main_effect
from uqcore.analysis.sensitivity.information import value_of_information
from uqcore.analysis.sensitivity.shapley import shapley_effects
from uqcore.analysis.sensitivity.sobol import (
    fixable,
    interaction_indices,
    likely_pairs,
    rough_totals,
    sobol_indices,
)
from uqcore.analysis.uncertainty.integration import Sampler, quantiles
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.inputs import Input
from uqcore.space import Space

A = np.array([0, 1, 4.5, 9, 99])
G_PARTS = 1 / (3 * (1 + A) ** 2)
G_VARIANCE = np.prod(1 + G_PARTS) - 1
V1, V2, V13 = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225
V = V1 + V2 + V13


def space_of(law, d, correlation=None):
    return Space(tuple(Input(f"x{i}", law) for i in range(d)), correlation=correlation)


CUBE, CIRCLE = space_of(stats.uniform(), 5), space_of(stats.uniform(-np.pi, 2 * np.pi), 3)


def ishigami(x):
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


def g_function(x):
    return ((abs(4 * x - 2) + A) / (1 + A)).prod(1)


def exact(function, basis=((1.0,),), residual=0.0, count=79):
    """A surrogate with no uncertainty: every draw is the function itself."""
    basis = np.array(basis)
    zero = np.zeros(len(basis))

    def best(x):
        return function(x).reshape(1, len(x), -1)

    return Surrogate(zero, basis, best, lambda x: best(x).repeat(count, 0), zero + residual, zero)


def sampler(space, size=1024, seed=0):
    return Sampler(size, np.arange(len(space)), np.random.default_rng(seed))


def indices(surrogate, space, sets=None, size=1024, seed=0):
    sets = sets or [[i] for i in range(len(space))]
    rough = rough_totals(surrogate, space, rng=np.random.default_rng(seed))
    return sobol_indices(surrogate, space, sets, sampler(space, size, seed), rough)


def test_indices_of_ishigami_and_of_a_group():
    first, total = indices(exact(ishigami), CIRCLE, [[0], [1], [2], [0, 2]])

    assert first.overall.value == pytest.approx(np.array([V1, V2, 0, V1 + V13]) / V, abs=0.005)
    assert total.overall.value == pytest.approx(
        np.array([V1 + V13, V2, V13, V - V2]) / V, abs=0.005
    )


def test_indices_of_the_g_function_with_small_ones_relatively_accurate():
    first, total = indices(exact(g_function), CUBE)

    assert first.overall.value == pytest.approx(G_PARTS / G_VARIANCE, abs=0.004)
    truth = G_PARTS / (1 + G_PARTS) * (1 + G_VARIANCE) / G_VARIANCE
    assert total.overall.value == pytest.approx(truth, rel=0.15, abs=0)


def test_intervals_hold_the_sampling_error():
    truth = np.array([V1 + V13, V2, V13]) / V
    found = [indices(exact(ishigami), CIRCLE, size=32, seed=s)[1].overall for s in range(200)]

    assert_calibrated(*np.swapaxes(found, 0, 1), truth)


def test_interaction_indices_find_the_pairs_that_interact():
    first, total = (shares.overall.value for shares in indices(exact(ishigami), CIRCLE))
    pairs = likely_pairs(first, total, 3)
    found = interaction_indices(exact(ishigami), CIRCLE, pairs, sampler(CIRCLE))
    of_g = interaction_indices(exact(g_function), CUBE, np.array([[0, 1], [0, 2]]), sampler(CUBE))

    assert pairs[0].tolist() == [0, 2]
    assert found.value[0] == pytest.approx(V13 / V, abs=0.01)
    assert found.high[1:].max() < 1e-12
    assert of_g.value == pytest.approx(G_PARTS[0] * G_PARTS[1:3] / G_VARIANCE, abs=0.004)


def test_main_effects_and_surfaces_match_their_closed_forms():
    p, q = grid(CIRCLE.inputs[0], 21), grid(CUBE.inputs[0], 21)
    x, kink = CIRCLE.inputs[0].quantile(p), abs(4 * q - 2) - 1
    curves = [np.sin(x) * (1 + 0.02 * np.pi**4), 7 * np.sin(x) ** 2 - 3.5, 0 * x]
    small, both = sampler(CIRCLE, 128), np.array([p, p])

    for i, truth in enumerate(curves):
        assert main_effect(exact(ishigami), CIRCLE, i, p, small).value == pytest.approx(
            truth, abs=0.05
        )
    found = interaction_surface(exact(ishigami), CIRCLE, [0, 2], both, small).value
    assert found == pytest.approx(np.outer(np.sin(x), 0.1 * (x**4 - np.pi**4 / 5)), abs=0.06)
    found = main_effect(exact(g_function), CUBE, 1, q, sampler(CUBE, 128)).value
    assert found == pytest.approx(kink / 2, abs=0.01)
    found = interaction_surface(
        exact(g_function), CUBE, [0, 1], np.array([q, q]), sampler(CUBE, 128)
    )
    assert found.value == pytest.approx(np.outer(kink, kink / 2), abs=0.01)


def test_local_derivatives():
    found = derivatives(exact(ishigami), CIRCLE, np.array([0.5, 1.0, 2.0])).value[:, 0]

    assert found == pytest.approx([2.6 * np.cos(0.5), 7 * np.sin(2), 3.2 * np.sin(0.5)], rel=1e-3)


@pytest.mark.parametrize("cells", [2, 50])
def test_each_cell_has_its_own_indices_and_the_aggregate_weights_them_by_variance(cells):
    basis = np.column_stack([np.linspace(0, 3, cells), np.linspace(1, 0, cells)])
    basis = np.vstack([basis, [0, 0]])
    first, _ = indices(exact(lambda x: x, basis), space_of(stats.norm(), 2))

    squares = basis[:-1].T ** 2
    assert first.cells.value[:, :-1] == pytest.approx(squares / squares.sum(0), abs=0.005)
    assert first.overall.value == pytest.approx(squares.sum(1) / squares.sum(), abs=0.005)
    assert not first.cells.high[:, -1].any()


def test_variance_that_the_emulator_leaves_out_may_belong_to_any_input():
    _, total = indices(exact(lambda x: x[:, 0], residual=0.25), space_of(stats.norm(), 2))

    assert total.overall.value == pytest.approx([1, 0], abs=0.005)
    assert [total.overall.low[0], total.overall.high[1]] == pytest.approx([0.8, 0.2], abs=0.01)


def test_shapley_effects_of_correlated_normals():
    """For y = x0 + x1 + 2 x2, with x1 and x2 correlated (Iooss and Prieur, 2019)."""
    rho, surrogate = 0.8, exact(lambda x: x @ [1, 1, 2, 0])
    correlation = np.eye(4)
    correlation[1, 2] = correlation[2, 1] = rho
    space, variance = space_of(stats.norm(), 4, correlation), 6 + 4 * rho
    shapley = shapley_effects(surrogate, space, [[0], [1], [2], [3], [1, 2]], sampler(space, 4096))
    explained, fixing = indices(surrogate, space)

    truth = np.array([1, 1 + 2 * rho + 1.5 * rho**2, 4 + 2 * rho - 1.5 * rho**2, 0]) / variance
    assert shapley.overall.value == pytest.approx([*truth, 1 - truth[0]], abs=0.01)
    assert shapley.overall.value[:4].sum() == pytest.approx(1)
    known = np.array([1, 1 + 2 * rho, 2 + rho, 0]) ** 2 / variance
    assert explained.overall.value == pytest.approx(known, abs=0.01)
    assert fixing.overall.value == pytest.approx(np.array([1, 1, 4, 0]) / variance, abs=0.01)
    p = stats.norm.cdf([-1, 2])
    curve = main_effect(surrogate, space, 1, p, sampler(space, 256)).value
    assert curve == pytest.approx((1 + 2 * rho) * np.array([-1, 2]), abs=0.01)


def test_shapley_effects_split_an_interaction_equally():
    found = shapley_effects(exact(ishigami), CIRCLE, [[0], [1], [2]], sampler(CIRCLE, 4096))

    truth = np.array([V1 + V13 / 2, V2, V13 / 2]) / V
    assert found.overall.value == pytest.approx(truth, abs=0.015)


def test_many_small_inputs_cannot_all_be_fixed():
    assert fixable(np.array([0.004, 0.9, 0.003, 0.005]), 0.01).tolist() == [
        True,
        False,
        True,
        False,
    ]


def test_value_of_information_for_a_linear_loss():
    """Against a sure 0, a loss N(m, s^2) has the value s pdf(m / s) - m sf(m / s)."""
    space, slopes = space_of(stats.norm(), 3), np.array([2.0, 1.0, 0.0])

    def losses(x):
        return np.column_stack([0.5 + x @ slopes, 0 * x[:, 0]])[None]

    def truth(s):
        return s * stats.norm.pdf(0.5 / s) - 0.5 * stats.norm.sf(0.5 / s)

    found = value_of_information(losses, lambda x: losses(x).repeat(79, 0), space, sampler(space))

    assert found.loss.value == pytest.approx([0.5, 0], abs=0.005)
    assert found.perfect.value == pytest.approx(truth(np.sqrt(5)), abs=0.005)
    assert found.partial.value == pytest.approx([truth(2), truth(1), 0], abs=0.005)


@pytest.mark.parametrize(("offset", "method"), [(0, "weibull"), (0.5, "hazen")])
def test_fast_quantiles_are_numpys(offset, method):
    sample, p = np.random.default_rng(0).normal(size=(3, 50)), [0.001, 0.3, 0.975]

    assert np.allclose(
        quantiles(sample, p, offset=offset).T, np.quantile(sample, p, 1, method=method)
    )
