import json
from functools import cache

import numpy as np
import pytest
from scipy import linalg, stats

from uqcore import fit_emulator
from uqcore.emulators.multi.cells import standardise
from uqcore.emulators.multi.column import JointOutput
from uqcore.emulators.multi.gaps import fill_gaps
from uqcore.emulators.multi.principal import fit_principal
from uqcore.emulators.packing import pack, unpack
from uqcore.emulators.restore import restore
from uqcore.errors import InputError

KINDS = ["auto", "principal", "independent", "separable", "groups", "coregional", "index"]
COORDS = [np.linspace(0, 1, 5), np.array([0.0, 1.0])]
CONSTANT, MISSING = [0, 1], 7
VARYING = [2, 3, 4, 5, 6, 8, 9]
X, NEW = stats.qmc.LatinHypercube(3, rng=0).random(30), np.random.default_rng(0).random((200, 3))


def field(x):
    """A 5 by 2 field that is constant at its first step, and has one masked cell."""
    t, side = (grid.ravel() for grid in np.meshgrid(*COORDS, indexing="ij"))
    a, b, c = x.T[:, :, None]
    y = 3 + t * (np.sin(4 * a + 2 * t) + side * 2 * np.cos(5 * b) * (1 + c * t))
    y[:, MISSING] = np.nan
    return y


def fit(x, y, kind="auto", **options):
    return fit_emulator(x, y, rng=0, kind=kind, **{"pool": "single"} | options)


@cache
def fitted(kind):
    return fit(X, field(X), kind, coords=COORDS)


def relative_error(emulator, x, y):
    return np.sqrt(np.nanmean((emulator.mean(x) - y) ** 2) / np.nanmean((y - y.mean(0)) ** 2))


@pytest.mark.parametrize("kind", KINDS)
class TestEveryKind:
    def test_predicts_new_runs_within_its_intervals(self, kind):
        p, y = fitted(kind).predict(NEW), field(NEW)
        low, high = p.interval(0.95)

        assert relative_error(fitted(kind), NEW, y) < 0.15
        assert np.mean(((low <= y) & (y <= high))[:, VARYING]) > 0.85
        assert p.cdf(high)[:, VARYING] == pytest.approx(0.975)
        assert p.mean == pytest.approx(fitted(kind).mean(NEW), nan_ok=True)

    def test_keeps_constant_cells_exact_and_masked_cells_missing(self, kind):
        p = fitted(kind).predict(NEW)

        assert (p.mean[:, CONSTANT] == 3).all()
        assert (p.variance[:, CONSTANT] == 0).all()
        assert np.isnan([p.mean[:, MISSING], p.variance[:, MISSING]]).all()

    def test_draws_have_the_covariance_of_its_linear_form(self, kind):
        form, point = fitted(kind).components(), NEW[:1]
        variances = [score.joint(point)[1][0, 0] for score in form.scores]
        covariance = (form.basis * variances @ form.basis.T)[np.ix_(VARYING, VARYING)]
        sd = np.sqrt(covariance.diagonal() + 1e-7)  # draws leave out the jitter

        draws = fitted(kind).draws(1000, rng=1)(point)[:, 0, VARYING]

        assert (abs(draws.mean(0) - fitted(kind).mean(point)[0, VARYING]) < 0.2 * sd).all()
        assert abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 0.35

    def test_leaving_a_run_out_gives_errors_like_those_of_new_runs(self, kind):
        error = np.nanmean((fitted(kind).leave_one_out().mean - field(X)) ** 2)

        assert 0.1 < error / np.nanmean((fitted(kind).mean(NEW) - field(NEW)) ** 2) < 10

    def test_survives_being_stored_as_json_and_numbers(self, kind):
        layout, numbers = pack(fitted(kind).state())

        again = restore(unpack(json.loads(json.dumps(layout, allow_nan=False)), numbers))

        for part in ("mean", "variance"):
            before, after = (getattr(e.predict(NEW), part) for e in (fitted(kind), again))
            assert after == pytest.approx(before, nan_ok=True)
        assert again.outside(np.array([[0.5, 0.5, 0.5], [0.5, 3, 0.5]])).tolist() == [False, True]

    def test_does_not_depend_on_units(self, kind):
        other = fit(X * 1e9, (field(X) + 1e3) * 1e-12, kind, coords=COORDS)

        change = other.mean(NEW * 1e9) * 1e12 - 1e3 - fitted(kind).mean(NEW)
        assert np.nanmax(abs(change)) < 5e-3

    def test_takes_few_runs_repeated_runs_and_a_single_cell(self, kind):
        rows = [0, 1, 2, 3, 3]
        for y in (field(X[rows]), field(X[rows])[:, [4]]):
            p = fit(X[rows], y, kind).predict(NEW)
            assert (p.variance[:, -1] > 0).all()
            assert np.isfinite(p.mean[:, -1]).all()


def test_discarded_components_are_added_back_as_variance():
    emulator, y = fit(X, field(X), "principal", components=1), field(NEW)[:, VARYING]
    p = emulator.predict(NEW)

    squares = (y - p.mean[:, VARYING]) ** 2
    without = p.variance - emulator.residual_variance
    assert squares.mean() / p.variance[:, VARYING].mean() == pytest.approx(1, abs=0.4)
    assert squares.mean() / without[:, VARYING].mean() > 3


def test_cross_validation_keeps_the_components_that_can_be_predicted():
    rng, t = np.random.default_rng(1), np.linspace(0, np.pi, 400)
    signals = np.column_stack([3 * X[:, 0], np.sin(4 * X[:, 1])])
    y = signals @ np.array([np.sin(t), np.cos(t)]) + 0.05 * rng.normal(size=(30, 400))

    emulator = fit(X, y, coords=[t])

    assert len(emulator.components().scores) == 2
    assert np.sqrt(emulator.residual_variance.mean()) == pytest.approx(0.05, rel=0.15)


def test_unrelated_outputs_in_unlike_units_are_emulated_apart():
    def outputs(x):
        return np.column_stack([1e9 * np.sin(9 * x[:, 0]), 1e-9 * np.cos(8 * x[:, 1]), x[:, 2]])

    emulator = fit(X, outputs(X))

    assert emulator.method == "independent"
    assert (abs(emulator.mean(NEW) - outputs(NEW)).mean(0) < [1e7, 1e-11, 1e-2]).all()


def test_coregionalisation_unmixes_what_principal_components_cannot():
    def outputs(x):
        return np.column_stack([np.sin(9 * x[:, 0]), np.cos(8 * x[:, 1])]) @ [[1, 1], [0.5, 2]]

    errors = [relative_error(fit(X, outputs(X), k), NEW, outputs(NEW)) for k in KINDS[5:0:-4]]

    assert errors[0] < 0.2 * errors[1]


def test_groups_are_independent_of_each_other_and_correlated_within():
    a, b = np.sin(6 * X[:, :1]), np.cos(5 * X[:, 1:2])
    basis = fit(X, np.hstack([a, b, -2 * a + X[:, :1], b**3]), "groups").components().basis

    assert ((basis @ basis.T != 0) == (np.add.outer(range(4), range(4)) % 2 == 0)).all()


def test_the_separable_process_matches_the_dense_kronecker_formulas():
    y = field(X)[:, [4, 5, 9]]
    form = fit(X, y, "separable", components=3).components()
    process = form.scores[0].members[0]
    points = process.coordinates(process.runs.scaling(np.vstack([X, NEW[:1]])))
    a, cross = np.split(process.kernel(points, points[:-1]), [30])
    inverse = linalg.inv(a)
    ones = inverse.sum(0)
    residual = y - ones @ y / ones.sum()
    sigma = residual.T @ inverse @ residual / (30 - 3)

    dense = np.kron(sigma, cross) @ linalg.solve(np.kron(sigma, a), residual.T.ravel())
    share = 1 - cross @ inverse @ cross.T + (1 - cross @ ones) ** 2 / ones.sum()

    means, variances = np.array([[v.item() for v in s.joint(NEW[:1])] for s in form.scores]).T
    assert form.centre + form.basis @ means == pytest.approx(y[0] - residual[0] + dense, rel=1e-4)
    assert form.basis * variances @ form.basis.T == pytest.approx(share * sigma, rel=1e-2)


def test_the_index_as_an_input_correlates_near_cells_more_than_far_ones():
    t = np.linspace(0, 1, 12)
    form = fit(X, np.sin(9 * t + 4 * X[:, :1]) * np.exp(X[:, 1:2] * t), "index").components()

    covariance = form.basis * [s.joint(NEW[:1])[1].item() for s in form.scores] @ form.basis.T
    correlation = covariance[0] / np.sqrt(covariance[0, 0] * covariance.diagonal())

    assert (np.diff(correlation[:6]) < 0).all()


def completion_errors(known):
    """Return the relative errors of the filled gaps, of their cells' means, and of the emulator."""
    t = np.linspace(0, 1, 40)

    def series(x):
        return x[:, :1] * np.sin(4 * t + x[:, 1:2]) + x[:, 2:] * t**2

    y = np.where(known, series(X), np.nan)
    filled = fill_gaps(y, lambda cells: fit_principal(X, cells, fit=fit))
    assert (filled[known] == y[known]).all()
    errors = [np.std((guess - series(X))[~known]) for guess in (filled, np.nanmean(y, axis=0))]
    return *np.divide(errors, series(X)[~known].std()), relative_error(
        fit(X, y, coords=[t]), NEW, series(NEW)
    )


def test_runs_with_their_own_ends_are_completed():
    known = np.linspace(0, 1, 40) < np.random.default_rng(2).uniform(0.6, 1.3, (30, 1))

    filled, by_means, emulated = completion_errors(known)

    assert max(filled, emulated) < 0.05 < by_means  # over 12 patterns, neither exceeded 0.005


@pytest.mark.slow
def test_runs_with_their_own_grids_are_completed():
    """With 60% missing, an error is lognormal over patterns, with median 0.06 and log sd 0.5.

    The geometric mean of eight is then above 0.1 about once in 500.
    """
    patterns = [np.random.default_rng(seed).random((30, 40)) < 0.4 for seed in range(2, 10)]

    filled, by_means, emulated = stats.gmean([completion_errors(known) for known in patterns])

    assert max(filled, emulated) < 0.1 < by_means


def test_a_large_field_keeps_each_cells_residual_variance_in_few_columns():
    cells = standardise(np.random.default_rng(3).normal(size=(60, 60_000)), common_unit=True)

    residual = cells.residual(cells.scores)

    assert residual.shape == (60_000, 40)
    assert np.allclose((residual**2).sum(1), (cells.z**2).mean(0))


def test_a_column_of_a_joint_emulator_acts_as_a_scalar_one():
    whole = fitted("separable")
    column = restore(JointOutput(whole, 5).state())
    mean, covariance = column.joint(NEW[:6].reshape(2, 3, 3))

    assert mean.ravel() == pytest.approx(whole.mean(NEW[:6])[:, 5])
    variance = covariance.diagonal(axis1=1, axis2=2).ravel() + column.noise_variance
    assert variance == pytest.approx(column.predict(NEW[:6]).variance, rel=1e-4)
    assert column.draws(4, rng=1)(NEW) == pytest.approx(whole.draws(4, rng=1)(NEW)[..., 5])


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.ones((29, 2)), {}, "shape"),
        (np.full((30, 2), np.inf), {}, "infinite"),
        (np.ones((30, 2)), {"kind": "seperable"}, "Did you mean 'separable'"),
        (np.ones((30, 2)), {"transform": "log"}, "independent"),
        (np.ones((30, 2000)), {"kind": "independent"}, "at most 1,000"),
        (np.ones((30, 2)), {"coords": [np.arange(3)]}, "coords"),
    ],
)
def test_what_cannot_work_is_refused(y, options, message):
    with pytest.raises(InputError, match=message):
        fit(X, y, **options)
