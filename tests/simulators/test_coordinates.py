"""Coordinates that are names, dates or times."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from studies import finish, report, write_study

import uqcore
from uqcore.errors import InputError
from uqcore.simulators.base import Outcome
from uqcore.simulators.command.parsers import read_output
from uqcore.simulators.outputs import Output, judge
from uqcore.simulators.python.simulator import numbers_of
from uqcore.stages.observing.observed import axes_of

MODEL = """
import numpy as np

def simulate(rate):
    head = 50 - rate * np.outer([1, 3], np.arange(7) * 10) / 10
    return {"head": head, "lowest": head[:, -1], "first": head[0]}
"""
STUDY = """
inputs: {rate: {uniform: [0, 2]}}
simulator: {python: "model.py:simulate"}
outputs:
  head:
    coords:
      well: &wells [north, East-2]
      date: &dates {start: 2020-02-01, stop: 2020-04-01, step: 10d}
  lowest: {coords: {well: *wells}}
  first: {coords: {date: *dates}}
observations: {file: field.csv, sd: {head: 0.01}}
"""
HEAD = Output.model_validate({"coords": {"well": ["a", "b"], "date": ["2021-03-01", "2021-03-03"]}})


def observed(folder, field, study=STUDY):
    path = write_study(folder, study, model_py=MODEL, field_csv=field)
    return uqcore.load_study(path).problem.observations["head"]


@pytest.mark.slow
def test_a_study_of_named_wells_and_dates(tmp_path):
    days = [2, 13, 29, 41, 58]
    rows = [
        f"{well},{pd.Timestamp('2020-02-01') + pd.Timedelta(days=day):%d %b %Y},{50 - fall * day}"
        for well, fall in (("NORTH", 0.07), ("East-2", 0.21))
        for day in days
    ]
    results = finish(
        tmp_path, STUDY, model_py=MODEL, field_csv="\n".join(["well,date,head", *rows])
    )

    assert float(results["calibration/posterior"]["rate"].mean()) == pytest.approx(0.7, abs=0.02)
    assert list(results["runs"]["well"].values) == ["north", "East-2"]
    predicted = results.predict(pd.DataFrame({"rate": [1.0]})).set_index(["well", "date"])
    assert predicted.loc[("East-2", "2020-03-02"), "head_mean"] == pytest.approx(41, abs=0.01)
    results.to_netcdf(tmp_path / "all.nc")
    with xr.open_datatree(tmp_path / "all.nc") as tree:
        assert tree["uncertainty/head"]["date"].values[-1] == np.datetime64("2020-04-01")
    report(results)
    panels = [axes for figure in results.figures("calibration") for axes in figure.axes]
    curve = next(axes for axes in panels if axes.get_title() == "well = East-2")
    assert any("Mar" in tick.get_text() for tick in curve.get_xticklabels())


@pytest.mark.parametrize(
    "dates",
    [
        ("2020-02-03", "2020-03-14"),
        ("03/02/2020", "14/03/2020"),
        ("2/3/2020", "3/14/2020"),
        ("03.02.2020", "14.03.2020"),
        ("3-Feb-20", "14 March 2020"),
        ("20200203", "2020/03/14 00:00"),
        ("2020-02-03T00:00+00:00", "2020-03-14T00:00Z"),
    ],
)
def test_dates_in_the_usual_spellings(tmp_path, dates):
    found = observed(tmp_path, f"date,well,head\n{dates[0]},north,1\n{dates[1]},east-2,2\n")
    assert (found.coords - [0, 18293]).tolist() == [[0, 2], [1, 42]]  # 1 February is day 18293


def test_a_column_for_each_name(tmp_path):
    found = observed(tmp_path, "Date,East-2,north\n2020-02-02,7,\n2020-02-05,8,9\n")
    rows = np.column_stack([found.coords - [0, 18293], found.values])
    assert rows.tolist() == [[1, 1, 7], [1, 4, 8], [0, 4, 9]]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("03/02/2020,north", "'03/02/2020'.*`date_format`"),
        ("2020-02-30,north", "'2020-02-30' is not a date"),
        ("43864,north", "'43864' is not a date"),
        ("2021-02-03,north", "2021-02-03, but the simulator covers 2020-02-01 to 2020-04-01"),
        ("2020-02-03,nort", "Did you mean 'north'"),
    ],
)
def test_doubtful_places_are_refused(tmp_path, row, said):
    with pytest.raises(InputError, match=said):
        observed(tmp_path, f"date,well,head\n{row},1\n")


def test_a_date_format_settles_the_order(tmp_path):
    study = STUDY.replace("field.csv", "field.csv, date_format: '%m/%d/%Y'")
    assert observed(tmp_path, "date,well,head\n03/02/2020,north,1\n", study).coords[0, 1] == 18323


def test_the_discrepancy_is_independent_between_names(tmp_path):
    observed(tmp_path, "date,well,head\n2020-02-03,north,1\n")
    axes = axes_of(uqcore.load_study(tmp_path).problem, "head")
    places = np.array([[0.0, 1], [0, 2], [1, 1]])
    matrix = axes.correlation("matern52", places, places, np.full((1, 2), 1e3))[0]
    assert matrix[0] == pytest.approx([1, 1, 0], abs=1e-5)


FRAME = pd.DataFrame(
    {"c": [0, 0], "b": [3, 7], "a": [1, 5]}, pd.to_datetime(["2021-03-01", "2021-03-05"])
)


@pytest.mark.parametrize(
    "returned",
    [FRAME, xr.DataArray(FRAME, dims=["date", "well"]), {"b": [3, 5], "a": [1, 3]}],
)
def test_a_function_may_label_its_array(returned):
    values = numbers_of({"head": returned}, {"head": HEAD})
    assert judge(Outcome("ok", values=values), {"head": HEAD}).values["head"].tolist() == [
        [1, 3],
        [3, 5],
    ]


@pytest.mark.parametrize(
    ("calendar", "first"), [("standard", 425), ("noleap", 424), ("360_day", 420)]
)
def test_netcdf_times_follow_their_own_calendar(tmp_path, calendar, first):
    units = {"units": "hours since 2020-01-01", "calendar": calendar}
    days = np.arange(-3, 4)
    coords = {"date": ("date", 24.0 * (first + days), units), "well": ["b", "a"]}
    xr.Dataset({"head": (("well", "date"), [10 + days, days])}, coords).to_netcdf(
        tmp_path / "stdout"
    )
    outcome = judge(Outcome("ok", values=read_output(tmp_path, "head", HEAD)), {"head": HEAD})
    assert outcome.values["head"].tolist() == [[0, 2], [10, 12]]


def test_dated_observations_need_to_know_what_numbers_count(tmp_path):
    time = ("time", [0.0, 24.0], {"units": "hours since 2020-01-11"})
    xr.Dataset({"first": ("time", [1.0, 2.0])}, {"time": time}).to_netcdf(tmp_path / "field.nc")
    study = STUDY.partition("outputs")[0] + "observations: {file: field.nc}\n"
    study += "outputs: {first: {coords: {time: {start: 0, stop: 60, step: 10%s}}}}"
    with pytest.raises(InputError, match=r"2020-01-11.*`units"):
        uqcore.load_study(write_study(tmp_path, study % "", model_py=MODEL))
    counted = uqcore.load_study(write_study(tmp_path, study % ", units: days since 2020-01-01"))
    assert counted.problem.observations["first"].coords.tolist() == [[10], [11]]


def test_months_and_times_of_day():
    months = {"start": "2020-01-31", "stop": "2020-03-31", "step": "1mo"}
    date, time = Output(coords={"date": months, "time": ["08:00", "12:30"]}).axes.values()
    assert [date.label(at) for at in date.grid] == ["2020-01-31", "2020-02-29", "2020-03-31"]
    assert time.grid.tolist() == [8, 12.5] and time.label(9.25) == "09:15"
