import io
import json

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from uqcore.simulators.base import Outcome
from uqcore.simulators.command.parsers import read_output
from uqcore.simulators.outputs import Output, Unreadable, judge
from uqcore.simulators.values.coordinates import Grid
from uqcore.simulators.values.numerals import number, numbers

SERIES = {"coords": {"t": [0, 1, 2]}}
FIELD = {"coords": {"a": [0, 1], "b": [0, 1, 2]}}


def judged(settings, **values):
    arrays = {name: np.array(value, float) for name, value in values.items()}
    return judge(Outcome("ok", values=arrays), {"y": Output(**settings)})


def read(folder, content, name="stdout", **settings):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    output = Output(**{"from": name, **settings})
    try:
        return judge(Outcome("ok", values=read_output(folder, "y", output)), {"y": output})
    except Unreadable as reason:
        return Outcome("failed", str(reason))


@pytest.mark.parametrize(
    ("settings", "values", "reason"),
    [
        ({}, {"Y": 1}, "no output 'y'. Did you mean 'Y'"),
        ({}, {"y": [1, 2]}, "declared without `coords`"),
        ({}, {"y": np.nan}, "is NaN"),
        ({"valid": [0, 1]}, {"y": 1.5}, "outside its valid range [0, 1]: 1.5"),
        (SERIES, {"y": [1, 2]}, "has shape (2,)"),
        (SERIES, {"y": [1, np.inf, 2]}, "infinite"),
        (SERIES, {"y": [np.nan] * 3}, "NaN everywhere"),
        (SERIES, {"y": [1, 2], "t": [0, 1.5]}, "does not cover t from 0 to 2"),
        (FIELD, {"y": np.ones((3, 2))}, "has shape (3, 2)"),
    ],
)
def test_a_run_that_gives_the_wrong_thing_fails_with_the_cause(settings, values, reason):
    outcome = judged(settings, **values)

    assert outcome.status == "failed"
    assert reason in outcome.message


@pytest.mark.parametrize(
    ("settings", "values", "expected"),
    [
        (SERIES, {"y": [1, np.nan, 3]}, [1, np.nan, 3]),
        (SERIES, {"y": [0, 5, 15, 40], "t": [0, 0.5, 1.5, 4]}, [0, 10, 20]),
        (SERIES, {"y": [3, 2, 1], "t": [2, 1, 0]}, [1, 2, 3]),
        (SERIES, {"y": [1, np.nan, 3], "t": [0, 1, 2 + 1e-7]}, [1, np.nan, 3]),
        (FIELD, {"y": range(6)}, [[0, 1, 2], [3, 4, 5]]),
        (FIELD, {"y": [0, 3, 2, 5], "a": [0, 1, 0, 1], "b": [0, 0, 2, 2]}, [[0, 1, 2], [3, 4, 5]]),
    ],
)
def test_arrays_are_brought_onto_the_declared_grid(settings, values, expected):
    outcome = judged(settings, **values)

    assert list(outcome.values) == ["y"]
    np.testing.assert_allclose(outcome.values["y"], expected)


def test_a_grid_has_the_values_that_one_would_type():
    assert Grid(start=-0.3, stop=0.3, step=0.1).values().tolist() == [i / 10 for i in range(-3, 4)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pattern": "(a"}, "not a valid regular expression"),
        ({"pattern": "(a)(b)"}, "several groups"),
        ({"from": "../x"}, "inside the run's folder"),
        ({"coords": {"t": [1, 1]}}, "none twice"),
        ({"coords": {c: {"start": 0, "stop": 999} for c in "abc"}}, "at most 10,000,000"),
        ({**SERIES, "coord_keys": {"time": 1}}, "'time' is not among `coords`"),
    ],
)
def test_an_output_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Output(**settings)


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        ("1.5D+03", 1500),
        ("0.5771964-104", 5.771964e-105),
        ("-.25q1", -2.5),
        ("7.", 7),
        *[(bad, None) for bad in ("********", "NaN", "-nan(ind)", "1.#INF", "1,5", "1_0", "3-100")],
    ],
)
def test_numbers_are_read_as_solvers_print_them(tmp_path, printed, value):
    outcome = read(tmp_path, f"y = ****\ny = 99\ny = {printed}\n", pattern=r"y = (\S+)")

    assert outcome.status == ("failed" if value is None else "ok")
    assert value is None or outcome.values["y"] == value


def test_fields_that_touch_or_repeat_are_split():
    assert numbers("1.0E+00-2.5E-01-3.25-125.5 2*7").tolist() == [1, -0.25, -3.25, -125.5, 7, 7]


def saved(save, *args, **arrays):
    buffer = io.BytesIO()
    save(buffer, *args, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("stdout", "y 1\nnoise\ny 2\ny 3\n", {"pattern": r"^y (\S+)"}),
        ("stdout", "y: 0 0 0\r\ny: 1, 2, 3\r\n", {"pattern": r"y: (.*)$"}),
        ("log", "t=0 y=1\nt=4 y=5\n", {"pattern": r"t=(?P<t>\S+) y=(\S+)"}),
        ("y.txt", "# y\n1\n2\n3D0\n", {}),
        ("out.dat", "title\n 0 1\n 2 3\n", {"key": 2, "coord_keys": {"t": 1}}),
        ("out.csv", "Time,Y (m)\n0,1\n2,3\n", {"coord_keys": {"t": "time"}}),
        ("out.json", '{"a": {"t": [0, 2], "v": [1, 3]}}', {"key": "a.v"}),
        ("out.json", '[{"t": 0, "y": 1}, {"t": 2, "y": 3}]', {}),
        ("out.json", '{"steps": [[0, 0, 0], [1, 2, 3]]}', {"key": "steps.-1"}),
        ("out.npy", saved(np.save, [1, 2, 3]), {}),
        ("out.npz", saved(np.savez, y=[1, 3], t=[0, 2]), {}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 9 else "",
)
def test_a_series_is_read_from_each_kind_of_file(tmp_path, name, content, settings):
    outcome = read(tmp_path, content, name, **SERIES, **settings)

    assert (outcome.message, outcome.values["y"].tolist()) == ("", [1, 2, 3])


def test_a_netcdf_field_is_matched_by_its_dimensions(tmp_path):
    field = np.array([[0, 1, np.nan], [3, 4, 5]])
    data = xr.Dataset({"temp": (("b", "time", "a"), field.T[:, None])}, {"a": [0, 1]})
    data.to_netcdf(tmp_path / "made.nc", encoding={"temp": {"_FillValue": -999}})

    outcome = read(tmp_path, (tmp_path / "made.nc").read_bytes(), "out.nc", key="temp", **FIELD)

    np.testing.assert_array_equal(outcome.values["y"], field)


@pytest.mark.parametrize(("reduce", "value"), [("max", 9), ("last", 2), ("mean", 4)])
def test_a_column_is_reduced_to_a_number(tmp_path, reduce, value):
    assert read(tmp_path, "t,y\n0,1\n1,9\n2,2\n", reduce=reduce).values["y"] == value


@pytest.mark.parametrize(
    ("name", "content", "settings", "reason"),
    [
        ("stdout", "z = 1", {"pattern": "y = (.*)"}, "nothing matches"),
        ("out.csv", "t,y\n0,1\n1,2\n", {}, "`coords` or `reduce`"),
        ("out.json", '{"stress": 1}', {"key": "stres"}, "Did you mean 'stress'"),
        ("out.json", '{"y": 1', {}, "not valid JSON"),
        ("out.json", "[" * 100_000, {}, "not valid JSON"),
        ("out.txt", "99999999*1.0", {}, "more than 10,000,000"),
        ("out.npy", saved(np.save, np.array([{}])), {}, "not a valid NumPy file"),
        ("out.nc", b"CDF\x01 cut short", {}, "netCDF"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 9 else "",
)
def test_a_file_that_does_not_give_the_output_says_why(tmp_path, name, content, settings, reason):
    assert reason in read(tmp_path, content, name, **settings).message


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from("eEdDq"))
def test_any_printed_number_is_read_back_exactly(value, letter):
    assert number(f"{value:.17e}".replace("e", letter)) == value


PIECES = [*'\n\n\n ,;\t"#[]{}:*-.e\0', "y", "t", "1", "2.5", "1e999", "NaN", "***", "3*", "µ", "²"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
JSON = st.recursive(
    st.none() | st.floats() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("yt0"), inner),
    max_leaves=8,
).map(json.dumps)
DAMAGED = st.builds(
    lambda data, at, new: data[: at % len(data)] + new + data[at % len(data) + 1 :],
    st.sampled_from([saved(np.save, [1.0, 2, 3]), saved(np.savez, y=[1, 3], t=[0, 2])]),
    st.integers(0, 1000),
    st.binary(max_size=2),
)


@pytest.mark.filterwarnings("ignore:.*NumPy|Reading `.npy`")
@pytest.mark.parametrize("shape", [{}, {"reduce": "mean"}, SERIES, FIELD])
@pytest.mark.parametrize("source", [{}, {"key": 2}, {"key": "y.0"}, {"pattern": r"y(.*)"}])
@pytest.mark.usefixtures("memory_cap")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    content=TEXT | JSON | DAMAGED | st.binary(max_size=40),
    name=st.sampled_from(["stdout", "out.json", "out.npz"]),
)
def test_any_file_gives_the_declared_output_or_a_reason(fuzzed, shape, source, content, name):
    outcome = read(fuzzed, content, name, **shape, **source)

    if outcome.status == "ok":
        assert outcome.values["y"].shape == Output(**shape).shape
        assert np.isfinite(outcome.values["y"]).any()
    else:
        assert "'y'" in outcome.message


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed")
