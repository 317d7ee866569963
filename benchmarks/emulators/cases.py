"""The test functions, peers and scores that the emulator's benchmarks share."""

import time
import warnings
from functools import partial

import numpy as np
import uqtestfuns
from scipy.stats import norm, qmc
from threadpoolctl import threadpool_limits

from uqcore.emulators.fit import fit_emulator

# The defaults were chosen on the first set and revised once on the second. The third had no say.
SETS = {
    "tune": "Franke1 Ishigami SobolG OTLCircuit Piston DampedOscillator Borehole WingWeight "
    "Welch20D",
    "confirm": "LimNonPoly DetteExp GenzContinuous SolarCell Friedman6D RobotArm Flood Sulfur "
    "Alemazkoor20D",
    "fresh": "Cheng2D DetteCurved Dette8D Forrester1D FourBranch Franke2 GenzCornerPeak "
    "GenzDiscontinuous McLainS4 Rosenbrock SobolLevitan UndampedOscillator",
}
_OPTIONS = {
    "GenzCornerPeak": {"input_dimension": 5},
    "GenzDiscontinuous": {"input_dimension": 3},
    "Rosenbrock": {"input_dimension": 4},
    "SobolLevitan": {"input_dimension": 6},
    "SobolG": {"input_dimension": 4},
    "GenzContinuous": {"input_dimension": 4},
    "Borehole": {"input_id": "Morris1993"},
}


def problem(name, seed, runs=None, tests=2000):
    """Return a Latin hypercube in the unit cube, its outputs, test points and their outputs."""
    function = getattr(uqtestfuns, name)(**_OPTIONS.get(name, {}))
    laws = function.prob_input.marginals
    unbounded = ("normal", "lognormal", "gumbel", "exponential")
    cut = np.array([1e-3 * (law.distribution in unbounded) for law in laws])

    def outputs(points):
        levels = (cut + (1 - 2 * cut) * points).T
        return function(np.column_stack([law.icdf(p) for law, p in zip(laws, levels, strict=True)]))

    x = qmc.LatinHypercube(len(laws), rng=seed).random(runs or max(20, 10 * len(laws)))
    new = np.random.default_rng([seed, 1]).random((tests, len(laws)))
    return x, outputs(x), new, outputs(new)


def timed(function, *arguments):
    """Return a call's result and its CPU seconds, on one thread."""
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        start = time.process_time()
        return function(*arguments), time.process_time() - start


def scores(y, mean, sd, interval=None):
    """Return RMSE and normal CRPS over the sd of `y`, and the coverage of the 95% intervals."""
    sd = np.maximum(sd, 1e-12 * y.std())
    low, high = interval or (mean - 1.96 * sd, mean + 1.96 * sd)
    z = (y - mean) / sd
    crps = sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    return {
        "nrmse": np.sqrt(np.mean((y - mean) ** 2)) / y.std(),
        "ncrps": crps.mean() / y.std(),
        "coverage": np.mean((low <= y) & (y <= high)),
    }


def uqflow(x, y, seed, **options):
    emulator = fit_emulator(x, y, rng=seed, **options)

    def predict(new):
        prediction = emulator.predict(new)
        return prediction.mean, np.sqrt(prediction.variance), prediction.interval(0.95)

    return predict


def scikit_learn(x, y, seed, smoothness=None, **options):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    lengths = np.ones(x.shape[1]), (1e-2, 1e2)
    kernel = kernels.Matern(*lengths, smoothness) if smoothness else kernels.RBF(*lengths)
    model = GaussianProcessRegressor(
        1.0 * kernel, normalize_y=True, n_restarts_optimizer=4, random_state=seed, **options
    )
    return partial(model.fit(x, y).predict, return_std=True)


def libkriging(x, y, seed, kernel="matern5_2", wide=False):
    import pylibkriging

    pylibkriging.Optim.set_theta_upper_factor(100.0 if wide else 10.0)
    starts = "BFGS10" if wide else "BFGS"
    model = pylibkriging.Kriging(y, np.asfortranarray(x), kernel, normalize=wide, optim=starts)
    return lambda new: [
        part.ravel() for part in model.predict(np.asfortranarray(new), True, False, False)[:2]
    ]


def smt(x, y, seed):
    from smt.surrogate_models import KRG

    model = KRG(theta0=[1e-2] * x.shape[1], print_global=False, seed=seed)
    model.set_training_values(x, y)
    model.train()
    return lambda new: (
        model.predict_values(new).ravel(),
        np.sqrt(np.abs(model.predict_variances(new))).ravel(),
    )


FITS = {
    "uqflow": uqflow,
    "uqflow-quick": partial(uqflow, pool="quick"),
    "uqflow-single": partial(uqflow, pool="single"),
    "sklearn-rbf": scikit_learn,
    "sklearn-matern52": partial(scikit_learn, smoothness=2.5),
    "libkriging": libkriging,
    "libkriging-wide": partial(libkriging, wide=True),
    "libkriging-gauss-wide": partial(libkriging, kernel="gauss", wide=True),
    "smt-krg": smt,
}
