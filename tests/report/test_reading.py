"""What a reader of the report is told: one account, with its conditions, names and units."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from studies import summary

import uqcore
from uqcore.errors import InputError
from uqcore.inputs import Input
from uqcore.report.assumptions import inputs_table
from uqcore.report.figures import draw
from uqcore.report.page import Page, _named
from uqcore.report.sections import Picture, Section
from uqcore.simulators.command.parsers import read_output
from uqcore.simulators.outputs import Output
from uqcore.space import Space
from uqcore.stages.design.input_figures import panel_over
from uqcore.stages.summary import Figure, Line, Panel, Points, Summary, Zones

UNIT = {"uniform": [0, 1]}


@pytest.fixture
def run(tmp_path):
    def run(simulator, inputs, outputs, **settings):
        given = {"inputs": inputs, "simulator": simulator, "outputs": outputs, **settings}
        return uqcore.run(uqcore.Study(**given, store=tmp_path / "study.uq"), report=False)

    return run


def ticks(panel):
    axes = draw(Figure("f", [panel])).axes[0]
    return [
        axis.get_major_formatter().format_ticks(axis.get_majorticklocs())
        for axis in (axes.xaxis, axes.yaxis)
    ]


def zones(results):
    marks = summary(results, "optimise").figures[0].panels[0].marks
    return {m.label: np.ravel([m.starts, m.ends]) for m in marks if isinstance(m, Zones)}


def test_an_axis_names_levels_and_spells_numbers_as_the_text_does():
    steel = Input("steel", stats.randint(0, 2), levels=("mild", "alloy"))

    across, up = ticks(panel_over([Points([0, 1], [1e6, 3e6])], steel, "cost (EUR)"))
    years, small = ticks(Panel([Line([1990, 2020], [1e-7, 1e-3])], "year", log_y=True))

    assert across == ["mild", "alloy"] and "2,000,000" in up
    assert "2000" in years and "1e-5" in small


def test_the_picture_of_an_optimum_shades_where_its_limit_is_broken(run):
    limit = {"minimise": "mass", "subject_to": {"sag": {"below": 0.36}}, "budget": 10}

    results = run(
        lambda d: {"mass": d, "sag": (1 - d) ** 2},
        {"d": UNIT},
        ["mass", "sag"],
        only=["optimise"],
        optimise=limit,
    )

    assert zones(results) == {"sag above 0.36": pytest.approx([0, 0.4], abs=0.01)}


@pytest.mark.slow
@pytest.mark.parametrize("stochastic", [False, True])
def test_with_a_random_load_it_shades_where_the_limit_is_broken_too_often(run, stochastic):
    def noisy(area, seed):
        return {"mass": area, "stress": np.random.default_rng(seed).normal(9, 1) - area}

    def plain(area, load):
        return {"mass": area, "stress": load - area}

    inputs = {"area": {"uniform": [1, 9], "control": True}}
    limits = {"stress": {"below": 5, "probability": 0.9}}

    results = run(
        {"python": noisy, "stochastic": True} if stochastic else plain,
        inputs if stochastic else inputs | {"load": {"normal": {"mean": 9, "sd": 1}}},
        ["mass", "stress"],
        only=["optimise"],
        optimise={"minimise": "area", "subject_to": limits, "budget": 200 if stochastic else 16},
    )

    # 200 runs place a 90% quantile to about 0.12 sd. At the median load the edge would be at 4.
    [(label, ends)] = zones(results).items()
    assert label == "stress above 5, risk over 0.1"
    assert ends == pytest.approx([1, 4 + stats.norm.ppf(0.9)], abs=0.5 if stochastic else 0.05)


def test_a_change_of_probability_stays_within_what_the_two_intervals_allow(run):
    results = run(
        lambda rate, k: {"y": rate + k},
        {"rate": {"uniform": [0, 2], "control": True}, "k": UNIT},
        ["y"],
        only=["uncertainty"],
        scenarios={"low": {"rate": 0}, "high": {"rate": 1.9}},
        uncertainty={"method": "monte_carlo", "samples": 30, "thresholds": {"y": 2}},
    )

    low, high = (results["uncertainty/y"].sel(scenario=name) for name in ("low", "high"))
    assert high["exceedance_difference_high"] <= high["exceedance_high"] - low["exceedance_low"]
    assert high["exceedance_difference_low"] <= 0.9 <= high["exceedance_difference_high"]
    first, second, *_ = summary(results, "uncertainty").headlines
    assert first.startswith("In scenario high (rate = 1.9), the probability that y exceeds 2 is")
    assert "no sampled case exceeded it" in second


def test_the_advice_on_a_series_is_for_the_cell_that_its_forecast_names(run):
    results = run(
        lambda a, b: {"y": [a] * 9 + [2 * b]},
        {"a": UNIT, "b": UNIT},
        {"y": {"coords": {"year": {"start": 2011, "stop": 2020}}}},
        only=["uncertainty", "sensitivity"],
        design={"size": 10},
    )

    said = summary(results, "sensitivity")
    assert "most uncertain at year = 2020" in summary(results, "uncertainty").headlines[0]
    assert "a causes 69%" in said.headlines[0] and "there b causes 100%" in said.headlines[1]
    assert said.advice[0].startswith("To make y at year = 2020 less uncertain, measure b")


def test_a_coordinate_has_its_unit_in_sentences_and_on_axes(run):
    times = {"coords": {"time": [10, 20, 30]}}
    results = run(
        lambda a: {"y": [a, 2 * a, 3 * a], "z": [a, a, a]},
        {"a": UNIT},
        {"y": times, "z": times | {"coord_units": {"time": "s"}}},
        only=["uncertainty"],
        design={"size": 10},
    )

    said = summary(results, "uncertainty")
    assert "most uncertain at time = 30 s" in said.headlines[0]
    assert said.figures[0].panels[0].x == "time (s)"


@pytest.mark.parametrize("name", ["runs.csv", "runs.nc"])
def test_a_table_of_runs_is_read_again_in_a_coordinates_new_unit(run, tmp_path, name):
    a, time = np.linspace(0, 1, 12), np.arange(0.0, 121)
    runs = xr.Dataset({"a": ("run", a), "y": (("run", "time"), a[:, None] + time)})
    runs = runs.assign_coords(time=("time", time, {"units": "s"}))
    runs.to_netcdf(tmp_path / "runs.nc")
    runs.to_dataframe().reset_index("time").rename(columns={"time": "time (s)"}).to_csv(
        tmp_path / "runs.csv", index=False
    )

    def means(unit):
        output = {"coords": {"time": [1, 2]}, "coord_units": {"time": unit}}
        table = {"table": str(tmp_path / name)}
        results = run(table, {"a": UNIT}, {"y": output}, only=["uncertainty"])
        return results["uncertainty/y"]["mean"].values

    assert means("s") == pytest.approx([1.5, 2.5], abs=0.01)
    assert means("min") == pytest.approx([60.5, 120.5], abs=0.01)


@pytest.mark.parametrize("name", ["out.csv", "out.nc"])
def test_a_solvers_file_is_converted_to_a_coordinates_unit(tmp_path, name):
    (tmp_path / "out.csv").write_text("time (s),y\n0,1\n120,2\n")
    time = ("time", [0.0, 120], {"units": "s"})
    xr.Dataset({"y": ("time", [1.0, 2])}, {"time": time}).to_netcdf(tmp_path / "out.nc")
    given = {"from": name, "coords": {"time": [1, 2]}, "coord_units": {"time": "min"}}

    read = read_output(tmp_path, "y", Output.model_validate(given))

    assert read["y.time"] == pytest.approx([0, 2])


def test_observations_are_converted_to_a_coordinates_unit(tmp_path):
    (file := tmp_path / "seen.csv").write_text("time (min),y\n0.5,1\n1.5,2\n")

    def times(**more):
        study = uqcore.Study(
            inputs={"a": UNIT},
            simulator=lambda a: {"y": [a, a]},
            outputs={"y": {"coords": {"time": [0, 100]}, **more}},
            observations={"file": str(file)},
        )
        return study.problem.observations["y"].coords.ravel().tolist()

    assert times(coord_units={"time": "s"}) == pytest.approx([30, 90])
    assert times() == [0.5, 1.5]
    with pytest.raises(InputError, match=r"time \(min\)"):
        times(coord_units={"time": "m"})


@pytest.mark.parametrize(
    ("coords", "units", "reason"),
    [
        ({"time": [1, 2]}, {"tme": "s"}, "Did you mean 'time'"),
        ({"time": [1, 2]}, {"time": "h"}, "another output has this coordinate in s"),
        ({"well": ["A", "B"]}, {"well": "m"}, "plain numbers"),
    ],
)
def test_a_unit_that_fits_no_coordinate_is_refused(coords, units, reason):
    other = {"coords": {"time": [1, 2]}, "coord_units": {"time": "s"}}
    outputs = {"y": {"coords": coords, "coord_units": units}, "z": other}
    with pytest.raises(InputError, match=reason):
        uqcore.Study(inputs={"a": UNIT}, simulator=lambda a: {}, outputs=outputs)


def test_the_inputs_are_listed_by_their_ends_or_else_by_most_of_their_cases():
    space = Space(
        (
            Input("a", stats.uniform(25, 20), unit="m"),
            Input("n", stats.randint(0, 9), integer=True, control=True),
            Input("g", stats.norm(100, 10)),
        ),
        fixed={"k": 2000},
    )

    assert [list(row) for row in inputs_table(space, dict.fromkeys("angk", ""), ["g"]).rows] == [
        ["a", "uncertain", "25 to 45", "35"],
        ["n", "set by you", "0 to 8", "4"],
        ["g", "chosen by the search", "80 to 120 in 95% of cases", "100"],
        ["k", "fixed", "2,000", ""],
    ]


def test_only_the_terms_that_a_page_uses_are_explained():
    page = Page("s", [Section("a", "A", Summary(["The emulator of sdx."]))], {}, {}, "")

    assert [term for term, _ in page.terms] == ["emulator"]


def test_names_are_set_apart_as_text_and_keep_their_units():
    page = Page("s", [], {}, {}, "", names={"<b>": "m", "sag": "", "a": ""})

    assert _named("a <b> of 2 m sags, `sag` & sag", page) == (
        "a <var>&lt;b&gt;</var> of 2\N{NO-BREAK SPACE}m sags, <code>sag</code> &amp; <var>sag</var>"
    )


def test_a_glimpse_of_a_figure_says_nothing_of_the_panels_that_it_lacks():
    panels = [Panel([Line([0, 1], [0, 1])]), Panel([Line([0, 1], [0, 1], "other")])]
    whole = Picture(Figure("f", panels, "Both rise. The second is red."), ["1", "2"], "key")

    part = whole.glimpse(1)

    assert (part.panels, part.key) == (["1"], None) and "second" not in part.figure.caption
    assert whole.glimpse(2) is whole


def test_a_failure_that_names_a_file_in_another_encoding_is_reported(run):
    def simulate(a):
        if a > 0.8:
            raise ValueError("no mesh caf\udce9.msh")
        return {"y": a}

    results = run(simulate, {"a": UNIT}, ["y"], only=["design"], design={"size": 5})

    assert "no mesh caf?.msh" in summary(results, "runs").warnings[0]


def test_a_control_that_every_scenario_sets_has_no_extremes_to_try(run):
    inputs = {"depth": UNIT | {"control": True}, "load": {"normal": {"mean": 0, "sd": 1}}}
    settings = {"only": ["uncertainty"], "design": {"size": 12}, "scenarios": {"a": {"depth": 0.5}}}

    results = run(lambda depth, load: {"y": depth + load}, inputs, ["y"], **settings)

    assert "depth" in results["validation"].attrs["unreached"]
    [said] = summary(results, "validation").untested
    assert "load" in said and "depth" not in said
