"""The scalar emulator as its users meet it."""

import json

import numpy as np
import pytest
from scipy.stats import qmc

from uqcore.emulators.fit import fit_emulator
from uqcore.emulators.packing import pack, unpack
from uqcore.emulators.restore import restore
from uqcore.errors import InputError


def design(n, d, seed=0):
    return qmc.LatinHypercube(d, rng=seed).random(n)


def smooth(x):
    return np.exp(x[:, 0]) * np.sin(3 * x[:, 1]) + x[:, 2] ** 2


def borehole(u):
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    rw, r, tu, hu, tl, hl, length, kw = (low + u * (high - low)).T
    log = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / (log * (1 + tu / tl) + 2 * length * tu / (rw**2 * kw))


def error(emulator, x, y):
    return np.sqrt(np.mean((emulator.mean(x) - y) ** 2)) / y.std()


def coverage(emulator, x, y):
    low, high = emulator.predict(x).interval(0.95)
    return np.mean((low <= y) & (y <= high))


X, NEW = design(30, 3), design(400, 3, seed=1)
NOISE = 0.1 * np.random.default_rng(0).normal(size=400)


@pytest.fixture(scope="module")
def pooled():
    return fit_emulator(X, smooth(X), rng=0)


def test_the_default_beats_the_plain_process_and_its_intervals_hold():
    errors, covered, new = [], [], design(500, 8, seed=9)
    for x in (design(80, 8, seed) for seed in range(3)):
        default, plain = (fit_emulator(x, borehole(x), rng=0, pool=p) for p in ("full", "single"))
        errors.append(error(default, new, borehole(new)) / error(plain, new, borehole(new)))
        covered.append(coverage(default, new, borehole(new)))

    assert max(errors) < 0.5
    assert 0.85 < np.mean(covered) < 0.995


def test_deterministic_runs_are_interpolated(pooled):
    assert pooled.noise_variance == 0
    np.testing.assert_allclose(pooled.mean(X), smooth(X), atol=1e-4)
    np.testing.assert_allclose(pooled.draws(5, rng=0)(X) - smooth(X), 0, atol=5e-3)


def test_intervals_invert_the_distribution_function(pooled):
    prediction = pooled.predict(NEW)
    low, high = prediction.interval(0.9)

    np.testing.assert_allclose(prediction.cdf(low), 0.05, atol=1e-5)
    np.testing.assert_allclose(prediction.cdf(high), 0.95, atol=1e-5)


CASES = {
    "pool": (X, smooth(X), {}),
    "noisy": (NEW[:60], np.exp(smooth(NEW[:60]) + NOISE[:60]), {"noise": True}),
    "logarithm": (X, np.exp(smooth(X)), {"transform": "log", "pool": "quick"}),
    "many inputs": (design(60, 30), smooth(design(60, 30)), {"pool": "single"}),
} | {
    f"{kernel} {form}": (
        NEW[:n],
        smooth(NEW[:n]),
        {"pool": "single", "kernel": kernel, "form": form, "mean": "linear", "noise": False},
    )
    for kernel, n in [("gaussian", 70), ("matern52", 150), ("power_exponential", 40)]
    for form in ("product", "radial", "anova")
}


@pytest.mark.parametrize("case", CASES)
def test_mean_predict_joint_and_draws_describe_one_distribution(case):
    x, y, options = CASES[case]
    emulator, new = fit_emulator(x, y, rng=0, **options), design(60, x.shape[1], seed=2)
    prediction, (mean, covariance) = emulator.predict(new), emulator.joint(new)
    draws, sd = emulator.draws(3000, rng=1)(new), np.sqrt(covariance.diagonal())

    np.testing.assert_allclose((emulator.mean(new) - prediction.mean) / sd, 0, atol=0.02)
    np.testing.assert_allclose((mean - prediction.mean) / sd, 0, atol=0.02)
    total = np.mean(sd**2 + emulator.noise_variance)
    assert total == pytest.approx(prediction.variance.mean(), rel=0.2 if case == "noisy" else 1e-3)
    np.testing.assert_allclose((draws.mean(0) - mean) / sd, 0, atol=0.1)
    assert np.median(draws.std(0) / sd) == pytest.approx(1, abs=0.07)
    assert np.quantile(np.abs(draws.std(0) / sd - 1), 0.9) < 0.3
    assert np.abs(np.corrcoef(draws.T) - covariance / np.outer(sd, sd)).mean() < 0.08


def test_draws_are_right_where_the_runs_explain_all_but_a_billionth():
    emulator = fit_emulator(NEW[:90], smooth(NEW[:90]), pool="single", kernel="gaussian")
    variance = emulator.joint(NEW[300:])[1].diagonal()
    prior = emulator.members[0].variance * np.ptp(smooth(NEW[:90])) ** 2

    drawn = emulator.draws(1000, rng=0)(NEW[300:]).var(0)

    assert np.median(variance) < 1e-9 * prior
    assert np.median(drawn / variance) == pytest.approx(1, abs=0.2)


def test_a_draw_is_one_function_however_its_points_are_batched(pooled):
    draws = pooled.draws(20, rng=0)
    np.testing.assert_allclose(draws(NEW)[:, 5:7], draws(NEW[5:7]), atol=1e-7)


def test_leading_axes_of_joint_are_separate_sets(pooled):
    sets = NEW[:24].reshape(2, 3, 4, 3)
    (mean, covariance), alone = pooled.joint(sets), pooled.joint(sets[1, 2])

    np.testing.assert_allclose(mean[1, 2], alone[0], atol=1e-7)
    np.testing.assert_allclose(covariance[1, 2], alone[1], atol=1e-3 * alone[1].max())
    assert np.linalg.eigvalsh(pooled.joint(NEW)[1]).min() > 0


@pytest.mark.parametrize(
    ("units", "factor", "offset"), [(1, 1, 1e9), (1, 1e-12, 0), ([1e-9, 1e9, 1], 1, 0)]
)
def test_units_do_not_change_predictions(pooled, units, factor, offset):
    other = fit_emulator(X * units, smooth(X) * factor + offset, rng=0).predict(NEW * units)
    expected = pooled.predict(NEW)

    np.testing.assert_allclose((other.mean - offset) / factor, expected.mean, atol=1e-4)
    np.testing.assert_allclose(other.variance / factor**2, expected.variance, rtol=0.05)


def test_a_constant_output_is_predicted_exactly():
    emulator = restore(fit_emulator(X, np.full(30, 7.5), transform="log").state())
    prediction = emulator.predict(NEW)

    for values in (prediction.mean, *prediction.interval(), emulator.draws(3, rng=0)(NEW)):
        assert (values == 7.5).all()
    assert not prediction.variance.any() and not emulator.joint(NEW)[1].any()


@pytest.mark.parametrize("gap", [0, 1e-12])
def test_repeated_runs_add_nothing(pooled, gap):
    x = np.vstack([X, X[:10] + gap])
    emulator = fit_emulator(x, smooth(x), rng=0)

    assert emulator.noise_variance == 0
    np.testing.assert_allclose(emulator.mean(NEW), pooled.mean(NEW), atol=1e-4)
    np.testing.assert_array_equal(*emulator.leave_one_out().mean[[[0, 9], [30, 39]]])


def test_two_outputs_at_one_point_are_noticed_as_noise():
    x, y = np.vstack([X, X[:1]]), np.append(smooth(X), smooth(X)[0] + 0.2)
    emulator = fit_emulator(x, y, rng=0)

    assert 0.01 < emulator.noise_variance**0.5 < 0.2
    assert np.isfinite(emulator.draws(5, rng=0)(x)).all()
    with pytest.raises(InputError, match="same point"):
        fit_emulator(x, y, noise=False)


@pytest.mark.parametrize("pool", ["full", "quick", "single"])
def test_noise_is_found_without_replicates(pool):
    emulator = fit_emulator(NEW[:100], smooth(NEW[:100]) + NOISE[:100], rng=0, pool=pool)

    assert emulator.noise_variance**0.5 == pytest.approx(0.1, rel=0.25)
    assert 0.89 < coverage(emulator, NEW[100:], smooth(NEW[100:]) + NOISE[100:]) < 0.99


@pytest.mark.parametrize(("n", "d"), [(2, 3), (3, 3), (6, 3), (8, 25)])
def test_very_few_runs_give_wide_intervals(n, d):
    x, new = design(n, d), design(200, d, seed=1)
    emulator = fit_emulator(x, smooth(x), rng=0)

    assert coverage(emulator, new, smooth(new)) > (0.75 if n > 3 else 0.4)
    assert np.isfinite(emulator.draws(4, rng=0)(new)).all()
    assert np.isfinite(emulator.leave_one_out().variance).all()


def test_replicates_of_one_point_give_their_mean_and_spread():
    emulator = fit_emulator(np.ones((40, 2)), NOISE[:40], rng=0, transform="none")

    assert emulator.mean([[1, 1]])[0] == pytest.approx(NOISE[:40].mean(), abs=1e-6)
    assert emulator.noise_variance == pytest.approx(NOISE[:40].var(), rel=0.15)


@pytest.mark.slow
def test_detail_that_only_the_whole_design_resolves_is_not_left_as_noise():
    x = design(1200, 2)
    y = np.sin(55 * x[:, 0] + 20 * x[:, 1]) * np.cos(45 * x[:, 1]) + 2 * x[:, 0]
    emulator = fit_emulator(x[:900], y[:900], rng=0)

    assert emulator.noise_variance == 0
    assert error(emulator, x[900:], y[900:]) < 0.5  # smoothing the waves away gives 0.65


def test_inert_and_fixed_inputs_cost_little():
    x, new = design(50, 8), design(300, 8, seed=1)
    x[:, 7] = new[:, 7] = 3.0
    assert error(fit_emulator(x, smooth(x), rng=0), new, smooth(new)) < 0.01


def test_a_floor_in_the_output_does_not_mislead_the_transform():
    emulator = fit_emulator(X, np.maximum(smooth(X) - 1.5, 0), rng=0)
    assert error(emulator, NEW, np.maximum(smooth(NEW) - 1.5, 0)) < 0.5


def test_categorical_levels_have_no_order():
    x = design(360, 2)
    x[:, 1] = np.floor(6 * x[:, 1])
    y = np.sin(5 * x[:, 0]) + np.array([0, 3, -1, 2, -2, 1])[x[:, 1].astype(int)]
    recoded = np.column_stack([x[:, 0], np.array([40, 2, 7, 0, 9, 5])[x[:, 1].astype(int)]])

    for points in (x, recoded):
        emulator = fit_emulator(points[:40], y[:40], rng=0, categorical=[1])
        assert error(emulator, points[40:], y[40:]) < 0.01
        assert np.abs(emulator.draws(20, rng=0)(points[40:]) - y[40:]).mean() < 0.01
    assert emulator.outside([[0.5, 7], [0.5, 3]]).tolist() == [False, True]


def test_logarithmic_columns_are_modelled_by_their_logarithm(pooled):
    def spread(x):
        return np.column_stack([10 ** (8 * x[:, 0]), x[:, 1:]])

    emulator = fit_emulator(spread(X), smooth(X), rng=0, logarithmic=[0])
    np.testing.assert_allclose(emulator.mean(spread(NEW)), pooled.mean(NEW), atol=1e-4)


@pytest.mark.parametrize("transform", ["log", "sqrt"])
def test_a_chosen_transform_keeps_the_output_positive(transform):
    y = np.exp(4 * np.sin(9 * X[:, 0] * X[:, 1]))
    chosen, plain = (fit_emulator(X, y, pool="single", transform=t) for t in (transform, "none"))

    assert chosen.predict(NEW).interval(0.99)[0].min() > -1e-12
    assert plain.predict(NEW).interval(0.99)[0].min() < -1


@pytest.mark.parametrize("method", ["mode", "laplace", "mcmc"])
def test_each_treatment_of_the_length_scales_predicts_well(method):
    emulator = fit_emulator(X, smooth(X), rng=0, pool="single", length_scales=method)

    assert (len(emulator.members) == 1) == (method == "mode")
    assert error(emulator, NEW, smooth(NEW)) < 0.06


def test_the_users_terms_extrapolate_and_survive_the_store():
    def law(x):
        return 2 + 3 * x[:, 0] * np.exp(x[:, 1]) - x[:, 2] ** 3

    terms = ["a * exp(b)", "c^3", "2 * c**3"]
    emulator = fit_emulator(X, law(X), rng=0, mean=terms, names=["a", "b", "c"])
    layout, numbers = pack(emulator.state())
    stored = restore(unpack(json.loads(json.dumps(layout)), numbers))

    assert error(stored, 3 * NEW, law(3 * NEW)) < 1e-6
    assert error(fit_emulator(X, law(X), mean=law, pool="single"), 3 * NEW, law(3 * NEW)) < 1e-6


def test_a_restored_emulator_is_the_same_and_its_state_is_small(pooled):
    layout, numbers = pack(pooled.state())
    stored = restore(unpack(json.loads(json.dumps(layout)), numbers))

    assert len(numbers) < 30 * 4 + 120
    np.testing.assert_array_equal(stored.predict(NEW).interval(), pooled.predict(NEW).interval())
    np.testing.assert_array_equal(stored.draws(4, rng=0)(NEW), pooled.draws(4, rng=0)(NEW))


def test_points_beyond_the_design_are_flagged_and_less_certain(pooled):
    far = np.array([[1.3, 0.5, 0.5], [0.5, -40.0, 0.5]])
    assert pooled.outside(far).all() and not pooled.outside(NEW).any()
    assert pooled.predict(far).variance.min() > 10 * np.median(pooled.predict(NEW).variance)

    along = np.column_stack([X[:, 0], X[:, 0] + 0.05 * X[:, 1]])
    thin = fit_emulator(along, along.sum(1), pool="single")
    assert thin.outside([[0.5, 0.52], [0.2, 0.8]]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X[:, 0], X[:, 0], {}, "shape"),
        (X, X[:5, 0], {}, "30 rows"),
        (X, np.where(X[:, 0] > 0.9, np.nan, 1), {}, "finite"),
        ([["a"], ["b"]], [1, 2], {}, "real numbers"),
        (X[:1], [1.0], {}, "from 2"),
        (np.zeros((10_001, 1)), np.zeros(10_001), {}, "10,000"),
        (np.zeros((3, 201)), np.zeros(3), {}, "at most 200"),
        (X, X[:, 0], {"kernel": "gausian"}, "Did you mean 'gaussian'"),
        (X, X[:, 0], {"categorical": [3]}, "position"),
        (X - 0.5, X[:, 0], {"logarithmic": [0]}, "positive"),
        (X, X[:, 0] - 0.5, {"transform": "log"}, "positive"),
        (X[:6], X[:6, 0], {"mean": "quadratic"}, "too many terms"),
        (X, X[:, 0], {"mean": ["x4"]}, "'x4' is not known"),
        (X, X[:, 0], {"mean": ["x1.sum()"]}, "is not arithmetic"),
        (X, X[:, 0], {"mean": ["log(x1 - 0.5)"]}, "not finite"),
    ],
)
def test_mistakes_are_named(x, y, options, message):
    with pytest.raises(InputError, match=message):
        fit_emulator(x, y, **options)


def test_points_of_the_wrong_width_are_refused(pooled):
    with pytest.raises(InputError, match=r"\(n, 3\)"):
        pooled.predict(NEW[:, :2])
    assert pooled.predict(NEW[:0]).interval()[0].shape == (0,)


@pytest.mark.slow
def test_thousands_of_runs_of_a_hundred_inputs():
    x, new = design(5000, 100), design(500, 100, seed=1)
    emulator = fit_emulator(x, borehole(x[:, :8]), rng=0)

    assert error(emulator, new, borehole(new[:, :8])) < 0.001
    assert coverage(emulator, new, borehole(new[:, :8])) > 0.88
