"""`uqcore.Study`, `uqcore.run` and `Results`, from a script and from a real notebook kernel."""

import functools
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from studies import finish

import uqcore
from uqcore.errors import InputError, UqflowError
from uqcore.simulators.python.objects import Reachable
from uqcore.stages.summary import Table
from uqcore.study.running import ChangeNotice, is_up_to_date

UNIT = {"x": {"uniform": [0, 1]}}
RUNS_ONLY = {"only": ["design"], "design": {"size": 4}}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def beam(tmp_path_factory):
    folder = tmp_path_factory.mktemp("beam")
    (folder / "seen.csv").write_text("stress\n700\n")
    study = uqcore.Study(
        inputs={"load": stats.norm(1000, 50), "width": stats.uniform(1, 1)},
        simulator=lambda load, width: {"stress": load / width, "sag": [load, 2 * load]},
        outputs={"stress": {}, "sag": {"coords": {"at": np.arange(2)}}},
        observations={"file": folder / "seen.csv", "sd": {"stress": 20}},
        calibration={"discrepancy": "none", "ess": 100, "particles": 200},
        emulator={"pool": "quick"},
        only=["uncertainty", "calibration"],
        uncertainty={"outputs": ["stress"]},
        store=folder / "beam.uq",
    )
    return uqcore.run(study, report=False)


@pytest.mark.slow
def test_only_runs_what_it_lists_and_cross_validates(beam):
    stages = {group.partition("/")[0] for group in beam}

    assert stages == {"runs", "design", "validation", "emulator", "uncertainty", "calibration"}
    assert set(beam.runs["run_stage"].values) == {"design"}
    assert beam["validation"].attrs["method"] == "cross-validation"
    with pytest.raises(InputError, match=r"only: .*Did you mean 'uncertainty'"):
        uqcore.Study(inputs=UNIT, simulator=lambda x: x, outputs=["y"], only=["uncertanity"])


def test_predictions_match_columns_by_name(beam):
    frame = pd.DataFrame({"note": ["a"], "width": [1.25], "load": [1050.0]})

    assert beam.predict(frame)["stress_mean"][0] == pytest.approx(840, rel=0.01)
    emulator = pickle.loads(pickle.dumps(beam.emulators["stress"]))
    assert emulator.predict(frame).mean[0] == pytest.approx(840, rel=0.01)
    with pytest.raises(InputError, match="no column 'width'"):
        beam.predict({"load": 1000})


def test_every_group_is_a_table_and_is_in_the_netcdf_file(beam, tmp_path):
    beam.to_netcdf("all.nc")

    with xr.open_datatree(tmp_path / "all.nc") as saved:
        for group, dataset in beam.items():
            assert set(dataset.data_vars) <= set(beam.table(group))
            for name, variable in dataset.data_vars.items():
                np.testing.assert_array_equal(saved[group][name], variable)
    runs = beam.table("runs")
    assert len(runs) == 2 * beam.runs.sizes["run"]
    np.testing.assert_allclose(runs["stress"], runs["load"] / runs["width"])
    draws = beam.to_arviz().posterior
    assert (draws["load"] / draws["width"]).mean(("chain", "draw")) == pytest.approx(700, abs=25)


def test_figures_and_a_section_of_ones_own(beam):
    own = uqcore.Summary(["The <margin> is 12%."], tables=[Table("Loads", ["kN"], [[1.5]])])

    assert all(figure.axes for figure in beam.figures("uncertainty"))
    page = beam.add_to_report("Margins", own).read_text()

    assert "Margins" in page and "The &lt;margin&gt; is 12%." in page
    assert is_up_to_date(beam.study.again())


def test_a_changed_value_is_a_changed_simulator_and_earlier_results_stay(tmp_path):
    slopes = {"y": np.array([2.0])}
    study = uqcore.Study(
        inputs=UNIT, simulator=lambda x: slopes["y"][0] * x, outputs=["y"], **RUNS_ONLY
    )
    first = uqcore.run(study, report=False)
    assert uqcore.run(study, report=False).runs.identical(first.runs)

    slopes["y"][0] = 3
    with pytest.warns(ChangeNotice):
        second = uqcore.run(study, report=False)

    np.testing.assert_allclose(first.runs["y"], 2 * first.runs["x"])
    np.testing.assert_allclose(second.runs["y"], 3 * second.runs["x"])
    stored = {path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    stored.remove(Path(__file__).read_bytes())  # the audit trail's copy of this module
    assert not any(b"cloudpickle" in content for content in stored)


CELLS = """
import functools, dataclasses, numpy as np, pandas as pd
from scipy import stats
table = pd.DataFrame({"k": [1.0, 2.0], "name": ["a", "b"]})
kinds, law, unused = {"thin", "thick", "other"}, stats.norm(0, 4), 5
@functools.cache
def helper(x, power=6): return x**power
@dataclasses.dataclass
class Model:
    gain: float = 7
    def __call__(self, x): return self.gain * x + 8
model = Model(9)
def simulate(x):
    return [helper(x) + model(x) + table["k"].sum() + law.cdf(x) for _ in kinds]
"""


def identity(cells):
    space = {"__name__": "__main__"}
    exec(cells, space)
    return Reachable(space["simulate"]).digest


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        *((old, new, False) for old, new in ["23", "45", "67", "89", "91", "+-"]),
        ("other", "others", False),
        ("5", "0", True),
        ("def simulate", "\n# a comment\ndef simulate", True),
    ],
)
def test_identity_covers_what_the_function_reaches_and_no_more(old, new, same):
    assert (identity(CELLS) == identity(CELLS.replace(old, new))) == same


def test_identity_is_the_same_in_another_process():
    script = f"{CELLS}\nfrom uqcore.simulators.python.objects import Reachable as R\n"
    script += "print(R(simulate).digest)"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert said.stdout.strip() == identity(CELLS), said.stderr


@dataclass
class Spring:
    stiffness: float

    def force(self, x, preload):
        return self.stiffness * x + preload


def test_a_method_of_a_local_class_runs_and_a_lock_is_refused():
    force, lock = functools.partial(Spring(4).force, preload=1), threading.Lock()

    study = uqcore.Study(inputs=UNIT, simulator=force, outputs=["y"], **RUNS_ONLY)
    runs = uqcore.run(study, report=False).runs

    np.testing.assert_allclose(runs["y"], 4 * runs["x"] + 1)
    with pytest.raises(InputError, match=r"simulator.python: .*cannot be sent"):
        uqcore.Study(inputs=UNIT, simulator=lambda x: lock and x, outputs=["y"])


def test_one_stage_fails_while_the_others_finish(tmp_path):
    def loss(y):
        raise ZeroDivisionError("no price")

    study = uqcore.Study(
        inputs=UNIT,
        simulator=lambda x: 2 * x,
        outputs=["y"],
        sensitivity={"loss": loss},
        store="both.uq",
    )
    with pytest.raises(UqflowError, match=r"(?s)sensitivity could not finish.*no price"):
        uqcore.run(study)

    assert uqcore.open_study("both.uq")["uncertainty/y"]["mean"] == pytest.approx(1, abs=0.01)
    assert "Sensitivity could not finish" in (tmp_path / "both.uq/report.html").read_text()


def test_the_runs_of_a_stage_that_is_now_off_are_used_and_count(tmp_path):
    text = """
        inputs: {x: {uniform: [0, 1]}}
        simulator: {python: "model.py:f"}
        outputs: {y: {}}
        budget: 15
        design: {size: %d}
        only: %s
    """
    finish(tmp_path, text % (4, "[validation, design]"), model_py="def f(x): return x")

    runs = finish(tmp_path, text % (30, "[design]")).runs

    assert runs["run_stage"].values.tolist() == 5 * ["design"] + 10 * ["validation"]


@pytest.mark.slow
def test_a_notebook_shows_one_bar_and_then_the_findings_and_figures(tmp_path):
    cells = [
        "import uqcore\nslope = 2\ndef simulate(x): return slope * x",
        "study = uqcore.Study(inputs={'x': {'uniform': [0, 1]}}, simulator=simulate, outputs=['y'])"
        "\nuqcore.run(study)",
        "slope = 4",
        "from uqflow.flows import run_study\nresults = run_study(study)",
        "round(float(results['uncertainty/y']['mean']), 2)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])

    nbclient.execute(notebook, cwd=tmp_path, timeout=600)

    bar, shown = notebook.cells[1].outputs
    assert bar.output_type == "display_data"
    assert "mean" in shown.data["text/html"] and "<img" in shown.data["text/html"]
    assert notebook.cells[4].outputs[0].data["text/plain"] == "2.0"
