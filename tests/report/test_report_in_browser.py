"""The report as a reader meets it: on a phone, on paper, and with a hand on the sliders."""

import base64
import re
import shutil
from importlib.resources import files
from xml.etree import ElementTree

import numpy as np
import pytest
from portables import KINDS, POINTS, assert_within_rounding
from studies import finish, report

from uqcore.emulators.portable.graph import Graph
from uqcore.emulators.portable.prediction import trace
from uqcore.emulators.rounding import rounding_bounds
from uqcore.report.sliders import program_of
from uqcore.stages.summary import Summary, Table

pytestmark = pytest.mark.browser

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
A4_TEXT = 680  # pixels between margins of 15 mm
LEGIBLE = 10  # pixels
HOSTILE = "</script><b id=hit>"
STUDY = f"""
simulator: {{python: "model.py:run"}}
inputs:
  load: {{uniform: [1, 2], unit: kN}}
  stiffness: {{loguniform: [1, 100]}}
  grade: {{categorical: [mild, "{HOSTILE}"]}}
outputs:
  peak: {{unit: MPa, description: "{HOSTILE}"}}
  sag: {{coords: {{x: [0, 1, 2, 3], side: [left, right]}}}}
design: {{size: 24}}
only: [uncertainty]
emulator: {{pool: quick}}
"""
MODEL = """
import numpy as np

def run(load, stiffness, grade):
    if load > 1.95:
        raise ValueError("no convergence in /" + "a_very_long_folder/" * 12)
    peak = np.exp(np.sin(6 * load)) * np.log(2 * stiffness) + (grade == "mild")
    return {"peak": peak, "sag": np.outer(np.arange(4.0), [peak, load]) + 1}
"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        opened = driver.chromium.launch(executable_path=chromium, args=QUIET)
        yield opened
        opened.close()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    results = finish(tmp_path_factory.mktemp("beam"), STUDY, model_py=MODEL)
    wide = Table("Wide", [f"measurement_{k}" for k in range(14)], [[-1.234e-7] * 14] * 60)
    results.add_to_report("Own", Summary(tables=[wide]))
    return results


@pytest.fixture
def page(browser, results):
    """The report, offline and with every section unfolded. An error in it fails the test."""
    opened, errors = browser.new_page(offline=True), []
    opened.on("pageerror", lambda error: errors.append(error))
    opened.on("console", lambda message: errors.append(message.text))
    opened.goto(results.folder.report.as_uri() + "#what-if")
    opened.locator(".card svg text").nth(1).wait_for()
    opened.locator(".card").nth(1).wait_for()
    opened.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    yield opened
    opened.close()
    assert not errors


def test_labels_are_legible_on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})

    images = page.locator("figure img").evaluate_all("all => all.map(i => [i.src, i.width])")

    assert len(images) > 10
    for address, shown in images:
        svg = base64.b64decode(address.partition(",")[2]).decode()
        width = float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
        # The exponents of a logarithmic axis, which are smaller, are spans within these.
        sizes = re.findall(r'<(?:svg|g|text)\b[^>]*font(?:-size)?(?:: |=")([\d.]+)', svg)
        assert min(map(float, sizes)) * shown / width >= LEGIBLE
    heights = "all => all.map(text => text.getBoundingClientRect().height)"
    assert min(page.locator(".card text").evaluate_all(heights)) >= LEGIBLE
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 390


def test_no_table_is_cut_in_print(page):
    page.set_viewport_size({"width": A4_TEXT, "height": 1000})
    cut = """all => all.filter(table => {
        const [own, frame] = [table, table.parentNode].map(each => each.getBoundingClientRect());
        return own.right > innerWidth + 1 || own.bottom > frame.bottom + 1;
    }).length"""
    assert page.locator("table").evaluate_all(cut), "on a screen, some have to scroll"

    page.emulate_media(media="print")

    assert page.locator("table").evaluate_all(cut) == 0


def test_cautions_are_in_the_open_and_the_contents_reopen_a_section(page):
    runs, link = page.locator("details#runs"), page.locator("nav a[href='#runs']")

    for _ in range(2):  # the second time, the address does not change
        runs.evaluate("section => section.open = false")
        assert "no convergence" in page.locator("#cautions").inner_text()
        link.click()
        assert runs.evaluate("section => section.open")
    assert page.locator("#trust a[href='#cautions']").is_visible()


def test_a_saved_figure_stands_alone(page, results):
    with page.expect_download() as saving:
        page.locator("figure[data-name='Distribution of peak'] button").click()

    name, image = results.study.name, ElementTree.parse(saving.value.path()).getroot()
    assert saving.value.suggested_filename == f"{name} - Distribution of peak.svg"
    assert image[0].attrib == {"width": "100%", "height": "100%", "fill": "white"}
    words = " ".join(text.text for text in image.findall("{*}text"))
    assert words.startswith(f"Distribution of peak Study {name}")
    assert "the likelier the value" in words and f"peak (MPa): {HOSTILE}" in words
    assert image.findall("{*}svg")


def test_the_sliders_show_what_predict_gives(page, results):
    point = {"load": 1.37, "stiffness": 6.5, "grade": HOSTILE}
    table = results.predict(point)
    expected = table[(table["x"] == 3) & (table["side"] == "right")].iloc[0]
    largest = float(results.runs["load"].where(results.runs["run_status"] == "ok").max())
    load, stiffness = page.locator(".controls [type=number]").all()

    page.locator(".controls [type=range]").first.fill("1")
    assert float(load.input_value()) == pytest.approx(largest, abs=1e-3)
    load.fill("1.37")
    stiffness.fill("6.5")
    page.locator(".controls select").select_option(label=HOSTILE)
    page.locator(".card select").nth(1).select_option(label="side = right")
    page.evaluate("() => new Promise(requestAnimationFrame)")

    for name, text in zip(["peak", "sag"], page.locator("output").all_inner_texts(), strict=True):
        middle, *ends = re.match(r"(\S+) \((?:(\S+) to (\S+)|± under \S+)\)", text).groups()
        shown = [float(each or middle) for each in (middle, *ends)]
        mean, low, high = (expected[f"{name}_{end}"] for end in ("mean", "low", "high"))
        # The last digit shown is at most a tenth of the band, or a ten-thousandth of the value.
        assert shown == pytest.approx([mean, low, high], abs=0.06 * (high - low), rel=1e-4)
    assert not page.locator("#hit").count()
    assert not page.locator(".card .warning:visible").count()
    load.fill("3")
    page.locator(".card .warning").first.wait_for()


@pytest.mark.parametrize("kind", KINDS)
def test_a_browser_reproduces_each_kind_of_emulator(browser, kind):
    emulator, page = KINDS[kind](), browser.new_page()
    p = emulator.predict(POINTS)
    page.add_script_tag(content=(files("uqcore.report") / "web" / "graph.js").read_text())

    found = page.evaluate(
        """([program, x]) => Object.values(
            compiled(program)(matrix(x.length, 3, Float64Array.from(x.flat())))
        ).map(result => [...result.data])""",
        [program_of(trace(emulator, Graph().input(3))._asdict()), POINTS.tolist()],
    )
    page.close()

    mean, variance, low, high = np.reshape(found, (4, *p.mean.shape))
    sd = np.sqrt(p.variance)
    of_mean, of_sd = rounding_bounds(emulator, POINTS)
    assert_within_rounding(mean, p.mean, of_mean)
    assert_within_rounding(np.sqrt(variance), sd, of_sd)
    for given, expected in zip((low, high), p.interval(), strict=True):
        # The page draws a distribution function straight between its quantiles.
        assert_within_rounding(given, expected, of_mean + 2 * of_sd + 0.02 * sd)


def test_the_sliders_start_at_the_optimum_step_by_keys_and_return(browser, tmp_path):
    text = """
        simulator: {python: "model.py:run"}
        inputs: {gap: {uniform: [0, 0.04], unit: m}, rings: {integer: [0, 8]}}
        outputs: {cost: {}}
        optimise: {minimise: cost, budget: 12}
        only: [optimise]
        emulator: {pool: quick}
    """
    model = "def run(gap, rings): return {'cost': (100 * gap - 1) ** 2 + (rings - 6) ** 2 / 4}"
    results = finish(tmp_path, text, model_py=model)
    report(results)
    page = browser.new_page(offline=True)
    page.goto(results.folder.report.as_uri() + "#what-if")
    page.locator(".card").wait_for()
    gap, rings = page.locator(".controls [type=number]").all()
    slider, start = page.locator(".controls [type=range]").first, gap.input_value()

    assert (float(start), rings.input_value()) == (pytest.approx(0.01, abs=0.001), "6")
    gap.press("ArrowUp")
    assert 0 < float(gap.input_value()) - float(start) < 0.0004
    slider.press("End")
    assert re.fullmatch(r"0\.0\d{1,3} m", slider.get_attribute("aria-valuetext"))
    rings.fill("2.4")
    rings.blur()
    assert rings.input_value() == "2"
    page.get_by_role("button", name="Reset").click()
    assert (gap.input_value(), rings.input_value()) == (start, "6")
    page.close()


def test_the_sliders_plots_mark_a_threshold_and_the_observations(browser, tmp_path):
    text = """
        inputs: {a: {uniform: [1, 3]}}
        simulator: {python: "model.py:run"}
        outputs: {y: {coords: {side: [left, right], t: [1, 2, 3]}}, top: {}}
        observations: {file: seen.csv, sd: {y: 0.1}}
        calibration: false
        uncertainty: {thresholds: {top: 7.5}}
        sensitivity: false
    """
    model = "def run(a): return {'y': [[a, 2 * a, 3 * a], [a, a, 2 * a]], 'top': 3 * a}"
    seen = "side,t,y\nleft,1,2\nleft,3,6\nright,2,2\n"
    results = finish(tmp_path, text, model_py=model, seen_csv=seen)
    report(results)

    page = browser.new_page(offline=True)
    page.goto(results.folder.report.as_uri() + "#what-if")

    assert page.wait_for_selector(".card text:has-text('limit')").text_content() == "limit 7.5"
    assert page.locator(".card .reading").count() == 2
    page.locator(".card select").first.select_option("1")
    page.wait_for_selector(".card .reading >> nth=1", state="detached")
    assert page.locator(".card .reading").count() == 1


TRADE_OFF = f"""
simulator: {{python: "model.py:run"}}
inputs:
  load: {{uniform: [1, 1.9], unit: kN}}
  stiffness: {{loguniform: [1, 100]}}
  grade: {{categorical: [mild, "{HOSTILE}"]}}
outputs: {{peak: {{unit: MPa}}}}
optimise: {{minimise: peak, maximise: AIMS, budget: 16}}
only: [optimise]
emulator: {{pool: quick}}
"""


@pytest.mark.parametrize("aims", ["stiffness", "[stiffness, load]"])
def test_a_click_on_the_front_shows_that_design_and_moves_the_sliders(browser, tmp_path, aims):
    results = finish(tmp_path, TRADE_OFF.replace("AIMS", aims), model_py=MODEL)
    report(results)
    front, page = results["optimise/front"].to_pandas(), browser.new_page(offline=True)
    page.goto(results.folder.report.as_uri())
    chart = page.locator(".panels svg")
    box = chart.bounding_box()

    # The highest peak is at the right of a plane, and at the top of the first parallel axis.
    across = 0.98 if aims == "stiffness" else 0.1
    chart.click(position={"x": across * box["width"], "y": 0.04 * box["height"]})
    page.locator("#what-if").scroll_into_view_if_needed()

    worst = front.iloc[-1]
    assert page.locator(".picked select").input_value() == str(len(front) - 1)
    assert worst["grade"] in page.locator(".picked dl").inner_text()
    boxes = page.locator(".controls [type=number]")
    assert float(boxes.nth(1).input_value()) == pytest.approx(worst["stiffness"], rel=1e-5)
    page.locator(".picked select").select_option("0")
    assert float(boxes.nth(0).input_value()) == pytest.approx(front["load"][0], rel=1e-5)
    assert not page.locator("#hit").count()
    page.close()
