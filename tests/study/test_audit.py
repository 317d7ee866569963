"""A study folder shows what made each number, and `status` knows of an edit since."""

import hashlib
import importlib
import linecache
import shutil
import stat

import pytest
from studies import finish, make_runs, report, update, write_study
from typer.testing import CliRunner

import uqcore
from uqcore.report.sections import Section
from uqcore.store.folder import StudyFolder
from uqcore.store.versions import trail
from uqcore.study.audit.materials import named_by
from uqcore.study.exchange.disclosure import kept_settings
from uqcore.study.exchange.importing import import_runs
from uqflow.cli import app

HEAD = "only: [design]\ninputs: {x: {uniform: [0, 1]}}\ndesign: {size: 3}\n"
FUNCTION = HEAD + "simulator: {python: model.py:f}\noutputs: {y: {}}\n"
COMMAND = f"""{HEAD}outputs: {{y: {{from: stdout}}}}
simulator:
  command: [sh, solve.sh, --mesh, 1.10, --key=zq9environment]  # zq9comment
  templates: {{deck: private/deck.tpl}}
  files: [steel.inc, mesh.dat, .env]
  environment: {{LICENCE: zq9environment}}
"""
MODEL = """
from pathlib import Path
from helper import SLOPE

def f(x):
    return SLOPE * x + float(Path(__file__).with_name("offset.txt").read_text())
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(Section, "pictures", [])  # which take most of a report's time


@pytest.fixture
def project(tmp_path):
    finish(tmp_path / "a", FUNCTION, model_py=MODEL, helper_py="SLOPE = 2\n", offset_txt="1")
    return tmp_path / "a"


def entries(project, name="study.uq"):
    return list(trail.updates(StudyFolder(project / name)))[::-1]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def outdated(path):
    """Return what `status` says has changed."""
    ran = CliRunner().invoke(app, ["status", str(path)])
    assert ran.exit_code == 0, ran.exception
    return ran.stdout.partition("since they were computed: ")[2].partition("\n")[0]


def stored(folder):
    return {path: path.read_bytes() for path in (folder / "trail").rglob("*") if path.is_file()}


@pytest.mark.slow
def test_each_update_says_what_changed_and_keeps_its_sources(project):
    edit(project / "study.yaml", "size: 3", "size: 5")
    assert outdated(project) == "design.size"
    update(project / "study.yaml")
    edit(project / "helper.py", "2", "3")
    edit(project / "offset.txt", "1", "7")
    assert outdated(project) == outdated(project / "study.uq") == "helper.py, offset.txt"
    results = update(project / "study.yaml")

    found, page = entries(project), report(results)
    assert not outdated(project)
    assert [(each.changed, each.runs_after - each.runs_before) for each in found] == [
        ([], 3),
        (["design.size"], 2),
        (["helper.py", "offset.txt"], 5),
    ]
    for record in results.study.ledger.records.values():
        assert record.simulator == found[2].simulator != found[1].simulator
    copies = [project / "study.uq" / each.files["helper.py"].copy for each in found]
    assert [copy.read_text() for copy in copies] == ["SLOPE = 2\n", "SLOPE = 2\n", "SLOPE = 3\n"]
    for content in (b"1", b"7", b"SLOPE = 2\n", b"SLOPE = 3\n"):
        assert hashlib.sha256(content).hexdigest()[:20] in page
    assert "helper.py and offset.txt" in page and "SLOPE" not in page


def test_comments_and_workers_change_nothing(project):
    before = stored(project / "study.uq")
    edit(project / "model.py", "def f(x):", 'def f(x):  # a line\n    """In mm."""')
    edit(project / "study.yaml", "design:", "# Small.\ncluster: {workers: 1}\ndesign:")

    assert not outdated(project)
    update(project / "study.yaml")

    assert stored(project / "study.uq") == before


def test_status_follows_a_moved_project_and_not_a_folder_that_left_it(project):
    moved = project.rename(project.with_name("b"))
    assert not outdated(moved)
    shutil.copytree(moved / "study.uq", moved / "copy.uq")

    (moved / "offset.txt").unlink()
    (moved / "helper.py").write_text("SLOPE = (")

    assert outdated(moved) == "helper.py, offset.txt"
    assert not outdated(moved / "copy.uq")


def test_an_update_that_was_cut_short_keeps_its_runs_and_gives_no_answers(project):
    edit(project / "helper.py", "2", "3")
    make_runs(uqcore.load_study(project))
    assert outdated(project) == "helper.py"

    edit(project / "helper.py", "3", "2")
    update(project / "study.yaml")

    counts = [(each.runs_after - each.runs_before, bool(each.ended)) for each in entries(project)]
    assert counts == [(3, True), (3, False), (0, True)]


@pytest.mark.slow
def test_a_folder_with_no_trail_begins_one_and_lists_what_is_imported(project):
    shutil.rmtree(project / "study.uq/trail")
    assert not outdated(project)
    study = update(project / "study.yaml").study
    (project / "old.csv").write_text("x,y\n0.5,2\n")

    import_runs(study, project / "old.csv")
    page = report(update(project / "study.yaml"))

    assert [each.runs_after - each.runs_before for each in entries(project)] == [0, 1]
    assert "the trail begins, after 3 runs" in page
    assert hashlib.sha256(b"x,y\n0.5,2\n").hexdigest()[:20] in page


@pytest.mark.slow
def test_a_commands_files_keep_their_privacy_and_no_secret_is_stored(tmp_path):
    files = {"solve.sh": "cat deck", "steel.inc": "E = 210", "mesh.dat": "1 " * 600_000}
    path = write_study(tmp_path, COMMAND, **files, **{".env": "KEY=zq9file"})
    (tmp_path / "private").mkdir(0o700)
    (tmp_path / "private/deck.tpl").write_text("{{ x }}")
    (tmp_path / "steel.inc").rename(tmp_path / "target.inc")
    (tmp_path / "steel.inc").symlink_to("target.inc")
    modes = {"study.yaml": 0o640, "solve.sh": 0o755, "steel.inc": 0o600, "private/deck.tpl": 0o644}
    for name, mode in modes.items():
        (tmp_path / name).chmod(mode)

    def kept():
        folder, files = tmp_path / "study.uq", entries(tmp_path)[0].files
        copies = {name: folder / each.copy for name, each in files.items() if each.copy}
        return {name: stat.S_IMODE(copy.lstat().st_mode) for name, copy in copies.items()}

    page = report(update(path))

    assert kept() == modes | {"private/deck.tpl": 0o600}
    assert {"mesh.dat", ".env"} < entries(tmp_path)[0].files.keys()
    texts = b"".join(stored(tmp_path / "study.uq").values())
    assert b"LICENCE" in texts and b"zq9" not in texts
    assert b"1.10" in texts and b"--mesh" in texts and "--mesh" not in page
    assert entries(tmp_path)[0].files["study.yaml"].sha256 not in page
    assert hashlib.sha256(b"E = 210").hexdigest()[:20] not in page

    edit(path, "zq9environment", "zq9other")
    edit(tmp_path / "solve.sh", "cat", "cat <")
    (tmp_path / "solve.sh").chmod(0o700)
    assert outdated(path) == "simulator.command, simulator.environment, solve.sh"
    update(path)
    assert kept()["solve.sh"] == 0o700


def test_a_served_models_config_is_kept_and_its_login_is_not(tmp_path):
    served = {"url": "http://me:zq9@localhost:1/a?key=zq9", "config": {"level": "fine"}}
    text = HEAD + f"simulator: {{umbridge: {served}}}\noutputs: {{y: {{}}}}"

    kept = kept_settings(uqcore.load_study(write_study(tmp_path, text)))

    assert "fine" in kept and "localhost:1/a" in kept and "zq9" not in kept


def test_data_are_hashed_and_not_copied(tmp_path):
    text = """
    only: [emulator]
    inputs: {x: {empirical: {file: x.csv, column: x}}, z: {normal: {mean: 0, sd: 1}}}
    correlations: matrix.csv
    simulator: {table: runs.csv}
    outputs: {y: {}}
    observations: {file: seen.csv, sd: {y: 0.1}}
    """
    data = {
        "x.csv": "x\n" + "".join(f"{i / 30}\n" for i in range(31)),
        "matrix.csv": "x,z\n1,0.5\n0.5,1\n",
        "runs.csv": "x,z,y\n0.1,0,1\n0.5,1,2\n0.9,-1,3\n",
        "seen.csv": "y\n2\n",
    }
    finish(tmp_path, text, **data)

    files = entries(tmp_path)[0].files
    for name, content in data.items():
        assert files[name].sha256 == hashlib.sha256(content.encode()).hexdigest()[:20]
        assert not files[name].copy
    edit(tmp_path / "seen.csv", "2", "3")
    assert outdated(tmp_path) == "seen.csv"


@pytest.mark.slow
def test_a_notebooks_functions_are_kept_without_the_rest_of_their_cell(tmp_path, monkeypatch):
    cell = "TOKEN = 'zq9'\ndef twice(x):\n    return 2 * x\ndef f(x):\n    return twice(x)\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell.splitlines(True), "<cell>"))
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec(compile(cell, "<cell>", "exec"), names)
    keywords = {"inputs": {"x": {"uniform": [0, 1]}}, "outputs": ["y"], "only": ["design"]}

    for size in (3, 3, 4):
        study = uqcore.Study(simulator=names["f"], design={"size": size}, **keywords)
        uqcore.run(study, report=False)

    first, second = entries(tmp_path, "f.uq")
    copy = tmp_path / "f.uq" / first.files["simulator.python"].copy
    assert "return 2 * x" in copy.read_text() and "zq9" not in copy.read_text()
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert second.changed == ["design.size"]
    assert not outdated(tmp_path / "f.uq")


@pytest.mark.parametrize("constant", ["2", "'zq9environment'"])
def test_an_imported_functions_module_is_copied_unless_it_has_a_secret(
    tmp_path, monkeypatch, constant
):
    name, text = tmp_path.name, f"KEY = {constant}\ndef parse(folder):\n    return 1\n"
    (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    parser = importlib.import_module(name).parse
    simulator = {
        "command": "echo {{ x }}",
        "environment": {"A": "zq9environment"},
        "parser": parser,
    }
    study = uqcore.Study(simulator=simulator, inputs={"x": {"uniform": [0, 1]}}, outputs=["y"])

    copy = named_by(study)[f"{name}.py"].content

    assert copy == (None if "zq9" in text else text.encode())
