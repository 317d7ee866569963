"""The report's text and axes read as they should."""

import base64

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure as Canvas
from studies import finish, report, summary

from uqcore.report.page import Page, _prose
from uqcore.report.panels import draw_panel
from uqcore.report.sections import Section, csv_address
from uqcore.stages.averaging.grids import maps
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.summary import Panel, Points, Summary, Table
from uqcore.study.steps.reporting import page_of
from uqcore.wording import estimate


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


def test_a_saved_table_has_numbers_in_columns_and_no_formula():
    rows = [
        ["=1+1", estimate(-1.9, -2.25, -1.5), "-4.9%"],
        ["b", estimate(1.4e6, 1.4e6 - 1, 1.4e6 + 1, scale=1e5), "-1+cmd"],
        ["c", "1.2e-7 to 3.0e-7", "007"],
    ]

    address = csv_address(Table("t", ["name", "mean", "other"], rows, ["°C", "", "@x"]))

    assert base64.b64decode(address.partition(",")[2]).decode().splitlines() == [
        "\N{BYTE ORDER MARK}name,unit,mean,mean: low,mean: high,other",
        "'=1+1,°C,-1.9,-2.25,-1.5,-0.049",
        "b,,1400000.0,1399900.0,1400100.0,'-1+cmd",
        "c,'@x,,1.2e-07,3e-07,007",
    ]


def answer(name, **said):
    return Section(name, name, Summary(["Found."], **said), is_answer=True)


def test_an_answer_is_judged_by_its_own_tests_and_by_what_it_rests_on():
    doubt = Doubt(Kind.NOT_CONVERGED, "Unsettled.", "Go on.", "own")
    sections = [
        answer("tested", assurances=["Passed."]),
        answer("untested", untested=["Not tried."]),
        answer("own", doubts=[str(doubt)]),
        answer("heir", doubts=[str(doubt)], assurances=["Passed too."]),
        *map(answer, ["on tested", "on both", "on nothing"]),
    ]
    rests_on = {"on tested": ["tested"], "on both": ["tested", "untested"]}

    page = Page("s", sections, {}, {}, "", raised=[doubt], rests_on=rests_on)

    assert [each.verdict for each in page.answers] == [
        *("Tested.", "Untested.", "In doubt.", "In doubt."),
        *("Tested indirectly.", "Partly tested.", "Not confirmed by fresh runs."),
    ]
    assert [each.section.name for each in page.answers if "Unsettled." in each.reasons] == ["own"]


@pytest.mark.parametrize(
    ("said", "tone"),
    [
        ({}, "neutral"),
        ({"assurances": ["Passed."]}, "sound"),
        ({"assurances": ["Passed."], "untested": ["Not tried."]}, "warning"),
        ({"assurances": ["Passed."], "doubts": ["Unsettled."]}, "doubt"),
    ],
)
def test_the_verdict_has_the_colour_of_a_caution_only_with_a_reason(said, tone):
    assert Page("s", [answer("a", **said)], {}, {}, "").tone == tone


@pytest.mark.slow
def test_a_description_is_shown_as_text_and_redoes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(Section, "pictures", [])  # which take most of a report's time
    text = """
        inputs: {a: {uniform: [0, 1], unit: m, INPUT}}
        simulator: {python: "model.py:run"}
        outputs: {y: {OUTPUT}, twice: {formula: 2 * y, OUTPUT}}
        design: {size: 8}
        only: [uncertainty]
    """
    model = "def run(a): return {'y': a**2}"
    before = finish(tmp_path, text.replace("INPUT", "").replace("OUTPUT", ""), model_py=model)
    runs, _ = before.runs.sizes["run"], report(before)

    text = text.replace("INPUT", "description: <i>span").replace("OUTPUT", "description: sag")
    after = finish(tmp_path, text)

    assert (after.computed, after.runs.sizes["run"]) == ([], runs)
    opening = report(after).partition("</header>")[0]
    assert "<b>a (m)</b>: &lt;i&gt;span" in opening and "<b>twice</b>: sag" in opening


@pytest.mark.slow
def test_the_opening_has_each_answer_in_the_order_asked_with_its_conditions(tmp_path):
    text = """
        inputs: {size: {uniform: [1, 3], control: true, unit: m}, load: {uniform: [1, 2]}}
        simulator: {python: "model.py:run"}
        outputs: {cost: {}, stress: {}}
        scenarios: {thin: {size: 1.5}}
        observations: {file: seen.csv, sd: {stress: 0.2}}
        emulator: {pool: quick}
        optimise: {minimise: cost, subject_to: {stress: {below: 0, probability: 0.95}}, budget: 4}
        calibration: {discrepancy: none}
    """
    model = "def run(size, load): return {'cost': size, 'stress': load - size}"
    results = finish(tmp_path, text, model_py=model, seen_csv="size,stress\n1,0.5\n2,-0.5\n")

    page = page_of(results.study, list(results.study.problem.stages), {}, {})

    names = [each.section.name for each in page.answers]
    assert names == ["optimise", "uncertainty", "calibration", "sensitivity"]
    condition = "It keeps stress below 0 with a probability of at least 0.95."
    assert condition in page.answers[0].headlines
    assert page.explained() == [("thin", "the scenario with size = 1.5 m")]
    # The posterior of the load is about N(1.5, 0.2² / 2), whose 95% quantile is 1.73.
    assert page.point == pytest.approx({"size": 1.73, "load": 1.5}, abs=0.08)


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
