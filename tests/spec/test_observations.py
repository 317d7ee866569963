"""How limits, errors and specimens are read from the study file and its tables."""

import numpy as np
import pytest
from studies import write_study

import uqcore
from uqcore.errors import InputError
from uqcore.inference.observations.scales import scale_of

STUDY = """
inputs: {k: {uniform: [0, 1]%s}}
simulator: {python: 'model.py:f'}
outputs: {conc: {coords: {day: %s}}, ph: {}}
observations: {file: seen.csv, %s}
"""
DAYS, DATES = "{start: 0, stop: 9}", "{start: 2024-03-01, stop: 2024-03-10}"


def problem_of(folder, table, settings="", *, per="", days=DAYS, more=""):
    text = STUDY % (per and f", per: {per}", days, settings) + more
    path = write_study(folder, text, model_py="def f(k): ...", seen_csv=table)
    return uqcore.load_study(path).problem


def read(*given, **more):
    return problem_of(*given, **more).observations["conc"]


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        ("day,conc\n1,<0.5\n2,3\n3,>9", ""),
        ("day;conc\n1;< 0,5\n2;3\n3;≥9,0", ""),
        ("Lab report\n\nDAY\tConc\n1\t<=0.5\n\n2\t3\n3\t>9", ""),
        ("day,remark,conc\n1,<,0.5\n2,,3\n3,>,9", ""),
        ("day,conc,Conc flag,ph\n1,0.5,<LOQ,7\n2,3,=,\n3,9,>,", ""),
        ("day,conc,status\n1,0.5,ND\n2,3,ok\n3,9,run-out", ""),
        ("day,conc,end\n1,0.5,BLOQ\n2,3,broke\n3,9,run out\n4,,lost", ""),
        ("day,conc,q,ph\n1,0.5,U,7\n2,3,J,\n3,9,>,", "censored: {conc: q}"),
    ],
)
def test_limits_are_read_as_laboratories_write_them(tmp_path, table, settings):
    rows = read(tmp_path, table, settings)

    assert rows.values.tolist() == [0.5, 3, 9] and rows.side.tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    "cells", ["operator,GT,MK", "site,above weir,below weir", "state,ND,ND", "grade,U,LT"]
)
def test_names_and_initials_are_no_flags(tmp_path, cells):
    title, first, second = cells.split(",")

    assert not read(tmp_path, f"day,conc,{title}\n1,2,{first}\n2,3,{second}").side.any()


def test_a_share_is_of_the_reading_before_its_bias(tmp_path):
    rows = read(tmp_path, "day,conc\n1,5.1\n2,20", "sd: {conc: 2%}, bias: {conc: 5}")

    np.testing.assert_allclose(rows.sd, [0.102, 0.4])
    assert scale_of(rows).knee == pytest.approx(5)


def test_a_first_row_of_limits_is_no_row_of_units(tmp_path):
    rows = read(tmp_path, "well,conc,ph\nA,<0.5,<2\nB,3,7", "at: {day: 1}")

    assert rows.side.tolist() == [-1, 0]


@pytest.mark.parametrize(
    ("sd", "expected", "knee"),
    [("10%", [0.2, 2], 0.002), ("2% + 0.01", [0.05, 0.41], 0.5), ("1e-2+2 %", [0.05, 0.41], 0.5)],
)
def test_a_relative_error_is_a_share_of_the_reading(tmp_path, sd, expected, knee):
    rows = read(tmp_path, "day,conc\n1,2\n2,20", f"sd: {{conc: {sd}}}")

    np.testing.assert_allclose(rows.sd, expected)
    assert scale_of(rows).knee == pytest.approx(knee)


def test_a_column_of_percentages_is_relative(tmp_path):
    rows = read(tmp_path, "day,conc,error (%)\n1,2,10\n2,20,5", "sd: {conc: error}")

    np.testing.assert_allclose(rows.sd, [0.2, 1])


@pytest.mark.parametrize(
    ("last", "settings", "more", "in_logs"),
    [
        (0.01, "", "", True),
        (0.01, "sd: {conc: error}", "", True),
        (-0.01, "", "", False),
        (0.01, "sd: {conc: absolute}", "", False),
        (0.01, "sd: {conc: 0.1}", "", False),
        (0.01, "", "calibration: {priors: {conc: {sd: 2}}}", False),
    ],
)
def test_readings_that_span_decades_are_compared_in_logarithms(
    tmp_path, last, settings, more, in_logs
):
    values = [1000, 300, 50, 8, 2, 0.3, 0.05, last]
    table = "day,conc,error\n" + "".join(f"{t},{y},{abs(y) / 9}\n" for t, y in enumerate(values))
    settings = settings if "error" in settings else f"ignore: [error], {settings}"

    problem = problem_of(tmp_path, table, settings, more=more)

    assert scale_of(problem.observations["conc"]).is_logarithmic == in_logs
    assert ("logarithms" in str(problem.accounts[0])) == in_logs


def test_an_error_that_is_said_to_be_absolute_is_a_new_fact(tmp_path):
    """Waves and forecasts are renewed by the facts. What a prior implies is in that prior's own
    digest, and must leave the facts of a released study as they were."""
    table = "day,conc\n" + "".join(f"{day},{10.0**-day}\n" for day in range(8))
    prior = "calibration: {priors: {conc: {noise: 0.1}}}"

    unsaid = str(read(tmp_path, table).facts())

    assert str(read(tmp_path, table, "sd: {conc: absolute}").facts()) != unsaid
    assert str(read(tmp_path, table, more=prior).facts()) == unsaid


def test_a_repeated_place_or_another_instrument_starts_another_series(tmp_path):
    table = "day,gauge,conc\n2024-03-01,a,1\n2024-03-02,A,2\n2024-03-02,a,3\n2024-03-02,b,4"
    settings = "correlated: {conc: {day: 12h}}, shared: {conc: {sd: 10%, by: gauge}}"

    rows = read(tmp_path, table.replace(",A,", ",a,"), settings, days=DATES)

    assert np.unique(rows.series, return_inverse=True)[1].tolist() == [0, 0, 1, 2]
    np.testing.assert_allclose(np.diff(rows.position), [2, 0, 0])
    np.testing.assert_allclose(rows.shared_sd, [0.1, 0.2, 0.3, 0.4])
    other = read(tmp_path, table, settings, days=DATES)
    assert other.series.tolist() == rows.series.tolist()


def test_specimens_are_named_whatever_their_case(tmp_path):
    rows = read(tmp_path, "Cell,day,conc\nA1,1,2\n3.0,1,2\na1 ,2,3\n3,2,4", per="cell")

    assert rows.specimen.tolist() == ["A1", "3", "A1", "3"]


LIMITED = "cell,day,conc\na,1,<2\nb,2,3\nc,3,4"


@pytest.mark.parametrize(
    ("table", "settings", "more", "words"),
    [
        (
            "day,conc\n1,ND\n2,3",
            "",
            {},
            "row 2, column 'conc': 'ND' does not say what the limit is",
        ),
        ("day,conc,q\n1,,<\n2,3,", "", {}, "so give the limit here"),
        ("day,conc,q\n1,2,1\n2,3,0", "censored: {conc: q}", {}, "on which side"),
        ("day,conc,q\n1,2,cut\n2,3,", "censored: {conc: q}", {}, "but only 'cut'"),
        ("day,conc\n1,2\n2,0.5 U", "", {}, "a sign and a number alone"),
        ("day,conc,q,ph\n1,2,<,7", "", {}, "Say whose"),
        ("day,conc\n1,0\n2,3", "sd: {conc: 10%}", {}, "row 2: a relative error"),
        ("day,conc\n1,2", "sd: {conc: 10% - 1}", {}, "as in `10%`"),
        ("day,conc (%)\n1,2", "sd: {conc: 2%}", {}, "itself in %"),
        ("day,conc\n1,2", "correlated: {conc: {dy: 2}}", {}, "Did you mean 'day'"),
        ("day,conc\n1,2", "correlated: {conc: {day: 2h}}", {}, "this is no time"),
        ("day,conc\n2024-03-01,2", "correlated: {conc: {day: 2}}", {"days": DATES}, "a unit"),
        ("day,conc\n1,2", "shared: {conc: {sd: relative}}", {}, "its size must be given"),
        ("day,conc\n1,2", "", {"per": "cell"}, "has no column 'cell'"),
        ("day,A,B\n1,2,3", "", {"per": "cell"}, "reading, under the titles cell, day, conc."),
        ("cell,day,conc\na,1,2\n,2,3", "", {"per": "cell"}, "row 3, column 'cell'"),
        (LIMITED, "", {"per": "day"}, "already used"),
        (LIMITED, "", {"more": "bayes_factor: {}"}, "cannot use readings beyond a limit"),
        (LIMITED, "", {"more": "abc: {}"}, "cannot use readings beyond a limit"),
        (LIMITED, "", {"per": "cell", "more": "history_matching: {}"}, "cannot use specimens"),
        (LIMITED, "", {"per": "cell", "more": "calibration: {method: ensemble}"}, "use specimens"),
    ],
)
def test_a_mistake_is_named(tmp_path, table, settings, more, words):
    with pytest.raises(InputError) as raised:
        read(tmp_path, table, settings, **more)

    assert words in str(raised.value)
