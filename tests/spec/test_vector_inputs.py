"""Vector and field inputs, through every kind of simulator, and through export and import."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from studies import finish, report, write_study

from uqcore import load_study
from uqcore.errors import InputError
from uqcore.study.exchange.exporting import pending_table
from uqcore.study.exchange.importing import import_runs

INPUTS = "inputs: {k: {uniform: [1, 2], size: 3}, b: {uniform: [0, 1]}}\n"
FUNCTION = INPUTS + 'simulator: {python: "model.py:f"}\noutputs: {y: {}}\n'
MODEL = "def f(k, b): return k @ [1, 2, 2] + b"
RUNS = "only: [design]\ndesign: {size: 4}\n"


def is_right(runs):
    return np.allclose(runs["y"], runs["k"].values @ [1, 2, 2] + runs["b"].values, rtol=1e-12)


@pytest.mark.slow
def test_a_function_gets_an_array_and_sensitivity_takes_it_as_a_group(tmp_path):
    text = FUNCTION + "only: [sensitivity]\ndesign: {size: 14}\nemulator: {pool: quick}"

    results = finish(tmp_path, text, model_py=MODEL)

    assert results.runs["k"].dims == ("run", "k_index") and is_right(results.runs)
    assert results["sensitivity/y"]["group_total"].sel(input_group="k") == pytest.approx(
        0.9, abs=0.02
    )
    point = {"k_1": 1.5, "k_2": 1.25, "k_3": 1.5, "b": 0.5}
    assert results.predict(point)["y_mean"][0] == pytest.approx(7.5, abs=0.02)
    assert "k[2]" in report(results)


@pytest.mark.parametrize(
    "simulator",
    [
        "{command: awk -f sum.awk deck, files: [sum.awk], templates: {deck: deck.j2}}",
        """{command: sh driver.sh, dakota: {order: [k, b]}}""",
    ],
    ids=["template", "dakota"],
)
def test_a_command_gets_every_element_and_what_it_saw_is_stored(tmp_path, simulator):
    deck = "{% for v in k %}{{ '%.3f' | format(v) }} {{ 1 if loop.first else 2 }}\n{% endfor %}"
    total = '{s += $1 * $2} END {printf "y=%.15g", s}'
    driver = """awk '$2 == "k_1" || $2 == "b" {s += $1} $2 ~ /^k_[23]$/ {s += 2 * $1}
        END {printf "%.15g\\n", s}' $1 > $2"""
    output = "{}" if "dakota" in simulator else "{from: stdout, pattern: 'y=(.+)'}"
    text = f"{INPUTS}{RUNS}simulator: {simulator}\noutputs: {{y: {output}}}"

    results = finish(tmp_path, text, deck_j2=deck + "{{ b }} 1", sum_awk=total, driver_sh=driver)

    assert is_right(results.runs)


def test_points_are_exported_and_come_back_as_a_table_or_as_netcdf(tmp_path):
    path = write_study(tmp_path, FUNCTION + RUNS, model_py=MODEL)
    table = pending_table(load_study(path))
    k = table[["k[0]", "k[1]", "k[2]"]].to_numpy()
    table["y"] = k @ [1, 2, 2] + table["b"]
    table.iloc[:, ::-1].to_csv(tmp_path / "runs.csv", index=False)
    variables = {"k": (("run", "i"), k), "b": ("run", table["b"]), "y": ("run", table["y"])}
    xr.Dataset(variables).to_netcdf(tmp_path / "runs.nc")

    assert "4 completed" in import_runs(load_study(path), tmp_path / "runs.csv")
    for file in ("runs.csv", "runs.nc"):
        text = f"{INPUTS}only: [design]\nsimulator: {{table: {file}}}\noutputs: {{y: {{}}}}"
        runs = finish(tmp_path, f"{text}\nstore: {file}.uq").runs
        assert runs.sizes["run"] == 4 and is_right(runs)


def test_a_field_has_the_correlation_of_its_places(tmp_path):
    """From 20,000 draws a correlation has a standard error under 0.007."""
    places = pd.DataFrame({"name": ["a", "b", "c"], "east": [0, 300, 0], "north": [0, 400, 2000]})
    field = "{lognormal: {mu: 2, sigma: 0.7}, at: at.csv, correlation: {exponential: 1000}}"
    text = FUNCTION.replace("{uniform: [1, 2], size: 3}", field)
    path = write_study(tmp_path, text, model_py=MODEL, at_csv=places.to_csv(index=False))

    scores = np.log(load_study(path).problem.space.sample(20_000, rng=0)[:, :3])

    assert np.corrcoef(scores.T)[0, 1:] == pytest.approx(np.exp([-0.5, -2]), abs=0.03)


@pytest.mark.parametrize(
    ("k", "message"),
    [
        ("size: 500", "an emulator can have at most"),
        ("size: 10001", "10000"),
        ("size: 3, control: true", "cannot be"),
        ("correlation: {gaussian: 1}", "`at` or `size`"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, k, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(tmp_path, FUNCTION.replace("size: 3", k), model_py=MODEL))
