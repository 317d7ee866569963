"""Studies with cheaper levels of the simulator, whose results must describe the last."""

import os
import time

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import report, summary

import uqcore
from uqcore.analysis.adaptive.ladder import Ladder
from uqcore.analysis.adaptive.lookahead import Acquisition, integrated_variance
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.base import Components
from uqcore.emulators.fidelity.fit import fit_levels
from uqcore.emulators.fidelity.wild import diverged
from uqcore.emulators.multi.column import JointOutput
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.errors import InputError
from uqcore.stages.emulator.stage import is_noisy
from uqcore.study.exchange.exporting import pending_points
from uqcore.study.exchange.importing import import_runs

UNIT, NORMAL = {"uniform": [0, 1]}, {"normal": {"mean": 0, "sd": 1}}
MESH = {"fidelity": {"coarse": 1, "fine": 20}}
X, NEW = maximin_latin_hypercube(30, 2, rng=0), np.random.default_rng(0).random((500, 2))


def truth(a, b):
    return np.sin(2 * np.pi * a) * np.cos(3 * b) + 2 * b


def simulate(a, b, mesh):
    return truth(a, b) if mesh == "fine" else 0.8 * truth(a, b) + 0.3 * a - 1


@pytest.fixture
def run(tmp_path):
    def study(simulator=simulate, inputs=None, outputs=("y",), **sections):
        inputs = {"a": UNIT, "b": UNIT, "mesh": MESH} | (inputs or {})
        sections |= {"store": tmp_path / "study.uq", "emulator": {"pool": "quick"}}
        return uqcore.run(
            uqcore.Study(inputs=inputs, simulator=simulator, outputs=outputs, **sections),
            report=False,
        )

    return study


def cost(results):
    return np.where(results.runs["mesh"] == "fine", 1, 1 / 20).sum()


def error(emulator):
    return np.sqrt(np.mean((emulator.mean(NEW) - truth(*NEW.T)) ** 2))


@pytest.mark.slow
def test_a_budget_is_split_and_the_results_are_of_the_last_level(run):
    results = run(only=["uncertainty"], budget=9)

    assert 8 < cost(results) <= 9 + 1e-9 and results.runs.sizes["run"] > 40
    # The coarse level's mean is -0.05.
    assert results["uncertainty/y"]["mean"] == pytest.approx(1, abs=0.03)
    assert results["validation"].attrs["method"] == "cross-validation"
    assert results.predict({"a": 0.25, "b": 0.0})["y_mean"][0] == pytest.approx(1, abs=0.1)
    assert "the cheaper levels saved work" in summary(results, "fidelity").findings[1]
    assert "The levels against each other" in report(results)
    assert run(only=["uncertainty"], budget=9).runs.identical(results.runs)


def test_a_related_level_helps_and_an_unrelated_one_does_no_harm():
    costly = X[:12], truth(*X[:12].T)
    alone = error(uqcore.fit_emulator(*costly, rng=0))

    helped = fit_levels([(X, simulate(*X.T, "coarse")), costly], rng=0)
    misled = fit_levels([(X, np.cos(9 * X[:, 0] * X[:, 1])), costly], rng=0)

    assert error(helped) < alone / 3 and helped.trust > 0.5
    assert error(misled) < 1.1 * alone and misled.trust < 0.5


def test_the_error_of_the_level_below_averages_out_of_a_mean_as_it_does_there():
    """With the two levels alike, the cheap one's emulator is the best that can be had."""
    x, new = maximin_latin_hypercube(60, 4, rng=0), np.random.default_rng(0).random((300, 4))
    y = np.sin(5 * x).sum(1) * np.cos(3 * x[:, 0] * x[:, 1])

    linked = fit_levels([(x, y), (x[:12], 1.1 * y[:12])], rng=0, pool="quick")

    least = 1.1 * np.sqrt(linked.below.joint(new)[1].mean())
    assert np.sqrt(linked.joint(new)[1].mean()) == pytest.approx(least, rel=0.1)
    assert linked.draws(400, rng=0)(new).mean(1).std() == pytest.approx(least, rel=0.25)


def test_a_joint_output_inherits_from_those_of_its_scores_that_follow_the_level_below():
    costly = X[:12], truth(*X[:12].T)
    cheap = simulate(*X.T, "coarse"), np.cos(9 * X[:, 0] * X[:, 1])
    scores = [fit_levels([(X, y), costly], rng=0, pool="quick") for y in cheap]
    form = Components(np.zeros(2), np.array([[2.0, 1], [1, -2]]), scores, np.zeros((2, 0)))

    [part] = JointOutput(LinearEmulator(form, "principal"), 0).inherited(NEW[:5])

    assert scores[1].trust == 0
    assert part.covariance == pytest.approx(4 * scores[0].inherited(NEW[:5])[0].covariance)


def picked(cheap_runs, costly_runs, cheap=lambda a, b: simulate(a, b, "coarse"), price=0.05):
    """Return the depths of the first picks, for the error all over the inputs."""
    x = X[:cheap_runs]
    levels = [(x, cheap(*x.T)), (X[:costly_runs], truth(*X[:costly_runs].T))]
    emulator = fit_levels(levels, rng=0, pool="quick")
    offer = Acquisition(NEW[:100], [emulator], integrated_variance([np.ones(100)]))
    ladder = Ladder(np.array([1, price]), np.array([99, 99]), [X[:0]] * 2, X[:0], np.zeros(0, int))
    return [pick.depths.tolist() for pick in ladder.climb(offer, np.ones(100, bool), 3.2)][:3]


def test_a_run_goes_to_the_level_whose_error_is_cheapest_to_remove():
    assert picked(10, 9) == [[1]] * 3
    assert picked(30, 3, price=0.5)[0] == [0, 1]
    assert picked(30, 12, lambda a, b: np.cos(9 * a * b)) == [[0]] * 3


@pytest.mark.slow
def test_a_useless_level_is_dropped_after_the_pilot(run):
    def unrelated(a, b, mesh):
        return truth(a, b) if mesh == "fine" else np.cos(9 * a * b)

    results = run(unrelated, only=["emulator"], design={"size": 30}, validation=False)

    assert (results.runs["mesh"] == "fine").sum() >= 30 / 1.25
    assert "appears unrelated" in summary(results, "fidelity").warnings[0]


@pytest.mark.slow
def test_the_saving_that_the_report_states_is_borne_out_by_the_study_that_it_names(run):
    levelled = run(only=["emulator"], design={"size": 7}, validation=False)
    claimed = levelled["fidelity/y"].attrs["runs_alone"]
    found = error(levelled.emulators["y"])

    def alone(size):
        x = maximin_latin_hypercube(size, 2, rng=1)
        return error(uqcore.fit_emulator(x, truth(*x.T), rng=0, pool="quick"))

    assert f"size: {claimed}" in summary(levelled, "fidelity").findings[1]
    assert alone(2 * claimed) < found < alone(claimed // 2)


def test_validation_counts_the_error_of_the_level_below(run, tmp_path):
    """At a costly run's own point the cheap result is known, and the link is exact."""
    x = np.vstack([X[:14], X[:6]])
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "mesh": ["coarse"] * 14 + ["fine"] * 6})
    table["y"] = truth(*x.T) * np.where(table["mesh"] == "fine", 1, 0.9)
    table.to_csv(tmp_path / "runs.csv", index=False)

    results = run({"table": tmp_path / "runs.csv"}, only=["emulator"], fidelity=False)

    assert results["validation/y"].attrs["rmse"] > error(results.emulators["y"]) / 2


def test_costly_runs_on_a_plateau_do_not_make_an_output_constant(run, tmp_path):
    """Its mean is 0.7³ / 6. Nor has any costly run one of the two kinds."""
    x = np.vstack([X, X[X.sum(1) < 1.2][:4]])
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "mesh": ["coarse"] * 30 + ["fine"] * 4})
    table["y"], table["kind"] = (x.sum(1) - 1.3).clip(0), ["p", "q"] * 15 + ["p"] * 4
    table.to_csv(tmp_path / "runs.csv", index=False)
    kind = {"kind": {"categorical": ["p", "q"]}}

    results = run({"table": tmp_path / "runs.csv"}, kind, only=["uncertainty"], fidelity=False)

    found = results["uncertainty/y"]
    assert found["mean_low"] < 0.7**3 / 6 < found["mean_high"]
    assert "constant" not in str(summary(results, "emulator").warnings)
    assert "negligible" not in summary(results, "validation").findings[0]
    assert not results["emulator"].attrs["unexplored"]


def test_a_wild_run_at_the_cheapest_level_does_not_reach_the_last():
    wild = truth(*X.T) + 1e4 * (np.arange(30) == 15)
    levels = [(X, wild), (X[:20], 0.9 * truth(*X[:20].T)), (X[:5], truth(*X[:5].T))]

    p = fit_levels(levels, rng=0, pool="quick").predict(NEW)

    assert np.sqrt(np.mean((p.mean - truth(*NEW.T)) ** 2 + p.variance)) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("is_real", [False, True])
def test_a_wild_cheap_run_is_tried_at_the_last_level_and_kept_only_if_it_is_real(run, is_real):
    def loose(a, b, mesh):
        is_wild = a > 0.9 and b > 0.5 and (is_real or mesh == "coarse")
        return simulate(a, b, mesh) + 50 * is_wild

    results = run(loose, only=["uncertainty"], design={"size": 8}, validation=False)

    found = results["uncertainty/y"]["mean"].item()
    assert (
        found == pytest.approx(1 + 2.5, abs=1) if is_real else found == pytest.approx(1, abs=0.02)
    )


@pytest.mark.parametrize("at_fine", [50.0, 0.0])
def test_an_extreme_that_both_levels_give_is_kept_though_the_tame_runs_differ(at_fine):
    cheap = np.r_[50, 0, 0.1, 0.2, np.linspace(-1, 1, len(X) - 4)]

    found = diverged((X, cheap), (X[:4], np.array([at_fine, -1, 0, 1])))

    assert np.flatnonzero(found).tolist() == ([] if at_fine else [0])


@pytest.mark.parametrize("limit", [1.7, 2])
def test_a_wild_import_that_breaks_a_constraint_does_not_end_the_design(tmp_path, limit):
    study = uqcore.Study(
        inputs={"a": UNIT, "b": UNIT, "mesh": MESH},
        constraints=[f"a + b < {limit}"],
        simulator=simulate,
        outputs=["y"],
        store=tmp_path / "study.uq",
        only=["design"],
    )
    table = pd.DataFrame(0.8 * X[:12], columns=["a", "b"]).assign(mesh="coarse")
    table["y"] = simulate(table["a"], table["b"], "coarse")
    table.loc[0, ["a", "b", "y"]] = 0.95, 0.95, 90
    table.to_csv(tmp_path / "runs.csv", index=False)
    import_runs(study, tmp_path / "runs.csv")

    costly = [p.inputs["a"] for p in pending_points(study) if p.inputs["mesh"] == "fine"]

    assert costly == [0.95] if limit == 2 else len(costly) == 3


@pytest.mark.slow
def test_a_cell_that_is_always_missing_does_not_blind_the_design(tmp_path):
    def points(name, *more):
        study = uqcore.Study(
            inputs={"a": UNIT, "b": UNIT, "mesh": MESH},
            simulator=lambda a, b, mesh: simulate(a, b, mesh) * np.array([1, 2, *more]),
            outputs={"y": {"coords": {"t": list(range(2 + len(more)))}}},
            store=tmp_path / name,
            only=["design"],
            design={"size": 6},
        )
        return uqcore.run(study, report=False).runs["a"].values[:26]

    assert points("gap.uq", np.nan) == pytest.approx(points("whole.uq"))


@pytest.mark.slow
def test_a_threshold_that_only_cheap_runs_have_passed_gets_a_narrow_interval(run):
    limit = float(np.quantile(truth(*NEW.T), 0.99))

    results = run(only=["uncertainty"], budget=7, uncertainty={"thresholds": {"y": limit}})

    runs = results.table("runs")
    assert runs["y"][runs["mesh"] == "fine"].max() < limit
    assert results["uncertainty/y"]["exceedance_high"].item() < 0.1  # by costly runs alone, 0.5


def test_a_search_fits_by_the_emulators_settings_where_only_leaves_that_stage_out(tmp_path):
    def problem(**emulator):
        return uqcore.Study(
            inputs={"a": NORMAL},
            simulator=lambda a: a,
            outputs=["y"],
            store=tmp_path / "study.uq",
            only=["reliability"],
            reliability={"failure": {"y": {"above": 3}}},
            emulator=emulator,
        ).problem

    assert "emulator" not in (noisy := problem(noise=True)).stages and is_noisy(noisy, "y")
    with pytest.raises(InputError, match="there is no output 'yy'"):
        problem(outputs={"yy": {"noise": True}})


@pytest.mark.slow
def test_the_runs_that_a_search_added_are_counted_at_every_level(run):
    results = run(only=["optimise"], optimise={"minimise": "y", "budget": 8})

    assert results["optimise"].attrs["added"] == results.runs.sizes["run"] > 8


@pytest.mark.slow
def test_a_search_goes_on_where_only_the_cheap_level_crashes(run):
    def fragile(a, b, mesh):
        assert mesh == "fine" or a < 0.6
        return (a - 0.8) ** 2 + (b - 0.3) ** 2 + 0.1 * (mesh == "coarse")

    results = run(fragile, only=["optimise"], optimise={"minimise": "y"}, validation=False)

    assert results["optimise"]["location"].values == pytest.approx([0.8, 0.3], abs=0.03)


def test_a_table_of_three_levels_and_a_series_is_tested_on_three_costly_runs(run, tmp_path):
    x = np.vstack([X, NEW[:8], NEW[8:11]])
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "mesh": [10] * 30 + [40] * 8 + [160] * 3})
    table["y"] = truth(*x.T) * (1 - 2 / table["mesh"])
    for t in (1, 2, 3):
        table[f"s_{t}"] = t * table["y"]
    table.to_csv(tmp_path / "runs.csv", index=False)
    outputs = {"y": {}, "s": {"coords": {"t": [1, 2, 3]}, "columns": "s_{t}"}}
    mesh = {"mesh": {"fidelity": [10, 40, 160]}}

    results = run({"table": tmp_path / "runs.csv"}, mesh, outputs, only=["emulator"])

    assert results["validation"].sizes["run"] == 3
    exact = truth(*NEW.T) * (1 - 2 / 160)
    low, high = results.emulators["s"].predict(NEW).interval(0.95)
    assert np.mean((low[:, 1] < 2 * exact) & (2 * exact < high[:, 1])) > 0.9
    assert np.median(high[:, 1] - low[:, 1]) < 2 * exact.std()


@pytest.mark.slow
def test_costs_are_measured_and_a_level_has_needs_of_its_own(run):
    def timed(a, b, mesh):
        time.sleep(0.3 if mesh == "fine" else 0.01)
        return {"y": a, "cores": float(os.environ["UQFLOW_CORES"])}

    levels = {"fidelity": {"coarse": None, "fine": {"cores": 2, "timeout": "1m"}}}

    results = run(
        {"python": timed},
        {"mesh": levels},
        ["y", "cores"],
        only=["design"],
        fidelity=False,
        budget=8,
    )

    runs = results.table("runs").groupby("mesh")["cores"]
    assert runs.mean().to_dict() == {"coarse": 1, "fine": 2}
    assert runs.size()["coarse"] > 2 * runs.size()["fine"]


def test_ones_own_points_keep_their_levels(run, tmp_path):
    (tmp_path / "mine.csv").write_text("a,b,mesh\n0.1,0.2,coarse\n0.1,0.2,fine\n0.5,0.6,coarse\n")

    results = run(only=["design"], fidelity=False, design={"points": tmp_path / "mine.csv"})

    assert results.runs["mesh"].values.tolist() == ["coarse", "fine", "coarse"]


@pytest.mark.slow
def test_reliability_is_that_of_the_last_level(run):
    def sag(a, b, mesh):
        return (a + 0.2 * b**2 + 10) * (1 if mesh == "fine" else 0.9)

    failure = {"failure": {"y": {"above": 13.5}}}

    results = run(sag, {"a": NORMAL, "b": NORMAL}, only=["reliability"], reliability=failure)

    b = stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5)
    assert results["reliability"]["probability"] == pytest.approx(
        stats.norm.sf(3.5 - 0.2 * b**2).mean(), rel=0.25
    )
    assert cost(results) < 25


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["optimise", "refine", "calibration"])
def test_other_stages_work_on_the_last_level(run, stage, tmp_path):
    (tmp_path / "seen.csv").write_text("y\n2.5\n")
    seen = {"observations": {"file": tmp_path / "seen.csv", "sd": {"y": 0.01}}}
    sections = {
        "optimise": {"optimise": {"maximise": "y", "budget": 12}},
        "refine": {"refine": {"budget": 8, "target": 0.01}, "design": {"size": 5}},
        "calibration": seen | {"calibration": {"discrepancy": "none"}},
    }

    results = run(only=[stage], **sections[stage])

    if stage == "optimise":
        assert results["optimise"]["value"] == pytest.approx(2 - np.cos(3), abs=0.02)
    elif stage == "refine":
        assert error(results.emulators["y"]) < 0.03 and cost(results) <= 13
    else:
        draws = results["calibration/posterior"]
        assert np.median(truth(draws["a"], draws["b"])) == pytest.approx(2.5, abs=0.05)
    assert report(results)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (["fine"], "2 to 4"),
        ({"fine": 20, "coarse": 1}, "from the cheapest"),
        ({"a": 1, "b": None}, "every level"),
    ],
)
def test_mistakes_are_refused(run, levels, message):
    with pytest.raises(InputError, match=message):
        run(inputs={"mesh": {"fidelity": levels}})
