"""Files as people have them give the clean file's result, or a message that settles the doubt."""

import numpy as np
import pytest
import xarray as xr
from studies import write_study

import uqcore
from uqcore.errors import InputError
from uqcore.simulators.base import Outcome
from uqcore.simulators.command.parsers import read_output
from uqcore.simulators.missing import likely_codes
from uqcore.simulators.outputs import Output, Unreadable, judge
from uqcore.study.exchange.exporting import pending_points
from uqcore.study.steps.datasets import runs_dataset
from uqcore.study.steps.planning import planned_points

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
        ("", marked("exit code", [0, 0, 0, 139])),
        (", succeeded: {run_status: [fertig]}", marked("run_status", ["fertig"] * 3 + ["kaputt"])),
        ("", "gap,n',flow\ncm,-,l/min\n0.1,2,600\n0.3,1,1200\n0.5,7,2700\n0.2,2,-9999\n"),
        (', columns: {gap: 2, "n\'": 3, flow: 4}', CLEAN.partition("\n")[2].replace(",", " ")),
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
    assert study.cautions == ["runs.csv: column 'flow [m3/s]' was converted from m3/s to l/s."]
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
