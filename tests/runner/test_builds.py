"""A model that is slow to build is built once a worker, and no run can spoil another."""

import os
import sys
from types import ModuleType

import numpy as np
import pytest
from studies import update, write_study

import uqcore

pytestmark = pytest.mark.slow

STUDY = """
inputs: {x: {uniform: [0, 1]}}
simulator: {python: 'model.py:f', timeout: 5}
outputs: {y: {}}
design: {size: 8}
only: [design]
"""
MODEL = """
import functools, os, signal, subprocess, tempfile, threading, time
import numpy as np
in_run = False

class Beam:
    k = None

def slowly(level):
    with open("builds", "a") as log:
        print(level, file=log)
    time.sleep(0.3)
    model = dict(k=2.0)
    {also}
    return model

cached, bare = functools.cache(slowly), functools.lru_cache(lambda: slowly(0))

def f(x):
    global in_run
    in_run = True
    model = {build}
    y = model["k"] * x
    {then}
    return y
"""


def builds_in(folder):
    return len((folder / "builds").read_text().split())


def made(folder, build="cached(0)", then="pass", also="pass", workers=1):
    model = MODEL.format(build=build, then=then, also=also)
    runs = update(write_study(folder, STUDY, model_py=model), workers).runs.load()
    good = runs.isel(run=runs["run_status"].values == "ok")
    np.testing.assert_array_equal(good["y"], 2 * good["x"])
    assert "check_runs" not in runs.attrs
    return runs, builds_in(folder)


def all_worked(runs):
    return set(runs["run_status"].values) == {"ok"}


@pytest.mark.parametrize(
    ("build", "workers", "expected"),
    [("bare()", 2, 4), ("cached(level=x > 0.5)", 1, 4), ("cached(x)", 1, 8 + 4)],
)
def test_a_model_is_built_by_one_run_and_once_for_the_rest(tmp_path, build, workers, expected):
    runs, builds = made(tmp_path, build, workers=workers)

    assert all_worked(runs) and builds == expected


@pytest.mark.parametrize("side", ["<", ">"])
def test_what_a_run_does_to_the_model_reaches_no_other(tmp_path, side):
    """On one side or the other, the very first run does it, and a repeat of it would agree."""
    option = f"model['k'] = 10 if x {side} 0.5 else model['k']"

    runs, builds = made(tmp_path, then=f"{option}; y = 2 * x if x {side} 0.5 else y")

    assert all_worked(runs) and builds == 2


def test_a_lazy_attribute_that_depends_on_an_input_is_not_kept(tmp_path):
    lazy = "Beam.k = Beam.k or (slowly(0) and x); y = 2 * Beam.k"

    runs, builds = made(tmp_path, "dict(k=0)", then=lazy)

    assert all_worked(runs) and builds == 8


def test_a_model_with_a_scratch_folder_is_not_kept(tmp_path, capsys):
    scratch = f"model['deck'] = tempfile.mkdtemp(dir={str(tmp_path)!r})"
    use = "y += len(os.listdir(model['deck'])); open(model['deck'] + '/result', 'w')"

    runs, builds = made(tmp_path, also=scratch, then=use)

    assert all_worked(runs) and builds == 8 + 1
    assert capsys.readouterr().err.count("Each run calls slowly anew") == 1


@pytest.mark.parametrize(
    ("also", "words"),
    [
        ("model['log'] = open('log', 'a')", "connection open"),
        ("subprocess.Popen(['sleep', '60'])", "a process running"),
        ("threading.Timer(60, int).start()", "a thread running"),
        ("in_run or os.kill(os.getpid(), signal.SIGSEGV)", "Segmentation fault"),
        ("in_run or os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
        ("in_run or time.sleep(60)", "not done after"),
    ],
)
def test_a_build_that_cannot_be_kept_costs_no_run(tmp_path, capsys, also, words):
    runs, builds = made(tmp_path, also=also)

    assert all_worked(runs) and builds == 8 + 1
    assert words in " ".join(capsys.readouterr().err.split())


def test_a_models_own_generator_gives_each_run_other_numbers(tmp_path):
    draw = "print(model['rng'].random(), file=open('draws', 'a'), flush=True)"

    assert made(tmp_path, also="model['rng'] = np.random.default_rng()", then=draw)[1] == 2
    assert len(set((tmp_path / "draws").read_text().split())) == 8


@pytest.mark.parametrize("name", ["__main__", "own_model"])
def test_the_cache_of_a_function_given_as_an_object_is_kept(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    cells = vars(module := ModuleType(name))
    if name != "__main__":
        module.__file__ = str(tmp_path / f"{name}.py")
        monkeypatch.setitem(sys.modules, name, module)
    exec(MODEL.format(build="cached(0)", then="model['k'] = 0", also="pass"), cells)
    inputs, design = {"x": {"uniform": [0, 1]}}, {"size": 8}
    study = uqcore.Study(
        inputs=inputs, simulator=cells["f"], outputs=["y"], design=design, only=["design"]
    )

    runs = uqcore.run(study, workers=1, report=False).runs

    np.testing.assert_array_equal(runs["y"], 2 * runs["x"])
    assert builds_in(tmp_path) == 2


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "Segmentation fault"),
        ("os._exit(0)", "status 0"),
        ("time.sleep(60)", "not done after 5 s"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_run_that_fails_in_a_copy_hurts_no_other(tmp_path, fault, words):
    once = "os.path.getsize('builds') > 2 and not os.path.exists('hit') and open('hit', 'w')"

    runs, builds = made(tmp_path, then=f"if {once}: {fault}")

    [message] = runs["run_message"].values[runs["run_status"].values != "ok"]
    assert words in message and builds <= 3


def test_what_a_copy_leaves_going_is_ended(tmp_path):
    start = "print(subprocess.Popen(['sleep', '60']).pid, file=open('pids', 'a'), flush=True)"

    assert made(tmp_path, then=start)[1] == 2

    for pid in (tmp_path / "pids").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
