"""An emulator matches a table's columns by name, and can be pickled."""

import pickle

import numpy as np
import pandas as pd
import pytest
from studies import finish

from uqcore import fit_emulator
from uqcore.emulators.density_fit import fit_density
from uqcore.emulators.laws import Statistic
from uqcore.emulators.restore import restore
from uqcore.errors import InputError


def table(n, seed):
    rng = np.random.default_rng(seed)
    load, width = rng.random((2, n))
    return pd.DataFrame({"load": load, "metal": rng.choice(["tin", "lead"], n), "width": width})


def response(points):
    return (3 * points["load"] - points["width"] ** 2 + (points["metal"] == "tin")).to_numpy()


RUNS, NEW = table(30, 0), table(6, 1)
SHUFFLED = NEW[["width", "metal", "load"]].assign(remark="ignored")


@pytest.fixture(scope="module")
def scalar():
    return fit_emulator(RUNS, response(RUNS), rng=0, pool="quick")


def test_every_method_matches_columns_by_name(scalar):
    codes = NEW.assign(metal=NEW["metal"] == "tin").to_numpy(float)
    draws = scalar.draws(2, rng=0)

    assert scalar.predict(SHUFFLED).mean == pytest.approx(response(NEW), abs=0.02)
    for method in (scalar.mean, scalar.outside, draws, lambda x: scalar.joint(x)[1]):
        np.testing.assert_allclose(method(SHUFFLED), method(codes), atol=1e-9)


@pytest.mark.parametrize("kind", ["principal", "separable"])
def test_an_array_matches_by_name_after_pickling(kind):
    y = np.outer(response(RUNS), [1, 2, 3])
    emulator = fit_emulator(RUNS, y, rng=0, pool="single", kind=kind)

    copy = pickle.loads(pickle.dumps(emulator))

    assert copy.mean(SHUFFLED) == pytest.approx(np.outer(response(NEW), [1, 2, 3]), abs=0.05)
    np.testing.assert_array_equal(copy.predict(NEW).variance, emulator.predict(NEW).variance)


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        (NEW.drop(columns="width"), "no column 'width'"),
        (NEW.assign(metal="Tin"), "no level 'Tin'. Did you mean 'tin'"),
        (NEW.assign(load="heavy"), "numbers in the column 'load'"),
        (pd.concat([NEW, NEW["load"]], axis=1), "one column named 'load'"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(scalar, points, reason):
    with pytest.raises(InputError, match=reason):
        scalar.predict(points)


def test_levels_that_were_not_stored_are_never_guessed(scalar):
    state = scalar.state()
    del state["training"]["levels"]

    with pytest.raises(InputError, match="without the levels of 'metal'"):
        restore(state).predict(NEW.assign(metal=1))


def test_an_emulator_of_unnamed_columns_takes_them_in_order():
    x = RUNS[["load", "width"]]
    emulator = fit_emulator(x.to_numpy(), x["load"], rng=0, pool="single")

    assert emulator.mean(x) == pytest.approx(x["load"].to_numpy(), abs=1e-3)


def test_a_density_matches_by_name_after_pickling():
    runs = table(150, 2)
    y = response(runs) + np.random.default_rng(3).normal(0, 0.05, 150)

    copy = pickle.loads(pickle.dumps(fit_density(runs, y, rng=0, inference="map")))

    assert copy.predict(SHUFFLED).mean == pytest.approx(response(NEW), abs=0.15)
    assert copy.draws(Statistic("median"))(SHUFFLED)[0] == pytest.approx(response(NEW), abs=0.15)


STUDY = """
inputs: {load: {uniform: [0, 1]}, metal: {categorical: [2, 0, 1]}}
simulator: {python: 'model.py:f', stochastic: true}
outputs: {y: {}, z: {}}
design: {size: 60}
emulator: {pool: single, joint: [y, z]}
density: {inference: map, outputs: [y]}
"""
MODEL = """
import numpy as np

def f(load, metal, seed):
    return {"y": 3 * load + metal + np.random.default_rng(seed).normal(0, 0.02), "z": load}
"""


def test_a_studys_emulators_take_levels_and_not_their_positions(tmp_path):
    results = finish(tmp_path, STUDY, model_py=MODEL)
    points = pd.DataFrame({"metal": [0, 1, 2], "load": 0.5})

    for emulator in (results.emulators["y"], results.densities["y"]):
        copy = pickle.loads(pickle.dumps(emulator))
        assert copy.predict(points).mean == pytest.approx([1.5, 2.5, 3.5], abs=0.1)
