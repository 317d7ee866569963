"""Constrained optima, and designs under random inputs, against exact ones."""

import shutil
from pathlib import Path
from random import Random

import numpy as np
import pytest
from scipy import stats
from studies import report, summary

import uqcore
from uqcore.errors import InputError

UNIT = {"uniform": [0, 1]}


@pytest.fixture
def search(tmp_path):
    def run(simulator, inputs, outputs, **settings):
        study = uqcore.Study(
            inputs=inputs,
            simulator=simulator,
            outputs=outputs,
            only=["optimise"],
            optimise=settings,
            store=tmp_path / "study.uq",
        )
        return uqcore.run(study, report=False)

    return run


def corner(a, b):
    return {"cost": a + b, "gap": (a - 0.9) ** 2 + (b - 0.9) ** 2}


@pytest.mark.slow
def test_the_answer_is_a_feasible_run_though_the_first_ones_are_not(search):
    limit = {"gap": {"below": 0.01}}

    results = search(
        corner,
        dict.fromkeys("ab", UNIT),
        ["cost", "gap"],
        minimise="cost",
        subject_to=limit,
        budget=19,
    )

    found, runs, least = results["optimise"], results.table("runs"), 1.8 - 0.1 * 2**0.5
    assert (runs["gap"][:3] > 0.01).all() and found.attrs["feasible"]
    [gap] = runs["gap"][(runs[["a", "b"]] == found["location"].values).all(axis=1)]
    assert gap <= 0.01
    assert found["value"] - found["regret"] <= least <= found["value"] < 1.01 * least
    assert "It keeps gap below 0.01" in report(results)


def test_it_says_when_nothing_is_feasible(search):
    limit = {"gap": {"below": -1}}

    results = search(
        corner,
        dict.fromkeys("ab", UNIT),
        ["cost", "gap"],
        minimise="cost",
        subject_to=limit,
        budget=4,
    )

    assert not results["optimise"].attrs["feasible"] and np.isnan(results["optimise"]["value"])
    assert "No design was found" in summary(results, "optimise").doubts[0]


@pytest.mark.slow
def test_a_random_load_is_not_chosen_and_its_limit_holds_with_its_probability(search):
    results = search(
        lambda area, load: {"mass": 2 * area, "stress": load / area},
        {
            "area": {"uniform": [1, 9], "control": True},
            "load": {"normal": {"mean": 900, "sd": 100}},
        },
        ["mass", "stress"],
        minimise="mass",
        subject_to={"stress": {"below": 300, "probability": 0.999}},
        budget=20,
    )

    found, least = results["optimise"], stats.norm(900, 100).ppf(0.999) / 300
    assert found["input"].values.tolist() == ["area"] and found.attrs["feasible"]
    assert least <= found["location"].item() < 1.01 * least
    assert found["value"] - found["regret"] <= 2 * least
    assert "load left uncertain" in report(results)


@pytest.mark.slow
@pytest.mark.parametrize(("statistic", "best"), [("mean", 0.6), ({"quantile": 0.95}, 0.6 - 0.1645)])
def test_the_statistic_over_the_random_inputs_is_what_is_optimised(search, statistic, best):
    """The 95% quantile of (c - 0.6)² + 0.2 c u has the slope 2 (c - 0.6) + 0.329."""
    inputs = {"c": UNIT | {"control": True}, "u": {"normal": {"mean": 0, "sd": 1}}}

    results = search(lambda c, u: (c - 0.6) ** 2 + 0.2 * c * u, inputs, ["y"], statistic=statistic)

    assert results["optimise"]["location"].item() == pytest.approx(best, abs=0.02)


@pytest.mark.slow
def test_a_calibrated_load_follows_its_posterior(tmp_path):
    (tmp_path / "seen.csv").write_text("size,gauge\n0,-1\n")
    study = uqcore.Study(
        inputs={
            "size": {"uniform": [-3, 3], "control": True},
            "load": {"normal": {"mean": 0, "sd": 1}},
        },
        simulator=lambda size, load: {"gauge": load, "excess": load - size},
        outputs=["gauge", "excess"],
        observations={"file": tmp_path / "seen.csv", "sd": {"gauge": 0.5}},
        only=["optimise"],
        calibration={"discrepancy": "none"},
        emulator={"pool": "single"},
        optimise={
            "maximise": "excess",
            "subject_to": {"excess": {"below": 0, "probability": 0.99}},
            "budget": 4,
        },
        store=tmp_path / "study.uq",
    )

    results = uqcore.run(study, report=False)

    # The posterior is N(-0.8, 0.2), and the prior would call for 2.33. With 1,000 effective
    # draws, this quantile has a standard error of 0.027, and aiming at 0.9% adds 0.02.
    best = stats.norm(-0.8, 0.2**0.5).ppf(0.99)
    assert results["optimise"]["location"].item() == pytest.approx(best, abs=0.12)
    assert "discrepancy" not in results["optimise"].attrs
    assert "as calibration leaves them" in " ".join(summary(results, "optimise").findings)


@pytest.mark.slow
def test_a_stochastic_search_chooses_only_the_controls(tmp_path):
    study = uqcore.Study(
        inputs={"c": UNIT | {"control": True}, "u": UNIT},
        simulator={"python": lambda c, u, seed: 9 * (c - u) ** 2, "stochastic": True},
        outputs=["y"],
        optimise={"budget": 100, "batch": 50},
        store=tmp_path / "study.uq",
    )

    found = uqcore.run(study, report=False)["optimise"]

    assert found["input"].values.tolist() == ["c"]
    assert found["value_low"] > 0.3  # the mean is at least 0.75, while choosing u too would give 0


@pytest.mark.parametrize(
    ("control", "limit", "message"),
    [
        (True, {"below": 1}, "say how surely"),
        (False, {"below": 1, "probability": 0.9}, "no input stays random"),
        (False, {"above": 2, "below": 1}, "nothing is both"),
    ],
)
def test_mistakes_are_refused(search, control, limit, message):
    inputs = {"a": UNIT | {"control": control}, "b": UNIT}

    with pytest.raises(InputError, match=message):
        search(corner, inputs, ["cost", "gap"], minimise="cost", subject_to={"gap": limit})


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccx"), reason="CalculiX is not installed")
def test_the_bracket_example_agrees_with_direct_runs(tmp_path, monkeypatch):
    """The solver is linear, so sag = c(depth) load / (modulus width), and one run gives c.

    That run's mesh is four times finer than the study's finest, which leaves a tenth of its error.
    """
    example = Path(__file__).parents[3] / "examples" / "bracket"
    monkeypatch.chdir(
        shutil.copytree(example, tmp_path / "copy", ignore=shutil.ignore_patterns("*.uq"))
    )
    results = uqcore.run("study.yaml")
    template = Path("bracket.inp.j2")
    template.write_text(template.read_text().replace("(80, 8)", "(320, 32)"))
    written = results.study.source.data
    laws = {item.name: item.distribution for item in results.study.problem.space.inputs}
    stiffness = laws["modulus"].rvs(10**5, random_state=0) * laws["width"].rvs(
        10**5, random_state=1
    )

    def truth(depth):
        direct = uqcore.Study(
            inputs=written["inputs"] | {"depth": {"fixed": depth}, "mesh": {"fixed": "fine"}},
            simulator=written["simulator"],
            outputs=written["outputs"],
            only=["design"],
            design={"size": 1},
            store=f"direct-{depth}.uq",
        )
        run = uqcore.run(direct, report=False).table("runs").iloc[0]
        c = run["sag"] * run["modulus"] * run["width"] / run["load"]
        return laws["load"].sf(8 * stiffness / c).mean()

    found = results["reliability"]
    assert not results["optimise"].attrs["doubts"] + found.attrs["doubts"]
    for depth, scenario in ((70, "stock 70"), (80, "stock 80")):
        low, high = (found[f"probability_{end}"].sel(scenario=scenario) for end in ("low", "high"))
        assert abs(truth(depth) - (low + high) / 2) < high - low  # twice the 95% half-width
    depth = results["optimise"]["location"].item()
    assert truth(depth) < 1e-4 < truth(0.99 * depth)


@pytest.mark.slow
def test_a_limit_is_kept_beneath_noise_that_nobody_declared(search):
    def remeshed(a, b):
        noise = Random(repr((a, b))).gauss
        return {"cost": a * a + 2 * b * b + noise(0, 0.04), "duty": a + b + noise(0, 0.05)}

    results = search(
        remeshed,
        dict.fromkeys("ab", UNIT),
        ["cost", "duty"],
        minimise="cost",
        subject_to={"duty": {"above": 0.9}},
    )

    found, runs, least = results["optimise"], results.table("runs"), 0.54  # at (0.6, 0.3)
    a, b = found["location"].values
    assert runs["cost"][runs["duty"] > 0.9].min() < least  # a lucky run, which is no answer
    # Each is a 95% statement.
    assert a + b > 0.9 and found["value_low"] < a * a + 2 * b * b < found["value_high"]
    assert a * a + 2 * b * b - least < found["regret"] < 0.2
    assert set(found.attrs["noise"]) == {"cost", "duty"} and "without the runs" in report(results)


LOADS = {
    "size": {"uniform": [1, 9], "control": True},
    "load": {"normal": {"mean": 3, "sd": 0.5}},
    "wind": {"normal": {"mean": 1, "sd": 0.3}},
}


@pytest.mark.slow
@pytest.mark.parametrize("jump", [0, 1])
def test_a_design_finds_the_edge_of_an_output_that_is_flat_until_it_fails(search, jump):
    def crack(size, load, wind):
        excess = load + wind - size
        return {"mass": size, "crack": (jump + excess) * (excess > 0)}

    limit = {"crack": {"below": 0, "probability": 0.99}}

    results = search(crack, LOADS, ["mass", "crack"], minimise="mass", subject_to=limit, budget=44)

    found, least = results["optimise"], stats.norm(4, np.hypot(0.5, 0.3)).ppf(0.99)
    assert 0 < found["value"] - least < found["regret"] < 0.1 * least


@pytest.mark.slow
def test_a_design_allows_for_a_change_of_regime_in_a_tail(search):
    """A gust in the last 1% of the wind doubles the load, and so sets the size."""

    def gusty(size, load, wind):
        return {"mass": size, "stress": load * (1 + (wind > 1.7)) / size}

    limit = {"stress": {"below": 1, "probability": 0.998}}

    results = search(gusty, LOADS, ["mass", "stress"], minimise="mass", subject_to=limit, budget=60)

    gust, load, size = stats.norm(1, 0.3).sf(1.7), stats.norm(3, 0.5), results["optimise"]["value"]
    assert gust * load.sf(size / 2) + (1 - gust) * load.sf(size) < 0.002


@pytest.mark.slow
def test_a_design_is_in_doubt_if_the_discrepancy_would_break_its_limit(tmp_path):
    sizes = np.linspace(-3, 3, 9)
    rows = "".join(f"{size},{np.sin(size) - size}\n" for size in sizes)
    (tmp_path / "seen.csv").write_text("size,excess\n" + rows)
    study = uqcore.Study(
        inputs={
            "size": {"uniform": [-3, 3], "control": True},
            "load": {"normal": {"mean": 0, "sd": 1}},
        },
        simulator=lambda size, load: {"excess": load - size},
        outputs=["excess"],
        observations={"file": tmp_path / "seen.csv", "sd": {"excess": 0.02}},
        only=["optimise"],
        emulator={"pool": "single"},
        optimise={
            "maximise": "excess",
            "subject_to": {"excess": {"below": 0, "probability": 0.9}},
            "budget": 4,
        },
        store=tmp_path / "study.uq",
    )

    doubts = uqcore.run(study, report=False)["optimise"].attrs["doubts"]

    assert "the discrepancy from the real system" in " ".join(doubts)
