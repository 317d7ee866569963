"""The commands that start no flow, run as a user runs them."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from studies import report, update

import uqcore
from uqflow.terminal import show_status


def uqflow(*arguments, python=()):
    command = [sys.executable, *python, "-m", "uqflow", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter") / "a $(b) 'c'"
    assert uqflow("init", folder).returncode == 0
    report(update(folder / "study.yaml"))
    return folder / "study.yaml"


def test_init_overwrites_nothing(starter):
    refusal = uqflow("init", starter.parent)

    assert (refusal.returncode, "already has" in refusal.stderr) == (2, True)


@pytest.mark.parametrize(
    ("command", "said", "unwanted"),
    [
        ("check", "40 exist already", {"prefect", "distributed"}),
        ("status", "40 done, 0 failed, 0 running", {"prefect", "scipy", "xarray", "pandas"}),
    ],
)
def test_quick_commands_import_nothing_slow(starter, command, said, unwanted):
    ran = uqflow(command, starter, python=["-X", "importtime"])

    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert said in ran.stdout
    assert "uqcore" in imported
    assert not imported & unwanted


def test_predict_prints_the_points_then_the_intervals(starter, tmp_path):
    points = pd.DataFrame({"modulus": 2.1e11, "load": [1100, 900, 5000], "length": 2.0})
    points.to_csv(tmp_path / "points.csv", index=False, sep=";")

    ran = uqflow("predict", starter, tmp_path / "points.csv")

    table = pd.read_csv(io.StringIO(ran.stdout))
    ends = ["deflection_mean", "deflection_sd", "deflection_low", "deflection_high"]
    assert (set(table.columns[:3]), list(table.columns[3:])) == (set(points), ends)
    truth = 1000 * points["load"] * 8 / (3 * 2.1e11 * 8e-6)
    np.testing.assert_allclose(table["deflection_mean"][:2], truth[:2], rtol=1e-3)
    assert "outside" in ran.stderr


@pytest.mark.slow
def test_a_result_is_not_used_once_the_inputs_have_changed(starter, tmp_path):
    edited = starter.with_name("edited.yaml")
    edited.write_text(starter.read_text().replace("1.9, 2.1", "1, 3") + "store: study.uq\n")
    (tmp_path / "points.csv").write_text("load,length,modulus\n1000,2,2e11\n")

    ran = uqflow("predict", edited, tmp_path / "points.csv")

    assert (ran.returncode, "out of date" in ran.stderr) == (1, True)


def test_a_trial_makes_one_run_and_estimates_the_rest(tmp_path):
    uqflow("init", tmp_path)

    ran = uqflow("check", tmp_path / "study.yaml", "--trial")

    assert "-> deflection = " in ran.stdout
    assert "up to 67 more runs" in ran.stdout
    assert "1 done" in uqflow("status", tmp_path / "study.yaml").stdout


def test_check_points_out_what_this_machine_lacks(tmp_path):
    (tmp_path / "study.yaml").write_text(
        "inputs: {x: {uniform: [0, 1]}}\nsimulator: {command: 'ngspcie {{ x }}'}\n"
        "outputs: {y: {from: stdout}}\ncluster: {cores: 9999}\n"
    )

    ran = uqflow("check", tmp_path)

    assert ran.returncode == 0
    assert "no program 'ngspcie'" in ran.stdout
    assert "asks for 9999 cores" in ran.stdout


def test_a_mistake_gets_status_2_and_one_line(tmp_path):
    (tmp_path / "study.yaml").write_text("inptus: {}\n")

    ran = uqflow("run", tmp_path / "study.yaml")

    expected = f"{tmp_path}/study.yaml, line 1: inptus: unknown key. Did you mean 'inputs'?\n"
    assert (ran.returncode, ran.stderr) == (2, expected)


def test_status_says_when_the_report_is_older_than_the_results(site, capsys):
    def status_after(size, *, report):
        show_status(uqcore.run(site.write(size), report=report).folder)
        return capsys.readouterr().out

    assert "Report: " in status_after(3, report=True)
    assert "Report: " in status_after(3, report=False)
    assert "The report is older than these results" in status_after(4, report=False)
    assert "Report: " in status_after(4, report=True)
