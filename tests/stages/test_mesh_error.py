"""Levels with a `size`: results are for size 0, and their intervals have the mesh's error."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import report, summary

import uqcore
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.fidelity.convergence import Convergence
from uqcore.emulators.fidelity.fit import fit_levels
from uqcore.errors import InputError

UNIT, NORMAL = {"uniform": [0, 1]}, {"normal": {"mean": 0, "sd": 1}}
SIZES = {"coarse": 0.4, "medium": 0.2, "fine": 0.1}
MESHES = {name: {"cost": size**-2, "size": size} for name, size in SIZES.items()}
X, NEW = maximin_latin_hypercube(30, 2, rng=0), np.random.default_rng(0).random((200, 2))


def exact(a, b):
    """Its mean over the unit square is 1."""
    return np.sin(2 * np.pi * a) * b + 2 * b


def meshed(a, b, mesh):
    """Of first order, with a small term of the next. The mean error on `fine` is 0.153."""
    return exact(a, b) + (1 + a) * SIZES[mesh] * (1 + 0.2 * SIZES[mesh])


@pytest.fixture
def run(tmp_path):
    def study(simulator=meshed, inputs=None, outputs=("y",), **sections):
        inputs = {"a": UNIT, "b": UNIT, "mesh": {"fidelity": MESHES}} | (inputs or {})
        sections = {"store": tmp_path / "study.uq", "emulator": {"pool": "quick"}} | sections
        study = uqcore.Study(inputs=inputs, simulator=simulator, outputs=outputs, **sections)
        return uqcore.run(study, report=False)

    return study


def holds(node, name, truth):
    return bool(node[f"{name}_low"] <= truth <= node[f"{name}_high"])


@pytest.mark.parametrize("order", [0.7, 1, 2, 3.5])
@pytest.mark.parametrize("sizes", [(4, 2, 1), (5, 1.5, 1), (8, 4, 2, 1)])
def test_a_power_law_gives_its_order_and_its_limit(order, sizes):
    found = Convergence.of(3 + np.outer(np.power(sizes, order), [0.01, 0.02, -0.01]), sizes)

    assert np.median(found.orders) == pytest.approx(order, abs=0.02)
    assert np.median(found.reaches) == pytest.approx(1 / (sizes[-2] ** order - 1), rel=0.03)
    assert found.converges and found.is_observed


def test_two_levels_allow_for_first_and_second_order_and_three_narrow_that():
    values = 3 + np.outer([16, 4, 1], [0.01, 0.02, 0.03])

    two, three = Convergence.of(values[1:], (2, 1)), Convergence.of(values, (4, 2, 1))

    low, high = np.quantile(two.reaches, [0.025, 0.975])
    assert low < 1 / 3 < 1 < high and not two.is_observed
    assert three.reaches.std() < two.reaches.std() / 2


def test_a_last_step_that_is_small_by_chance_does_not_vouch_for_the_mesh():
    """Errors of h² and -0.42 h³ nearly cancel in the last step, and leave 0.58."""
    h = np.array([4.0, 2, 1])

    found = Convergence.of(9 + np.outer(h**2 - 0.42 * h**3, [1, 1.01, 0.99]), h)

    assert found.uneven > 0.58 / 2


def test_runs_that_only_the_finest_mesh_has_do_not_spoil_the_step():
    """The coarser emulators are poor there, and their error is no part of the mesh's."""
    levels = [(X[:n], meshed(*X[:n].T, mesh)) for n, mesh in zip((6, 6, 30), SIZES, strict=True)]

    p = fit_levels(levels, rng=0, pool="quick", sizes=list(SIZES.values())).predict(NEW)

    low, high = p.interval()
    assert np.mean((low < exact(*NEW.T)) & (exact(*NEW.T) < high)) > 0.9
    assert np.sqrt(np.mean((p.mean - exact(*NEW.T)) ** 2)) < 0.153 / 3


def table_of(tmp_path, simulator):
    rows = [(*x, mesh) for n, mesh in zip((30, 12, 6), SIZES, strict=True) for x in X[:n]]
    table = pd.DataFrame(rows, columns=["a", "b", "mesh"])
    table["y"] = [simulator(*row) for row in rows]
    table["s_1"], table["s_2"] = table["a"], table["y"]
    table.to_csv(tmp_path / "runs.csv", index=False)
    return {"table": tmp_path / "runs.csv"}


def test_a_singular_cell_is_a_doubt_on_the_results_and_is_not_extrapolated(run, tmp_path):
    def corner(a, b, mesh):
        return (1 + a + b) * SIZES[mesh] ** -0.3

    outputs = {"s": {"coords": {"t": [1, 2]}, "columns": "s_{t}"}}

    results = run(table_of(tmp_path, corner), None, outputs, only=["emulator"], validation=False)

    assert "does not converge for s" in results["emulator"].attrs["doubts"][0]
    assert results["fidelity/s"].attrs["cell"] == 1 and results["fidelity/s"]["order_high"] < 0
    p, finest = results.emulators["s"].predict(NEW), corner(*NEW.T, "fine")
    assert p.mean[:, 1] == pytest.approx(finest, rel=0.02)
    assert (p.interval()[1][:, 1] > 2 * finest).all()


@pytest.mark.slow
def test_a_mean_is_for_size_0_where_the_finest_mesh_would_miss(run):
    results = run(only=["uncertainty"])

    found, mesh = results["uncertainty/y"], results["fidelity/y"]
    assert holds(found, "mean", 1) and not holds(found, "mean", 1.153)
    assert holds(mesh, "mesh_error", 0.153) and holds(mesh, "order", 1)
    assert not results["uncertainty"].attrs["doubts"]  # validation is of what runs give
    assert "A finer mesh would narrow" in summary(results, "fidelity").findings[1]
    assert "Convergence with the mesh" in report(results)


@pytest.mark.slow
def test_a_probability_is_for_size_0_and_the_mesh_does_not_keep_the_search_going(run):
    def sag(a, b, mesh):
        return (10 + a + b / 2) * (1 - 3 * SIZES[mesh] ** 2)

    asked = {"only": ["reliability"], "reliability": {"failure": {"y": {"above": 13.3}}}}

    results = run(sag, {"a": NORMAL, "b": NORMAL}, **asked)

    found, inputs = results["reliability"], stats.norm(10, 1.25**0.5)
    assert holds(found, "probability", inputs.sf(13.3))
    assert not holds(found, "probability", inputs.sf(13.3 / 0.97))
    assert not found.attrs["doubts"] and (results.runs["mesh"] == "fine").sum() < 30


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{}, {"subject_to": {"g": {"above": 0.6}}}], ids=str)
def test_an_optimum_is_for_size_0_and_is_no_run_s_value(run, limits):
    def bowl(a, b, mesh):
        error = 10 * SIZES[mesh] ** 2
        return {"y": (a - 0.5) ** 2 + (b - 0.5) ** 2 - error, "g": a + error}

    results = run(bowl, None, ["y", "g"], only=["optimise"], optimise={"minimise": "y"} | limits)

    found = results["optimise"]
    a, b = found["location"].values
    assert holds(found, "value", (a - 0.5) ** 2 + (b - 0.5) ** 2)
    assert found["value"] > -0.05  # on fine it is -0.1
    assert 0.6 <= a < 0.72 if limits else abs(a - 0.5) < 0.05
    assert not found.attrs["doubts"]


@pytest.mark.slow
def test_a_front_is_for_size_0(run):
    def aims(a, b, mesh):
        return {"y": a + b, "g": (1 - a) ** 2 + b - 10 * SIZES[mesh] ** 2}

    asked = {"minimise": ["y", "g"], "budget": 16}

    front = run(aims, None, ["y", "g"], only=["optimise"], optimise=asked)["optimise/front"]

    truth = (1 - front["a"]) ** 2 + front["b"]
    assert ((front["g_low"] < truth) & (truth < front["g_high"])).all()
    assert abs(front["g"] - truth).max() < 0.05


@pytest.mark.slow
def test_a_parameter_is_for_size_0_and_no_more_runs_are_advised_against_the_mesh(run, tmp_path):
    """On fine, the readings would give 0.6 less about 0.07."""

    def line(a, b, mesh):
        return a * (1 + b) + 10 * SIZES[mesh] ** 2

    b = np.linspace(0.1, 0.9, 5)
    pd.DataFrame({"b": b, "y": 0.6 * (1 + b)}).to_csv(tmp_path / "seen.csv", index=False)
    meshes = {"fidelity": {name: MESHES[name] for name in ("medium", "fine")}}
    asked = {"calibration": {"discrepancy": "none"}, "history_matching": {}, "refine": {}}
    seen = {"file": tmp_path / "seen.csv", "sd": {"y": 0.005}}

    inputs = {"b": UNIT | {"control": True}, "mesh": meshes}
    results = run(line, inputs, observations=seen, only=list(asked), **asked)

    drawn = results["calibration/posterior"]["a"]
    assert abs(drawn.mean() - 0.6) < 2 * drawn.std() and drawn.std() > 0.01
    for stage in ("calibration", "history_matching"):
        [warning] = summary(results, stage).warnings
        assert warning.startswith("The mesh's own error") and not results[stage].attrs["doubts"]


def test_an_output_that_only_the_mesh_moves_is_extrapolated_too(run, tmp_path):
    table = table_of(tmp_path, lambda a, b, mesh: 1 + SIZES[mesh])

    found = run(table, only=["uncertainty"], validation=False, fidelity=False)["uncertainty/y"]

    assert holds(found, "mean", 1) and not holds(found, "mean", 1.1)


@pytest.mark.slow
def test_a_level_that_always_crashes_is_named_and_left_out(run):
    def fragile(a, b, mesh):
        assert mesh != "medium"
        return meshed(a, b, mesh)

    results = run(fragile, only=["uncertainty"])

    assert "runs of medium succeeded" in summary(results, "fidelity").warnings[0]
    assert holds(results["uncertainty/y"], "mean", 1)


@pytest.mark.slow
def test_fixing_an_input_leaves_runs_on_the_finest_mesh_to_test_the_emulator(run):
    """The earlier runs could stand in for all of them."""
    run(only=["emulator"], design={"size": 16}, validation=False, fidelity=False)

    results = run(inputs={"b": {"fixed": 0.4}}, only=["uncertainty"])

    assert results["validation"].attrs["method"] == "cross-validation"
    assert holds(results["uncertainty/y"], "mean", 0.8)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"inputs": {"mesh": {"fidelity": {"a": {"size": 2}, "b": None}}}}, "size to every level"),
        ({"inputs": {"mesh": {"fidelity": {"a": {"size": 9}, "b": {"size": 90}}}}}, "their number"),
        ({"uncertainty": {"method": "monte_carlo"}}, "cannot extrapolate"),
        ({"outputs": ["y", "g"], "emulator": {"joint": ["y", "g"]}}, "extrapolated jointly"),
    ],
)
def test_mistakes_are_refused(run, sections, message):
    with pytest.raises(InputError, match=message):
        run(**sections)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccx"), reason="CalculiX is not installed")
def test_the_bracket_sags_as_a_beam_does_and_its_coarse_meshes_save_runs(tmp_path):
    """Timoshenko's beam sags by P L³ / 3 E I + P L / (5/6 G A), and a plate within 0.2% of that."""
    example = Path(__file__).parents[2] / "examples" / "bracket"
    copy = shutil.copytree(example, tmp_path / "copy", ignore=shutil.ignore_patterns("*.uq"))

    results = uqcore.run(copy / "spread.yaml", report=False)

    depth, load, modulus, width = results.study.problem.space.sample(2**18, rng=0).T
    beam = load / (modulus * width) * (4e9 / depth**3 + 1000 * 1.2 * 2.6 / depth)
    found, mesh = results["uncertainty/sag"], results["fidelity/sag"]
    assert holds(found, "mean", beam.mean())
    assert not holds(found, "mean", beam.mean() + mesh["mesh_error"].item())
    assert "the cheaper levels saved work" in summary(results, "fidelity").findings[2]
    assert not results["uncertainty"].attrs["doubts"]
