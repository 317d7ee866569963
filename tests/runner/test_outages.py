"""An outage is waited out and held against no input. Inputs that fail still do."""

import pytest
from studies import finish, report, summary, update, write_study

import uqcore
from uqcore import load_study
from uqcore.errors import UqflowError
from uqcore.runner.driver import outages
from uqcore.simulators.failures import commonest, gist, lacks_licence
from uqcore.store.overview import Tally, read_tally
from uqcore.store.runs import checks
from uqflow.terminal import doubts

STUDY = """
inputs: {{x: {{uniform: [0, 1]}}}}
simulator: {{command: 'sh solver.sh {{{{ x }}}} {folder}', outage: {outage}}}
outputs: {{y: {{pattern: 'y=(.+)'}}}}
design: {{size: {size}}}
budget: {size}
only: [design]
"""
AWAY = """
echo $1 >>$2/calls
call=$(wc -l <$2/calls)
if [ $call -ge {first} ] && [ $call -le {last} ] && [ ! -e $2/back ]; then
  echo "{message} (call $call)" >&2; exit 1
fi
echo y=$1
"""


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(outages, "FIRST_PAUSE", 0.01)


def study(folder, solver, size=12, outage=60):
    text = STUDY.format(folder=folder, size=size, outage=outage)
    return write_study(folder, text, solver_sh=solver)


def calls(folder):
    return (folder / "calls").read_text().split()


@pytest.mark.parametrize(
    ("first", "last", "message", "workers"),
    [
        (4, 11, "disk server not mounted", 1),
        (4, 13, "disk server not mounted", 3),
        (11, 13, "disk server not mounted", 1),
        (12, 12, "Licence checkout failed", 1),
    ],
)
@pytest.mark.slow
def test_an_outage_is_waited_out(tmp_path, capsys, first, last, message, workers):
    path = study(tmp_path, AWAY.format(first=first, last=last, message=message))

    results = update(path, workers)

    assert results.runs["y"].values.tolist() == results.runs["x"].values.tolist()
    assert read_tally(results.folder) == Tally(done=12)
    assert message in capsys.readouterr().err
    # Each run has worked once, and so has one check run.
    assert len(calls(tmp_path)) == 12 + (last - first + 1) + 1
    assert "check run" in summary(results, "runs").findings[-1]


@pytest.mark.slow
def test_runs_take_turns_for_one_seat_of_a_licence(tmp_path):
    solver = """
        mkdir $2/seat || { echo "License error: all seats are in use" >&2; exit 1; }
        echo $1 >>$2/calls; sleep 0.3; rmdir $2/seat; echo y=$1
    """

    results = update(study(tmp_path, solver, size=6), workers=3)

    assert read_tally(results.folder) == Tally(done=6)
    assert len(calls(tmp_path)) == 6 + checks.count(results.folder) <= 8


@pytest.mark.slow
def test_a_long_outage_stops_the_study_and_a_plain_start_goes_on(tmp_path):
    path = study(tmp_path, AWAY.format(first=4, last=999, message="no route"), outage=0.3)

    with pytest.raises(UqflowError, match=r"out of service for 0\.3 s.*no route"):
        update(path, workers=1)
    assert read_tally(load_study(path).folder) == Tally(done=3, pending=9)

    (tmp_path / "back").touch()
    before = len(calls(tmp_path))
    assert set(update(path).runs["run_status"].values) == {"ok"}
    assert len(calls(tmp_path)) == before + 9


@pytest.mark.slow
def test_a_search_learns_nothing_from_an_outage(tmp_path):
    text = """
        inputs: {x: {uniform: [0, 1]}}
        simulator: {python: 'model.py:f'}
        outputs: {y: {}}
        design: {size: 5}
        optimise: {minimise: y, budget: 4, batch: 1}
        only: [optimise]
    """
    model = """
        import math
        def f(x):
            print(file=open('calls', 'a'))
            if len(open('calls').read()) in AWAY:
                raise OSError('cannot reach the license server')
            return math.sin(9 * x) + x
    """

    plain, hit = (
        update(write_study(tmp_path / name, text, model_py=model.replace("AWAY", away)), 1).runs
        for name, away in [("plain", "()"), ("hit", "(7, 8, 9)")]
    )

    assert len((tmp_path / "hit/calls").read_text()) == plain.sizes["run"] + 4
    assert hit[["x", "y"]].equals(plain[["x", "y"]])


def test_inputs_that_fail_stay_failed_and_put_the_study_in_doubt(tmp_path):
    solver = """
        echo $1 >>$2/calls
        case $1 in 0.[3-9]*) echo "ERROR: <mesh> folds at $1" >&2; exit 2;; esac; echo y=$1
    """

    results = update(study(tmp_path, solver, size=20), workers=1)

    assert read_tally(results.folder) == Tally(done=6, failed=14)
    assert len(calls(tmp_path)) == 20 + checks.count(results.folder) <= 21
    [doubt] = doubts(results.folder, grave=True)
    assert "14 of the 20 runs failed" in doubt
    assert "(14 runs): the solver exited with status 2: ERROR: <mesh> folds" in doubt
    assert "&lt;mesh&gt; folds" in report(results).partition("</header>")[0]


def test_a_few_failures_raise_no_doubt_and_need_no_check(tmp_path):
    results = update(study(tmp_path, "case $1 in 0.9*) exit 2;; esac; echo y=$1", size=20))

    assert (doubts(results.folder), checks.count(results.folder)) == ([], 0)


def test_a_message_comes_down_to_the_solvers_telling_line():
    banner = "status 1\n[stdout]\nAcademic license - not for commercial use\n"
    banner += "*ERROR: pivot 3e-9\nwall time 2 s"
    denied = "status 1\n[stdout]\nstart\n[stderr]\nFlexNet Licensing error -15\nfatal, exiting"

    assert gist(banner) == "status 1: *ERROR: pivot 3e-9"
    assert (lacks_licence(banner), lacks_licence(denied)) == (False, True)
    assert commonest([denied, banner, banner.replace("3e-9", "0.5")]) == (gist(banner), 2)


@pytest.mark.parametrize(
    ("before", "after"), [("fine: 5", "fine: 50"), ("{y: {}}", "{y: {valid: [-9, 9]}}")]
)
def test_a_result_follows_every_setting_of_the_inputs_and_outputs(tmp_path, before, after):
    text = """
        inputs: {x: {uniform: [0, 1]}, mesh: {fidelity: {coarse: 1, fine: 5}}}
        simulator: {python: 'model.py:f'}
        outputs: {y: {}}
        design: {size: 4}
        only: [design]
    """
    first = finish(tmp_path, text, model_py="def f(x, mesh): return x")

    assert finish(tmp_path, text.replace(before, after)).computed == first.computed


def test_retried_runs_that_fail_again_are_made_only_once(tmp_path):
    solver = "echo $1 >>$2/calls; case $1 in 0.[147]*) echo diverged >&2; exit 1;; esac; echo y=$1"
    path = study(tmp_path, solver, size=20)
    runs = uqcore.run(path, workers=1, report=False).runs
    failed, before = runs["x"].values[runs["run_status"] != "ok"], len(calls(tmp_path))

    uqcore.run(path, workers=1, report=False, retry_failed=True)

    again = [float(x) for x in calls(tmp_path)[before:]]
    assert [again.count(x) for x in failed] == [1] * 6
