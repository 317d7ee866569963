"""The examples of the optional simulators: an FMU, and a model behind UM-Bridge."""

import shutil
from pathlib import Path

import psutil
import pytest
from extras import ready
from studies import update, write_study

import uqcore
from uqcore.errors import InputError, UqflowError

EXAMPLES = Path(__file__).parents[2] / "examples"
FEW = "only: [design]\ndesign: {size: 6}\n"


def copied(name, folder, *edits):
    shutil.copytree(
        EXAMPLES / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.uq")
    )
    return edited(folder, "seed: 1\n", FEW, *edits)


def edited(folder, *edits):
    text = (folder / "study.yaml").read_text()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        text = text.replace(old, new)
    return write_study(folder, text)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("  inflow:", "  inflw:", "is no variable of the FMU. Did you mean 'inflow'"),
        ("  inflow:", "  time:", "already used|not a settable parameter"),
        ("key: level", "key: height", "the FMU has no 'height'"),
        ("unit: m³/s", "unit: l/s", "the FMU takes it in m3/s"),
        ("fmu: tank.fmu", "fmu: build.sh", "build.sh is not an FMU"),
    ],
)
def test_a_study_that_does_not_fit_its_fmu_is_refused(tmp_path, old, new, said):
    with pytest.raises(InputError, match=said):
        uqcore.load_study(copied("tank", tmp_path, old, new))


@pytest.mark.slow
def test_fmi_3_gives_series_and_a_new_output_costs_no_run(tmp_path):
    study = copied("tank", tmp_path, "stop: 400, step: 20", "stop: 4020, step: 1000")
    with ready(tmp_path):
        runs = update(study)["runs"].load()
    steady = (runs["inflow"] / runs["orifice"]) ** 2 / (2 * 9.81)
    assert runs["highest"].values == pytest.approx(100 * steady.values, rel=1e-3)
    assert runs["level"][:, -1].values == pytest.approx(steady.values, rel=1e-3)
    again = update(edited(tmp_path, "reduce: max", "reduce: first"))["runs"]
    assert again["run_seconds"].equals(runs["run_seconds"])
    assert again["highest"].values == pytest.approx(20)
    version = uqcore.load_study(study).version
    (tmp_path / "tank.fmu/sources/tank.c").write_text("")
    assert uqcore.load_study(study).version != version


MOODY = """
import sys, time
from server import Cantilever, serve

class Moody(Cantilever):
    def __call__(self, parameters, config):
        load = parameters[0][0]
        time.sleep(600 * (load == 9))
        assert load != 8
        return super().__call__(parameters, config)

serve(Moody("forward"), int(sys.argv[1]))
"""


@pytest.mark.slow
def test_a_served_model_may_fail_or_hang(tmp_path):
    study = copied(
        "served_beam", tmp_path, "size: 6", "points: loads.csv", "1m", "5s\n  outage: 1s"
    )
    (tmp_path / "moody.py").write_text(MOODY)
    (tmp_path / "loads.csv").write_text("load,stiffness\n3,1000\n8,1000\n9,1000\n6,800\n")
    with ready(tmp_path, "moody.py") as server:
        assert {c.laddr.ip for c in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
        runs = update(study)["runs"].load()
    assert runs["run_status"].values.tolist() == ["ok", "failed", "timeout", "ok"]
    assert runs["deflection"].values[[0, 3], -1] == pytest.approx([8, 20])  # P L³ / 3 EI

    (tmp_path / "loads.csv").write_text("load,stiffness\n4,1000\n")
    with pytest.raises(UqflowError, match="cannot use 'forward'"):
        update(study)
    assert len(uqcore.load_study(study).ledger.records) == 4  # a server that is down fails no run
