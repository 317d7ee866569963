"""Trade-offs, equalities and limits on a stochastic simulator, against exact answers."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import report, summary

import uqcore
from uqcore.designs import sobol
from uqcore.errors import InputError

UNIT = {"uniform": [0, 1]}
CONTROL = UNIT | {"control": True}
NORMAL = {"normal": {"mean": 0, "sd": 1}}


@pytest.fixture
def search(tmp_path):
    def run(simulator, inputs, outputs, study=None, **settings):
        sections = {"inputs": inputs, "simulator": simulator, "outputs": outputs} | (study or {})
        sections = {"only": ["optimise"]} | sections
        sections |= {"optimise": settings, "store": tmp_path / "study.uq"}
        return uqcore.run(uqcore.Study(**sections), workers=2, report=False)

    return run


def front_of(results):
    assert not results["optimise"].attrs["doubts"]
    return results["optimise/front"].to_pandas()


def misses(front, name, truth):
    """Count the intervals that miss."""
    return int(((truth < front[f"{name}_low"]) | (truth > front[f"{name}_high"])).sum())


def most_misses(count):
    """Of independent 95% intervals, once in a thousand times."""
    return stats.binom.isf(1e-3, count, 0.05)


def beam(depth, offset):
    """The front has an offset of 0.3, and a life of sqrt(depth)."""
    return {"life": np.sqrt(depth + 0.1) - (offset - 0.3) ** 2, "heat": depth + offset}


def test_a_front_of_a_control_against_an_output_is_runs_from_end_to_end(search):
    inputs, aims = {"depth": UNIT, "offset": UNIT}, {"minimise": "depth", "maximise": ["life"]}

    results = search(beam, inputs, ["life"], {"emulator": {"pool": "quick"}}, budget=20, **aims)

    front, runs = front_of(results), results.table("runs")
    assert len(front.merge(runs, on=["depth", "offset", "life"])) == len(front) >= 8
    assert front["depth"].is_monotonic_increasing and front["life"].is_monotonic_increasing
    assert front["depth"].iloc[[0, -1]].tolist() == pytest.approx([0, 1], abs=0.02)
    assert not misses(front, "life", front["life"])
    assert (
        front["life_high"] - front["life_low"]
    ).max() < 0.005  # the runs leave no room for noise
    assert np.median(np.sqrt(front["depth"] + 0.1) - front["life"]) < 0.005
    # The knee is where the slope is that of the chord.
    knee = 1 / (4 * (1.1**0.5 - 0.1**0.5) ** 2) - 0.1
    assert front["depth"][results["optimise"].attrs["knee"]] == pytest.approx(knee, abs=0.15)
    said = " ".join(summary(results, "optimise").findings)
    assert "The least depth found is 0" in said and ", raises life by" in said
    assert 'class="picked"' in report(results)


@pytest.mark.parametrize("aims", [{"maximise": "life"}, {"minimise": "depth", "maximise": "life"}])
def test_with_nothing_feasible_it_gives_the_nearest_design_and_the_limit_in_its_way(search, aims):
    limits = {"life": {"above": -5}, "heat": {"below": -0.5}}
    inputs, quick = {"depth": UNIT, "offset": UNIT}, {"emulator": {"pool": "quick"}}

    results = search(beam, inputs, ["life", "heat"], quick, budget=8, subject_to=limits, **aims)

    found = results["optimise"].attrs
    assert not found["feasible"] and found["doubts"] and found["broken"] == [1]
    assert found["nearest"] == pytest.approx({"depth": 0, "offset": 0}, abs=0.05)
    assert "In its way is heat below -0.5, where it gives" in report(results)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"minimise": ["life", "life"]}, "named twice"),
        ({"minimise": ["life", "dept"]}, "no output or control 'dept'.*depth"),
        ({"minimise": ["life", "offset"]}, "'offset' stays random"),
        ({"minimise": "depth"}, "no output bears on this"),
        ({"minimise": "life", "statistic": {"heat": "sd"}}, "no aim is the output 'heat'"),
        ({"minimise": "life", "subject_to": {"heat": {"above": 1, "below": 1}}}, "equals: 1"),
        ({"minimise": "life", "subject_to": {"heat": {"equals": 0}}}, "how near to 0"),
        ({"minimise": "life", "subject_to": {"heat": {"below": 1, "within": 1}}}, "goes with"),
    ],
)
def test_an_aim_or_a_limit_that_means_nothing_is_refused(search, settings, message):
    with pytest.raises(InputError, match=message):
        search(beam, {"depth": CONTROL, "offset": UNIT}, ["life", "heat"], **settings)


def ring(a, b):
    return {"cost": a + 3 * b, "lift": a * a + b * b}


@pytest.mark.slow
def test_an_equality_is_met_by_a_run(search):
    inputs, limit = {name: {"uniform": [-2, 2]} for name in "ab"}, {"lift": {"equals": 2}}

    results = search(ring, inputs, ["cost", "lift"], minimise="cost", subject_to=limit)

    found = results["optimise"]
    assert abs(ring(*found["location"].values)["lift"] - 2) <= 0.002
    assert found["value"] == pytest.approx(-(20**0.5), rel=2e-3)


@pytest.mark.slow
def test_a_front_keeps_to_an_equality(search):
    limit = {"lift": {"equals": 1, "within": 0.001}}

    results = search(ring, {"a": UNIT, "b": UNIT}, ["lift"], maximise=["a", "b"], subject_to=limit)

    front = front_of(results)
    assert len(front) >= 10 and (abs(front["a"] ** 2 + front["b"] ** 2 - 1) <= 0.001).all()
    assert min(front["a"].max(), front["b"].max()) > 0.99


def stack(size, plates, metal):
    """Steel is beaten by brass wherever that is used. Tin is lighter, and weaker."""
    if size > 0.8:
        raise RuntimeError("it buckled")
    weight, strength = {"steel": (1.3, 0.9), "brass": (1, 1), "tin": (0.3, 0.4)}[metal]
    amount = 0.2 + size
    return {"mass": weight * amount, "sag": 1 / (strength * amount), "cost": (plates - 3) ** 2 + 1}


@pytest.mark.slow
@pytest.mark.parametrize("hurry", [False, True])
def test_three_aims_with_levels_whole_numbers_and_crashes(search, hurry):
    metal = {"categorical": ["steel", "brass", "tin"]}
    inputs, aims = {"size": UNIT, "plates": {"integer": [1, 6]}, "metal": metal}, ["mass", "sag"]

    results = search(stack, inputs, [*aims, "cost"], {"hurry": hurry}, minimise=[*aims, "cost"])

    front, runs = results["optimise/front"].to_pandas(), results.table("runs")
    is_efficient = (front["plates"] == 3) & (front["metal"] != "steel")
    assert is_efficient.sum() >= 8 and is_efficient.mean() > 0.6
    assert {"brass", "tin"} <= set(front["metal"]) and front["sag"].min() < 1.1
    assert (runs["run_status"] != "ok").mean() < 0.35
    assert len(summary(results, "optimise").figures[0].panels[0].ticks) == 3 and report(results)


@pytest.mark.slow
def test_a_front_is_of_the_last_level_of_fidelity(search):
    def meshed(depth, offset, mesh):
        return {"life": beam(depth, offset + 0.1 * (mesh == "coarse"))["life"] + (mesh == "coarse")}

    inputs = {"depth": UNIT, "offset": UNIT, "mesh": {"fidelity": {"coarse": 1, "fine": 20}}}

    results = search(meshed, inputs, ["life"], minimise="depth", maximise="life", budget=24)

    front = results["optimise/front"].to_pandas()
    assert front["life"].tolist() == pytest.approx(beam(front["depth"], front["offset"])["life"])
    assert len(front) >= 8 and np.median(abs(front["offset"] - 0.3)) < 0.07
    assert (results.table("runs")["mesh"] == "coarse").any()


@pytest.mark.slow
def test_a_front_is_what_lies_beneath_the_noise_of_a_mesh(search):
    def rough(depth, offset):
        luck = np.random.default_rng([int(1e9 * depth), int(1e9 * offset)]).normal(0, 0.03)
        return {"life": beam(depth, offset)["life"] + luck}

    inputs = {"depth": UNIT, "offset": UNIT}

    results = search(rough, inputs, ["life"], minimise="depth", maximise="life", budget=48)

    front = results["optimise/front"].to_pandas()
    truth, ran = beam(front["depth"], front["offset"])["life"], results.table("runs")
    own = front[["depth", "offset"]].merge(ran)["life"]
    assert 0.015 < results["optimise"].attrs["noise"]["life"] < 0.06
    assert misses(front, "life", truth) <= most_misses(len(front))
    assert np.linalg.norm(front["life"] - truth) < np.linalg.norm(own - truth)


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["auto", False])
def test_noise_that_the_runs_are_too_few_to_show_is_allowed_for_unless_it_is_denied(search, noise):
    def smooth(x):
        return np.sin(3 * x["a"] + x["b"]) * np.cos(2 * x["c"] - x["d"]) - x["b"] * x["d"]

    def rough(**x):
        luck = np.random.default_rng([int(1e9 * each) for each in x.values()]).normal(0, 0.01)
        return {"y": smooth(x) + luck}

    inputs, emulator = dict.fromkeys("abcd", UNIT), {"emulator": {"pool": "quick", "noise": noise}}

    results = search(rough, inputs, ["y"], emulator, minimise=["a", "y"], budget=24)

    front, said = results["optimise/front"].to_pandas(), summary(results, "optimise").findings
    assert not results["optimise"].attrs.get("noise") and len(front) >= 5
    assert ("too few to rule out" in " ".join(said)) == bool(noise)
    if noise:
        assert misses(front, "y", smooth(front)) <= most_misses(len(front))
    else:
        assert (front["y_low"] == front["y_high"]).all()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccx"), reason="there is no ccx on PATH")
def test_the_bracket_is_as_deep_as_it_may_be_at_each_mass(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "bracket"
    copy = shutil.copytree(example, tmp_path / "copy", ignore=shutil.ignore_patterns("*.uq"))

    front = front_of(uqcore.run(copy / "trade-off.yaml", report=False))

    # Sag goes as 1 / (width depth³), and mass as width times depth.
    deepest = np.minimum(120, np.sqrt(6 * front["width"] * front["depth"]))
    assert len(front) >= 15 and np.median(front["depth"] / deepest) > 0.99
    assert 7.5 < front["sag"].max() <= 8 and front["mass"].max() == pytest.approx(28.26, rel=0.01)


def strut(area, shape, load, flaw):
    """At any area the safest shape is 0.6."""
    margin = 5 * area - 3 * (shape - 0.6) ** 2
    return {"cost": 1 + area**2 + 0.1 * flaw, "stress": 0.8 * load + 0.6 * flaw - margin}


def risk(front):
    return stats.norm.sf(5 * front["area"] - 3 * (front["shape"] - 0.6) ** 2)


STRUT = {"area": CONTROL, "shape": CONTROL, "load": NORMAL, "flaw": NORMAL}


@pytest.mark.slow
def test_cost_against_reliability_is_one_study(search):
    aims, statistic = ["cost", "stress"], {"stress": {"above": 0}}

    results = search(strut, STRUT, aims, minimise=aims, statistic=statistic)

    front = front_of(results)
    missed = misses(front, "stress", risk(front)) + misses(front, "cost", 1 + front["area"] ** 2)
    assert len(front) >= 10 and missed <= most_misses(2 * len(front))
    assert front["stress"].max() > 0.3 and front["stress"].min() < 1e-6
    assert np.median(abs(front["shape"] - 0.6)) < 0.1
    assert "takes the probability that stress exceeds 0 from" in report(results)


@pytest.mark.slow
def test_every_design_keeps_its_limit_with_the_probability_asked_for(search):
    limit = {"stress": {"below": 0, "probability": 0.999}}

    results = search(strut, STRUT, ["stress"], minimise=["area", "shape"], subject_to=limit)

    front = front_of(results)
    assert len(front) >= 8 and np.ptp(front["shape"]) > 0.5
    assert (risk(front) > 1e-3).sum() <= 1 and np.median(risk(front)) > 3e-4


def gauge(a, e):
    return {"cost": 1 + a + 0.05 * e, "gap": 3 - 5 * a + e}


@pytest.mark.slow
def test_a_mean_s_interval_allows_that_what_passed_for_noise_is_real(search, tmp_path):
    """A ripple, and a well whose floor of -0.5 one run saw. Declared noise explains that away."""
    u = sobol(40, 2, rng=0)
    u[0, 0] = 0.5
    a, e = u[:, 0], stats.norm.ppf(u[:, 1])
    well = (a - 0.5) ** 2 - 0.5 * np.exp(-(((a - 0.5) / 0.015) ** 2))
    table = pd.DataFrame({"a": a, "e": e, "y": well + 0.3 * e + 0.02 * np.sin(9000 * (a + e))})
    table.to_csv(tmp_path / "runs.csv", index=False)

    def lowest(noise):
        given = {"table": tmp_path / "runs.csv"}, {"a": CONTROL, "e": NORMAL}, ["y"]
        study = {"emulator": {"pool": "quick", "noise": noise}, "validation": False}
        study["only"] = ["emulator", "optimise"]
        found = search(*given, study, minimise="y", statistic="mean")["optimise"]
        assert bool(found.attrs.get("noise")) == bool(noise)
        return float(found["value_low"])

    assert lowest("auto") < -0.5 < lowest(True)


@pytest.mark.slow
def test_an_sd_counts_the_detail_that_passes_for_noise(search):
    def rippled(a, e):
        return {"gap": (1 + (a - 0.5) ** 2) * 0.3 * e + 0.4 * np.sin(9000 * (a + e))}

    asked = {"minimise": "gap", "statistic": "sd", "budget": 0}

    results = search(
        rippled, {"a": CONTROL, "e": NORMAL}, ["gap"], {"design": {"size": 80}}, **asked
    )

    found = results["optimise"]
    smooth = 0.3 * (1 + (found["location"].item() - 0.5) ** 2)
    assert found.attrs["noise"]
    truth = np.hypot(smooth, 0.4 / 2**0.5)
    assert found["value_low"] < truth < found["value_high"]
    assert abs(found["value"] - truth) < abs(found["value"] - smooth)


@pytest.mark.slow
def test_the_probability_of_an_equality_is_that_of_both_sides(search):
    limit = {"gap": {"equals": 0.5, "within": 2.5, "probability": 0.9}}

    results = search(gauge, {"a": CONTROL, "e": NORMAL}, ["gap"], minimise="a", subject_to=limit)

    # The lower side is never near, so the upper may take all of the risk.
    assert results["optimise"]["value"] == pytest.approx(stats.norm.ppf(0.9) / 5, abs=0.01)
    assert "It keeps gap above -2 and below 3 with a probability of at least" in report(results)


@pytest.mark.slow
@pytest.mark.parametrize("aims", ["cost", ["cost", "a"]])
@pytest.mark.parametrize("cause", ["a", "e"])
def test_a_risk_is_in_doubt_if_the_random_inputs_crash_more_often(search, aims, cause):
    def brittle(**x):
        if x[cause] > {"a": 0.8, "e": 1.5}[cause]:
            raise RuntimeError("it diverged")
        return gauge(**x)

    asked = {"minimise": aims, "subject_to": {"gap": {"below": 4, "probability": 0.999}}}

    results = search(brittle, {"a": CONTROL, "e": NORMAL}, ["cost", "gap"], budget=24, **asked)

    doubts = " ".join(results["optimise"].attrs["doubts"])
    assert ("of a design's random inputs" in doubts) == (cause == "e")


def shop(stock, seed):
    demand = np.random.default_rng(seed).normal(0.4, 0.15, 2)
    return {"cost": stock + 0.3 * demand[0], "short": demand[1] - stock}


SHOP = {"python": shop, "stochastic": True}


@pytest.mark.slow
def test_a_stochastic_simulator_keeps_a_limit(search):
    limit, outputs = {"short": {"below": 0, "probability": 0.9}}, ["cost", "short"]

    results = search(SHOP, {"stock": UNIT}, outputs, minimise="cost", subject_to=limit)

    found = results["optimise"]
    [stock], least = found["location"].values, stats.norm.ppf(0.9, 0.4, 0.15)
    # 300 runs give that quantile to 0.015, and the answer keeps two of those in hand.
    assert least - 0.02 < stock < least + 0.08
    assert found["value"] == pytest.approx(stock + 0.12, abs=0.02)
    assert found["value"] - found["regret"] < least + 0.13
    assert "Probability of breaking it" in report(results)


@pytest.mark.slow
def test_a_stochastic_simulator_that_cannot_keep_a_limit_gives_the_nearest_design(search):
    asked = {"minimise": "stock", "subject_to": {"short": {"below": -3, "probability": 0.8}}}

    found = search(SHOP, {"stock": UNIT}, ["short"], budget=40, **asked)["optimise"].attrs

    assert not found["feasible"] and found["nearest"]["stock"] > 0.97


@pytest.mark.slow
def test_a_stochastic_simulator_has_a_front(search):
    aims = {"minimise": ["stock", "short"], "statistic": {"short": {"quantile": 0.9}}}

    results = search(SHOP, {"stock": UNIT}, ["short"], **aims)

    front = results["optimise/front"].to_pandas()
    truth = stats.norm.ppf(0.9, 0.4, 0.15) - front["stock"]
    assert len(front) >= 10 and np.ptp(front["stock"]) > 0.9
    assert (abs(front["short"] - truth) < front["short_high"] - front["short_low"]).all()
    assert report(results)
