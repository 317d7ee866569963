"""The ONNX form of each kind of emulator predicts what the emulator does."""

import numpy as np
import pytest
from portables import KINDS, POINTS, rounding_of

from uqcore.emulators.fit import fit_emulator
from uqcore.emulators.portable.graph import Graph, NotPortable
from uqcore.emulators.portable.prediction import trace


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

    rounding = rounding_of(expected)
    np.testing.assert_allclose(mean, expected.mean, rtol=1e-6, atol=rounding)
    np.testing.assert_allclose(sd, np.sqrt(expected.variance), rtol=1e-4, atol=rounding)


def test_a_mean_that_is_a_python_function_is_refused():
    emulator = fit_emulator(POINTS, POINTS.sum(1) ** 2, mean=lambda x: x[:, 0], pool="single")

    with pytest.raises(NotPortable, match="Python function"):
        trace(emulator, Graph().input(3))
