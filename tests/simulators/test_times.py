"""Observations in time zones, and means over periods."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from studies import finish, write_study

import uqcore
from uqcore.errors import InputError
from uqcore.stages.observing.observed import cells_of
from uqcore.study.exchange.predicting import predict_table

STUDY = """
inputs: {a: {uniform: [0, 10]}}
simulator: {python: 'model.py:f'}
outputs: {y: {coords: {when: %s}}}
observations: {file: seen.csv%s}
"""
MODEL = "def f(a):\n    return a"
IN_UTC = "{start: 2022-01-01 00:00:00Z, stop: 2022-12-31 23:00:00Z, step: 1h}"
HOURLY = IN_UTC.replace("Z", "")
DAILY = "{start: 2022-01-01, stop: 2023-12-31}"
MONTHLY = "{start: 2022-01-01, stop: 2022-12-01, step: 1mo}"


def problem_of(folder, grid, table, keys=""):
    path = write_study(folder, STUDY % (grid, keys), model_py=MODEL, seen_csv=table)
    return uqcore.load_study(path).problem


def times_of(problem):
    axis = problem.outputs["y"].axes["when"]
    return [axis.label(at)[5:] for at in problem.observations["y"].coords[:, 0]]


@pytest.mark.parametrize(
    ("grid", "table", "keys"),
    [
        (IN_UTC, "when,y\n2022-07-04T14:30+02:00,1", ""),
        (IN_UTC, "when,y\n2022-07-04 14:30 CEST,1", ""),
        (IN_UTC, "when,y\n4 July 2022 8:30 AM (EDT),1", ""),
        (IN_UTC, "when,y\nMon Jul 4 05:30:00 PDT 2022,1", ""),
        (IN_UTC, "when,y\n2022-07-04 15:30 GMT+3,1", ""),
        (IN_UTC, "when,y\n2022-07-04 18:00 Asia/Kolkata,1", ""),
        (IN_UTC, "when,y\n2022-07-04 18:00 IST,1", ", zone: Asia/Kolkata"),
        (IN_UTC, "when,y\n04|07|22 14:30 CEST,1", ", date_format: '%d|%m|%y %H:%M %Z'"),
        (IN_UTC, "when,y,Time zone\n2022-07-04 13:30,1,Europe/London", ""),
        (IN_UTC, "when,y,utc_offset\n2022-07-04 18:00,1,5.5", ""),
        (IN_UTC, "when,clock,y\n2022-07-04 22:30,AEST,1", ""),
        (IN_UTC, "when,time,tz,y\n2022-07-04,07:30,EST,1", ""),
        (IN_UTC, "when (MST),y\n2022-07-04 05:30,1", ""),
        (IN_UTC, "when,y\n2022-07-04 14:30,1", ", zone: Europe/Oslo"),
        (IN_UTC, "when,y\n2022-07-04 05:30,1", ", zone: -07:00"),
        (IN_UTC, "y\n1", ", zone: Europe/Oslo, at: {when: 2022-07-04 14:30}"),
        (IN_UTC, "when,y\nMon Jul 04 2022 14:30:00 GMT+0200 (CEST),1", ""),
        (IN_UTC, "when,y\nJul 04 2022 14:30 GMT+0200 (Central European Summer Time),1", ""),
        (IN_UTC, "when,y\n20220704T1430 GMT+2,1", ""),
        (IN_UTC, "when (UTC + 2),y\n2022-07-04 14:30,1", ""),
        (IN_UTC, "when (UTC+5.5),y\n2022-07-04 18:00,1", ""),
        (IN_UTC, "when (UTC+02h),y\n2022-07-04 14:30,1", ""),
        (IN_UTC, "when (GMT/BST),y\n2022-07-04 13:30,1", ", zone: Europe/London"),
        (IN_UTC, '"Date, GMT\u221207:00",y\n2022-07-04 05:30,1', ", columns: {when: 1}"),
        (IN_UTC, "t_utc_plus_2,y\n2022-07-04 14:30,1", ", columns: {when: 1}"),
        (IN_UTC, "TimePDT,y\n2022-07-04 05:30,1", ", columns: {when: TimePDT}"),
        (IN_UTC, "t_utc,tz,y\n2022-07-04 12:30,EDT,1", ", columns: {when: t_utc}"),
        (HOURLY, "latest_west,y\n2022-07-04 12:30,1", ", columns: {when: 1}"),
        (HOURLY, "when,time,y\n2022-07-04 00:00:00,12:30,1", ""),
        (HOURLY, "when,time,end_time,y\n2022-07-04,12:30,13:00,1", ", ignore: [end_time]"),
        (HOURLY, "when,site,y\n2022-07-04 12:30,West,1", ""),
        (HOURLY, "when,y\n2022-07-04 12:30Z,1", ""),
        (HOURLY, "when,y\n2022-07-04 14:30+02:00,1", ", zone: UTC"),
        (HOURLY, "when,y\n2022-07-04 03:30Z,1", ", zone: Asia/Tokyo"),
        # The grid's hours run on from January, and do not skip one in spring.
        (HOURLY, "when,y\n2022-07-04 13:30,1", ", zone: Europe/Oslo"),
    ],
)
def test_a_zone_is_honoured_wherever_it_stands(tmp_path, grid, table, keys):
    assert times_of(problem_of(tmp_path, grid, table, keys)) == ["07-04T12:30"]


@pytest.mark.parametrize(
    ("grid", "table", "keys", "said"),
    [
        (IN_UTC, "when (GMT/BST),y\n2022-07-04 13:30,1", "", "`zone`"),
        (IN_UTC, "when,y\n2022-07-04 14:30,1", ", zone: CET", "change in summer"),
        (HOURLY, "when,hour,y\n2022-07-04,12,1", "", "'hour' may be part.*`ignore`"),
        (HOURLY, "when,time,y\n2022-07-04,1230,1", "", "'time' may be part"),
        (HOURLY, "when,time,time_utc,y\n2022-07-04,14:30,12:30,1", "", "'time_utc' may be part"),
        (IN_UTC, "when,utc_offset (min),y\n2022-07-04 12:30,10,1", "", "no one time zone"),
        (DAILY, "when,month,y\n2022,3,1", "", "'month' may be part"),
        (DAILY, "when,y\n2022-03-01,1", ", over: 1M", "minutes or months"),
        (DAILY, "when,y\n2022-01-31,1\n2022-02-28,2", ", over: 1mo", "last of its month"),
        (DAILY, "when,y\n2022-03-01,1\n2022-03-02,-7999", "", "`missing: .-7999"),
    ],
)
def test_a_file_with_two_readings_is_refused(tmp_path, grid, table, keys, said):
    with pytest.raises(InputError, match=said):
        problem_of(tmp_path, grid, table, keys)


def test_a_repeated_hour_is_placed_by_the_order_of_the_rows(tmp_path):
    rows = [f"2022-10-30 {hour}:30,1" for hour in (1, 2, 2, 3)]
    expected = ["10-29T23:30", "10-30T00:30", "10-30T01:30", "10-30T02:30"]
    for order in (1, -1):
        table = "\n".join(["when,y", *rows[::order]])
        problem = problem_of(tmp_path, IN_UTC, table, ", zone: Europe/Oslo")
        assert times_of(problem) == expected[::order]


def test_days_and_netcdf_times_need_no_zone(tmp_path):
    days = "{start: '2022-01-01 00:00-05:00', stop: '2022-02-01 00:00-05:00'}"
    assert times_of(problem_of(tmp_path, days, "when,y\n2022-01-09,1")) == ["01-09T05:00"]
    when = ("when", [30.0], {"units": "minutes since 2022-07-04 14:00 +02:00"})
    xr.Dataset({"y": ("when", [1.0])}, {"when": when}).to_netcdf(tmp_path / "seen.nc")
    path = write_study(tmp_path, (STUDY % (IN_UTC, "")).replace(".csv", ".nc"))
    assert times_of(uqcore.load_study(path).problem) == ["07-04T12:30"]


@pytest.mark.parametrize(
    ("grid", "cell", "keys", "said"),
    [
        (IN_UTC, "2022-07-04 12:30", "", "has no time zone.*`zone`"),
        (HOURLY, "2022-07-04 12:30 EDT", "", "local time or UTC.*`zone`"),
        (IN_UTC, "2022-07-04 12:30 CST", "", "no one time zone.*`zone`"),
        (IN_UTC, "2022-03-27 02:30", ", zone: Europe/Oslo", "skipped by the clocks.*`zone`"),
        (IN_UTC, "2022-10-30 02:30", ", zone: Europe/Oslo", "came twice.*`zone`"),
        (IN_UTC, "2022-10-30", ", zone: Europe/Olso", "observations.zone: expected a zone"),
        (DAILY, "2022-10-30", ", over: 0d", "observations.over: expected a period"),
        (DAILY, "2023-12-01", ", over: 2mo", "simulator stops at 2023-12-31.*`over`"),
        ("[1, 2]", "1", ", over: 1d", "observations.over: no output.*dates"),
    ],
)
def test_a_doubtful_time_is_refused_with_its_key(tmp_path, grid, cell, keys, said):
    with pytest.raises(InputError, match=said):
        problem_of(tmp_path, grid, f"when,y\n{cell},1", keys)


def test_a_table_of_runs_has_zones_and_no_months_for_days(tmp_path):
    def runs(grid, first, last):
        text = (STUDY % (grid, "")).replace("python: 'model.py:f'", "table: runs.csv")
        table = f"a,when,tz,y\n1,{first},0\n1,{last},4"
        path = write_study(tmp_path, text.partition("observations")[0], runs_csv=table)
        return uqcore.load_study(path).tabled[0][0][2].values["y.when"]

    found = runs(IN_UTC, "2022-01-01 01:00,CET", "2022-07-01 02:00,CEST")
    assert found.tolist() == [18993, 18993 + 181]
    with pytest.raises(InputError, match="'2022-01' has no day"):
        runs(DAILY, "2022-01,", "2024-01,")


def square_mean(start, end):
    return (end**3 - start**3) / (3 * (end - start))


@pytest.mark.parametrize(
    ("grid", "table", "keys", "mean"),
    [
        (DAILY, "when,y\n2022-02,1", "", np.mean(np.arange(31, 59) ** 2)),
        (DAILY, "when,y\nDec 2023,1", "", np.mean(np.arange(699, 730) ** 2)),
        (DAILY, "when,y\n02/22,1", ", date_format: '%m/%y'", np.mean(np.arange(31, 59) ** 2)),
        (DAILY, "y_2022-02\n1", "", np.mean(np.arange(31, 59) ** 2)),
        (DAILY, "when,y\n2023,1", "", np.mean(np.arange(365, 730) ** 2)),
        (DAILY, "when,y\n2022-01-11,1", ", over: 1w", np.mean(np.arange(10, 17) ** 2)),
        (DAILY, "when,y\n2022-01-11,1", ", over: 1d", 100),
        (MONTHLY, "when,y\n2022-12,1", "", 334**2),
        (MONTHLY, "when,y\n2022-02,1", ", over: 2mo", (28 * 31**2 + 31 * 59**2) / 59),
        ("[2022-01, 2022-04]", "when,y\n2022-04,1", "", 90**2),
        (DAILY[:-1] + ", step: 10d}", "when,y\n2022-02,1", "", square_mean(31, 59)),
        (HOURLY, "when,y\n2022-01-02 06:00,1", ", over: 6h", square_mean(1.25, 1.5)),
        (HOURLY, "when,y\n2022-12-31,1", ", over: 1d", square_mean(364, 365 - 1 / 24)),
        # That day had 23 hours in Oslo.
        (
            IN_UTC,
            "when,y\n2022-03-27,1",
            ", over: 1d, zone: Europe/Oslo",
            square_mean(85 - 1 / 24, 86 - 2 / 24),
        ),
        (
            "{start: 0, stop: 99, units: days since 2022-01-01}",
            "when,y\n31,1",
            ", over: 1mo",
            np.mean(np.arange(31, 59) ** 2),
        ),
    ],
)
def test_a_mean_is_over_its_period(tmp_path, grid, table, keys, mean):
    """The output is the square of the days since the grid's start."""
    problem = problem_of(tmp_path, grid, table, keys)
    seen, days = problem.observations["y"], problem.outputs["y"].grids["when"]

    weights = cells_of(problem, "y").weights(seen.coords, seen.spans, np.zeros(len(days), bool))

    assert weights @ (days - days[0]) ** 2 == pytest.approx([mean], rel=1e-9)


RISING = "import numpy as np\ndef f(a):\n    return a + np.arange(120) / 10"
METHODS = {
    "calibration": "{}",
    "calibration ": "{method: ensemble}\nbudget: 60",
    "history_matching": "{waves: 1, samples: 300}",
    "bayes_factor": "{}",
    "abc": "{budget: 300}",
}


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_compares_a_mean_with_a_mean(tmp_path, method):
    """The truth is a = 4. Taken as readings on the 1st, the means would give 5.45."""
    daily = pd.Series(4 + np.arange(120) / 10, pd.date_range("2022-01-01", periods=120))
    means = "".join(f"{day:%Y-%m},{y}\n" for day, y in daily.resample("MS").mean().items())
    stage, grid = method.strip(), "{start: 2022-01-01, stop: 2022-04-30}"
    text = STUDY % (grid, ", sd: {y: 0.1}") + f"only: [{stage}]\n{stage}: {METHODS[method]}"
    table = f"when,y\n{means}2022-02-15,8.5\n2022-03-20,11.8"

    results = finish(tmp_path, text, model_py=RISING, seen_csv=table)

    if stage == "bayes_factor":
        assert results["bayes_factor/y"]["log10_factor"] < 0  # above 0 favours a discrepancy
    else:
        group, name = ("points", "theta") if stage == "history_matching" else ("posterior", "a")
        draws = results[f"{stage}/{group}"][name]
        assert np.median(draws) == pytest.approx(4, abs=0.2)


@pytest.mark.slow
def test_a_stored_calibration_remembers_its_periods(tmp_path):
    """It predicts from its means, and finds no surprise in a further one."""
    grid = "{start: 2022-01-01, stop: 2022-04-30}"
    text = STUDY % (grid, ", sd: {y: 0.1}") + "only: [calibration]"
    table = "when,y\n2022-01,5.5\n2022-02,8.45\n2022-03,11.4\n"
    first = finish(tmp_path, text, model_py=RISING, seen_csv=table)
    predicted = predict_table(first.study, pd.DataFrame({"note": [1]}), real=True)
    second = finish(tmp_path, text, seen_csv=table + "2022-04,14.45")

    assert predicted.filter(like="mean").values.ravel()[45] == pytest.approx(8.5, abs=0.2)
    assert second["calibration"].attrs["news"]["y"]["outside"] == 0


def test_a_loggers_title_gives_its_zone_and_its_scale(tmp_path):
    table = 'no,"Date Time, GMT-07:00","Temp, °F (S/N: 1)"\n1,07/14/22 05:30:00 AM,50'
    text = (STUDY % (IN_UTC, ", columns: {when: 2, y: 3}")).replace("y: {c", "y: {unit: degC, c")
    problem = uqcore.load_study(write_study(tmp_path, text, model_py=MODEL, seen_csv=table)).problem

    assert times_of(problem) == ["07-14T12:30"]
    assert problem.observations["y"].values == pytest.approx([10])
