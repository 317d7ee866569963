"""Files as people have them give the clean file's result, or a message that settles the doubt."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from studies import finish, summary, write_study

import uqcore
from uqcore.errors import InputError
from uqcore.simulators.base import Outcome
from uqcore.simulators.command.parsers import read_output
from uqcore.simulators.outputs import Output, Unreadable, judge
from uqcore.simulators.values.missing import likely_codes
from uqcore.spec.inputs.positions import read_positions
from uqcore.study.exchange.exporting import pending_points
from uqcore.study.steps.datasets import runs_dataset
from uqcore.study.steps.planning import planned_points
from uqcore.study.steps.readings import accounts_of, cautions_of
from uqflow.checking import show_plan

STUDY = """
inputs: {gap: {uniform: [0, 9], unit: mm}, "n'": {uniform: [0, 9]}}
simulator: {table: runs.csv}
outputs: {flow: {unit: l/s}}
"""
CLEAN = "case,gap,n',flow\n1,1,2,10\n2,3,1,20\n3,5,7,45\n"
PYTHON = STUDY.replace("table: runs.csv", "python: 'model.py:f'")
MODEL = "def f(**inputs):\n    return 1.0"


def load(folder, text=STUDY, **files):
    return uqcore.load_study(write_study(folder, text, **{"runs_csv": CLEAN, **files}))


def runs_of(study):
    return runs_dataset(study.problem, planned_points(study), study.ledger.records)


def good(study):
    runs = runs_of(study)
    ok = runs.where(runs["run_status"] == "ok", drop=True)
    return np.column_stack([ok["gap"], ok["n'"], ok["flow"]]).round(9).tolist()


def marked(title, words):
    lines = [*CLEAN.splitlines(), "4,2,2,0"]
    return "\n".join(f"{line},{word}" for line, word in zip(lines, [title, *words], strict=True))


@pytest.mark.parametrize(
    ("keys", "table"),
    [
        ("", CLEAN + "4,2,2,-9999\n5,3,3,1e30\n6,4,4,-99.99\n"),
        (", missing: [-1]", CLEAN + "4,2,2,-1\n"),
        ("", CLEAN + "\nAverage,3,3.3,25\nSt. dev.,2,3.2,18\nMin,1,1,10\n75%,4,4,30\n"),
        ("", marked("Status", ["OK", "done", "", "out of memory"])),
        ("", marked("converged", [1, 1, 1, 0])),
        ("", marked("Failed flag", [0, 0, 0, 1])),
        ("", marked("run_failed", [False, False, False, True])),
        ("", marked("is_converged", ["yes", "yes", "yes", "no"])),
        ("", marked("error_code", [0, 0, 0, 12])),
        ("", marked("error", [0, 0.5, 0.1, 0]).removesuffix("\n4,2,2,0,0")),
        ("", CLEAN.replace("flow\n", "flow\n,Smp,Smp,Avg\nRN,mm,,l/s\n")),
        ("", CLEAN.replace("flow\n", "flow\n5s,14n,14n,14n\n")),
        ("", marked("exit code", [0, 0, 0, 139])),
        (", succeeded: {run_status: [fertig]}", marked("run_status", ["fertig"] * 3 + ["kaputt"])),
        ("", "gap,n',flow\ncm,-,l/min\n0.1,2,600\n0.3,1,1200\n0.5,7,2700\n0.2,2,-9999\n"),
        (', columns: {gap: 2, "n\'": 3, flow: 4}', CLEAN.partition("\n")[2].replace(",", " ")),
        ("", "gap\uff08cm\uff09,n',flow\n0.1,2,10\n0.3,1,20\n0.5,7,45\n"),
        (", columns: {gap: width}", CLEAN.replace("gap", "Width (mm)")),
    ],
)
def test_a_table_gives_the_clean_runs(tmp_path, keys, table):
    study = load(tmp_path, STUDY.replace("runs.csv", "runs.csv" + keys), runs_csv=table)
    assert good(study) == [[1, 2, 10], [3, 1, 20], [5, 7, 45]]


def test_a_code_and_a_conversion_are_told(tmp_path):
    table = CLEAN.replace("flow", "flow [m3/s]") + "4,2,2,-999\n"
    study = load(tmp_path, runs_csv=table)
    assert "`missing: [-999]`" in runs_of(study)["run_message"].values[-1]
    assert "'flow [m3/s]' was converted from m3/s to l/s." in accounts_of(study)[0].facts
    real = load(tmp_path, STUDY.replace("runs.csv", "runs.csv, missing: []"), runs_csv=table)
    assert good(real)[-1] == [2, 2, -999000]


def test_a_code_among_its_like_is_a_value():
    assert likely_codes(np.array([-2000, -999, 300, 999.0])) == []
    assert likely_codes(np.array([-999, 3, 4000, 9.969209968386869e36]))[0] == -999


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (marked("run_status", [0, 0, 0, 1]), "'0' may or may not mean.*`succeeded"),
        (marked("failed", [0, 0, 0, 1]), "'1' may or may not mean.*`succeeded"),
        (CLEAN + "4,-9999,2,3\n", "row 5, column 'gap': -9999"),
        (CLEAN.partition("\n")[2], "no header.*`columns"),
        (CLEAN + "4,2,2,3\n" * 9998, "10,001 runs, and `emulator` takes at most 10,000"),
    ],
    ids=range(5),
)
def test_a_doubtful_table_is_refused(tmp_path, table, said):
    with pytest.raises(InputError, match=said):
        planned_points(load(tmp_path, runs_csv=table))


@pytest.mark.parametrize("outputs", ["flow;Case\n45;3\n10;1\n20;2.0\n", "flow\n10\n20\n45\n"])
def test_a_table_in_two_files(tmp_path, outputs):
    text = STUDY.replace("runs.csv", "[out.csv, runs.csv]")
    inputs = "case,gap,n'\n1,1,2\n2,3,1\n3,5,7\n"
    assert good(load(tmp_path, text, runs_csv=inputs, out_csv=outputs)) == good(load(tmp_path))
    with pytest.raises(InputError, match=r"out\.csv"):
        good(
            load(
                tmp_path,
                text,
                runs_csv=inputs,
                out_csv=outputs + "7;9\n"[: 4 * (";" in outputs) or 1],
            )
        )


def test_files_are_joined_on_the_labels_of_runs_under_any_title(tmp_path):
    text = STUDY.replace("runs.csv", "[runs.csv, out.csv]")
    inputs, outputs = ",gap,n'\n0,1,2\n1,3,1\n2,5,7\n", "run_id,%s,flow\n0,2,45\n1,0,10\n2,1,20\n"
    study = load(tmp_path, text, runs_csv=inputs, out_csv=outputs % "input_run_id")
    assert good(study) == [[1, 2, 10], [3, 1, 20], [5, 7, 45]]
    with pytest.raises(InputError, match="give the column of runs the title"):
        good(load(tmp_path, text, runs_csv=inputs, out_csv=outputs % "case"))


def test_a_loggers_export(tmp_path):
    export = """
        "TOA5","Weir","CR1000X","77","Std.05","CPU:weir.CR1X","9","Daily"
        "TIMESTAMP","RECORD","Q_Avg"
        "TS","RN","m^3/s"
        "","","Avg"
        "2020-01-01 00:00:00",0,"NAN"
        "2020-01-02 00:00:00",1,0.25
        """
    text = PYTHON + "observations: {file: weir.dat, columns: {flow: Q_Avg}, ignore: [RECORD]}"
    study = load(tmp_path, text, model_py=MODEL, weir_dat=export)

    assert study.problem.observations["flow"].values.tolist() == [250]
    assert accounts_of(study)[0].facts == (
        "Read rows 5 to 6 (2 in all).",
        "Left out as units, comments or summaries: rows 3 to 4.",
        "Columns used: 'Q_Avg'.",
        "Columns left out: 'TIMESTAMP', 'RECORD'.",
        "'Q_Avg' was converted from m^3/s to l/s.",
        "'flow' has no value on row 5.",
    )


def test_dated_rows_of_words_are_gaps_and_not_units(tmp_path):
    text = PYTHON + "observations: {file: seen.csv, missing: [Ice]}"
    table = "day,flow,stage\n2020-01-01,Ice,Ice\n2020-01-02,Ice,Ice\n2020-01-03,4,2"
    study = load(tmp_path, text, model_py=MODEL, seen_csv=table)
    assert study.problem.observations["flow"].values.tolist() == [4]


def test_one_output_in_two_units_needs_a_unit_of_its_own(tmp_path):
    text = PYTHON + "observations: [{file: a.csv}, {file: b.csv}]"
    files = {"model_py": MODEL, "a_csv": "flow (l/s)\n1", "b_csv": "flow (l/min)\n120"}
    found = load(tmp_path, text, **files).problem.observations["flow"]
    assert found.values == pytest.approx([1, 2])
    with pytest.raises(InputError, match="observed in l/min and in l/s"):
        load(tmp_path, text.replace("unit: l/s", ""), **files)


FIELD = PYTHON.replace("unit: mm", "at: %s, correlation: {exponential: 5}")


@pytest.mark.parametrize(
    ("at", "table"),
    [
        ("p.csv", "X,Y,zone,value\n0,0,1,7\n3,4,2,90"),
        ("p.csv", "well,Easting (m),Northing (km),k\na,0,0,1\nb,3,0.004,8"),
        ("p.csv", "x,depth\n0,0\n3,4"),
        ("p.csv", "id,chainage\n1,0\n2,5"),
        ("{file: p.csv, columns: [u, v]}", "x,u,v\n1,0,0\n50,3,4"),
        ("{file: p.csv, columns: [2, 3]}", "p1 0 0 1 2.5\np2 3 4 2 8.5"),
    ],
)
def test_a_fields_positions(tmp_path, at, table):
    study = load(tmp_path, FIELD % at, model_py=MODEL, p_csv=table)
    assert study.problem.space.correlation[0, 1] == pytest.approx(np.exp(-1), rel=1e-5)


@pytest.mark.parametrize(
    "table", ["u,v\n0,0\n3,4", "x,y,layer\n0,0,1\n3,4,2", "x,y,lon\n0,0,1\n3,4,2", "1\n2\n3"]
)
def test_doubtful_positions_are_refused(tmp_path, table):
    with pytest.raises(InputError, match=r"`at: {file: p.csv, columns"):
        load(tmp_path, FIELD % "p.csv", model_py=MODEL, p_csv=table)


def test_naming_the_positions_changes_no_point_unless_they_are_others(tmp_path):
    forms = ["p.csv", *(f"{{file: p.csv, columns: [{names}]}}" for names in ("x, y", "x"))]
    files = {"model_py": MODEL, "p_csv": "x,y\n0,0\n3,4"}
    bare, named, other = (load(tmp_path, FIELD % at, **files).sampling for at in forms)
    assert bare == named != other


def test_check_says_how_every_file_was_read(tmp_path, capsys):
    text = """
        inputs:
          gap: {empirical: {file: sample.csv, column: width}, unit: mm}
          n': {uniform: [0, 9]}
          k: {uniform: [0, 1], at: p.csv}
        correlations: r.csv
        simulator: {python: 'model.py:f'}
        outputs: {flow: {}}
        design: {points: runs.csv}
        only: [design]
        """
    files = {"sample_csv": "width (cm)\n1\nNA\n3", "p_csv": "x,y,zone\n0,0,1"}
    files |= {"r_csv": "gap,n'\n1,0.2\n0.2,1", "runs_csv": "gap,n',k_1,note\n15,1,0.5,a"}
    study = load(tmp_path, text, model_py=MODEL, **files)

    show_plan(study)

    said = capsys.readouterr().out
    assert "'width (cm)' was converted from cm to mm. 'width' has no value on row 3." in said
    assert "p.csv: Read row 2 (1 in all). Columns used: 'x', 'y'. Columns left out: 'zone'." in said
    assert "Pairs that are correlated: 1." in said and "Columns left out: 'note'." in said
    assert not cautions_of(study)


def test_the_report_says_how_a_table_was_read(tmp_path):
    table = marked("status", ["ok", "ok", "ok", "crashed"]) + "\nMean,2,2,20,"
    results = finish(tmp_path, STUDY + "only: [design]", runs_csv=table)

    [[file, said]] = summary(results, "runs").tables[-1].rows

    assert (
        file == "runs.csv" and "summaries: row 6." in said and "Failed runs: 1, on row 5." in said
    )


@pytest.mark.parametrize("titles", [["0.5", "2"], ["east", "west"], ["2020-01-01", "2020-02-01"]])
def test_titles_give_the_coordinates(tmp_path, titles):
    table = "gap,n',q_{},q_{}\n1,2,3,4\n5,6,7,8\n".format(*titles)
    study = load(tmp_path, STUDY.replace("unit: l/s", "columns: 'q_{at}'"), runs_csv=table)
    axis = study.problem.outputs["flow"].axes["at"]
    assert [axis.label(at) for at in axis.grid] == titles
    assert runs_of(study)["flow"].values.tolist() == [[3, 4], [7, 8]]


@pytest.mark.parametrize(
    "matrix",
    [",n',gap\ngap,0.4,1\nn',1,0.4\n", "gap n'\n1 0.4\n0.4 1\n", "x;gap;n'\ngap;1;\nn';0,4;1"],
)
def test_correlations_from_a_matrix(tmp_path, matrix):
    text = STUDY + "correlations: r.csv"
    assert load(tmp_path, text, r_csv=matrix).problem.space.correlation[0, 1] == 0.4
    with pytest.raises(InputError, match="1 on its diagonal"):
        load(tmp_path, text, r_csv=matrix.replace("1", "4"))


def test_a_design_of_ones_own_points(tmp_path):
    text = PYTHON + "design: {points: runs.csv}\n"
    points = pending_points(load(tmp_path, text, model_py=MODEL))
    assert [list(point.inputs.values()) for point in points] == [[1, 2], [3, 1], [5, 7]]
    with pytest.raises(InputError, match="row 3: it breaks the `constraints`"):
        load(tmp_path, text + "constraints: [gap < `n'`]")


def test_observations_with_a_code_and_no_header(tmp_path):
    text = PYTHON + "observations: {file: seen.dat, columns: {flow: 2}%s}"
    files = {"model_py": MODEL, "seen_dat": "Gauge 7\nMon\t3,5\nTue\t-99,99\nWed\t4,5\n"}
    with pytest.raises(InputError, match=r"row 3.*`missing: \[-99.99\]`"):
        load(tmp_path, text % "", **files)
    study = load(tmp_path, text % ", missing: [-99.99]", **files)
    assert study.problem.observations["flow"].values.tolist() == [3.5, 4.5]
    with pytest.raises(InputError, match="a comma may part cells or decimals"):
        load(tmp_path, text % "", seen_dat="Mon 3,5\nWed 4,5\n")


LOG = """Mesh of 12 cells
 step  heat  work
 0  5.0  1
WARNING: slow start
 1  9.0  1
Took 3 s
 step  size  mass
 7  99  99
 step  heat
 2  4.0
All done
"""


def read(folder, content, **settings):
    (folder / "stdout").write_text(content)
    output = Output(**settings)
    return judge(Outcome("ok", values=read_output(folder, "heat", output)), {"heat": output})


@pytest.mark.parametrize(
    ("content", "settings", "value"),
    [
        (LOG, {"reduce": "sum"}, 18),
        (LOG, {"coords": {"step": [1, 2]}}, [9, 4]),
        ("# t force\n1 ((1 2 3) (4 5 6))\n2 ((7 8 9) (1 2 3))\n", {"key": 3, "reduce": "max"}, 8),
        ("t heat\n1 (1 2 3)\n", {"coords": {"axis": ["x", "y", "z"]}}, [1, 2, 3]),
        ("Read 50 nodes in all\nnode A 2.5 ok\nnode B 3.5 ok\n", {"key": 3, "reduce": "sum"}, 6),
        ("1,,3\n2,5,4\n3,,9\n", {"key": 2, "reduce": "last"}, 5),
        ("t,heat\n1,2\n2,\n3,4\n4,NA\n", {"reduce": "mean"}, 3),
        ("t,heat (kJ)\n1,2\n", {"unit": "J"}, 2000),
    ],
)
def test_solver_output(tmp_path, content, settings, value):
    assert read(tmp_path, content, **settings).values["heat"].tolist() == value


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("t,heat\n1,2\n2,-9999\n", {"reduce": "mean"}),
        (LOG.replace("4.0", "****"), {"reduce": "last"}),
        (LOG.replace("4.0", "4.0\n 3"), {"reduce": "last"}),
        ("1 2 3\n2 diverged\n", {"key": 3, "reduce": "last"}),
    ],
)
def test_spoilt_solver_output_fails_the_run(tmp_path, content, settings):
    with pytest.raises(Unreadable):
        read(tmp_path, content, **settings)


def test_nan_is_no_blank(tmp_path):
    assert read(tmp_path, "t,heat\n1,2\n2,NaN\n", reduce="last").status == "failed"


def test_what_netcdf_never_wrote_has_no_value(tmp_path):
    data = xr.Dataset({"heat": ("t", np.array([1, 9.969209968386869e36], "f4"))})
    data.to_netcdf(tmp_path / "stdout", encoding={"heat": {"_FillValue": None}})
    values = read_output(tmp_path, "heat", Output(coords={"t": [1, 2]}))["heat"]
    assert np.isnan(values).tolist() == [False, True]


def test_netcdf_is_masked_and_scaled_by_its_own_rules(tmp_path):
    with netCDF4.Dataset(tmp_path / "stdout", "w") as file:
        file.createDimension("t", 4)
        heat = file.createVariable("heat", "i2", "t")
        heat.setncatts({"scale_factor": 0.5, "add_offset": 100, "valid_range": np.int16([0, 50])})
        heat[:3] = [101, 110, 900]
    values = read_output(tmp_path, "heat", Output(coords={"t": [1, 2, 3, 4]}))["heat"]
    np.testing.assert_equal(values, [101, 110, np.nan, np.nan])


HUGE = ", ".join(f"y{i}: {{coords: {{t{i}: {{start: 1, stop: 9000000}}}}}}" for i in range(40))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (STUDY.replace("flow: {unit: l/s}", HUGE), "numbers that a study can hold"),
        (STUDY + "seed: " + "[" * 99 + "]" * 99, "too deeply nested for a study file"),
        (STUDY.replace("runs.csv", "[[runs.csv]]"), "expected the path of a file"),
    ],
    ids=range(3),
)
def test_limits_are_told_in_plain_words(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        load(tmp_path, text)


def test_positions_that_repeat_need_their_columns_named(tmp_path):
    (tmp_path / "points.csv").write_text("x,y,floor\n1,2,1\n1,2,2\n3,4,1")
    with pytest.raises(InputError, match="say which columns are positions"):
        read_positions(tmp_path / "points.csv")
