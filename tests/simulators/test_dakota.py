"""Analysis drivers, called and read as Dakota does."""

import json
import shutil
import subprocess

import pytest
from studies import finish, write_study

from uqcore.simulators.base import Run
from uqcore.simulators.command.simulator import CommandSimulator
from uqcore.simulators.outputs import Output, judge

INPUTS = {"modulus": 2.1e11, "cells": 40, "alloy": "steel"}
DEFLECTION = {"deflection": Output()}
DRIVER = """
    #!/bin/sh
    printf '%s|' "$@" "$DAKOTA_PARAMETERS_FILE" "$DAKOTA_RESULTS_FILE" > called
    cp "$DAKOTA_PARAMETERS_FILE" seen
    echo 5 > "$DAKOTA_RESULTS_FILE"
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "it's a $(study)"


def solver(folder, command, given=None, **settings):
    write_study(folder, "", **{"driver.sh": DRIVER, **(given or {})})
    (folder / "driver.sh").chmod(0o755)
    settings["command"] = command
    return CommandSimulator.model_validate(settings, context={"folder": folder})


def execute(folder, command, given=None, outputs=DEFLECTION, *, number=17, **settings):
    simulator, run = (
        solver(folder, command, given, **settings),
        Run(INPUTS, 1, number, folder / "run"),
    )
    simulator.check(list(INPUTS), outputs)
    return judge(simulator.execute(run, outputs), outputs)


def parameters(folder, form):
    outcome = execute(folder, "driver.sh", dakota={"format": form, "analysis_components": ["fine"]})
    assert outcome.values == {"deflection": 5}
    return (folder / "run/seen").read_text()


def test_the_standard_parameters_file_has_dakotas_columns(folder):
    lines = parameters(folder, "standard").splitlines()

    assert {line[:21] for line in lines} == {" " * 21}
    assert [line[21:] for line in lines] == [
        "                     3 variables",
        " 2.100000000000000e+11 modulus",
        "                    40 cells",
        "                 steel alloy",
        "                     1 functions",
        "                     1 ASV_1:deflection",
        "                     1 derivative_variables",
        "                     1 DVV_1:modulus",
        "                     1 analysis_components",
        "                  fine AC_1:driver.sh",
        "                    17 eval_id",
        "                     0 metadata",
    ]


def test_the_aprepro_form_has_its_counts_and_quotes_text(folder):
    simulator = solver(folder, "true", dakota="aprepro")

    simulator.prepare(
        Run({"x": 0.1 + 0.2, "alloy": "cast iron"}, 1, 17, folder / "run"), DEFLECTION
    )

    assert " ".join((folder / "run/params.in").read_text().split()) == (
        '{ DAKOTA_VARS = 2 } { x = 3.0000000000000004e-01 } { alloy = "cast iron" } '
        "{ DAKOTA_FNS = 1 } { ASV_1:deflection = 1 } { DAKOTA_DER_VARS = 1 } { DVV_1:x = 1 } "
        "{ DAKOTA_AN_COMPS = 0 } { DAKOTA_EVAL_ID = 17 } { DAKOTA_METADATA = 0 }"
    )


def test_the_json_form_has_dakotas_keys(folder):
    assert json.loads(parameters(folder, "json")) == {
        "variables": [{"label": name, "value": value} for name, value in INPUTS.items()],
        "responses": [{"label": "deflection", "active_set": 1}],
        "derivative_variables": [1],
        "analysis_components": [{"driver": "driver.sh", "component": "fine"}],
        "eval_id": "17",
        "metadata": [],
    }


@pytest.mark.parametrize(
    ("command", "settings", "called"),
    [
        ("driver.sh", {}, "in|out|in|out|"),
        ("driver.sh -i {PARAMETERS} --to={RESULTS}", {}, "-i|in|--to=out|in|out|in|out|"),
        ("driver.sh {RESULTS}", {"verbatim": True}, "out|in|out|"),
        ("RESULTS=mine; ./driver.sh ${RESULTS}", {"verbatim": True}, "mine|in|out|"),
        ("driver.sh {RESULTS}", {"file_tag": True}, "out.17|in.17|out.17|in.17|out.17|"),
        (
            "driver.sh {RESULTS} '{RESULTS}'",
            {"verbatim": True, "results_file": "a $b"},
            "a $b|a $b|in|a $b|",
        ),
        (["./driver.sh", "{RESULTS}"], {"verbatim": True, "results_file": "a b"}, "a b|in|a b|"),
    ],
)
def test_a_driver_gets_its_files_names(folder, command, settings, called):
    dakota = {"parameters_file": "in", "results_file": "out"} | settings

    assert execute(folder, command, dakota=dakota).values == {"deflection": 5}
    assert (folder / "run/called").read_text() == called


def test_a_results_file_with_another_tag_is_not_read(folder):
    outcome = execute(folder, "echo 5 > results.out.1", dakota={"file_tag": True, "verbatim": True})

    assert outcome.status == "failed"
    assert "wrote no such file" in outcome.message


def test_each_way_of_calling_a_driver_is_another_simulator(folder):
    ways = [True, "json", {"verbatim": True}, {"file_tag": True}, {"file_tag": False}]
    first, *others, last = (solver(folder, "driver.sh", dakota=way).definition() for way in ways)

    assert first == last
    assert first not in others


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("dakota"), reason="needs Dakota")
@pytest.mark.parametrize(
    ("keywords", "settings"),
    [
        ("", {}),
        ("aprepro file_tag", {"format": "aprepro", "file_tag": True}),
        ("verbatim", {"verbatim": True}),
    ],
)
def test_a_driver_cannot_tell_us_from_dakota(tmp_path, keywords, settings):
    command = "./driver.sh -i {PARAMETERS}"
    execute(tmp_path, command, number=1, dakota=settings | {"analysis_components": ["fine"]})
    (tmp_path / "dakota.in").write_text(f"""
        method list_parameter_study list_of_points 2.1e11 40 0
        variables continuous_design 1 descriptors 'modulus'
          discrete_design_range 1 descriptors 'cells'
          discrete_design_set string 1 elements 'steel' descriptors 'alloy'
        interface analysis_drivers '{command}' analysis_components 'fine'
          fork parameters_file 'params.in' results_file 'results.out' {keywords}
        responses response_functions 1 descriptors 'deflection' no_gradients no_hessians
    """)
    subprocess.run(["dakota", "dakota.in"], cwd=tmp_path, check=True)

    for name in ("called", "seen"):
        assert (tmp_path / "run" / name).read_text() == (tmp_path / name).read_text()


def test_a_dakota_driver_gets_its_parameters_in_the_study_files_order(tmp_path):
    g, x = "g: {uniform: [8, 9]}", "x: {uniform: [0, 1]}"
    rest = """
        simulator: {command: 'sed -n 2p params.in > results.out; true', dakota: standard}
        outputs: {first: {}}
        design: {size: 2}
        emulator: false
        validation: false
    """

    assert finish(tmp_path, f"        inputs: {{{g}, {x}}}{rest}").runs["first"].min() > 8
    assert finish(tmp_path, f"        inputs: {{{x}, {g}}}{rest}").runs["first"].max() < 1


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        ("1 2 3", ""),
        ("1.0D0 mass\n2 first\n3\n[ 0.5 0.5 ]", ""),
        ("3 v_2\n2 v_1\n1 mass", ""),
        ("FAIL: no mesh", "the driver reported a failure: FAIL: no mesh"),
        ('{"functions": {"v_2": 3, "mass": "1.0", "v_1": 2}, "fail": false}', ""),
        ('{"fail": true, "functions": {}}', "the driver reported a failure"),
        ('{"fail": "true"}', "the driver reported a failure"),
        ('{"functions": {"mass": 1, "v_1": 2}}', "it has no 'v_2' under `functions`"),
        ('{"functions": {"mass": true}}', "'mass' is not a number: True"),
        ("1 2", "it holds 2 numbers, not 3"),
        ("1 **** 2 3", "'****' is not a number"),
    ],
)
def test_a_dakota_results_file_is_read_in_order_or_by_label(folder, results, reason):
    outputs = {"mass": Output(), "v": Output(coords={"t": [0, 5]})}

    outcome = execute(
        folder,
        "cp r.txt results.out; true",
        {"r.txt": results},
        outputs,
        files=["r.txt"],
        dakota=True,
    )

    if reason:
        assert outcome.message == f"results.out: {reason}"
    else:
        assert {k: v.tolist() for k, v in outcome.values.items()} == {"mass": 1, "v": [2, 3]}
