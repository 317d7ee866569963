"""Failures are data, and finished runs are neither lost nor repeated."""

import shutil
from contextlib import nullcontext

import numpy as np
import psutil
import pytest
from driving import until
from studies import finish, make_runs, report, summary, update, write_study

from uqcore import load_study
from uqcore.errors import InputError, UqflowError
from uqcore.runner.driver.threads import ThreadPool
from uqcore.store.overview import Tally, read_tally
from uqcore.study import changes
from uqcore.study.changes import settle_change
from uqcore.study.steps.proposing import propose
from uqcore.study.steps.simulating import simulate
from uqcore.study.trial import make_trial

STUDY = """
inputs:
  x: {{uniform: [0, 1]}}
simulator: {simulator}
outputs: {outputs}
design: {design}
validation: {validation}
emulator: false
"""


def study(simulator="{python: 'model.py:f'}", outputs="{y: {}}", size=10, design=None, more=""):
    design = design or f"{{size: {size}}}"
    text = STUDY.format(simulator=simulator, outputs=outputs, design=design, validation="false")
    return text + more


def model(body="pass", arguments="x", result="{'y': 2 * x}"):
    return f"""
        import os, signal, subprocess, sys, time
        import numpy as np
        def f({arguments}):
            with open("calls", "a") as calls:
                print(x, file=calls)
            {body}
            return {result}
    """


def calls(folder):
    return len((folder / "calls").read_text().splitlines())


def test_a_second_run_makes_no_call_and_redoes_no_stage(tmp_path):
    first = finish(tmp_path, study(), model_py=model())
    second = update(tmp_path / "study.yaml")

    assert calls(tmp_path) == 10
    assert (first.computed, second.computed) == (["design"], [])
    np.testing.assert_array_equal(second.runs["y"], 2 * second.runs["x"])


@pytest.mark.slow
def test_only_the_stage_whose_settings_changed_is_redone(tmp_path):
    text = "inputs: {x: {uniform: [0, 1]}}\nsimulator: {python: 'model.py:f'}\noutputs: {y: {}}\n"
    finish(tmp_path, text + "sensitivity: false", model_py=model())

    assert finish(tmp_path, text).computed == ["sensitivity"]


@pytest.mark.slow
def test_an_enlarged_design_keeps_its_runs_and_the_validation_runs(tmp_path):
    def sized(size):
        return study(size=size, more="uncertainty: false\nsensitivity: false").replace(
            "validation: false\nemulator: false", "validation: {size: 10}"
        )

    before = finish(tmp_path, sized(20), model_py=model()).runs.load()
    after = finish(tmp_path, sized(30)).runs

    assert calls(tmp_path) == 40
    assert set(before["x"].values) < set(after["x"].values)
    assert (after["run_stage"] == "validation").sum() == 10


def test_a_moved_folder_keeps_its_runs_and_results(tmp_path):
    finish(tmp_path / "old", study(), model_py=model())
    shutil.move(tmp_path / "old", tmp_path / "new place")

    assert update(tmp_path / "new place" / "study.yaml").computed == []
    assert calls(tmp_path / "new place") == 10


def test_reordering_the_inputs_repeats_no_run(tmp_path):
    x, z = "  x: {uniform: [0, 1]}\n", "  z: {uniform: [5, 6]}\n"
    finish(tmp_path, study().replace(x, x + z), model_py=model(arguments="x, z"))
    runs = finish(tmp_path, study().replace(x, z + x)).runs

    assert calls(tmp_path) == 10
    assert runs["x"].max() < 1 < runs["z"].min()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise ValueError('no <b>mesh</b>')", ["ValueError: no <b>mesh</b>", "model.py"]),
        ("os.kill(os.getpid(), signal.SIGSEGV)", ["Segmentation fault", "model.py"]),
        ("os._exit(5)", ["status 5"]),
    ],
)
def test_one_run_that_raises_or_crashes_hurts_no_other(tmp_path, fault, words):
    results = finish(tmp_path, study(size=20), model_py=model(f"if 0.3 <= x < 0.35: {fault}"))

    runs = results.runs.load()
    good = runs["run_status"].values == "ok"
    assert (calls(tmp_path), good.sum()) == (20, 19)
    np.testing.assert_array_equal(runs["y"][good], 2 * runs["x"][good])
    assert all(word in runs["run_message"].values[~good][0] for word in words)
    assert read_tally(results.folder) == Tally(done=19, failed=1)
    assert "<b>mesh" not in report(results)


def test_a_series_that_turns_to_nan_fails_but_a_mask_does_not(tmp_path):
    source = model(result="{'y': [np.nan, x, x if x < 0.9 else np.nan]}")

    results = finish(tmp_path, study(outputs="{y: {coords: {t: [1, 2, 3]}}}"), model_py=source)

    assert read_tally(results.folder) == Tally(done=9, failed=1)
    assert "NaN in 1 cells" in max(results.runs["run_message"].values)


def test_a_full_disk_stops_the_study_and_is_not_held_against_the_solver(tmp_path):
    path = write_study(
        tmp_path, study(), model_py=model("if x > 0.9: open('/dev/full', 'wb', 0).write(b'.')")
    )

    with pytest.raises(UqflowError, match="No space left"):
        update(path)

    assert read_tally(load_study(path).folder).failed == 0


@pytest.mark.slow
def test_a_leak_in_one_run_is_not_inherited_by_the_next(tmp_path):
    leaky = "os.leak = getattr(os, 'leak', []) + [np.ones(40_000_000)]"
    results = finish(tmp_path, study(size=6), model_py=model(leaky, result="{'y': len(os.leak)}"))

    assert results.runs["y"].values.tolist() == [1] * 6


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["python", "command"])
def test_a_timeout_ends_every_process_of_the_run(tmp_path, kind):
    script = f"""
        echo y = 1
        case $1 in 0.[5-9]*)
            (setsid sleep 600 & echo $! >> '{tmp_path}/pids')
            trap '' TERM; sleep 600 & echo $$ $! >> '{tmp_path}/pids'; wait;;
        esac
    """
    text = study("{python: 'model.py:f', timeout: 2s}", size=2)
    if kind == "command":
        simulator = "{command: 'sh solver.sh {{ x }}', files: [solver.sh], timeout: 2s}"
        text = study(simulator, "{y: {pattern: 'y = (\\S+)'}}", size=2)
    body = "subprocess.run(['sh', 'solver.sh', str(x)])"

    runs = finish(tmp_path, text, solver_sh=script, model_py=model(body)).runs

    assert sorted(runs["run_status"].values) == ["ok", "timeout"]
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    assert len(pids) == 3
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.slow
def test_a_longer_timeout_gives_only_the_runs_that_timed_out_another_chance(tmp_path):
    slow = model("time.sleep(2 * (x > 0.5))")
    finish(tmp_path, study("{python: 'model.py:f', timeout: 1}", size=2), model_py=slow)
    assert sorted(update(tmp_path / "study.yaml").runs["run_status"].values) == ["ok", "timeout"]

    runs = finish(tmp_path, study("{python: 'model.py:f', timeout: 1m}", size=2)).runs

    assert (list(runs["run_status"].values), calls(tmp_path)) == (["ok", "ok"], 3)


@pytest.mark.parametrize("victim", ["os.getpid()", "os.getppid()"])
def test_a_kill_from_outside_is_retried_and_repeats_no_other_run(tmp_path, victim):
    once = "x > 0.9 and not os.path.exists('killed')"
    body = f"if {once}: open('killed', 'w'); os.kill({victim}, 9); time.sleep(60)"

    runs = finish(tmp_path, study(), model_py=model(body)).runs

    assert (set(runs["run_status"].values), calls(tmp_path)) == ({"ok"}, 11)


def test_a_run_that_is_always_killed_fails_after_its_retries(tmp_path):
    text = study("{python: 'model.py:f', retries: 2}")

    runs = finish(tmp_path, text, model_py=model("if x > 0.9: os.kill(os.getpid(), 9)")).runs

    [message] = [text for text in runs["run_message"].values if text]
    assert "SIGKILL" in message
    assert calls(tmp_path) == 9 + 3


def test_a_study_whose_first_runs_all_fail_stops_and_can_be_mended(tmp_path):
    script = f"""
        echo call >> '{tmp_path}/calls'
        test -e '{tmp_path}/licence' || {{ echo 'no licence server' >&2; exit 3; }}
        echo y = 1
    """
    text = study("{command: sh solver.sh, files: [solver.sh]}", "{y: {pattern: '= (.+)'}}", 40)

    with pytest.raises(UqflowError, match=r"(?s)all failed.*no licence server"):
        finish(tmp_path, text, solver_sh=script)
    assert calls(tmp_path) < 20

    (tmp_path / "licence").touch()
    assert set(update(tmp_path / "study.yaml").runs["run_status"].values) == {"ok"}


def test_replicates_have_distinct_seeds_whatever_the_number_of_workers(tmp_path):
    text = study("{python: 'model.py:f', stochastic: true}", design="{size: 1, replicates: 50}")
    noisy = model(arguments="x, seed", result="{'y': np.random.rand()}")

    one, four = (
        update(write_study(tmp_path / str(workers), text, model_py=noisy), workers).runs
        for workers in (1, 4)
    )

    assert len(set(one["x"].values)) == 1
    assert len(set(one["run_seed"].values)) == len(set(one["y"].values)) == 50
    assert one[["run_seed", "y"]].equals(four[["run_seed", "y"]])


def test_a_generator_made_at_import_differs_from_run_to_run(tmp_path):
    source = "import numpy, time\nrng = numpy.random.default_rng()\n"
    source += "def f(x):\n    time.sleep(0.3)\n    return {'y': rng.random()}\n"

    assert len(set(finish(tmp_path, study(size=4), model_py=source).runs["y"].values)) == 4


@pytest.mark.slow
def test_the_budget_holds_across_stages(tmp_path):
    text = """
        inputs: {x: {uniform: [0, 1]}, z: {uniform: [0, 1]}}
        simulator: {python: 'model.py:f'}
        outputs: {y: {}}
        design: {size: 10}
        validation: {size: 10}
        refine: {}
        uncertainty: false
        sensitivity: false
        budget: 23
    """
    rough = model(arguments="x, z", result="{'y': np.sin(40 * x * z)}")

    results = finish(tmp_path, text, model_py=rough)
    update(tmp_path / "study.yaml")

    assert calls(tmp_path) == 23
    assert "The budget of 23 runs is spent." in summary(results, "runs").findings


class TestAChangedSimulator:
    @pytest.mark.slow
    def test_cheap_runs_are_made_again_and_the_old_ones_kept(self, tmp_path):
        finish(tmp_path, study(), model_py=model())
        path = write_study(tmp_path, study(), model_py=model(result="{'y': 3 * x}"))

        assert "has changed (the function)" in settle_change(load_study(path))
        tripled = update(path).runs.load()
        doubled = finish(tmp_path, study(), model_py=model()).runs

        np.testing.assert_array_equal(tripled["y"], 3 * tripled["x"])
        np.testing.assert_array_equal(doubled["y"], 2 * doubled["x"])
        assert calls(tmp_path) == 20

    @pytest.mark.parametrize(("choice", "total"), [("reuse", 10), ("rerun", 20)])
    def test_costly_runs_wait_for_the_users_choice(self, tmp_path, monkeypatch, choice, total):
        monkeypatch.setattr(changes, "COSTLY_SECONDS", 0)
        finish(tmp_path, study(), model_py=model())
        path = write_study(tmp_path, study(), model_py=model(result="{'y': x + x}"))

        with pytest.raises(InputError, match="--changed reuse"):
            update(path)
        settle_change(load_study(path), choice)
        update(path)

        assert calls(tmp_path) == total

    @pytest.mark.parametrize(("last", "slope"), [("x * 3", 3), ("2 * x", 2)])
    def test_reuse_never_takes_the_runs_of_a_version_that_differs(self, tmp_path, last, slope):
        for formula in ("2 * x", "3 * x"):
            finish(tmp_path, study(size=2), model_py=model(result=formula))
        path = write_study(tmp_path, study(size=2), model_py=model(result=last))

        for _ in range(2):
            settle_change(load_study(path), "reuse")
            runs = update(path).runs
            np.testing.assert_array_equal(runs["y"], slope * runs["x"])
        assert calls(tmp_path) == 4

    def test_rerun_takes_back_a_mistaken_reuse(self, tmp_path):
        finish(tmp_path, study(size=2), model_py=model())
        path = write_study(tmp_path, study(size=2), model_py=model(result="3 * x"))
        settle_change(load_study(path), "reuse")

        settle_change(load_study(path), "rerun")

        runs = update(path).runs
        np.testing.assert_array_equal(runs["y"], 3 * runs["x"])

    def test_an_edit_during_the_study_stops_it_before_results_are_mixed(self, tmp_path):
        simulator = "{command: 'sh in.sh {{ x }}', files: [in.sh]}"
        script = f"echo y = $1; echo 'echo y = 7' > '{tmp_path}/in.sh'"
        path = write_study(tmp_path, study(simulator, "{y: {pattern: '= (.+)'}}"), in_sh=script)

        with pytest.raises(UqflowError, match="changed while the study was running"):
            update(path, workers=1)

        assert read_tally(load_study(path).folder) == Tally(done=1, pending=9)


def test_a_mended_or_added_output_is_read_from_the_kept_files(tmp_path):
    simulator = "{command: 'sh solver.sh {{ x }}', files: [solver.sh]}"
    script = f"echo call >> '{tmp_path}/calls'; echo \"y = $1\"; echo z = 4"
    with pytest.raises(UqflowError, match="all failed"):
        finish(tmp_path, study(simulator, "{y: {pattern: 'why = (.+)'}}", 5), solver_sh=script)

    outputs = "{y: {pattern: 'y = (.+)'}, z: {pattern: 'z = (.+)'}}"
    runs = finish(tmp_path, study(simulator, outputs, 5)).runs

    assert calls(tmp_path) == 5
    np.testing.assert_array_equal(runs["y"], runs["x"])
    assert set(runs["z"].values) == {4}


def test_a_misspelt_output_of_a_function_costs_no_run(tmp_path):
    with pytest.raises(UqflowError, match="Did you mean 'y'"):
        finish(tmp_path, study(outputs="{yy: {}}"), model_py=model())

    assert set(finish(tmp_path, study()).runs["run_status"].values) == {"ok"}
    assert calls(tmp_path) == 10


@pytest.mark.parametrize(
    ("simulator", "right", "wrong"),
    [
        ("{python: 'model.py:f'}", "{y: {}}", "{y: {}, typo: {}}"),
        (
            "{command: 'sh solver.sh {{ x }}'}",
            "{y: {pattern: 'y=(.+)'}}",
            "{y: {pattern: 'z=(.)'}}",
        ),
    ],
)
def test_a_mistake_in_the_outputs_repeats_no_finished_run(tmp_path, simulator, right, wrong):
    script = f"echo call >> '{tmp_path}/calls'; echo y=$1"
    finish(tmp_path, study(simulator, right, 3), model_py=model(), solver_sh=script)

    for _ in range(2):
        with pytest.raises(InputError, match="outputs: none of the 3 finished runs"):
            finish(tmp_path, study(simulator, wrong, 3))

    assert set(finish(tmp_path, study(simulator, right, 3)).runs["run_status"].values) == {"ok"}
    assert calls(tmp_path) == 3


def test_a_run_that_outlived_its_driver_is_read_as_the_outputs_now_stand(tmp_path):
    script = f"""
        echo call >> '{tmp_path}/calls'
        until test -e '{tmp_path}/go'; do sleep 0.05; done; echo old=1 new=2
    """
    text = study("{command: 'sh solver.sh {{ x }}'}", "{y: {pattern: 'old=(.)'}}", 1)
    first = load_study(write_study(tmp_path, text, solver_sh=script))
    settle_change(first)
    points = propose(first, "design", [])

    def die(progress):
        if progress.tally.running and until((tmp_path / "calls").exists):
            raise RuntimeError

    with ThreadPool() as pool:
        with pytest.raises(RuntimeError):
            simulate(first, points, lambda: nullcontext(pool), watch=die)
        second = load_study(write_study(tmp_path, text.replace("old=", "new=")))
        runs = simulate(second, points, ThreadPool, watch=lambda _: (tmp_path / "go").touch())

    assert (runs["y"].item(), calls(tmp_path)) == (2, 1)


def test_a_failed_run_is_made_again_only_on_request(tmp_path):
    fails = "if len(open('calls').readlines()) == 1: raise ValueError"
    path = write_study(tmp_path, study(size=3), model_py=model(fails))
    update(path, workers=1)

    assert (make_trial(load_study(path)).status, calls(tmp_path)) == ("failed", 3)
    again = load_study(path)
    again.retry = set(again.ledger.records)
    assert (set(make_runs(again)["run_status"].values), calls(tmp_path)) == ({"ok"}, 4)


def test_a_simulator_that_is_declared_random_later_gets_seeds(tmp_path):
    finish(tmp_path, study(size=4), model_py=model(arguments="x, seed=0", result="seed"))

    runs = finish(tmp_path, study("{python: 'model.py:f', stochastic: true}", size=4)).runs

    assert len(set(runs["y"].values)) == 4


def test_an_added_output_of_a_function_needs_no_call(tmp_path):
    finish(tmp_path, study(), model_py=model(result="{'y': x, 'v': [x, -x]}"))

    runs = finish(tmp_path, study(outputs="{y: {}, v: {coords: {t: [1, 2]}}}")).runs

    assert calls(tmp_path) == 10
    np.testing.assert_array_equal(runs["v"].sel(t=2), -runs["x"])


@pytest.mark.slow
def test_many_runs_that_end_at_once_all_read_back_whole(tmp_path):
    gate = "while len(open('calls').readlines()) < 64: time.sleep(0.2)"
    source = model(gate, result="{'y': x + np.arange(5000)}")
    text = study(outputs="{y: {coords: {t: {start: 0, stop: 4999}}}}", size=64)

    runs = update(write_study(tmp_path, text, model_py=source), workers=64).runs

    np.testing.assert_array_equal(runs["y"], runs["x"].values[:, None] + np.arange(5000))
    assert calls(tmp_path) == 64
