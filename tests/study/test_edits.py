"""Edits between runs, exports and imports never mix results, and cost no run unasked."""

import shutil
import subprocess

import pytest
from driving import outcome
from studies import finish, update, write_study

from uqcore import load_study
from uqcore.errors import InputError, UqflowError
from uqcore.study.changes import settle_change
from uqcore.study.exchange.exporting import pending_table
from uqcore.study.exchange.importing import import_runs
from uqcore.study.readiness import obstacles
from uqcore.study.steps.planning import planned_points
from uqcore.study.steps.simulating import unreadable

OFF = "validation: false\nemulator: false\nuncertainty: false\nsensitivity: false\n"
PYTHON = "{python: 'model.py:f'}"


def study(simulator=PYTHON, outputs="y: {}", size=4, inputs="x: {uniform: [0, 1]}"):
    sections = f"inputs: {{{inputs}}}\nsimulator: {simulator}\noutputs: {{{outputs}}}\n"
    return sections + f"design: {{size: {size}}}\n" + OFF


def reads(*names, y=None):
    return ", ".join(f"{n}: {{pattern: '{y or n}=(\\S+)', from: stdout}}" for n in names)


def model(result):
    return f"def f(x, g=9.81):\n    print(file=open('calls', 'a'))\n    return {result}\n"


def calls(folder):
    return len((folder / "calls").read_text())


@pytest.mark.parametrize("first", ["early", "mistyped"])
@pytest.mark.slow
def test_moved_folders_run_and_are_read_again_once_imported(tmp_path, first):
    files = {"solve_py": "from lib import K\nprint(f'early=1 final={K}')", "lib_py": "K = 7"}
    simulator, home = "{command: 'python solve.py {{ x }}'}", tmp_path / "home"
    path = write_study(home, study(simulator, reads("y", y=first), 2), **files)
    pending_table(load_study(path), tmp_path / "out")
    home.rename(tmp_path / "away")
    for script in tmp_path.glob("out/*/uqflow-run.sh"):
        subprocess.run(["sh", script], check=True)
    (tmp_path / "away").rename(home)
    import_runs(load_study(path), tmp_path / "out")
    shutil.rmtree(tmp_path / "out")

    runs = finish(home, study(simulator, reads("y", y="final"), 2)).runs

    assert list(runs["y"]) == [7, 7] and not runs["run_seconds"].any()


@pytest.mark.parametrize(
    ("command", "variable"), [("fem", "PATH: '%s/bin:$PATH'"), ("$FEM/bin/fem", "FEM: '%s'")]
)
@pytest.mark.slow
def test_a_solver_found_through_the_environment_is_tracked(tmp_path, command, variable):
    (solver := tmp_path / "bin" / "fem").parent.mkdir()
    simulator = f"{{command: '{command} {{{{ x }}}}', environment: {{{variable % tmp_path}}}}}"
    for value in (1, 22):
        solver.write_text(f"#!/bin/sh\necho y={value}")
        solver.chmod(0o755)

        assert set(finish(tmp_path / "s", study(simulator, reads("y"))).runs["y"].values) == {value}


def test_an_edit_of_a_module_in_a_subfolder_is_seen_while_the_study_runs(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "phys.py").write_text("K = 1")
    text = study("{command: 'python solve.py {{ x }}'}", reads("y"))
    path = write_study(tmp_path, text, solve_py="from lib.phys import K\nprint(K)")
    simulator = load_study(path).simulator
    before = simulator.definition()

    (tmp_path / "lib" / "phys.py").write_text("K = 200")

    assert simulator.definition() != before


def test_a_table_exported_for_another_version_waits_for_the_users_word(tmp_path):
    outputs = "y: {coords: {t: [1, 2.5]}}"
    path = write_study(tmp_path, study(outputs=outputs), model_py=model("[x, 1]"))
    table = pending_table(load_study(path))
    assert list(table)[-2:] == ["y_1", "y_2.5"]
    table.assign(**{"y_1": 3, "y_2.5": 4}).to_csv(tmp_path / "back.csv")
    (tmp_path / "model.py").write_text(model("[x, 2]"))

    with pytest.raises(InputError, match="exported for another version"):
        import_runs(load_study(path), tmp_path / "back.csv")
    settle_change(load_study(path), "reuse")

    assert "4 completed" in import_runs(load_study(path), tmp_path / "back.csv")


@pytest.mark.slow
def test_runs_made_under_a_mistaken_reuse_go_back_to_their_own_version(tmp_path):
    finish(tmp_path, study(size=2), model_py=model(1))
    path = write_study(tmp_path, study(), model_py=model(2))
    settle_change(load_study(path), "reuse")
    assert list(update(path).runs["y"]) == [1, 1, 2, 2]

    settle_change(load_study(path), "rerun")

    runs = update(path).runs
    assert set(runs["y"].values) == {2}
    assert (runs["run_stage"] == "earlier").sum() == 2
    assert list(finish(tmp_path, study(), model_py=model(1)).runs["y"]) == [1] * 4


def test_without_kept_folders_an_output_can_be_removed_and_a_new_one_gets_new_runs(tmp_path):
    simulator = f"{{command: 'echo y={{{{ x }}}} z=2 w=3; echo >> {tmp_path}/calls', keep: none}}"
    finish(tmp_path, study(simulator, reads("y", "z")))

    assert set(finish(tmp_path, study(simulator, reads("y"))).runs["run_status"].values) == {"ok"}
    assert calls(tmp_path) == 4

    runs = finish(tmp_path, study(simulator, reads("y", "w"))).runs

    assert runs["y"].count() == calls(tmp_path) == 8
    assert runs["w"].dropna("run").values.tolist() == [3] * 4


def test_a_here_document_is_not_given_text_that_it_would_garble(tmp_path):
    simulator = '{command: "cat <<EOF\\ny=1 {{ m }}\\nEOF"}'
    text = study(simulator, reads("y"), inputs="m: {categorical: [a b, c]}")

    with pytest.raises(InputError, match="here-document"):
        load_study(write_study(tmp_path, text))
    assert load_study(write_study(tmp_path, text.replace("a b", "ab")))


def test_check_says_when_the_runs_are_too_few_for_an_emulator(tmp_path):
    text = study(size=2).replace("emulator: false", "")

    said = obstacles(load_study(write_study(tmp_path, text, model_py=model(1))))

    assert said == ["An emulator needs 3 runs, and this study has at most 2."]


@pytest.mark.slow
def test_an_import_waits_for_a_running_study(site):
    (site.folder / "more.csv").write_text("x,y\n0.5,1\n")
    with load_study(site.write(2)).folder.writing():
        command = site.start("import", site.path, site.folder / "more.csv")
        assert "waits" in (command.stderr or command.stdout).readline()
        assert not list(site.store.glob("records/*.jsonl"))
    assert outcome(command)[0] == 0 and list(site.store.glob("records/*.jsonl"))


def test_a_mended_pattern_without_kept_folders_is_foreseen_and_needs_consent(tmp_path):
    simulator = f"{{command: 'echo y={{{{ x }}}} z=2; echo >> {tmp_path}/calls', keep: none}}"
    finish(tmp_path, study(simulator, reads("y")))
    mended = load_study(write_study(tmp_path, study(simulator, reads("y").replace("y=", "z="))))

    [said] = unreadable(mended, planned_points(mended))

    with pytest.raises(UqflowError, match="--retry-failed") as raised:
        update(mended.path)
    assert (str(raised.value), calls(tmp_path)) == (said, 4)
