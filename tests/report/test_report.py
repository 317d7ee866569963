"""The report's text and axes read as they should."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure as Canvas
from studies import finish, summary

from uqcore.report.page import _prose
from uqcore.report.panels import draw_panel
from uqcore.stages.averaging.grids import maps
from uqcore.stages.summary import Panel, Points


def drawn(panel):
    axes = Canvas().add_subplot()
    draw_panel(axes, panel, 3, 2)
    return axes


def test_keys_are_set_as_code_and_nothing_else_is_markup():
    assert _prose("<b> `a<b`") == "&lt;b&gt; <code>a&lt;b</code>"


@pytest.mark.parametrize(("high", "scale"), [(1.3e-6, "linear"), (1e-3, "log")])
def test_an_axis_is_logarithmic_only_over_a_wide_range(high, scale):
    assert drawn(Panel([Points([1e-6, high], [0, 1])], log_x=True)).get_xscale() == scale


def test_whole_numbers_get_whole_ticks():
    ticks = drawn(Panel([Points([0.1, 0.2, 0.3], [0, 1, 2])])).get_yticks()

    assert np.array_equal(ticks, ticks.round())


@pytest.mark.parametrize("dims", [("x", "y"), ("y", "x")])
def test_a_map_has_x_across(dims):
    field = xr.DataArray(np.ones((2, 3)), {dims[0]: [0, 1], dims[1]: [0, 1, 2]})

    [panel], _ = maps({"mean": field}, field)

    assert (panel.x, panel.y) == ("x", "y")


@pytest.mark.slow
def test_a_calibration_draws_every_observed_series(tmp_path):
    wells = [f"w{k}" for k in range(8)]
    text = f"""
        inputs: {{rate: {{uniform: [0, 1]}}}}
        simulator: {{python: "model.py:run"}}
        outputs: {{head: {{coords: {{well: {wells}, day: [1, 2, 3, 4]}}}}}}
        observations: {{file: seen.csv, sd: {{head: 0.1}}}}
        design: {{size: 8}}
        only: [calibration]
    """
    model = """
        def run(rate):
            return {"head": [[k + rate * day for day in (1, 2, 3, 4)] for k in range(8)]}
    """
    rows = [f"w{k},{day},{k + 0.4 * day}" for k in range(8) for day in range(1, 5 - k % 3)]
    seen = "\n".join(["well,day,head", *rows])

    results = finish(tmp_path, text, model_py=model, seen_csv=seen)

    titles = {
        panel.title for f in summary(results, "calibration").figures for panel in f.panels if panel
    }
    assert {f"well = {well}" for well in wells} <= titles
