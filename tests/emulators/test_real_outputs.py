"""Outputs that are bounded, jump, rest on a floor, or are noisy only in places."""

import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc
from studies import finish

from uqcore.emulators.fit import fit_emulator
from uqcore.emulators.gp.latent.field import FieldKernel
from uqcore.emulators.gp.latent.propagation import beyond, propagate
from uqcore.emulators.regimes.split import SplitEmulator
from uqcore.emulators.restore import restore
from uqcore.errors import InputError


def design(n, d, seed=0):
    return qmc.LatinHypercube(d, rng=seed).random(n)


def covered(emulator, x, y):
    low, high = emulator.predict(x).interval(0.95)
    return (low <= y) & (y <= high), high - low


NEW = qmc.Sobol(2, rng=1).random(1024)
# Each has a step of 1 or a floor, and a threshold.
BROKEN = {
    "oblique": (lambda a, b: np.cos(2 * a) + 2 * a * b + (a + 0.6 * b > 0.9), 1.3),
    "island": (lambda a, b: 0.5 * a * b + ((a - 0.45) ** 2 + (b - 0.5) ** 2 < 0.11), 0.8),
    "stairs": (lambda a, b: 0.4 * np.sin(2 * a) + np.floor(3 * b), 1.7),
    "two planes": (lambda a, b: 0.3 * a - 0.2 * b + (b > 0.35), 0.5),
    "kink": (lambda a, b: np.maximum(0, np.sin(2 * a) + b - 1.1), 0),
    "gentle onset": (lambda a, b: np.maximum(0, a + b**2 - 0.9) ** 2, 0),
    "switched off": (lambda a, b: (1 + a * b) * (b < 0.55), 0),
}


@pytest.mark.parametrize("name", BROKEN)
def test_intervals_are_narrow_away_from_a_jump_and_hold(name):
    f, x = BROKEN[name][0], design(40, 2)

    held, widths = covered(fit_emulator(x, f(*x.T), rng=0, pool="quick"), NEW, f(*NEW.T))

    assert held.mean() > 0.85 and np.median(widths) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("name", BROKEN)
def test_probabilities_across_a_jump_hold_their_truth(name):
    """Intervals that hold 95% of the time do so in fewer than 12 of 15 with probability 0.5%."""
    (f, limit), held, shares = BROKEN[name], 0, []
    for seed in range(15):
        x = design(40, 2, seed)
        emulator = fit_emulator(x, f(*x.T), rng=seed)
        low, high = np.quantile((emulator.draws(200, rng=0)(NEW) > limit).mean(1), [0.025, 0.975])
        held += low <= np.mean(f(*NEW.T) > limit) <= high
        shares.append(covered(emulator, NEW, f(*NEW.T))[0].mean())

    assert held >= 12 and np.mean(shares) >= 0.92


def test_one_smooth_process_is_wide_far_from_a_jump():
    f, x = BROKEN["oblique"][0], design(40, 2)
    assert np.median(covered(fit_emulator(x, f(*x.T), pool="single"), NEW, f(*NEW.T))[1]) > 0.2


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: np.exp(3 * a * b),
        lambda a, b: np.sin(7 * a) * b,
        lambda a, b: np.round(a + b, 1),
        lambda a, b: a + 0.3 * np.sin(1e6 * b),
    ],
)
def test_no_jump_is_invented(f):
    x = design(40, 2)
    assert not isinstance(fit_emulator(x, f(*x.T), rng=0, pool="quick"), SplitEmulator)


def test_the_runs_beside_a_jump_are_still_reproduced():
    f, x = BROKEN["island"][0], design(40, 2)
    emulator = fit_emulator(x, f(*x.T), rng=0, pool="quick")

    np.testing.assert_allclose(emulator.mean(x), f(*x.T), atol=1e-3)
    np.testing.assert_allclose(emulator.draws(20, rng=0)(x) - f(*x.T), 0, atol=1e-2)


@pytest.mark.parametrize("damaged", [1, 2])
def test_an_output_that_is_nearly_always_zero_stays_there(damaged):
    x = design(30, 2)
    y = np.maximum(0, x.sum(1) - np.sort(x.sum(1))[-damaged - 1])

    assert (fit_emulator(x, y, rng=0, pool="quick").draws(50, rng=0)(NEW) > 0).mean() < 0.2


@pytest.mark.slow
def test_a_jump_is_found_among_more_runs_than_are_searched():
    f, x = BROKEN["oblique"][0], design(450, 2)

    held, widths = covered(fit_emulator(x, f(*x.T), rng=0, pool="quick"), NEW, f(*NEW.T))

    assert held.mean() > 0.85 and np.quantile(widths, 0.9) < 0.01


def test_propagation_gives_the_probability_of_an_orthant():
    covariance = np.array([[1, 0.6], [0.6, 1]])
    for signs, rho in (([1, 1], 0.6), ([1, -1], -0.6)):
        evidence = propagate(covariance, beyond(np.array(signs))).evidence
        assert np.exp(evidence) == pytest.approx(0.25 + np.arcsin(rho) / 2 / np.pi, rel=0.02)


def test_the_gradient_of_a_fields_kernel():
    rng = np.random.default_rng(0)
    theta, unit, weights = rng.normal(size=6), rng.random((7, 2)) - 0.5, np.cov(rng.random((7, 9)))

    def total(theta):
        return (weights * FieldKernel(theta).among(unit)).sum() / 2

    slopes = [(total(theta + step) - total(theta - step)) / 2e-6 for step in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(FieldKernel(theta).gradient(unit, weights), slopes, atol=1e-6)


def fractions(x):
    return stats.norm.cdf(9 * (x[:, :1] - np.linspace(0.3, 0.7, 8)) * (0.3 + x[:, 1:]))


@pytest.mark.parametrize("cells", [3, slice(None)])
def test_nothing_leaves_the_valid_range(cells):
    x = design(14, 2)
    y = fractions(x)[:, cells]
    held, free = (fit_emulator(x, y, rng=0, pool="single", valid=v) for v in ((0, 1), None))

    for values in (held.mean(NEW), *held.predict(NEW).interval(), held.draws(9, rng=0)(NEW)):
        assert values.min() >= 0 and values.max() <= 1
    assert held.leave_one_out().interval()[0].min() >= 0
    assert not held.predict(NEW).cdf(-1e-9).any()
    assert free.predict(NEW).interval()[0].min() < -0.01
    with pytest.raises(InputError, match="within valid"):
        fit_emulator(x, y, valid=(0, 0.5))


@pytest.mark.parametrize("sign", [1, -1])
def test_an_output_that_spans_decades_keeps_its_sign(sign):
    x = design(20, 2)
    emulator = fit_emulator(x, sign * np.exp(-12 * x[:, 0] ** 2 / (0.5 + x[:, 1])), rng=0)

    for values in (*emulator.predict(NEW).interval(0.999), emulator.draws(20, rng=0)(NEW)):
        assert (sign * values > 0).all()


def test_a_margin_that_has_only_come_near_to_zero_may_cross_it():
    x = design(20, 2)
    margin = x.sum(1) - x.sum(1).min() + 1e-4

    assert fit_emulator(x, margin, rng=0, pool="quick").mean([[0, 0]])[0] < 0


def test_noise_does_not_blow_up_in_a_corner_with_no_runs():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (3000, 4))
    x = x[x.sum(1) < 1.6][:150]
    y = x[:, 0] + 1e-3 * np.exp(5 * (x.sum(1) - 1)) * rng.standard_normal(len(x))

    fitted = fit_emulator(x, y, rng=0, noise=True, pool="quick")

    for emulator in (fitted, restore(fitted.state())):
        # The headroom of 4, times the e that caution adds, times what a skew may.
        assert 1 < emulator.noise_at(np.ones((1, 4)))[0] / emulator.noise_at(x).max() < 20


def test_noise_is_wide_where_it_is_loud_and_narrow_where_it_is_quiet():
    def sd(x):
        return 0.02 + 0.5 * x[:, 1] ** 2

    x, rng = design(150, 2), np.random.default_rng(0)
    y, truth = (np.cos(4 * p[:, 0]) + sd(p) * rng.normal(size=len(p)) for p in (x, NEW))
    loud, quiet = NEW[:, 1] > 0.75, NEW[:, 1] < 0.25

    (held, widths), (even, wide) = (
        covered(fit_emulator(x, y, rng=0, pool=pool), NEW, truth) for pool in ("quick", "single")
    )

    true_width = 3.92 * sd(NEW)[quiet].mean()
    assert held[loud].mean() >= 0.9 > even[loud].mean()
    assert widths[quiet].mean() < 3 * true_width < wide[quiet].mean()


@pytest.mark.slow
def test_a_study_carries_jumps_and_limits_to_its_results(tmp_path):
    text = """
        inputs: {u: {uniform: [0, 1]}, v: {uniform: [0, 1]}}
        simulator: {python: "model.py:f"}
        outputs: {load: {}, wet: {valid: [0, 1], coords: {t: [1, 2, 3]}}}
        emulator: {pool: quick}
        uncertainty: {thresholds: {load: 3, wet: 1}, quantiles: [0.001, 0.999]}
        sensitivity: false
    """
    model = """
        import numpy as np

        def f(u, v):
            wet = 1 / (1 + np.exp(12 * (u - v) * np.arange(1, 4)))
            return {"load": u * v + 4 * (v > 0.72), "wet": wet}
    """

    results = finish(tmp_path, text, model_py=model)

    load, wet = results["uncertainty/load"], results["uncertainty/wet"]
    assert load["exceedance_low"] <= 0.28 <= load["exceedance_high"]
    assert wet["quantile_low"].min() >= 0 and wet["range_high"].max() <= 1
    assert not wet["exceedance"].any()
