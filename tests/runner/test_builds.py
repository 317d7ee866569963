"""A model that is slow to build is built once a worker, and no run can spoil another."""

import os

import numpy as np
import pytest
from studies import update, write_study

pytestmark = pytest.mark.slow

STUDY = """
inputs: {x: {uniform: [0, 1]}}
simulator: {python: 'model.py:f', timeout: 5}
outputs: {y: {}}
design: {size: 12}
only: [design]
"""
MODEL = """
import functools, os, signal, subprocess, time
models = dict()

def slowly(level):
    print(level, file=open("builds", "a"), flush=True)
    time.sleep(0.8)
    return dict(k=2.0)

cached = functools.cache(slowly)

def by_hand(level):
    if level not in models:
        models[level] = slowly(level)
    return models[level]

def f(x):
    model = {build}
    y = model["k"] * x
    {then}
    return y
"""


def made(folder, build="cached(0)", then="pass", workers=1):
    path = write_study(folder, STUDY, model_py=MODEL.format(build=build, then=then))
    runs = update(path, workers).runs.load()
    good = runs.isel(run=runs["run_status"].values == "ok")
    np.testing.assert_array_equal(good["y"], 2 * good["x"])
    return runs, len((folder / "builds").read_text().split())


@pytest.mark.parametrize(
    ("build", "workers", "expected"),
    [("cached(0)", 1, 1), ("by_hand(0)", 2, 2), ("cached(x > 0.5)", 1, 2)],
)
def test_each_model_is_built_once_a_worker(tmp_path, capsys, build, workers, expected):
    runs, builds = made(tmp_path, build, workers=workers)

    assert builds == runs.attrs["check_runs"] == expected
    assert capsys.readouterr().err.count("workers keep the model") == 1


def test_what_a_later_run_does_to_the_model_reaches_no_other(tmp_path):
    spoil = "model['k'] += os.path.exists('seen'); open('seen', 'w')"
    spoil = f"model.setdefault('first', x); x == model['first'] or exec({spoil!r})"

    assert made(tmp_path, then=spoil)[1] == 1


def test_a_model_that_its_first_run_spoils_is_not_kept(tmp_path, capsys):
    runs, builds = made(tmp_path, then="model['k'] += 1", workers=2)

    assert builds == 12 and runs.attrs["check_runs"] <= 2
    assert "gives another result" in capsys.readouterr().err


def test_a_slow_run_that_keeps_nothing_is_not_repeated(tmp_path):
    runs, builds = made(tmp_path, "slowly(0)", workers=3)

    assert builds == 12 and "check_runs" not in runs.attrs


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
    once = "model.setdefault('first', x) != x and not os.path.exists('hit') and open('hit', 'w')"

    runs, builds = made(tmp_path, then=f"if {once}: {fault}")

    [message] = runs["run_message"].values[runs["run_status"].values != "ok"]
    assert words in message and builds <= 2


def test_what_a_copy_leaves_going_is_ended(tmp_path):
    start = "print(subprocess.Popen(['sleep', '60']).pid, file=open('pids', 'a'), flush=True)"

    assert made(tmp_path, then=f"if model.setdefault('first', x) != x: {start}")[1] == 1

    for pid in (tmp_path / "pids").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
