"""The ONNX form of each kind of emulator predicts what the emulator does."""

import numpy as np
import pytest
from portables import KINDS, POINTS, assert_within_rounding

from uqcore.emulators.fit import fit_emulator
from uqcore.emulators.portable.graph import Graph, NotPortable
from uqcore.emulators.portable.prediction import trace
from uqcore.emulators.restore import restore
from uqcore.emulators.rounding import rounding_bounds


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_agrees_with_the_emulator(kind):
    runtime = pytest.importorskip("onnxruntime")
    from uqcore.study.exchange.onnx_model import model_of

    emulator, x = KINDS[kind](), Graph().input(3)
    expected, outcome = emulator.predict(POINTS), trace(emulator, x)
    shape = expected.mean.shape[1:]
    results = {"mean": (outcome.mean, shape), "sd": (np.sqrt(outcome.variance), shape)}

    session = runtime.InferenceSession(model_of(x, results, kind).SerializeToString())
    mean, sd = session.run(None, {"x": POINTS})

    of_mean, of_sd = rounding_bounds(emulator, POINTS)
    assert_within_rounding(mean, expected.mean, of_mean)
    assert_within_rounding(sd, np.sqrt(expected.variance), of_sd)


@pytest.mark.parametrize(("kernel", "most"), [("gaussian", 1e-4), ("matern32", 1e-7)])
def test_the_rounding_bound_follows_the_conditioning_and_covers_the_last_place(kernel, most):
    x, at = np.split(np.random.default_rng(1).random((80, 2)), 2)
    emulator = fit_emulator(x, np.sin(3 * x.sum(1)), pool="single", kernel=kernel, rng=0)
    state = emulator.state()
    state["training"] = state["training"] | {"x": np.nextafter(x, 2)}
    own, moved = emulator.predict(at), restore(state).predict(at)

    of_mean, of_sd = rounding_bounds(emulator, at)

    assert abs(moved.mean - own.mean).max() < of_mean < most
    assert abs(np.sqrt(moved.variance) - np.sqrt(own.variance)).max() < of_sd < most


def test_a_mean_that_is_a_python_function_is_refused():
    emulator = fit_emulator(POINTS, POINTS.sum(1) ** 2, mean=lambda x: x[:, 0], pool="single")

    with pytest.raises(NotPortable, match="Python function"):
        trace(emulator, Graph().input(3))
