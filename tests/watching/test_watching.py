"""A run lasts until all its processes have ended, and is good only if none of them crashed."""

import ast
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from studies import finish, summary, update, write_study

from uqcore import load_study, watching
from uqcore.errors import InputError, UqflowError
from uqcore.simulators.base import Killed, Run
from uqcore.study.exchange.exporting import pending_table
from uqcore.study.exchange.importing import import_runs
from uqcore.watching import watcher

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
PRINTED = r"{pattern: 'y=(\S+)'}"
LOGGED = r"{from: log, pattern: 'y=(\S+)'}"


def study(line, more="", output=PRINTED, size=2):
    block = line.replace("\n", "\n    ")
    return (
        f"inputs: {{x: {{uniform: [0, 1]}}}}\nsimulator:\n  command: |\n    {block}\n  {more}\n"
        f"outputs: {{y: {output}}}\ndesign: {{size: {size}}}\nonly: [design]\n"
    )


def one_run(folder, text, untraced="", **files):
    loaded = load_study(write_study(folder, text, **files))
    run = Run({"x": 0.5}, 0, 1, folder / "run", untraced)
    return loaded.simulator.execute(run, loaded.problem.outputs)


def nested(folder, line, more="", output=PRINTED, shell="bash", **files):
    """Run a line two scripts down."""
    listed = ", ".join(name.replace("_", ".") for name in ["inner_sh", *files])
    text = study("sh outer.sh", f"files: [{listed}]\n  {more}", output)
    return one_run(folder, text, outer_sh=f"{shell} inner.sh; true", inner_sh=line, **files)


UNHEARD = [
    "sh fem.sh | tee log",
    "sh fem.sh 2>&1 | tee log | tail -n 1\necho done >mark",
    "(cd . && A=1 sh fem.sh) | cat",
    "{ sh fem.sh; } | cat",
    "exec sh fem.sh | cat",
    "sh fem.sh <<EOF | cat\ntext\nEOF",
    "bash -c 'sh fem.sh | cat'",
    "sh fem.sh | head",
    "sh fem.sh | while read -r line; do echo $line; done",
    "(sleep 0.1; sh fem.sh) &",
]
IGNORED = ["sh fem.sh; true", 'echo "$(sh fem.sh)"', "sh fem.sh & wait"]


@pytest.mark.parametrize("depth", ["command", "script"])
@pytest.mark.parametrize("line", UNHEARD + IGNORED)
def test_a_program_that_did_not_end_by_itself_spoils_the_run(tmp_path, line, depth):
    def run(solver):
        if depth == "script":
            return nested(tmp_path, line, fem_sh=solver)
        return one_run(tmp_path, study(line, "files: [fem.sh]"), fem_sh=solver)

    assert run("echo y=1").values == {"y": 1}
    assert "'fem.sh' was ended by SIGSEGV" in run("echo y=9; kill -SEGV $$").message
    with pytest.raises(Killed):
        run("echo y=9; kill -KILL $$")
    assert (run("echo y=9; exit 1").status == "failed") == (line in UNHEARD)


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "line",
    [
        "set -e; echo fine | grep ERROR | wc -l; echo y=1",
        "set -e; sh -c yes | head -n 1; echo y=1",
        "echo y=1; python3 -I -S -c 'while True: print(1)' | tee log | head -n 1",
        "rm old; echo y=1",
        "sleep 60 & echo y=1; kill $!; wait",
        "sleep 60 & echo y=1; kill -9 $!; wait",
        "sleep 60 & echo y=1; /bin/kill -9 $!; wait",
        "(sleep 60; kill $$) & sleep 0.05; echo y=1; kill $!",
        "setsid sh -c 'sleep 60; true' & sleep 0.1; echo y=1; /bin/kill -9 -- -$!",
        "trap 'kill $job' EXIT; bash -c 'trap : EXIT; sleep 60; :' & job=$!; sleep 0.1; echo y=1",
        "sleep 0.1 & kill -STOP $!; kill -CONT $!; wait; echo y=1",
        "{ sh -c 'exit 2' || echo y=1; } | cat",
        "git -C / rev-parse HEAD | tee version; sh --version | cat; echo y=1",
        "timeout 0.05 tail -f /dev/null; echo y=1",
        "(sleep 0.1; kill $(cat pid)) & sh -c 'echo $$ >pid; exec tail -f pid' >copy; echo y=1",
        "case $-$SHELLOPTS in *pipefail*) exit 1;; esac; echo y=$(($# + 1))",
    ],
)
def test_what_is_no_crash_leaves_the_run_good(tmp_path, line, shell):
    assert nested(tmp_path, line, shell=shell).values == {"y": 1}


@pytest.mark.parametrize(
    "line",
    [
        "(sleep 0.3; kill -9 $(cat pid)) & sh fem.sh | tee log",
        "timeout 0.3 sh fem.sh; true",
        "cp fem.sh other; name=other; timeout -s KILL 0.3 sh $name; true",
        "sh fem.sh & job=$!; (sleep 0.3; kill $job) & wait $job; true",
        # The killer has left the run's tree, as the kernel or an administrator has.
        "sh fem.sh & echo $! >../victim; wait",
    ],
)
def test_a_solver_that_is_cut_short_is_not_taken_for_a_helper(tmp_path, line):
    kills = "until test -s victim; do sleep 0.02; done; kill -9 $(cat victim)"
    with subprocess.Popen(["sh", "-c", kills], cwd=tmp_path) as outsider:
        try:
            values = nested(
                tmp_path, line, fem_sh="echo $$ >pid; echo y=9; while :; do sleep 0.05; done"
            ).values
        except Killed:
            values = {}
        outsider.kill()

    assert values == {}


def test_a_script_that_logs_all_it_prints_still_sees_each_status(tmp_path):
    line = "exec > >(tee log) 2>&1; if ! sh try.sh; then echo y=1; fi"

    assert nested(tmp_path, line, try_sh="exit 1").values == {"y": 1}


def test_naming_a_subshell_as_a_helper_hides_no_crash_of_its_script(tmp_path):
    line, more = "(while :; do sleep 1; done) & sh fem.sh; true", "helpers: ['inner.sh &']"

    assert nested(tmp_path, line, more, fem_sh="echo y=1").values == {"y": 1}
    assert nested(tmp_path, line, more, fem_sh="echo y=9; kill -SEGV $$").status == "failed"


@needs_compiler
@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("abort();", "SIGABRT"),
        ("pthread_t t; pthread_create(&t, 0, fault, 0); pthread_join(t, 0);", "SIGSEGV"),
        ("signal(SIGSEGV, _exit); fault(0);", "SIGSEGV"),
        ("signal(SIGSEGV, recover); if (!sigsetjmp(back, 1)) fault(0);", ""),
    ],
)
def test_a_compiled_solver_fails_unless_it_recovers(tmp_path, body, said):
    headers = ("pthread", "setjmp", "signal", "stdio", "stdlib", "unistd")
    source = "".join(f"#include <{name}.h>\n" for name in headers)
    source += "sigjmp_buf back; void recover(int n) { siglongjmp(back, 1); }\n"
    source += "void *fault(void *p) { *(volatile int *)p = 1; return p; }\n"
    source += f'int main(void) {{ puts("y=1"); fflush(stdout); {body} }}'
    build = ["cc", "-pthread", "-x", "c", "-o", tmp_path / "fem", "-"]
    subprocess.run(build, input=source, text=True, check=True)

    outcome = nested(tmp_path, f"'{tmp_path}/fem' || echo", shell="sh")

    assert (said in outcome.message, outcome.status) == (True, "failed" if said else "ok")


@pytest.mark.parametrize(("rule", "good"), [("[mesh.sh]", True), ("true", True), ("[fem]", False)])
def test_a_script_may_say_that_it_recovers(tmp_path, rule, good):
    line, more = "sh mesh.sh || echo y=1", f"success: {{may_crash: {rule}}}"

    assert (nested(tmp_path, line, more, mesh_sh="kill -ABRT $$").status == "ok") == good


@pytest.mark.parametrize(("rule", "failures"), [("false", 2), ("[fem.sh]", 0)])
def test_a_crash_under_a_python_function_fails_its_run(tmp_path, rule, failures):
    model = """
        import multiprocessing, subprocess
        def f(x):
            with multiprocessing.Pool(1) as pool, subprocess.Popen(["sleep", "60"]) as helper:
                pool.map(abs, [x])
                helper.kill()
            return float(subprocess.check_output(f"sh fem.sh {int(2 * x)} | cat", shell=True))
    """
    text = "inputs: {x: {uniform: [0, 1]}}\noutputs: {y: {}}\ndesign: {size: 4}\nonly: [design]\n"
    text += f"simulator: {{python: 'model.py:f', success: {{may_crash: {rule}}}}}"

    runs = finish(tmp_path, text, model_py=model, fem_sh="echo 1; [ $1 = 0 ] || kill -BUS $$").runs

    failed = runs["run_status"].values == "failed"
    assert failed.sum() == failures
    assert (runs["x"].values[failed] > 0.5).all()


TRACES = "import ctypes; print('y=%d' % (ctypes.CDLL(None).ptrace(0, 0, 0, 0) + 1))"


def test_a_run_that_cannot_be_traced_works_and_says_so(tmp_path):
    text = study("python3 -I -S debugger.py")

    results = finish(tmp_path, text, debugger_py=TRACES)

    assert results.runs["y"].values.tolist() == [1, 1]
    assert "'debugger.py' traces processes itself" in str(summary(results, "runs").warnings)


def test_with_no_tracer_a_run_is_still_waited_for_and_a_shell_is_believed(tmp_path):
    def run(line):
        return one_run(tmp_path, study(line), untraced="asked")

    assert run("echo y=9; (sleep 0.1; echo y=1) &").values == {"y": 1}
    assert "SIGSEGV" in run("echo y=9; sh -c 'kill -SEGV $$'; true").message


SLOW = "echo y=9; sleep 0.2; echo y=1"


@pytest.mark.parametrize(
    "line",
    [
        "nohup sh fem.sh >log 2>&1 &",
        "(setsid sh fem.sh >log &)",
        "sh fem.sh | tee log &",
        "sh -c 'sleep 0.1; (sleep 0.1; sh fem.sh >log &) &' &",
    ],
)
def test_a_run_lasts_until_its_last_process_has_ended(tmp_path, line):
    assert nested(tmp_path, line, output=LOGGED, fem_sh=SLOW).values == {"y": 1}


def test_a_helper_that_is_named_is_not_waited_for_and_is_ended(tmp_path):
    line = "sh client.sh & echo $! >../pid; nohup sh fem.sh >log &"

    outcome = nested(
        tmp_path, line, "helpers: [client.sh]", LOGGED, client_sh="sleep 600; :", fem_sh=SLOW
    )

    assert outcome.values == {"y": 1}
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
def test_what_stays_idle_stops_the_study_and_costs_no_run_once_named(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "LONGEST_IDLE", 0.5)
    line, client = "echo >>../../../calls; sh client.sh & echo y=1", "sleep 600; :"
    path = write_study(tmp_path, study(line, "keep: none"), client_sh=client)

    with pytest.raises(UqflowError, match=r"'client\.sh'.*`simulator\.helpers`"):
        update(path, workers=1)
    runs = finish(tmp_path, study(line, "keep: none\n  helpers: [client.sh]")).runs

    assert runs["y"].values.tolist() == [1, 1]
    assert (tmp_path / "calls").read_text() == "\n\n"


def test_what_keeps_writing_is_not_idle(tmp_path):
    line = "(for y in 6 5 4 3 2 1; do echo y=$y; sleep 0.2; done) &"
    loaded = load_study(write_study(tmp_path, study(line)))
    run = Run({"x": 0.5}, 0, 1, tmp_path / "run", longest_idle=0.8)

    assert loaded.simulator.execute(run, loaded.problem.outputs).values == {"y": 1}


@pytest.mark.slow
def test_an_exported_folder_is_watched_where_there_is_no_uqflow(tmp_path):
    solver = "echo y=9; sleep 0.1; [ $1 = 0 ] || kill -SEGV $$; echo y=1"
    text = study("sh fem.sh {{ (2 * x) | int }} | tee log &", output=LOGGED)
    loaded = load_study(write_study(tmp_path / "s", text, fem_sh=solver))
    pending_table(loaded, tmp_path / "out")
    (plain := tmp_path / "python3").symlink_to(Path(sys.executable).resolve())

    for script in tmp_path.glob("out/*/uqflow-run.sh"):
        subprocess.run([script], env={"PATH": f"{plain.parent}:{os.defpath}"}, check=True)
    import_runs(loaded, tmp_path / "out")

    outcomes = {r.point.inputs["x"] > 0.5: r.outcome for r in loaded.ledger.records.values()}
    assert outcomes[False].values == {"y": 1}
    assert "SIGSEGV" in outcomes[True].message


def test_the_watcher_needs_only_the_standard_library_of_an_old_python():
    for path in Path(watching.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                module = getattr(node, "module", node.names[0].name)
                assert module.partition(".")[0] in sys.stdlib_module_names


WRITES = "[ {{ (2 * x) | int }} = 1 ] || echo {{ x }} >{name}; echo done"
READS = {
    "python": "float((folder / NAME).read_text())",
    "another process": "float(subprocess.check_output(['cat', folder / NAME]))",
    "beside a log": "(folder / 'stdout').read_text() and float((folder / NAME).read_text())",
}


@pytest.mark.parametrize(
    ("name", "listed", "reader"),
    [
        ("old.txt", "old.txt", None),
        ("case/old.*", "case", None),
        ("old.txt", "old.txt", "python"),
        ("case/old.txt", "case", "another process"),
        ("case/old.txt", "case", "beside a log"),
    ],
)
def test_an_old_result_is_not_taken_for_this_runs(tmp_path, name, listed, reader):
    (tmp_path / "case").mkdir()
    for old in ("old.txt", "case/old.txt"):
        (tmp_path / old).write_text("7")
    parser = f"import subprocess\nNAME = {name!r}\ndef read(folder): return {READS.get(reader)}"
    more = f"files: [{listed}]" + "\n  parser: read.py:read" * bool(reader)
    output = "{}" if reader else f"{{from: '{name}'}}"

    text = study(WRITES.replace("{name}", name), more, output)
    runs = finish(tmp_path, text, read_py=parser).runs.load().sortby("x")

    assert runs["y"][0] == runs["x"][0]
    assert "the solver did not write" in runs["run_message"].values[1]


@pytest.mark.parametrize("line", ["cp -a case/. .", "cp -a case/log case/x; mv case/log ."])
def test_an_old_result_that_a_script_moves_is_still_old(tmp_path, line):
    (tmp_path / "case").mkdir()
    (tmp_path / "case/log").write_text("y=7")
    os.utime(tmp_path / "case/log", (time.time() - 5,) * 2)

    assert "own copy" in one_run(tmp_path, study(line, "files: [case]", LOGGED)).message


def test_of_an_old_log_only_what_the_run_adds_counts(tmp_path):
    def run(line):
        return one_run(tmp_path, study(line, "files: [log]", LOGGED))

    (tmp_path / "log").write_text("y=7\n")

    assert "own copy" in run("echo starting >>log").message
    assert run("echo y=7 >>log").values == {"y": 7}


def test_a_parser_may_read_the_studys_data_beside_a_result(tmp_path):
    parser = "def read(f): return float((f / 'stdout').read_text()) + sum("
    parser += "float((f / name).read_text()) for name in ('copied.txt', 'linked.txt'))"
    more = "files: [copied.txt]\n  links: [linked.txt]\n  parser: read.py:read"

    text = study("echo 1", more, "{}")
    runs = finish(tmp_path, text, read_py=parser, copied_txt="2", linked_txt="4").runs

    assert runs["y"].values.tolist() == [7, 7]


def test_a_result_outside_the_runs_folder_counts_only_if_the_run_wrote_it(tmp_path):
    (tmp_path / "shared").write_text("7")
    os.utime(tmp_path / "shared", (0, 0))
    link = "ln -s ../shared y"

    assert "of another time" in one_run(tmp_path, study(link, output="{from: y}")).message
    assert one_run(tmp_path, study(f"{link}; echo 1 >y", output="{from: y}")).values == {"y": 1}
    with pytest.raises(InputError, match="'shared' is a link"):
        one_run(tmp_path, study("true", "links: [shared]", "{from: shared}"))
