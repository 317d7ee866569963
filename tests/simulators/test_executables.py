import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import stats
from studies import finish, update, write_study

from uqcore import load_study
from uqcore.errors import InputError
from uqcore.inputs import Input
from uqcore.simulators.base import Interrupted, Run
from uqcore.simulators.command.simulator import CommandSimulator
from uqcore.simulators.command.templates import width
from uqcore.simulators.outputs import Output, judge
from uqcore.space import Space

Y = {"y": Output(pattern=r"y=(\S+)")}
HOSTILE = "a b 'c' \"d\" $(touch hit) `touch hit` ; touch hit # \\ <script> *\n$HOME"
needs_ngspice = pytest.mark.skipif(not shutil.which("ngspice"), reason="needs ngspice")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "it's a $(study)"


def solver(folder, command, given=None, **settings):
    write_study(folder, "", **(given or {}))
    for script in folder.glob("*.sh"):
        script.chmod(0o755)
    settings["command"] = command
    simulator = CommandSimulator.model_validate(settings, context={"folder": folder})
    return pickle.loads(pickle.dumps(simulator))


def run_of(folder, **inputs):
    return Run(inputs, 42, 17, folder / "runs" / "17")


def execute(folder, command, given=None, outputs=Y, inputs=None, **settings):
    simulator, run = solver(folder, command, given, **settings), run_of(folder, **(inputs or {}))
    simulator.check(list(run.inputs), outputs)
    return judge(simulator.execute(run, outputs), outputs)


def deck(folder, template, inputs, **settings):
    simulator = solver(
        folder, "true", {"deck.j2": template}, templates={"deck": "deck.j2"}, **settings
    )
    written = simulator.prepare(run := run_of(folder, **inputs), Y)
    return (run.folder / "deck").read_text(), written


@pytest.mark.parametrize(
    ("template", "value", "text", "stored"),
    [
        ("{{ x }}", 7, "7", 7),
        ("{{ x }}", True, "true", True),
        ("{{ x }}", np.float64(1.000000123456789), "1.000000123456789", 1.000000123456789),
        ("{{ x }} {{ 2 * x }}", 1e-5, "1.0e-05 2.0e-05", 1e-5),
        ("{{ x | width(4) }}", 7, "   7", 7),
        ("{{ x | width(8) }}", 1.23456789, "1.234568", 1.234568),
        ("{{ x | width(8) }}", -1.23456e-12, "-1.2e-12", None),
        ("{{ x | width(8) }}", 2.1234567e11, "2.123e11", 2.123e11),
        ("{{ x | width(3) }}", 1234, "", None),
        ("{{ '%d%% %.2f' % (3, x) }}", 1.237, "3% 1.24", 1.24),
        ("{{ '%.1f' | format(x) }} {{ '{:.2f}'.format(x) }}", 1.237, "1.2 1.24", 1.24),
        ("{{ x | round(1) }}", 1.237, "1.2", 1.2),
        ("* {{ '%.1f' % x }} {{ x * 4 }}", 1.125, "* 1.1 4.5", 1.125),
    ],
)
def test_the_value_that_is_stored_is_the_one_written(folder, template, value, text, stored):
    if stored is None:
        given = {"deck.j2": template}
        outcome = execute(folder, "true", given, inputs={"x": value}, templates={"deck": "deck.j2"})
        assert "does not fit" in outcome.message
    else:
        content, written = deck(folder, template, {"x": value})
        assert (content, written.get("x", value)) == (text, stored)


@given(st.floats(-1e99, 1e99).filter(lambda v: abs(v) > 1e-99), st.integers(9, 24))
def test_a_fixed_field_is_full_has_a_point_and_keeps_its_digits(value, columns):
    text = width(value, columns)

    assert (len(text), "." in text) == (columns, True)
    assert float(text) == pytest.approx(value, rel=5 * 10.0 ** -min(columns - 6, 16), abs=0)


@pytest.mark.parametrize(("columns", "refused"), [(8, True), (12, False)])
def test_a_field_too_narrow_for_an_inputs_range_is_refused(folder, columns, refused):
    simulator = solver(folder, f"echo {{{{ x | width({columns}) }}}}")
    space = Space((Input("x", stats.uniform(1.0000001, 1e-7)),))

    if refused:
        with pytest.raises(InputError, match=r"inputs\.x: .* would see only 1\.0\."):
            simulator.rehearse(space)
    else:
        simulator.rehearse(space)


def test_a_command_that_the_shell_cannot_read_is_refused(folder):
    with pytest.raises(InputError, match="sh cannot read it"):
        solver(folder, "echo '{{ x }}").rehearse(Space((Input("x", stats.uniform()),)))


def test_other_delimiters_leave_braces_alone(folder):
    template = "{{a}} {#b <<% for i in range(2) %>><< x + i >> <<% endfor %>>"

    assert deck(folder, template, {"x": 1}, delimiters=["<<", ">>"])[0] == "{{a}} {#b 1 2 "


def test_a_template_keeps_its_bytes_and_line_ends(folder):
    folder.mkdir()
    (folder / "deck.j2").write_bytes(b"\xb5m\r\n{{ x }}\r\n")

    solver(folder, "true", templates={"a/deck": "deck.j2"}).prepare(run := run_of(folder, x=1), Y)

    assert (run.folder / "a/deck").read_bytes() == b"\xb5m\r\n1\r\n"


@pytest.mark.parametrize(
    "command",
    [
        "printf %s {{ x }}",
        'printf %s "{{ x }}"',
        "printf %s '{{ x }}'",
        'printf %s "$X"',
        ["printf", "%s", "{{ x }}"],
    ],
)
def test_a_value_reaches_the_command_as_text(folder, command):
    execute(folder, command, inputs={"x": HOSTILE}, environment={"X": "{{ x }}"})

    assert (folder / "runs/17/stdout").read_text() == HOSTILE
    assert not list(folder.rglob("hit"))


def test_the_environment_expands_variables_but_runs_nothing(folder):
    execute(folder, 'printf %s "$X"', environment={"X": '$HOME:$(touch hit) "`touch hit`" \\'})

    expected = os.environ["HOME"] + ':$(touch hit) "`touch hit`" \\'
    assert (folder / "runs/17/stdout").read_text() == expected


@pytest.mark.parametrize(
    ("command", "rule", "reason"),
    [
        ("echo y=1; exit 3", {}, "the solver exited with status 3"),
        ("echo y=1; exit 3", {"exit_codes": [0, 3]}, None),
        ("echo done", {}, "cannot read 'y' from stdout: nothing matches"),
        ("echo y=1; echo step 4 DIVERGED", {}, "the solver reported in stdout: step 4 DIVERGED"),
        ("echo y=1; echo step 4 DIVERGED", {"forbid": None}, None),
        (
            "echo y=1; echo oops >a.log",
            {"forbid": "oops", "logs": ["*.log"]},
            "the solver reported",
        ),
        ("echo y=1", {"require": "Converged"}, "nothing in stdout or stderr matches 'Converged'"),
        ("echo y=1; sh -c 'kill -SEGV $$'", {}, "the solver exited with status 139 (SIGSEGV)"),
        ("no-such-solver", {}, "a program could not be started"),
    ],
)
def test_a_run_is_judged_by_the_success_rule(folder, command, rule, reason):
    outcome = execute(folder, command, success=rule)

    assert outcome.status == ("failed" if reason else "ok")
    assert outcome.message.startswith(reason or "")


def test_a_failure_ends_with_the_solvers_last_lines(folder):
    outcome = execute(folder, "seq 1000; echo singular matrix >&2; exit 1")

    assert outcome.message.endswith("999\n1000\n[stderr]\nsingular matrix")


@pytest.mark.parametrize("command", ["kill -KILL $$", "sh -c 'kill -TERM $$'; exit $?"])
def test_a_kill_is_not_the_solvers_failure(folder, command):
    with pytest.raises(Interrupted):
        execute(folder, command)


def test_a_retry_does_not_see_what_the_last_try_left(folder):
    outputs = {"y": Output(**{"from": "y.txt"})}
    assert execute(folder, "echo 1 > y.txt", outputs=outputs).status == "ok"

    assert "wrote no such file" in execute(folder, "true", outputs=outputs).message


SCRIPTS = {
    "solver.sh": "#!/bin/sh\necho y=1",
    "solve.py": "from helper import Y\nprint(f'y={Y}')",
    "helper.py": "Y = 1",
    "deck.txt": "y=1",
}


@pytest.mark.parametrize(
    ("command", "settings", "edited"),
    [
        ("./solver.sh", {}, "solver.sh"),
        ("true && solver.sh", {}, "solver.sh"),
        (["sh", "solver.sh"], {}, "solver.sh"),
        ("python solve.py", {}, "helper.py"),
        ("cat <deck.txt", {}, "deck.txt"),
        ("cat deck.txt", {"files": ["deck.txt"]}, "deck.txt"),
        ("cat deck.txt", {"links": ["deck.txt"]}, "deck.txt"),
        ("cat in", {"templates": {"in": "deck.txt"}}, "deck.txt"),
    ],
)
def test_what_the_command_needs_is_there_and_its_edit_is_noticed(folder, command, settings, edited):
    assert execute(folder, command, SCRIPTS, **settings).values == {"y": 1}
    before = solver(folder, command, **settings).definition()

    assert solver(folder.with_name("moved"), command, SCRIPTS, **settings).definition() == before
    changed = {edited: SCRIPTS[edited].replace("1", "22")}
    assert solver(folder, command, changed, **settings).definition() != before


def test_an_old_result_in_the_studys_folder_is_neither_used_nor_touched(folder):
    outcome = execute(folder, "echo y=2 >deck.txt; cat deck.txt", SCRIPTS)

    assert (outcome.values, (folder / "deck.txt").read_text()) == ({"y": 2}, "y=1")


def test_an_old_result_in_a_copied_folder_is_not_taken_for_a_new_one(folder):
    (folder / "case").mkdir(parents=True)
    (folder / "case/y").write_text("1")
    os.utime(folder / "case/y", (0, 0))
    settings = {"outputs": {"y": Output(**{"from": "case/y"})}, "files": ["case"]}

    assert "did not write case/y" in execute(folder, "true", **settings).message
    assert execute(folder, "echo 1 >case/y", **settings).values == {"y": 1}


def test_a_file_that_was_not_listed_is_pointed_out(folder):
    assert "list it under `files`" in execute(folder, "cat deck.txt", SCRIPTS).message


@pytest.mark.parametrize(("track", "noticed"), [(None, True), (["fem"], True), ([], False)])
def test_a_rebuilt_solver_on_the_path_is_noticed(folder, tmp_path, monkeypatch, track, noticed):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "fem").touch(0o755)
    simulator = solver(folder, "env fem -n 4", track=track)
    before = simulator.definition()

    (tmp_path / "fem").write_text("version 2")

    assert (simulator.definition() != before) == noticed


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("echo {{ lenght }}", {}, "simulator.command: 'lenght' is not an input. Did you mean"),
        ("echo {{ seed }}", {}, "stochastic: true"),
        ("true", {"templates": {"in": "bad.j2"}}, "simulator.templates.in: line 2"),
        ("./slover.sh", {}, "Did you mean 'solver.sh'"),
        ("./solve.py", {}, "not executable"),
        ("cat x", {"files": ["deck.txt"], "links": ["deck.txt"]}, "two files"),
        ("cat x", {"files": ["."]}, "holds the study itself"),
        ("true", {"outputs": {"y": Output()}}, "outputs.y: say where its value is"),
    ],
)
def test_a_command_that_cannot_work_is_refused_before_any_run(folder, command, settings, message):
    with pytest.raises((InputError, ValidationError), match=message):
        execute(folder, command, SCRIPTS | {"bad.j2": "a\n{{ x"}, inputs={"length": 1}, **settings)


def test_a_parser_gives_outputs_and_its_error_is_a_failed_run(folder):
    given = {"parse.py": "def read(folder): return {'z': 1 / int((folder / 'z').read_text())}"}
    settings = {"outputs": Y | {"z": Output()}, "parser": "parse.py:read"}

    assert execute(folder, "echo y=1; echo 4 >z", given, **settings).values == {"y": 1, "z": 0.25}
    failure = execute(folder, "echo y=1; echo 0 >z", **settings).message
    assert failure.startswith("parse.py:read raised ZeroDivisionError")


@pytest.mark.parametrize(
    ("keep", "kept"), [("all", [True, True]), ("failed", [False, True]), ("none", [False, False])]
)
def test_only_a_kept_folder_can_be_read_again(folder, keep, kept):
    simulator, run = solver(folder, "echo y=1", keep=keep), run_of(folder)
    for status, expected in zip(["ok", "failed"], kept, strict=True):
        before = simulator.execute(run, Y)
        simulator.tidy(run, status)

        assert (simulator.reread(run, Y, before) is not None) == expected
        assert any(run.folder.parent.iterdir()) == expected


def test_a_prepared_folder_runs_somewhere_else(folder, tmp_path):
    command = "cat deck.txt; echo {{ x }} {{ seed }}"
    simulator = solver(folder, command, SCRIPTS, files=["deck.txt"], stochastic=True)
    simulator.prepare(run := run_of(folder, x=0.5), Y)
    moved = run.folder.rename(tmp_path / "cluster")
    shutil.rmtree(folder)

    subprocess.run([moved / "uqflow-run.sh"], check=True)

    assert (moved / "stdout").read_text() == "y=10.5 42\n"
    assert json.loads((moved / "inputs.json").read_text()) == {"x": 0.5, "seed": 42}


def test_folders_that_were_run_elsewhere_are_read_back(folder):
    simulator = solver(folder, "echo y={{ x }}; {{ then }} $$")
    for number, then in enumerate(["true", "false", "kill", "true"]):
        simulator.prepare(
            run := Run({"x": number, "then": then}, 0, number, folder / str(number)), Y
        )
        simulator.make_portable(run.folder)
        if number < 3:
            subprocess.run([run.folder / "uqflow-run.sh"])

    found = list(simulator.collect(folder, Y).values())

    assert [(i["x"], o.values, o.message.partition("\n")[0]) for i, _, o in found] == [
        (0, {"y": 0}, ""),
        (1, {}, "the solver exited with status 1"),
        (2, {}, "no result"),
        (3, {}, "no result"),
    ]
    with pytest.raises(InputError, match="another version of the simulator"):
        solver(folder, "echo y=2").collect(folder, Y)


@pytest.mark.parametrize(
    ("command", "settings", "named"),
    [
        ("echo {{ x }}", {}, "'pi'"),
        ("cat deck.j2", {"files": ["deck.j2"]}, "'x', 'pi'"),
        ("cat deck", {"templates": {"deck": "deck.j2"}, "environment": {"P": "{{ pi }}"}}, None),
        ("echo {{ input.values() | sum }}", {}, None),
        ("fem inputs.json", {}, None),
        ("python solve.py", {}, None),
        ("true", {"parser": "solve.py:read"}, None),
        ("true", {"dakota": True}, None),
    ],
)
def test_an_input_that_the_solver_cannot_see_is_pointed_out(folder, command, settings, named):
    given = {"deck.j2": "{{ x }}", "solve.py": "def read(folder): return open('inputs.json')"}

    cautions = solver(folder, command, given, **settings).cautions(["x", "pi"])

    assert [f"uses {named}." in caution for caution in cautions] == [True] * bool(named)


@pytest.mark.parametrize(
    ("command", "missing"),
    [
        ("no-solver deck", "no-solver"),
        (["/opt/no/solver"], "/opt/no/solver"),
        ("cd . && make", None),
        ("for i in 1; do true; done", None),
        ("A=1 true", None),
        ("$SOLVER deck", None),
        ("(true)", None),
        ("python solve.py", None),
    ],
)
def test_only_a_program_that_is_surely_missing_is_named(folder, command, missing):
    assert solver(folder, command).missing_program() == missing


STUDY = """
    inputs: {x: {uniform: [1, 2]}}
    simulator:
      command: echo >> ../calls; echo y={{ x | width(5) }} z=7 {{ 'DIVERGED' if x > 1.5 else '' }}
      RULE
    outputs: {OUTPUTS}
    design: {size: 6}
    emulator: false
    validation: false
    """


def test_mending_the_rule_or_adding_an_output_calls_no_solver(tmp_path):
    y, z = (rf"{name}: {{pattern: '{name}=\s*(\S+)'}}" for name in "yz")
    before = finish(tmp_path, STUDY.replace("RULE", "").replace("OUTPUTS", y))["runs"]
    assert (before["run_status"].values == "failed").sum() == 3

    mended = STUDY.replace("RULE", "success: {forbid: null}").replace("OUTPUTS", f"{y}, {z}")
    runs = finish(tmp_path, mended)["runs"]

    assert runs["z"].values.tolist() == [7] * 6
    assert runs["x"].values.tolist() == runs["y"].values.tolist()
    assert sum(len(path.read_text()) for path in tmp_path.rglob("calls")) == 6


@needs_ngspice
def test_the_rectifier_matches_its_formula_and_rejects_a_negative_capacitance(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "rectifier"
    study = load_study(
        shutil.copytree(example, tmp_path / "e", ignore=shutil.ignore_patterns("*.uq"))
        / "study.yaml"
    )
    outputs = study.problem.outputs
    inputs = {"amplitude": 17.0, "cap": 2.2e-3, "load": 100.0, "esr": 0.05, "saturation": 1e-8}

    def run(**changes):
        return judge(
            study.simulator.execute(run_of(tmp_path, **inputs | changes), outputs), outputs
        )

    values = run().values
    # I / (2 f C) is the limit in which the capacitor recharges at once.
    assert 0.7 < values["ripple"] / (values["mean_voltage"] / 100 / (2 * 50 * 2.2e-3)) < 1
    assert np.ptp(values["voltage"]) == pytest.approx(values["ripple"], rel=0.1)
    nonsense = run(cap=-1.0)
    assert (nonsense.exit_code, nonsense.status) == (0, "failed")
    assert "outside its valid range" in nonsense.message


@needs_ngspice
@pytest.mark.slow
def test_the_rectifiers_ripple_depends_most_on_its_capacitor(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "rectifier"
    copy = shutil.copytree(example, tmp_path / "e", ignore=shutil.ignore_patterns("*.uq"))

    results = update(copy / "study.yaml")

    assert set(results["runs"]["run_status"].values) == {"ok"}
    assert results["sensitivity/ripple"]["total"].sel(input="cap") > 0.6
