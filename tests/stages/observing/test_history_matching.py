"""History matching, against regions whose volume is known."""

import numpy as np
import pytest
from scipy import stats
from studies import finish, report, summary

from uqcore import fit_emulator
from uqcore.inference.calibration.interpolation import Cells
from uqcore.inference.calibration.response import EmulatedCode, respond
from uqcore.inference.history_matching import Comparison, Match, find_region, three_sigma
from uqcore.inputs import Input
from uqcore.space import Space

STUDY = """
inputs: {a: {uniform: [-1, 1]}, b: {uniform: [-1, 1]}}
simulator: {python: "model.py:f"}
outputs: {y: {}}
design: {size: 8}
emulator: {pool: single}
validation: false
uncertainty: false
sensitivity: false
calibration: false
observations: {file: seen.csv, sd: {y: 0.006}}
history_matching: {discrepancy_sd: {y: %g}, samples: 1000}
"""
BOWL = "import math\ndef f(a, b): return {'y': 1 - math.exp(-a * a - b * b)}"


def test_waves_shrink_the_region_to_the_true_ring(tmp_path):
    results = finish(tmp_path, STUDY % 0.008, model_py=BOWL, seen_csv="y\n0.3\n")

    inner, outer = -np.log(1 - np.array([0.27, 0.33]))
    volumes, runs = results["history_matching/waves"]["volume"].values, results["runs"]
    assert volumes[-1] == pytest.approx(np.pi * (outer - inner) / 4, rel=0.25)
    assert volumes[0] > 2 * volumes[-1]
    later = runs["run_wave"].values > 0
    assert np.abs(runs["y"].values[later] - 0.3).max() < 0.1
    region = results["history_matching/region"]
    angles = np.arctan2(region["a"].values, region["b"].values)
    assert np.histogram(angles, 8)[0].min() > 0.06 * len(angles)
    assert "wave by wave" in report(results)


def test_an_empty_region_names_the_output_and_the_discrepancy_that_would_fill_it(tmp_path):
    results = finish(tmp_path, STUDY % 0, model_py=BOWL, seen_csv="y\n100\n")

    said = summary(results, "history_matching")
    assert results["history_matching"].attrs["volume"] == 0
    assert "empty: the simulator cannot reach the observations of y" in said.doubts[0]
    assert "`discrepancy_sd` of 33" in said.findings[0]
    assert results["history_matching"].attrs["runs_added"] == 10
    assert not said.warnings
    assert "Implausibility" in report(results)


def test_a_nearest_miss_far_beyond_the_runs_is_not_taken_on_trust(tmp_path):
    text = (STUDY % 0).replace("{uniform: [-1, 1]}", "{normal: {mean: 0, sd: 1}}")
    text = text.replace('{python: "model.py:f"}', "{table: runs.csv}").replace("design:", "#")
    x = np.random.default_rng(0).normal(size=(12, 2))
    runs = "a,b,y\n" + "".join(f"{a},{b},{a + b}\n" for a, b in x)

    results = finish(tmp_path, text, runs_csv=runs, seen_csv="y\n100\n")

    assert "far beyond the runs" in summary(results, "history_matching").warnings[0]


def test_a_tiny_region_is_found_with_its_volume():
    rng = np.random.default_rng(0)
    prior = Space(tuple(Input(name, stats.uniform()) for name in "abc"))
    x, outputs = prior.sample(12, rng=rng), []
    for k in range(3):
        code = EmulatedCode(
            fit_emulator(x, x[:, k], pool="single", mean="linear").components(),
            Cells([]),
            [],
            [0, 1, 2],
        )
        response = respond(code, code.cells(np.empty((1, 0)), np.empty((1, 0))), x, rng)
        outputs.append(Comparison(response, np.array([0.4]), np.array([1e-8])))

    region = find_region(Match(prior, outputs), 3.0, 1000, rng=rng)

    assert abs(np.log(region.volume / 6e-4**3)) < 3.5 * region.error < 2


def test_the_cutoff_keeps_the_truth_however_many_observations_there_are():
    worst = np.abs(np.random.default_rng(0).normal(size=(4000, 500))).max(1)

    assert three_sigma(1) == pytest.approx(3)
    assert np.mean(worst > three_sigma(500)) < 0.006
    assert np.mean(worst > 3) > 0.5
