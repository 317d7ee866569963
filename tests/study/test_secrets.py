"""No password or token in a study file reaches a report, a saved file or the Prefect UI."""

import json
import warnings
import zipfile
from importlib.util import find_spec
from urllib.parse import unquote

import pytest
import xarray as xr
from prefect.client.schemas.filters import FlowRunFilter
from studies import finish, report, write_study

import uqcore
from uqcore import load_study
from uqcore.report.sections import Section
from uqcore.study.exchange.disclosure import redactor, shown_settings
from uqcore.study.steps.computing import keep
from uqcore.study.steps.planning import planned_points
from uqcore.study.steps.simulating import finished_runs

HEAD = "inputs: {x: {uniform: [0, 1]}}\n"
# Every secret holds "zq9", and the solver repeats all that it is given when it fails.
STUDY = f"""{HEAD}
simulator:
  command: >-
    KEY=zq9prefix sh solve.sh {{{{ x }}}} --token=zq9option zq9positional $OUTSIDE
    | sh -c 'grep -v zq9inner' | grep -v zq9piped
  environment: {{LICENCE: 27000@zq9environment}}
outputs: {{y: {{from: stdout}}}}
design: {{size: 8}}
validation: false
emulator: {{pool: single}}
uncertainty: false
sensitivity: false
"""
SOLVER = """
case $1 in 0.[0-6]*) echo "$1"; exit;; esac
echo 0; echo "DIVERGED refused: $* $KEY $LICENCE $SITE zq9inner zq9piped" >&2
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setenv("OUTSIDE", "zq9variable")
    monkeypatch.setattr(Section, "pictures", [])  # which take most of a report's time


def content(path):
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as book:
            return b"".join(map(book.read, book.namelist())).decode()
    if path.suffix == ".nc":
        with xr.open_datatree(path) as tree:
            return str([node.to_dataset().to_dict() for node in tree.subtree])
    return unquote(path.read_bytes().decode(errors="replace"))


@pytest.mark.parametrize("stored_whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_no_file_holds_a_secret_that_the_solver_repeated(stored_whole, tmp_path):
    results = finish(tmp_path, STUDY, solve_sh=SOLVER)
    if stored_whole:  # as earlier releases stored the messages
        whole = finished_runs(results.study, planned_points(results.study))
        runs = results.runs.assign(run_message=whole["run_message"])
        keep(results.study, "runs", xr.DataTree(runs))
        results = uqcore.open_study(tmp_path)
    files = [tmp_path / f"saved.{kind}" for kind in ("html", "nc", "xlsx")]
    model = [tmp_path / "saved.onnx"] if find_spec("onnxruntime") else []

    with warnings.catch_warnings(action="ignore"):  # of the study's doubts
        for file in files + model:
            results.save(file)
    results.to_netcdf(tmp_path / "all.nc")
    report(results)

    for file in (*files, tmp_path / "all.nc", results.folder.report):
        assert "DIVERGED refused" in content(file), file
        assert "zq9" not in content(file), file
    assert not any("zq9" in content(file) for file in model)
    assert ("zq9" in "".join(results.runs["run_message"].values)) == stored_whole
    assert any("zq9variable" in r.outcome.message for r in results.study.ledger.records.values())


def study_of(folder, simulator):
    outputs = {"y": {} if "umbridge" in simulator or "dakota" in simulator else {"from": "stdout"}}
    text = f"{HEAD}simulator: {json.dumps(simulator)}\noutputs: {json.dumps(outputs)}"
    return uqcore.load_study(write_study(folder, text, **{"solve.awk": ""}))


LONG = "zq9" + "Ab3/Cd4+Ef5-" * 30
SERVED = {
    "url": "http://zq9user:zq9p%40ssword@127.0.0.1:9/beam?key=zq9query#zq9fragment",
    "config": {"auth": {"zq9key": ["Bearer zq9config"]}},
}


@pytest.mark.parametrize(
    ("simulator", "shown", "said"),
    [
        ({"command": ["awk", "-v", "k=zq9list", "{{ x }}"]}, "awk [hidden]", "bad k=zq9list"),
        ({"command": ["sh", "-c", "A=zq9inner awk {{ x }}"]}, "sh [hidden]", "'zq9inner'"),
        ({"command": "echo zq9password | awk {{ x }}"}, "echo, awk [hidden]", "<zq9password>"),
        ({"command": "awk <<E\nzq9here {{ x }}\nE"}, "awk [hidden]", "zq9here."),
        ({"command": "awk {{ x }} \\\n zq9next # zq9note"}, "awk [hidden]", "zq9next zq9note"),
        ({"command": "awk {{ 'zq9jinja' }} {{ x }}"}, "awk [hidden]", "zq9jinja"),
        ({"command": "awk -pzq9joined --key='zq9@a:b;c'"}, "awk [hidden]", "zq9joined zq9@a:b;c"),
        ({"command": f"awk --key {LONG}"}, "awk [hidden]", f"cut short: {LONG[:40]}"),
        (
            {"command": "awk", "dakota": {"analysis_components": ["zq9component"]}},
            "analysis_components",
            "zq9component",
        ),
        (
            {"umbridge": SERVED},
            "http://127.0.0.1:9/beam",
            f"{SERVED['url']} zq9p@ssword /Info?key=zq9query {{'a': 'zq9config'}}",
        ),
    ],
    ids=range(10),
)
def test_a_secret_is_hidden_wherever_it_is_written(simulator, shown, said, tmp_path):
    study = study_of(tmp_path, simulator)

    assert shown in shown_settings(study)
    assert "zq9" not in shown_settings(study)
    assert "zq9" not in redactor(study)(said)


def test_a_message_keeps_its_programs_files_options_and_sentences(tmp_path):
    command = "mysolver --verbose solve.awk swordfish || echo 'The licence server refused' >&2"
    redacted = redactor(study_of(tmp_path, {"command": command}))
    message = "mysolver: --verbose is unknown in solve.awk\nThe licence server refused"

    assert redacted(f"{message} swordfish") == f"{message} [hidden]"


@pytest.mark.slow
@pytest.mark.parametrize("given", [str, uqcore.load_study])
def test_prefect_holds_no_secret(given, tmp_path, api):
    from uqflow.flows import run_study

    text = STUDY + "cluster: {setup: [export SITE=zq9setup]}"

    state = run_study(given(write_study(tmp_path, text, solve_sh=SOLVER)), return_state=True)

    run = state.state_details.flow_run_id
    artifacts = api.read_artifacts(flow_run_filter=FlowRunFilter(id={"any_": [run]}))
    assert state.is_completed()
    assert sum("DIVERGED refused" in str(each) for each in artifacts) >= 3
    assert "zq9" not in str(artifacts) + content(tmp_path / "study.uq" / "report.html")
    assert "zq9" not in str(api.read_flow_run(run))


def test_a_secret_is_hidden_as_a_solver_may_spell_it(tmp_path):
    text = r"""
        inputs: {x: {uniform: [0, 1]}}
        simulator:
          command: "true {{ x }} --key 'ab cd ef12'"
          environment: {A: 'p@ss/w0rd+Z9', B: 'abc\def99', C: blue fish runs fast}
        outputs: {y: {from: stdout}}
    """
    redacted = redactor(load_study(write_study(tmp_path, text)))

    for said in ("p%40ss%2Fw0rd%2BZ9", r"abc\\def99", "blue fish runs fast", "ab cd ef12"):
        assert redacted(f"denied for {said} at step 3") == "denied for [hidden] at step 3"
