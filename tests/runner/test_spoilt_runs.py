"""A run is good only if it ended by itself, with the right inputs and the files it started with."""

import os
import shutil
import subprocess
import time

import pytest
from studies import finish, update, write_study

from uqcore import Study, digests, load_study, run
from uqcore.errors import InputError, UqflowError
from uqcore.simulators.base import Edited, Run
from uqcore.simulators.command.shell import programs
from uqcore.study.changes import settle_change, unsettled_change
from uqcore.study.exchange.exporting import pending_table

X = "x: {uniform: [1, 2]}"
PATTERN = r"y: {pattern: 'y=(\S+)'}"


def study(simulator, inputs=X, outputs=PATTERN, size=2):
    return (
        f"inputs: {{{inputs}}}\nsimulator:\n  {simulator}\noutputs: {{{outputs}}}\n"
        f"design: {{size: {size}}}\nvalidation: false\nemulator: false\n"
    )


def command(line, more=""):
    return "command: |\n    " + line.replace("\n", "\n    ") + f"\n  {more}"


def one_run(folder, text, inputs=None, **files):
    """Make a run in this process, and return its outcome."""
    loaded = load_study(write_study(folder, text, **files))
    made = Run(inputs or {"x": 1.5}, 0, 1, folder / "run")
    return loaded.simulator.execute(made, loaded.problem.outputs)


@pytest.mark.parametrize("undone", ["", "; echo y=1 >post.txt"])
def test_a_run_whose_files_were_edited_meanwhile_is_not_recorded(tmp_path, undone):
    line = f"sleep 0.02; echo y=1000 >post.txt; cat post.txt{undone}"

    with pytest.raises(Edited, match=r"file post\.txt"):
        one_run(tmp_path, study(command(line, "links: [post.txt]")), post_txt="y=1\n")


def test_a_run_keeps_its_own_copy_of_an_edited_file(tmp_path):
    line = "echo y=1000 >../post.txt; cat post.txt"

    outcome = one_run(tmp_path, study(command(line, "files: [post.txt]")), post_txt="y=1\n")

    assert outcome.values == {"y": 1}


@pytest.mark.parametrize("line", ["nice fem -q | grep y", "sh wrapper.sh"])
def test_a_solver_among_the_systems_programs_is_part_of_the_simulator(tmp_path, monkeypatch, line):
    (system := tmp_path / "bin").mkdir()
    monkeypatch.setattr(programs, "_SYSTEM", (*programs._SYSTEM, str(system)))
    monkeypatch.setenv("PATH", f"{system}:{os.defpath}")
    (system / "fem").touch(0o755)
    path = write_study(tmp_path / "s", study(command(line)), wrapper_sh="A=1 fem | grep y")
    before = load_study(path).definition

    (system / "fem").write_text("version 2")

    after = load_study(path).definition
    assert [part for part in after if after[part] != before[part]] == ["program fem"]
    assert "program grep" not in after


@pytest.mark.parametrize(
    ("levels", "level", "seen"),
    [
        ("[007, 010]", 10, "010"),
        ("[3.9, 3.10]", 3.1, "3.10"),
        ("[1, 2.5]", 1.0, "1"),
        ("[True, False]", True, "True"),
        ("[3.1, 3.10]", "3.10", "3.10"),
        ("[fine, 02]", "02", "02"),
        ("{01: 1, 02: 3}", "02", "02"),
    ],
)
def test_levels_and_variables_reach_the_solver_as_typed(tmp_path, levels, level, seen):
    simulator = command(
        "echo {{ m }} $M $V $D >seen", "environment: {M: '{{ m }}', V: 4.20, D: 2020-01-01}"
    )

    one_run(tmp_path, study(simulator, f"m: {{categorical: {levels}}}"), {"m": level})

    assert level in load_study(tmp_path).problem.space.inputs[0].levels
    assert (tmp_path / "run/seen").read_text() == f"{seen} {seen} 4.20 2020-01-01\n"


def test_a_typed_level_is_still_a_number_in_a_formula(tmp_path):
    text = study(command("echo y={{ 2 * m }}"), "m: {categorical: [0.50, 0.75]}")

    assert one_run(tmp_path, text, {"m": 0.5}).values == {"y": 1}


@pytest.mark.parametrize(
    "simulator",
    [
        command('echo "$(printf "[%s]" {{ m }})"'),
        command("""echo "$(printf '[%s]' "{{ m }}")\""""),
        command("""echo "`printf '[%s]' {{ m }}`\""""),
        command("# it's a comment\nprintf '[%s]' {{ m }}"),
        command("""sh -c 'printf "[%s]" {{ m }}'"""),
        command("""sh -c "printf '[%s]' '{{ m }}'\""""),
        """command: [sh, -c, 'printf "[%s]" {{ m }}']""",
    ],
)
def test_a_level_is_one_word_however_it_is_nested(tmp_path, simulator):
    level = "it's  µ $(touch hit) *"

    one_run(tmp_path, study(simulator, "m: {categorical: [a b, c]}"), {"m": level})

    assert (tmp_path / "run/stdout").read_text().strip() == f"[{level}]"


MIXED = "gap: {loguniform: [1, 2]}, force: {lognormal: {mean: 9, sd: 1}}"


def test_dakota_inputs_whose_order_is_in_doubt_are_refused_until_it_is_stated(tmp_path):
    def parameters(setting):
        text = study(f"{{command: 'true', dakota: {setting}}}", MIXED, "y: {}")
        one_run(tmp_path, text, {"gap": 1.5, "force": 9.0})
        return (tmp_path / "run/params.in").read_text().splitlines()

    with pytest.raises(InputError, match=r"that is \[force, gap\]"):
        parameters("standard")
    with pytest.raises(InputError, match="list 'gap' once"):
        parameters("{order: [force]}")
    lines = parameters("{format: aprepro, order: [force, gap]}")
    assert [(line[22:37].strip(), float(line[40:62])) for line in lines[1:3]] == [
        ("force", 9),
        ("gap", 1.5),
    ]


def test_only_the_owner_can_read_the_environment(tmp_path):
    text = study(command("echo y=1", "environment: {KEY: open-sesame}"))
    pending_table(load_study(write_study(tmp_path / "s", text)), tmp_path / "out")
    update(tmp_path / "s/study.yaml")

    files = [*tmp_path.glob("out/**/*"), *tmp_path.glob("s/study.uq/**/*")]
    holders = [path for path in files if path.is_file() and b"open-sesame" in path.read_bytes()]
    assert [path.stat().st_mode & 0o777 for path in holders] == [0o700] * 4


def test_a_moved_project_repeats_a_run_by_hand(tmp_path):
    finish(tmp_path / "here", study(command("sh fem.sh")), fem_sh="echo y=4")
    moved = (tmp_path / "here").rename(tmp_path / "there")
    script = next(moved.glob("study.uq/runs/*/uqflow-run.sh"))
    script.with_name("stdout").unlink()

    subprocess.run([script], check=True)

    assert script.with_name("stdout").read_text() == "y=4\n"


FUNCTION = study("python: model.py:f", outputs="y: {}")
COUNTED = "    print(file=open('calls', 'a')); open('calls').read()\n"


@pytest.mark.parametrize(
    "model",
    [
        f"def f(x):\n{COUNTED}    return float(open('/'.join(['data', 'k'])).read())",
        f"import numpy\nK = float(numpy.loadtxt('data/k'))\ndef f(x):\n{COUNTED}    return K",
        f"import os\ndef f(x):\n{COUNTED}    return float(os.popen('cat data/k').read())",
    ],
    ids=["in a run", "on import", "by another process"],
)
@pytest.mark.slow
def test_data_that_a_function_reads_is_part_of_it(tmp_path, model):
    (tmp_path / "data").mkdir()
    path = write_study(tmp_path, FUNCTION, model_py=model)

    for k, calls in [(3, 2), (3, 2), (5, 4), (3, 4)]:
        (tmp_path / "data/k").write_text(str(k))
        assert update(path).runs["y"].values.tolist() == [k, k]
        assert len((tmp_path / "calls").read_text()) == calls


def test_data_that_a_compiled_library_reads_is_part_of_the_function(tmp_path):
    import netCDF4

    model = "import netCDF4\ndef f(x):\n    return netCDF4.Dataset(f'site{1}.nc').k"
    path = write_study(tmp_path, FUNCTION, model_py=model)

    for k in (3.0, 5.0):
        (tmp_path / "site1.nc").unlink(missing_ok=True)
        with netCDF4.Dataset(tmp_path / "site1.nc", "w") as file:
            file.k = k
        assert update(path).runs["y"].values.tolist() == [k, k]


def test_data_is_part_of_a_function_that_is_given_as_an_object(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sections = {"design": {"size": 2}, "validation": False, "emulator": False, "outputs": ["y"]}
    given = Study(
        inputs={"x": {"uniform": [1, 2]}},
        simulator=eval("lambda x: float(open('k').read())", {}),
        **sections,
    )
    (tmp_path / "k").write_text("3")
    assert run(given, report=False).runs["y"].values.tolist() == [3, 3]

    (tmp_path / "k").write_text("5")

    with pytest.warns(UserWarning, match="data file k"):
        assert run(given, report=False).runs["y"].values.tolist() == [5, 5]


def test_reused_runs_still_answer_for_their_data(tmp_path):
    model = "def f(x):\n    return float(open('k.txt').read())"
    finish(tmp_path, FUNCTION, model_py=model, k_txt="3")
    path = write_study(tmp_path, FUNCTION, model_py=f"{model} + 0")
    settle_change(load_study(path), "reuse")
    assert unsettled_change(load_study(path)) is None

    (tmp_path / "k.txt").write_text("5")

    assert unsettled_change(load_study(path)).parts == ["data file k.txt"]


def test_a_run_whose_data_was_edited_meanwhile_is_not_recorded(tmp_path):
    model = """
        import ctypes
        def f(x):
            k = float(open('k.txt').read())
            ctypes.CDLL(None).system(b'echo 0 >>k.txt')  # unseen, like an edit from outside
            return k
    """

    with pytest.raises(UqflowError, match=r"data file k\.txt changed"):
        update(write_study(tmp_path, FUNCTION, model_py=model, k_txt="3"), workers=1)

    assert not [r for r in load_study(tmp_path).ledger.records.values() if r.status == "ok"]


def test_words_about_a_full_disk_do_not_decide(tmp_path):
    line = "echo >>../../../calls; echo No space left on device >&2\n"
    line += "echo y=1; exit {{ (x > 1.5) | int }}"

    runs = finish(tmp_path, study(command(line))).runs

    assert sorted(runs["run_status"].values) == ["failed", "ok"]
    assert len((tmp_path / "calls").read_text()) == 2


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def scratching(megabytes, ending="echo y=$1"):
    filling = f"head -c {megabytes}M /dev/zero >big 2>&- || exit 1"
    return f"trap 'rm -f big' EXIT; {filling}; sleep 0.3; {ending}"


@pytest.mark.slow
def test_runs_that_lack_room_together_take_turns(tmp_path, small_disk):
    text = f"store: {small_disk}/s.uq\n" + study(command("sh fem.sh {{ x }}"), size=4)
    solver = scratching(5, "case $1 in 1.[0-4]*) echo y=$1;; esac")

    runs = finish(tmp_path, text, fem_sh=solver).runs

    assert ((runs["run_status"] == "ok") == (runs["x"] < 1.5)).all()


@pytest.mark.slow
@pytest.mark.parametrize("solver", [scratching(9), "yes y=1 2>&-; true"], ids=["fails", "is cut"])
def test_a_run_that_the_disk_cannot_hold_is_not_recorded(tmp_path, small_disk, solver):
    text = f"store: {small_disk}/s.uq\n" + study(command("sh fem.sh {{ x }}"), size=1)

    with pytest.raises(UqflowError, match="is full"):
        finish(tmp_path, text, fem_sh=solver)

    assert not load_study(tmp_path).ledger.records


def test_a_large_file_is_hashed_again_only_once_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (mesh := tmp_path / "mesh").write_bytes(bytes(2**21))
    while not digests.Stamp.of(mesh).settled:
        time.sleep(0.01)
    hashed, original = [], digests._hashed
    monkeypatch.setattr(digests, "_hashed", lambda path: hashed.append(path) or original(path))
    before, stat = digests.content_hash(mesh), mesh.stat()
    assert (digests.content_hash(mesh), hashed) == (before, [mesh])

    with mesh.open("r+b") as file:
        file.write(b"edited")
    os.utime(mesh, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    time.sleep(0.05)

    assert digests.content_hash(mesh) != before
